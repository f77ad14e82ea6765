/* GEMM on Hopper's tensor cores, for f16 or bf16 (TYPE), in tiles of TILE_M x TILE_N.
 *
 * A block works through tiles. In its first warpgroup a single thread keeps a ring of shared-memory
 * stages full with tensor copies, running ahead into the next tile. Each other warpgroup multiplies
 * 64 rows, with the sums in registers.
 *
 * A cluster is one of two things. In a stack, two blocks own tiles one above the other; they need
 * the same B, so each loads half of it, for both. In a gathering, the blocks share one tile's k and
 * add up their sums through each other's shared memory.
 *
 * Copies read zeros outside a matrix and write nothing there, so edges need no code. The host has
 * made A's and B's addresses and strides multiples of 16 bytes. */
#include "kernels/gemm/layout.h"

#define A_K_CONTIGUOUS A_K_CONTIGUOUS_IN(LAYOUT)
#define B_K_CONTIGUOUS B_K_CONTIGUOUS_IN(LAYOUT)
#include "kernels/gemm/hopper_store.h"

enum {
    BOX_BYTES = HOPPER_BOX * HOPPER_BOX * 2,
    A_BOXES = TILE_M / HOPPER_BOX,
    STAGE_BYTES = HOPPER_STAGE_BYTES(TILE_M, TILE_N),
    STAGES = HOPPER_STAGES(TILE_M, TILE_N),
    PREFETCHED_STAGES = 4,
    MULTIPLYING_WARPS = TILE_M / HOPPER_WARP_ROWS,
    /* The widest tile does without the short cuts for partial sums, which it seldom has. With them
     * the driver takes a second to compile it. */
    SHORT_CUTS = TILE_N < 256,
    SUMS = TILE_N / 2, /* of a thread */
};

extern PUMICE_IN_SHARED char dynamic_shared[];

/* A position in the ring of stages. Shared memory holds the warps' patches, the stages, and two
 * barriers for each stage. */
struct ring {
    uint32_t start; /* aligned to the swizzle's 1,024 bytes */
    uint32_t stage, parity;
};

PUMICE_INLINE uint32_t filled_barrier(struct ring ring)
{
    return ring.start + STAGES * STAGE_BYTES + 16 * ring.stage;
}

PUMICE_INLINE uint32_t drained_barrier(struct ring ring)
{
    return filled_barrier(ring) + 8;
}

PUMICE_INLINE uint32_t box_address(struct ring ring, uint32_t box)
{
    return ring.start + ring.stage * STAGE_BYTES + box * BOX_BYTES;
}

PUMICE_INLINE void advance(struct ring *ring)
{
    if (++ring->stage == STAGES) {
        ring->stage = 0;
        ring->parity ^= 1;
    }
}

/* The block's way through the tiles. */
struct walk {
    uint32_t index, split;
    int item, top, left, first_k, last_k;
};

PUMICE_INLINE struct walk walk_start(void)
{
    return (struct walk){.index = (uint32_t)__nvvm_read_ptx_sreg_clusterid_x()};
}

PUMICE_INLINE bool walk_next(const hopper_args *args, struct walk *walk)
{
    const gemm_work *work = &args->work;
    if (walk->index >= work->tiles * (work->partials ? work->splits : 1))
        return false;
    uint32_t index = walk->index, item_tiles = work->tile_rows * work->tile_columns;
    walk->index += (uint32_t)__nvvm_read_ptx_sreg_nclusterid_x();
    walk->split = args->gathers ? cluster_rank() : 0;
    walk->item = 0;
    if (index >= item_tiles) {
        walk->split += index / work->tiles;
        walk->item = (int)(index % work->tiles / item_tiles);
        index %= item_tiles;
    }
    struct tile tile = tile_at(index, work->tile_rows, work->tile_columns);
    walk->top = (int)(args->stack == 2 ? 2 * tile.row + cluster_rank() : tile.row) * TILE_M;
    walk->left = (int)tile.column * TILE_N;
    walk->first_k = (int)walk->split * (int)work->split_depth;
    walk->last_k = walk->first_k + remaining(work->first.k, walk->first_k, (int)work->split_depth);
    return true;
}

/* ---- Loading ---- */

/* A's boxes, then B's. */
PUMICE_INLINE struct box box_at(const hopper_args *args, const struct walk *walk, int box, int k)
{
    bool of_a = box < A_BOXES, k_contiguous = of_a ? A_K_CONTIGUOUS : B_K_CONTIGUOUS;
    int line = of_a ? walk->top + box * HOPPER_BOX : walk->left + (box - A_BOXES) * HOPPER_BOX;
    return (struct box){of_a ? MAP(a_map) : MAP(b_map), k_contiguous ? k : line,
                        k_contiguous ? line : k,
                        (of_a ? args->work.a_step : args->work.b_step) ? walk->item : 0};
}

