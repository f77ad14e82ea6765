#include "base/number.h"

#include <string.h>

const char *const quantization_names[] = {"none",     "int8_fused", "int4_fused",
                                          "int8_tbe", "int4_tbe",   NULL};

const char *type_name(pumice_type type)
{
    return type_info(type).name;
}

pumice_type type_from_name(const char *name)
{
    FOR_EACH_TYPE (type)
        if (strcmp(name, type_name(type)) == 0)
            return type;
    return PUMICE_DEFAULT_TYPE;
}
