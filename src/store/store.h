/* A store's tables, as its three files see them. */
#pragma once

#include "ops/embed/cache.h"
#include "pumice/store.h"

struct stored_table {
    pumice_table table; /* as it is handed out */
    char *name;
    pumice_placement placement;
    int64_t cache_rows; /* asked for */
    bool on_host, state_on_host;
    pumice_cache cache;
};

struct pumice_store {
    pumice_device *device;
    pumice_optimizer optimizer;
    uint64_t seed;
    uint64_t *random_states; /* one for each table, or NULL */
    struct cache_group caches;
    pumice_store_counters sizes;
    int64_t count;
    struct stored_table tables[];
};

int64_t stored_data_bytes(const struct stored_table *stored);
int64_t stored_state_bytes(const struct stored_table *stored);

/* Decides where everything goes, and allocates it. What it got before a failure is in the store. */
pumice_status store_place(pumice_store *store, uint64_t budget);

/* Enqueues the setting of a table's optimizer state, and of its random state, to where they start.
 */
pumice_status store_reset_optimizer(pumice_queue *queue, const struct stored_table *stored);
pumice_status store_reset_random(pumice_queue *queue, const pumice_store *store, int64_t number);

/* Checks that the queue is of the store's device. */
pumice_status store_check_queue(const pumice_queue *queue, const pumice_store *store);

/* Waits for the queue, and for the last use of the caches, leaving the error record alone. */
pumice_status store_drain(pumice_queue *queue, pumice_store *store);

/* Checks that the tables' names can stand in a checkpoint. */
pumice_status checkpoint_check_names(const pumice_store *store);
