/* An embedding call, on its way from the caller's parameters to kernels. */
#pragma once

#include "kernels/batch/stage.h"
#include "kernels/embed/args.h"
#include "ops/checks.h"
#include "ops/launcher.h"
#include "ops/sort/sort.h"
#include "pumice/embed.h"

/* ---- check.c ---- */

/* Gives a table's type and stride their defaults. */
void fill_in_table(pumice_table *table);

/* Checks a table's type, quantization and columns. */
pumice_status check_table_format(const pumice_table *table);
pumice_status check_optimizer(pumice_optimizer optimizer);

/* Copies and checks a caller's table, and fills in its defaults. */
pumice_status import_table(const void *given, pumice_table *table);

/* Checks a call's tables, and gives the width of an output row. */
pumice_status check_tables(const pumice_embed_params *params, int64_t *width);

/* Checks all but the output, fills in the defaults, and gives the output's width. */
pumice_status check_lookup(pumice_embed_params *params, int64_t *width);
int64_t output_rows(const pumice_embed_params *params);

/* One of the tables of a call that has passed the check, with its defaults filled in. */
pumice_table embed_table(const pumice_embed_params *params, int64_t number);

/* Passes a status on, naming the table if it is a failure. */
pumice_status about_table(int64_t number, pumice_status status);

int64_t table_row_bytes(const pumice_table *table);
int64_t table_pitch(const pumice_table *table);

/* ---- lookup.c ---- */

struct embed_kernel {
    struct kernel_info info;
    bag_task *task;                  /* on the CPU */
    const struct train_loops *loops; /* likewise, but for the reference */
    bool stages_all;
};

struct placed_table {
    char *data;        /* its address on the device */
    int64_t first_key; /* once it is numbered */
    int32_t owner;     /* likewise */
    bool on_host, staged;
};

/* A call works on a window of its tables at a time; the backward pass has only one. */
struct lookup {
    struct launcher launcher;
    pumice_embed_params params;
    const struct embed_kernel *kernel;
    struct cache_group *caches; /* or NULL */
    int widest_access;          /* bytes; benchmarks lower it */
    struct bags bags;

    int64_t first, first_column;
    int count;
    bool stages; /* some of its tables */
    int64_t keys;
    struct placed_table tables[MOST_FEATURES];
};

/* Starts a lookup whose `params` have been checked: finds its kernel and its caches. */
pumice_status lookup_start(pumice_queue *queue, struct lookup *lookup);

/* Fills in `bags`, with the device's addresses. */
pumice_status lookup_find_bags(struct lookup *lookup);

/* Moves on to the next window, and decides which of its tables are staged. With `strict`, a table
 * that the device cannot read is an error. */
pumice_status lookup_next_window(struct lookup *lookup, bool strict);

/* Numbers the rows of the window's tables, or only of the staged ones. It says whether they can be
 * sorted. */
bool lookup_number_rows(struct lookup *lookup, int64_t entries, bool all);

#define TOO_MUCH_TO_SORT(entries, keys)                                                          \
    FAILURE(PUMICE_UNSUPPORTED,                                                                  \
            "%" PRId64 " entries of %" PRId64                                                    \
            " rows are too many to sort: entries and bags must be fewer than 2^31, and entries " \
            "times rows fewer than 2^62",                                                        \
            entries, keys)

/* Describes the window's `i`th table, whose output starts at `*column`, and moves that on. */
struct bag_table lookup_bag_table(const struct lookup *lookup, const pumice_table *table, int i,
                                  int64_t *column);

struct batch batch_lay_out(const struct lookup *lookup, struct bump_allocator *allocator);

/* Enqueues the writing of the window's descriptions, with their state only for `training`. */
pumice_status batch_describe(const struct lookup *lookup, const struct batch *batch, bool training,
                             const int64_t *sparse_count);

/* Lock and unlock the queue, and the caches if there are any. */
pumice_status lookup_lock(const struct lookup *lookup);
pumice_status lookup_unlock(const struct lookup *lookup, pumice_status status);

/* ---- stage.c ---- */

enum stage_purpose { STAGE_TO_POOL, STAGE_TO_TRAIN, STAGE_AHEAD };

struct stage {
    stage_args args;
    struct sorter missing, evicted;
};

struct stage stage_lay_out(const struct lookup *lookup, const struct batch *batch,
                           enum stage_purpose purpose, struct bump_allocator *allocator);

/* Enqueues the fetching of the staged tables' rows, once the batch is described. */
pumice_status stage_rows(const struct lookup *lookup, struct stage *stage);

/* Enqueues the sorting and writing back of the evictions that have been listed. */
pumice_status stage_write_back(const struct launcher *launcher, struct stage *stage);

uint32_t stage_copying_threads(const pumice_device *device, int64_t accesses);

/* ---- pool.c ---- */

/* Enqueues the pooling of the window's tables. `stage` is NULL if none is staged. */
pumice_status pool_tables(const struct lookup *lookup, const struct stage *stage);

/* Appends to a plan's reason how the window's rows are loaded. */
void pool_explain(const struct lookup *lookup, pumice_plan *plan);

/* The specification, as a CPU task. */
bag_task bag_task_reference;

/* ---- embed.c ---- */

/* pumice_embed with narrower loads than the tables allow, to measure what width is worth. */
pumice_status embed_with_accesses(pumice_queue *queue, const pumice_embed_params *params,
                                  int bytes);

/* The widest access, up to 16 bytes, that divides every number in `bits`. */
static inline int widest_access_for(uint64_t bits)
{
    return 1 << __builtin_ctzll(bits | 16);
}

/* The address of a count in a tally, which is at address 0 while a workspace is only measured. */
#define TALLY_COUNT(address, member) \
    ((uint32_t *)((uintptr_t)(address) + offsetof(struct tally, member)))
