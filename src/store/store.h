/* A store's tables, as its files see them. */
#pragma once

#include "ops/embed/cache.h"
#include "ops/embed/table.h"
#include "pumice/detail/optimizer_table.h"
#include "pumice/store.h"
#include "runtime/table_names.h"

/* A table's values, or a slot of its state. */
struct stored_tensor {
    struct state_slot slot; /* that of the values has no name */
    struct slot_shape shape;
    void **memory; /* a member of the table */
    int64_t bytes;
    bool on_host;
};

struct stored_table {
    pumice_table table; /* as it is handed out */
    char *name;
    bool is_named;            /* by the caller, and so messages use the name */
    struct table_name listed; /* for those of lookups */
    pumice_placement placement;
    int64_t cache_rows; /* asked for */
    bool on_host;
    pumice_cache cache;

    /* The values, the optimizer's slots, and then the random state if there is one. Each of the
     * first `own_count` is an allocation; all the tables' random states share one. */
    struct stored_tensor tensors[1 + MOST_SLOTS + 1];
    int tensor_count, own_count;
};

struct pumice_store {
    pumice_device *device;
    pumice_optimizer optimizer;
    uint64_t seed;
    uint64_t *random_states; /* one for each table, or NULL */
    struct cache_group caches;
    struct mutex pause; /* of updates, during a save or a load */
    pumice_store_counters sizes;
    int64_t count;
    struct stored_table tables[];
};

/* Passes a status on, naming the table if it is a failure. */
pumice_status about_stored(const pumice_store *store, int64_t number, pumice_status status);

/* Decides where everything goes, and allocates it. What it got before a failure is in the store. */
pumice_status store_place(pumice_store *store, uint64_t budget);

/* Frees the tensors that are a table's own, noting any failure. */
void store_free_tensors(const pumice_store *store, struct stored_table *stored,
                        struct outcome *outcome);

/* Enqueues the setting of one of a table's tensors to what it starts as. */
pumice_status store_reset(pumice_queue *queue, const pumice_store *store, int64_t number,
                          const struct stored_tensor *tensor);

/* Checks that the queue is of the store's device. Then it waits for the queue, and for the last use
 * of the caches, leaving the error record alone. */
pumice_status store_drain(pumice_queue *queue, pumice_store *store);

/* Checks that the tables' names can stand in a checkpoint. */
pumice_status checkpoint_check_names(const pumice_store *store);
