/* Embedding bags of f64 rows, and their gradients, on every processor. They are for checking other
 * results, as PyTorch's gradcheck does, so they are as plain as can be.
 *
 * A step is a loop whose items share nothing: a GPU gives each a thread, and the CPU takes them in
 * order. Most steps work on one feature. There, a "bag" without pooling is one position of the
 * call, which is empty unless it is the feature's. */
#pragma once

#include "kernels/train/args.h"

/* A backward call takes the last four, in this order. */
enum f64_step {
    F64_POOL,   /* an item for each column of each of the feature's bags */
    F64_CHECK,  /* for each of the feature's bags */
    F64_CLEAR,  /* for each of the call's positions */
    F64_SPREAD, /* as F64_POOL */
    F64_COUNT,  /* one item */
};

typedef struct {
    enum f64_step step;
    int64_t items;
    struct bags bags;
    struct bag_table table;
    const double *weights;
    char *output; /* or its gradient */

    /* For the backward pass. */
    uint32_t *has_bad_data;
    double max_gradient, *weight_gradients;
    struct sparse sparse; /* zeros if there is none; `values` is not used */
    double *values;
    int32_t widest, owner;
} f64_args;

BAG_INLINE struct positions f64_bag(const f64_args *args, int64_t bag, bool reports)
{
    if (args->bags.pooled)
        return find_bags(&args->bags, &args->table, bag, 1, reports);
    struct positions all = find_bags(&args->bags, &args->table, 0, args->table.bag_count, reports);
    return (struct positions){bag, bag >= all.begin && bag < all.end ? bag + 1 : bag};
}

/* The row that a position names, or NULL if it is padding or bad. */
BAG_INLINE const double *f64_row(const f64_args *args, int64_t position)
{
    int64_t index = index_at(&args->bags, position);
    if (!is_row(&args->table, index) || is_padding(&args->table, index))
        return NULL;
    return (const double *)row_at(&args->table, index);
}

BAG_INLINE double f64_weight(const f64_args *args, int64_t position)
{
    return args->weights ? args->weights[position] : 1;
}

/* One column of a bag, in every mode. */
struct f64_column {
    double sum, greatest;
    double divisor; /* of the sum */
    int64_t winner; /* the position that has the greatest, or -1 */
};

BAG_INLINE struct f64_column f64_column(const f64_args *args, struct positions bag, int64_t column)
{
    struct f64_column pooled = {.winner = -1};
    int64_t used = 0;
    for (int64_t at = bag.begin; at < bag.end; at++) {
        const double *row = f64_row(args, at);
        if (!row)
            continue;
        pooled.sum += row[column] * f64_weight(args, at);
        if (!used++ || row[column] > pooled.greatest) {
            pooled.greatest = row[column];
            pooled.winner = at;
        }
    }
    pooled.divisor = pooling_of(&args->table) == PUMICE_POOL_MEAN && used ? (double)used : 1;
    return pooled;
}

BAG_INLINE void f64_pool(const f64_args *args, int64_t number, int64_t column)
{
    struct positions bag = f64_bag(args, number, column == 0);
    if (!args->bags.pooled && bag.begin == bag.end)
        return;
    struct f64_column pooled = f64_column(args, bag, column);
    ((double *)output_at(args->output, &args->table, number))[column] =
        pooling_adds(pooling_of(&args->table)) ? pooled.sum / pooled.divisor : pooled.greatest;
    if (column == 0)
        report_bad_index(&args->bags, &args->table, bag);
}

/* ---- The backward pass ---- */

BAG_INLINE void f64_check(const f64_args *args, int64_t number)
{
    const struct bags *bags = &args->bags;
    const struct bag_table *table = &args->table;
    struct positions claimed = bags->pooled ? claimed_bags(bags, table, number, 1)
                                            : claimed_bags(bags, table, 0, table->bag_count);
    struct positions bag = f64_bag(args, number, true);
    bool is_bad = !is_bag(claimed, bags->index_count);
    for (int64_t at = bag.begin; at < bag.end; at++)
        is_bad |= !f64_row(args, at) && !is_left_out(bags, table, index_at(bags, at));
    report_bad_index(bags, table, bag);
    if (is_bad)
        __atomic_store_n(args->has_bad_data, 1, __ATOMIC_RELAXED);
}

