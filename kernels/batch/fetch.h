/* The arguments of the kernels that bring host tables' rows to the device, and take them back. */
#pragma once

#include "kernels/batch/batch.h"
#include "kernels/sort/args.h"

/* In list_missing. A block makes one atomic add for all its positions, and more make that rarer. */
enum { POSITIONS_PER_THREAD = 4 };

/* The location of an entry that stands for no row. */
#define NOWHERE INT64_C(-1)

struct transfer {
    char *host, *device;
    int64_t bytes;
};

typedef struct {
    struct batch batch;
    struct cache_totals *totals; /* NULL without caches */
    struct items missing;        /* a key and a position, for each entry whose row is not cached */
    struct items evicted;        /* a key and a place in `evictions`, for each dirty line taken */
    struct transfer *fetches;    /* one for each run of `missing` */
    struct transfer *evictions;
    int32_t widest_row, access_bytes; /* over all fetched tables */
    uint32_t copying_threads;         /* in a launch of write_back or fetch_runs */
    bool counts_hits;

    /* A prefetch has none of these. */
    char *spare_rows;        /* for rows that get no line: one for each run, of the widest pitch */
    uint32_t *runs_of_items; /* of `missing` */
    int64_t *locations;      /* the address of each position's row */
    struct positions *spans; /* for struct bags */
} fetch_args;

/* For writing back a range of one cache's lines. */
typedef struct {
    fetch_args fetch;
    struct bag_table table;
    struct cache cache;
    int64_t first_line;
    bool empties;
} flush_args;
