/* What the forward and backward passes both do: choose a kernel, and find out about the tables. */
#include <inttypes.h>
#include <string.h>

#include "base/util.h"
#include "kernels/train/args.h"
#include "ops/embed/cache.h"
#include "ops/embed/embed.h"
#include "runtime/memory.h"

/* Fewer bytes than this are read from the host in place sooner than they are sorted. */
#define LEAST_STAGED_BYTES MIB

static const struct embed_kernel kernels[] = {
    {{"portable", "a thread for each vector of each bag, with several rows in flight", ON_GPU}},
    {{"staged", "fetches each row once, in the order of addresses, and then pools as portable does",
      ON_GPU},
     .stages_all = true},
#if defined(__x86_64__)
    {{"avx512", "threaded AVX-512 with prefetch", ON_CPU, ISA_AVX512},
     bag_task_avx512,
     &train_loops_avx512},
    {{"avx2", "threaded AVX2 and F16C with prefetch", ON_CPU, ISA_AVX2},
     bag_task_avx2,
     &train_loops_avx2},
#endif
    {{"generic", "threaded, with prefetch, for any processor", ON_CPU},
     bag_task_generic,
     &train_loops_generic},
    {{"reference", "the plain loop that specifies the operation", ON_CPU}, bag_task_reference},
};

const char *pumice_embed_kernel(const pumice_device *device, int index)
{
    const struct kernel_info *info = kernel_present(KERNEL_LIST(kernels), device, index);
    return info ? info->name : NULL;
}

static pumice_status note_cache(struct lookup *lookup, const pumice_table *table)
{
    TRY(cache_check(table, lookup->launcher.queue->device));
    if (lookup->caches && lookup->caches != table->cache->group)
        return INVALID(
            "its cache is of another store than an earlier table's: make a call for each");
    lookup->caches = table->cache->group;
    return PUMICE_OK;
}

/* The array of tables is left alone, being large. */
pumice_status lookup_start(pumice_queue *queue, struct lookup *lookup)
{
    const pumice_embed_params params = lookup->params;
    memset(lookup, 0, offsetof(struct lookup, tables));
    lookup->launcher.queue = queue;
    lookup->params = params;
    lookup->widest_access = 16;

    TRY(pumice_device_supported(queue->device));
    const void *kernel = kernel_present(KERNEL_LIST(kernels), queue->device, 0);
    if (params.kernel)
        TRY(kernel_named(KERNEL_LIST(kernels), queue->device, params.kernel, &kernel));
    lookup->kernel = kernel;
    for (int64_t number = 0; number < params.table_count; number++) {
        pumice_table table = embed_table(&params, number);
        if (table.cache)
            TRY(about_table(number, note_cache(lookup, &table)));
    }
    return PUMICE_OK;
}

pumice_status lookup_find_bags(struct lookup *lookup)
{
    const pumice_embed_params *params = &lookup->params;
    struct bags *bags = &lookup->bags;
    *bags = (struct bags){
        .indices = params->indices,
        .offsets = params->offsets,
        .weights = params->weights,
        .batch = params->batch,
        .index_count = params->index_count,
        .offset_count = params->offset_count,
        .bag_length = params->index_count / MAX(1, params->table_count * params->batch),
        .errors = lookup->launcher.queue->errors->sink,
        .mode = (enum bag_mode)params->pooling,
        .wide_indices = params->index_type == PUMICE_I64,
        .wide_offsets = params->offset_type == PUMICE_I64,
    };
    pumice_device *device = lookup->launcher.queue->device;
    TRY(memory_unless_empty(device, "indices", bags->index_count, &bags->indices));
    TRY(memory_unless_empty(device, "offsets", bags->offset_count, &bags->offsets));
    return memory_unless_empty(device, "weights", bags->index_count, (const void **)&bags->weights);
}

/* ---- Windows ---- */

static pumice_status place_table(const struct lookup *lookup, const pumice_table *table,
                                 bool strict, struct placed_table *placed)
{
    pumice_device *device = lookup->launcher.queue->device;
    *placed = (struct placed_table){.data = table->rows ? table->data : NULL};
    pumice_status status =
        memory_locate(device, "data", (const void **)&placed->data, &placed->on_host);
    placed->on_host &= !device->chip->integrated;
    return strict ? status : PUMICE_OK;
}

pumice_status lookup_next_window(struct lookup *lookup, bool strict)
{
    const pumice_embed_params *params = &lookup->params;
    for (int i = 0; i < lookup->count && params->pooling != PUMICE_POOL_NONE; i++)
        lookup->first_column += embed_table(params, lookup->first + i).columns;
    lookup->first += lookup->count;
    lookup->count = (int)MIN(MOST_FEATURES, params->table_count - lookup->first);

    double host_bytes = 0, entries = (double)params->index_count / (double)params->table_count;
    for (int i = 0; i < lookup->count; i++) {
        pumice_table table = embed_table(params, lookup->first + i);
        struct placed_table *placed = &lookup->tables[i];
        TRY(about_table(lookup->first + i, place_table(lookup, &table, strict, placed)));
        placed->staged = table.cache || lookup->kernel->stages_all;
        host_bytes += placed->on_host ? entries * (double)table_row_bytes(&table) : 0;
    }
    bool worthwhile = !params->kernel && host_bytes >= LEAST_STAGED_BYTES;
    lookup->stages = false;
    for (int i = 0; i < lookup->count; i++) {
        lookup->tables[i].staged |= lookup->tables[i].on_host && worthwhile;
        lookup->stages |= lookup->tables[i].staged;
    }
    return PUMICE_OK;
}

