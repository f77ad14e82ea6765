/* Finding clang, and running it for one target. */
#pragma once

#include <limits.h>

#include "compile/compile.h"

struct clang {
    char path[PATH_MAX];
    char amd_chips[8192]; /* what it lists as supported */
};

/* `scratch` is a file that may be overwritten. */
pumice_status clang_find(const char *given, const char *scratch, struct clang *clang);

bool clang_knows(const struct clang *clang, const struct target *target);

/* Compiles for the target with the id `id`. With `listing`, it writes LLVM's text form instead, in
 * which each kernel has a line "@pumice_kernel_NAME = ... [BYTES x i8]". */
pumice_status clang_compile(const struct clang *clang, const struct compile_request *request,
                            const char *id, bool listing, const char *output);
