/* Weights in halves whose lines are not aligned to 16 bytes, read where they lie.
 *
 * With few tokens, a copy of the weights would take twice as long as the product. But lines that
 * are SKEWS apart all start equally far past a multiple of 16 bytes, which is their skew. So a tile
 * takes such lines, and starts them that much early. It is the tokens that are copied, once for
 * each skew, and moved along to match. What comes before a line's start is then cleared.
 *
 * The tile's columns are then SKEWS apart in C, and scattered stores are slow. So unless C is
 * small, the sums go to the workspace side by side, and unskew.c puts them in their places. */
#pragma once

#include "kernels/gemm/mma_nt/stage.h"

PUMICE_INLINE bool is_skewed(const mma_nt_args *launch)
{
    return !EIGHT_BIT && launch->token_copy_step;
}

/* How far apart a tile's columns are stored. */
PUMICE_INLINE int spacing_of(const mma_nt_args *launch)
{
    return is_skewed(launch) && !launch->work.partials ? SKEWS : 1;
}

struct skewed_lines {
    int count; /* that the tile has */
    int head;  /* the values that are read before the start of each */
};

/* Points the job's B at its first line, and A at the copy that matches. Where k is split, every cut
 * moves by the skew. */
PUMICE_INLINE struct skewed_lines skew_job(const mma_nt_args *launch, struct job *job)
{
    const gemm_work *work = &launch->work;
    gemm_args *args = &job->args;
    int64_t tile = job->left / TILE_N, line = (tile - tile % SKEWS) * TILE_N + tile % SKEWS;
    int count = (remaining(args->n, line, SKEWS * TILE_N) + SKEWS - 1) / SKEWS;
    if (work->partials)
        args->n = work->partial_stride;
    else
        job->left = line;
    if (!args->k || count <= 0)
        return (struct skewed_lines){count};
    const element *first = (const element *)args->b.data + line * args->b.stride;
    int skew = (int)((uintptr_t)first / ELEMENT_BYTES % SKEWS);
    args->b.data = first - skew;
    args->b.stride *= SKEWS;
    args->a.data = (const element *)args->a.data + skew * launch->token_copy_step;
    if (pumice_block() >= (int64_t)work->tiles * (work->splits - 1))
        args->k += skew;
    return (struct skewed_lines){count, pumice_block() < work->tiles ? skew : 0};
}

/* A chunk that ends at this address or before may be read whole, even if a line ends within it. */
PUMICE_INLINE uintptr_t readable_end(const mma_nt_args *launch, enum side side)
{
    if (EIGHT_BIT)
        return 0;
    if (side == TOKENS ? launch->work.a_repacked : launch->work.b_repacked)
        return UINTPTR_MAX;
    if (!is_skewed(launch))
        return 0;
    const gemm_args *args = &launch->work.first;
    return (uintptr_t)args->b.data +
           (uintptr_t)((args->n - 1) * args->b.stride + args->k) * ELEMENT_BYTES;
}

/* Clears the first `count` values of every line in the first stage, which must have arrived. */
PUMICE_INLINE void clear_heads(int count)
{
    for (uint32_t i = (uint32_t)pumice_thread(); i < TILE_N + TILE_M; i += PUMICE_BLOCK_THREADS) {
        shared line =
            stages + (i < TILE_N ? place(WEIGHTS, i, 0) : TOKENS_AT + place(TOKENS, i - TILE_N, 0));
        FOR_EACH (k, SKEWS - 1)
            if (k < count)
                ((PUMICE_IN_SHARED element *)line)[k] = 0;
    }
    pumice_barrier();
}
