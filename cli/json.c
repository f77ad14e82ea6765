#include "cli/json.h"

#include <stdlib.h>

#include "base/text.h"

json_t *json_text(const char *text)
{
    char *quoted = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&quoted, &length);
    if (!out)
        return json_null();
    write_json_string(out, text);
    fclose(out);
    json_t *value = json_loadb(quoted, length, JSON_DECODE_ANY, NULL);
    free(quoted);
    return value;
}

void json_print(json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(value);
}
