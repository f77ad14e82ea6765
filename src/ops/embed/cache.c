#include "ops/embed/cache.h"

#include "base/util.h"
#include "ops/embed/embed.h"
#include "runtime/memory.h"

/* The lines that are sorted together, which bounds a flush's workspace. */
#define LINES_AT_ONCE (2 * MIB)

pumice_status cache_check(const pumice_table *table, const pumice_device *device)
{
    const pumice_table *own = &table->cache->table;
    if (table->cache->group->device != device)
        return INVALID("its cache is on %s, and the queue on %s", table->cache->group->device->name,
                       device->name);
    if (table->data != own->data || table->rows != own->rows || table->columns != own->columns ||
        table->stride != own->stride || table->type != own->type ||
        table->quantization != own->quantization)
        return INVALID("its cache is of another table: leave it as pumice_store_get gave it");
    return PUMICE_OK;
}

static struct stage lay_out_flush(const pumice_device *device, const pumice_cache *cache,
                                  int64_t lines, struct bump_allocator *allocator)
{
    struct stage stage = {
        .args = {.totals = cache->group->totals, .widest_row = cache->cache.row_bytes}};
    stage_args *args = &stage.args;
    args->batch.tally = bump_allocate(allocator, 1, sizeof(struct tally));
    args->evictions = bump_allocate(allocator, lines, sizeof(struct transfer));
    args->access_bytes = widest_access_for((uint64_t)args->widest_row);
    args->copying_threads =
        stage_copying_threads(device, lines * (args->widest_row / args->access_bytes));
    stage.evicted = sorter_lay_out(device, allocator, lines, cache->table.rows);
    stage.evicted.items.count = TALLY_COUNT(args->batch.tally, evictions);
    return stage;
}

static pumice_status flush_lines(pumice_queue *queue, const pumice_cache *cache, bool empties,
                                 void *workspace)
{
    pumice_device *device = queue->device;
    const struct launcher launcher = {queue};
    flush_args args = {.table = {cache->table.data, .row_pitch = table_pitch(&cache->table)},
                       .cache = cache->cache,
                       .empties = empties};
    TRY(memory_for_kernels(device, "data", (const void **)&args.table.data));
    for (int64_t all = (int64_t)cache->cache.set_count * WAYS; args.first_line < all;
         args.first_line += LINES_AT_ONCE) {
        int64_t lines = MIN(LINES_AT_ONCE, all - args.first_line);
        struct stage stage =
            lay_out_flush(device, cache, lines, &(struct bump_allocator){workspace});
        args.stage = stage.args;
        args.stage.evicted = stage.evicted.items;
        TRY(device->ops->clear(device->chip, queue->stream, stage.args.batch.tally,
                               sizeof(struct tally)));
        TRY(launch_threads(&launcher, VARIANT(FAMILY_STAGE), "list_dirty", lines, &args,
                           sizeof args));
        if (cache->group->writable)
            TRY(stage_write_back(&launcher, &stage));
    }
    return PUMICE_OK;
}

pumice_status cache_flush(pumice_queue *queue, const pumice_cache *cache, bool empties)
{
    if (!cache->group->writable && !empties)
        return PUMICE_OK;
    struct bump_allocator measure = {0};
    lay_out_flush(queue->device, cache, MIN(LINES_AT_ONCE, (int64_t)cache->cache.set_count * WAYS),
                  &measure);
    struct workspace workspace = {0};
    TRY(workspace_begin(queue, &workspace, measure.bytes));
    return workspace_end(queue, &workspace, flush_lines(queue, cache, empties, workspace.memory));
}
