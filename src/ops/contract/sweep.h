/* The part of a contraction that is no matrix product: C = alpha (the sum of A B) + beta C, element
 * by element. Without B it sums A, and with no summed axes it multiplies or copies. */
#pragma once

#include "kernels/contract/args.h"
#include "pumice/contract.h"

struct sweep {
    void *data[TENSORS];
    pumice_type types[TENSORS]; /* B's is unset if there is none */
    double alpha, beta;
    int rank;
    struct sweep_axis {
        int64_t size, steps[TENSORS]; /* at least 2. C's step is 0 if the axis is summed */
    } axes[2 * PUMICE_MOST_AXES];
};

/* For the partial sums of a few long ones. It does not depend on the tensors' addresses. */
int64_t sweep_workspace_bytes(const pumice_device *device, const struct sweep *sweep);

/* The addresses are the ones that kernels use. */
pumice_status sweep_enqueue(pumice_queue *queue, const struct sweep *sweep, void *workspace);