/* The flags are constants, which keeps the loop short: one thread must outrun the tensor cores. */
PUMICE_INLINE void load_tile(const hopper_args *args, struct ring *ring, const struct walk *walk,
                             bool stacked, bool passing)
{
    uint32_t rank = cluster_rank();
    PUMICE_NO_UNROLL
    for (int k = walk->first_k; k < walk->last_k; k += HOPPER_BOX, advance(ring)) {
        uint32_t filled = filled_barrier(*ring);
        barrier_wait(drained_barrier(*ring), ring->parity ^ 1);
        barrier_expect(filled, args->filled_bytes);
        PUMICE_UNROLL
        for (int box = 0; box < A_BOXES + B_BOXES; box++) {
            bool both = stacked && box >= A_BOXES;
            if (!both || (uint32_t)box % 2 == rank)
                box_load(box_address(*ring, (uint32_t)box), box_at(args, walk, box, k), filled,
                         both, passing);
        }
    }
}

/* The kernel before this one may still be writing, so nothing can be loaded yet. But the cache is
 * coherent, so the first boxes can be on their way to it. */
PUMICE_INLINE void prefetch_stages(const hopper_args *args, const struct walk *walk)
{
    int end =
        walk->first_k + remaining(walk->last_k, walk->first_k, PREFETCHED_STAGES * HOPPER_BOX);
    PUMICE_NO_UNROLL
    for (int k = walk->first_k; k < end; k += HOPPER_BOX) {
        PUMICE_UNROLL
        for (int box = 0; box < A_BOXES + B_BOXES; box++)
            if (box < A_BOXES ? walk->left == 0 : walk->top == 0)
                box_prefetch(box_at(args, walk, box, k));
    }
}

/* Partial sums are read again at once, so the operands must not push them out of the cache. */
PUMICE_INLINE void load_tiles(const hopper_args *args, struct ring ring)
{
    struct walk walk = walk_start();
    bool passing = SHORT_CUTS && args->work.partials, stacked = args->stack == 2;
    walk_next(args, &walk);
    if (!args->work.partials)
        prefetch_stages(args, &walk);
    await_previous_kernel();
    do {
        if (stacked && passing)
            load_tile(args, &ring, &walk, true, true);
        else if (stacked)
            load_tile(args, &ring, &walk, true, false);
        else if (passing)
            load_tile(args, &ring, &walk, false, true);
        else
            load_tile(args, &ring, &walk, false, false);
    } while (walk_next(args, &walk));
    admit_next_kernel();
}

/* ---- Multiplying ---- */

/* Tells each block that loads into the stage that this warp has read it. */
PUMICE_INLINE void release(const hopper_args *args, uint32_t drained)
{
    uint32_t lane = (uint32_t)pumice_lane();
    if (lane < args->stack)
        barrier_arrive(cluster_twin(drained, cluster_rank() ^ lane));
}

/* One stage's products run while the next stage's are issued, so a stage is released a step late.
 */
PUMICE_INLINE void multiply_tile(const hopper_args *args, int depth, struct ring *ring,
                                 uint32_t a_box, float *sums)
{
    /* 16 k on, in a descriptor's units of 16 bytes. */
    enum { A_STEP = A_K_CONTIGUOUS ? 2 : 128, B_STEP = B_K_CONTIGUOUS ? 2 : 128 };
    uint32_t previous = 0;
    int k = 0;
    PUMICE_NO_UNROLL
    do {
        uint64_t a = operand_descriptor(box_address(*ring, a_box));
        uint64_t b = operand_descriptor(box_address(*ring, A_BOXES));
        barrier_wait(filled_barrier(*ring), ring->parity);
        PRODUCTS_BEGIN();
        PUMICE_UNROLL
        for (uint64_t step = 0; step < HOPPER_BOX / 16; step++)
            product(sums, a + step * A_STEP, b + step * B_STEP, step > 0 || k > 0);
        PRODUCTS_COMMIT();
        PRODUCTS_WAIT(1);
        if (k > 0)
            release(args, previous);
        previous = drained_barrier(*ring);
        advance(ring);
        k += HOPPER_BOX;
    } while (k < depth);
    PRODUCTS_WAIT(0);
    sums_ready(sums);
    release(args, previous);
}

