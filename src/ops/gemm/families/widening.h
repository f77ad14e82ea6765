/* For the families that take 8-bit operands with two modules for each tile. That for i8 multiplies
 * bytes as they are. That for f16 times i8 widens any operands (kernels/gemm/widen.h). */
#pragma once

#include "ops/gemm/gemm.h"

/* Such a family's `variant`. `keeps_bytes` says whether the first module takes the call's types. */
static inline struct variant widening_variant(const struct gemm_call *call, pumice_type type,
                                              bool keeps_bytes)
{
    const struct gemm_kernel *kernel = call->kernel;
    struct variant variant = {kernel->family->modules, type, LAYOUT_ANY, kernel->tile_m,
                              kernel->tile_n};
    if (has_eight_bits(call)) {
        variant.type = keeps_bytes ? PUMICE_I8 : PUMICE_F16;
        variant.b_type = keeps_bytes ? PUMICE_DEFAULT_TYPE : PUMICE_I8;
    }
    return variant;
}
