/* The inner loops of GEMM on the CPU, for one type and one vector extension. */
#pragma once

#include "kernels/gemm/args.h"
#include "pumice/detail/cpu_product.h"

GEMM_INLINE int64_t cpu_offset(struct cpu_operand operand, int64_t line, int64_t k)
{
    return operand.k_major ? line * operand.stride + k : k * operand.stride + line;
}

/* Copies `lines` lines of `depth` values into panels: a panel holds a few lines, k by k, in the
 * order that the product reads them. What fills up the last one is of no account, and PACKING_SLACK
 * bytes after it may be overwritten. */
typedef void pack_lines(void *panels, struct cpu_operand from, int64_t lines, int64_t depth);
enum { PACKING_SLACK = 64 };

struct packed_product {
    int64_t m, n, depth;
    const void *a, *b; /* panels */
    void *c;
    int64_t ldc;
    double alpha, beta;
};

typedef void product_loop(const struct cpu_product *);

struct cpu_gemm {
    int panel_rows, panel_columns; /* the lines in a panel of A, and of B */
    int deepest_turned;
    pack_lines *pack_a, *pack_b;
    void (*multiply)(const struct packed_product *); /* C = alpha A B + beta C */
    /* The same, from A and B where they lie, and with the same bits. B must be MN-major for the
     * first. For the second it is K-major, and k is at most `deepest_turned`. No size is 0. */
    product_loop *multiply_in_place, *multiply_turned;
    /* The same for any B, which passes through `room`: an aligned space for two of its panels. */
    void (*multiply_copied)(const struct cpu_product *, void *room);
    /* The same for one row, where A and B may be halves. If B is K-major A must be too, and then
     * the bits differ. */
    product_loop *multiply_row;
    void (*finish_row)(void *row, int64_t count, const void *bias, bool one_bias, enum activation);
};

extern const struct cpu_gemm sgemm_generic, sgemm_avx2, sgemm_avx512;
extern const struct cpu_gemm dgemm_generic, dgemm_avx2, dgemm_avx512;
