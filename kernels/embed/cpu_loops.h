/* The loops of embedding bags on the CPU: output[bag, strip] = sum or max of table[index, strip].
 *
 * Each loop has a constant number of vectors, so that its sums stay in registers, and yet serves a
 * range of widths. Half the vectors start at the strip's front, and the others end at its back.
 * Where the halves overlap they compute the same values, so no width needs a mask or a second pass.
 * With 8 lanes, 27 columns are
 *
 *     front   | 0..7 | 8..15 |
 *     back           | 11..18 | 19..26 |
 *
 * The time goes in waiting for memory, so the rows of later entries are prefetched, across the ends
 * of bags, and so are the outputs of later bags, unless they are streamed past the caches. */
#pragma once

#include "kernels/embed/cpu_strips.h"

enum {
    OUTPUTS_AHEAD = 8,         /* bags */
    OUTPUT_BYTES_AHEAD = 2048, /* for bags of one, which take little time if they are narrow */
};

/* The constants for which a loop is compiled. */
struct shape {
    pumice_type type;
    int code_bits; /* 8 or 4 if the rows are quantized, in place of the type */
    bool greatest; /* it takes the maximum, not the sum */
    int vectors;
    bool partial; /* its one vector has more lanes than the strip has columns */
};

SIMD_INLINE int64_t bytes_of(struct shape shape, int64_t columns)
{
    return shape.code_bits ? (columns * shape.code_bits + 7) >> 3
                           : columns * pumice_type_bytes(shape.type);
}

SIMD_INLINE bool is_in_front(struct shape shape, int vector)
{
    return 2 * vector < shape.vectors;
}

/* A vector's first column, counted from the front or, for those of the back, from the end. */
SIMD_INLINE int64_t column_of(struct shape shape, int vector)
{
    return (int64_t)(is_in_front(shape, vector) ? vector : vector - shape.vectors) * LANES;
}

/* ---- Reading rows ---- */

/* Touches each cache line of a strip, wherever it starts. */
SIMD_INLINE void prefetch_strip(uintptr_t front, uintptr_t end, int64_t most_bytes)
{
    SIMD_UNROLL
    for (int64_t at = 0; at <= most_bytes / 2; at += CACHE_LINE)
        prefetch_to_read(front + (uintptr_t)at);
    SIMD_UNROLL
    for (int64_t at = (most_bytes - 1) / 2 / CACHE_LINE * CACHE_LINE; at >= 0; at -= CACHE_LINE)
        prefetch_to_read(end - 1 - (uintptr_t)at);
}

/* Quantized rows give their codes. */
SIMD_INLINE floats load_vector(const struct strip *strip, struct shape shape, const char *row,
                               int vector)
{
    int64_t bytes = bytes_of(shape, strip->columns);
    if (shape.partial) {
        floats padded = load_bytes(row, (int)bytes);
        return shape.code_bits ? load_codes(&padded, shape.code_bits)
                               : load_floats(&padded, shape.type);
    }
    const char *from = (is_in_front(shape, vector) ? row : row + bytes) +
                       bytes_of(shape, column_of(shape, vector));
    return shape.code_bits ? load_codes(from, shape.code_bits) : load_floats(from, shape.type);
}

/* A row's scale, in lane 0, and its bias, in lane 1. */
SIMD_INLINE four_floats load_scaling(const struct strip *strip, struct shape shape, const char *row)
{
    if (shape.code_bits == 4 || strip->half_scale)
        return load_two_halves(row + strip->scale_at);
    return (four_floats)load_word(row + strip->scale_at, 8);
}

/* ---- Pooling ---- */

struct pooled {
    floats values[WIDEST_SUM];
    four_floats biases; /* in lane 1, the sum of a quantized bag's, which is added at the end */
};

SIMD_INLINE void add_row(const struct strip *strip, struct shape shape, const char *row,
                         float weight, struct pooled *pooled)
{
    if (shape.code_bits) {
        four_floats scaling = load_scaling(strip, shape, row) * weight;
        pooled->biases += scaling;
        weight = scaling[0];
    }
    SIMD_UNROLL
    for (int v = 0; v < shape.vectors; v++)
        pooled->values[v] += load_vector(strip, shape, row, v) * weight;
}

