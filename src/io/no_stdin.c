/* Distributions build libjansson.a for programs, and its one use of `stdin`, in a function that is
 * never called here, cannot be linked into a shared library. So that link has --wrap=stdin. */
#include <stdio.h>

FILE *__wrap_stdin; // NOLINT(bugprone-reserved-identifier)
