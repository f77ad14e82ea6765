/* What kernel.c and the host agree on. */
#pragma once

#include "kernels/gemm/args.h"

enum {
    /* TMA loads this many lines by this many k, since 64 halves are the 128 bytes of a swizzle. */
    HOPPER_BOX = 64,
    HOPPER_WARP_ROWS = 16,       /* a warp's share of wgmma's 64 */
    HOPPER_STAGING_BYTES = 4096, /* a warp's rows of a box, once in f32 or twice in halves */
    HOPPER_LARGEST_CLUSTER = 8,  /* that a launch gets without asking for more */

    /* A block may have 227 KiB: the stages, eight warps' staging, and 2 KiB for the barriers and
     * for alignment. */
    HOPPER_PIPELINE_BYTES = 192 * 1024,
    HOPPER_SHARED_BYTES = HOPPER_PIPELINE_BYTES + 8 * HOPPER_STAGING_BYTES + 2048,
};

/* B takes whole boxes. */
#define HOPPER_STAGE_BYTES(bytes, m, n) \
    (((m) + ((n) + HOPPER_BOX - 1) / HOPPER_BOX * HOPPER_BOX) * HOPPER_BOX * (bytes))

struct tensor_map {
    _Alignas(64) uint64_t words[16];
};

typedef struct {
    struct tensor_map a_map, b_map, c_map;
    gemm_work work;        /* a tile row is as high as a multicast cluster's tiles together */
    uint32_t multicast;    /* the blocks that share their loads of B: 1 or 2 */
    uint32_t loaded_bytes; /* what TMA brings into a stage */
    bool cluster_split_k;  /* a cluster holds a tile's splits, and adds them up */
    bool stores_halves;    /* store_halves() can finish C */
    bool c_mapped;         /* and by TMA, with c_map */
} hopper_args;
