/* A vector times a matrix on the CPU. The time goes in reading B, so B is read once, where it lies
 * and in its own type, as a few long runs at a time. C is of the type `real`. */
#pragma once

#include "kernels/gemm/cpu/cpu.h"
#include "kernels/gemm/cpu/vectors.h"

enum { RUNS = 4 };

/* ---- B is K-major: each result is a dot product, summed in an order of its own ---- */

/* `lines` is a constant, RUNS or 1. A single line is read as RUNS vectors at a time instead. */
SIMD_INLINE void dot_lines(const struct cpu_product *product, pumice_type type, int64_t first,
                           int lines)
{
    const int vectors = RUNS / lines;
    const void *x = product->a.data, *b = product->b.data;
    int64_t stride = product->b.stride, start = first * stride, k = 0;
    vector sums[RUNS] = {0};
    for (; k + (int64_t)vectors * WIDTH <= product->k; k += (int64_t)vectors * WIDTH) {
        SIMD_UNROLL
        for (int i = 0; i < RUNS; i++) {
            int64_t at = k + (int64_t)(i % vectors) * WIDTH;
            sums[i] += load_widened(x, type, at, 0) *
                       load_widened(b, type, start + i / vectors * stride + at, 0);
        }
    }
    if (lines == 1)
        sums[0] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; k < product->k; k += WIDTH) {
        int some = product->k - k < WIDTH ? (int)(product->k - k) : 0;
        vector from_x = load_widened(x, type, k, some);
        SIMD_UNROLL
        for (int i = 0; i < lines; i++)
            sums[i] += from_x * load_widened(b, type, start + i * stride + k, some);
    }
    real *c = (real *)product->c + first;
    SIMD_UNROLL
    for (int i = 0; i < lines; i++)
        c[i] = sum_of(sums[i]) * (real)product->alpha +
               (product->beta == 0 ? 0 : c[i] * (real)product->beta);
}

SIMD_INLINE void dot_all_lines(const struct cpu_product *product, pumice_type type)
{
    int64_t line = 0;
    for (; line + RUNS <= product->n; line += RUNS)
        dot_lines(product, type, line, RUNS);
    for (; line < product->n; line++)
        dot_lines(product, type, line, 1);
}

/* ---- B is MN-major: its rows are added up in order, so the bits are those of any other loop ----
 */

enum { STRIP_VECTORS = 8192 / VECTOR_BYTES }; /* the sums stay in the first-level cache */

/* `rows` is a constant, RUNS or 1. */
SIMD_INLINE void add_rows(const struct cpu_product *product, pumice_type type, int64_t k, int rows,
                          int64_t left, int columns, vector *sums)
{
    real x[RUNS];
    SIMD_UNROLL
    for (int row = 0; row < rows; row++)
        x[row] = widened_at(product->a.data, type, cpu_offset(product->a, 0, k + row));
    const void *b = product->b.data;
    int64_t stride = product->b.stride, at = k * stride + left;
    for (; columns >= WIDTH; columns -= WIDTH, at += WIDTH, sums++) {
        vector sum = *sums;
        SIMD_UNROLL
        for (int row = 0; row < rows; row++)
            sum += x[row] * load_widened(b, type, at + row * stride, 0);
        *sums = sum;
    }
    for (int row = 0; row < rows && columns; row++)
        *sums += x[row] * load_widened(b, type, at + row * stride, columns);
}

SIMD_INLINE void add_all_rows(const struct cpu_product *product, pumice_type type)
{
    enum { STRIP = STRIP_VECTORS * WIDTH };
    for (int64_t left = 0; left < product->n; left += STRIP) {
        int columns = product->n - left < STRIP ? (int)(product->n - left) : STRIP;
        vector sums[STRIP_VECTORS];
        memset(sums, 0, (size_t)((columns + WIDTH - 1) / WIDTH) * sizeof *sums);
        int64_t k = 0;
        for (; k + RUNS <= product->k; k += RUNS)
            add_rows(product, type, k, RUNS, left, columns, sums);
        for (; k < product->k; k++)
            add_rows(product, type, k, 1, left, columns, sums);
        for (int i = 0; i < columns; i += WIDTH) {
            real *c = (real *)product->c + left + i;
            int some = columns - i < WIDTH ? columns - i : 0;
            store_vector(c, some,
                         scale_sums(sums[i / WIDTH], (real)product->alpha, product->beta != 0,
                                    (real)product->beta, c, some));
        }
    }
}

SIMD_INLINE void multiply_row_of(const struct cpu_product *product, pumice_type type)
{
    if (product->b.k_major)
        dot_all_lines(product, type);
    else
        add_all_rows(product, type);
}

static void multiply_row(const struct cpu_product *product)
{
    if (sizeof(real) == sizeof(double))
        multiply_row_of(product, PUMICE_F64);
    else
        DISPATCH_FLOAT_TYPE(product->a.type, type, multiply_row_of(product, type));
}
