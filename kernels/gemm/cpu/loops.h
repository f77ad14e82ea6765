/* The functions of a struct cpu_gemm, for the type `real`, which the including file defines.
 *
 * A tile of C, ROWS by two vectors, stays in registers for a whole panel. Each step loads two
 * vectors of B and broadcasts ROWS values of A. */
#include "kernels/gemm/cpu/cpu.h"
#include "kernels/gemm/cpu/one_row.h"
#include "kernels/gemm/cpu/vectors.h"
#include "kernels/gemm/epilogue.h"

enum { COLUMNS = 2 * WIDTH, ROWS = VECTOR_REGISTERS == 32 ? 12 : 6 };

/* ---- Packing ---- */

SIMD_INLINE void pack_panel_from_lines(real *restrict panel, int width, const real *restrict from,
                                       int64_t stride, int64_t depth)
{
    for (int64_t k = 0; k < depth; k++) {
        SIMD_UNROLL
        for (int line = 0; line < width; line++)
            panel[k * width + line] = from[line * stride + k];
    }
}

SIMD_INLINE void pack(real *restrict panels, int width, struct gemm_operand operand, int64_t lines,
                      int64_t depth)
{
    const real *from = operand.data;
    int64_t stride = operand.stride, whole = lines / width * width;
    if (is_k_major(operand)) {
        for (int64_t line = 0; line < whole; line += width)
            pack_panel_from_lines(panels + line * depth, width, from + line * stride, stride,
                                  depth);
    } else {
        /* A few k at a time, so that both the reads and the writes fill whole cache lines. */
        enum { RUN = 8 };
        for (int64_t first = 0; first < depth; first += RUN)
            for (int64_t line = 0; line < whole; line += width)
                for (int64_t k = first; k < first + RUN && k < depth; k++)
                    memcpy(panels + line * depth + k * width, from + k * stride + line,
                           (size_t)width * sizeof(real));
    }
    if (whole == lines)
        return;
    real *last = memset(panels + whole * depth, 0, (size_t)(width * depth) * sizeof(real));
    int64_t line_step = is_k_major(operand) ? stride : 1, k_step = is_k_major(operand) ? 1 : stride;
    for (int64_t line = whole; line < lines; line++)
        for (int64_t k = 0; k < depth; k++)
            last[k * width + line - whole] = from[line * line_step + k * k_step];
}

static void pack_a(void *panels, struct gemm_operand from, int64_t lines, int64_t depth)
{
    pack(panels, ROWS, from, lines, depth);
}

static void pack_b(void *panels, struct gemm_operand from, int64_t lines, int64_t depth)
{
    pack(panels, COLUMNS, from, lines, depth);
}

/* ---- Multiplying ---- */

