/* 8-bit weights, as the kernel's A, times halves. wgmma has no such product, but takes A from
 * registers, so each warp reads its 16 rows out of the stage and widens them exactly. */
#pragma once

#include "kernels/gemm/hopper/pipeline.h"
#include "kernels/nvidia/widen.h"

/* A lane's part of half a stage: four pairs for each step of 16 k, as codes or widened. */
enum { HALF_STEPS = STAGE_DEPTH / 2 / 16 };
struct half_stage {
    pumice_u32x4 steps[HALF_STEPS];
};

/* `rows` is the address of the warp's first row. */
PUMICE_INLINE struct half_stage load_half(uint32_t rows, uint32_t lane, uint32_t half)
{
    struct half_stage codes;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < 4 * HALF_STEPS; i++) {
        uint32_t step = half * HALF_STEPS + i / 4;
        uint32_t first =
            rows + (lane / 4 * HOPPER_SWIZZLE_BYTES + (step ^ lane / 4) * 16 + lane % 4 * 2);
        uint32_t pair; /* in C, it would be cut to 16 bits once more */
        __asm__ volatile("ld.shared.u16 %0, [%1];"
                         : "=r"(pair)
                         : "r"(first + i % 2 * 8 * HOPPER_SWIZZLE_BYTES + i / 2 % 2 * 8));
        codes.steps[i / 4][i % 4] = pair;
    }
    return codes;
}

PUMICE_INLINE struct half_stage widen_half(struct half_stage codes)
{
    _Static_assert(!WIDENS || TYPE == PUMICE_I8 || TYPE == PUMICE_E4M3,
                   "no other format is widened");
    struct half_stage weights;
    FOR_EACH (i, 4 * HALF_STEPS) {
        uint32_t pair = codes.steps[i / 4][i % 4];
        pair = TYPE == PUMICE_I8 ? pair_from_i8(B_TYPE, pair, 0)
                                 : converted_pair_from_e4m3(B_TYPE, pair, 0);
        __asm__ volatile("" : "+r"(pair)); /* before the caller's fence */
        weights.steps[i / 4][i % 4] = pair;
    }
    return weights;
}
