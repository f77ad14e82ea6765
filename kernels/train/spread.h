/* A sparse gradient with an entry for each index, on any processor. Nothing is sorted or summed:
 *
 *     rows[i] = indices[i]      values[i, :] = gradient[the bag of i, :] * weights[i] / its size
 *
 * The size counts only for a mean. Bad data must leave all the values zero, so a first step looks
 * for it, and a second writes the entries. */
#pragma once

#include "kernels/train/args.h"

typedef struct {
    struct bags bags;
    struct bag_table table;
    const char *gradient; /* of f32 */
    struct sparse sparse;

    /* On a GPU. */
    uint32_t *verdicts; /* whether each block of the first step has met bad data */
    uint32_t checkers;  /* those blocks: at most SORT_THREADS */
    uint32_t tile;      /* the positions of a block in the second step: as many at most */
    uint32_t values;    /* that a thread takes at a time: 1 or 4 */
} spread_args;

/* Checks every `step`th offset and index, and reports those that are bad. */
BAG_INLINE bool meets_bad_data(const spread_args *args, int64_t first, int64_t step)
{
    const struct bags *bags = &args->bags;
    const struct bag_table *table = &args->table;
    bool is_bad = false;
    int64_t together = bags->pooled ? 1 : table->bag_count;
    for (int64_t bag = first * together; bag < table->bag_count; bag += step * together) {
        is_bad |= !is_bag(claimed_bags(bags, table, bag, together), bags->index_count);
        find_bags(bags, table, bag, together, true);
    }
    struct positions all = find_bags(bags, table, 0, table->bag_count, false);
    for (int64_t at = all.begin + first; at < all.end; at += step)
        if (!is_row(table, index_at(bags, at))) {
            report_index(bags, table, at, index_at(bags, at));
            return true;
        }
    return is_bad;
}

/* The offsets are good. If the bags are equally long, the first guess is right. */
BAG_INLINE uint32_t bag_holding(const spread_args *args, uint32_t position)
{
    const struct bags *bags = &args->bags;
    uint32_t count = args->table.bag_count, first = 0;
    uint32_t guess = bags->bag_length ? position / (uint32_t)bags->bag_length : count;
    if (guess < count && offset_at(bags, guess) <= position &&
        position < offset_at(bags, guess + 1))
        return guess;
    for (; count > 1; count -= count / 2)
        first += offset_at(bags, first + count / 2) <= position ? count / 2 : 0;
    return first;
}

/* Writes a position's row, and gives the source of its values. That has no gradient for zeros. */
BAG_INLINE struct source open_entry(const spread_args *args, uint32_t position, bool is_spoilt)
{
    const struct bags *bags = &args->bags;
    const struct bag_table *table = &args->table;
    int64_t index = index_at(bags, position);
    args->sparse.rows[position] = !is_spoilt && is_row(table, index) ? index : 0;
    if (args->sparse.tables)
        args->sparse.tables[position] = 0;

    struct positions all = claimed_bags(bags, table, 0, table->bag_count);
    if (is_spoilt || !args->gradient || position < all.begin || position >= all.end)
        return (struct source){NULL};
    uint32_t row = bags->pooled ? bag_holding(args, position) : position;
    struct source source = {output_at(args->gradient, table, row), weight_at(bags, position)};
    if (pooling_of(table) == PUMICE_POOL_MEAN)
        source.scale /= (float)(offset_at(bags, row + 1) - offset_at(bags, row));
    return source;
}

BAG_INLINE float *values_of_entry(const spread_args *args, uint32_t position)
{
    return args->sparse.values + position * args->sparse.stride;
}
