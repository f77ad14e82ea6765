/* GEMM by wgmma and TMA on Hopper, for f16 or bf16 (TYPE), in tiles of TILE_M x TILE_N.
 *
 * The kernel is persistent: there is a block for each SM, which works through tiles. Its warps are
 * specialised. In the first warpgroup one thread, the producer, keeps a pipeline of stages full
 * with TMA loads, running ahead into the next tile. Each other warpgroup is a consumer, which
 * multiplies 64 rows with the accumulators in its registers. Shared memory holds:
 *
 *     | epilogue staging | stage 0           | stage 1 | ... | mbarriers of each stage |
 *     | 4 KiB a warp     | A boxes | B boxes |         |     | full, empty             |
 *
 * A cluster is one of two things. In a multicast cluster, two blocks own tiles one above the other;
 * they need the same B, so each loads half of it, for both. In cluster split-K, the blocks share
 * one tile's k, and add up their accumulators through each other's shared memory.
 *
 * TMA reads zeros outside a matrix and writes nothing there, so edges need no code. The host has
 * made A's and B's addresses and strides multiples of 16 bytes. */
#include "kernels/gemm/hopper/store.h"
#include "kernels/gemm/layout.h"
#include "kernels/nvidia/cluster.h"
#include "kernels/nvidia/mbarrier.h"
#include "kernels/nvidia/wgmma.h"

enum {
    A_K_MAJOR = A_K_MAJOR_IN(LAYOUT),
    B_K_MAJOR = B_K_MAJOR_IN(LAYOUT),
    BOX_BYTES = HOPPER_BOX * HOPPER_BOX * ELEMENT_BYTES,
    A_BOXES = TILE_M / HOPPER_BOX,
    STAGE_BYTES = HOPPER_STAGE_BYTES(ELEMENT_BYTES, TILE_M, TILE_N),
    STAGES = HOPPER_PIPELINE_BYTES / STAGE_BYTES,
    PREFETCHED_STAGES = 4, /* as many as the widest tile has */
    CONSUMER_WARPS = TILE_M / HOPPER_WARP_ROWS,
    ACCUMULATORS = TILE_N / 2,                             /* of a thread */
    SLOT_BYTES = HOPPER_WARP_ROWS * TILE_N * sizeof(real), /* a warp's, in cluster split-K */
    /* An SM's 65,536 registers give each of 384 threads 168. The producer's warpgroup needs few,
     * and hands the rest to the consumers. */
    PRODUCER_REGISTERS = 40,
    CONSUMER_REGISTERS = 232,
    /* The widest tile does without the short cuts for partial sums, which it seldom has. With them
     * the driver takes a second to compile it. */
    TUNED_FOR_PARTIALS = TILE_N < 256,
};

_Static_assert(HOPPER_BOX *ELEMENT_BYTES == 128, "a row of a box is as long as the swizzle");
_Static_assert(TILE_M == 64 || TILE_M == 128, "there are one or two consumers");
_Static_assert(TILE_N % 32 == 0 && TILE_N <= 256, "B is whole boxes and at most one half box");
_Static_assert(PUMICE_BLOCK_THREADS == 128 + 32 * CONSUMER_WARPS, "a producer, then consumers");
_Static_assert(128 * PRODUCER_REGISTERS + 256 * CONSUMER_REGISTERS <= 384 * 168, "they share");
_Static_assert(STAGES >= 2 && STAGES <= 32, "a stage is released late, and one warp sets them up");
_Static_assert(HOPPER_SHARED_BYTES <= 227 * 1024, "a block can have no more");

DEFINE_WGMMA(TILE_N)

extern PUMICE_IN_SHARED char dynamic_shared[];

/* A position in the pipeline. */
struct pipeline {
    uint32_t start; /* of stage 0, aligned to the swizzle's 1,024 bytes */
    uint32_t stage, parity;
};

PUMICE_INLINE uint32_t full_barrier(struct pipeline pipeline)
{
    return pipeline.start + STAGES * STAGE_BYTES + 16 * pipeline.stage;
}

PUMICE_INLINE uint32_t empty_barrier(struct pipeline pipeline)
{
    return full_barrier(pipeline) + 8;
}

PUMICE_INLINE uint32_t box_address(struct pipeline pipeline, uint32_t box)
{
    return pipeline.start + pipeline.stage * STAGE_BYTES + box * BOX_BYTES;
}

PUMICE_INLINE void advance(struct pipeline *pipeline)
{
    if (++pipeline->stage == STAGES) {
        pipeline->stage = 0;
        pipeline->parity ^= 1;
    }
}

/* The block's way through the tiles: a cluster takes every nth, where n is the number of clusters.
 */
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
    schedule->top = (int)(args->multicast == 2 ? 2 * tile.row + cluster_rank() : tile.row) * TILE_M;
    schedule->left = (int)tile.column * TILE_N;
    schedule->first_k = (int)schedule->split * (int)work->split_depth;
    schedule->last_k =
        schedule->first_k + remaining(work->first.k, schedule->first_k, (int)work->split_depth);
    return true;
}

/* ---- The producer ---- */

