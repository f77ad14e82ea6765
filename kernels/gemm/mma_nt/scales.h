/* Scales that vary along k. At the end of each block of k, or of its part in one, a warp multiplies
 * its sums by their row's and their column's factors, adds them to a second set, and starts again.
 *
 * An SM's loads return in order, so a plain load of a factor would wait for every slice on its way.
 * The factors therefore come by cp.async too, to a ring of their own. A slice's travel with the
 * slice after it, and so arrive just as they are needed. */
#pragma once

#include "kernels/gemm/mma_nt/fragments.h"

enum {
    SCALED = MMA_NT_TAKES_BLOCK_SCALES(OPERANDS, TILE_M),
    SLICE_BLOCKS = (DEPTH + SCALE_BLOCK - 1) / SCALE_BLOCK,
    SCALED_LINES = TILE_N + (MIXED ? 0 : TILE_M), /* the weights, then the tokens */
};

_Static_assert(!SCALED || (SCALE_BLOCK % WARP_DEPTH == 0 && WARP_N == 32 &&
                           SLICE_BLOCKS * SCALED_LINES <= PUMICE_BLOCK_THREADS),
               "in a slice a warp's line has one factor, and a thread copies at most one");

/* What comes of it is kept in registers, if the warp has any to spare. */
PUMICE_INLINE uint32_t own_thread(void)
{
    return WARP_M < 16 ? (uint32_t)pumice_thread() : thread_now();
}

/* Those of the slice in that stage, as [block][line]. */
PUMICE_INLINE PUMICE_IN_SHARED float *factors_of(int stage)
{
    PUMICE_SHARED float factors[STAGES][SLICE_BLOCKS * SCALED_LINES];
    return factors[(uint32_t)stage / STAGE_BYTES];
}

/* A thread's line's factors. */
struct factor_copier {
    const float *first;
    int32_t k_stride; /* or 0 if it has none to copy */
};

PUMICE_INLINE struct factor_copier factor_copier_for(const struct job *job, bool flipped)
{
    const gemm_args *args = &job->args;
    int line = (int)(own_thread() % SCALED_LINES);
    bool of_b = (line < TILE_N) != flipped;
    int64_t at = (of_b ? job->left : job->top) + line % TILE_N;
    struct gemm_scale scale = of_b ? args->b.scale : args->a.scale;
    if (!scale.k_stride || at >= (of_b ? args->n : args->m))
        return (struct factor_copier){0};
    return (struct factor_copier){scale.data + (at >> scale.line_bits) * scale.line_stride,
                                  scale.k_stride};
}

/* For the slice that starts at `k`, of `depth` in all. A factor that does not exist is 1. */
PUMICE_INLINE void start_factors(struct factor_copier copier, int stage, int k, int depth)
{
    uint32_t thread = own_thread();
    if (thread >= SLICE_BLOCKS * SCALED_LINES)
        return;
    PUMICE_IN_SHARED float *to = factors_of(stage) + thread;
    k += (int)(thread / SCALED_LINES) * SCALE_BLOCK;
    if (!copier.k_stride || k >= depth) {
        *to = 1;
        return;
    }
    const float *from = copier.first + (int64_t)(k >> SCALE_BLOCK_BITS) * copier.k_stride;
    if (TURING)
        *to = *(const PUMICE_IN_GLOBAL float *)from;
    else
        cp_async((shared)to, from, sizeof *from, sizeof *from);
}

PUMICE_INLINE void add_scaled(struct sums *totals, struct sums *sums, int stage)
{
    uint32_t thread = own_thread(), lane = thread % 32;
    struct warp warp = warp_of(thread);
    PUMICE_IN_SHARED float *factors =
        factors_of(stage) + warp.part * WARP_DEPTH / SCALE_BLOCK * SCALED_LINES;
    real4 of_weights = *(PUMICE_IN_SHARED real4 *)&factors[warp.column + lane / 4 * 4];
    PUMICE_UNROLL
    for (int j = 0; j < 2 * EIGHTS; j++) {
        real4 both = of_weights;
        if (!MIXED)
            both *= factors[TILE_N + warp.row + lane % 4 * 2 + j / 2 * 8 + j % 2];
        PUMICE_UNROLL
        for (int i = 0; i < 4; i++) {
            float *sum = &sums->of[i / 2][j / 2][i % 2 * 2 + j % 2];
            float value = INTEGER ? (float)(int32_t)pumice_float_bits(*sum) : *sum;
            totals->of[i / 2][j / 2][i % 2 * 2 + j % 2] += value * both[i];
            *sum = 0;
        }
    }
}