SIMD_INLINE void compare_row(const struct strip *strip, struct shape shape, const char *row,
                             bool first, struct pooled *pooled)
{
    four_floats scaling = shape.code_bits ? load_scaling(strip, shape, row) : (four_floats){0};
    SIMD_UNROLL
    for (int v = 0; v < shape.vectors; v++) {
        floats next = load_vector(strip, shape, row, v);
        if (shape.code_bits)
            next = next * scaling[0] + scaling[1];
        pooled->values[v] = first ? next : greater_of(next, pooled->values[v]);
    }
}

SIMD_INLINE void prefetch_row(const struct strip *strip, struct shape shape, int64_t index)
{
    uintptr_t row = (uintptr_t)strip->first_row + (uintptr_t)index * (uintptr_t)strip->row_pitch;
    if (shape.code_bits)
        prefetch_to_read(row + (uintptr_t)strip->scale_at);
    prefetch_strip(row, row + (uintptr_t)bytes_of(shape, strip->columns),
                   bytes_of(shape, (int64_t)shape.vectors * LANES));
}

/* Gives the number of entries that it left out. Each instruction in this loop counts, even while
 * memory is the limit: the shorter it is, the more rows the processor has in flight. */
SIMD_INLINE int64_t pool_entries(const struct strip *strip, struct shape shape, bool wide,
                                 bool weighted, struct positions bag, struct pooled *pooled)
{
    int64_t left_out = 0;
    for (int64_t at = bag.begin; at < bag.end; at++) {
        if (__builtin_expect(at < strip->prefetch_until, 1))
            prefetch_row(strip, shape, read_integer(strip->later_indices, wide, at));
        uint64_t index = (uint64_t)read_integer(strip->indices, wide, at);
        if (__builtin_expect(index >= (uint64_t)strip->rows || index == strip->padding_index, 0)) {
            left_out++;
            continue;
        }
        const char *row = strip->first_row + (int64_t)index * strip->row_pitch;
        if (!shape.greatest)
            add_row(strip, shape, row, weighted ? strip->weights[at] : 1, pooled);
        else if (at == bag.begin + left_out)
            compare_row(strip, shape, row, true, pooled);
        else
            compare_row(strip, shape, row, false, pooled);
    }
    return left_out;
}

SIMD_INLINE int64_t pool_bag(const struct strip *strip, struct shape shape, struct positions bag,
                             struct pooled *pooled)
{
    if (strip->weights && !shape.greatest)
        return strip->wide_indices ? pool_entries(strip, shape, true, true, bag, pooled)
                                   : pool_entries(strip, shape, false, true, bag, pooled);
    return strip->wide_indices ? pool_entries(strip, shape, true, false, bag, pooled)
                               : pool_entries(strip, shape, false, false, bag, pooled);
}

/* ---- Writing outputs ---- */

SIMD_INLINE void store_strip(const struct strip *strip, struct shape shape, char *front,
                             pumice_type type, const floats *values)
{
    int64_t size = pumice_type_bytes(type), bytes = strip->columns * size;
    if (CAN_STREAM && strip->streams && strip->columns == (int64_t)shape.vectors * LANES) {
        SIMD_UNROLL
        for (int v = 0; v < shape.vectors; v++)
            stream_floats(front + size * v * LANES, type, values[v]);
        return;
    }
    uintptr_t ahead = (uintptr_t)front + (uintptr_t)strip->output_pitch * OUTPUTS_AHEAD;
    SIMD_UNROLL
    for (int64_t at = 0; at < size * shape.vectors * LANES; at += CACHE_LINE)
        prefetch_to_write(ahead + (uintptr_t)at);
    if (shape.partial) {
        store_some(front, type, values[0], (int)strip->columns);
        return;
    }
    SIMD_UNROLL
    for (int v = 0; v < shape.vectors; v++)
        store_floats((is_in_front(shape, v) ? front : front + bytes) + column_of(shape, v) * size,
                     type, values[v]);
}

