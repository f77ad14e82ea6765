#include "cli/report.h"

#include <string.h>

enum { COLUMNS = 100 };

static void print_part(FILE *out, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        unsigned char byte = (unsigned char)text[i];
        if (byte == '\n' || byte == '\t')
            fprintf(out, "\\x%02x", byte);
        else
            fputc(byte, out);
    }
}

void print_safely(FILE *out, const char *text)
{
    print_part(out, text, strlen(text));
}

void print_filled(FILE *out, int indent, const char *text)
{
    int hanging = starts_with(text, "- ") ? indent + 2 : indent;
    for (size_t column = 0, length; *text; text += length + (text[length] == ' ')) {
        length = strcspn(text, " ");
        if (column && column + 1 + length > COLUMNS) {
            fputc('\n', out);
            column = 0;
            indent = hanging;
        }
        column += (size_t)fprintf(out, "%*s", column ? 1 : indent, "") + length;
        print_part(out, text, length);
    }
    fputc('\n', out);
}

json_t *json_text_or_null(const char *text)
{
    return text ? json_text(text) : json_null();
}

json_t *json_strings(strings list)
{
    json_t *array = json_array();
    FOR_EACH (item, list)
        json_array_append_new(array, json_text(*item));
    return array;
}