/* A's boxes, then B's. */
PUMICE_INLINE struct tma_box box_at(const hopper_args *args, const struct schedule *schedule,
                                    int box, int k)
{
    bool of_a = box < A_BOXES, k_major = of_a ? A_K_MAJOR : B_K_MAJOR;
    int line =
        of_a ? schedule->top + box * HOPPER_BOX : schedule->left + (box - A_BOXES) * HOPPER_BOX;
    return (struct tma_box){of_a ? MAP(a_map) : MAP(b_map), k_major ? k : line, k_major ? line : k,
                            (of_a ? args->work.a_step : args->work.b_step) ? schedule->item : 0};
}

/* The flags are constants, which keeps the loop short: one thread must outrun the tensor cores. */
PUMICE_INLINE void load_tile(const hopper_args *args, struct pipeline *pipeline,
                             const struct schedule *schedule, bool multicast, bool evict_first)
{
    enum { BOTH_BLOCKS = 3 };
    uint32_t rank = cluster_rank();
    PUMICE_NO_UNROLL
    for (int k = schedule->first_k; k < schedule->last_k; k += HOPPER_BOX, advance(pipeline)) {
        uint32_t full = full_barrier(*pipeline);
        mbarrier_wait(empty_barrier(*pipeline), pipeline->parity ^ 1);
        mbarrier_expect(full, args->loaded_bytes);
        PUMICE_UNROLL
        for (int box = 0; box < A_BOXES + B_BOXES; box++) {
            uint32_t to = box_address(*pipeline, (uint32_t)box);
            if (!multicast || box < A_BOXES)
                tma_load(to, box_at(args, schedule, box, k), full, 0, evict_first);
            else if ((uint32_t)box % 2 == rank)
                tma_load(to, box_at(args, schedule, box, k), full, BOTH_BLOCKS, evict_first);
        }
    }
}

/* With PDL the kernel before this one may still be writing, so nothing can be loaded yet. But the
 * L2 cache is coherent, so the first boxes can be on their way to it. */
PUMICE_INLINE void prefetch_stages(const hopper_args *args, const struct schedule *schedule)
{
    int end = schedule->first_k +
              remaining(schedule->last_k, schedule->first_k, PREFETCHED_STAGES * HOPPER_BOX);
    PUMICE_NO_UNROLL
    for (int k = schedule->first_k; k < end; k += HOPPER_BOX) {
        PUMICE_UNROLL
        for (int box = 0; box < A_BOXES + B_BOXES; box++)
            if (box < A_BOXES ? schedule->left == 0 : schedule->top == 0)
                tma_prefetch(box_at(args, schedule, box, k));
    }
}

/* Partial accumulators are read again at once, so the operands must not push them out of the cache.
 */
PUMICE_INLINE void produce(const hopper_args *args, struct pipeline pipeline)
{
    struct schedule schedule = schedule_start();
    bool evict_first = TUNED_FOR_PARTIALS && args->work.partials, multicast = args->multicast == 2;
    schedule_next(args, &schedule);
    if (!args->work.partials)
        prefetch_stages(args, &schedule);
    pdl_wait();
    do {
        if (multicast && evict_first)
            load_tile(args, &pipeline, &schedule, true, true);
        else if (multicast)
            load_tile(args, &pipeline, &schedule, true, false);
        else if (evict_first)
            load_tile(args, &pipeline, &schedule, false, true);
        else
            load_tile(args, &pipeline, &schedule, false, false);
    } while (schedule_next(args, &schedule));
    pdl_launch_dependents();
}

/* ---- The consumers ---- */

/* Tells each block that loads into the stage that this warp has read it. */
PUMICE_INLINE void release(const hopper_args *args, uint32_t empty)
{
    uint32_t lane = (uint32_t)pumice_lane();
    if (lane < args->multicast)
        mbarrier_arrive(cluster_address(empty, cluster_rank() ^ lane));
}

/* One stage's products run while the next stage's are issued, so a stage is released a step late.
 */
PUMICE_INLINE void multiply_tile(const hopper_args *args, int depth, struct pipeline *pipeline,
                                 uint32_t a_box, float *accumulators)
{
    /* 16 k on, in a descriptor's units of 16 bytes. */
    enum { A_STEP = A_K_MAJOR ? 2 : 128, B_STEP = B_K_MAJOR ? 2 : 128 };
    uint32_t previous = 0;
    int k = 0;
    PUMICE_NO_UNROLL
    do {
        uint64_t a = wgmma_descriptor(box_address(*pipeline, a_box));
        uint64_t b = wgmma_descriptor(box_address(*pipeline, A_BOXES));
        mbarrier_wait(full_barrier(*pipeline), pipeline->parity);
        wgmma_fence();
        PUMICE_UNROLL
        for (uint64_t step = 0; step < HOPPER_BOX / 16; step++)
            wgmma(TYPE, accumulators, a + step * A_STEP, A_K_MAJOR, b + step * B_STEP, B_K_MAJOR,
                  step > 0 || k > 0);
        wgmma_commit();
        wgmma_wait(1);
        if (k > 0)
            release(args, previous);
        previous = empty_barrier(*pipeline);
        advance(pipeline);
        k += HOPPER_BOX;
    } while (k < depth);
    wgmma_wait(0);
    wgmma_results(accumulators);
    release(args, previous);
}

