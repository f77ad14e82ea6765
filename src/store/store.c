#include "store/store.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "base/random.h"
#include "base/util.h"
#include "ops/embed/fetch.h"
#include "runtime/memory.h"

enum { MOST_TABLES = 4096 };

pumice_status about_stored(const pumice_store *store, int64_t number, pumice_status status)
{
    const struct stored_table *stored = &store->tables[number];
    return WITH_CONTEXT(status, "%s",
                        table_label(stored->is_named ? stored->name : NULL, number).text);
}

static void add_tensor(struct stored_table *stored, struct state_slot slot, struct slot_shape shape)
{
    stored->tensors[stored->tensor_count++] =
        (struct stored_tensor){slot, shape, slot_member(&stored->table, slot),
                               shape.sizes[0] * shape.sizes[1] * pumice_type_bytes(slot.type)};
}

static void add_slot(struct stored_table *stored, struct state_slot slot)
{
    add_tensor(stored, slot, slot_shape(&stored->table, slot));
}

/* A quantized table's columns, as a tensor, are the bytes of a row. */
static void list_tensors(struct stored_table *stored)
{
    const pumice_table *table = &stored->table;
    add_tensor(stored,
               (struct state_slot){NULL, offsetof(pumice_table, data), table->type, PER_ELEMENT},
               (struct slot_shape){2, {table->rows, table->stride}});
    for (int slot = 0; slot < slot_count(table->optimizer); slot++)
        add_slot(stored, slot_of(table->optimizer, slot));
    stored->own_count = stored->tensor_count;
}

static pumice_status name_table(const char *name, int64_t number, struct stored_table *stored)
{
    char plain_name[32];
    snprintf(plain_name, sizeof plain_name, "table%" PRId64, number);
    stored->name = strdup(name ? name : plain_name);
    stored->is_named = name != NULL;
    return stored->name ? PUMICE_OK : OUT_OF_HOST_MEMORY();
}

static pumice_status list_name(pumice_store *store, struct stored_table *stored)
{
    const void *rows = stored->table.data;
    if (!rows)
        return PUMICE_OK;
    TRY(memory_for_kernels(store->device, "data", &rows));
    stored->listed = (struct table_name){
        .rows = rows, .text = stored->is_named ? stored->name : NULL, .pause = &store->pause};
    table_name_add(&stored->listed);
    return PUMICE_OK;
}

static pumice_status read_table(const pumice_store_options *options, int64_t number,
                                struct stored_table *stored)
{
    pumice_store_table given;
    size_t stride = options->tables[0].size;
    TRY(struct_import(&given, sizeof given, (const char *)options->tables + (size_t)number * stride,
                      "pumice_store_table"));
    if (given.size != stride)
        return INVALID("its `size` is %zu, and the first table's %zu", given.size, stride);
    TRY(name_table(given.name, number, stored));
    pumice_table *table = &stored->table;
    *table =
        (pumice_table){.size = sizeof *table,
                       .rows = given.rows,
                       .columns = given.columns,
                       .type = given.type,
                       .quantization = given.quantization,
                       .optimizer = given.quantization ? PUMICE_NO_OPTIMIZER : options->optimizer};
    fill_in_table(table);
    if (!table->quantization)
        TRY(check_float_or_half("type", table->type));
    TRY(check_table_format(table));
    if (given.rows < 0 || !extent_fits(given.rows, table->columns + 8, sizeof(float) * MOST_TABLES))
        return INVALID("it has %" PRId64 " rows of %" PRId64
                       ", and must take from 0 to 2^44 bytes as f32",
                       given.rows, given.columns);
    if ((unsigned)given.placement > PUMICE_PLACE_HOST)
        return INVALID("`placement` is %d, which is not a pumice_placement", given.placement);
    if (given.cache_rows < 0)
        return INVALID("`cache_rows` is %" PRId64, given.cache_rows);
    if (given.cache_rows && given.rows > MOST_CACHED_ROWS)
        return INVALID("it has %" PRId64 " rows, and one with a cache must have fewer than 2^32",
                       given.rows);
    list_tensors(stored);
    stored->placement = given.placement;
    stored->cache_rows = MIN(given.cache_rows, given.rows);
    return PUMICE_OK;
}

