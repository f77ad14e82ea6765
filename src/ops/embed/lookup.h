/* A lookup's arguments, as the forward and the backward pass both need them.
 *
 * Each call goes in three steps. It imports the caller's arguments into a struct lookup, once. From
 * that it makes a plan (plan.h), which holds every decision and is not changed afterwards. Then it
 * locks the queue and executes the plan, which only enqueues. */
#pragma once

#include "kernels/embed/args.h"
#include "kernels/embed/cpu.h"
#include "ops/checks.h"
#include "ops/embed/table.h"

struct embed_kernel {
    struct kernel_info info;
    bag_task *task;                  /* on the CPU */
    const struct train_loops *loops; /* likewise, but for the reference */
    bool fetches_all;                /* tables, wherever they lie */
};

struct lookup_table {
    pumice_table given;   /* with its defaults filled in */
    struct bag_table bag; /* as kernels take it */
    int32_t row_bytes;
    bool on_host; /* across a link from the device */
};

/* Where a table's rows stand among all those that are sorted together. */
struct table_keys {
    int64_t first;
    uint16_t owner; /* the first feature that has this table */
    uint16_t place; /* of the feature, when they are ordered by their owners */
    uint16_t users; /* in an owner: the features that have its table */
};

/* A call with more tables keeps them in its thread's buffer. These take under 7 KiB of stack. */
enum { TABLES_ON_STACK = 32 };

/* It points into itself, and so cannot be copied. */
struct lookup {
    pumice_queue *queue;
    /* With its defaults filled in. `batch` is the greatest feature's, and `pooling` the first's. */
    pumice_embed_params params;
    struct bags bags; /* the same, as kernels take it */
    const struct embed_kernel *kernel;
    struct cache_group *caches; /* or NULL */
    unsigned poolings;          /* a bit for each mode that a feature has */
    int widest_access;          /* bytes; benchmarks lower it */
    struct lookup_table *tables;
    struct table_keys *room_for_keys; /* lent to one plan at a time */

    struct lookup_table tables_on_stack[TABLES_ON_STACK];
    struct table_keys keys_on_stack[TABLES_ON_STACK];
};

/* Copies and checks a caller's parameters, all but the output. Without `has_bags`, only the tables
 * and the kernel count. The driver is not asked anything. */
pumice_status lookup_import(pumice_queue *queue, const pumice_embed_params *given, bool has_bags,
                            struct lookup *lookup);

/* The forward pass's output, or its gradient. The stride is in elements, or 0. */
struct output_array {
    const char *name;
    const void *data;
    pumice_type type;
    int64_t stride;
};

/* Checks that array, and tells each table where its bags lie in it. */
pumice_status lookup_place_outputs(struct lookup *lookup, struct output_array array);

/* Checks the type of either array. `name` is its member's. */
pumice_status check_output_type(const struct lookup *lookup, const char *name, pumice_type type);

/* A step of lookup_import, after the tables': gives each its bags and its pooling. */
pumice_status import_features(struct lookup *lookup);

/* Ends the import: finds out where the tables and the bags lie, and what the device calls those
 * places. An operand that it cannot read is an error, except in a dry run, which reads none. */
pumice_status lookup_locate(struct lookup *lookup, bool dry_run);

/* Lock and unlock the queue, and the caches if there are any. */
pumice_status lookup_lock(const struct lookup *lookup);
pumice_status lookup_unlock(const struct lookup *lookup, pumice_status status);

/* Whether two features have one table. */
static inline bool same_rows(const struct lookup_table *a, const struct lookup_table *b)
{
    return a->bag.data == b->bag.data && a->bag.rows == b->bag.rows &&
           a->bag.row_pitch == b->bag.row_pitch && a->row_bytes == b->row_bytes &&
           a->given.cache == b->given.cache;
}

/* A table's address, pitch and row length, or-ed together for widest_access_for. */
static inline uint64_t row_alignments(const struct lookup_table *table)
{
    return (uintptr_t)table->given.data | (uint64_t)(table->bag.row_pitch | table->row_bytes);
}

/* Such a call has kernels of its own: see f64.h. */
static inline bool is_f64(const struct lookup *lookup)
{
    return lookup->tables[0].given.type == PUMICE_F64;
}

/* Whether all the features have as many bags. */
static inline bool has_one_batch(const struct lookup *lookup)
{
    return lookup->params.batch * lookup->params.table_count == lookup->bags.bag_count;
}

static inline bool has_pooling(const struct lookup *lookup, pumice_pooling pooling)
{
    return lookup->poolings >> pooling & 1;
}

static inline bool takes_weights(const struct lookup *lookup)
{
    return has_pooling(lookup, PUMICE_POOL_SUM) || has_pooling(lookup, PUMICE_POOL_MEAN);
}

static inline bool runs_on_cpu(const struct lookup *lookup)
{
    return lookup->kernel->task != NULL;
}

static inline int64_t output_rows(const pumice_embed_params *params)
{
    return params->pooling == PUMICE_POOL_NONE ? params->index_count : params->batch;
}
