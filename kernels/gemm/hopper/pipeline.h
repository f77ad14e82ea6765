/* What the producers and the consumers both keep track of: the stage, and the tile. */
#pragma once

#include "kernels/gemm/accumulators.h"
#include "kernels/gemm/hopper/args.h"
#include "kernels/gemm/quick_job.h"
#include "kernels/nvidia/cluster.h"
#include "kernels/nvidia/mbarrier.h"
#include "kernels/nvidia/tma.h"

#define MAP(member) TMA_MAP(gemm, offsetof(hopper_args, member))

enum {
    A_K_MAJOR = A_K_MAJOR_IN(LAYOUT),
    B_K_MAJOR = B_K_MAJOR_IN(LAYOUT),
    STAGE_DEPTH = HOPPER_SWIZZLE_BYTES / ELEMENT_BYTES,
    WIDENS = ELEMENT_BYTES < TYPE_BYTES(B_TYPE), /* a stage then has two boxes of each line of B */
    PROMOTES = B_TYPE == PUMICE_E4M3 || B_TYPE == PUMICE_E5M2,
    INTEGER_SUMS = B_TYPE == PUMICE_I8,
    NARROWEST = HOPPER_NARROWEST(PROMOTES, TALL),
    WIDEST = HOPPER_WIDEST_OF(PROMOTES || WIDENS, TALL),
    WIDTH_STEP = HOPPER_WIDTH_STEP(EIGHT_BIT, B_K_MAJOR),
    /* In a module for ENDS, they divide the columns, which are the rows of a swapped product, or k.
     */
    RAGGED_COLUMNS = ENDS && B_K_MAJOR,
    RAGGED_DEPTH = ENDS && !B_K_MAJOR,
    ACCUMULATORS = WIDEST / 2, /* of a thread, for one group of rows */
};

/* The block's named barriers. A team's is FIRST_TEAM plus the number of its first warp. */
enum { SET_UP, CONSUMERS, FIRST_TEAM };

enum role { PRODUCER, CONSUMER, IDLE };

/* Every warp calls this once, before it uses an mbarrier. The consumers set those up, and so need
 * wait only for each other. */
PUMICE_INLINE void await_barriers(const hopper_args *args, enum role role)
{
    uint32_t consumers = 32 * args->consumer_warps, producers = 2 * 32;
    if (__builtin_expect(args->multicast > 1, false)) {
        cluster_barrier();
    } else if (role == CONSUMER) {
        named_barrier_arrive(SET_UP, producers + consumers);
        named_barrier(CONSUMERS, consumers);
    } else if (role == PRODUCER) {
        named_barrier(SET_UP, producers + consumers);
    }
}

/* A position in the pipeline. */
struct pipeline {
    uint32_t start; /* of stage 0, aligned to the swizzle's 1,024 bytes */
    uint32_t stage, parity;
};

PUMICE_INLINE uint32_t full_barrier(struct pipeline pipeline)
{
    return pipeline.start + HOPPER_BUFFER_BYTES + 16 * pipeline.stage;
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

/* If WIDENS: the lines from B's first 64 k in a stage to its second. */
PUMICE_INLINE uint32_t lines_between_halves(const hopper_args *args)
{
    return (args->stage_bytes / HOPPER_SWIZZLE_BYTES - args->tile_m) / 2;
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
    int width, end;        /* the tile's columns, and the column after its item's last */
    uint32_t tiles_before; /* of its item, if the columns are ragged */
};

/* A tile with nothing to multiply still takes one stage, which TMA fills with zeros. */
PUMICE_INLINE bool is_empty(const struct schedule *schedule)
{
    return ENDS && schedule->last_k <= schedule->first_k;
}

PUMICE_INLINE struct schedule schedule_start(const hopper_args *args)
{
    return (struct schedule){
        .index = quotient((uint32_t)__nvvm_read_ptx_sreg_ctaid_x(), args->cluster_blocks)};
}

/* Walks on through the ends to the item that has the tile. An item's columns are shared evenly by
 * as few tiles as can hold them, so each item has a width of its own. */
PUMICE_INLINE bool find_ragged_tile(const hopper_args *args, struct schedule *schedule)
{
    const gemm_work *work = &args->work;
    int start = end_of(work, schedule->item - 1);
    uint32_t size, across;
    PUMICE_NO_UNROLL
    for (;; schedule->item++, start = schedule->end) {
        if (schedule->item >= work->count)
            return false;
        schedule->end = end_of(work, schedule->item);
        size = schedule->end > start ? (uint32_t)(schedule->end - start) : 0;
        across = size <= args->tile_n ? size > 0 : (size - 1) / args->tile_n + 1;
        if (schedule->index - schedule->tiles_before < across * work->tile_rows)
            break;
        schedule->tiles_before += across * work->tile_rows;
    }
    uint32_t in_item = schedule->index - schedule->tiles_before;
    struct tile tile = args->across_first ? (struct tile){in_item / across, in_item % across}
                                          : tile_at(in_item, work->tile_rows, across);
    schedule->index += args->clusters;
    schedule->width =
        (int)(has_block_scales(&work->first) ? args->tile_n
                                             : ((size - 1) / across | (WIDTH_STEP - 1)) + 1);
    schedule->top =
        (int)((tile.row * args->b_loads.sharers + tile_in_cluster(args).row) * args->tile_m);
    schedule->left = start + (int)tile.column * schedule->width;
    schedule->last_k = (int)work->first.k;
    if (schedule->item == work->ends.count)
        schedule->first_k = (schedule->last_k | (STAGE_DEPTH - 1)) + 1;
    return true;
}

/* Gives a job's tile, and sets its split and its item. */
PUMICE_INLINE struct tile tile_of_job(const hopper_args *args, uint32_t job,
                                      struct schedule *schedule)
{
    schedule->split = args->cluster_split_k ? cluster_rank() : 0;
    // NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): with ENDS
    struct divisor item = args->short_order.item_tiles, run = args->short_order.run_tiles;
    if (!ENDS && __builtin_expect(run.value != 0, true)) {
        schedule->item = (int)quotient(job, item);
        job -= (uint32_t)schedule->item * item.value;
        return (struct tile){job - quotient(job, run) * run.value, quotient(job, run)};
    }
    schedule->split += take_quotient(&job, args->order.split_tiles);
    schedule->item = (int)take_quotient(&job, args->order.item_tiles);
    return tile_in_bands(job, &args->order.bands);
}

PUMICE_INLINE bool schedule_next(const hopper_args *args, struct schedule *schedule)
{
    if (RAGGED_COLUMNS)
        return find_ragged_tile(args, schedule);
    const gemm_work *work = &args->work;
    uint32_t job = schedule->index;
    if (job >= args->jobs)
        return false;
    schedule->index += args->clusters;
    struct tile tile = tile_of_job(args, job, schedule), own = tile_in_cluster(args);
    if (args->across_first)
        tile = (struct tile){tile.column, tile.row};
    schedule->top = (int)((tile.row * args->b_loads.sharers + own.row) * args->tile_m);
    schedule->left = (int)((tile.column * args->a_loads.sharers + own.column) * args->tile_n);
    schedule->first_k = (int)schedule->split * args->split_depth;
    schedule->last_k = schedule->first_k +
                       __builtin_elementwise_min(args->k - schedule->first_k, args->split_depth);
    schedule->width = (int)args->tile_n, schedule->end = (int)work->first.n;
    if (RAGGED_DEPTH) {
        schedule->first_k = end_of(work, schedule->item - 1);
        schedule->last_k = end_of(work, schedule->item);
    }
    return true;
}
