#include "base/text.h"

#include <stdarg.h>
#include <string.h>

void text_append(char *buffer, size_t size, const char *format, ...)
{
    size_t used = strlen(buffer);
    va_list arguments;
    va_start(arguments, format);
    int wanted = vsnprintf(buffer + used, size - used, format, arguments);
    va_end(arguments);
    if ((size_t)wanted >= size - used && size >= sizeof "...")
        memcpy(buffer + size - sizeof "...", "...", sizeof "...");
}

void text_list(char *buffer, size_t size, const char *item)
{
    text_append(buffer, size, "%s%s", *buffer ? ", " : "", item);
}

/* The length of the well-formed UTF-8 sequence at `s` (RFC 3629, section 4), or 0. */
static int utf8_length(const unsigned char *s)
{
    if (s[0] < 0x80)
        return 1;
    if (s[0] < 0xc2 || s[0] > 0xf4)
        return 0;
    int length = 2 + (s[0] >= 0xe0) + (s[0] >= 0xf0);
    for (int i = 1; i < length; i++)
        if ((s[i] & 0xc0) != 0x80)
            return 0;
    int overlong = (s[0] == 0xe0 && s[1] < 0xa0) || (s[0] == 0xf0 && s[1] < 0x90);
    int no_character = (s[0] == 0xed && s[1] > 0x9f) || (s[0] == 0xf4 && s[1] > 0x8f);
    return overlong || no_character ? 0 : length;
}

void write_json_string(FILE *out, const char *text)
{
    fputc('"', out);
    for (const unsigned char *s = (const unsigned char *)text; *s;) {
        int length = utf8_length(s);
        if (length == 0)
            fputs("\\ufffd", out);
        else if (*s == '"' || *s == '\\')
            fprintf(out, "\\%c", *s);
        else if (*s < ' ')
            fprintf(out, "\\u%04x", *s);
        else
            fwrite(s, 1, (size_t)length, out);
        s += length ? length : 1;
    }
    fputc('"', out);
}
