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

enum clang_output {
    CLANG_CODE,
    CLANG_ASSEMBLY,
    CLANG_LISTING,  /* LLVM's text, with a line "@pumice_kernel_NAME = ... [BYTES x i8]" for each */
    CLANG_QUIET_IR, /* LLVM's text of the optimized code; clang's messages are dropped */
};

/* Compiles for the target with the id `id`. */
pumice_status clang_compile(const struct clang *clang, const struct compile_request *request,
                            const char *id, enum clang_output form, const char *output);

/* Makes an AMD target's code object from assembly. */
pumice_status clang_assemble(const struct clang *clang, const char *source, const char *id,
                             const char *output);
