/* Printing what was found in other people's files. */
#pragma once

#include <stdio.h>

#include "cli/json.h"
#include "diagnose/region.h"

/* Writes text on one line: a newline or a tab in a file's name becomes \xNN, as other control
 * characters do by cli/terminal.h. */
void print_safely(FILE *out, const char *text);

/* The same, filled to 100 columns, with every line indented and a newline at the end. */
void print_filled(FILE *out, int indent, const char *text);

json_t *json_text_or_null(const char *text);
json_t *json_strings(strings list);