SIMD_INLINE bool pool_strip(const struct strip *given, struct shape shape,
                            const struct positions *bags, int64_t count, char *output)
{
    /* In a local copy, the compiler knows that no store changes it. */
    const struct strip copy = *given, *strip = &copy;
    bool left_any_out = false;
    for (const struct positions *bag = bags; bag < bags + count; bag++) {
        struct pooled pooled;
        pooled.biases = (four_floats){0};
        SIMD_UNROLL
        for (int v = 0; v < shape.vectors; v++)
            pooled.values[v] = (floats){0};
        int64_t left_out = pool_bag(strip, shape, *bag, &pooled);
        left_any_out |= left_out != 0;
        if (shape.code_bits && !shape.greatest) {
            SIMD_UNROLL
            for (int v = 0; v < shape.vectors; v++)
                pooled.values[v] += pooled.biases[1];
        }
        if (!shape.greatest && strip->mean && bag->end - bag->begin - left_out > 1) {
            SIMD_UNROLL
            for (int v = 0; v < shape.vectors; v++)
                pooled.values[v] /= (float)(bag->end - bag->begin - left_out);
        }
        DISPATCH_FLOAT_TYPE(strip->output_type, type,
                            store_strip(strip, shape, output, type, pooled.values));
        output += strip->output_pitch;
    }
    return left_any_out;
}

/* ---- Bags of one ----
 *
 * One-hot features and sequences keep no sums, so one loop can serve every width. Its arithmetic is
 * that of the loops above, so no bag's bits depend on its neighbours' lengths. */

SIMD_INLINE floats pool_one(struct shape shape, const char *row, int64_t column,
                            four_floats scaling)
{
    const char *from = row + bytes_of(shape, column);
    floats values =
        shape.code_bits ? load_codes(from, shape.code_bits) : load_floats(from, shape.type);
    if (!shape.greatest)
        values = (floats){0} + values * scaling[0];
    if (shape.code_bits && shape.greatest)
        values = values * scaling[0] + scaling[1];
    else if (shape.code_bits)
        values += 0 + scaling[1];
    return values;
}

/* A quantized row has its scale and bias just before its codes, or just after them. */
SIMD_INLINE void prefetch_whole_row(const struct strip *strip, struct shape shape, int64_t index)
{
    uintptr_t row = (uintptr_t)strip->first_row + (uintptr_t)index * (uintptr_t)strip->row_pitch;
    int64_t bytes = bytes_of(shape, strip->columns);
    if (shape.code_bits) {
        row += (uintptr_t)(strip->scale_at < 0 ? strip->scale_at : 0);
        bytes += 4; /* all of two halves; two floats seldom reach a further line */
    }
    for (int64_t at = 0; at < bytes; at += CACHE_LINE)
        prefetch_to_read(row + (uintptr_t)at);
    prefetch_to_read(row + (uintptr_t)bytes - 1);
}

SIMD_INLINE bool pool_one_hot_as(const struct strip *given, struct shape shape, pumice_type type,
                                 int64_t columns, struct positions entries, char *output)
{
    struct strip copy = *given;
    copy.columns = columns;
    const struct strip *strip = &copy;
    const int64_t size = pumice_type_bytes(type), last = strip->columns - LANES;
    const int64_t bytes = strip->columns * size;
    const uintptr_t ahead = (uintptr_t)(strip->output_pitch * (2 + OUTPUT_BYTES_AHEAD / bytes));
    for (int64_t at = entries.begin; at < entries.end; at++, output += strip->output_pitch) {
        if (__builtin_expect(at < strip->prefetch_until, 1))
            prefetch_whole_row(strip, shape,
                               read_integer(strip->later_indices, strip->wide_indices, at));
        uint64_t index = (uint64_t)read_integer(strip->indices, strip->wide_indices, at);
        if (__builtin_expect(index >= (uint64_t)strip->rows || index == strip->padding_index, 0))
            return false;
        const char *row = strip->first_row + (int64_t)index * strip->row_pitch;
        four_floats scaling = shape.code_bits ? load_scaling(strip, shape, row) : (four_floats){1};
        if (strip->weights && !shape.greatest)
            scaling *= strip->weights[at];
        if (CAN_STREAM && strip->streams) {
            for (int64_t column = 0; column <= last; column += LANES)
                stream_floats(output + column * size, type, pool_one(shape, row, column, scaling));
            continue;
        }
        for (int64_t line = 0; line < bytes; line += CACHE_LINE)
            prefetch_to_write((uintptr_t)output + ahead + (uintptr_t)line);
        for (int64_t column = 0; column < last; column += LANES)
            store_floats(output + column * size, type, pool_one(shape, row, column, scaling));
        store_floats(output + last * size, type, pool_one(shape, row, last, scaling));
    }
    return true;
}

