/* Building strings. */
#pragma once

#include <stddef.h>
#include <stdio.h>

/* Appends to the string in `buffer`. If it does not fit, the string ends in "...". */
__attribute__((format(printf, 3, 4))) void text_append(char *buffer, size_t size,
                                                       const char *format, ...);

/* Appends `item` to a list separated by commas. */
void text_list(char *buffer, size_t size, const char *item);

/* Writes `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD. */
void write_json_string(FILE *out, const char *text);
