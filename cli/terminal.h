/* Keeping names from other people's files from driving the terminal. */
#pragma once

#include <stdio.h>

/* From here on, stdout and stderr show every control character but newline and tab as an escape,
 * whoever prints it. JSON keeps its meaning. */
void terminal_guard(void);

/* Standard output for values that a script reads back. It is guarded only if it is a terminal. */
FILE *exact_output(void);

/* Replaces the terminal's current line with `text`, which may be empty. */
void terminal_rewrite_line(const char *text);
