/* GEMM by wgmma and TMA on Hopper, for halves, TF32, fp8, int8, or 8 bits times halves (TYPE and
 * B_TYPE).
 *
 * The kernel is persistent: there is a block for each SM, which works through tiles. Its warps are
 * specialised. In the first warpgroup two threads, the producers, keep a pipeline of stages full
 * with TMA loads of A and of B, running ahead into the next tile. Each other warpgroup is a
 * consumer, which multiplies 64 rows with the accumulators in its registers. Shared memory holds:
 *
 *     | stage 0           | stage 1 | ... | epilogue staging | mbarriers of each stage |
 *     | A lines | B lines |         |     | 4 KiB a warp     | full, empty             |
 *
 * The host chooses the tile as it launches: 64 or 128 rows, by the number of consumers, and any
 * multiple of 8 columns up to 256. Only the main loop is compiled for each width. The TALL variant
 * has 192 or 256 rows, and from 72 to 192 columns. Since rows come in 64s, a product with a ragged
 * number of them is better done swapped, as the transpose of B'A'. In the variants for
 * ENDS, each block reads a batch's ends for itself, and finds its tiles from them (pipeline.h).
 *
 * A cluster is one of two things. In a multicast cluster, blocks own neighbouring tiles, and those
 * that need the same lines each load a part of them, for all. In cluster split-K, the blocks share
 * one tile's k, and add up their accumulators through each other's shared memory (reduce.h).
 *
 * TMA reads zeros outside a matrix and writes nothing there, so edges need no code. The host has
 * made A's and B's addresses and strides multiples of 16 bytes. */
#include "kernels/gemm/hopper/multiply.h"
#include "kernels/gemm/hopper/reduce.h"
#include "kernels/gemm/hopper/store_halves.h"

enum {
    MOST_CONSUMER_WARPS = 8,
    /* An SM's 65,536 registers give each of 384 threads 168. The producers' warpgroup needs few,
     * and hands the rest to the consumers. */
    PRODUCER_REGISTERS = TALL ? 24 : 40,
    CONSUMER_REGISTERS = TALL ? 240 : 232,
};

_Static_assert(ELEMENT_BYTES == 2 || LAYOUT == LAYOUT_NT, "wgmma transposes only halves");
_Static_assert(!RAGGED_DEPTH || LAYOUT == LAYOUT_TN, "TMA starts a row only on 16 bytes");
_Static_assert(PUMICE_BLOCK_THREADS == 128 + 32 * MOST_CONSUMER_WARPS, "producers, then consumers");
_Static_assert(128 * PRODUCER_REGISTERS + 256 * CONSUMER_REGISTERS <= 384 * 168, "they share");
_Static_assert(HOPPER_SHARED_BYTES <= 227 * 1024, "a block can have no more");

extern PUMICE_IN_SHARED char dynamic_shared[];

enum role { PRODUCER, CONSUMER, IDLE };

/* Every warp calls this once, before it uses an mbarrier. The consumers set those up, and so need
 * wait only for each other. The rest have no more part in cluster split-K than to arrive at its
 * barrier. */
PUMICE_INLINE void await_barriers(const hopper_args *args, enum role role)
{
    uint32_t consumers = 32 * args->consumer_warps, producers = 2 * 32;
    if (__builtin_expect(args->multicast > 1, false)) {
        cluster_barrier();
    } else if (role == CONSUMER) {
        named_barrier_arrive(SET_UP, producers + consumers);
        named_barrier(CONSUMERS, consumers);
    } else {
        if (role == PRODUCER)
            named_barrier(SET_UP, producers + consumers);
        if (__builtin_expect(args->cluster_split_k, false))
            cluster_arrive();
    }
}

/* ---- The producers ---- */

/* One operand, as this block loads it. */
struct loader {
    uint64_t map;
    struct hopper_loads loads;
    uint32_t first_box, first_line; /* the second in a stage */
    uint16_t multicast;
    bool is_a, k_major;
};

