/* GEMM on Hopper's tensor cores, for f16 or bf16 (TYPE), in tiles of 128 x TILE_N.
 *
 * One block lives on each multiprocessor and works through tiles. In its first warpgroup a single
 * thread keeps a ring of shared-memory stages full with tensor copies, running ahead into the next
 * tile. The other two warpgroups each multiply 64 rows, with the sums in registers.
 *
 * In a cluster of two, the blocks own tiles one above the other. They need the same B, so each
 * loads half of it, for both.
 *
 * Copies read zeros outside a matrix and write nothing there, so edges need no code. The host has
 * made A's and B's addresses and strides multiples of 16 bytes. */
#include "kernels/gemm/hopper_ptx.h"

enum {
    BOX_BYTES = HOPPER_BOX * HOPPER_BOX * 2,
    A_BOXES = HOPPER_TILE_M / HOPPER_BOX,
    B_BOXES = TILE_N / HOPPER_BOX,
    STAGE_BYTES = (A_BOXES + B_BOXES) * BOX_BYTES,
    STAGES = HOPPER_STAGE_ROOM / STAGE_BYTES,
    MULTIPLYING_WARPS = 8,
    /* Shared memory: the stages, the warps' patches, and two barriers for each stage. */
    PATCHES_AT = HOPPER_STAGE_ROOM,
    BARRIERS_AT = PATCHES_AT + MULTIPLYING_WARPS * HOPPER_PATCH_BYTES,
};

extern PUMICE_IN_SHARED char dynamic_shared[];

/* A position in the ring of stages. */
struct ring {
    uint32_t shared; /* aligned to the swizzle's 1,024 bytes */
    uint32_t stage, parity;
};

PUMICE_INLINE uint32_t filled_barrier(struct ring ring)
{
    return ring.shared + BARRIERS_AT + 16 * ring.stage;
}

PUMICE_INLINE uint32_t drained_barrier(struct ring ring)
{
    return filled_barrier(ring) + 8;
}

PUMICE_INLINE uint32_t box_address(struct ring ring, uint32_t box)
{
    return ring.shared + ring.stage * STAGE_BYTES + box * BOX_BYTES;
}

PUMICE_INLINE void advance(struct ring *ring)
{
    if (++ring->stage == STAGES) {
        ring->stage = 0;
        ring->parity ^= 1;
    }
}

/* A tensor copy needs its map's own address, where C would give that of a copy of the arguments. */
PUMICE_INLINE uint64_t map_address(size_t offset)
{
    uint64_t arguments;
    __asm__("mov.u64 %0, gemm_hopper_param_0; cvta.param.u64 %0, %0;" : "=l"(arguments));
    return arguments + offset;
}

/* The block's way through the tiles. */
struct walk {
    uint32_t index;
    int top, left;
};

PUMICE_INLINE struct walk walk_start(void)
{
    return (struct walk){.index = (uint32_t)__nvvm_read_ptx_sreg_clusterid_x()};
}

PUMICE_INLINE bool walk_next(const hopper_args *args, struct walk *walk)
{
    uint32_t rows = (uint32_t)args->tile_rows, columns = (uint32_t)args->tile_columns;
    if (walk->index >= rows * columns)
        return false;
    struct tile tile = tile_at(walk->index, rows, columns);
    walk->top = (int)(tile.row * cluster_size() + cluster_rank()) * HOPPER_TILE_M;
    walk->left = (int)tile.column * TILE_N;
    walk->index += (uint32_t)__nvvm_read_ptx_sreg_nclusterid_x();
    return true;
}

/* ---- Loading ---- */

