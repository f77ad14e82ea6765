/* How the host shares a batch of small products among the blocks of kernel.c, and lays out their
 * shared memory. */
#pragma once

#include "kernels/divisor.h"
#include "kernels/gemm/args.h"

enum {
    SMALL_MOST_THREADS = 256,
    SMALL_SHARED_BYTES = 96 * 1024, /* the most that a block may have */
    SMALL_CHUNK = 16,               /* the bytes of one cp.async */
    SMALL_SWIZZLE = 32,             /* results move only within runs of this many */

    /* The part of C that a thread computes by FMAs, and that a warp does on the tensor cores. */
    SMALL_SQUARE = 4,
    SMALL_WARP_ROWS = 16,
};

/* The columns of that part, and the k of one step. */
#define SMALL_WARP_COLUMNS(element_bytes) ((element_bytes) == 8 ? 16 : 32)
#define SMALL_WARP_DEPTH(element_bytes) ((element_bytes) == 2 ? 16 : 8)

/* A block's share of A or B, in bytes. It is copied in runs: a run is a row as it is stored, or a
 * whole item, or the whole share, whichever is the longest that has no gaps. Each pitch in shared
 * memory equals its stride in global memory modulo SMALL_CHUNK, so aligned chunks stay aligned. */
struct small_operand {
    uintptr_t end;         /* of the last item */
    uintptr_t last_inside; /* a share that starts later may have a chunk that passes `end` */
    uint32_t item_stride, row_stride; /* in global memory */
    uint32_t at, item_pitch, row_pitch;
    uint32_t line_pitch, k_pitch; /* one is `row_pitch`, and the other an element */
    uint32_t has_pairs;           /* halves that are neighbours along k make aligned words */
    int32_t run_bytes;
    uint32_t items;      /* that have runs of their own */
    struct divisor runs; /* in such an item */
    uint32_t team_bits;  /* 2 to this many threads copy a run */
};

typedef struct {
    gemm_work work;
    struct small_operand a, b;
    uint32_t items, threads;         /* of a block */
    uint32_t by_warps;               /* the products are done on the tensor cores */
    uint32_t one_row;                /* the results lie with no gaps, and take no bias */
    uint32_t row_cells, item_cells;  /* from one row of staged results to the next, and one item */
    uint32_t tile_rows;              /* of one C, for FMAs */
    struct divisor tiles, row_tiles; /* in one C, and along a row of it */
    struct divisor quads, row_quads; /* the same, unless the results are one row */
} small_args;
