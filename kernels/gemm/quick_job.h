/* A block's job, as find_job() gives it. A warp that is alone takes several cycles for each
 * instruction, so the divisions and the cases there last as long as a tile of small k does. A plain
 * product needs none of them. */
#pragma once

#include "kernels/gemm/tile.h"
#include "kernels/gemm/tiling.h"

/* The same as tile_at(). */
PUMICE_INLINE struct tile tile_in_bands(uint32_t index, const struct bands *bands)
{
    uint32_t first = take_quotient(&index, bands->tiles) * TILE_BAND, column = index / TILE_BAND;
    if (bands->rows - first < TILE_BAND)
        column = take_quotient(&index, bands->last_height);
    return (struct tile){first + index % TILE_BAND, column};
}

/* False if the block has none. The caller must pdl_wait() before it touches global memory. */
PUMICE_INLINE bool find_job_quickly(const gemm_work *work, const struct tiling *tiling,
                                    uint32_t height, uint32_t width, struct job *job)
{
    if (__builtin_expect(!tiling->is_plain, false))
        return find_job(work, height, width, job);
    gemm_work plain = {work->first, .splits = work->splits, .partials = work->partials,
                       .partial_stride = work->partial_stride};
    gemm_args *args = &job->args;
    *args = gemm_item(&plain, 0);
    uint32_t index = (uint32_t)pumice_block(), split = take_quotient(&index, tiling->tiles);
    struct tile tile = tile_in_bands(index, &tiling->bands);
    job->top = (int64_t)tile.row * height;
    job->left = (int64_t)tile.column * width;
    if (work->partials) {
        int64_t start = split * work->split_depth;
        aim_at_partials(&plain, 0, split, args);
        skip_to(&args->a, start);
        skip_to(&args->b, start);
        args->k = args->k - start < work->split_depth ? args->k - start : work->split_depth;
    }
    return split < work->splits;
}
