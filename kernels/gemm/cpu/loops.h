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

enum { STEPS_AHEAD = 8 }; /* of the prefetch of B */

/* `rows` and `vectors` are constants: the part of a tile that is computed. The first `used_rows`
 * and `used_columns` of it lie in C. */
GEMM_INLINE void multiply_tile(const struct packed_product *product, const real *a, const vector *b,
                               real *c, int rows, int vectors, int used_rows, int used_columns)
{
    int64_t ldc = product->ldc, depth = product->depth;
    vector accumulators[ROWS][2];
    ALWAYS_UNROLL
    for (int row = 0; row < rows; row++) {
        accumulators[row][0] = accumulators[row][1] = (vector){0};
        for (int i = 0; i < vectors * WIDTH; i += LINE_VALUES)
            prefetch(c, row * ldc + i);
        prefetch(c, row * ldc + used_columns - 1);
    }
    _Pragma("GCC unroll 4") for (int64_t k = 0; k < depth; k++, a += ROWS, b += 2)
    {
        for (int i = 0; i < vectors * WIDTH; i += LINE_VALUES)
            prefetch((const real *)b, STEPS_AHEAD * COLUMNS + i);
        ALWAYS_UNROLL
        for (int i = 0; i < rows * vectors; i++)
            accumulators[i / vectors][i % vectors] += a[i / vectors] * b[i % vectors];
    }
    real alpha = (real)product->alpha, beta = (real)product->beta;
    bool adds = product->beta != 0;
    ALWAYS_UNROLL
    for (int i = 0; i < rows * vectors; i++) {
        int row = i / vectors, left = i % vectors * WIDTH;
        int some = i % vectors == vectors - 1 ? used_columns % WIDTH : 0;
        if (row >= used_rows)
            break;
        real *to = c + row * ldc + left;
        store_vector(to, some,
                     scale_sums(accumulators[row][i % vectors], alpha, adds, beta, to, some));
    }
}

static __attribute__((noinline)) void multiply_whole_tile(const struct packed_product *product,
                                                          const real *a, const vector *b, real *c)
{
    multiply_tile(product, a, b, c, ROWS, 2, ROWS, COLUMNS);
}

GEMM_INLINE void multiply_edge_of(const struct packed_product *product, const real *a,
                                  const vector *b, real *c, int vectors, int rows, int columns)
{
    enum { THIRD = ROWS / 3 };
    if (rows <= THIRD)
        multiply_tile(product, a, b, c, THIRD, vectors, rows, columns);
    else if (rows <= 2 * THIRD)
        multiply_tile(product, a, b, c, 2 * THIRD, vectors, rows, columns);
    else
        multiply_tile(product, a, b, c, ROWS, vectors, rows, columns);
}

/* A tile at C's edge is no larger than it must be, to the next vector and third of the rows. */
static __attribute__((noinline)) void multiply_edge(const struct packed_product *product,
                                                    const real *a, const vector *b, real *c,
                                                    int rows, int columns)
{
    if (columns <= WIDTH)
        multiply_edge_of(product, a, b, c, 1, rows, columns);
    else
        multiply_edge_of(product, a, b, c, 2, rows, columns);
}

/* A panel of A stays in the first-level cache while B's panels stream past from the second.
 * Meanwhile the next one, which is further away, is prefetched a share at a time. */
static void multiply(const struct packed_product *product)
{
    int64_t panel = ROWS * product->depth, share = panel * COLUMNS / (product->n + COLUMNS);
    for (int64_t row = 0; row < product->m; row += ROWS) {
        const real *a = (const real *)product->a + row * product->depth;
        int rows = product->m - row < ROWS ? (int)(product->m - row) : ROWS;
        for (int64_t column = 0, ahead = 0; column < product->n; column += COLUMNS) {
            for (; ahead <= (column / COLUMNS + 1) * share; ahead += LINE_VALUES)
                prefetch(a, panel + ahead);
            const vector *b = (const vector *)product->b + column / WIDTH * product->depth;
            real *c = (real *)product->c + row * product->ldc + column;
            int columns = product->n - column < COLUMNS ? (int)(product->n - column) : COLUMNS;
            if (rows == ROWS && columns == COLUMNS)
                multiply_whole_tile(product, a, b, c);
            else
                multiply_edge(product, a, b, c, rows, columns);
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
