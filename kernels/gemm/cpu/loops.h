/* The functions of a struct cpu_gemm, for the type `real`, which the including file defines.
 *
 * Each step of a tile loads two vectors of B and broadcasts ROWS values of A. */
#include "kernels/gemm/cpu/cpu.h"
#include "kernels/gemm/cpu/in_place.h"
#include "kernels/gemm/cpu/one_row.h"
#include "kernels/gemm/cpu/pack.h"
#include "kernels/gemm/epilogue.h"

/* Under SIMD_COMPACT too, since sanitizers would check every use of an accumulator in memory. */
#define ALWAYS_UNROLL _Pragma("GCC unroll 32")

static __attribute__((noinline)) void multiply_tile(int64_t depth, const real *a, const vector *b,
                                                    real *c, int64_t ldc, const real scale[2])
{
    vector accumulators[ROWS][2];
    ALWAYS_UNROLL
    for (int row = 0; row < ROWS; row++) {
        accumulators[row][0] = accumulators[row][1] = (vector){0};
        __builtin_prefetch(c + row * ldc, 1);
        __builtin_prefetch(c + row * ldc + COLUMNS - 1, 1);
    }
    _Pragma("GCC unroll 4") for (int64_t k = 0; k < depth; k++, a += ROWS, b += 2)
    {
        ALWAYS_UNROLL
        for (int row = 0; row < ROWS; row++) {
            accumulators[row][0] += a[row] * b[0];
            accumulators[row][1] += a[row] * b[1];
        }
    }
    real alpha = scale[0], beta = scale[1];
    ALWAYS_UNROLL
    for (int i = 0; i < 2 * ROWS; i++) {
        unaligned_vector *to = (unaligned_vector *)(c + i / 2 * ldc) + i % 2;
        vector old = beta == 0 ? (vector){0} : rounded(*to * beta);
        *to = rounded(accumulators[i / 2][i % 2] * alpha) + old;
    }
}

/* A tile at C's edge goes through a whole one, so it is rounded just as the others are. */
static void multiply_edge(const struct packed_product *product, const real *a, const vector *b,
                          real *c, int64_t rows, int64_t columns, const real scale[2])
{
    real tile[ROWS][COLUMNS] = {0};
    size_t row_bytes = (size_t)columns * sizeof(real);
    for (int64_t row = 0; row < rows && scale[1] != 0; row++)
        memcpy(tile[row], c + row * product->ldc, row_bytes);
    multiply_tile(product->depth, a, b, (real *)tile, COLUMNS, scale);
    for (int64_t row = 0; row < rows; row++)
        memcpy(c + row * product->ldc, tile[row], row_bytes);
}

/* A panel of A stays in the first-level cache while B's panels stream past from the second. */
static void multiply(const struct packed_product *product)
{
    const real scale[2] = {(real)product->alpha, (real)product->beta};
    for (int64_t row = 0; row < product->m; row += ROWS) {
        const real *a = (const real *)product->a + row * product->depth;
        int64_t rows = product->m - row < ROWS ? product->m - row : ROWS;
        for (int64_t column = 0; column < product->n; column += COLUMNS) {
            const vector *b = (const vector *)product->b + column / WIDTH * product->depth;
            real *c = (real *)product->c + row * product->ldc + column;
            int64_t columns = product->n - column < COLUMNS ? product->n - column : COLUMNS;
            if (rows == ROWS && columns == COLUMNS)
                multiply_tile(product->depth, a, b, c, product->ldc, scale);
            else
                multiply_edge(product, a, b, c, rows, columns, scale);
        }
    }
}

/* The products above have applied alpha and beta. */
static void finish_row(void *row, int64_t count, const void *bias, bool one_bias,
                       enum activation activation)
{
    struct epilogue epilogue = {1, 0, bias, activation};
    if (one_bias)
        apply_epilogue(epilogue, row, count, terms_at_hand, &(struct terms){bias, 0});
    else
        apply_epilogue(epilogue, row, count, terms_at_hand, &(struct terms){bias, 1});
}
