#include "tests/emulator/support.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

void rename_part(char *name, const char *from, const char *to)
{
    char *at = strstr(name, from);
    if (!at)
        return;
    memmove(at + strlen(to), at + strlen(from), strlen(at + strlen(from)) + 1);
    memcpy(at, to, strlen(to));
}

void complain(const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "amd-emulator: %s\n", line);
}

static void *checked(void *memory)
{
    if (!memory) {
        complain("the host is out of memory");
        abort();
    }
    return memory;
}

void *zeroed(size_t bytes)
{
    return checked(calloc(1, MAX(bytes, 1)));
}

void *aligned(size_t bytes)
{
    enum { PAGE = 4096 };
    return checked(aligned_alloc(PAGE, rounded_up(MAX(bytes, 1), PAGE)));
}

void *poisoned(size_t bytes)
{
    return memset(aligned(bytes), POISON, bytes);
}
