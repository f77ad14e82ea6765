/* A product as the CPU's loops take it, and libpumice_blas's way straight to those loops.
 *
 * It is no part of the interface. It lies here because a small product's time is mostly that of the
 * call, so libpumice_blas, which is always of the same build, fills in this struct itself. */
#pragma once

#include <pumice/status.h>
#include <pumice/types.h>
#include <stdbool.h>

/* A line is a row of A or a column of B. */
struct cpu_operand {
    const void *data;
    pumice_type type;
    bool k_major;   /* a line's values are neighbours */
    int64_t stride; /* in elements */
};

/* C = alpha A B + beta C, where C is row-major. */
struct cpu_product {
    int64_t m, n, k;
    struct cpu_operand a, b;
    void *c;
    int64_t ldc;
    double alpha, beta;
};

/* Computes a product on the calling thread, with pumice_gemm's bits and no queue. The operands have
 * one type, and each stride spans what it must. It returns false, having done nothing, unless the
 * product is small and plain, and its arrays are surely the host's. */
PUMICE_API bool pumice_detail_multiply(const struct cpu_product *product);
