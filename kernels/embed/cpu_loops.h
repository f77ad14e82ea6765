/* The loops of embedding bags on the CPU.
 *
 * A task is a range of one table's bags. A row is cut into strips, each as many vectors as the
 * registers can accumulate, and the task goes through its bags once for each strip. With 8 lanes,
 * 107 columns are strips of
 *
 *     | 8 vectors | 4 vectors | 1 vector | 3 lanes of a partial vector |
 *
 * The time goes in waiting for memory, so the rows of later entries are prefetched, across the ends
 * of bags. */
#pragma once

#include "kernels/embed/cpu.h"
#include "kernels/simd/simd.h"

enum {
    /* In vectors. With AVX2 a few accumulators spill, which costs less than another pass over the
     * rows. Twice as many would cost more. */
    WIDEST_STRIP = LANES > 4 ? 16 : 2,
    CACHE_LINE = 64,
    /* The prefetch distance, in entries. It is doubled for strips of one cache line, whose entries
     * take too little time to cover the memory's latency. */
    ROWS_AHEAD = 16,
    /* Of rows with several strips: no more than are prefetched. See bags_at_once. */
    ENTRIES_AT_ONCE = 16,
};

struct task {
    const struct bag_call *args;
    const struct bag_table *table;
    struct positions rows; /* of the output: bags or, without pooling, indices */
    pumice_quantization quantization;
};

/* All but `column` and `lanes` are constants, so each kind of strip gets its own loop. */
struct strip {
    pumice_type type;
    int code_bits; /* 8 or 4 if the rows are quantized, in place of the type */
    /* PLAIN is a sum with no weights, no padding and 32- or 64-bit offsets like its indices.
     * GREATEST copies a bag of one entry exactly, and so serves for no pooling too. */
    enum { PLAIN_32, PLAIN_64, ANY_SUM, GREATEST } form;
    int vectors;
    bool partial; /* its one vector has only `lanes` lanes */
    int lanes;
    int64_t column;
};

/* What the loop over entries reads. In a local copy, the compiler knows that no store changes it.
 */
struct loop_inputs {
    const char *first_row;
    const void *indices;
    const float *weights;
    int64_t row_pitch, rows, last_position;
    bool wide;                  /* the indices are i64 */
    bool straddles;             /* a row's strip may reach into one more cache line */
    struct code_layout scaling; /* with `scale_at` counted from the strip */
};

SIMD_INLINE bool is_plain(struct strip strip)
{
    return strip.form == PLAIN_32 || strip.form == PLAIN_64;
}

SIMD_INLINE int64_t bytes_of(struct strip strip, int64_t columns)
{
    return strip.code_bits ? columns * strip.code_bits / 8
                           : columns * pumice_type_bytes(strip.type);
}

SIMD_INLINE int strip_bytes(struct strip strip)
{
    return (int)bytes_of(strip, (int64_t)strip.vectors * LANES);
}

/* Quantized rows give their codes. */
SIMD_INLINE floats load_vector(const char *from, struct strip strip)
{
    if (!strip.code_bits)
        return strip.partial ? load_some(from, strip.type, strip.lanes)
                             : load_floats(from, strip.type);
    if (!strip.partial)
        return load_codes(from, strip.code_bits);
    char padded[LANES] = {0};
    memcpy(padded, from, (size_t)(strip.lanes * strip.code_bits + 7) / 8);
    return load_codes(padded, strip.code_bits);
}

SIMD_INLINE struct scaling load_scaling(const char *row, struct code_layout layout)
{
    struct scaling scaling;
    if (!layout.half_scale) {
        memcpy(&scaling, row + layout.scale_at, sizeof scaling);
        return scaling;
    }
    uint16_t halves[2];
    memcpy(halves, row + layout.scale_at, sizeof halves);
    return (struct scaling){half_to_float(halves[0]), half_to_float(halves[1])};
}

/* The strip of the row to prefetch. A prefetch cannot fault, so its index needs no check. */
SIMD_INLINE uintptr_t row_ahead(const struct loop_inputs *inputs, struct strip strip,
                                int64_t position)
{
    position += strip_bytes(strip) > CACHE_LINE ? ROWS_AHEAD : 2 * ROWS_AHEAD;
    position = position < inputs->last_position ? position : inputs->last_position;
    uintptr_t index = (uintptr_t)read_integer(inputs->indices, inputs->wide, position);
    return (uintptr_t)inputs->first_row + index * (uintptr_t)inputs->row_pitch;
}