static pumice_status zero(pumice_queue *queue, void *memory, int64_t bytes)
{
    const uint64_t zeros = 0;
    return bytes ? pumice_fill(queue, memory, (uint64_t)bytes, &zeros, bytes % 8 ? 1 : 8)
                 : PUMICE_OK;
}

static pumice_status empty_cache(pumice_queue *queue, const struct cache *cache)
{
    return zero(queue, cache->sets, cache->set_count * (int64_t)sizeof *cache->sets);
}

pumice_status store_reset(pumice_queue *queue, const pumice_store *store, int64_t number,
                          const struct stored_tensor *tensor)
{
    if (tensor->slot.offset != RANDOM_STATE_SLOT.offset)
        return zero(queue, *tensor->memory, tensor->bytes);
    struct random random = {store->seed};
    random.state = random_bits(&random) + (uint64_t)number;
    uint64_t state = random_bits(&random);
    return pumice_fill(queue, *tensor->memory, sizeof state, &state, sizeof state);
}

static pumice_status give_random_states(pumice_store *store)
{
    TRY(pumice_alloc(store->device, PUMICE_MEMORY_DEVICE, (uint64_t)store->count * sizeof(uint64_t),
                     (void **)&store->random_states));
    for (int64_t number = 0; number < store->count; number++)
        if (is_half(store->tables[number].table.type)) {
            store->tables[number].table.random_state = &store->random_states[number];
            add_slot(&store->tables[number], RANDOM_STATE_SLOT);
        }
    return PUMICE_OK;
}

static pumice_status fill_store(pumice_queue *queue, const pumice_store_options *options,
                                pumice_store *store)
{
    for (int64_t number = 0; number < store->count; number++)
        TRY(about_stored(store, number, read_table(options, number, &store->tables[number])));
    TRY(checkpoint_check_names(store));
    if (options->optimizer && !options->round_to_nearest)
        TRY(give_random_states(store));
    TRY(pumice_alloc(store->device, PUMICE_MEMORY_DEVICE, sizeof(struct cache_totals),
                     (void **)&store->caches.totals));
    TRY(store_place(store, options->device_bytes));

    TRY(zero(queue, store->caches.totals, sizeof(struct cache_totals)));
    for (int64_t number = 0; number < store->count; number++) {
        struct stored_table *stored = &store->tables[number];
        TRY(list_name(store, stored));
        TRY(empty_cache(queue, &stored->cache.cache));
        for (int i = 0; i < stored->tensor_count; i++)
            TRY(store_reset(queue, store, number, &stored->tensors[i]));
    }
    return PUMICE_OK;
}

pumice_status pumice_store_create(pumice_queue *queue, const pumice_store_options *given,
                                  pumice_store **store)
{
    REQUIRE(queue);
    REQUIRE(store);
    pumice_store_options options;
    TRY(struct_import(&options, sizeof options, given, "pumice_store_options"));
    REQUIRE(options.tables);
    if (options.table_count < 1 || options.table_count > MOST_TABLES)
        return INVALID("`table_count` is %" PRId64 ": it must be from 1 to %d", options.table_count,
                       MOST_TABLES);
    TRY(check_optimizer(options.optimizer));
    TRY(pumice_device_supported(queue->device));
    TRY(queue_lock(queue));
    TRY(queue_unlock(queue, queue_refuse_capture(queue, "creating a store")));

    pumice_store *made =
        calloc(1, sizeof *made + (size_t)options.table_count * sizeof *made->tables);
    if (!made)
        return OUT_OF_HOST_MEMORY();
    made->device = queue->device;
    made->optimizer = options.optimizer;
    made->seed = options.seed;
    made->count = options.table_count;
    made->caches =
        (struct cache_group){queue->device, .writable = options.optimizer != PUMICE_NO_OPTIMIZER};

    struct outcome outcome = {0};
    outcome_note(&outcome, fill_store(queue, &options, made));
    outcome_note(&outcome, store_drain(queue, made));
    if (outcome.status == PUMICE_OK)
        *store = made;
    else
        pumice_store_destroy(made);
    return outcome_return(&outcome);
}