static __attribute__((noinline)) void multiply_tile(int64_t depth, const real *a, const vector *b,
                                                    real *c, int64_t ldc, const real scale[2])
{
    vector accumulators[ROWS][2];
    SIMD_UNROLL
    for (int row = 0; row < ROWS; row++) {
        accumulators[row][0] = accumulators[row][1] = (vector){0};
        __builtin_prefetch(c + row * ldc, 1);
        __builtin_prefetch(c + row * ldc + COLUMNS - 1, 1);
    }
    _Pragma("GCC unroll 4") for (int64_t k = 0; k < depth; k++, a += ROWS, b += 2)
    {
        SIMD_UNROLL
        for (int row = 0; row < ROWS; row++) {
            accumulators[row][0] += a[row] * b[0];
            accumulators[row][1] += a[row] * b[1];
        }
    }
    real alpha = scale[0], beta = scale[1];
    SIMD_UNROLL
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

/* ---- Without packing, for products so small or so flat that it would not be repaid ----
 * Each row of A takes a register for its address, so these tiles are lower and wider. */

enum { LOW_ROWS = 6, WIDE_VECTORS = VECTOR_REGISTERS == 32 ? 4 : 2 };

/* `rows`, `vectors` and `adds` are constants. A vector has only `some` values, unless that is 0. */
SIMD_INLINE void store_unpacked_tile(const gemm_args *args, real *c, const vector *accumulators,
                                     int rows, int vectors, int some, bool adds)
{
    real alpha = (real)args->alpha, beta = (real)args->beta;
    int64_t ldc = args->ldc;
    SIMD_UNROLL
    for (int row = 0; row < rows; row++, c += ldc) {
        __asm__("" : "+r"(c)); /* or the compiler works out every address beforehand, in memory */
        SIMD_UNROLL
        for (int i = 0; i < vectors; i++) {
            vector old = adds ? rounded(load_vector(c + i * WIDTH, some) * beta) : (vector){0};
            store_vector(c + i * WIDTH, some,
                         rounded(accumulators[row * vectors + i] * alpha) + old);
        }
    }
}

SIMD_INLINE void multiply_unpacked_tile(const gemm_args *args, int64_t top, int64_t left, int rows,
                                        int vectors, int some)
{
    int64_t line_step = is_k_major(args->a) ? args->a.stride : 1;
    int64_t k_step = is_k_major(args->a) ? 1 : args->a.stride, ldb = args->b.stride,
            ldc = args->ldc;
    const real *a = (const real *)args->a.data + top * line_step,
               *b = (const real *)args->b.data + left;
    real *c = (real *)args->c + top * ldc + left;
    vector accumulators[LOW_ROWS * WIDE_VECTORS];
    SIMD_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        accumulators[i] = (vector){0};
    for (const real *row = c; !some && row < c + rows * ldc; row += ldc) {
        SIMD_UNROLL
        for (int i = 0; i < vectors; i++)
            __builtin_prefetch((const unaligned_vector *)row + i, 1);
    }
    for (int64_t k = args->k; k > 0; k--, a += k_step, b += ldb) {
        SIMD_UNROLL
        for (int i = 0; i < rows * vectors; i++)
            accumulators[i] +=
                a[i / vectors * line_step] * load_vector(b + i % vectors * WIDTH, some);
    }
    if (args->beta == 0)
        store_unpacked_tile(args, c, accumulators, rows, vectors, some, false);
    else
        store_unpacked_tile(args, c, accumulators, rows, vectors, some, true);
}

/* A tile reads several short rows at once, which the processor does not foresee. */
SIMD_INLINE void prefetch_rows(const gemm_args *args, int64_t top)
{
    enum { CACHE_LINE = 64 / sizeof(real) };
    for (int64_t row = top; row < top + LOW_ROWS && row < args->m; row++)
        for (int64_t k = 0; k < args->k; k += CACHE_LINE)
            __builtin_prefetch((const real *)args->a.data + row * args->a.stride + k);
}

/* B's columns stay in the first-level cache while A's rows pass. */
SIMD_INLINE void multiply_unpacked_columns(const gemm_args *args, int64_t left, int vectors,
                                           int some)
{
    int64_t top = 0;
    for (; top + LOW_ROWS <= args->m; top += LOW_ROWS) {
        if (left == 0 && !some && is_k_major(args->a))
            prefetch_rows(args, top + LOW_ROWS);
        multiply_unpacked_tile(args, top, left, LOW_ROWS, vectors, some);
    }
    for (; top + 4 <= args->m; top += 4)
        multiply_unpacked_tile(args, top, left, 4, vectors, some);
    for (; top + 2 <= args->m; top += 2)
        multiply_unpacked_tile(args, top, left, 2, vectors, some);
    if (top < args->m)
        multiply_unpacked_tile(args, top, left, 1, vectors, some);
}

static void multiply_in_place(const gemm_args *args)
{
    enum { WIDEST = WIDE_VECTORS * WIDTH };
    int64_t left = 0;
    for (; left + WIDEST <= args->n; left += WIDEST)
        multiply_unpacked_columns(args, left, WIDE_VECTORS, 0);
    for (; WIDE_VECTORS > 2 && left + COLUMNS <= args->n; left += COLUMNS)
        multiply_unpacked_columns(args, left, 2, 0);
    for (; left + WIDTH <= args->n; left += WIDTH)
        multiply_unpacked_columns(args, left, 1, 0);
    int rest = (int)(args->n - left);
    if (rest > 0)
        multiply_unpacked_columns(args, left, 1, rest);
}

static void multiply_turned(const gemm_args *args)
{
    real turned[MOST_TURNED];
    const real *b = args->b.data;
    for (int64_t line = 0; line < args->n; line++)
        for (int64_t k = 0; k < args->k; k++)
            turned[k * args->n + line] = b[line * args->b.stride + k];
    gemm_args straight = *args;
    straight.b = (struct gemm_operand){turned, args->b.type, OP_MN_MAJOR, args->n};
    multiply_in_place(&straight);
}

/* The products above have applied alpha and beta. */
static void finish_row(void *row, int64_t count, const void *bias, bool one_bias,
                       enum activation activation)
{
    struct epilogue epilogue = {1, 0, bias, activation};
    if (one_bias)
        apply_epilogue(epilogue, row, count, bias_at_hand, &(struct terms){bias, 0});
    else
        apply_epilogue(epilogue, row, count, bias_at_hand, &(struct terms){bias, 1});
}
