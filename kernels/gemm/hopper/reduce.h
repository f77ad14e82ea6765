/* Cluster split-K: how the blocks that share a tile's k add up their accumulators.
 *
 * Warp w of block w % splits adds up what that warp of every block found, in a fixed order, so the
 * bits repeat. The others send their accumulators into its block's stages, and an mbarrier counts
 * the bytes. No fence is needed, which would take longer than all the rest. */
#pragma once

#include "kernels/gemm/hopper/pipeline.h"

/* A warp's accumulators travel in quads, one from each lane. */
enum {
    QUAD_BYTES = 32 * sizeof(real4),
    QUADS_AT_ONCE = 4, /* of a thread's accumulators, when they are added up */
};

/* The quads of accumulators that a thread passes to another block, for a group of rows. */
PUMICE_INLINE uint32_t quads_of(uint32_t columns)
{
    return (columns / 8 + QUADS_AT_ONCE - 1) / QUADS_AT_ONCE * QUADS_AT_ONCE;
}

PUMICE_INLINE uint32_t sums_barrier(struct pipeline pipeline, uint32_t warp)
{
    return full_barrier((struct pipeline){pipeline.start, HOPPER_MOST_STAGES}) + 8 * warp;
}

PUMICE_INLINE void send_sums(const float *accumulators, uint32_t quads, uint32_t to,
                             uint32_t barrier)
{
    PUMICE_UNROLL
    for (uint32_t quad = 0; quad < ACCUMULATORS / 4; quad++) {
        if (quad % QUADS_AT_ONCE == 0 && quad >= quads)
            break;
        cluster_send(to + quad * QUAD_BYTES, &accumulators[4 * quad], barrier);
    }
}

PUMICE_INLINE void add_sent_sums(const gemm_args *args, float *accumulators, uint32_t quads,
                                 uint32_t from)
{
    PUMICE_UNROLL
    for (uint32_t quad = 0; quad < ACCUMULATORS / 4; quad++) {
        if (quad % QUADS_AT_ONCE == 0 && quad >= quads)
            break;
        float *own = &accumulators[4 * quad];
        real4 sums = add_sums(args, (real4){own[0], own[1], own[2], own[3]},
                              *(PUMICE_IN_SHARED real4 *)(uintptr_t)(from + quad * QUAD_BYTES));
        own[0] = sums.x, own[1] = sums.y, own[2] = sums.z, own[3] = sums.w;
    }
}

/* Returns whether this warp has the whole sums. Unless it is `live`, its rows lie outside C. */
PUMICE_INLINE bool reduce_in_cluster(const hopper_args *args, struct pipeline pipeline,
                                     uint32_t warp, bool live, float *accumulators)
{
    cluster_arrive(); /* once every block has, all their stages are free */
    /* Or all that follows would be worked out ahead, in registers that the main loop needs. */
    warp = pumice_shuffle(warp, 0);
    uint32_t splits = args->splits.value, rank = cluster_rank();
    uint32_t turn = quotient(warp, args->splits), owner = warp - turn * splits;
    uint32_t behind = rank < owner ? rank + splits - owner : rank - owner;
    uint32_t quads = quads_of(args->tile_n), slot_bytes = quads * QUAD_BYTES;
    uint32_t slots =
        pipeline.start + turn * (splits - 1) * slot_bytes + (uint32_t)lane_now() * sizeof(real4);
    uint32_t barrier = sums_barrier(pipeline, warp);
    if (live && !behind && elect_one())
        mbarrier_expect(barrier, (splits - 1) * slot_bytes);
    warp_barrier();
    cluster_wait();
    if (live && behind)
        send_sums(accumulators, quads, cluster_address(slots + (behind - 1) * slot_bytes, owner),
                  cluster_address(barrier, owner));
    if (!live || behind)
        return false;
    mbarrier_wait(barrier, 0);
    PUMICE_NO_UNROLL
    for (uint32_t slot = 0; slot < splits - 1; slot++)
        add_sent_sums(&args->work.first, accumulators, quads, slots + slot * slot_bytes);
    return true;
}
