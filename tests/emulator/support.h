/* Text, memory and messages, for every part of the emulator. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/util.h"

#pragma GCC visibility push(hidden)

#define PRINTF(n) __attribute__((format(printf, n, (n) + 1)))
#define UNUSED __attribute__((unused))

/* The byte that fills whatever a kernel has not written. As a float of any width it is a NaN. */
enum { POISON = 0xff };

bool starts_with(const char *text, const char *start);
bool ends_with(const char *text, const char *end);

/* Replaces the first `from` in `name`, if there is one. The name must have the room. */
void rename_part(char *name, const char *from, const char *to);

/* Writes a line to standard error. */
PRINTF(1) void complain(const char *format, ...);

/* Memory to free(). These end the process rather than fail. The last two align to a page. */
__attribute__((returns_nonnull)) void *zeroed(size_t bytes);
__attribute__((returns_nonnull)) void *aligned(size_t bytes);
__attribute__((returns_nonnull)) void *poisoned(size_t bytes);

static inline size_t rounded_up(size_t bytes, size_t multiple)
{
    return (bytes + multiple - 1) / multiple * multiple;
}

#pragma GCC visibility pop
