/* The conformance suite: calls checked against float64. The tests run it on every device, and
 * `pumice selftest` on a user's.
 *
 * An operation's fixed cases come first, and launch each variant of its kernels whatever the
 * options are. Its random cases are drawn from seeds. */
#pragma once

#include "base/status.h"
#include "pumice/pumice.h"

struct conformance_options {
    int cases;   /* random ones, for each kernel */
    int longest; /* of a matrix's sides; other sizes follow it */
    uint64_t first_seed;
    const char *kernel; /* NULL, or the only kernel to run */
    int gemm_cases;     /* unless 0, replaces `cases` for GEMM, which has many kernels */
};

/* How one of an operation's kernels did. A failure's message names its seed and shape. */
struct conformance_result {
    const char *operation, *kernel;
    int passed;
    struct outcome outcome;
};

typedef void conformance_listener(const struct conformance_result *result, void *context);

/* Forces each of the device's kernels in turn, and reports on each. Returns the first failure. */
pumice_status conformance_run(pumice_device *device, struct conformance_options options,
                              conformance_listener *listener, void *context);
