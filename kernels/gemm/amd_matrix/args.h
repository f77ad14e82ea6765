/* What the host and the kernels for AMD's matrix cores share. */
#pragma once

#include "kernels/gemm/args.h"

enum { LINE_BYTES = 128 }; /* of k, in a slice: one line of the caches */

/* A tile's block, and how many of its waves lie one below the other. */
#define BLOCK_THREADS(tile_m) ((tile_m) == 256 ? 512 : 256)
#define WAVES_DOWN(tile_m, waves) ((tile_m) == 16 ? 1 : (waves) == 16 ? 4 : 2)

typedef struct {
    gemm_work work;
    uint64_t chiplets;
} amd_gemm_args;

/* An MI300 or MI350 deals blocks in turn to its chiplets, each of which has its own L2 cache. This
 * renumbers the blocks so that a chiplet gets runs of neighbouring tiles, which share operands. The
 * runs are short, so that groups of falling depth still load the chiplets evenly. */
GEMM_INLINE uint32_t chiplet_order(uint32_t block, uint32_t blocks, uint32_t chiplets)
{
    enum { RUN = 64 }; /* 8 x 8 tiles: see tile_at() */
    uint32_t round = RUN * chiplets, within = block % round, first = block - within;
    uint32_t count = blocks - first < round ? blocks - first : round;
    uint32_t chiplet = within % chiplets, longer_runs = count % chiplets;
    return first + chiplet * (count / chiplets) + (chiplet < longer_runs ? chiplet : longer_runs) +
           within / chiplets;
}
