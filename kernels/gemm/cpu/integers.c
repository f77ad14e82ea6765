/* int8 times int8, with exact sums in int32. It is compiled once for each vector extension, and
 * again with WITH_VNNI for those that may come with VNNI.
 *
 * A word usually holds two values as int16. AVX2's instruction for bytes would do twice the work,
 * but it saturates. VNNI's does not, and takes four bytes, of which one operand's are unsigned. So
 * there A is raised by 128, and 128 times the sum of each of B's lines is taken off again. Sums
 * wrap, so that is exact whatever they come to on the way. */
typedef float real;

#include "kernels/gemm/cpu/bytes.h"
#include "kernels/gemm/cpu/eight_bit.h"

typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES), aligned(4)));

/* Adds to each sum the two products of its lane's int16. */
SIMD_INLINE words add_pairs(words sums, words a, words b)
{
#if defined(PUMICE_ISA_AVX512)
    return sums + (words)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(PUMICE_ISA_AVX2)
    return sums + (words)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__aarch64__)
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return sums +
           (words)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
#else
    words products = (words)((shorts)a * (shorts)b); /* those of int8 fit */
    return sums + (words)(((ints)(products << 16) >> 16) + ((ints)products >> 16));
#endif
}

#if defined(WITH_VNNI)
enum { WORD_DEPTH = 4, A_OFFSET = 128 };
#else
enum { WORD_DEPTH = 2, A_OFFSET = 0 };
#endif

/* The same for whole words. It is in assembly because GCC keeps a second copy of sums that pass
 * through an intrinsic's types, and does all the multiplications first. Either spills the sums. */
SIMD_INLINE words add_words(words sums, words a, words b)
{
#if defined(WITH_VNNI) && defined(PUMICE_ISA_AVX512)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif defined(WITH_VNNI)
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
#elif defined(__AVX2__)
    words products;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(products)
            : "v"(a), "v"(b));
#else
    sums = add_pairs(sums, a, b);
#endif
    return sums;
}

/* ---- Making words ---- */

/* `count` values, `step` apart, in a word that has room for `depth`. */
SIMD_INLINE uint32_t word_of(const int8_t *from, int64_t step, int count, int depth, int offset)
{
    int bits = 32 / depth;
    uint32_t word = 0;
    for (int i = 0; i < count; i++)
        word |= ((uint32_t)(from[i * step] + offset) & ((1U << bits) - 1)) << i * bits;
    return word;
}

SIMD_INLINE void words_of_line(uint32_t *restrict to, const int8_t *restrict from, int64_t count,
                               int depth, int offset)
{
    to[(count - 1) / depth] = 0;
    for (int64_t k = 0; k < count && depth == 2; k++)
        ((int16_t *)to)[k] = (int16_t)from[k];
    for (int64_t k = 0; k < count && depth == 4; k++)
        ((uint8_t *)to)[k] = (uint8_t)(from[k] + offset);
}

SIMD_INLINE void make_words(uint32_t *restrict to, int64_t stride, struct slice slice, int offset)
{
    const int8_t *restrict from = slice.values.data;
    int64_t step = slice.values.stride, k = 0;
    if (slice.values.k_major) {
        for (int64_t line = 0; line < slice.lines; line++)
            words_of_line(to + line * stride, from + line * step, slice.depth, WORD_DEPTH, offset);
        return;
    }
    for (; k + WORD_DEPTH <= slice.depth; k += WORD_DEPTH, to += stride)
        for (int64_t line = 0; line < slice.lines; line++)
            to[line] = word_of(from + k * step + line, step, WORD_DEPTH, WORD_DEPTH, offset);
    for (int64_t line = 0; line < slice.lines && k < slice.depth; line++)
        to[line] =
            word_of(from + k * step + line, step, (int)(slice.depth - k), WORD_DEPTH, offset);
}

static void words_of_a(void *to, int64_t stride, const struct slice *slice)
{
    make_words(to, stride, *slice, A_OFFSET);
}

static void words_of_b(void *to, int64_t stride, const struct slice *slice)
{
    make_words(to, stride, *slice, 0);
}

/* ---- Packed products ---- */

static __attribute__((noinline)) void multiply_tile(int64_t depth, const uint32_t *a,
                                                    const words *b, const words start[2],
                                                    uint32_t *c, int64_t ldc, bool adds)
{
    words sums[ROWS][2];
    SIMD_UNROLL
    for (int row = 0; row < ROWS; row++) {
        const words *old = (const words *)(c + row * ldc);
        sums[row][0] = adds ? start[0] + old[0] : start[0];
        sums[row][1] = adds ? start[1] + old[1] : start[1];
    }
    do {
        SIMD_UNROLL
        for (int row = 0; row < ROWS; row++) {
            words from_a = a[row] + (words){0};
            sums[row][0] = add_words(sums[row][0], from_a, b[0]);
            sums[row][1] = add_words(sums[row][1], from_a, b[1]);
        }
        a += ROWS, b += 2;
    } while (--depth);
    SIMD_UNROLL
    for (int i = 0; i < 2 * ROWS; i++)
        ((words *)(c + i / 2 * ldc))[i % 2] = sums[i / 2][i % 2];
}