/* Warp w of block w % splits adds up what that warp of every block found. The others put their sums
 * in its stages, which are free by now. Returns whether this warp is the one. */
PUMICE_INLINE bool gather(uint32_t splits, struct ring ring, uint32_t warp, bool live, float *sums)
{
    enum { SLOT_BYTES = HOPPER_WARP_ROWS * TILE_N * 4 };
    uint32_t owner = warp % splits, behind = (cluster_rank() + splits - owner) % splits;
    uint32_t slots =
        ring.start + warp / splits * (splits - 1) * SLOT_BYTES + (uint32_t)pumice_lane() * 16;
    cluster_meet();
    if (live && behind) {
        uint32_t to = cluster_twin(slots + (behind - 1) * SLOT_BYTES, owner);
        PUMICE_UNROLL
        for (uint32_t i = 0; i < SUMS; i += 4)
            cluster_store(to + i * 128, &sums[i]);
    }
    cluster_barrier();
    PUMICE_NO_UNROLL
    for (uint32_t slot = 0; live && !behind && slot < splits - 1; slot++) {
        PUMICE_IN_SHARED real4 *from =
            (PUMICE_IN_SHARED real4 *)(uintptr_t)(slots + slot * SLOT_BYTES);
        PUMICE_UNROLL
        for (int i = 0; i < SUMS; i += 4) {
            real4 four = from[i * 8];
            sums[i] += four.x, sums[i + 1] += four.y, sums[i + 2] += four.z, sums[i + 3] += four.w;
        }
    }
    return live && !behind;
}

PUMICE_INLINE void multiply_tiles(const hopper_args *args, struct ring ring, uint32_t warp)
{
    const gemm_work *work = &args->work;
    uint32_t patch = ring.start - (warp + 1) * HOPPER_PATCH_BYTES, turn = 0;
    float sums[SUMS] = {0};
    await_previous_kernel();
    for (struct walk walk = walk_start(); walk_next(args, &walk);) {
        struct place place = {walk.top + (int)warp * HOPPER_WARP_ROWS, walk.left, walk.item};
        if (work->first.bias || work->first.beta != 0)
            prefetch_terms(work, place);
        multiply_tile(args, walk.last_k - walk.first_k, &ring, warp / 4, sums);
        bool stores = place.row < work->first.m;
        if (args->gathers)
            stores = gather(work->splits, ring, warp, stores, sums);
        if (stores && args->simple) {
            store_simple(work, args->c_mapped, sums, place, patch, &turn);
        } else if (stores) {
            gemm_args item = gemm_item(work, walk.item);
            if (work->partials)
                aim_at_partials(work, (uint32_t)walk.item, walk.split, &item);
            if (SHORT_CUTS && item.c_type == PUMICE_F32 && can_store_pairs(&item, false))
                store_pairs(&item, false, place.row, place.column, sums, 1, TILE_N);
            else
                store_general(&item, sums, place, patch);
        }
    }
    BOX_STORES_WAIT(0);
}

PUMICE_KERNEL(gemm_hopper, hopper_args, args)
{
    uint32_t shared = ((uint32_t)(uintptr_t)dynamic_shared + 1023) & ~1023U;
    struct ring ring = {shared + MULTIPLYING_WARPS * HOPPER_PATCH_BYTES};
    uint32_t thread = (uint32_t)pumice_thread();
    if (thread < STAGES) {
        struct ring at = {ring.start, thread};
        barrier_init(filled_barrier(at), 1);
        barrier_init(drained_barrier(at), MULTIPLYING_WARPS * args->stack);
        __asm__ volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    if (thread >= 32 && thread < 34U + args->c_mapped)
        __asm__ volatile("prefetch.tensormap [%0];" ::"l"(
            map_address((thread - 32) * sizeof(struct tensor_map))));
    pumice_barrier();
    if (args->stack == 2)
        cluster_meet();

    /* The shuffle tells the assembler that the whole warp has the same number. */
    uint32_t warp = pumice_shuffle((uint32_t)pumice_wave(), 0);
    if (warp < 4) {
        if (TILE_M == 128) /* with fewer threads there are registers enough */
            __asm__ volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (warp == 0 && is_elected())
            load_tiles(args, ring);
        warp_barrier();
        if (args->gathers) { /* the two in gather() */
            cluster_meet();
            cluster_meet();
        }
    } else {
        if (TILE_M == 128)
            __asm__ volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        multiply_tiles(args, ring, warp - 4);
    }
    if (args->stack == 2)
        cluster_meet(); /* a block's barriers must outlive its neighbour's arrivals */
}
