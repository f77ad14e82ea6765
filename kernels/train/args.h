/* The arguments of the backward pass, and its steps as they are on every processor.
 *
 *     list     gives each position its row's key, and the source of its gradient
 *     (a stable sort turns each row's positions into a run)
 *     sum      adds up each run's gradients, in an order that only the batch decides
 *     update   applies the sum to the row, or appends it to the sparse gradient
 *
 * No two threads add to one value, so the bits repeat. So that a row with very many uses is not
 * left to one thread, the chunks that lie wholly inside a run are summed beforehand. */
#pragma once

#include "kernels/batch/batch.h"
#include "kernels/sort/args.h"

/* A GPU sums chunks of 16 entries, then of 16 such sums, and so on. One group of lanes adds what is
 * left at a run's two ends, so longer chunks slow skewed batches, and shorter ones take more
 * launches. Four levels leave a run of a million entries about a hundred terms. The CPU has one
 * level, whose chunks are long enough to be worth a thread. */
enum { GPU_CHUNK_BITS = 4, CPU_CHUNK_BITS = 10, MOST_LEVELS = 4 };

/* A position adds `scale` times the values at `gradient` to its row. */
struct source {
    _Alignas(16) const char *gradient;
    float scale;
    int32_t feature;
};

/* The sorted entries of one row. */
struct run {
    struct source head; /* of its first entry */
    char *row;          /* in the table, its cache, or the sparse gradient */
    uint32_t begin, end;
};

_Static_assert(sizeof(struct source) == 16 && sizeof(struct run) == 32,
               "copy_wide moves them in whole 16-byte accesses");

struct sparse {
    int64_t *count;
    int32_t *tables;
    int64_t *rows;
    float *values;
    int64_t capacity, stride;
};

typedef struct {
    struct batch batch;
    struct items items;   /* a key and a position, for each position */
    const char *gradient; /* NULL: the positions are the sparse gradient's entries */
    int64_t gradient_pitch;
    pumice_type gradient_type, source_type;
    struct sparse sparse;
    float *weight_gradients;
    pumice_optimizer optimizer; /* without one, the sums go to the sparse gradient */
    float learning_rate, epsilon;
    const float *device_learning_rate; /* with it, `learning_rate` is 1 */
    int32_t widest;                    /* columns */

    const int64_t *locations; /* of fetched rows */
    uint32_t *bag_sizes;      /* without the padding; only for means, and if there is padding */
    float *routed;            /* for max pooling: each position's own gradient, `widest` apart */
    struct source *sources;   /* by position */
    struct source *sorted_sources;
    float *chunk_sums; /* `widest` apart, a level after another */
    int32_t levels;

    /* On a GPU. */
    struct run *runs;
    int32_t group_bits; /* 2^group_bits lanes share a row */
    int32_t level;      /* that sum_chunks is to make */
    uint32_t groups;    /* in a launch of update_rows */
} train_args;

/* It multiplies the two, because to choose between them the compiler would take an argument's
 * address, and so copy all the arguments to local memory. */
BAG_INLINE float learning_rate(const train_args *args)
{
    return args->learning_rate * (args->device_learning_rate ? *args->device_learning_rate : 1);
}

/* The CPU's loops, once for each vector extension. `sum` has room for the widest row, rounded up to
 * 16 values. */
struct train_loops {
    /* Adds the gradients of sorted entries. With `fresh`, `sum` starts from zero. */
    void (*add_entries)(const train_args *args, uint32_t begin, uint32_t end, bool fresh,
                        float *sum);
    /* Applies a run's sum to its row, and may spoil it. */
    void (*update_row)(const train_args *args, const struct run *run, float *sum);
    float (*dot)(const train_args *args, const struct source *source, const char *row);
};

extern const struct train_loops train_loops_generic, train_loops_avx2, train_loops_avx512;

/* ---- Listing ---- */

BAG_INLINE void note_bad(const train_args *args)
{
    __atomic_store_n(&args->batch.summary->has_bad_data, 1, __ATOMIC_RELAXED);
}

/* Checks the offsets of a bag or, without pooling, of a table. It gives their positions. */
BAG_INLINE struct positions check_bag(const train_args *args, int feature, int64_t bag)
{
    const struct bags *bags = &args->batch.bags;
    int64_t count = bags->pooling == PUMICE_POOL_NONE ? bags->batch : 1;
    struct positions claimed = claimed_bags(bags, feature, bag, count);
    if (is_bag(claimed, bags->index_count))
        return claimed;
    note_bad(args);
    return find_bags(bags, feature, bag, count, true);
}

