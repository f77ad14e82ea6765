/* How the host shares the rows of C among the threads of kernel.c. */
#pragma once

#include "kernels/gemm/args.h"

enum { VECTOR_THREADS = 256 };

/* The k that a thread takes in one step: of one line of B, or of four that lie side by side. */
#define VECTOR_STEP(b_k_major, element_bytes) \
    ((b_k_major) ? 64 / (element_bytes) : (element_bytes) == 8 ? 4 : 8)

/* A piece is what a group of threads sums: one element of C if B is K-major, and else a quad. */
typedef struct {
    gemm_work work;
    uint32_t row_pieces; /* in a row of C */
    uint32_t blocks;     /* for each split */
    uint32_t part_bits;  /* a piece's k is dealt to 2^part_bits threads */
} vector_args;