/* Pools a bag's strip into `values`, and gives the number of entries used. */
SIMD_INLINE int64_t pool_entries(const struct loop_inputs *inputs, const struct bag_table *table,
                                 struct positions bag, struct strip strip, floats *values)
{
    bool plain = is_plain(strip);
    int64_t used = bag.end - bag.begin;
    bool started = false;
    float biases = 0;
    for (int64_t at = bag.begin; at < bag.end; at++) {
        int64_t index = read_integer(inputs->indices, inputs->wide, at);
        if (__builtin_expect((uint64_t)index >= (uint64_t)inputs->rows ||
                                 (!plain && is_padding(table, index)),
                             0)) {
            used--;
            continue;
        }
        const char *row = inputs->first_row + index * inputs->row_pitch;
        float weight = strip.form == ANY_SUM && inputs->weights ? inputs->weights[at] : 1;
        uintptr_t ahead = row_ahead(inputs, strip, at);
        if (inputs->straddles)
            __builtin_prefetch((const void *)(ahead + (uintptr_t)strip_bytes(strip) - 1));
        struct scaling scaling = {1, 0};
        if (strip.code_bits) {
            __builtin_prefetch((const void *)(ahead + (uintptr_t)inputs->scaling.scale_at + 3));
            scaling = load_scaling(row, inputs->scaling);
            biases += scaling.bias * weight;
        }
        SIMD_UNROLL
        for (int64_t v = 0; v < strip.vectors; v++) {
            int64_t offset = bytes_of(strip, v * LANES);
            if (offset % CACHE_LINE == 0) /* spread among the sums, as a burst would stall them */
                __builtin_prefetch((const void *)(ahead + (uintptr_t)offset));
            floats next = load_vector(row + offset, strip);
            if (strip.form == GREATEST && strip.code_bits)
                next = next * scaling.scale + scaling.bias;
            if (strip.form == GREATEST)
                values[v] = started ? greater_of(next, values[v]) : next;
            else
                values[v] += next * (weight * scaling.scale);
        }
        started = true;
    }
    if (strip.code_bits && strip.form != GREATEST) {
        SIMD_UNROLL
        for (int v = 0; v < strip.vectors; v++)
            values[v] += biases;
    }
    return used;
}

SIMD_INLINE void store_strip_as(char *to, pumice_type type, struct strip strip,
                                const floats *values)
{
    if (strip.partial) {
        store_some(to, type, values[0], strip.lanes);
        return;
    }
    for (int64_t v = 0; v < strip.vectors; v++)
        store_floats(to + v * LANES * pumice_type_bytes(type), type, values[v]);
}

SIMD_INLINE void store_strip(char *to, pumice_type type, struct strip strip, int64_t divisor,
                             floats *values)
{
    for (int v = 0; v < strip.vectors && divisor > 1; v++)
        values[v] /= (float)divisor;
    DISPATCH_FLOAT_TYPE(type, as, store_strip_as(to, as, strip, values));
}

/* Kept out of line, where they take no registers from the loops, and are compiled only once. */
static __attribute__((noinline)) void store_any_strip(char *to, pumice_type type,
                                                      const struct strip *strip, int64_t divisor,
                                                      floats *values)
{
    store_strip(to, type, *strip, divisor, values);
}

static __attribute__((noinline)) struct positions find_any_bag(const struct task *task, int64_t row)
{
    if (!task->args->bags.pooled)
        return (struct positions){row, row + 1};
    return find_bags(&task->args->bags, task->table, row, 1, true);
}

static __attribute__((noinline, cold)) void report_left_out(const struct task *task,
                                                            struct positions bag)
{
    report_bad_index(&task->args->bags, task->table, bag);
}