BAG_INLINE uint32_t size_without_padding(const struct bags *bags, const struct bag_table *table,
                                         struct positions bag)
{
    uint32_t size = 0;
    for (int64_t at = bag.begin; at < bag.end; at++)
        size += !is_padding(table, index_at(bags, at));
    return size;
}

BAG_INLINE const char *gradient_of(const train_args *args, const struct bag_table *table,
                                   int64_t row)
{
    return args->gradient + row * args->gradient_pitch +
           table->output_column * float_bytes(args->gradient_type);
}

BAG_INLINE void list_nothing(const train_args *args, uint32_t position)
{
    args->items.data[position] = make_item(&args->items, args->items.no_key, position);
    if (args->weight_gradients)
        args->weight_gradients[position] = 0;
}

BAG_INLINE void list_row(const train_args *args, uint32_t position, int64_t index,
                         struct source source)
{
    const struct bag_table *table = &args->batch.features[source.feature].table;
    if (!is_row(table, index)) {
        note_bad(args);
        report(args->batch.bags.errors, REPORT_INDEX, position, index, table->rows, source.feature);
        list_nothing(args, position);
        return;
    }
    args->items.data[position] =
        make_item(&args->items, (uint64_t)(table->first_key + index), position);
    copy_wide(&args->sources[position], &source, sizeof source);
}

/* `factor` is what pooling multiplied the entry by besides its weight: 1, or 1 over the bag's size.
 * The weight's gradient is that times a dot product, so it is left there for weigh_entries. */
BAG_INLINE void list_entry(const train_args *args, int feature, int64_t bag, float factor,
                           uint32_t position)
{
    const struct bags *bags = &args->batch.bags;
    const struct bag_table *table = &args->batch.features[feature].table;
    int64_t index = index_at(bags, position);
    if (is_padding(table, index)) {
        list_nothing(args, position);
        return;
    }
    struct source source = {
        gradient_of(args, table, bags->pooling == PUMICE_POOL_NONE ? position : bag),
        bags->weights ? factor * bags->weights[position] : factor, feature};
    if (args->routed)
        source.gradient = (const char *)(args->routed + (int64_t)position * args->widest);
    if (args->weight_gradients)
        args->weight_gradients[position] = factor;
    list_row(args, position, index, source);
}

BAG_INLINE void list_sparse_entry(const train_args *args, uint32_t position)
{
    const struct sparse *sparse = &args->sparse;
    bool is_entry = position < args->batch.summary->sparse_count;
    int32_t feature = is_entry && sparse->tables ? sparse->tables[position] : 0;
    if (feature < 0 || feature >= args->batch.feature_count) {
        note_bad(args);
        report(args->batch.bags.errors, REPORT_INDEX, position, sparse->rows[position], 0, feature);
        is_entry = false;
    }
    if (is_entry)
        list_row(args, position, sparse->rows[position],
                 (struct source){(const char *)(sparse->values + position * sparse->stride), 1,
                                 feature});
    else
        list_nothing(args, position);
}

/* ---- Between listing and sorting ---- */

/* The row that the forward pass read for a position, or NULL. */
BAG_INLINE const char *row_of_position(const train_args *args, uint32_t position)
{
    uint64_t key = key_at(&args->items, position);
    if (key == args->items.no_key || args->batch.summary->has_bad_data)
        return NULL;
    const struct feature *feature = &args->batch.features[args->sources[position].feature];
    if (feature->fetched)
        return (const char *)args->locations[position];
    return row_at(&feature->table, (int64_t)key - feature->table.first_key);
}

/* Gives one column of a bag's gradient to the entry that max pooling took, and zero to the rest. */
BAG_INLINE void route_column(const train_args *args, int number, int64_t bag, int32_t column)
{
    const struct feature *feature = &args->batch.features[number];
    if (column >= feature->table.columns || args->batch.summary->has_bad_data)
        return;
    struct positions entries = claimed_bags(&args->batch.bags, number, bag, 1);
    int64_t winner = -1;
    float greatest = 0;
    for (int64_t at = entries.begin; at < entries.end; at++) {
        const char *row = row_of_position(args, (uint32_t)at);
        float value = row ? value_at(row, feature->type, column) : 0;
        if (row && (winner < 0 || value > greatest)) {
            winner = at;
            greatest = value;
        }
        args->routed[at * args->widest + column] = 0;
    }
    if (winner >= 0)
        args->routed[winner * args->widest + column] =
            value_at(gradient_of(args, &feature->table, bag), args->gradient_type, column);
}

/* ---- After sorting ---- */

/* The sparse gradient's count once this many runs are dealt with, or while they are. */
BAG_INLINE int64_t sparse_count_with(const train_args *args, uint32_t runs)
{
    return (int64_t)((uint64_t)args->batch.summary->sparse_count + (args->gradient ? runs : 0));
}

