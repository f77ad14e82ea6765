/* Complex products, which run as real ones on the other families' kernels, or in place on dmma's.
 */
#pragma once

#include "kernels/gemm/complex/args.h"
#include "ops/gemm/gemm.h"

/* ---- The public calls, for parameters with a complex `type` (complex.c) ---- */

static inline bool gemm_is_complex(const pumice_gemm_params *given)
{
    return given && given->size >= offsetof(pumice_gemm_params, c_type) && is_complex(given->type);
}

pumice_status complex_gemm(pumice_queue *queue, const pumice_gemm_params *given);
pumice_status complex_plan(pumice_queue *queue, const pumice_gemm_params *given, pumice_plan *plan);
pumice_status complex_prepare(pumice_queue *queue, const pumice_gemm_params *given);

/* ---- How a product is done (complex_route.c) ---- */

/* What the call asks for, besides the product. */
struct complex_options {
    const pumice_device *device;
    bool direct, not_direct; /* a kernel was named */
    bool in_place;           /* a kernel is at hand that reads complex operands */
    bool invariant;
    bool swapped; /* the work's A is the caller's B */
};

/* A real matrix for each layer, in the workspace. `layers` is 0 if the route does without it. */
struct complex_buffer {
    int64_t layers, rows, stride;
    enum copy_form form; /* of an operand's copy */
};

enum { COPY_OF_A, COPY_OF_B, SUMS, COMPLEX_BUFFERS };

struct complex_plan {
    enum complex_route route;
    bool in_place; /* the route is EXPAND_B, but the kernel does the expanding */
    struct complex_buffer buffers[COMPLEX_BUFFERS];
};

struct complex_plan complex_route(const complex_work *work, const struct complex_options *options);

/* If the work is too large to be done at once, this cuts it in two and returns true. The second
 * half must run after the first. */
bool complex_cut(const complex_work *work, const struct complex_options *options,
                 const struct complex_plan *plan, complex_work halves[2]);

/* ---- The steps, on any device (complex_steps.c) ---- */

pumice_status complex_copy(const struct launcher *launcher, const complex_copy_args *args);
pumice_status complex_finish(const struct launcher *launcher, const complex_finish_args *args);
pumice_status complex_direct(const struct launcher *launcher, const complex_work *work);
