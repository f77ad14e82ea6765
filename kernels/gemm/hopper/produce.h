/* The producers, which are a warp for A and a warp for B.
 *
 * Both run the same code, of which there is little: a launch waits for each line of code that it
 * first comes to. All the lanes run it, so that the assembler keeps it on the uniform registers,
 * where TMA takes its operands from. */
#pragma once

#include "kernels/gemm/hopper/pipeline.h"

/* One operand, as this block loads it. */
struct loader {
    uint64_t map;
    struct hopper_loads loads;
    uint32_t first_box, first_line; /* the second in a stage */
    struct tma_manner manner;
    bool is_a, k_major;
};

PUMICE_INLINE uint64_t map_of(bool is_a)
{
    return MAP(a_map) + (is_a ? 0 : sizeof(struct tensor_map));
}

PUMICE_INLINE struct loader loader_of(const hopper_args *args, bool is_a)
{
    struct tile own = tile_in_cluster(args);
    struct hopper_loads a = args->a_loads, b = args->b_loads, loads = a;
    if (!is_a)
        loads = b;
    uint32_t blocks = loads.mask << (is_a ? own.row : own.column << args->cluster_m_bits);
    return (struct loader){map_of(is_a),
                           loads,
                           is_a ? own.column : own.row,
                           is_a ? 0 : args->tile_m,
                           tma_manner_of(loads.sharers > 1, blocks, loads.evicts_first),
                           is_a,
                           is_a ? A_K_MAJOR : B_K_MAJOR};
}

PUMICE_INLINE void load_box(const hopper_args *args, const struct loader *loader,
                            struct pipeline pipeline, const struct schedule *schedule, int k,
                            uint32_t box)
{
    uint32_t in_tile = box * loader->loads.box_lines;
    int line = (loader->is_a ? schedule->top : schedule->left) + (int)in_tile;
    struct tma_box from = {loader->map, loader->k_major ? k : line, loader->k_major ? line : k,
                           loader->loads.batched ? schedule->item : 0};
    if (RAGGED_DEPTH) { /* see windows_of() in src/ops/gemm/families/hopper.c */
        from.row = remaining(schedule->last_k, k, STAGE_DEPTH) - STAGE_DEPTH;
        from.layer = k;
    }
    uint32_t to = line_address(args, pipeline, loader->first_line + in_tile);
    tma_load(to, from, full_barrier(pipeline), loader->manner);
    if (WIDENS && !loader->is_a) {
        from.column += HOPPER_BOX;
        tma_load(to + lines_between_halves(args) * HOPPER_SWIZZLE_BYTES, from,
                 full_barrier(pipeline), loader->manner);
    }
}

/* Starts the loads of the block's own boxes, of which a K-major operand has exactly one. */
PUMICE_INLINE void load_stage(const hopper_args *args, const struct loader *loader,
                              struct pipeline pipeline, const struct schedule *schedule, int k)
{
    if (A_K_MAJOR && B_K_MAJOR) {
        load_box(args, loader, pipeline, schedule, k, loader->first_box);
        return;
    }
    warp_barrier();
    PUMICE_NO_UNROLL
    for (uint32_t box = loader->first_box; box < loader->loads.boxes; box += loader->loads.sharers)
        load_box(args, loader, pipeline, schedule, k, box);
}

PUMICE_INLINE void load_tile(const hopper_args *args, const struct loader *loader,
                             struct pipeline *pipeline, const struct schedule *schedule)
{
    uint32_t bytes = loader->loads.boxes * loader->loads.box_lines * HOPPER_SWIZZLE_BYTES *
                     (WIDENS && !loader->is_a ? 2 : 1);
    int k = schedule->first_k;
    PUMICE_NO_UNROLL
    do {
        mbarrier_wait(empty_barrier(*pipeline), pipeline->parity ^ 1);
        if (elect_one())
            mbarrier_expect(full_barrier(*pipeline), bytes);
        load_stage(args, loader, *pipeline, schedule, k);
        advance(args, pipeline);
    } while ((k += STAGE_DEPTH) < schedule->last_k);
}

/* A block must not end while its neighbours have yet to arrive at its mbarriers. */
PUMICE_INLINE void await_releases(const hopper_args *args, struct pipeline pipeline)
{
    PUMICE_NO_UNROLL
    for (uint32_t i = 0; i < args->stages; i++, advance(args, &pipeline))
        mbarrier_wait(empty_barrier(pipeline), pipeline.parity ^ 1);
}

/* The first tile is found while the consumers set up the barriers. */
PUMICE_INLINE void produce(const hopper_args *args, struct pipeline pipeline, bool is_a)
{
    const struct loader loader = loader_of(args, is_a);
    struct schedule schedule = schedule_start(args);
    if (ENDS)
        pdl_wait();
    bool has_tiles = schedule_next(args, &schedule) || !ENDS;
    await_barriers(args, PRODUCER);
    if (!has_tiles)
        return;
    pdl_wait();
    struct loader plain = loader;
    plain.manner = (struct tma_manner){0};
    do {
        /* A small tile goes at the pace of the loop over boxes, so that has a copy with no tests.
         */
        if (!(A_K_MAJOR && B_K_MAJOR) && !loader.manner.multicasts && !loader.manner.evicts_first)
            load_tile(args, &plain, &pipeline, &schedule);
        else
            load_tile(args, &loader, &pipeline, &schedule);
    } while (schedule_next(args, &schedule));
    pdl_launch_dependents();
    if (is_a && args->multicast > 1)
        await_releases(args, pipeline);
}
