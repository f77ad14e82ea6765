/* Compiling a C file of kernels into a bundle. The build and `pumice cc` both come here. */
#pragma once

#include "base/status.h"
#include "base/targets.h"

struct compile_request {
    const char *source, *output;
    const char *targets; /* chips and the words all, amd, nvidia and cpu, separated by commas */
    unsigned features;   /* targets without them are left out */
    const char *clang;   /* NULL: $PUMICE_CLANG, else the newest on the PATH */
    const char *const *flags; /* for clang; NULL ends the list */
    const char *cpu_flag;     /* one more for the CPU's code, or NULL */
    const char *gpu_bundle;   /* of the same source, to copy the GPUs' code from; or NULL */
    int block_threads;
    int blocks_per_unit;    /* that must fit a compute unit at once, which caps registers; or 0 */
    bool by_family;         /* AMD chips share their family's code where that is safe; CDNA never */
    unsigned used_features; /* a chip that has one, and whose family lacks it, shares nothing */
    int jobs;
};

enum { LEFT_OUT_BYTES = 512 };

/* clang's own messages go to standard error. `left_out` lists the chips that it does not know. */
pumice_status compile_bundle(const struct compile_request *request, char left_out[LEFT_OUT_BYTES]);
