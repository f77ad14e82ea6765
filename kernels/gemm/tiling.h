/* What the host works out beforehand for quick_job.h. */
#pragma once

#include "kernels/divisor.h"
#include "kernels/gemm/args.h"
#include "kernels/gemm/layout.h"

struct tiling {
    struct wide_divisor tiles, band_tiles;
    struct wide_divisor last_height; /* of the last band, in tiles */
    uint32_t is_plain;               /* one product, whose job needs nothing from memory */
};

static inline struct tiling tiling_of(const gemm_work *work)
{
    if (work->count != 1 || work->groups || work->indirect || has_device_scalars(work))
        return (struct tiling){0};
    uint32_t height = work->tile_rows < TILE_BAND ? work->tile_rows : TILE_BAND;
    return (struct tiling){wide_divisor_of(work->tiles),
                           wide_divisor_of(height * work->tile_columns),
                           wide_divisor_of((work->tile_rows - 1) % TILE_BAND + 1), true};
}