BAG_INLINE bool may_train(const train_args *args, uint32_t runs)
{
    const struct batch_summary *summary = args->batch.summary;
    bool fits = summary->sparse_count >= 0 &&
                (uint64_t)sparse_count_with(args, runs) <= (uint64_t)args->sparse.capacity;
    return !summary->has_bad_data && (!args->sparse.count || fits);
}

/* One thread settles how many runs are trained, and the sparse gradient's new count. */
BAG_INLINE void settle_runs(const train_args *args, uint32_t runs)
{
    struct batch_summary *summary = args->batch.summary;
    summary->runs = may_train(args, runs) ? runs : 0;
    if (!args->sparse.count || summary->has_bad_data)
        return;
    if (may_train(args, runs))
        *args->sparse.count = args->gradient ? sparse_count_with(args, runs) : 0;
    else
        report(args->batch.bags.errors, REPORT_COUNT, 0, sparse_count_with(args, runs),
               args->sparse.capacity, 0);
}

BAG_INLINE void advance_random_state(const train_args *args, int number)
{
    const struct feature *feature = &args->batch.features[number];
    if (args->optimizer && feature->random_state && feature->owner == number)
        ++*feature->random_state;
}

BAG_INLINE int64_t row_of_item(const train_args *args, const struct feature *feature, uint32_t at)
{
    return (int64_t)key_at(&args->items, at) - feature->table.first_key;
}

/* Finds where a run's result goes, and notes that it is going there. */
BAG_INLINE char *open_destination(const train_args *args, int number, uint32_t at, uint32_t run)
{
    const struct feature *feature = &args->batch.features[number];
    int64_t row = row_of_item(args, feature, at);
    if (!args->optimizer) {
        int64_t entry = args->batch.summary->sparse_count + run;
        if (args->sparse.tables)
            args->sparse.tables[entry] = feature->owner;
        args->sparse.rows[entry] = row;
        return (char *)(args->sparse.values + entry * args->sparse.stride);
    }
    struct line line = find_line(&feature->cache, row);
    if (line.way < 0)
        return row_at(&feature->table, row);
    *line_stamp(&feature->cache, line) |= DIRTY;
    return line_address(&feature->cache, line);
}

/* Whether a chunk lies in one run, past its first entry. */
BAG_INLINE bool is_inside_run(const train_args *args, int chunk_bits, uint32_t chunk)
{
    uint32_t begin = chunk << chunk_bits, last = begin + (1U << chunk_bits) - 1;
    uint64_t key = key_at(&args->items, last);
    return chunk > 0 && key != args->items.no_key && key == key_at(&args->items, begin - 1);
}

/* The part of a slot of the optimizer's state that belongs to one row. */
BAG_INLINE float *slot_row(const struct feature *feature, pumice_optimizer optimizer, int slot,
                           int64_t row)
{
    float *start = feature->slots[slot];
    switch (slot_of(optimizer, slot).extent) {
    case PER_TABLE:   return start;
    case PER_ROW:     return start + row;
    case PER_ELEMENT: return start + row * (uint32_t)feature->table.columns;
    }
    __builtin_unreachable();
}

/* ---- Stochastic rounding ---- */

BAG_INLINE bool rounds_at_random(const struct feature *feature)
{
    return feature->random_state && float_bytes(feature->type) == 2;
}

BAG_INLINE uint32_t salt_of_run(const train_args *args, const struct run *run)
{
    return mix_bits(args->batch.facts[run->head.feature].seed + run->begin * 0x9e3779b9U);
}

/* Gives one of the two values of the type that lie around `value`, with odds that leave its mean
 * unchanged. It adds random bits where the f32 has more than the type, and then drops those bits.
 * `random` is uniform in its low 16 bits.
 *
 * A subnormal f16 has fewer bits still. So it is lifted among the least normal ones, which are as
 * far apart, rounded there, and brought back. */
BAG_INLINE float round_at_random(float value, pumice_type type, uint32_t random)
{
    const uint32_t sign = 0x80000000, least_normal = 0x38800000, infinity = 0x7f800000;
    uint32_t bits = pumice_float_bits(value),
             dropped = (1U << (type_info(PUMICE_F32).digits - type_info(type).digits)) - 1;
    bool subnormal = type == PUMICE_F16 && (bits & ~sign) < least_normal;
    float lift = pumice_float_from_bits(subnormal ? (bits & sign) | least_normal : 0);
    uint32_t chance = random & ((bits & ~sign) < infinity ? dropped : 0);
    return pumice_float_from_bits((pumice_float_bits(value + lift) + chance) & ~dropped) - lift;
}