static bool same_rows(const pumice_table *a, const pumice_table *b)
{
    return a->rows == b->rows && table_pitch(a) == table_pitch(b) &&
           table_row_bytes(a) == table_row_bytes(b) && a->cache == b->cache;
}

static int owner_of(const struct lookup *lookup, int i, const pumice_table *table)
{
    for (int earlier = 0; earlier < i; earlier++) {
        if (lookup->tables[earlier].data != lookup->tables[i].data)
            continue;
        pumice_table other = embed_table(&lookup->params, lookup->first + earlier);
        if (same_rows(table, &other))
            return earlier;
    }
    return i;
}

bool lookup_number_rows(struct lookup *lookup, int64_t entries, bool all)
{
    lookup->keys = 0;
    for (int i = 0; i < lookup->count && lookup->keys <= LARGEST_ARRAY; i++) {
        pumice_table table = embed_table(&lookup->params, lookup->first + i);
        struct placed_table *placed = &lookup->tables[i];
        bool numbered = all || placed->staged;
        placed->owner = numbered ? owner_of(lookup, i, &table) : i;
        placed->first_key =
            placed->owner == i ? lookup->keys : lookup->tables[placed->owner].first_key;
        lookup->keys += numbered && placed->owner == i ? table.rows : 0;
    }
    return lookup->keys <= LARGEST_ARRAY && sort_fits(entries, lookup->keys) &&
           lookup->params.batch * lookup->count <= INT32_MAX;
}

struct bag_table lookup_bag_table(const struct lookup *lookup, const pumice_table *table, int i,
                                  int64_t *column)
{
    struct bag_table described = {
        .data = lookup->tables[i].data ? lookup->tables[i].data
                                       : (char *)lookup, /* no rows, so never read */
        .rows = table->rows,
        .row_pitch = table_pitch(table),
        .padding_index = table->padding_index,
        .output_column = *column,
        .columns = (int32_t)table->columns,
        .number = (uint32_t)(lookup->first + i) & INT32_MAX,
        .has_padding = table->has_padding,
    };
    *column += lookup->params.pooling == PUMICE_POOL_NONE ? 0 : table->columns;
    return described;
}

/* ---- Describing a batch ---- */

struct batch batch_lay_out(const struct lookup *lookup, struct bump_allocator *allocator)
{
    struct batch batch = {lookup->bags, .feature_count = lookup->count};
    batch.tally = bump_allocate(allocator, 1, sizeof *batch.tally);
    batch.features = bump_allocate(allocator, lookup->count, sizeof *batch.features);
    batch.facts = bump_allocate(allocator, lookup->count, sizeof *batch.facts);
    return batch;
}

static void describe_on_cpu(const void *arguments)
{
    const describe_args *args = arguments;
    if (args->first == 0)
        open_tally(args);
    for (int i = 0; i < args->count; i++) {
        args->batch.features[args->first + i] = args->features[i];
        find_facts(&args->batch, args->first + i);
    }
}

static pumice_status describe_feature(const struct lookup *lookup, int i, bool training,
                                      int64_t *column, struct feature *feature)
{
    pumice_table table = embed_table(&lookup->params, lookup->first + i);
    *feature = (struct feature){
        .table = lookup_bag_table(lookup, &table, i, column),
        .cache = table.cache ? table.cache->cache
                             : (struct cache){.row_bytes = (int32_t)table_row_bytes(&table)},
        .optimizer_state = training ? table.optimizer_state : NULL,
        .random_state = training ? table.random_state : NULL,
        .owner = lookup->tables[i].owner,
        .type = (uint8_t)table.type,
        .staged = lookup->tables[i].staged,
    };
    feature->table.first_key = lookup->tables[i].first_key;
    pumice_device *device = lookup->launcher.queue->device;
    TRY(memory_unless_empty(device, "optimizer_state", table.rows,
                            (const void **)&feature->optimizer_state));
    return memory_for_kernels(device, "random_state", (const void **)&feature->random_state);
}

pumice_status batch_describe(const struct lookup *lookup, const struct batch *batch, bool training,
                             const int64_t *sparse_count)
{
    const struct launcher *launcher = &lookup->launcher;
    describe_args args = {*batch, lookup->caches ? lookup->caches->totals : NULL, sparse_count};
    for (int64_t column = lookup->first_column; args.first < lookup->count;
         args.first += args.count) {
        args.count = MIN(FEATURES_PER_LAUNCH, lookup->count - args.first);
        for (int i = 0; i < args.count; i++)
            TRY(about_table(
                lookup->first + args.first + i,
                describe_feature(lookup, args.first + i, training, &column, &args.features[i])));
        if (!lookup->kernel->task)
            TRY(launch_threads(launcher, VARIANT(FAMILY_DESCRIBE), "describe", 1, &args,
                               sizeof args));
        else if (!launcher->dry_run)
            TRY(queue_run(launcher->queue, "describe", describe_on_cpu, &args, sizeof args));
    }
    return PUMICE_OK;
}

pumice_status lookup_lock(const struct lookup *lookup)
{
    pumice_queue *queue = lookup->launcher.queue;
    return lookup->caches ? order_begin(&lookup->caches->order, queue) : queue_lock(queue);
}

pumice_status lookup_unlock(const struct lookup *lookup, pumice_status status)
{
    pumice_queue *queue = lookup->launcher.queue;
    return lookup->caches ? order_end(&lookup->caches->order, queue, status)
                          : queue_unlock(queue, status);
}
