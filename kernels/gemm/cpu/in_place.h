/* Products that stay in the caches, or have so few rows that packing would not be repaid. A is read
 * where it lies. So is B, or else it is copied a strip at a time. */
#pragma once

#include "kernels/gemm/cpu/turn.h"
#include "kernels/gemm/cpu/unpacked_tile.h"

enum {
    TURNED_VALUES = 16384 / sizeof(real), /* of a K-major B, on the stack */
    DEEPEST_TURNED = TURNED_VALUES / COLUMNS,
};

/* ---- Strips: the tiles that share columns of B, which stay in a cache while A's rows pass ---- */

/* The width of the next. A tile of one vector loads as much as it multiplies, and a narrower one
 * needs masks, so the last strip is made wider than that. */
SIMD_INLINE int64_t strip_width(int64_t columns_left, int64_t widest)
{
    if (columns_left <= widest)
        return columns_left;
    return columns_left > widest + WIDTH ? widest : widest / 2;
}

/* A tile starts on several rows of A at once, which the processor does not foresee. Few values are
 * likely to be in a cache already. */
SIMD_INLINE bool needs_prefetch(const struct cpu_product *product)
{
    enum { FEW_VALUES = 4096 };
    return product->m * product->k > FEW_VALUES && product->a.k_major;
}

/* Only their starts: the processor follows a row by itself from there. */
SIMD_INLINE void prefetch_rows(const struct cpu_product *product, int64_t top, int64_t rows)
{
    enum { START = 4 * LINE_VALUES };
    for (int64_t row = top; row < top + rows; row++)
        for (int64_t k = 0; k < product->k && k < START; k += LINE_VALUES)
            prefetch(product->a.data, row * product->a.stride + k);
}

/* A low tile waits for its own sums, so the last two share their rows evenly. */
SIMD_INLINE void multiply_strip(const struct cpu_product *product, const real *b, int64_t ldb,
                                int64_t left, int64_t columns, bool prefetches)
{
    tile_loop *const *loops = loops_for(columns);
    int64_t m = product->m, most = most_rows(columns), top = 0;
    real *c = (real *)product->c + left;
    for (int64_t rows; m - top > most; top += rows) {
        rows = m - top < 2 * most ? (m - top) >> 1 : most;
        if (prefetches)
            prefetch_rows(product, top + rows, rows);
        loops[rows - 1](product, b, ldb, c, columns, top);
    }
    loops[m - top - 1](product, b, ldb, c, columns, top);
}

/* Makes an aligned MN-major matrix of a strip of B, and gives its stride. */
SIMD_INLINE int64_t copy_strip(real *copy, const struct cpu_product *product, int64_t left,
                               int64_t columns)
{
    const real *b = (const real *)product->b.data + cpu_offset(product->b, left, 0);
    int64_t stride = product->b.stride, depth = product->k, ldb = count_vectors(columns) * WIDTH;
    if (product->b.k_major) {
        for (int64_t i = 0; i < columns; i += WIDTH)
            turn_lines(copy + i, ldb, b + i * stride, stride, columns - i, depth);
        return ldb;
    }
    for (int64_t k = 0; k < depth; k++)
        for (int64_t i = 0; i < columns; i += WIDTH) {
            int some = columns - i < WIDTH ? (int)(columns - i) : 0;
            store_vector(copy + k * ldb + i, 0, load_vector(b + k * stride + i, some));
        }
    return ldb;
}

/* These two compute C's first `n` columns. */
static __attribute__((noinline)) void multiply_strips(const struct cpu_product *product, int64_t n)
{
    for (int64_t left = 0, columns; left < n; left += columns) {
        columns = strip_width(n - left, WIDEST);
        multiply_strip(product, (const real *)product->b.data + left, product->b.stride, left,
                       columns, !left && needs_prefetch(product));
    }
}

static __attribute__((noinline)) void multiply_copied_strips(const struct cpu_product *product,
                                                             int64_t n, real *room, int64_t widest)
{
    for (int64_t left = 0, columns; left < n; left += columns) {
        columns = strip_width(n - left, widest);
        multiply_strip(product, room, copy_strip(room, product, left, columns), left, columns,
                       !left && needs_prefetch(product));
    }
}

static __attribute__((noinline)) void multiply_turned_strips(const struct cpu_product *product,
                                                             int64_t n)
{
    vector room[TURNED_VALUES / WIDTH];
    multiply_copied_strips(product, n, (real *)room,
                           product->k * WIDEST <= TURNED_VALUES ? WIDEST : COLUMNS);
}

/* ---- The tail: C's last few columns, which would fill little of a vector ----
 *
 * They can be computed as rows of the transposed product, whose vectors run down C. */

enum {
    WIDEST_TAIL = WIDTH / 2,
    SHORTEST_TAIL = 128, /* in rows times k; no shorter one repays the cost of starting */
};

