/* The arguments of the kernels that pool. */
#pragma once

#include "kernels/embed/bags.h"
#include "kernels/embed/codes.h"

/* The tables travel in the launch's arguments, which have room for about this many. So a call needs
 * no copy and no workspace, and a captured graph owns its tables' descriptions. */
enum { TABLES_PER_LAUNCH = 64 };

typedef struct {
    struct bags bags;
    char *output;
    int64_t output_pitch; /* bytes */
    pumice_type table_type, output_type;
    pumice_quantization quantization;
    int32_t table_count;
    struct bag_table tables[TABLES_PER_LAUNCH + 1]; /* the one past the last has a first_block */
} bag_args;

_Static_assert(sizeof(bag_args) <= MOST_ARGUMENT_BYTES, "the tables fit in a launch's arguments");

/* Each table has a range of the launch's blocks. This finds a block's, by binary search. */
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