/* In a narrow row, counting columns would take as long as the work. So common widths are constants.
 */
SIMD_INLINE bool pool_one_hot_by_width(const struct strip *strip, struct shape shape,
                                       pumice_type type, struct positions entries, char *output)
{
    switch (CONVERTS_IN_VECTORS && !shape.greatest ? strip->columns : 0) {
    case 16: return pool_one_hot_as(strip, shape, type, 16, entries, output);
    case 32: return pool_one_hot_as(strip, shape, type, 32, entries, output);
    case 64: return pool_one_hot_as(strip, shape, type, 64, entries, output);
    default: return pool_one_hot_as(strip, shape, type, strip->columns, entries, output);
    }
}

SIMD_INLINE bool pool_one_hot(const struct strip *strip, struct shape shape,
                              struct positions entries, char *output)
{
    bool done = false;
    DISPATCH_FLOAT_TYPE(strip->output_type, type,
                        done = pool_one_hot_by_width(strip, shape, type, entries, output));
    return done;
}

/* ---- A format's loops ----
 *
 * STRIP_LOOPS(f16_strips, .type = PUMICE_F16) defines the table f16_strips_avx2, or its like, and
 * the loops in it, such as f16_strips_sum_4. */

/* clang-format off */
#define STRIP_LOOP(name, ...)                                                                      \
    static bool name(const struct strip *strip, const struct positions *bags, int64_t count,       \
                     char *output)                                                                 \
    {                                                                                              \
        return pool_strip(strip, (struct shape){__VA_ARGS__}, bags, count, output);                \
    }
#define ONE_HOT_LOOP(name, ...)                                                                    \
    static bool name(const struct strip *strip, struct positions entries, char *output)            \
    {                                                                                              \
        return pool_one_hot(strip, (struct shape){__VA_ARGS__}, entries, output);                  \
    }
#define SUM_LOOP(name, format, n) STRIP_LOOP(name##_sum_##n, format, .vectors = (n))
#define MAX_LOOP(name, format, n) STRIP_LOOP(name##_max_##n, format, .vectors = (n), .greatest = true)

#if CONVERTS_IN_VECTORS
#define WIDE_LOOPS(name, format)                                                                   \
    SUM_LOOP(name, format, 3)  SUM_LOOP(name, format, 4)  SUM_LOOP(name, format, 6)                \
    SUM_LOOP(name, format, 8)  SUM_LOOP(name, format, 10) SUM_LOOP(name, format, 12)               \
    SUM_LOOP(name, format, 14) SUM_LOOP(name, format, 16)                                          \
    MAX_LOOP(name, format, 4)  MAX_LOOP(name, format, 8)
#define WIDE_SUMS(name)                                                                            \
    name##_sum_3,  name##_sum_4,  name##_sum_6,  name##_sum_6,  name##_sum_8,  name##_sum_8,       \
    name##_sum_10, name##_sum_10, name##_sum_12, name##_sum_12, name##_sum_14, name##_sum_14,      \
    name##_sum_16, name##_sum_16
#define WIDE_MAXES(name)                                                                           \
    name##_max_4, name##_max_4, name##_max_8, name##_max_8, name##_max_8, name##_max_8
#else
#define WIDE_LOOPS(name, format)
#define WIDE_SUMS(name)
#define WIDE_MAXES(name)
#endif

#define STRIP_LOOPS(name, format)                                                                  \
    STRIP_LOOP(name##_sum_0, format, .vectors = 1, .partial = true)                                \
    STRIP_LOOP(name##_max_0, format, .vectors = 1, .partial = true, .greatest = true)              \
    SUM_LOOP(name, format, 1) SUM_LOOP(name, format, 2)                                            \
    MAX_LOOP(name, format, 1) MAX_LOOP(name, format, 2)                                            \
    ONE_HOT_LOOP(name##_one_hot_sum, format)                                                       \
    ONE_HOT_LOOP(name##_one_hot_max, format, .greatest = true)                                     \
    WIDE_LOOPS(name, format)                                                                       \
    const struct strip_loops FOR_THIS_ISA(name) = {                                                \
        {name##_sum_0, name##_sum_1, name##_sum_2, WIDE_SUMS(name)},                               \
        {name##_max_0, name##_max_1, name##_max_2, WIDE_MAXES(name)},                              \
        name##_one_hot_sum, name##_one_hot_max}
/* clang-format on */
