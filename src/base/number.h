/* The names of element types and of quantized formats. */
#pragma once

#include "pumice/detail/type_table.h"

/* "f16", "i64" and so on. */
const char *type_name(pumice_type type);

/* The type with that name, or PUMICE_DEFAULT_TYPE. */
pumice_type type_from_name(const char *name);

/* By pumice_quantization. NULL ends them. */
extern const char *const quantization_names[];
