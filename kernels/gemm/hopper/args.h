/* What kernel.c and the host agree on. */
#pragma once

#include "kernels/gemm/ends.h"
#include "kernels/gemm/tiling.h"

enum {
    HOPPER_SWIZZLE_BYTES = 128, /* a row of whatever TMA moves, and so a stage's depth in k */
    HOPPER_BOX = 64,            /* halves in such a row */
    HOPPER_GROUP_ROWS = 64,     /* of one wgmma, which a warpgroup runs */
    HOPPER_WARP_ROWS = 16,      /* a warp's share of those */
    HOPPER_GROUP_WARPS = HOPPER_GROUP_ROWS / HOPPER_WARP_ROWS,
    HOPPER_WIDEST = 256, /* wgmma's n */
    /* Two consumers take this many rows. In a tall tile, which has more, one or both take a second
     * group of rows, and so have registers for fewer columns. */
    HOPPER_UPPER_ROWS = 2 * HOPPER_GROUP_ROWS,
    HOPPER_STAGING_BYTES = 4096, /* a warp's rows of a box, once in f32 or twice in halves */
    HOPPER_LARGEST_CLUSTER = 8,  /* that a launch gets without asking for more */
    HOPPER_MOST_STAGES = 16,
    HOPPER_PAIRED_WIDTH = 96, /* up to this, fp8 has the registers to run two stages at once */

    /* A block may have 227 KiB: these for the stages and the staging, and 2 KiB for the barriers
     * and for alignment. */
    HOPPER_BUFFER_BYTES = 224 * 1024,
    HOPPER_SHARED_BYTES = HOPPER_BUFFER_BYTES + 2048,
};

/* The widths that a module has. They are fewer where fp8 needs a second set of accumulators, or
 * widened weights need registers. */
#define HOPPER_NARROWEST(promotes, tall) (!(tall) ? 8 : (promotes) ? 96 : 72)
#define HOPPER_WIDEST_OF(needs_registers, tall) \
    (HOPPER_WIDEST - 64 * (needs_registers) - 64 * (tall))

/* A tile's width is a multiple of this. An MN-major B is loaded in whole boxes, so finer steps
 * would save it little. */
#define HOPPER_WIDTH_STEP(eight_bit, b_k_major) ((eight_bit) ? 16 : (b_k_major) ? 8 : 32)

struct tensor_map {
    _Alignas(64) uint64_t words[16];
};

/* How a stage gets its part of one operand. The blocks of a cluster that need the same lines take
 * the boxes in turn, and each multicasts its own. A K-major operand has a box for each of them. */
struct hopper_loads {
    uint32_t boxes, box_lines; /* a box takes HOPPER_SWIZZLE_BYTES for each line */
    uint32_t sharers;
    uint32_t mask;    /* a bit for each block that shares with the cluster's first */
    uint32_t batched; /* each item has a layer of its own */
    uint32_t evicts_first;
};

/* What turns a job's number into its split, its item and its tile. */
struct hopper_order {
    struct wide_divisor split_tiles, item_tiles;
    struct bands bands;
};

/* The same for a single wave, which needs no bands, and so has its first loads out sooner. A run is
 * a row or a column of tiles. */
struct hopper_short_order {
    struct divisor item_tiles, run_tiles;
};

/* A block waits for each line of these that it first reads. So what it needs before its first load
 * lies together, after the maps, and flags are words, which are the quicker to read. */
typedef struct {
    struct tensor_map a_map, b_map, c_map;
    uint32_t jobs, clusters;
    struct divisor cluster_blocks;
    struct hopper_short_order short_order; /* or zeros */
    int32_t k, split_depth;
    uint32_t tile_m, tile_n;
    uint32_t consumer_warps;
    uint32_t stages, stage_bytes;
    uint32_t cluster_m_bits;  /* a multicast cluster is 2 to this many tiles high */
    uint32_t multicast;       /* its blocks, or 1 */
    uint32_t cluster_split_k; /* a cluster holds a tile's splits, and adds them up */
    uint32_t across_first;    /* jobs go along the rows of tiles, and not down the columns */
    struct hopper_loads a_loads, b_loads;
    int32_t lead;  /* the stages by which the first consumer ends a tile before the second */
    int32_t pace;  /* if not 0, the stages between two boxes of the backlog: see store_halves.h */
    uint32_t team; /* the warps that stage a box of C together: a warpgroup's, or 1 */
    uint32_t swapped;
    uint32_t stores_halves;      /* store_halves.h can finish C */
    uint32_t has_terms;          /* an alpha, a bias or an activation */
    uint32_t c_aligned;          /* to 16 bytes; c_map then describes it */
    uint32_t stores_from_stages; /* a block has one tile, and no room for staging beside them */
    struct divisor splits;
    struct hopper_order order;
    struct report_sink errors; /* for bad ends */
    /* Its tiles are those of whole clusters. If `swapped`, it describes the product B'A', which is
     * stored transposed. */
    gemm_work work;
} hopper_args;
