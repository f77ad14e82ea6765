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

/* The CPU's chunks are long enough to be worth a thread. A GPU's are a wave's work, and the longer
 * the larger the batch. There a block's chunks make a span, and a span that lies inside a run has
 * one sum in place of theirs. */
enum { CPU_CHUNK_BITS = 10, SPAN_THREADS = 256, MOST_WAVE_THREADS = 64 };

/* A span is 2 to this many chunks. */
BAG_INLINE uint32_t span_bits(int wave_size)
{
    return (uint32_t)__builtin_ctz((unsigned)(SPAN_THREADS / wave_size));
}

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

/* What the optimizers are set to. */
struct update_rule {
    float rate, epsilon;
    float scale; /* of a row's summed gradient */
    float l2_decay, decoupled_decay;
    float beta1, beta2;
    float gain1, gain2; /* 1 - beta, which an f32 beta would give badly */
};

typedef struct {
    struct batch batch;
    struct items items;                  /* a key and a position, for each position */
    const char *gradient;                /* NULL: the positions are the entries of `sparse_in` */
    pumice_type source_type;             /* that of the one or the other */
    float max_gradient;                  /* 0: sources are not clamped */
    struct sparse sparse_in, sparse_out; /* each is zeros if there is none */
    float *weight_gradients;
    pumice_optimizer optimizer; /* without one, the sums go to `sparse_out` */
    struct update_rule rule;    /* see rule_of */
    const float *device_learning_rate, *gradient_scale;
    int32_t widest; /* columns */

    const int64_t *locations; /* of fetched rows */
    uint32_t *bag_sizes;      /* only if there are means that may leave entries out */
    char *routed;             /* for max pooling: each position's own gradient, `widest` apart */
    /* By position. A GPU needs none if every scale is 1: an item's payload is then not its
     * position, but its source's offset in `gradient`, less the low `offset_bits`. */
    struct source *sources;
    struct source *sorted_sources; /* on the CPU */
    float *chunk_sums;             /* `widest` apart */

    /* On a GPU. */
    int32_t offset_bits, chunk_bits;
    uint32_t range;       /* the sorted items of a wave that updates */
    uint32_t *first_runs; /* for `sparse_out`: the runs that start before each range */
} train_args;

typedef struct {
    train_args train;
    sort_args sort;
    uint32_t blocks;
} list_args;

/* The rule, with what only the device can read. A setting that has a pointer is 1 in the arguments.
 * The two are multiplied, because to choose between them the compiler would take an argument's
 * address, and so copy all the arguments to local memory. */
BAG_INLINE struct update_rule rule_of(const train_args *args)
{
    struct update_rule rule = args->rule;
    rule.rate *= args->device_learning_rate ? *args->device_learning_rate : 1;
    rule.scale *= args->gradient_scale ? *args->gradient_scale : 1;
    return rule;
}

