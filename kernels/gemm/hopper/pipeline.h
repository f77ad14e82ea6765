/* What the producers and the consumers both keep track of: the stage, and the tile. */
#pragma once

#include "kernels/gemm/accumulators.h"
#include "kernels/gemm/hopper/args.h"
#include "kernels/gemm/layout.h"
#include "kernels/nvidia/cluster.h"
#include "kernels/nvidia/mbarrier.h"
#include "kernels/nvidia/tma.h"

#define MAP(member) TMA_MAP(gemm, offsetof(hopper_args, member))

enum {
    A_K_MAJOR = A_K_MAJOR_IN(LAYOUT),
    B_K_MAJOR = B_K_MAJOR_IN(LAYOUT),
    STAGE_DEPTH = HOPPER_SWIZZLE_BYTES / ELEMENT_BYTES,
    NARROWEST = TALL ? HOPPER_NARROWEST_TALL : 8,
    WIDEST = TALL ? HOPPER_WIDEST_TALL : HOPPER_WIDEST,
    ACCUMULATORS = WIDEST / 2, /* of a thread, for one group of rows */
};

/* A position in the pipeline. */
struct pipeline {
    uint32_t start; /* of stage 0, aligned to the swizzle's 1,024 bytes */
    uint32_t stage, parity;
};

PUMICE_INLINE uint32_t full_barrier(struct pipeline pipeline)
{
    return pipeline.start + HOPPER_PIPELINE_BYTES + 16 * pipeline.stage;
}

PUMICE_INLINE uint32_t empty_barrier(struct pipeline pipeline)
{
    return full_barrier(pipeline) + 8;
}

/* Where a line of the stage starts. A's come first, and then B's. */
PUMICE_INLINE uint32_t line_address(const hopper_args *args, struct pipeline pipeline,
                                    uint32_t line)
{
    return pipeline.start + pipeline.stage * args->stage_bytes + line * HOPPER_SWIZZLE_BYTES;
}

PUMICE_INLINE void advance(const hopper_args *args, struct pipeline *pipeline)
{
    if (++pipeline->stage == args->stages) {
        pipeline->stage = 0;
        pipeline->parity ^= 1;
    }
}

/* The block's tile among those of its multicast cluster, whose ranks go down the columns. */
PUMICE_INLINE struct tile tile_in_cluster(const hopper_args *args)
{
    uint32_t rank = cluster_rank() & (args->multicast - 1);
    return (struct tile){rank & ((1U << args->cluster_m_bits) - 1), rank >> args->cluster_m_bits};
}

/* The block's way through the tiles. Of n clusters, each takes every nth. */
struct schedule {
    uint32_t index, split;
    int item, top, left, first_k, last_k;
};

PUMICE_INLINE struct schedule schedule_start(void)
{
    return (struct schedule){.index = (uint32_t)__nvvm_read_ptx_sreg_clusterid_x()};
}

PUMICE_INLINE bool schedule_next(const hopper_args *args, struct schedule *schedule)
{
    const gemm_work *work = &args->work;
    if (schedule->index >= work->tiles * (work->partials ? work->splits : 1))
        return false;
    uint32_t index = schedule->index, item_tiles = work->tile_rows * work->tile_columns;
    schedule->index += (uint32_t)__nvvm_read_ptx_sreg_nclusterid_x();
    schedule->split = args->cluster_split_k ? cluster_rank() : 0;
    schedule->item = 0;
    if (index >= item_tiles) {
        schedule->split += index / work->tiles;
        schedule->item = (int)(index % work->tiles / item_tiles);
        index %= item_tiles;
    }
    struct tile tile = tile_at(index, work->tile_rows, work->tile_columns);
    struct tile own = tile_in_cluster(args);
    schedule->top = (int)((tile.row * args->b_loads.sharers + own.row) * args->tile_m);
    schedule->left = (int)((tile.column * args->a_loads.sharers + own.column) * args->tile_n);
    schedule->first_k = (int)schedule->split * (int)work->split_depth;
    schedule->last_k =
        schedule->first_k + remaining(work->first.k, schedule->first_k, (int)work->split_depth);
    return true;
}
