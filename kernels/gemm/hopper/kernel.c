/* GEMM by wgmma and TMA on Hopper, for halves, TF32, fp8, int8, or 8 bits times halves (TYPE and
 * B_TYPE).
 *
 * The kernel is persistent: there is a block for each SM, which works through tiles. Its warps are
 * specialised. In the first warpgroup two warps, the producers, keep a pipeline of stages full with
 * TMA loads of A and of B, running ahead into the next tile (produce.h). Each other warpgroup is a
 * consumer, which multiplies 64 rows with the accumulators in its registers (consume.h). Shared
 * memory holds:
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
#include "kernels/gemm/hopper/consume.h"
#include "kernels/gemm/hopper/produce.h"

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

/* An idle warp does this, once for the launch. */
PUMICE_INLINE void check_ends(const hopper_args *args)
{
    pdl_wait();
    PUMICE_NO_UNROLL
    for (int item = pumice_lane(); item < args->work.ends.count; item += 32)
        check_end(&args->work, item, args->errors);
}

PUMICE_KERNEL(gemm, hopper_args, args)
{
    struct pipeline pipeline = {(shared_address(dynamic_shared) + 1023) & ~1023U};
    /* The shuffle tells the assembler that the whole warp has the same number. */
    uint32_t warp = pumice_shuffle((uint32_t)pumice_wave(), 0);
    if (warp < HOPPER_GROUP_WARPS) {
        tma_prefetch_map(map_of(warp % 2 == 0));
        SETMAXNREG(dec, PRODUCER_REGISTERS);
        if (warp < 2) {
            produce(args, pipeline, warp == 0);
        } else {
            if (warp == 2 && args->stores_halves && args->c_aligned)
                tma_prefetch_map(MAP(c_map));
            await_barriers(args, IDLE);
            if (ENDS && warp == 3 && pumice_block() == 0)
                check_ends(args);
        }
        warp_barrier();
        if (!TALL && !ENDS && args->cluster_split_k)
            cluster_arrive(); /* for reduce_in_cluster() */
    } else {
        set_up_barriers(args, pipeline, warp - HOPPER_GROUP_WARPS);
        await_barriers(args, CONSUMER);
        SETMAXNREG(inc, CONSUMER_REGISTERS);
        consume(args, pipeline, warp - HOPPER_GROUP_WARPS);
    }
}
