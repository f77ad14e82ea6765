/* How the host shares a batch of tiny products among the blocks of kernel.c. */
#pragma once

#include "kernels/divisor.h"
#include "kernels/gemm/args.h"

enum {
    TINY_THREADS = 256,
    TINY_VALUES = 16 * TINY_THREADS, /* of A and B together in a block's slice, and of its C */
    TINY_DEEPEST = 64,               /* slice */
    TINY_SKEW = 4,                   /* unused cells after a row, against bank conflicts */
};

/* A product's slice of an operand, as it is stored, and its place in shared memory. */
struct tiny_operand {
    uint32_t row_bytes, product_bytes; /* from one to the next */
    struct divisor quads, row_quads;   /* in all, and in a row */
    uint32_t turns;                    /* that the block takes to load its quads */
    uint32_t first_cell, product_cells, row_cells, column_cells;
};

typedef struct {
    gemm_work work;
    struct tiny_operand a, b;
    uint32_t products;                   /* of a block */
    uint32_t depth;                      /* of a slice: a multiple of 4 */
    uint32_t pitch;                      /* cells from one k to the next */
    uint32_t whole;                      /* every quad of A and B is whole and aligned */
    struct divisor squares, row_squares; /* of 4 x 4 in one C, and along a row of it */
    struct divisor results, row_results; /* m n, and n */
} tiny_args;
