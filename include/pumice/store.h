/* A store owns embedding tables, on the device or the host, with their caches and their optimizer's
 * state. It hands them out as pumice_table, for pumice_embed and pumice_embed_backward. */
#ifndef PUMICE_STORE_H
#define PUMICE_STORE_H

#include "pumice/train.h"

/* A set of tables, with their caches and their optimizer's state. */
typedef struct pumice_store pumice_store;

/* On the CPU and on integrated GPUs there is only one memory, and so no cache. */
typedef enum pumice_placement {
    PUMICE_PLACE_AUTO = 0, /* on the device, smallest first, while the budget and the card last */
    PUMICE_PLACE_DEVICE = 1,
    PUMICE_PLACE_HOST = 2,
} pumice_placement;

typedef struct pumice_store_table {
    size_t size;
    const char *name; /* in checkpoints and errors; copied. NULL: "table0", "table1" and so on */
    int64_t rows, columns;
    pumice_type type; /* this and the next are as in pumice_table, but f64 is refused */
    pumice_quantization quantization;
    pumice_placement placement;
    /* The size of its cache, if it lies on the host. With 0, a PUMICE_PLACE_HOST table has no
     * cache, and a PUMICE_PLACE_AUTO table that did not fit gets a share of what is left of the
     * budget. */
    int64_t cache_rows;
} pumice_store_table;

typedef struct pumice_store_options {
    size_t size;
    const pumice_store_table *tables;
    int64_t table_count;
    /* The device memory for tables, state and caches. 0: three quarters of the device's. */
    uint64_t device_bytes;
    pumice_optimizer optimizer; /* whose state is kept; without one, cached tables are read-only */
    bool round_to_nearest;      /* f16 and bf16 tables get no `random_state` */
    uint64_t seed;              /* of those states */
} pumice_store_options;

/* Creates a store on the queue's device, and waits until its tables and state are all zeros. */
PUMICE_API pumice_status pumice_store_create(pumice_queue *queue,
                                             const pumice_store_options *options,
                                             pumice_store **store);

/* Frees the store. All work that uses it must have finished. NULL is ignored. */
PUMICE_API pumice_status pumice_store_destroy(pumice_store *store);

/* Fills in `table` for the store's table of that number. Its rows have no gaps, it has no padding
 * index, and the description is good as long as the store lives. */
PUMICE_API pumice_status pumice_store_get(const pumice_store *store, int64_t number,
                                          pumice_table *table);

/* Updates to cached rows reach the host when the rows are evicted. This call enqueues writing them
 * all back. Use it before reading a cached table's `data`. */
PUMICE_API pumice_status pumice_store_flush(pumice_queue *queue, pumice_store *store);

/* Does the same, and empties the caches. Use it before writing to a cached table's `data`. */
PUMICE_API pumice_status pumice_store_evict(pumice_queue *queue, pumice_store *store);

/* Empties one table's cache, and writes nothing back. Use it after writing to that table's `data`.
 * Updates that were still in the cache are lost. */
PUMICE_API pumice_status pumice_store_invalidate(pumice_queue *queue, pumice_store *store,
                                                 int64_t number);

typedef struct pumice_store_counters {
    size_t size;
    int64_t device_bytes, host_bytes;
    int64_t host_tables, cache_rows;
    int64_t hits, misses;    /* indices that pumice_embed found in a cache, and did not */
    int64_t filled, written; /* rows brought into the caches, and written back */
} pumice_store_counters;

/* Waits for the queue's work, and gives the totals so far. */
PUMICE_API pumice_status pumice_store_read_counters(pumice_queue *queue, pumice_store *store,
                                                    pumice_store_counters *counters);

/* Writes the tables and their state to a safetensors file, with a checksum for each tensor.
 *
 * It first waits for the queue's work, and for updates that other queues have taken. Another
 * thread's pumice_embed_backward then waits for it, so the file shows all the tables at one step.
 * If anything else changes them meanwhile, such as a graph's replay, the save fails.
 *
 * A file at `path` is replaced only if it is a checkpoint and not write-protected, and only once
 * the new one is whole. After PUMICE_FILE_ERROR, `errno` is the system's reason, or 0 if it gave
 * none. */
PUMICE_API pumice_status pumice_store_save(pumice_queue *queue, pumice_store *store,
                                           const char *path);

/* Reads them back, whatever their placement was, and sets `errno` likewise.
 *
 * Any safetensors file will do that has each table, as NAME or NAME.weight, with its shape and
 * type. So will a sharded model's index or folder. A table's state starts afresh if there is none.
 * A file that is damaged, or does not fit the store, is refused before anything changes. */
PUMICE_API pumice_status pumice_store_load(pumice_queue *queue, pumice_store *store,
                                           const char *path);

#endif
