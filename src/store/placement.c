/* Where a store's tables go. The budget of device memory is spent in this order:
 *
 *     1. what the caller insists on: tables placed on the device, and caches of a given size
 *     2. other tables, smallest first, as those get the most lookups for each byte
 *     3. the row-wise state of host tables, whose single words would cross the link badly
 *     4. caches for the tables that did not fit, in proportion to their sizes */
#include <inttypes.h>
#include <stdlib.h>

#include "base/util.h"
#include "store/store.h"

struct placer {
    pumice_store *store;
    int64_t left; /* of the budget */
    bool has_caches;
};

static int64_t whole_bytes(const struct stored_table *stored)
{
    int64_t bytes = 0;
    for (int i = 0; i < stored->own_count; i++)
        bytes += stored->tensors[i].bytes;
    return bytes;
}

static int64_t cache_bytes(const struct stored_table *stored, int64_t rows)
{
    return round_up(rows, WAYS) * cache_bytes_per_row(table_row_bytes(&stored->table));
}

static int64_t asked_cache_bytes(const struct placer *placer, const struct stored_table *stored)
{
    return placer->has_caches ? cache_bytes(stored, stored->cache_rows) : 0;
}

static pumice_status allocate(const struct placer *placer, bool on_host, int64_t bytes,
                              void **memory)
{
    pumice_store *store = placer->store;
    TRY(pumice_alloc(store->device, on_host ? PUMICE_MEMORY_UNIFIED : PUMICE_MEMORY_DEVICE,
                     (uint64_t)bytes, memory));
    *(on_host ? &store->sizes.host_bytes : &store->sizes.device_bytes) += bytes;
    return PUMICE_OK;
}

/* Both the table and its state, or neither. */
static pumice_status put_on_device(const struct placer *placer, struct stored_table *stored)
{
    pumice_store_counters before = placer->store->sizes;
    struct outcome outcome = {0};
    for (int i = 0; i < stored->own_count && outcome.status == PUMICE_OK; i++)
        outcome_note(&outcome,
                     allocate(placer, false, stored->tensors[i].bytes, stored->tensors[i].memory));
    if (outcome.status != PUMICE_OK) {
        store_free_tensors(placer->store, stored, &outcome);
        placer->store->sizes = before;
    }
    return outcome_return(&outcome);
}

/* A card that turns out to be full ends the budget. */
static pumice_status unless_full(struct placer *placer, pumice_status status)
{
    if (status != PUMICE_NO_MEMORY)
        return status;
    placer->left = 0;
    return PUMICE_OK;
}

static pumice_status try_device(struct placer *placer, struct stored_table *stored)
{
    int64_t more = whole_bytes(stored) - asked_cache_bytes(placer, stored);
    stored->on_host = true;
    if (more > placer->left)
        return PUMICE_OK;
    placer->left -= more;
    pumice_status status = put_on_device(placer, stored);
    stored->on_host = status != PUMICE_OK;
    return unless_full(placer, status);
}

static int by_size(const void *left, const void *right)
{
    const struct stored_table *a = *(struct stored_table *const *)left,
                              *b = *(struct stored_table *const *)right;
    int64_t difference = whole_bytes(a) != whole_bytes(b) ? whole_bytes(a) - whole_bytes(b) : a - b;
    return (difference > 0) - (difference < 0);
}

static pumice_status fill_device(struct placer *placer)
{
    pumice_store *store = placer->store;
    struct stored_table **order = calloc((uint32_t)store->count, sizeof(struct stored_table *));
    if (!order)
        return OUT_OF_HOST_MEMORY();
    for (int64_t i = 0; i < store->count; i++)
        order[i] = &store->tables[i];
    qsort(order, (size_t)store->count, sizeof(struct stored_table *), by_size);
    pumice_status status = PUMICE_OK;
    for (int64_t i = 0; i < store->count && status == PUMICE_OK; i++)
        if (order[i]->placement == PUMICE_PLACE_AUTO)
            status = about_stored(store, order[i] - store->tables, try_device(placer, order[i]));
    free(order);
    return status;
}