/* What the sums of a panel of B start from, to make up for A's offset. */
SIMD_INLINE void find_start(words start[2], const words *b, int64_t depth)
{
    words offsets = A_OFFSET * 0x01010101U + (words){0}, low = {0}, high = {0};
    for (int64_t k = 0; k < depth && A_OFFSET != 0; k++, b += 2)
        low = add_words(low, offsets, b[0]), high = add_words(high, offsets, b[1]);
    start[0] = -low, start[1] = -high;
}

static void multiply(const struct packed_product *product)
{
    words starts[MOST_INTEGER_COLUMNS / WIDTH];
    for (int64_t row = 0; row < product->m; row += ROWS)
        for (int64_t column = 0; column < product->n; column += COLUMNS) {
            const words *b = (const words *)product->b + column / WIDTH * product->depth;
            if (row == 0)
                find_start(starts + column / WIDTH, b, product->depth);
            multiply_tile(product->depth, (const uint32_t *)product->a + row * product->depth, b,
                          starts + column / WIDTH,
                          (uint32_t *)product->c + row * product->ldc + column, product->ldc,
                          product->beta != 0);
        }
}

/* ---- One row, which is of int16. The time goes in reading B, a few long runs at a time ---- */

enum { RUNS = 4 };

static void words_of_row(void *to, int64_t stride, const struct slice *slice)
{
    (void)stride;
    words_of_line(to, slice->values.data, slice->depth, 2, 0);
}

/* Where the lines run out, the last is read again. */
SIMD_INLINE void dot_lines(uint32_t *sums, const int16_t *x, struct slice b, int64_t first)
{
    const int8_t *lines[RUNS];
    SIMD_UNROLL
    for (int i = 0; i < RUNS; i++)
        lines[i] = (const int8_t *)b.values.data +
                   (first + i < b.lines ? first + i : b.lines - 1) * b.values.stride;
    words totals[RUNS] = {0};
    int64_t whole = b.depth / TWO_VECTORS * TWO_VECTORS;
    for (int64_t k = 0; k < whole; k += TWO_VECTORS) {
        words from_x;
        memcpy(&from_x, x + k, sizeof from_x);
        SIMD_UNROLL
        for (int i = 0; i < RUNS; i++)
            totals[i] = add_pairs(totals[i], from_x, (words)load_shorts(lines[i] + k));
    }
    SIMD_UNROLL
    for (int i = 0; i < RUNS; i++) {
        uint32_t sum = 0;
        for (int lane = 0; lane < LANES; lane++)
            sum += totals[i][lane];
        for (int64_t k = whole; k < b.depth; k++)
            sum += (uint32_t)(x[k] * lines[i][k]);
        sums[first + i] += sum;
    }
}

/* `rows` is a constant, RUNS or 1. A value of B fills a lane, and its sign is multiplied by 0. */
SIMD_INLINE void add_rows(uint32_t *restrict sums, const int16_t *x, struct slice b, int64_t k,
                          int rows)
{
    int64_t stride = b.values.stride, column = 0;
    const int8_t *from = (const int8_t *)b.values.data + k * stride;
    for (; column + LANES <= b.lines; column += LANES) {
        words sum = *(words *)(sums + column);
        SIMD_UNROLL
        for (int row = 0; row < rows; row++)
            sum = add_pairs(sum, (uint16_t)x[k + row] + (words){0},
                            (words)load_ints(from + row * stride + column));
        *(words *)(sums + column) = sum;
    }
    for (; column < b.lines; column++)
        for (int row = 0; row < rows; row++)
            sums[column] += (uint32_t)(x[k + row] * from[row * stride + column]);
}

static void add_row(void *sums, const void *x, const struct slice *b)
{
    if (b->values.k_major) {
        for (int64_t line = 0; line < b->lines; line += RUNS)
            dot_lines(sums, x, *b, line);
        return;
    }
    int64_t k = 0;
    for (; k + RUNS <= b->depth; k += RUNS)
        add_rows(sums, x, *b, k, RUNS);
    for (; k < b->depth; k++)
        add_rows(sums, x, *b, k, 1);
}

#if defined(WITH_VNNI)
#define THESE_LOOPS FOR_THIS_ISA(vnni_integers)
#else
#define THESE_LOOPS FOR_THIS_ISA(integers)
#endif

const struct cpu_integers THESE_LOOPS = {WORD_DEPTH, words_of_a,   words_of_b,
                                         multiply,   words_of_row, add_row};
