/* K-major copies of MN-major operands in f32, for Hopper's TF32. */
#pragma once

#include "ops/gemm/gemm.h"

/* The room for the copies. It is that of a batch whose items all differ. */
int64_t transposed_bytes(const struct gemm_call *call);
pumice_status transpose_load(const struct gemm_call *call);

/* Makes the copies at the start of the family's workspace. It points the call at them, and its
 * workspace past them. */
pumice_status transpose_operands(struct gemm_call *call);

/* The call as that would leave it, but for its addresses. */
struct gemm_call after_transposing(const struct gemm_call *call);