PUMICE_INLINE struct loader loader_of(const hopper_args *args, bool is_a)
{
    struct tile own = tile_in_cluster(args);
    struct hopper_loads loads = is_a ? args->a_loads : args->b_loads;
    uint32_t mask = loads.mask << (is_a ? own.row : own.column << args->cluster_m_bits);
    return (struct loader){is_a ? MAP(a_map) : MAP(b_map),
                           loads,
                           is_a ? own.column : own.row,
                           is_a ? 0 : args->tile_m,
                           loads.sharers > 1 ? (uint16_t)mask : 0,
                           is_a,
                           is_a ? A_K_MAJOR : B_K_MAJOR};
}

/* Starts the loads of the block's own boxes, of which a K-major operand has exactly one. */
PUMICE_INLINE void load_stage(const hopper_args *args, const struct loader *loader,
                              struct tma_manner manner, struct pipeline pipeline,
                              const struct schedule *schedule, int k)
{
    PUMICE_NO_UNROLL
    for (uint32_t box = loader->first_box; loader->k_major || box < loader->loads.boxes;
         box += loader->loads.sharers) {
        uint32_t in_tile = box * loader->loads.box_lines;
        int line = (loader->is_a ? schedule->top : schedule->left) + (int)in_tile;
        struct tma_box from = {loader->map, loader->k_major ? k : line, loader->k_major ? line : k,
                               loader->loads.batched ? schedule->item : 0};
        if (RAGGED_DEPTH) { /* see windows_of() in src/ops/gemm/families/hopper.c */
            from.row = remaining(schedule->last_k, k, STAGE_DEPTH) - STAGE_DEPTH;
            from.layer = k;
        }
        tma_load(line_address(args, pipeline, loader->first_line + in_tile), from,
                 full_barrier(pipeline), manner);
        if (WIDENS && !loader->is_a) {
            from.column += HOPPER_BOX;
            tma_load(line_address(args, pipeline,
                                  loader->first_line + lines_between_halves(args) + in_tile),
                     from, full_barrier(pipeline), manner);
        }
        if (loader->k_major)
            break;
    }
}

