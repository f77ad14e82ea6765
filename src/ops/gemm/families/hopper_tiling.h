/* How a product is cut into tiles and clusters for Hopper's kernel, and how long that takes.
 *
 * A kernel's name gives its largest tile. The tile is then narrowed as far as that adds no wave, so
 * that the last tile of a row is as full as the others, and the last wave nearly so. */
#pragma once

#include "base/util.h"
#include "kernels/gemm/hopper/args.h"
#include "ops/gemm/gemm.h"

/* The sides are the kernel's: with `swapped`, m runs along C's columns. */
struct hopper_tiling {
    bool swapped;
    int64_t m, n;
    int tile_m, tile_n;
    int cluster_m, cluster_n; /* the tiles of a multicast cluster */
    bool cluster_split_k;
    bool across_first;     /* neighbouring blocks take the tiles of a row, and not of a column */
    int64_t rows, columns; /* of clusters' tiles */
    int64_t resident;      /* the clusters that the chip runs at once */
};

static inline bool is_swapped(const struct gemm_kernel *kernel)
{
    return kernel->family == &hopper_swapped_family;
}

static inline bool is_tall(const struct gemm_kernel *kernel)
{
    return (is_swapped(kernel) ? kernel->tile_n : kernel->tile_m) > HOPPER_UPPER_ROWS;
}

/* The most that wgmma's n may be. */
static inline int widest_of(const struct gemm_kernel *kernel)
{
    return is_swapped(kernel) ? kernel->tile_m : kernel->tile_n;
}

static inline bool promotes(const gemm_args *args)
{
    return is_fp8(args->a.type) && is_fp8(args->b.type);
}

/* Whether each of a tile's columns has factors of its own that vary along k. */
static inline bool promotes_by_column(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    struct gemm_scale of_columns = is_swapped(call->kernel) ? args->a.scale : args->b.scale;
    return of_columns.k_stride && !of_columns.line_bits;
}

static inline bool widens(const gemm_args *args)
{
    return is_half(args->a.type) != is_half(args->b.type);
}

/* The stages between two boxes of a backlog (see kernels/gemm/hopper/store_halves.h), or 0 for
 * none. Its four boxes should be stored before the consumers part, near the tile's end. */
static inline int backlog_pace(const struct gemm_call *call, struct hopper_tiling tiling)
{
    int64_t stages = divide_up(call->work.split_depth, HOPPER_BOX);
    if (tiling.tile_m != HOPPER_UPPER_ROWS || !is_half(call->work.first.a.type) ||
        widens(&call->work.first) || call->work.ends.axis)
        return 0;
    return stages >= 12 ? 2 : stages >= 8;
}

/* It depends only on the call's shape, kernel and splits. */
struct hopper_tiling hopper_tiling_of(const struct gemm_call *call);

double hopper_cost(struct cost_query query);
