/* Tiles of C, computed from operands that have not been packed.
 *
 * Each row of a K-major A takes a register for its address, so these tiles are lower and wider than
 * packed ones. A row has the same bits in either. A tile's last vector ends at its last column, and
 * may overlap the one before it. Both then compute the same values, so only a tile that is narrower
 * than a vector needs masks. */
#pragma once

#include "kernels/gemm/cpu/cpu.h"
#include "kernels/gemm/cpu/vectors.h"

enum {
    WIDE_VECTORS = VECTOR_REGISTERS == 32 ? 4 : 2,
    WIDEST = WIDE_VECTORS * WIDTH,
    LOW_ROWS = 6,
    NARROW_ROWS = 8, /* of a tile of at most half that width, to hide an FMA's latency */
};

/* Computes `columns` columns of some rows from `top` on. `b` is MN-major, and it and `c` point to
 * the first of those columns, in row 0. */
typedef void tile_loop(const struct cpu_product *product, const real *b, int64_t ldb, real *c,
                       int64_t columns, int64_t top);

/* The constants for which one is compiled. */
struct tile {
    int rows, vectors;
    bool partial; /* it is narrower than a vector */
};

SIMD_INLINE int64_t column_of(struct tile tile, int64_t columns, int i)
{
    return i && i == tile.vectors - 1 ? columns - WIDTH : (int64_t)i * WIDTH;
}

/* `adds` is a constant. A row is read whole before it is written, because of the overlap. */
SIMD_INLINE void store_unpacked_tile(const struct cpu_product *product, struct tile tile, real *c,
                                     int64_t columns, const vector *sums, bool adds)
{
    real alpha = (real)product->alpha, beta = (real)product->beta;
    int64_t ldc = product->ldc;
    int some = tile.partial ? (int)columns : 0;
    SIMD_UNROLL
    for (int row = 0; row < tile.rows; row++, c += ldc) {
        __asm__("" : "+r"(c)); /* or the compiler works out every address beforehand, in memory */
        vector values[WIDE_VECTORS];
        SIMD_UNROLL
        for (int i = 0; i < tile.vectors; i++)
            values[i] = scale_sums(sums[row * tile.vectors + i], alpha, adds, beta,
                                   c + column_of(tile, columns, i), some);
        SIMD_UNROLL
        for (int i = 0; i < tile.vectors; i++)
            store_vector(c + column_of(tile, columns, i), some, values[i]);
    }
}

/* `k_major` is a constant, so that the rows of an MN-major A need no registers. */
SIMD_INLINE void sum_unpacked_tile(const struct cpu_product *product, struct tile tile,
                                   bool k_major, const real *b, int64_t ldb, int64_t columns,
                                   int64_t top, vector *sums)
{
    int64_t line_step = k_major ? product->a.stride : 1, k_step = k_major ? 1 : product->a.stride;
    const real *a = (const real *)product->a.data + top * line_step;
    int64_t k = product->k;
    do {
        vector from_b[WIDE_VECTORS];
        SIMD_UNROLL
        for (int i = 0; i < tile.vectors; i++)
            from_b[i] =
                load_vector(b + column_of(tile, columns, i), tile.partial ? (int)columns : 0);
        SIMD_UNROLL
        for (int i = 0; i < tile.rows * tile.vectors; i++)
            sums[i] += a[i / tile.vectors * line_step] * from_b[i % tile.vectors];
        a += k_step, b += ldb;
    } while (--k);
}

SIMD_INLINE void multiply_unpacked_tile(const struct cpu_product *product, struct tile tile,
                                        const real *b, int64_t ldb, real *c, int64_t columns,
                                        int64_t top)
{
    if (columns < 1 || columns > WIDEST)
        __builtin_unreachable();
    vector sums[LOW_ROWS * WIDE_VECTORS];
    SIMD_UNROLL
    for (int i = 0; i < tile.rows * tile.vectors; i++)
        sums[i] = (vector){0};
    if (product->a.k_major)
        sum_unpacked_tile(product, tile, true, b, ldb, columns, top, sums);
    else
        sum_unpacked_tile(product, tile, false, b, ldb, columns, top, sums);
    c += top * product->ldc;
    if (product->beta == 0)
        store_unpacked_tile(product, tile, c, columns, sums, false);
    else
        store_unpacked_tile(product, tile, c, columns, sums, true);
}

/* Each is a function of its own, so that a tiny product does not pay for preparing the others. */
#define TILE_LOOP(name, ...)                                                                  \
    static void name(const struct cpu_product *product, const real *b, int64_t ldb, real *c,  \
                     int64_t columns, int64_t top)                                            \
    {                                                                                         \
        multiply_unpacked_tile(product, (struct tile){__VA_ARGS__}, b, ldb, c, columns, top); \
    }

/* clang-format off */
#define TILE_LOOPS(name, ...)                                                                      \
    TILE_LOOP(name##_1, 1, __VA_ARGS__) TILE_LOOP(name##_2, 2, __VA_ARGS__)                        \
    TILE_LOOP(name##_3, 3, __VA_ARGS__) TILE_LOOP(name##_4, 4, __VA_ARGS__)                        \
    TILE_LOOP(name##_5, 5, __VA_ARGS__) TILE_LOOP(name##_6, 6, __VA_ARGS__)
#define NARROW_LOOPS(name, ...)                                                                    \
    TILE_LOOPS(name, __VA_ARGS__)                                                                  \
    TILE_LOOP(name##_7, 7, __VA_ARGS__) TILE_LOOP(name##_8, 8, __VA_ARGS__)
#define BY_ROWS(name) name##_1, name##_2, name##_3, name##_4, name##_5, name##_6
#define NARROW_BY_ROWS(name) BY_ROWS(name), name##_7, name##_8

NARROW_LOOPS(part_vector, .vectors = 1, .partial = true)
NARROW_LOOPS(one_vector, .vectors = 1)
#if VECTOR_REGISTERS == 32
NARROW_LOOPS(two_vectors, .vectors = 2)
TILE_LOOPS(three_vectors, .vectors = 3)
TILE_LOOPS(four_vectors, .vectors = 4)
#define WIDER_LOOPS {NARROW_BY_ROWS(two_vectors)}, {BY_ROWS(three_vectors)}, {BY_ROWS(four_vectors)}
#else
TILE_LOOPS(two_vectors, .vectors = 2)
#define WIDER_LOOPS {BY_ROWS(two_vectors)}
#endif

static tile_loop *const tile_loops[][NARROW_ROWS] = {
    {NARROW_BY_ROWS(part_vector)}, {NARROW_BY_ROWS(one_vector)}, WIDER_LOOPS};
/* clang-format on */

SIMD_INLINE int64_t count_vectors(int64_t values)
{
    return (int64_t)((uint64_t)(values + WIDTH - 1) / WIDTH);
}

/* The loops for tiles of that width, by their rows less one. */
SIMD_INLINE tile_loop *const *loops_for(int64_t columns)
{
    return tile_loops[columns < WIDTH ? 0 : count_vectors(columns)];
}

SIMD_INLINE int64_t most_rows(int64_t columns)
{
    return columns <= WIDEST / 2 ? NARROW_ROWS : LOW_ROWS;
}