/* Cluster split-K. Warp w of block w % splits adds up what that warp of every block found. The
 * others put their accumulators in its stages, which are free by now. Returns whether this warp is
 * the one. */
PUMICE_INLINE bool reduce_in_cluster(uint32_t splits, struct pipeline pipeline, uint32_t warp,
                                     bool live, float *accumulators)
{
    uint32_t owner = warp % splits, behind = (cluster_rank() + splits - owner) % splits;
    uint32_t slots =
        pipeline.start + warp / splits * (splits - 1) * SLOT_BYTES + (uint32_t)pumice_lane() * 16;
    cluster_barrier_relaxed();
    if (live && behind) {
        uint32_t to = cluster_address(slots + (behind - 1) * SLOT_BYTES, owner);
        PUMICE_UNROLL
        for (uint32_t i = 0; i < ACCUMULATORS; i += 4)
            cluster_store(to + i * 128, &accumulators[i]);
    }
    cluster_barrier();
    PUMICE_NO_UNROLL
    for (uint32_t slot = 0; live && !behind && slot < splits - 1; slot++) {
        PUMICE_IN_SHARED real4 *from =
            (PUMICE_IN_SHARED real4 *)(uintptr_t)(slots + slot * SLOT_BYTES);
        PUMICE_UNROLL
        for (int i = 0; i < ACCUMULATORS; i += 4) {
            real4 four = from[i * 8];
            accumulators[i] += four.x, accumulators[i + 1] += four.y, accumulators[i + 2] += four.z,
                accumulators[i + 3] += four.w;
        }
    }
    return live && !behind;
}

PUMICE_INLINE void consume(const hopper_args *args, struct pipeline pipeline, uint32_t warp)
{
    const gemm_work *work = &args->work;
    uint32_t staging = pipeline.start - (warp + 1) * HOPPER_STAGING_BYTES, turn = 0;
    float accumulators[ACCUMULATORS] = {0};
    pdl_wait();
    for (struct schedule schedule = schedule_start(); schedule_next(args, &schedule);) {
        struct place place = {schedule.top + (int)warp * HOPPER_WARP_ROWS, schedule.left,
                              schedule.item};
        if (work->first.bias || work->first.beta != 0)
            prefetch_terms(work, place);
        multiply_tile(args, schedule.last_k - schedule.first_k, &pipeline, warp / 4, accumulators);
        bool stores = place.row < work->first.m;
        if (args->cluster_split_k)
            stores = reduce_in_cluster(work->splits, pipeline, warp, stores, accumulators);
        if (stores && args->stores_halves) {
            store_halves(work, args->c_mapped, accumulators, place, staging, &turn);
        } else if (stores) {
            gemm_args item = gemm_item(work, schedule.item);
            if (work->partials)
                aim_at_partials(work, (uint32_t)schedule.item, schedule.split, &item);
            if (TUNED_FOR_PARTIALS && !c_is_narrow(&item) && can_store_pairs(&item, false))
                store_pairs(&item, false, place.row, place.column, accumulators, 1, TILE_N);
            else
                store_general(&item, accumulators, place, staging);
        }
    }
    tma_store_wait(0);
}

PUMICE_KERNEL(gemm, hopper_args, args)
{
    uint32_t shared = (shared_address(dynamic_shared) + 1023) & ~1023U;
    struct pipeline pipeline = {shared + CONSUMER_WARPS * HOPPER_STAGING_BYTES};
    uint32_t thread = (uint32_t)pumice_thread();
    if (thread < STAGES) {
        struct pipeline at = {pipeline.start, thread};
        mbarrier_init(full_barrier(at), 1);
        mbarrier_init(empty_barrier(at), CONSUMER_WARPS * args->multicast);
        mbarrier_init_fence();
    }
    if (thread >= 32 && thread < 34U + args->c_mapped)
        tma_prefetch_map(MAP(a_map) + (thread - 32) * sizeof(struct tensor_map));
    pumice_barrier();
    if (args->multicast == 2)
        cluster_barrier_relaxed();

    /* The shuffle tells the assembler that the whole warp has the same number. */
    uint32_t warp = pumice_shuffle((uint32_t)pumice_wave(), 0);
    if (warp < 4) {
        if (TILE_M == 128) /* with fewer threads there are registers enough */
            SETMAXNREG(dec, PRODUCER_REGISTERS);
        if (warp == 0 && elect_one())
            produce(args, pipeline);
        warp_barrier();
        if (args->cluster_split_k) { /* the two in reduce_in_cluster() */
            cluster_barrier_relaxed();
            cluster_barrier_relaxed();
        }
    } else {
        if (TILE_M == 128)
            SETMAXNREG(inc, CONSUMER_REGISTERS);
        consume(args, pipeline, warp - 4);
    }
    if (args->multicast == 2)
        cluster_barrier_relaxed(); /* a block's barriers must outlive its neighbour's arrivals */
}