PUMICE_INLINE void load_stage(struct ring ring, struct walk walk, int k)
{
    uint64_t a = map_address(offsetof(hopper_args, a_map)),
             b = map_address(offsetof(hopper_args, b_map));
    uint32_t filled = filled_barrier(ring);
    barrier_expect(filled, STAGE_BYTES);
    PUMICE_UNROLL
    for (uint32_t box = 0; box < A_BOXES; box++) {
        int line = walk.top + (int)box * HOPPER_BOX;
        box_load(box_address(ring, box), a, A_K_CONTIGUOUS ? k : line, A_K_CONTIGUOUS ? line : k,
                 filled);
    }
    PUMICE_UNROLL
    for (uint32_t box = 0; box < B_BOXES; box++) {
        int line = walk.left + (int)box * HOPPER_BOX;
        int x = B_K_CONTIGUOUS ? k : line, y = B_K_CONTIGUOUS ? line : k;
        if (cluster_size() == 1)
            box_load(box_address(ring, A_BOXES + box), b, x, y, filled);
        else if (box % 2 == cluster_rank())
            box_load_both(box_address(ring, A_BOXES + box), b, x, y, filled);
    }
}

PUMICE_INLINE void load_tiles(const hopper_args *args, struct ring ring)
{
    for (struct walk walk = walk_start(); walk_next(args, &walk);) {
        PUMICE_NO_UNROLL
        for (int k = 0; k < (int)args->gemm.k; k += HOPPER_BOX, advance(&ring)) {
            barrier_wait(drained_barrier(ring), ring.parity ^ 1);
            load_stage(ring, walk, k);
        }
    }
}

/* ---- Multiplying ---- */

/* Tells each block that loads into the stage that this warp has read it. */
PUMICE_INLINE void release(uint32_t drained)
{
    if ((uint32_t)pumice_lane() < cluster_size())
        barrier_arrive_at(drained, (uint32_t)pumice_lane());
}

/* One stage's products run while the next stage's are issued, so a stage is released a step late.
 */
PUMICE_INLINE void multiply_tile(int depth, struct ring *ring, uint32_t half, float *sums)
{
    /* 16 k on, in a descriptor's units of 16 bytes. */
    enum { A_STEP = A_K_CONTIGUOUS ? 2 : 128, B_STEP = B_K_CONTIGUOUS ? 2 : 128 };
    uint32_t previous = 0;
    int k = 0;
    PUMICE_NO_UNROLL
    do {
        uint64_t a = operand_descriptor(box_address(*ring, half));
        uint64_t b = operand_descriptor(box_address(*ring, A_BOXES));
        barrier_wait(filled_barrier(*ring), ring->parity);
        PRODUCTS_BEGIN();
        PUMICE_UNROLL
        for (uint64_t step = 0; step < HOPPER_BOX / 16; step++)
            product(sums, a + step * A_STEP, b + step * B_STEP, step > 0 || k > 0);
        PRODUCTS_COMMIT();
        PRODUCTS_WAIT(1);
        if (k > 0)
            release(previous);
        previous = drained_barrier(*ring);
        advance(ring);
        k += HOPPER_BOX;
    } while (k < depth);
    PRODUCTS_WAIT(0);
    sums_ready(sums);
    release(previous);
}

/* ---- Storing ----
 * A warp has 16 rows. Of each 8 columns, lane l holds two, from 2 * (l % 4), in row l / 4 and then
 * in row l / 4 + 8. They go through the warp's patch, 64 columns at a time, to be written as rows.
 */

/* The patch's halves take turns, so that one fills while the other is copied out. */
PUMICE_INLINE void store_plain(float alpha, const float *sums, int row, int left, uint32_t patch,
                               uint32_t *turn)
{
    uint32_t lane = (uint32_t)pumice_lane();
    PUMICE_UNROLL
    for (int box = 0; box < B_BOXES; box++, *turn ^= HOPPER_PATCH_BYTES / 2) {
        if (lane == 0)
            BOX_STORES_WAIT(1);
        warp_barrier();
        PUMICE_UNROLL
        for (uint32_t i = 0; i < 4; i++) {
            const float *s = &sums[32 * box + 8 * (int)i];
            pumice_f32x8 values = {s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]};
            uint32_t swizzled = (2 * i + lane / 16) ^ lane % 8;
            matrices_store(patch + *turn + lane % 16 * 128 + swizzled * 16,
                           pumice_pack(TYPE, values * alpha));
        }
        __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
        warp_barrier();
        if (lane == 0)
            box_store(map_address(offsetof(hopper_args, c_map)), left + box * HOPPER_BOX, row,
                      patch + *turn);
    }
}

