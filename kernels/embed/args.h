/* The arguments of the GPU kernels that pool, and how they divide the work. pool.c and direct.c
 * have the methods. */
#pragma once

#include "kernels/divisor.h"
#include "kernels/embed/bags.h"
#include "kernels/embed/codes.h"

enum {
    POOL_THREADS = 256,
    GROUP_LANES = 8,      /* they share a strip of a bag, and each reads one index of a round */
    MOST_LONG_VALUES = 4, /* so that a strip of a long bag has a column for each of 32 lanes */
    SCANNED_PER_THREAD = 4,
    MOST_WEIGHED_TABLES = 32,
};

/* A table, as one launch divides it. */
struct launch_table {
    struct bag_table bag;
    uint64_t first_share;    /* it has `blocks_per_share` blocks for each of its shares */
    uint32_t values;         /* the columns that a lane takes: 1, 2, 4 or 8 */
    uint32_t aligned_output; /* a lane's columns of the output are whole accesses too */
};

/* A launch's arguments have room for about this many. */
enum { TABLES_IN_ARGUMENTS = 47 };

/* The first or the last blocks of a launch look for long bags. */
struct long_bags {
    uint32_t least_length; /* UINT32_MAX if there are no such blocks */
    uint32_t scanners;     /* each looks at its own part of the bags */
    uint32_t copies;       /* of each scanner, which share its bags' strips */
    uint32_t chunk_bits;   /* a part is made of chunks of neighbouring bags */
    uint32_t first_block;
};

typedef struct {
    struct bags bags;
    char *output;
    pumice_type output_type;
    pumice_quantization quantization;
    struct long_bags long_bags;
    uint32_t most_bags; /* of any table */
    /* What the tables' `first_bag` and `bag_count` are multiplied by. Where all have the same batch
     * it is that, so their descriptions are the same for a batch of any size. */
    uint32_t bag_unit;
    uint32_t blocks_per_share;
    uint32_t tile_positions; /* without pooling: those of a block */
    uint32_t table_count;
    bool weighs_tables;       /* the device divides the blocks among the tables, by their lookups */
    bool checks_first_offset; /* which must be 0 */
    bool runs_beside;         /* a launch of direct.c that came before it; it then has no tiles */
    /* The tables are in device memory or, if that is NULL, here. After the last comes one that has
     * only a first share. */
    const struct launch_table *stored;
    struct launch_table tables[TABLES_IN_ARGUMENTS + 1];
} bag_args;

_Static_assert(sizeof(bag_args) <= MOST_ARGUMENT_BYTES, "the tables fit in a launch's arguments");

BAG_INLINE uint32_t strips_of(int32_t columns, uint32_t values)
{
    return ((uint32_t)columns - 1) / (GROUP_LANES * values) + 1;
}

/* ---- Pooling directly ---- */

enum {
    DIRECT_THREADS = 128,
    DIRECT_BYTES = 16, /* of a row, for each lane */
    DIRECT_ROWS = 4,   /* that a lane loads at once; a bag has at least as many lanes */
};

typedef struct {
    struct bags bags; /* with fewer than 2^31 indices */
    char *output;
    pumice_type type, output_type;
    uint32_t batch, row_bytes; /* of every table */
    struct wide_divisor blocks_per_table;
    uint32_t bag_bits;    /* a bag has 2 to this many threads */
    uint32_t group_lanes; /* those of them that are in one wave */
    uint64_t group_mask;  /* a bit for each */
    uint32_t least_long_length;
    bool checks_first_offset;
    bool runs_beside; /* a launch for the long bags that came before it */
    struct bag_table tables[TABLES_IN_ARGUMENTS];
} direct_args;

_Static_assert(sizeof(direct_args) <= MOST_ARGUMENT_BYTES, "the tables fit here too");
