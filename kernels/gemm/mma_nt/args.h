/* What the host must know of kernel.c. */
#pragma once

#include "kernels/gemm/tiling.h"

enum { SKEWS = 8 }; /* the halves in 16 bytes */

typedef struct {
    gemm_work work;
    struct tiling tiling;
    /* If B is read with skews (skew.h), the elements from one copy of A to the next, and else 0. */
    int64_t token_copy_step;
} mma_nt_args;

typedef struct {
    gemm_work work;
    struct wide_divisor row_quads;
    uint32_t tile_n;
} unskew_args;

/* The kinds of module. Each reads its 8-bit formats at run time. */
enum operands { TWO_HALVES, HALF_AND_BYTE, TWO_INT8, TWO_FP8, OPERAND_KINDS };

/* The shared memory to ask for. Turing has 64 KiB for a block, and later cards 99 at least, of
 * which tables and scales take a little, and most for fp8. Hopper fits two blocks of 96 on an SM.
 * Those of 16 tokens in 8 bits have only four warps, so it needs four of them. */
#define MMA_NT_SHARED_BYTES(operands, tile_m, turing)        \
    (1024 * ((tile_m) == 16 && (operands) != TWO_HALVES ? 48 \
             : (turing)                                 ? 60 \
             : (operands) == TWO_FP8                    ? 80 \
                                                        : 96))

/* The tiles that are left out have no registers for a second set of sums. */
#define MMA_NT_TAKES_BLOCK_SCALES(operands, tile_m) \
    ((operands) != TWO_HALVES && (tile_m) != 32 && ((operands) != TWO_INT8 || (tile_m) < 32))

/* Whether it takes the fp8 formats other than E4M3, which cost registers too. */
#define MMA_NT_HAS_TABLES(tile_m) ((tile_m) != 64)
