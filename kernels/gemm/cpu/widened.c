/* Products with an operand of 8 bits whose sums are floats, and the epilogue of all such products.
 * It is compiled once for each vector extension. */
typedef float real;

#if defined(__x86_64__) && !defined(__AVX2__) && !defined(SIMD_COMPACT)
#define SIMD_COMPACT /* it widens a lane at a time, and a copy for each type would be large */
#endif

#include "kernels/gemm/cpu/bytes.h"
#include "kernels/gemm/cpu/eight_bit.h"
#include "kernels/gemm/epilogue.h"

/* Runs a statement in which `constant` names the value of `type`. */
/* clang-format off */
#define TYPE_CASE(id, constant, ...) case id: { const pumice_type constant = id; __VA_ARGS__; break; }
#define DISPATCH_NARROW_TYPE(type, constant, ...)              \
    switch (type) {                                            \
        TYPE_CASE(PUMICE_F16, constant, __VA_ARGS__)           \
        TYPE_CASE(PUMICE_BF16, constant, __VA_ARGS__)          \
        TYPE_CASE(PUMICE_I8, constant, __VA_ARGS__)            \
        TYPE_CASE(PUMICE_E4M3, constant, __VA_ARGS__)          \
        TYPE_CASE(PUMICE_E5M2, constant, __VA_ARGS__)          \
        TYPE_CASE(PUMICE_E4M3_FNUZ, constant, __VA_ARGS__)     \
        TYPE_CASE(PUMICE_E5M2_FNUZ, constant, __VA_ARGS__)     \
    case PUMICE_F32: case PUMICE_F64: case COMPLEX_TYPES:      \
    case NOT_GEMM_TYPES: __builtin_unreachable();              \
    }
/* clang-format on */

SIMD_INLINE int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* What a slice's loaded values must be multiplied by, at that line and k of the slice. */
SIMD_INLINE float factor_at(const struct slice *slice, pumice_type type, int64_t line, int64_t k)
{
    return missing_factor(type) * block_factor(slice->scale, slice->line + line, slice->k + k);
}

/* The same for a run of lines, with zeros to fill the last two vectors. */
static void list_factors(float *factors, const struct slice *slice, int64_t first, int64_t count,
                         int64_t k)
{
    for (int64_t i = 0; i < count; i++)
        factors[i] = factor_at(slice, slice->values.type, first + i, k);
    for (int64_t i = count; i % TWO_VECTORS; i++)
        factors[i] = 0;
}

SIMD_INLINE const char *address_of(const struct slice *slice, pumice_type type, int64_t line,
                                   int64_t k)
{
    return (const char *)slice->values.data +
           cpu_offset(slice->values, line, k) * pumice_type_bytes(type);
}

/* ---- Widening ---- */

/* The factors are one for each value, or else `factor` for all. */
SIMD_INLINE void widen_two(float *to, const char *from, pumice_type type, int some,
                           const float *factors, float factor)
{
    struct two_vectors values = load_two_vectors(from, type, some);
    store_vector(to, 0, factors ? values.low * load_vector(factors, 0) : values.low * factor);
    store_vector(to + LANES, 0,
                 factors ? values.high * load_vector(factors + LANES, 0) : values.high * factor);
}

SIMD_INLINE void widen_run(float *to, const char *from, pumice_type type, int64_t count,
                           const float *factors, float factor)
{
    int64_t i = 0, bytes = pumice_type_bytes(type);
    for (; i + TWO_VECTORS <= count; i += TWO_VECTORS)
        widen_two(to + i, from + i * bytes, type, 0, factors ? factors + i : NULL, factor);
    if (i < count)
        widen_two(to + i, from + i * bytes, type, (int)(count - i), factors ? factors + i : NULL,
                  factor);
}

SIMD_INLINE void widen_type(float *to, int64_t stride, const struct slice *slice, pumice_type type)
{
    if (slice->values.k_major) {
        for (int64_t line = 0; line < slice->lines; line++)
            for (int64_t k = 0; k < slice->depth; k += SCALE_BLOCK)
                widen_run(to + line * stride + k, address_of(slice, type, line, k), type,
                          least(SCALE_BLOCK, slice->depth - k), NULL,
                          factor_at(slice, type, line, k));
        return;
    }
    float factors[MOST_SLICE_LINES];
    for (int64_t k = 0; k < slice->depth; k++) {
        if (k % SCALE_BLOCK == 0)
            list_factors(factors, slice, 0, slice->lines, k);
        widen_run(to + k * stride, address_of(slice, type, 0, k), type, slice->lines, factors, 0);
    }
}

static void widen(void *to, int64_t stride, const struct slice *slice)
{
    DISPATCH_NARROW_TYPE(slice->values.type, type, widen_type(to, stride, slice, type))
}

/* ---- One row. The time goes in reading B, a few long runs at a time ---- */

enum { RUNS = 4 };