BAG_INLINE bool f64_has_room(const f64_args *args)
{
    int64_t count = *args->sparse.count;
    return count >= 0 && count <= args->sparse.capacity - args->bags.index_count;
}

/* A position's entry in the sparse gradient, or -1 if none is to be written. */
BAG_INLINE int64_t f64_entry(const f64_args *args, int64_t position)
{
    bool appends = args->sparse.count && !*args->has_bad_data && f64_has_room(args);
    return appends ? *args->sparse.count + position : -1;
}

BAG_INLINE void f64_name_entry(const f64_args *args, int64_t entry, int32_t table, int64_t row)
{
    if (args->sparse.tables)
        args->sparse.tables[entry] = table;
    args->sparse.rows[entry] = row;
}

/* Gives a position the results of one that is left out. */
BAG_INLINE void f64_clear(const f64_args *args, int64_t position)
{
    if (args->weight_gradients)
        args->weight_gradients[position] = 0;
    int64_t entry = f64_entry(args, position);
    if (entry < 0)
        return;
    f64_name_entry(args, entry, 0, -1);
    for (int32_t column = 0; column < args->widest; column++)
        args->values[entry * args->sparse.stride + column] = 0;
}

BAG_INLINE double f64_gradient(const f64_args *args, int64_t bag, int64_t column)
{
    double value = ((const double *)output_at(args->output, &args->table, bag))[column];
    double limit = args->max_gradient != 0 ? args->max_gradient : __builtin_inf();
    return value > limit ? limit : value < -limit ? -limit : value;
}

BAG_INLINE double f64_dot(const f64_args *args, int64_t bag, const double *row)
{
    double sum = 0;
    for (int32_t column = 0; column < args->table.columns; column++)
        sum += row[column] * f64_gradient(args, bag, column);
    return sum;
}

/* Gives a column of a bag's gradient to its entries. The first column's item does the rest. */
BAG_INLINE void f64_spread(const f64_args *args, int64_t number, int64_t column)
{
    if (*args->has_bad_data)
        return;
    bool adds = pooling_adds(pooling_of(&args->table));
    struct positions bag = f64_bag(args, number, false);
    struct f64_column pooled = f64_column(args, bag, column);
    for (int64_t at = bag.begin; at < bag.end; at++) {
        const double *row = f64_row(args, at);
        if (row && column == 0 && adds && args->weight_gradients)
            args->weight_gradients[at] = f64_dot(args, number, row) / pooled.divisor;
        int64_t entry = f64_entry(args, at);
        if (!row || entry < 0)
            continue;
        if (column == 0)
            f64_name_entry(args, entry, args->owner, index_at(&args->bags, at));
        if (adds || at == pooled.winner)
            args->values[entry * args->sparse.stride + column] =
                f64_gradient(args, number, column) * (adds ? f64_weight(args, at) : 1) /
                pooled.divisor;
    }
}

BAG_INLINE void f64_count(const f64_args *args)
{
    if (*args->has_bad_data)
        return;
    int64_t count = (int64_t)((uint64_t)*args->sparse.count + (uint64_t)args->bags.index_count);
    if (f64_has_room(args))
        *args->sparse.count = count;
    else
        report(args->bags.errors, REPORT_COUNT, 0, count, args->sparse.capacity, 0);
}

BAG_INLINE void f64_item(const f64_args *args, int64_t item)
{
    int64_t bag = item / args->table.columns, column = item % args->table.columns;
    switch (args->step) {
    case F64_POOL:   f64_pool(args, bag, column); break;
    case F64_CHECK:  f64_check(args, item); break;
    case F64_CLEAR:  f64_clear(args, item); break;
    case F64_SPREAD: f64_spread(args, bag, column); break;
    case F64_COUNT:  f64_count(args); break;
    }
}