/* A quad of fp32 sums in the patch, swizzled against bank conflicts. */
PUMICE_INLINE PUMICE_IN_SHARED real4 *patch_quad(uint32_t patch, int row, int quad_in_row)
{
    return (PUMICE_IN_SHARED real4 *)(uintptr_t)patch + (row * 16 + (quad_in_row ^ row % 8 * 2));
}

PUMICE_INLINE void store_general(const gemm_args *args, const float *sums, int row, int left,
                                 uint32_t patch)
{
    int lane = pumice_lane();
    PUMICE_NO_UNROLL
    for (int box = 0; box < B_BOXES; box++) {
        warp_barrier();
        PUMICE_UNROLL
        for (int i = 0; i < TILE_N / 2; i += 2) {
            PUMICE_IN_SHARED real4 *to =
                patch_quad(patch, lane / 4 + i % 4 * 4, i % 32 / 4 * 2 + lane % 4 / 2);
            if (i / 32 == box)
                ((PUMICE_IN_SHARED pumice_f32x2 *)to)[lane % 2] =
                    (pumice_f32x2){sums[i], sums[i + 1]};
        }
        warp_barrier();
        PUMICE_NO_UNROLL
        for (int r = lane / 16; r < HOPPER_STORE_ROWS; r += 2)
            finish_quad(args, row + r, left + box * HOPPER_BOX + lane % 16 * 4,
                        *patch_quad(patch, r, lane % 16));
    }
    warp_barrier();
}

PUMICE_INLINE void multiply_tiles(const hopper_args *args, struct ring ring, uint32_t warp)
{
    uint32_t patch = ring.shared + PATCHES_AT + warp * HOPPER_PATCH_BYTES, turn = 0;
    float sums[TILE_N / 2] = {0};
    for (struct walk walk = walk_start(); walk_next(args, &walk);) {
        multiply_tile((int)args->gemm.k, &ring, warp / 4, sums);
        int row = walk.top + (int)warp * HOPPER_STORE_ROWS;
        if (args->plain_store)
            store_plain((float)args->gemm.alpha, sums, row, walk.left, patch, &turn);
        else
            store_general(&args->gemm, sums, row, walk.left, patch);
    }
    BOX_STORES_WAIT(0);
}

PUMICE_KERNEL(gemm_hopper, hopper_args, args)
{
    struct ring ring = {.shared = ((uint32_t)(uintptr_t)dynamic_shared + 1023) & ~1023U};
    if (pumice_thread() < STAGES) {
        struct ring at = {ring.shared, (uint32_t)pumice_thread()};
        barrier_init(filled_barrier(at), 1);
        barrier_init(drained_barrier(at), MULTIPLYING_WARPS * cluster_size());
        __asm__ volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    if (pumice_thread() >= 32 && pumice_thread() < 34) /* A's and B's */
        __asm__ volatile("prefetch.tensormap [%0];" ::"l"(
            map_address((size_t)(pumice_thread() - 32) * sizeof(struct tensor_map))));
    pumice_barrier();
    cluster_barrier();
    /* All of that may overlap the kernel before this one, and the next may now do likewise. */
    __asm__ volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");

    /* The shuffle tells the assembler that the whole warp has the same number. */
    uint32_t warp = pumice_shuffle((uint32_t)pumice_wave(), 0);
    if (warp < 4) {
        __asm__ volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (pumice_thread() == 0)
            load_tiles(args, ring);
    } else {
        __asm__ volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        multiply_tiles(args, ring, warp - 4);
    }
    cluster_barrier(); /* a block's barriers must outlive its neighbour's arrivals */
}
