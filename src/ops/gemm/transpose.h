/* K-major copies of MN-major operands, for NVIDIA's tensor cores, which can transpose only halves.
 * So a product of two halves needs none. */
#pragma once

#include "ops/gemm/gemm.h"

/* How a kernel finds one of a product's operands, once the copies are made. */
static inline bool loads_k_major(const gemm_args *args, struct gemm_operand operand)
{
    return is_k_major(operand) || !is_half(args->a.type) || !is_half(args->b.type);
}

/* The room for the copies. It is that of a batch whose items all differ. */
int64_t transposed_bytes(const struct gemm_call *call);

/* Why the copies cannot be made, or NULL. */
const char *transpose_refusal(const struct gemm_call *call);

/* A family's `workspace_bytes` and `load`, for the copies and for the repacking after them. */
int64_t transpose_workspace_bytes(const struct gemm_call *call);
pumice_status transpose_load(const struct gemm_call *call);

/* Makes the copies at the start of the family's workspace. It points the call at them, and its
 * workspace past them. */
pumice_status transpose_operands(struct gemm_call *call);
