/* How a consumer reads the scales of 8-bit operands. A lane loads those of its own two rows. The
 * columns' are loaded one to a lane, and each lane then gets its own by shuffles. */
#pragma once

#include "kernels/gemm/hopper/pipeline.h"

/* The address of a line's first factor. */
PUMICE_INLINE const float *factors_at(struct gemm_scale scale, int item, int line)
{
    return (const float *)((uintptr_t)scale.data +
                           sizeof(float) *
                               (uint64_t)((int64_t)item * scale.step +
                                          (int64_t)(line >> scale.line_bits) * scale.line_stride));
}

/* It is 1 unless it `exists`. There is no branch, so several loads go out together. */
PUMICE_INLINE float load_factor(bool exists, const float *from)
{
    float factor = 1;
    __asm__ volatile("{ .reg .pred go; setp.ne.b32 go, %1, 0; @go ld.global.f32 %0, [%2]; }"
                     : "+f"(factor)
                     : "r"((int)exists), "l"(from));
    return factor;
}

/* The factor of the column of the `i`th accumulator. Lane l has those of columns l, l + 32... */
PUMICE_INLINE float factor_of_column(const float *of_lane, int lane, int i)
{
    int column = i / 4 * 8 + i % 2;
    return pumice_float_from_bits(
        pumice_shuffle(pumice_float_bits(of_lane[column / 32]), column % 32 + lane % 4 * 2));
}

/* ---- Scales by block ---- */

/* A line's factors, one stage after another. Each is loaded a stage before it is used. Loading or
 * prefetching further ahead takes more instructions than the main loop can hide. */
struct factors {
    const float *first; /* NULL if they are all 1 */
    float loaded;
};

/* load_factor, for the main loop, where the assembler places a plain load better. */
PUMICE_INLINE float factor_if(bool exists, const float *from)
{
    return exists ? *(const PUMICE_IN_GLOBAL float *)from : 1;
}

/* They are all 1 if the line is not below `lines`, or the scale does not vary along k. */
PUMICE_INLINE struct factors factors_of(struct gemm_scale scale, const struct schedule *tile,
                                        int line, int lines)
{
    if (!scale.k_stride || line >= lines || is_empty(tile))
        return (struct factors){NULL, 1};
    const float *first = factors_at(scale, tile->item, line) +
                         (int64_t)(tile->first_k >> SCALE_BLOCK_BITS) * scale.k_stride;
    return (struct factors){first, factor_if(true, first)};
}

PUMICE_INLINE float take_factor(struct factors *factors, int stage, int32_t k_stride, int stages)
{
    float factor = factors->loaded;
    factors->loaded = factor_if(stage + 1 < stages && factors->first,
                                factors->first + (int64_t)(stage + 1) * k_stride);
    return factor;
}
