#include "cli/terminal.h"

#include <limits.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

enum { C1_LEAD = 0xc2 }; /* in UTF-8, the first byte of the controls U+0080 to U+009F */

static struct guard {
    FILE *plain;
    bool holds_lead; /* the last byte was C1_LEAD, and is not yet written */
} output, errors;

static void put_byte(struct guard *guard, unsigned char byte)
{
    bool is_c1 = guard->holds_lead && byte >= 0x80 && byte <= 0x9f;
    if (guard->holds_lead && !is_c1)
        fputc(C1_LEAD, guard->plain);
    guard->holds_lead = byte == C1_LEAD;
    if (is_c1 || byte == 0x7f) /* these can stand in a JSON string, so they get JSON's escape */
        fprintf(guard->plain, "\\u%04x", byte);
    else if (byte < ' ' && byte != '\n' && byte != '\t')
        fprintf(guard->plain, "\\x%02x", byte);
    else if (!guard->holds_lead)
        fputc(byte, guard->plain);
}

static ssize_t write_guarded(void *context, const char *data, size_t bytes)
{
    struct guard *guard = context;
    for (size_t i = 0; i < bytes; i++)
        put_byte(guard, (unsigned char)data[i]);
    return fflush(guard->plain) == 0 && !ferror(guard->plain) ? (ssize_t)bytes : 0;
}

static void guard_stream(struct guard *guard, FILE **stream, int buffering)
{
    FILE *guarded = fopencookie(guard, "w", (cookie_io_functions_t){.write = write_guarded});
    guard->plain = *stream;
    if (!guarded)
        return;
    setvbuf(guarded, NULL, buffering, 0);
    *stream = guarded;
}

void terminal_guard(void)
{
    static char line[PIPE_BUF]; /* so that each message stays one write */
    setvbuf(stderr, line, _IOFBF, sizeof line);
    guard_stream(&output, &stdout, isatty(STDOUT_FILENO) ? _IOLBF : _IOFBF);
    guard_stream(&errors, &stderr, _IONBF);
}

FILE *exact_output(void)
{
    return isatty(STDOUT_FILENO) ? stdout : output.plain;
}

void terminal_rewrite_line(const char *text)
{
    FILE *plain = errors.plain ? errors.plain : stderr;
    fputs("\r\033[K", plain);
    fputs(text, stderr);
    fflush(plain);
}