static pumice_status put_on_host(struct placer *placer, struct stored_table *stored)
{
    placer->store->sizes.host_tables++;
    for (struct stored_tensor *tensor = stored->tensors;
         tensor < stored->tensors + stored->own_count; tensor++) {
        if (tensor->slot.extent != PER_ELEMENT && tensor->bytes <= placer->left) {
            placer->left -= tensor->bytes;
            TRY(unless_full(placer, allocate(placer, false, tensor->bytes, tensor->memory)));
        }
        tensor->on_host = !*tensor->memory;
        if (tensor->on_host)
            TRY(allocate(placer, true, tensor->bytes, tensor->memory));
    }
    return PUMICE_OK;
}

/* One allocation holds the lines, and then the sets. */
static pumice_status add_cache(const struct placer *placer, struct stored_table *stored,
                               int64_t rows)
{
    if (!rows)
        return PUMICE_OK;
    struct cache cache = {.set_count = (uint32_t)divide_up(rows, WAYS),
                          .row_bytes = (int32_t)table_row_bytes(&stored->table)};
    char *memory;
    TRY(allocate(placer, false, cache_bytes(stored, rows), (void **)&memory));
    cache.lines = memory;
    cache.sets = (struct cache_set *)(memory + round_up(rows, WAYS) * line_pitch(cache.row_bytes));
    stored->cache = (pumice_cache){&placer->store->caches, cache, stored->table};
    stored->table.cache = &stored->cache;
    placer->store->sizes.cache_rows += round_up(rows, WAYS);
    return PUMICE_OK;
}

static bool takes_share(const struct stored_table *stored)
{
    return stored->on_host && stored->placement == PUMICE_PLACE_AUTO && !stored->cache_rows &&
           stored->table.rows <= MOST_CACHED_ROWS;
}

static pumice_status add_caches(struct placer *placer)
{
    pumice_store *store = placer->store;
    double wanted = 0;
    for (struct stored_table *stored = store->tables; stored < store->tables + store->count;
         stored++) {
        wanted += takes_share(stored) ? (double)cache_bytes(stored, stored->table.rows) : 0;
        if (stored->on_host)
            TRY(about_stored(store, stored - store->tables,
                             add_cache(placer, stored, stored->cache_rows)));
    }
    double fraction = MIN(1, (double)placer->left / MAX(wanted, 1));
    for (struct stored_table *stored = store->tables; stored < store->tables + store->count;
         stored++)
        if (takes_share(stored) && placer->left > 0)
            TRY(unless_full(
                placer, add_cache(placer, stored,
                                  (int64_t)(fraction * (double)stored->table.rows) / WAYS * WAYS)));
    return PUMICE_OK;
}

pumice_status store_place(pumice_store *store, uint64_t budget)
{
    const struct chip *chip = store->device->chip;
    bool two_memories = device_runs_kernels(store->device);
    struct placer placer = {store,
                            (int64_t)MIN(budget ? budget : chip->memory_bytes / 4 * 3, INT64_MAX),
                            two_memories && (chip->emulated || !chip->integrated)};
    int64_t insisted = 0;
    for (struct stored_table *stored = store->tables; stored < store->tables + store->count;
         stored++) {
        stored->placement = two_memories ? stored->placement : PUMICE_PLACE_DEVICE;
        stored->on_host = stored->placement == PUMICE_PLACE_HOST;
        insisted += stored->placement == PUMICE_PLACE_DEVICE ? whole_bytes(stored)
                                                             : asked_cache_bytes(&placer, stored);
    }
    if (two_memories && budget && insisted > placer.left)
        return FAILURE(PUMICE_NO_MEMORY,
                       "the tables placed on the device and the caches asked for take %" PRId64
                       " bytes, and `device_bytes` is %" PRIu64,
                       insisted, budget);
    placer.left = MAX(0, placer.left - insisted);

    for (int64_t i = 0; i < store->count; i++)
        if (store->tables[i].placement == PUMICE_PLACE_DEVICE)
            TRY(about_stored(store, i, put_on_device(&placer, &store->tables[i])));
    TRY(fill_device(&placer));
    for (int64_t i = 0; i < store->count; i++)
        if (store->tables[i].on_host)
            TRY(about_stored(store, i, put_on_host(&placer, &store->tables[i])));
    return placer.has_caches ? add_caches(&placer) : PUMICE_OK;
}
