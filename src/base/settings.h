/* Environment variables. An unset or empty one means the default; a bad one is refused by name. */
#pragma once

#include "base/status.h"

/* The variable's value, or NULL. Set-user-ID programs see none. */
const char *setting_text(const char *name);

/* A whole number from `least` to `most`. `*value` holds the default on entry. */
pumice_status setting_number(const char *name, int least, int most, int *value);

/* Reads decimal digits, with blanks around them allowed. */
bool parse_count(const char *text, int64_t *value);

/* Reads a count of bytes: digits, then K, M, G or T, in powers of 1024, and B or iB if you like. */
bool parse_bytes(const char *text, int64_t *bytes);
