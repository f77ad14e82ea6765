/* For commands whose operands are a whole command line, or more paths than `struct words` holds. */
#pragma once

#include "cli/command.h"

/* These do as parse_arguments does, and give the operands, with NULL after the last. */

/* Options may stand anywhere before a `--`. */
char **parse_paths(const struct command *command, const struct flag *flags, int argc, char **argv);

/* Options end at `--` or at the first operand. The rest are the other program's own. */
char **parse_command_line(const struct command *command, const struct flag *flags, int argc,
                          char **argv);
