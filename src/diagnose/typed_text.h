/* Text that people typed, pasted or saved: profiles, logs and lists. */
#pragma once

#include "diagnose/region.h"

/* Reads a file or a pipe, or standard input if `path` is "-". UTF-16 becomes UTF-8, and every line
 * ends in a plain newline. `what` names the kind of file in messages, as in "profile". A NUL is
 * refused, unless `nul_is_blank`. */
pumice_status typed_text_read(struct region *region, const char *path, const char *what,
                              int most_mib, bool nul_is_blank, char **text);

/* The bytes of the blank at `at`, or 0. A byte-order mark, a no-break or zero-width space, and
 * DOS's end of file are blanks too. */
size_t blank_length(const char *at);
const char *skip_blanks(const char *at);

/* Removes the codes of colours, and makes spaces of other control characters but tabs. */
void strip_colours(char *text);
