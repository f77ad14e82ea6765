/* JSON on standard output. */
#pragma once

#include <jansson.h>

/* A string from any bytes: those that are not UTF-8 become U+FFFD. */
json_t *json_text(const char *text);

/* Prints the value and releases it. */
void json_print(json_t *value);
