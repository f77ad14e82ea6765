/* How a wave adds up gradients, on any GPU.
 *
 * A group of lanes shares a row. It is a power of two, as small as the table's width allows and at
 * most a wave. A lane has two parts of VALUES columns each, which the host has checked that every
 * width, pitch and address allows. With groups of 4 lanes, and VALUES of 4:
 *
 *     columns   0-3  4-7  8-11  12-15 | 16-19  20-23  24-27  28-31
 *     lane      0    1    2     3     | 0      1      2      3
 *
 * So each access of a group is contiguous, in any type. A wider row is taken in such strips.
 *
 * The terms of a sum are first staged in shared memory (LDS), one by each lane. */
#pragma once

#include "kernels/train/args.h"
#include "kernels/values.h"
#include "kernels/wave.h"

_Static_assert(VALUES == 1 || VALUES == 2 || VALUES == 4, "a part is one access");

enum {
    PARTS = 2,
    MOST_TERMS_IN_FLIGHT = 4, /* the gradients that a lane loads before it adds any */
};

/* The parts are the two halves of an f32x8. This goes through the places that they use. */
#define FOR_EACH_VALUE(i) \
    PUMICE_UNROLL         \
    for (int(i) = 0; (i) < 4 + VALUES; (i) = (i) + 1 == VALUES ? 4 : (i) + 1)

PUMICE_INLINE uint32_t group_bits_for(uint32_t columns)
{
    uint32_t lanes = (columns - 1) / (PARTS * VALUES) + 1, most = (uint32_t)pumice_wave_size();
    return lanes == 1 ? 0 : 32 - (uint32_t)__builtin_clz((lanes < most ? lanes : most) - 1);
}

PUMICE_INLINE uint32_t strip_columns(uint32_t group_bits)
{
    return (uint32_t)(PARTS * VALUES) << group_bits;
}

/* A lane's columns in one strip. A part past the row's end reads column 0, and is not stored. */
struct parts {
    uint32_t columns[PARTS];
    bool in_row[PARTS];
};

PUMICE_INLINE struct parts parts_of_strip(uint32_t first_column, uint32_t columns,
                                          uint32_t group_bits)
{
    uint32_t low = first_column + ((uint32_t)pumice_thread() & ((1U << group_bits) - 1)) * VALUES;
    uint32_t high = low + ((uint32_t)VALUES << group_bits);
    return (struct parts){{low < columns ? low : 0, high < columns ? high : 0},
                          {low < columns, high < columns}};
}

/* A load that has been started. Nothing waits for it until it is unpacked. */
struct raw_values {
    pumice_u32x4 low, high;
};

/* `bytes`, those of an element, must be a constant. */
PUMICE_INLINE struct raw_values load_parts_of(const char *row, int bytes, struct parts parts)
{
    return (struct raw_values){
        pumice_load_bits(row + (uint64_t)parts.columns[0] * (uint32_t)bytes, VALUES * bytes),
        pumice_load_bits(row + (uint64_t)parts.columns[1] * (uint32_t)bytes, VALUES * bytes)};
}

/* Halves leave some words unset. Zeroing those would have to wait for the other branch's load. */
PUMICE_INLINE struct raw_values load_parts(const char *row, pumice_type type, struct parts parts)
{
    if (float_bytes(type) == 4)
        return load_parts_of(row, 4, parts);
    struct raw_values raw = load_parts_of(row, 2, parts);
    PUMICE_UNROLL
    for (int word = (VALUES + 1) / 2; word < VALUES; word++) {
        raw.low[word] = any_word();
        raw.high[word] = any_word();
    }
    return raw;
}

PUMICE_INLINE pumice_f32x8 unpack_parts(struct raw_values raw, pumice_type type)
{
    pumice_f32x8 values;
    DISPATCH_FLOAT_TYPE(
        type, from,
        values = pumice_join(pumice_unpack(from, raw.low).lo, pumice_unpack(from, raw.high).lo));
    return values;
}

PUMICE_INLINE void *address_of_part(char *row, pumice_type type, struct parts parts, int part)
{
    return pumice_opaque(row + (uint64_t)parts.columns[part] * (uint32_t)pumice_type_bytes(type));
}

/* `type` must be a constant. */
PUMICE_INLINE void store_parts(char *row, pumice_type type, struct parts parts, pumice_f32x8 values)
{
    PUMICE_UNROLL
    for (int part = 0; part < PARTS; part++)
        if (parts.in_row[part])
            pumice_store(address_of_part(row, type, parts, part), type, VALUES,
                         part ? values.s45674567 : values);
}

/* Over the lane's columns that are in the row. */
PUMICE_INLINE float dot_parts(pumice_f32x8 a, pumice_f32x8 b, struct parts parts)
{
    float sums[PARTS] = {0};
    FOR_EACH_VALUE (i)
        sums[i / 4] += a[i] * b[i];
    return (parts.in_row[0] ? sums[0] : 0) + (parts.in_row[1] ? sums[1] : 0);
}

PUMICE_INLINE pumice_f32x8 clamped(pumice_f32x8 values, float limit)
{
    FOR_EACH_VALUE (i)
        values[i] = clamp_gradient(values[i], limit);
    return values;
}

/* The whole wave must call these two. This sums over the lanes of a group. */
PUMICE_INLINE float sum_in_group(float value, uint32_t group_bits)
{
    for (int step = pumice_wave_size() / 2; step > 0; step /= 2) {
        float other = shuffle_xor(value, step);
        if (step < 1 << group_bits)
            value += other;
    }
    return value;
}

