/* What the host must know of kernel.c: its arguments, and the shared memory to ask for. */
#pragma once

#include "kernels/gemm/tiling.h"

enum { CONJUGATED_A = 1, CONJUGATED_B = 2 };

/* A complex product is given as the real one that has its C: n and k count parts, as do the steps
 * of a batch. Only the strides of A and B count whole elements. */
typedef struct {
    gemm_work work;
    struct tiling tiling;
    uint32_t run;                /* the tiles that a block does, one below the other; only in f64 */
    uint32_t conjugated;         /* a sum of CONJUGATED_A and CONJUGATED_B */
    double factor_re, factor_im; /* a complex product is multiplied by this, besides alpha */
} mma_args;

/* In these, `bytes` is an element's: one value, or the two of a complex number. `lines` are those
 * of A and B together. */

/* The elements along k in a stage. The smallest tiles would have too few products between barriers
 * with the usual 128 bytes. */
#define MMA_DEPTH(bytes, lines) \
    ((bytes) == 2 ? 32 : ((bytes) >= 8 && (lines) <= 64 ? 256 : 128) / (bytes))

/* The elements after each row of a stage, which put the rows that a warp reads together on
 * different banks. Products in f64 swizzle their rows instead. */
#define MMA_PAD(bytes, in_f64, k_major) ((in_f64) ? 0 : (bytes) == 4 && (k_major) ? 4 : 8)

/* The room for a line in a stage, which is enough whichever way the operand is stored. */
#define MMA_LINE_BYTES(bytes, in_f64, lines) \
    ((MMA_DEPTH(bytes, lines) + MMA_PAD(bytes, in_f64, true)) * (bytes))

/* Turing has 64 KiB for a block and no cp.async; later cards have 99 at least. Wide elements take
 * so long to multiply that three large or deep stages cover the memory's latency. */
#define MMA_STAGES(bytes, line_bytes, lines, turing)                                  \
    ((turing)                                                                     ? 2 \
     : (bytes) > 2 && ((line_bytes) * (lines) > 16 * 1024 || (line_bytes) == 256) ? 3 \
                                                                                  : 4)
