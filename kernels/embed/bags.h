/* A batch's bags, and the rules about indices and offsets that every embedding kernel shares. */
#pragma once

#include <stdbool.h>

#include "kernels/float_types.h"
#include "kernels/report.h"
#include "pumice/embed.h"

#define BAG_INLINE static inline __attribute__((always_inline, unused))

/* The most tables whose rows are sorted together. */
enum { MOST_FEATURES = 2048 };

/* The bytes of arguments that a launch can have, on every GPU. */
enum { MOST_ARGUMENT_BYTES = 4096 };

/* A range of places in the array of indices. */
struct positions {
    int64_t begin, end;
};

struct bags {
    const void *indices, *offsets;
    const float *weights;
    /* NULL, unless `indices` holds the addresses of fetched rows. It then gives each table's
     * positions, so that bad offsets cannot lead a bag to another table's addresses. */
    const struct positions *spans;
    int64_t bag_count, index_count, offset_count; /* in all the tables */
    int64_t bag_length; /* the average, and every bag's if there are no offsets */
    struct report_sink errors;
    int64_t *skipped; /* NULL, or where bad indices are counted if they are skipped */
    bool skips;       /* bad indices are left out, and not reported */
    bool pooled;      /* otherwise every table's pooling is PUMICE_POOL_NONE */
    bool wide_indices, wide_offsets; /* they are i64, not i32 */
};

/* One feature: a table, and the bags that read it. */
struct bag_table {
    char *data;
    int64_t rows, row_pitch; /* the pitch is in bytes */
    int64_t padding_index;
    int64_t output_offset, output_pitch; /* bytes; in the backward pass, of the gradient */
    uint32_t first_bag, bag_count;       /* the first is its place in the offsets */
    int32_t columns;
    uint32_t number : 24; /* among the call's tables */
    uint32_t pooling : 2;
    uint32_t has_padding : 1;
    uint32_t unused : 5; /* named, so that equal tables have equal bytes */
};

_Static_assert(sizeof(struct bag_table) == 64, "a launch's arguments hold many of them");

BAG_INLINE pumice_pooling pooling_of(const struct bag_table *table)
{
    return (pumice_pooling)table->pooling;
}

/* Where a bag's output starts. Without pooling, `row` is a position. */
BAG_INLINE char *output_at(const char *output, const struct bag_table *table, int64_t row)
{
    return (char *)output + table->output_offset + row * table->output_pitch;
}

/* Whether a mode adds rows up. Only those take weights. */
BAG_INLINE bool pooling_adds(pumice_pooling pooling)
{
    return pooling == PUMICE_POOL_SUM || pooling == PUMICE_POOL_MEAN;
}

BAG_INLINE int64_t read_integer(const void *array, bool wide, int64_t at)
{
    return wide ? ((const int64_t *)array)[at] : ((const int32_t *)array)[at];
}

BAG_INLINE int64_t index_at(const struct bags *bags, int64_t position)
{
    return read_integer(bags->indices, bags->wide_indices, position);
}

BAG_INLINE int64_t offset_at(const struct bags *bags, int64_t bag)
{
    if (!bags->offsets)
        return bag * bags->bag_length;
    if (bag == bags->offset_count)
        return bags->index_count;
    return read_integer(bags->offsets, bags->wide_offsets, bag);
}

BAG_INLINE bool is_bag(struct positions bag, int64_t index_count)
{
    return (uint64_t)bag.begin <= (uint64_t)bag.end && (uint64_t)bag.end <= (uint64_t)index_count;
}

/* What the offsets say of `count` of a table's bags, unchecked. */
BAG_INLINE struct positions claimed_bags(const struct bags *bags, const struct bag_table *table,
                                         int64_t bag, int64_t count)
{
    int64_t first = table->first_bag + bag;
    return (struct positions){offset_at(bags, first), offset_at(bags, first + count)};
}

/* The positions of `count` of a table's bags, or none if an offset is bad. With `reports`, that
 * goes to the error record; of the threads that share a bag, only one need ask for it. */
BAG_INLINE struct positions find_bags(const struct bags *bags, const struct bag_table *table,
                                      int64_t bag, int64_t count, bool reports)
{
    struct positions found = claimed_bags(bags, table, bag, count);
    if (is_bag(found, bags->index_count)) {
        struct positions span = bags->spans ? bags->spans[table->number % MOST_FEATURES] : found;
        return found.begin >= span.begin && found.end <= span.end ? found : (struct positions){0};
    }
    bool begin_is_bad = found.begin < 0 || found.begin > bags->index_count;
    if (reports)
        report(bags->errors, REPORT_OFFSET, table->first_bag + bag + (begin_is_bad ? 0 : count),
               begin_is_bad ? found.begin : found.end, bags->index_count, table->number);
    return (struct positions){0};
}

BAG_INLINE void check_first_offset(const struct bags *bags, int64_t offset)
{
    if (offset != 0)
        report(bags->errors, REPORT_OFFSET, 0, offset, bags->index_count, 0);
}

BAG_INLINE int64_t within_indices(const struct bags *bags, int64_t offset)
{
    return offset < 0 ? 0 : offset < bags->index_count ? offset : bags->index_count;
}

BAG_INLINE bool is_padding(const struct bag_table *table, int64_t index)
{
    return table->has_padding && index == table->padding_index;
}

/* One comparison, in 64 bits, catches negative indices too. */
BAG_INLINE bool is_row(const struct bag_table *table, int64_t index)
{
    return (uint64_t)index < (uint64_t)table->rows;
}

/* In integers, because fetched rows are read as a table at address 0 with a pitch of 1. */
BAG_INLINE char *row_at(const struct bag_table *table, int64_t index)
{
    return (char *)((uintptr_t)table->data + (uintptr_t)(index * table->row_pitch));
}

/* Whether the backward pass leaves an entry out, with no error. */
BAG_INLINE bool is_left_out(const struct bags *bags, const struct bag_table *table, int64_t index)
{
    return is_padding(table, index) || (bags->skips && !is_row(table, index));
}

BAG_INLINE void report_index(const struct bags *bags, const struct bag_table *table,
                             int64_t position, int64_t index)
{
    report_about(bags->errors, REPORT_INDEX, position, index, table->rows, table->number,
                 table->data);
}

/* Reports the first bad index in a range or, if they are skipped, counts them all. The loops that
 * pool only note that they left something out, and come here afterwards, once for each position. */
BAG_INLINE void report_bad_index(const struct bags *bags, const struct bag_table *table,
                                 struct positions range)
{
    int64_t count = 0;
    for (int64_t at = range.begin; at < range.end; at++) {
        int64_t index = index_at(bags, at);
        if (is_row(table, index) || is_padding(table, index))
            continue;
        if (!bags->skips) {
            report_index(bags, table, at, index);
            return;
        }
        count++;
    }
    if (count && bags->skipped)
        __atomic_fetch_add(bags->skipped, count, __ATOMIC_RELAXED);
}
