/* Products so small or so flat that packing would not be repaid. A and B are read where they lie.
 *
 * Each row of A takes a register for its address, so the tiles are lower and wider than packed
 * ones. A row has the same bits in either. */
#pragma once

#include "kernels/gemm/cpu/cpu.h"
#include "kernels/gemm/cpu/turn.h"

enum {
    LOW_ROWS = 6,
    WIDE_VECTORS = VECTOR_REGISTERS == 32 ? 4 : 2,
    WIDEST = WIDE_VECTORS * WIDTH,
    TURNED_VALUES = 16384 / sizeof(real), /* of a K-major B, on the stack */
    DEEPEST_TURNED = TURNED_VALUES / WIDEST,
};

/* Up to WIDEST columns of C, and those of B as an MN-major matrix. */
struct strip {
    const real *b;
    int64_t ldb;
    real *c;
    int some; /* the values in the last vector, unless it is whole */
};

/* `rows`, `vectors` and `adds` are constants. */
SIMD_INLINE void store_unpacked_tile(const struct cpu_product *product, real *c,
                                     const vector *accumulators, int rows, int vectors, int some,
                                     bool adds)
{
    real alpha = (real)product->alpha, beta = (real)product->beta;
    int64_t ldc = product->ldc;
    SIMD_UNROLL
    for (int row = 0; row < rows; row++, c += ldc) {
        __asm__("" : "+r"(c)); /* or the compiler works out every address beforehand, in memory */
        SIMD_UNROLL
        for (int i = 0; i < vectors; i++) {
            int part = i == vectors - 1 ? some : 0;
            vector old = adds ? rounded(load_vector(c + i * WIDTH, part) * beta) : (vector){0};
            store_vector(c + i * WIDTH, part,
                         rounded(accumulators[row * vectors + i] * alpha) + old);
        }
    }
}

SIMD_INLINE void multiply_unpacked_tile(const struct cpu_product *product, struct strip strip,
                                        int64_t top, int rows, int vectors)
{
    bool k_major = product->a.op == OP_K_MAJOR;
    int64_t line_step = k_major ? product->a.stride : 1, k_step = k_major ? 1 : product->a.stride;
    const real *a = (const real *)product->a.data + top * line_step, *b = strip.b;
    real *c = strip.c + top * product->ldc;
    vector accumulators[LOW_ROWS * WIDE_VECTORS];
    SIMD_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        accumulators[i] = (vector){0};
    int prefetches = rows == LOW_ROWS && !strip.some ? rows * vectors : 0;
    SIMD_UNROLL
    for (int i = 0; i < prefetches; i++)
        __builtin_prefetch((unaligned_vector *)(c + i / vectors * product->ldc) + i % vectors, 1);
    int64_t k = product->k;
    do {
        vector from_b[WIDE_VECTORS];
        SIMD_UNROLL
        for (int i = 0; i < vectors; i++)
            from_b[i] = load_vector(b + i * WIDTH, i == vectors - 1 ? strip.some : 0);
        SIMD_UNROLL
        for (int i = 0; i < rows * vectors; i++)
            accumulators[i] += a[i / vectors * line_step] * from_b[i % vectors];
        a += k_step, b += strip.ldb;
    } while (--k);
    if (product->beta == 0)
        store_unpacked_tile(product, c, accumulators, rows, vectors, strip.some, false);
    else
        store_unpacked_tile(product, c, accumulators, rows, vectors, strip.some, true);
}

/* A tile reads several short rows at once, which the processor does not foresee. */
SIMD_INLINE void prefetch_rows(const struct cpu_product *product, int64_t top)
{
    enum { CACHE_LINE = 64 / sizeof(real) };
    for (int64_t row = top; row < top + LOW_ROWS && row < product->m; row++)
        for (int64_t k = 0; k < product->k; k += CACHE_LINE)
            __builtin_prefetch((const real *)product->a.data + row * product->a.stride + k);
}

/* B's columns stay in the first-level cache while A's rows pass. A tile of one or two rows waits
 * for its own sums, so the last 7 or 8 rows make two tiles of 3 or 4. */