/* An element of a source, within `limit` unless that is 0. A NaN stays, as in torch.clamp. */
BAG_INLINE float clamp_gradient(float value, float limit)
{
    if (limit == 0)
        return value;
    return value > limit ? limit : value < -limit ? -limit : value;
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

/* Offsets are checked for each bag or, without pooling, for each feature. */
BAG_INLINE uint32_t checked_bags(const struct batch *batch)
{
    return batch->bags.pooled ? (uint32_t)batch->bags.bag_count : (uint32_t)batch->feature_count;
}

/* Checks the offsets of a bag or, without pooling, of a table. It gives their positions. */
BAG_INLINE struct positions check_bag(const train_args *args, int feature, int64_t bag)
{
    const struct bags *bags = &args->batch.bags;
    const struct bag_table *table = &args->batch.features[feature].table;
    int64_t count = bags->pooled ? 1 : table->bag_count;
    struct positions claimed = claimed_bags(bags, table, bag, count);
    if (is_bag(claimed, bags->index_count))
        return claimed;
    note_bad(args);
    return find_bags(bags, table, bag, count, true);
}

/* Whether any of a table's entries may be left out. */
BAG_INLINE bool may_leave_out(const struct bags *bags, const struct bag_table *table)
{
    return table->has_padding || bags->skips;
}

/* What a mean divides by. */
BAG_INLINE uint32_t bag_size(const struct bags *bags, const struct bag_table *table,
                             struct positions bag)
{
    uint32_t size = (uint32_t)(bag.end - bag.begin);
    for (int64_t at = bag.begin; at < bag.end && may_leave_out(bags, table); at++)
        size -= is_left_out(bags, table, index_at(bags, at));
    return size;
}

BAG_INLINE char *routed_gradient(const train_args *args, int64_t position)
{
    return args->routed + position * args->widest * float_bytes(args->source_type);
}

BAG_INLINE void list_nothing(const train_args *args, uint32_t position)
{
    args->items.data[position] = make_item(&args->items, args->items.no_key, position);
    if (args->weight_gradients)
        args->weight_gradients[position] = 0;
}

/* Says whether the index is a row. */
BAG_INLINE bool list_row(const train_args *args, uint32_t position, int number, int64_t index)
{
    const struct feature *feature = &args->batch.features[number];
    if (!is_row(&feature->table, index)) {
        note_bad(args);
        report_index(&args->batch.bags, &feature->table, position, index);
        list_nothing(args, position);
        return false;
    }
    args->items.data[position] =
        make_item(&args->items, (uint64_t)(feature->first_key + index), position);
    return true;
}

/* `row` is that of the gradient. `factor` is what pooling multiplied the entry by besides its
 * weight: 1, or 1 over the bag's size. The weight's gradient is that times a dot product, so it is
 * left there for weigh_entries. */
BAG_INLINE void record_source(const train_args *args, const struct bag_table *table, int feature,
                              int64_t row, float factor, float weight, uint32_t position)
{
    bool is_max = pooling_of(table) == PUMICE_POOL_MAX;
    struct source source = {is_max ? routed_gradient(args, position)
                                   : output_at(args->gradient, table, row),
                            is_max ? 1 : factor * weight, feature};
    if (args->weight_gradients)
        args->weight_gradients[position] = is_max ? 0 : factor;
    copy_wide(&args->sources[position], &source, sizeof source);
}

BAG_INLINE float weight_at(const struct bags *bags, uint32_t position)
{
    return bags->weights ? bags->weights[position] : 1;
}

BAG_INLINE void list_entry(const train_args *args, int feature, int64_t bag, float factor,
                           uint32_t position)
{
    const struct bags *bags = &args->batch.bags;
    const struct bag_table *table = &args->batch.features[feature].table;
    int64_t index = index_at(bags, position);
    if (is_left_out(bags, table, index))
        list_nothing(args, position);
    else if (list_row(args, position, feature, index))
        record_source(args, table, feature, bags->pooled ? bag : position, factor,
                      weight_at(bags, position), position);
}

BAG_INLINE void list_sparse_entry(const train_args *args, uint32_t position)
{
    const struct sparse *sparse = &args->sparse_in;
    bool is_entry = position < args->batch.summary->count_in;
    int32_t feature = is_entry && sparse->tables ? sparse->tables[position] : 0;
    if (feature < 0 || feature >= args->batch.feature_count) {
        note_bad(args);
        report(args->batch.bags.errors, REPORT_INDEX, position, sparse->rows[position], 0, feature);
        is_entry = false;
    }
    struct source source = {(const char *)(sparse->values + position * sparse->stride), 1, feature};
    if (!is_entry)
        list_nothing(args, position);
    else if (list_row(args, position, feature, sparse->rows[position]))
        copy_wide(&args->sources[position], &source, sizeof source);
}

/* ---- Between listing and sorting ---- */

/* The row that the forward pass read for one of a feature's positions, or NULL. */
BAG_INLINE const char *row_of_position(const train_args *args, const struct feature *feature,
                                       uint32_t position)
{
    int64_t index = index_at(&args->batch.bags, position);
    if (!is_row(&feature->table, index) || is_padding(&feature->table, index))
        return NULL;
    if (feature->fetched)
        return (const char *)args->locations[position];
    return row_at(&feature->table, index);
}

/* The same, if the position's weight has a gradient. */
BAG_INLINE const char *weighted_row(const train_args *args, uint32_t position)
{
    if (args->weight_gradients[position] == 0 || args->batch.summary->has_bad_data)
        return NULL;
    return row_of_position(args, &args->batch.features[args->sources[position].feature], position);
}

/* Copies the bits of an element of the gradient or, without `from`, writes a zero. */
BAG_INLINE void route_element(const train_args *args, int64_t position, int32_t column,
                              const void *from)
{
    void *to = routed_gradient(args, position);
    if (float_bytes(args->source_type) == 4)
        ((uint32_t *)to)[column] = from ? ((const uint32_t *)from)[column] : 0;
    else
        ((uint16_t *)to)[column] = from ? ((const uint16_t *)from)[column] : 0;
}

/* Gives one column of a bag's gradient to the entry that max pooling took, and zero to the rest. */
BAG_INLINE void route_column(const train_args *args, int number, int64_t bag, int32_t column)
{
    const struct feature *feature = &args->batch.features[number];
    if (pooling_of(&feature->table) != PUMICE_POOL_MAX || column >= feature->table.columns ||
        args->batch.summary->has_bad_data)
        return;
    struct positions entries = claimed_bags(&args->batch.bags, &feature->table, bag, 1);
    int64_t winner = -1;
    float greatest = 0;
    for (int64_t at = entries.begin; at < entries.end; at++) {
        const char *row = row_of_position(args, feature, (uint32_t)at);
        float value = row ? value_at(row, feature->type, column) : 0;
        if (row && (winner < 0 || value > greatest)) {
            winner = at;
            greatest = value;
        }
        route_element(args, at, column, NULL);
    }
    if (winner >= 0)
        route_element(args, winner, column, output_at(args->gradient, &feature->table, bag));
}

/* ---- After sorting ---- */

/* The count of `sparse_out` once this many runs are appended. */
BAG_INLINE int64_t count_out_with(const train_args *args, uint32_t runs)
{
    return (int64_t)((uint64_t)args->batch.summary->count_out + runs);
}

/* A missing sparse gradient has a count and a capacity of 0. */
BAG_INLINE bool count_in_fits(const train_args *args)
{
    return (uint64_t)args->batch.summary->count_in <= (uint64_t)args->sparse_in.capacity;
}

BAG_INLINE bool count_out_fits(const train_args *args, uint32_t runs)
{
    return !args->sparse_out.count ||
           (args->batch.summary->count_out >= 0 &&
            (uint64_t)count_out_with(args, runs) <= (uint64_t)args->sparse_out.capacity);
}

BAG_INLINE bool may_train(const train_args *args, uint32_t runs)
{
    const struct batch_summary *summary = args->batch.summary;
    return !summary->has_bad_data && !summary->is_skipped && count_in_fits(args) &&
           count_out_fits(args, runs);
}

/* One thread settles how many runs are trained, and the sparse gradients' new counts. */
BAG_INLINE void settle_runs(const train_args *args, uint32_t runs)
{
    struct batch_summary *summary = args->batch.summary;
    summary->runs = may_train(args, runs) ? runs : 0;
    if (summary->has_bad_data)
        return;
    if (!count_in_fits(args)) {
        report(args->batch.bags.errors, REPORT_COUNT, 0, summary->count_in,
               args->sparse_in.capacity, 0);
    } else if (!count_out_fits(args, runs)) {
        report(args->batch.bags.errors, REPORT_COUNT, 0, count_out_with(args, runs),
               args->sparse_out.capacity, 0);
    } else {
        if (args->sparse_in.count)
            *args->sparse_in.count = 0;
        if (args->sparse_out.count)
            *args->sparse_out.count = count_out_with(args, runs);
    }
}

/* Advances what a table keeps for all its rows. One thread does it for each feature, if may_train.
 * `describe` has read the old values by then. */
BAG_INLINE void advance_table(const train_args *args, int number)
{
    const struct feature *feature = &args->batch.features[number];
    if (!args->optimizer || feature->owner != number)
        return;
    if (feature->random_state)
        ++*feature->random_state;
    int64_t *steps = step_count(feature, args->optimizer);
    if (steps)
        *steps += *steps < INT64_MAX;
}

BAG_INLINE int64_t row_of_item(const train_args *args, const struct feature *feature, uint32_t at)
{
    return (int64_t)key_at(&args->items, at) - feature->first_key;
}

/* Finds where a run's result goes, and notes that it is going there. */
BAG_INLINE char *open_destination(const train_args *args, const struct feature *feature,
                                  int64_t row, uint32_t run)
{
    if (!args->optimizer) {
        int64_t entry = args->batch.summary->count_out + run;
        if (args->sparse_out.tables)
            args->sparse_out.tables[entry] = feature->owner;
        args->sparse_out.rows[entry] = row;
        return (char *)(args->sparse_out.values + entry * args->sparse_out.stride);
    }
    struct line line = find_line(&feature->cache, row);
    if (line.way < 0)
        return row_at(&feature->table, row);
    *line_stamp(&feature->cache, line) |= DIRTY;
    return line_address(&feature->cache, line);
}

/* Whether a range lies in one run, past its first entry. Equal keys at its ends are not enough,
 * since items with no key may follow each table's. */
BAG_INLINE bool continues_run(const struct items *items, uint32_t begin, uint32_t end)
{
    uint64_t key = key_at(items, end - 1);
    return begin > 0 && ((key != items->no_key) & (key == key_at(items, begin - 1)));
}

BAG_INLINE bool is_inside_run(const train_args *args, int chunk_bits, uint32_t chunk,
                              uint32_t count)
{
    return chunk < count >> chunk_bits &&
           continues_run(&args->items, chunk << chunk_bits, (chunk + 1) << chunk_bits);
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

/* `begin` is the run's first item. */
BAG_INLINE uint32_t salt_of_run(uint32_t seed, uint32_t begin)
{
    return mix_bits(seed + begin * 0x9e3779b9U);
}

/* Gives one of the two values of f16 or bf16 that lie around `value`, with odds that leave its mean
 * unchanged. It adds random bits where the f32 has more than the type, and then drops those bits.
 * `random` is uniform in its low 16 bits.
 *
 * A subnormal f16 has fewer bits still. So it is lifted among the least normal ones, which are as
 * far apart, rounded there, and brought back. */
BAG_INLINE float round_at_random(float value, pumice_type type, uint32_t random)
{
    const uint32_t sign = 0x80000000, least_normal = 0x38800000, infinity = 0x7f800000;
    uint32_t bits = pumice_float_bits(value), dropped = type == PUMICE_F16 ? 0x1fff : 0xffff;
    bool subnormal = type == PUMICE_F16 && (bits & ~sign) < least_normal;
    float lift = pumice_float_from_bits(subnormal ? (bits & sign) | least_normal : 0);
    uint32_t chance = random & ((bits & ~sign) < infinity ? dropped : 0);
    return pumice_float_from_bits((pumice_float_bits(value + lift) + chance) & ~dropped) - lift;
}