PUMICE_INLINE void load_tile(const hopper_args *args, const struct loader *loader,
                             struct tma_manner manner, struct pipeline *pipeline,
                             const struct schedule *schedule)
{
    uint32_t bytes = loader->loads.boxes * loader->loads.box_lines * HOPPER_SWIZZLE_BYTES *
                     (WIDENS && !loader->is_a ? 2 : 1);
    int k = schedule->first_k;
    PUMICE_NO_UNROLL
    do {
        mbarrier_wait(empty_barrier(*pipeline), pipeline->parity ^ 1);
        mbarrier_expect(full_barrier(*pipeline), bytes);
        load_stage(args, loader, manner, *pipeline, schedule, k);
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
    uint64_t policy = evict_first_policy();
    struct schedule schedule = schedule_start();
    if (ENDS)
        pdl_wait();
    bool has_tiles = schedule_next(args, &schedule) || !ENDS;
    await_barriers(args, PRODUCER);
    if (!elect_one() || !has_tiles)
        return;
    pdl_wait();
    do {
        /* A small tile goes at the pace of this loop, so each manner of load has its own copy. */
        FOR_EACH (i, 4)
            if (i == 2 * (int)loader.loads.evicts_first + (loader.multicast != 0))
                load_tile(args, &loader,
                          (struct tma_manner){i % 2, i / 2, loader.multicast, policy}, &pipeline,
                          &schedule);
    } while (schedule_next(args, &schedule));
    pdl_launch_dependents();
    if (is_a && args->multicast > 1)
        await_releases(args, pipeline);
}

/* An idle warp does this, once for the launch. */
PUMICE_INLINE void check_ends(const hopper_args *args)
{
    pdl_wait();
    PUMICE_NO_UNROLL
    for (int item = pumice_lane(); item < args->work.ends.count; item += 32)
        check_end(&args->work, item, args->errors);
}

/* ---- The consumers ---- */

/* Stores the warp's rows a box at a time, each from the registers of the first, as a box's code is
 * long. */
PUMICE_INLINE void store_boxes(const hopper_args *args, bool in_halves,
                               const struct results *results, uint32_t split, uint32_t staging)
{
    float *accumulators = results->parts[0];
    struct place box = results->place;
    PUMICE_NO_UNROLL
    for (int next = 1;; next++) {
        __asm__ volatile("" : "+r"(box.row), "+r"(box.item)); /* or addresses fill the registers */
        if (in_halves)
            store_unaligned(&args->work, accumulators, box, staging);
        else
            store_any(args, accumulators, box, split, staging);
        warp_barrier();
        box.column += HOPPER_BOX, box.columns -= HOPPER_BOX;
        if (box.columns <= 0) {
            if (!results->has_lower || next > BOXES)
                return;
            box = results->place, box.row += HOPPER_UPPER_ROWS, next = BOXES;
        }
        FOR_EACH (from, (TALL ? 2 : 1) * BOXES)
            if (from > 0 && from == next)
                FOR_EACH (i, BOX_VALUES)
                    accumulators[i] = results->parts[from / BOXES][from % BOXES * BOX_VALUES + i];
    }
}

/* An mbarrier takes tens of cycles to set up, and a warp does them one by one. So all take part. */
PUMICE_INLINE void set_up_barriers(const hopper_args *args, struct pipeline pipeline, uint32_t warp)
{
    if (elect_one()) {
        PUMICE_NO_UNROLL
        for (pipeline.stage = warp; pipeline.stage < args->stages;
             pipeline.stage += args->consumer_warps) {
            mbarrier_init(full_barrier(pipeline), 2);
            mbarrier_init(empty_barrier(pipeline),
                          args->consumer_warps / HOPPER_GROUP_WARPS * args->multicast);
        }
        if (args->cluster_split_k)
            mbarrier_init(sums_barrier(pipeline, warp), 1);
        mbarrier_init_fence();
    }
    warp_barrier();
}

/* After the block's only tile, each consumer takes one of the next stages, as a producer would. */
PUMICE_INLINE uint32_t staging_in_stages(const hopper_args *args, struct pipeline pipeline,
                                         uint32_t warp)
{
    if (warp >= HOPPER_GROUP_WARPS)
        advance(args, &pipeline);
    mbarrier_wait(empty_barrier(pipeline), pipeline.parity ^ 1);
    return line_address(args, pipeline, 0) + warp % HOPPER_GROUP_WARPS * HOPPER_STAGING_BYTES;
}

/* A consumer warp, and what it keeps from tile to tile. */
struct consumer {
    uint32_t warp;
    struct pipeline pipeline;
    struct staging staging;
    struct backlog backlog;
};

/* The two consumers stop for their backlogs after different stages. */
PUMICE_INLINE void multiply_tile(const hopper_args *args, const struct schedule *tile,
                                 struct consumer *self, const struct results *results)
{
    int depth = tile->last_k - tile->first_k, k = 0;
    int due = self->warp < HOPPER_GROUP_WARPS ? STAGE_DEPTH : 2 * STAGE_DEPTH;
    PUMICE_NO_UNROLL
    do {
        struct span span = {k, has_boxes(&self->backlog) ? __builtin_elementwise_min(due, depth)
                                                         : depth};
        if (!DEFERS || span.from < span.to)
            multiply_span(args, tile, span, &self->pipeline, self->warp, results->parts[0],
                          results->parts[1]);
        k = span.to, due += args->pace * STAGE_DEPTH;
        if (has_boxes(&self->backlog))
            store_deferred_box(args, &self->backlog, &self->staging);
    } while (DEFERS && (k < depth || has_boxes(&self->backlog)));
    self->backlog.place = (struct place){0};
}

PUMICE_INLINE void store_tile(const hopper_args *args, const struct schedule *tile,
                              struct consumer *self, const struct results *results)
{
    bool in_halves = ELEMENT_BYTES <= 2 && __builtin_expect(args->stores_halves, true);
    if (in_halves) {
        finish_results(args, results);
        if (DEFERS && __builtin_expect(args->pace && tile->index < args->jobs, false))
            return defer(args, results, &self->backlog);
        if (__builtin_expect(args->c_aligned, true))
            return store_by_tma(args, results, &self->staging);
        store_boxes(args, true, results, 0, self->staging.start);
    } else {
        store_boxes(args, false, results, tile->split, self->staging.start);
    }
    self->backlog = (struct backlog){0}; /* or it would keep its registers meanwhile */
}

PUMICE_INLINE void consume(const hopper_args *args, struct pipeline pipeline, uint32_t warp)
{
    const gemm_work *work = &args->work;
    struct consumer self = {warp, pipeline, staging_of(args, pipeline, warp)};
    uint32_t leader = warp - self.staging.member;
    float accumulators[WGMMA_ACCUMULATORS] = {0}, lower[WGMMA_ACCUMULATORS] = {0};
    pdl_wait();
    for (struct schedule schedule = schedule_start(); schedule_next(args, &schedule);) {
        struct place place = {schedule.top + (int)warp * HOPPER_WARP_ROWS, schedule.left,
                              remaining(schedule.end, schedule.left, schedule.width),
                              schedule.item - (RAGGED_COLUMNS && schedule.item == work->ends.count),
                              is_empty(&schedule)};
        int team_row = schedule.top + (int)leader * HOPPER_WARP_ROWS;
        struct results results = {place,
                                  {accumulators, lower},
                                  has_lower(args, warp * HOPPER_WARP_ROWS) &&
                                      team_row + HOPPER_UPPER_ROWS < work->first.m};
        if (work->first.bias || work->first.beta != 0)
            prefetch_terms(args, place);
        if (EIGHT_BIT)
            load_first_scales(&work->first, &results);
        multiply_tile(args, &schedule, &self, &results);
        bool stores = team_row < work->first.m && place.columns > 0;
        if (!TALL && !ENDS && __builtin_expect(args->cluster_split_k, false))
            stores = reduce_in_cluster(args, self.pipeline, warp, stores, accumulators);
        else if (!ENDS && args->stores_from_stages)
            self.staging.start = staging_in_stages(args, self.pipeline, leader);
        if (stores)
            store_tile(args, &schedule, &self, &results);
        /* This shows the assembler that the lanes have joined again. Only then does it run the
         * main loop on the uniform registers, in half the instructions. */
        warp_barrier();
    }
    tma_store_wait(0);
}

PUMICE_KERNEL(gemm, hopper_args, args)
{
    /* The first loads wait for the maps, so two idle warps ask for those before all else. */
    if (pumice_wave() / 2 == 1 && elect_one())
        tma_prefetch_map(pumice_wave() % 2 ? MAP(b_map) : MAP(a_map));
    struct pipeline pipeline = {(shared_address(dynamic_shared) + 1023) & ~1023U};
    /* The shuffle tells the assembler that the whole warp has the same number. */
    uint32_t warp = pumice_shuffle((uint32_t)pumice_wave(), 0);
    if (warp < 4) {
        SETMAXNREG(dec, PRODUCER_REGISTERS);
        if (warp & 2) {
            if (warp == 2 && args->stores_halves && args->c_aligned && elect_one())
                tma_prefetch_map(MAP(c_map));
            warp_barrier();
            await_barriers(args, IDLE);
            if (ENDS && warp == 3 && pumice_block() == 0)
                check_ends(args);
        } else if (warp & 1) {
            produce(args, pipeline, false);
        } else {
            produce(args, pipeline, true);
        }
        warp_barrier();
    } else {
        set_up_barriers(args, pipeline, warp - 4);
        await_barriers(args, CONSUMER);
        SETMAXNREG(inc, CONSUMER_REGISTERS);
        consume(args, pipeline, warp - 4);
    }
}
