/* What the host works out beforehand for quick_job.h. */
#pragma once

#include "kernels/divisor.h"
#include "kernels/gemm/args.h"
#include "kernels/gemm/layout.h"

/* The divisions of tile_at(), for a product with so many rows of tiles. */
struct bands {
    struct wide_divisor tiles;
    struct wide_divisor last_height;
    uint32_t rows;
};

static inline struct bands bands_of(uint32_t rows, uint32_t columns)
{
    return (struct bands){wide_divisor_of((rows < TILE_BAND ? rows : TILE_BAND) * columns),
                          wide_divisor_of((rows - 1) % TILE_BAND + 1), rows};
}

struct tiling {
    struct wide_divisor tiles;
    struct bands bands;
    uint32_t is_plain; /* one product, whose job needs nothing from memory */
};

static inline struct tiling tiling_of(const gemm_work *work)
{
    if (work->count != 1 || work->groups || work->indirect || has_device_scalars(work))
        return (struct tiling){0};
    return (struct tiling){wide_divisor_of(work->tiles),
                           bands_of(work->tile_rows, work->tile_columns), true};
}
