/* What the host tells kernel.c. */
#pragma once

#include "kernels/divisor.h"
#include "kernels/gemm/args.h"

enum {
    DECODE_MOST_WARPS = 24, /* whose registers an SM has room for, in one block or several */
    DECODE_WARPS_STEP = 4,  /* the fewest that give a thread for each result */
    DECODE_CHUNK = 8,       /* the halves in 16 bytes */
    DECODE_ROUND = 128,     /* the k whose loads a warp has on their way together */
};

typedef struct {
    gemm_work work;
    struct wide_divisor tile_rows;
    uint32_t spacing; /* between a tile's lines of B: 1, or DECODE_CHUNK */
    uint32_t warps;
    int32_t warp_depth; /* the k that each takes: a multiple of DECODE_CHUNK */
    uint32_t shifts;    /* the chunks of A and of B are not aligned alike */
    uint32_t has_ends;  /* there is a head or a tail, and the last warp takes nothing else */
} decode_args;