/* Compares the two ways' times, in halves of a cycle: the time of one FMA. */
SIMD_INLINE bool tail_is_best_transposed(const struct cpu_product *product, int64_t tail)
{
    enum { START = 100, LATENCY = 6, MOVE = 2 };
    int64_t m = product->m, k = product->k, steps = m * k;
    if (steps < SHORTEST_TAIL || !tail || tail > WIDEST_TAIL ||
        (product->a.k_major && k > DEEPEST_TURNED))
        return false;
    int64_t direct = tail == product->n ? steps * 3 / 2 : steps; /* alone, it loads for each FMA */
    int64_t products = tail * count_vectors(m), waits = LATENCY * ((m + WIDEST - 1) / WIDEST);
    /* Turning a value round takes half an FMA's time for each of its words. */
    int64_t turning = product->a.k_major ? steps * WORDS_IN_REAL / 2 : 0;
    int64_t moving = MOVE * m * (tail < PIECE ? tail : (tail + PIECE - 1) / PIECE);
    return START + k * (products > waits ? products : waits) + turning + moving < direct;
}

SIMD_INLINE struct cpu_operand from_line(const struct cpu_operand *whole, int64_t line)
{
    const real *data = (const real *)whole->data + cpu_offset(*whole, line, 0);
    return (struct cpu_operand){data, whole->type, whole->k_major, whole->stride};
}

/* Writes `rows` rows of C's tail, from its columns. */
SIMD_INLINE void store_tail(real *c, int64_t ldc, int64_t rows, int64_t tail,
                            vector (*columns)[WIDE_VECTORS])
{
    for (int64_t j = 0; j < tail && tail < PIECE; j++)
        for (int64_t i = 0; i < rows; i++)
            c[i * ldc + j] = ((const real *)columns[j])[i];
    for (int64_t next = 0; next < tail && tail >= PIECE; next += PIECE) {
        int64_t left = next + PIECE <= tail ? next : tail - PIECE; /* the last piece may overlap */
        for (int64_t top = 0; top < rows; top += WIDTH) {
            floats lines[PIECE];
            vector turned[4];
            SIMD_UNROLL
            for (int j = 0; j < PIECE; j++)
                lines[j] = (floats)columns[left + j][top / WIDTH];
            turn_squares(turned, lines);
            SIMD_UNROLL
            for (int i = 0; i < WIDTH; i++)
                if (top + i < rows)
                    memcpy(c + (top + i) * ldc + left, (real *)&turned[i % PIECE] + (i - i % PIECE),
                           PIECE * sizeof(real));
        }
    }
}

static __attribute__((noinline)) void multiply_tail(const struct cpu_product *product, int64_t tail)
{
    vector columns[WIDEST_TAIL][WIDE_VECTORS];
    int64_t left = product->n - tail, ldc = product->ldc;
    for (int64_t top = 0, rows; top < product->m; top += rows) {
        rows = strip_width(product->m - top, WIDEST);
        struct cpu_product transposed = {tail,
                                         rows,
                                         product->k,
                                         .a = from_line(&product->b, left),
                                         .b = from_line(&product->a, top),
                                         .c = columns,
                                         .ldc = WIDEST,
                                         .alpha = product->alpha,
                                         .beta = product->beta};
        real *c = (real *)product->c + top * ldc + left;
        for (int64_t j = 0; j < tail && product->beta != 0; j++)
            for (int64_t i = 0; i < rows; i++)
                ((real *)columns[j])[i] = c[i * ldc + j];
        if (transposed.b.k_major)
            multiply_turned_strips(&transposed, rows);
        else
            multiply_strip(&transposed, transposed.b.data, transposed.b.stride, 0, rows, false);
        store_tail(c, ldc, rows, tail, columns);
    }
}

/* Computes the tail if it is best done apart, and gives the number of columns that are left. */
SIMD_INLINE int64_t without_tail(const struct cpu_product *product)
{
    int64_t tail = product->n & (WIDTH - 1);
    if (!tail_is_best_transposed(product, tail))
        return product->n;
    multiply_tail(product, tail);
    return product->n - tail;
}

/* ---- Whole products ---- */

static __attribute__((noinline)) void multiply_tiles(const struct cpu_product *product)
{
    int64_t n = without_tail(product);
    if (n > WIDEST || needs_prefetch(product))
        multiply_strips(product, n);
    else if (n)
        multiply_strip(product, product->b.data, product->b.stride, 0, n, false);
}

/* The smallest products are spared the setting up of loops that they do not need. */
static void multiply_in_place(const struct cpu_product *product)
{
    int64_t m = product->m, n = product->n;
    if (n <= WIDEST && m <= most_rows(n))
        loops_for(n)[m - 1](product, product->b.data, product->b.stride, product->c, n, 0);
    else
        multiply_tiles(product);
}

static void multiply_turned(const struct cpu_product *product)
{
    multiply_turned_strips(product, without_tail(product));
}

static void multiply_copied(const struct cpu_product *product, void *room)
{
    multiply_copied_strips(product, without_tail(product), room, WIDEST);
}
