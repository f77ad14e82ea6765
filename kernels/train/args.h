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

enum optimizer { KEEP_GRADIENT, SGD, ADAGRAD, ROWWISE_ADAGRAD }; /* as pumice_optimizer */

/* A GPU sums chunks of 16 entries, then of 16 such sums, and so on. The CPU has one level. */
enum { GPU_CHUNK_BITS = 4, CPU_CHUNK_BITS = 10, MOST_LEVELS = 4 };

/* A position adds `scale` times the values at `gradient` to its row. */
struct source {
    _Alignas(16) const char *gradient;
    float scale;
    int32_t feature;
};

struct run {
    struct source head; /* of its first entry */
    char *row;          /* in the table, its cache, or the sparse gradient */
    uint32_t begin, end;
};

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
    enum optimizer optimizer;
    float learning_rate, epsilon;
    const float *device_learning_rate; /* with it, `learning_rate` is 1 */
    int32_t widest;                    /* columns */

    const int64_t *locations; /* of staged rows */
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

/* A choice between the two would take the address of an argument, and so put all in local memory.
 */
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
    __atomic_store_n(&args->batch.tally->bad, 1, __ATOMIC_RELAXED);
}

/* Checks the offsets of a bag or, without pooling, of a table. It gives their positions. */
BAG_INLINE struct positions check_bag(const train_args *args, int feature, int64_t bag)
{
    const struct bags *bags = &args->batch.bags;
    int64_t count = bags->mode == BAG_GATHER ? bags->batch : 1;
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
           table->output_column * (args->gradient_type == PUMICE_F32 ? 4 : 2);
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

/* `share` is what pooling multiplied the entry by, besides its weight. It waits in the place of the
 * weight's gradient, of which it is a factor. */
BAG_INLINE void list_entry(const train_args *args, int feature, int64_t bag, float share,
                           uint32_t position)
{
    const struct bags *bags = &args->batch.bags;
    const struct bag_table *table = &args->batch.features[feature].table;
    int64_t index = index_at(bags, position);
    if (is_padding(table, index)) {
        list_nothing(args, position);
        return;
    }
    struct source source = {gradient_of(args, table, bags->mode == BAG_GATHER ? position : bag),
                            bags->weights ? share * bags->weights[position] : share, feature};
    if (args->routed)
        source.gradient = (const char *)(args->routed + (int64_t)position * args->widest);
    if (args->weight_gradients)
        args->weight_gradients[position] = share;
    list_row(args, position, index, source);
}

BAG_INLINE void list_sparse_entry(const train_args *args, uint32_t position)
{
    const struct sparse *sparse = &args->sparse;
    bool is_entry = position < args->batch.tally->sparse_count;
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
    if (key == args->items.no_key || args->batch.tally->bad)
        return NULL;
    const struct feature *feature = &args->batch.features[args->sources[position].feature];
    if (feature->staged)
        return (const char *)args->locations[position];
    return row_at(&feature->table, (int64_t)key - feature->table.first_key);
}

/* Gives one column of a bag's gradient to the entry that max pooling took, and zero to the rest. */
BAG_INLINE void route_column(const train_args *args, int number, int64_t bag, int32_t column)
{
    const struct feature *feature = &args->batch.features[number];
    if (column >= feature->table.columns || args->batch.tally->bad)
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
    return (int64_t)((uint64_t)args->batch.tally->sparse_count + (args->gradient ? runs : 0));
}

BAG_INLINE bool may_train(const train_args *args, uint32_t runs)
{
    const struct tally *tally = args->batch.tally;
    bool fits = tally->sparse_count >= 0 &&
                (uint64_t)sparse_count_with(args, runs) <= (uint64_t)args->sparse.capacity;
    return !tally->bad && (!args->sparse.count || fits);
}

/* One thread settles how many runs are trained, and the sparse gradient's new count. */
BAG_INLINE void settle_runs(const train_args *args, uint32_t runs)
{
    struct tally *tally = args->batch.tally;
    tally->runs = may_train(args, runs) ? runs : 0;
    if (!args->sparse.count || tally->bad)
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
    if (args->optimizer == KEEP_GRADIENT) {
        int64_t entry = args->batch.tally->sparse_count + run;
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

/* ---- Stochastic rounding ---- */

BAG_INLINE bool rounds_at_random(const struct feature *feature)
{
    return feature->random_state && feature->type != PUMICE_F32;
}

BAG_INLINE uint32_t salt_of_run(const train_args *args, const struct run *run)
{
    return mix_bits(args->batch.facts[run->head.feature].seed + run->begin * 0x9e3779b9U);
}

/* Gives one of the two values of the type that lie around `value`, with odds that leave its mean
 * unchanged. `noise` is uniform in its low 16 bits. A subnormal f16 is moved among the least normal
 * ones, which are as far apart. */
BAG_INLINE float round_at_random(float value, pumice_type type, uint32_t noise)
{
    const uint32_t sign = 0x80000000, least_normal = 0x38800000, infinity = 0x7f800000;
    uint32_t bits = pumice_float_bits(value), dropped = type == PUMICE_F16 ? 0x1fff : 0xffff;
    bool subnormal = type == PUMICE_F16 && (bits & ~sign) < least_normal;
    float lift = pumice_float_from_bits(subnormal ? (bits & sign) | least_normal : 0);
    uint32_t chance = noise & ((bits & ~sign) < infinity ? dropped : 0);
    return pumice_float_from_bits((pumice_float_bits(value + lift) + chance) & ~dropped) - lift;
}