void store_free_tensors(const pumice_store *store, struct stored_table *stored,
                        struct outcome *outcome)
{
    for (int i = 0; i < stored->own_count; i++) {
        outcome_note(outcome, pumice_free(store->device, *stored->tensors[i].memory));
        *stored->tensors[i].memory = NULL;
    }
}

pumice_status pumice_store_destroy(pumice_store *store)
{
    if (!store)
        return PUMICE_OK;
    struct outcome outcome = {0};
    for (struct stored_table *stored = store->tables; stored < store->tables + store->count;
         stored++) {
        table_name_remove(&stored->listed);
        store_free_tensors(store, stored, &outcome);
        outcome_note(&outcome, pumice_free(store->device, stored->cache.cache.lines));
        free(stored->name);
    }
    outcome_note(&outcome, pumice_free(store->device, store->random_states));
    outcome_note(&outcome, pumice_free(store->device, store->caches.totals));
    free(store);
    return outcome_return(&outcome);
}

static pumice_status check_number(const pumice_store *store, int64_t number)
{
    REQUIRE(store);
    if (number < 0 || number >= store->count)
        return INVALID("there is no table %" PRId64 ": the store has %" PRId64, number,
                       store->count);
    return PUMICE_OK;
}

pumice_status pumice_store_get(const pumice_store *store, int64_t number, pumice_table *table)
{
    TRY(check_number(store, number));
    return struct_export(table, &store->tables[number].table, sizeof *table, "pumice_table");
}

static pumice_status check_queue(const pumice_queue *queue, const pumice_store *store)
{
    REQUIRE(queue);
    REQUIRE(store);
    if (queue->device != store->device)
        return INVALID("the store is on %s, and the queue on %s", store->device->name,
                       queue->device->name);
    return PUMICE_OK;
}

pumice_status store_drain(pumice_queue *queue, pumice_store *store)
{
    TRY(check_queue(queue, store));
    TRY(order_begin(&store->caches.order, queue));
    mutex_unlock(&store->caches.order.lock);
    return queue_unlock(queue, queue_drain(queue));
}

static pumice_status flush_caches(pumice_queue *queue, pumice_store *store, bool empties)
{
    TRY(check_queue(queue, store));
    TRY(order_begin(&store->caches.order, queue));
    pumice_status status = PUMICE_OK;
    for (int64_t number = 0; number < store->count && status == PUMICE_OK; number++)
        if (store->tables[number].table.cache)
            status = flush_cache(queue, store->tables[number].table.cache, empties);
    return order_end(&store->caches.order, queue, status);
}

pumice_status pumice_store_flush(pumice_queue *queue, pumice_store *store)
{
    return flush_caches(queue, store, false);
}

pumice_status pumice_store_evict(pumice_queue *queue, pumice_store *store)
{
    return flush_caches(queue, store, true);
}

pumice_status pumice_store_invalidate(pumice_queue *queue, pumice_store *store, int64_t number)
{
    TRY(check_queue(queue, store));
    TRY(check_number(store, number));
    const struct cache *cache = &store->tables[number].cache.cache;
    if (!cache->sets)
        return PUMICE_OK;
    TRY(order_begin(&store->caches.order, queue));
    return order_end(&store->caches.order, queue,
                     store->device->ops->clear(store->device->chip, queue->stream, cache->sets,
                                               cache->set_count * sizeof *cache->sets));
}

pumice_status pumice_store_read_counters(pumice_queue *queue, pumice_store *store,
                                         pumice_store_counters *counters)
{
    TRY(store_drain(queue, store));
    struct cache_totals totals;
    TRY(pumice_copy(queue, &totals, store->caches.totals, sizeof totals));
    pumice_store_counters ours = store->sizes;
    ours.hits = (int64_t)totals.hits;
    ours.misses = (int64_t)totals.misses;
    ours.filled = (int64_t)totals.filled;
    ours.written = (int64_t)totals.written;
    return struct_export(counters, &ours, sizeof ours, "pumice_store_counters");
}