SIMD_INLINE void multiply_strip_of(const struct cpu_product *product, struct strip strip,
                                   int vectors)
{
    enum { FEW_VALUES = 4096 }; /* of A, which are likely to be in a cache already */
    int64_t m = product->m, top = 0;
    for (; m - top == LOW_ROWS || m - top > 8; top += LOW_ROWS) {
        if (strip.c == product->c && product->a.op == OP_K_MAJOR && m * product->k > FEW_VALUES)
            prefetch_rows(product, top + LOW_ROWS);
        multiply_unpacked_tile(product, strip, top, LOW_ROWS, vectors);
    }
    for (; m - top >= 4 && m - top != 5; top += 4)
        multiply_unpacked_tile(product, strip, top, 4, vectors);
    if (m - top >= 3) {
        multiply_unpacked_tile(product, strip, top, 3, vectors);
        top += 3;
    }
    if (m - top == 2)
        multiply_unpacked_tile(product, strip, top, 2, vectors);
    else if (m - top == 1)
        multiply_unpacked_tile(product, strip, top, 1, vectors);
}

/* Each is a function of its own, so that a tiny product does not pay for preparing the others. */
#define STRIP_LOOP(name, vectors, is_partial)                                                    \
    static __attribute__((noinline, unused)) void name(                                          \
        const struct cpu_product *product, const real *b, int64_t ldb, real *c, int some)        \
    {                                                                                            \
        if ((is_partial) && !some)                                                               \
            __builtin_unreachable();                                                             \
        multiply_strip_of(product, (struct strip){b, ldb, c, (is_partial) ? some : 0}, vectors); \
    }

STRIP_LOOP(widest_strip, WIDE_VECTORS, false)
STRIP_LOOP(two_vectors, 2, false)
STRIP_LOOP(under_two_vectors, 2, true)
STRIP_LOOP(one_vector, 1, false)
STRIP_LOOP(under_one_vector, 1, true)

/* For a product of one tile, the loops around that would take longer to set up than it to run. */
#define LONE_TILE(name, rows)                                                                    \
    static __attribute__((noinline)) void name(const struct cpu_product *product, const real *b, \
                                               int64_t ldb, real *c, int some)                   \
    {                                                                                            \
        if (!some)                                                                               \
            __builtin_unreachable();                                                             \
        multiply_unpacked_tile(product, (struct strip){b, ldb, c, some}, 0, rows, 1);            \
    }

LONE_TILE(two_rows, 2)
LONE_TILE(three_rows, 3)
LONE_TILE(four_rows, 4)

SIMD_INLINE void multiply_narrow(const struct cpu_product *product, const real *b, int64_t ldb,
                                 real *c, int n)
{
    int64_t m = product->m;
    (m == 2   ? two_rows
     : m == 3 ? three_rows
     : m == 4 ? four_rows
              : under_one_vector)(product, b, ldb, c, n);
}

/* `n` columns of C from `c` on, and of an MN-major B from `b` on. */
SIMD_INLINE void multiply_columns(const struct cpu_product *product, const real *b, int64_t ldb,
                                  real *c, int64_t n)
{
    enum { TWO = 2 * WIDTH };
    for (; n >= WIDEST; n -= WIDEST, b += WIDEST, c += WIDEST)
        widest_strip(product, b, ldb, c, 0);
    if (WIDE_VECTORS > 2 && n >= TWO) {
        two_vectors(product, b, ldb, c, 0);
        n -= TWO, b += TWO, c += TWO;
    }
    if (n > WIDTH)
        under_two_vectors(product, b, ldb, c, (int)n - WIDTH);
    else if (n == WIDTH)
        one_vector(product, b, ldb, c, 0);
    else if (n)
        multiply_narrow(product, b, ldb, c, (int)n);
}

static __attribute__((noinline)) void multiply_wide(const struct cpu_product *product)
{
    multiply_columns(product, product->b.data, product->b.stride, product->c, product->n);
}

static void multiply_in_place(const struct cpu_product *product)
{
    if (product->n < WIDTH)
        multiply_narrow(product, product->b.data, product->b.stride, product->c, (int)product->n);
    else
        multiply_wide(product);
}

static void multiply_turned(const struct cpu_product *product)
{
    vector room[TURNED_VALUES / WIDTH];
    real *turned = (real *)room;
    const real *b = product->b.data;
    int64_t n = product->n, stride = product->b.stride;
    for (int64_t left = 0; left < n; left += WIDEST) {
        int64_t columns = n - left < WIDEST ? n - left : WIDEST;
        for (int64_t i = 0; i < columns; i += WIDTH)
            turn_lines(turned + i, WIDEST, b + (left + i) * stride, stride, columns - i,
                       product->k);
        multiply_columns(product, turned, WIDEST, (real *)product->c + left, columns);
    }
}
