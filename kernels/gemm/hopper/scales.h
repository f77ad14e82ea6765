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

/* It is `otherwise` unless it `exists`. There is no branch, so several loads go out together. */
PUMICE_INLINE float load_factor_or(float otherwise, bool exists, const float *from)
{
    __asm__ volatile("{ .reg .pred go; setp.ne.b32 go, %1, 0; @go ld.global.f32 %0, [%2]; }"
                     : "+f"(otherwise)
                     : "r"((int)exists), "l"(from));
    return otherwise;
}

PUMICE_INLINE float load_factor(bool exists, const float *from)
{
    return load_factor_or(1, exists, from);
}

/* The factor of the column of the `i`th accumulator. Lane l has those of columns l, l + 32... */
PUMICE_INLINE float factor_of_column(const float *of_lane, int lane, int i)
{
    int column = i / 4 * 8 + i % 2;
    return pumice_float_from_bits(
        pumice_shuffle(pumice_float_bits(of_lane[column / 32]), column % 32 + lane % 4 * 2));
}

/* ---- Scales by block ---- */

/* A load takes longer than a small tile's stage. So factors are loaded for several at once, while
 * those before them are used. */
enum { FACTORS_AHEAD = TALL ? 1 : 3 };

/* A line's factors, one stage after another. */
struct factors {
    const float *next;
    bool exists;
    float ready[FACTORS_AHEAD], loading[FACTORS_AHEAD];
};

/* Each load keeps its register. One that was moved to another would be waited for there. */
PUMICE_INLINE void load_factors(struct factors *factors, int32_t k_stride, int k_left)
{
    FOR_EACH (i, FACTORS_AHEAD) {
        factors->ready[i] = factors->loading[i];
        factors->loading[i] = load_factor_or(
            factors->loading[i], factors->exists && i * SCALE_BLOCK < k_left, factors->next);
        factors->next =
            (const float *)((uintptr_t)factors->next + sizeof(float) * (uint32_t)k_stride);
    }
}

/* They are all 1 if the line is not below `lines`, or the scale does not vary along k. */
PUMICE_INLINE void start_factors(struct factors *factors, struct gemm_scale scale,
                                 const struct schedule *tile, int line, int lines)
{
    *factors = (struct factors){factors_at(scale, tile->item, line) +
                                (int64_t)(tile->first_k >> SCALE_BLOCK_BITS) * scale.k_stride};
    factors->exists = scale.k_stride && line < lines;
    FOR_EACH (i, FACTORS_AHEAD)
        factors->loading[i] = 1;
    load_factors(factors, scale.k_stride, tile->last_k - tile->first_k);
}

/* It comes FACTORS_AHEAD times after each load_factors. */
PUMICE_INLINE float take_factor(struct factors *factors)
{
    float factor = factors->ready[0];
    FOR_EACH (i, FACTORS_AHEAD - 1)
        factors->ready[i] = factors->ready[i + 1];
    return factor;
}