SIMD_INLINE void dot_two(vector sums[RUNS], const float *x, const char *const lines[RUNS],
                         pumice_type type, int64_t k, int some)
{
    vector low = load_vector(x + k, 0), high = load_vector(x + k + LANES, 0);
    SIMD_UNROLL
    for (int i = 0; i < RUNS; i++) {
        struct two_vectors b = load_two_vectors(lines[i] + k * pumice_type_bytes(type), type, some);
        sums[i] += low * b.low + high * b.high;
    }
}

/* Where the lines run out, the last is read again. */
SIMD_INLINE void dot_lines(float *sums, const float *x, const struct slice *b, pumice_type type,
                           int64_t first)
{
    const char *lines[RUNS];
    SIMD_UNROLL
    for (int i = 0; i < RUNS; i++)
        lines[i] = address_of(b, type, least(first + i, b->lines - 1), 0);
    vector totals[RUNS] = {0};
    int64_t piece = b->scale.k_stride ? SCALE_BLOCK : b->depth;
    for (int64_t start = 0; start < b->depth; start += piece) {
        vector parts[RUNS] = {0};
        int64_t k = start, end = least(start + piece, b->depth);
        for (; k + TWO_VECTORS <= end; k += TWO_VECTORS)
            dot_two(parts, x, lines, type, k, 0);
        if (k < end)
            dot_two(parts, x, lines, type, k, (int)(end - k));
        SIMD_UNROLL
        for (int i = 0; i < RUNS; i++)
            totals[i] += parts[i] * factor_at(b, type, least(first + i, b->lines - 1), start);
    }
    SIMD_UNROLL
    for (int i = 0; i < RUNS; i++)
        sums[first + i] += sum_of(totals[i]);
}

/* `rows` is a constant, RUNS or 1. */
SIMD_INLINE void add_two(float *sums, const float *factors, const float *x, const char *from,
                         int64_t stride, pumice_type type, int rows, int some)
{
    vector low = {0}, high = {0};
    SIMD_UNROLL
    for (int row = 0; row < rows; row++) {
        struct two_vectors b =
            load_two_vectors(from + row * stride * pumice_type_bytes(type), type, some);
        low += x[row] * b.low, high += x[row] * b.high;
    }
    store_vector(sums, 0, load_vector(sums, 0) + low * load_vector(factors, 0));
    store_vector(sums + LANES, 0,
                 load_vector(sums + LANES, 0) + high * load_vector(factors + LANES, 0));
}

SIMD_INLINE void add_rows(float *restrict sums, const float *factors, const float *x,
                          const char *from, int64_t stride, pumice_type type, int rows,
                          int64_t columns)
{
    int64_t i = 0, bytes = pumice_type_bytes(type);
    for (; i + TWO_VECTORS <= columns; i += TWO_VECTORS)
        add_two(sums + i, factors + i, x, from + i * bytes, stride, type, rows, 0);
    for (int row = 0; row < rows && i < columns; row++)
        add_two(sums + i, factors + i, x + row, from + (row * stride + i) * bytes, 0, type, 1,
                (int)(columns - i));
}

SIMD_INLINE void add_row_of(float *sums, const float *x, const struct slice *b, pumice_type type)
{
    enum { STRIP = 2048 }; /* its sums and factors stay in the first-level cache */
    if (b->values.k_major) {
        for (int64_t line = 0; line < b->lines; line += RUNS)
            dot_lines(sums, x, b, type, line);
        return;
    }
    float factors[STRIP];
    for (int64_t left = 0; left < b->lines; left += STRIP) {
        int64_t columns = least(STRIP, b->lines - left), stride = b->values.stride;
        for (int64_t k = 0; k < b->depth; k += k + RUNS <= b->depth ? RUNS : 1) {
            if (k == 0 || (b->scale.k_stride && k % SCALE_BLOCK == 0))
                list_factors(factors, b, left, columns, k);
            const char *from = address_of(b, type, left, k);
            if (k + RUNS <= b->depth)
                add_rows(sums + left, factors, x + k, from, stride, type, RUNS, columns);
            else
                add_rows(sums + left, factors, x + k, from, stride, type, 1, columns);
        }
    }
}

static void add_row(void *sums, const void *x, const struct slice *b)
{
    DISPATCH_NARROW_TYPE(b->values.type, type, add_row_of(sums, x, b, type))
}

/* ---- The epilogue ---- */

static struct terms load_term(void *context, enum term term)
{
    const struct row_terms *row = context;
    if (term == OLD_C)
        return (struct terms){row->old, 1};
    if (term == BIAS)
        return (struct terms){row->bias, 1};
    for (int64_t i = 0; i < row->count; i++)
        row->room[i] = row->row_factor * row->column_factors[i];
    return (struct terms){row->room, 1};
}

static void finish_row(const gemm_args *args, float *sums, struct row_terms terms)
{
    apply_epilogue(epilogue_of(args), sums, terms.count, load_term, &terms);
}

const struct cpu_widened FOR_THIS_ISA(widened) = {widen, add_row, finish_row};
