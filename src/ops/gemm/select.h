/* The choice of a kernel for a product, and of the parts to cut its k into. */
#pragma once

#include "ops/gemm/gemm.h"

enum { CHOICE_TEXT_BYTES = 48, MOST_CANDIDATES = 480 };

struct gemm_choice {
    const struct gemm_kernel *kernel;
    int splits;
    double cost;
};

/* Sets the call's kernel and splits: to those in `name` or, given NULL, to the tuning file's, or
 * else to those reckoned fastest. `plan`, if not NULL, gets the reason. */
pumice_status gemm_select(struct gemm_call *call, const char *name, pumice_plan *plan);

struct gemm_shape gemm_shape_of(const struct gemm_call *call);

/* Whether the shape says which kernels may be chosen. Other calls are not logged or tuned. */
static inline bool is_told_by_shape(const struct gemm_call *call)
{
    return !call->avoids_flush && !call->work.ends.axis && !has_eight_bits(call) &&
           !call->interleaved;
}

/* Every choice that suits the call, the one reckoned fastest first. Returns how many. */
int gemm_candidates(const struct gemm_call *call, struct gemm_choice choices[MOST_CANDIDATES]);

/* As a caller would force it: "NAME" or "NAME/SPLITS". */
void choice_write(struct gemm_choice choice, char text[CHOICE_TEXT_BYTES]);
pumice_status choice_read(const pumice_device *device, const char *text,
                          struct gemm_choice *choice);