/* This sums over the lanes that have the same columns. */
PUMICE_INLINE pumice_f32x8 sum_over_groups(pumice_f32x8 values, uint32_t group_bits)
{
    PUMICE_NO_UNROLL
    for (int step = 1 << group_bits; step < pumice_wave_size(); step *= 2)
        FOR_EACH_VALUE (i)
            values[i] += shuffle_xor(values[i], step);
    return values;
}

/* ---- Terms ---- */

PUMICE_SHARED struct source staged_terms[PUMICE_BLOCK_THREADS];

PUMICE_INLINE struct source source_of_item(const train_args *args, uint64_t item)
{
    uint32_t payload = payload_of(&args->items, item);
    struct source source = {NULL, 1};
    if (args->sources)
        copy_wide(&source, &args->sources[payload], sizeof source);
    else
        source.gradient = args->gradient + ((uint64_t)payload << args->offset_bits);
    return source;
}

/* The whole wave must call it. */
PUMICE_INLINE void stage_term(struct source source)
{
    wave_barrier();
    staged_terms[(uint32_t)pumice_thread()] = source;
    wave_barrier();
}

/* The staged terms that a group adds. They are numbered as the threads that staged them are. */
struct terms {
    uint32_t first, end, step;
    pumice_type type; /* this and the next are the same throughout the wave */
    float limit;      /* that they are clamped to, or 0 */
};

/* The wave's first `count`, dealt out to its groups in turn. Sums of chunks are f32, and already
 * clamped. */
PUMICE_INLINE struct terms shared_terms(const train_args *args, uint32_t count, uint32_t group_bits,
                                        bool are_sums)
{
    uint32_t lanes = (uint32_t)pumice_wave_size(), thread = (uint32_t)pumice_thread(),
             first = thread & -lanes;
    return (struct terms){first + (thread % lanes >> group_bits), first + count,
                          lanes >> group_bits, are_sums ? PUMICE_F32 : args->source_type,
                          are_sums ? 0 : args->max_gradient};
}

/* Starts the loads of up to `count` terms, and then adds them. `count` and `bytes` are constants.
 */
PUMICE_INLINE void add_at_once(struct terms terms, int count, int bytes, struct parts parts,
                               pumice_f32x8 *sum)
{
    struct raw_values raw[MOST_TERMS_IN_FLIGHT] = {0};
    float scales[MOST_TERMS_IN_FLIGHT] = {0};
    uint32_t lanes = (uint32_t)pumice_wave_size();
    PUMICE_UNROLL
    for (int i = 0; i < count; i++) {
        uint32_t at = terms.first + (uint32_t)i * terms.step;
        /* Past the end it wraps within this wave's terms, since other waves may be writing. */
        struct source source = staged_terms[(terms.first & -lanes) | at % lanes];
        scales[i] = i == 0 || at < terms.end ? source.scale : 0;
        if (i == 0 || at < terms.end)
            raw[i] = load_parts_of(source.gradient, bytes, parts);
    }
    if (terms.limit != 0) { /* rare, so its code is kept short */
        PUMICE_NO_UNROLL
        for (int i = 0; i < count; i++) {
            *sum +=
                clamped(unpack_parts(raw[0], bytes == 4 ? PUMICE_F32 : terms.type), terms.limit) *
                scales[0];
            PUMICE_UNROLL
            for (int j = 1; j < count; j++) {
                raw[j - 1] = raw[j];
                scales[j - 1] = scales[j];
            }
        }
    } else if (bytes == 4 || terms.type == PUMICE_F16) {
        PUMICE_UNROLL
        for (int i = 0; i < count; i++)
            *sum += unpack_parts(raw[i], bytes == 4 ? PUMICE_F32 : PUMICE_F16) * scales[i];
    } else {
        PUMICE_UNROLL
        for (int i = 0; i < count; i++)
            *sum += unpack_parts(raw[i], PUMICE_BF16) * scales[i];
    }
}

/* Adds the terms in order, with `in_flight` loading at a time. */
PUMICE_INLINE void add_terms(struct terms terms, int in_flight, struct parts parts,
                             pumice_f32x8 *sum)
{
    PUMICE_NO_UNROLL
    for (; terms.first < terms.end; terms.first += (uint32_t)in_flight * terms.step) {
        if (float_bytes(terms.type) == 4)
            add_at_once(terms, in_flight, 4, parts, sum);
        else
            add_at_once(terms, in_flight, 2, parts, sum);
    }
}

/* ---- Chunks ---- */

/* Level 1 is the chunks, and level 2 the spans. Level 0 is the entries. */
PUMICE_INLINE uint32_t bits_of_level(const train_args *args, int level)
{
    return level == 0
               ? 0
               : (uint32_t)args->chunk_bits + (level == 1 ? 0 : span_bits(pumice_wave_size()));
}

/* Where the sum of a chunk or a span is kept. A span takes the place of its first chunk. */
PUMICE_INLINE char *sum_from(const train_args *args, uint32_t first_item)
{
    return (char *)(args->chunk_sums +
                    (uint64_t)(first_item >> args->chunk_bits) * (uint32_t)args->widest);
}

/* A feature that has the key's table. The whole wave must call it, with the same key. */
PUMICE_INLINE uint32_t feature_of_key(const struct batch *batch, uint64_t key)
{
    if (batch->feature_count == 1)
        return 0;
    return batch
        ->places[wave_search(&batch->places->first_key, sizeof *batch->places,
                             (uint32_t)batch->feature_count, key)]
        .feature;
}
