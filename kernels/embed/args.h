/* The arguments of the kernels that pool. */
#pragma once

#include "kernels/embed/bags.h"
#include "kernels/embed/codes.h"

/* The tables travel in the launch's arguments, which have room for about this many. So a call needs
 * no copy and no workspace, and a captured graph owns its tables' descriptions. */
enum { TABLES_PER_LAUNCH = 54 };

typedef struct {
    struct bags bags;
    char *output;
    pumice_type table_type, output_type;
    pumice_quantization quantization;
    int32_t table_count;
    int64_t first_blocks[TABLES_PER_LAUNCH + 1]; /* of each table, and the end */
    struct bag_table tables[TABLES_PER_LAUNCH];
} bag_args;

_Static_assert(sizeof(bag_args) <= MOST_ARGUMENT_BYTES, "the tables fit in a launch's arguments");

/* Each table has a range of the launch's blocks. This finds a block's, by binary search. */
BAG_INLINE int table_of_block(const bag_args *args, int64_t block)
{
    int first = 0;
    for (int count = args->table_count; count > 1;) {
        int half = count / 2;
        first += args->first_blocks[first + half] <= block ? half : 0;
        count -= half;
    }
    return first;
}

BAG_INLINE int64_t all_blocks(const bag_args *args)
{
    return args->first_blocks[args->table_count];
}

BAG_INLINE int64_t blocks_of_table(const bag_args *args, int table)
{
    return args->first_blocks[table + 1] - args->first_blocks[table];
}
