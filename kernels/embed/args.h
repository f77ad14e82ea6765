/* The arguments of the embedding kernels, and the rules about indices and offsets that all share.
 */
#pragma once

#include <stdbool.h>

#include "kernels/report.h"
#include "pumice/types.h"

#define BAG_INLINE static inline __attribute__((always_inline, unused))

/* The tables travel in the launch's arguments, which hold 4 KiB. So a call needs no copy and no
 * workspace, and a captured graph owns its tables' descriptions. */
enum { TABLES_PER_LAUNCH = 64 };

enum bag_mode { BAG_SUM, BAG_MEAN, BAG_MAX, BAG_GATHER }; /* as pumice_pooling */

struct bag_table {
    const char *data;
    int64_t rows, row_pitch; /* the pitch is in bytes */
    int64_t padding_index;
    int64_t output_column;
    int64_t first_block; /* of those that serve it; on the CPU a block is a task */
    int32_t columns;
    uint32_t number : 31; /* among the call's tables */
    uint32_t has_padding : 1;
};

typedef struct {
    const void *indices, *offsets;
    const float *weights;
    char *output;
    int64_t batch, index_count, offset_count;
    int64_t bag_length;   /* the average, and every bag's if there are no offsets */
    int64_t output_pitch; /* bytes */
    struct report_sink errors;
    pumice_type table_type, output_type;
    enum bag_mode mode;
    int32_t table_count;
    bool wide_indices, wide_offsets;
    struct bag_table tables[TABLES_PER_LAUNCH + 1]; /* the one past the last has a first_block */
} bag_args;

/* Runs one block of a launch on the CPU. */
typedef void bag_task(const bag_args *args, int64_t block);

bag_task bag_task_generic, bag_task_avx2, bag_task_avx512;

BAG_INLINE int table_of_block(const bag_args *args, int64_t block)
{
    int first = 0;
    for (int count = args->table_count; count > 1;) {
        int half = count / 2;
        first += args->tables[first + half].first_block <= block ? half : 0;
        count -= half;
    }
    return first;
}

BAG_INLINE int64_t all_blocks(const bag_args *args)
{
    return args->tables[args->table_count].first_block;
}

BAG_INLINE int64_t blocks_of_table(const bag_args *args, int table)
{
    return args->tables[table + 1].first_block - args->tables[table].first_block;
}

BAG_INLINE int64_t read_integer(const void *array, bool wide, int64_t at)
{
    return wide ? ((const int64_t *)array)[at] : ((const int32_t *)array)[at];
}

BAG_INLINE int64_t index_at(const bag_args *args, int64_t position)
{
    return read_integer(args->indices, args->wide_indices, position);
}

BAG_INLINE int64_t offset_at(const bag_args *args, int64_t bag)
{
    if (!args->offsets)
        return bag * args->bag_length;
    if (bag == args->offset_count)
        return args->index_count;
    return read_integer(args->offsets, args->wide_offsets, bag);
}

struct positions {
    int64_t begin, end;
};

BAG_INLINE bool is_bag(struct positions bag, int64_t index_count)
{
    return (uint64_t)bag.begin <= (uint64_t)bag.end && (uint64_t)bag.end <= (uint64_t)index_count;
}

/* The positions of `count` of a table's bags. If an offset is bad there are none, and a caller
 * that `reports` does so. */
BAG_INLINE struct positions find_bags(const bag_args *args, const struct bag_table *table,
                                      int64_t bag, int64_t count, bool reports)
{
    int64_t first = table->number * args->batch + bag;
    int64_t begin = offset_at(args, first), end = offset_at(args, first + count);
    if (is_bag((struct positions){begin, end}, args->index_count))
        return (struct positions){begin, end};
    bool begin_is_bad = begin < 0 || begin > args->index_count;
    if (reports)
        report(args->errors, REPORT_OFFSET, begin_is_bad ? first : first + count,
               begin_is_bad ? begin : end, args->index_count, table->number);
    return (struct positions){0, 0};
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

/* Reports the first bad index in a range, if there is one. The loops that pool only note that they
 * left something out, and come here afterwards. */
BAG_INLINE void report_bad_index(const bag_args *args, const struct bag_table *table,
                                 struct positions range)
{
    for (int64_t at = range.begin; at < range.end; at++) {
        int64_t index = index_at(args, at);
        if (!is_row(table, index) && !is_padding(table, index)) {
            report(args->errors, REPORT_INDEX, at, index, table->rows, table->number);
            return;
        }
    }
}