SIMD_INLINE void pool_strip(const struct task *task, struct strip strip)
{
    const struct bag_call *args = task->args;
    const struct bag_table *table = task->table;
    const bool plain = is_plain(strip), mean = pooling_of(table) == PUMICE_POOL_MEAN;
    struct code_layout layout =
        strip.code_bits ? code_layout(task->quantization, table->columns) : (struct code_layout){0};
    const int64_t start = layout.codes_at + bytes_of(strip, strip.column);
    const char *first_row = table->data + start;
    layout.scale_at -= (int32_t)start;
    uintptr_t grain =
        (uintptr_t)(strip_bytes(strip) < CACHE_LINE ? strip_bytes(strip) : CACHE_LINE);
    const struct loop_inputs inputs = {
        first_row,
        args->bags.indices,
        args->bags.weights,
        table->row_pitch,
        table->rows,
        args->bags.index_count - 1,
        .wide = plain ? strip.form == PLAIN_64 : args->bags.wide_indices,
        .straddles = ((uintptr_t)first_row | (uintptr_t)table->row_pitch) % grain != 0,
        .scaling = layout};
    const pumice_type output_type = args->output_type;
    const int64_t pitch = table->output_pitch, first_bag = table->first_bag, end = task->rows.end;
    char *output = output_at(args->output, table, task->rows.begin) +
                   strip.column * pumice_type_bytes(output_type);
    /* The bags before this one have both their offsets in the array. */
    const int64_t listed = plain ? args->bags.offset_count - 1 - first_bag : 0;
    const void *offsets = args->bags.offsets;

    for (int64_t row = task->rows.begin; row < end; row++, output += pitch) {
        struct positions bag = {-1, -1};
        if (row < listed)
            bag = (struct positions){read_integer(offsets, inputs.wide, first_bag + row),
                                     read_integer(offsets, inputs.wide, first_bag + row + 1)};
        if (!is_bag(bag, inputs.last_position + 1))
            bag = find_any_bag(task, row);

        floats values[WIDEST_STRIP];
        SIMD_UNROLL
        for (int v = 0; v < strip.vectors; v++)
            values[v] = (floats){0};
        int64_t used = pool_entries(&inputs, table, bag, strip, values);
        int64_t divisor = mean ? used : 1;
        if (strip.vectors <= 4 && !strip.partial && plain) {
            store_strip(output, output_type, strip, divisor, values);
        } else {
            floats in_memory[WIDEST_STRIP]; /* a copy, so that `values` can stay in registers */
            SIMD_UNROLL
            for (int v = 0; v < strip.vectors; v++)
                in_memory[v] = values[v];
            store_any_strip(output, output_type,
                            &(struct strip){.vectors = strip.vectors,
                                            .partial = strip.partial,
                                            .lanes = strip.lanes},
                            divisor, in_memory);
        }
        if (used != bag.end - bag.begin && strip.column == 0)
            report_left_out(task, bag);
    }
}

/* Takes as many strips of this width as there is room for. */
SIMD_INLINE void pool_strips(const struct task *task, struct strip *strip, int vectors)
{
    if (vectors > WIDEST_STRIP || (strip->code_bits && strip->form == GREATEST && vectors > 2))
        return;
    strip->vectors = vectors;
    for (int64_t width = (int64_t)vectors * LANES; strip->column + width <= task->table->columns;
         strip->column += width)
        pool_strip(task, *strip);
}

SIMD_INLINE void pool_columns(const struct task *task, struct strip strip)
{
    pool_strips(task, &strip, 16);
    pool_strips(task, &strip, 8);
    pool_strips(task, &strip, 4);
    pool_strips(task, &strip, 2);
    pool_strips(task, &strip, 1);
    strip.partial = true;
    strip.lanes = (int)(task->table->columns - strip.column);
    if (strip.lanes)
        pool_strip(task, strip);
}

SIMD_INLINE void pool_any_form(const struct task *task, pumice_type type, int code_bits)
{
    const struct bags *bags = &task->args->bags;
    if (!pooling_adds(pooling_of(task->table)))
        pool_columns(task, (struct strip){type, code_bits, GREATEST});
    else if (code_bits == 4 || bags->weights || task->table->has_padding ||
             bags->wide_indices != bags->wide_offsets)
        pool_columns(task, (struct strip){type, code_bits, ANY_SUM});
    else if (bags->wide_indices)
        pool_columns(task, (struct strip){type, code_bits, PLAIN_64});
    else
        pool_columns(task, (struct strip){type, code_bits, PLAIN_32});
}

/* In cpu_codes.c. */
void FOR_THIS_ISA(pool_codes)(const struct task *task);
