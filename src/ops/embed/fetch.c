#include "ops/embed/fetch.h"

#include "base/util.h"
#include "ops/embed/cache.h"
#include "runtime/memory.h"

enum { BLOCK_THREADS = 256 };

/* The lines that a flush sorts together, which bounds its workspace. */
#define LINES_AT_ONCE (2 * MIB)

/* Sizes the launches that copy up to `rows` rows, whose addresses and lengths are or-ed in
 * `alignments`. A block for every other compute unit is enough to fill the link, and leaves most of
 * the GPU to another queue's work. */
static void size_copies(const pumice_device *device, int64_t rows, uint64_t alignments,
                        fetch_args *args)
{
    args->access_bytes = widest_access_for(alignments);
    int64_t needed = rows * (args->widest_row / args->access_bytes) / BLOCK_THREADS + 1;
    args->copying_threads =
        (uint32_t)(MIN(needed, divide_up(device->chip->compute_units, 2)) * BLOCK_THREADS);
}

static void lay_out_evictions(const pumice_device *device, int64_t lines, int64_t keys,
                              struct bump_allocator *allocator, struct fetch *fetch)
{
    fetch->evicted = sorter_lay_out(device, allocator, lines, keys);
    fetch->evicted.args.items.count = SUMMARY_COUNT(fetch->args.batch.summary, evictions);
    fetch->args.evictions = bump_allocate(allocator, lines, sizeof *fetch->args.evictions);
}

struct fetch fetch_lay_out(const struct batch_plan *plan, const struct batch *batch,
                           enum fetch_purpose purpose, struct bump_allocator *allocator)
{
    const struct lookup *lookup = plan->lookup;
    const pumice_device *device = lookup->queue->device;
    struct fetch fetch = {.args.batch = *batch};
    fetch_args *args = &fetch.args;
    int64_t entries = lookup->params.index_count, runs = 0;
    uint64_t alignments = (uint64_t)lookup->widest_access;
    for (int i = 0; i < plan->count; i++) {
        const struct lookup_table *table = &plan->tables[i];
        if (!is_fetched(plan, i))
            continue;
        args->widest_row = MAX(args->widest_row, table->row_bytes);
        alignments |= row_alignments(table);
        runs = MIN(entries, runs + table->bag.rows);
    }
    size_copies(device, entries, alignments, args);
    args->totals = lookup->caches ? lookup->caches->totals : NULL;
    args->counts_hits = lookup->caches && purpose == FETCH_TO_POOL;

    fetch.missing = sorter_lay_out(device, allocator, entries, plan->keys);
    fetch.missing.args.items.count = SUMMARY_COUNT(batch->summary, listed);
    args->fetches = bump_allocate(allocator, runs, sizeof *args->fetches);
    if (lookup->caches && lookup->caches->writable)
        lay_out_evictions(device, runs, plan->keys, allocator, &fetch);
    if (purpose != FETCH_AHEAD) {
        args->spare_rows = bump_allocate(allocator, runs, (size_t)line_pitch(args->widest_row));
        args->runs_of_items = bump_allocate(allocator, entries, sizeof *args->runs_of_items);
        args->locations = bump_allocate(allocator, entries, sizeof *args->locations);
        args->spans = bump_allocate(allocator, plan->count, sizeof *args->spans);
    }
    return fetch;
}

/* The sorts change which buffers hold the lists. */
static pumice_status launch(const struct launcher *launcher, struct fetch *fetch,
                            const char *kernel, int64_t threads)
{
    fetch->args.missing = fetch->missing.args.items;
    fetch->args.evicted = fetch->evicted.args.items;
    return launch_blocks(launcher, VARIANT(FAMILY_STAGE), kernel, divide_up(threads, BLOCK_THREADS),
                         &fetch->args, sizeof fetch->args);
}

static pumice_status write_back(const struct launcher *launcher, struct fetch *fetch)
{
    TRY(sort_on_gpu(launcher, &fetch->evicted));
    return launch(launcher, fetch, "write_back", fetch->args.copying_threads);
}

pumice_status fetch_rows(const struct launcher *launcher, struct fetch *fetch)
{
    const struct items *missing = &fetch->missing.args.items;
    TRY(launch(launcher, fetch, "list_missing", missing->capacity / POSITIONS_PER_THREAD + 1));
    TRY(sort_on_gpu(launcher, &fetch->missing));
    TRY(count_runs_on_gpu(launcher, missing));
    TRY(launch(launcher, fetch, "place_runs", (int64_t)missing->shares * SORT_THREADS));
    if (fetch->args.evictions)
        TRY(write_back(launcher, fetch));
    return launch(launcher, fetch, "fetch_runs", fetch->args.copying_threads);
}

/* ---- Flushing a cache, which is the writing back alone ---- */

static struct fetch lay_out_flush(const pumice_cache *cache, int64_t lines,
                                  struct bump_allocator *allocator)
{
    const pumice_device *device = cache->group->device;
    struct fetch fetch = {{.totals = cache->group->totals, .widest_row = cache->cache.row_bytes}};
    fetch.args.batch.summary = bump_allocate(allocator, 1, sizeof(struct batch_summary));
    size_copies(device, lines, (uint64_t)cache->cache.row_bytes, &fetch.args);
    lay_out_evictions(device, lines, cache->table.rows, allocator, &fetch);
    return fetch;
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
        struct fetch fetch = lay_out_flush(cache, lines, &(struct bump_allocator){workspace});
        args.fetch = fetch.args;
        args.fetch.evicted = fetch.evicted.args.items;
        TRY(device->ops->clear(device->chip, queue->stream, fetch.args.batch.summary,
                               sizeof(struct batch_summary)));
        TRY(launch_blocks(&launcher, VARIANT(FAMILY_STAGE), "list_dirty",
                          divide_up(lines, BLOCK_THREADS), &args, sizeof args));
        if (cache->group->writable)
            TRY(write_back(&launcher, &fetch));
    }
    return PUMICE_OK;
}

pumice_status flush_cache(pumice_queue *queue, const pumice_cache *cache, bool empties)
{
    if (!cache->group->writable && !empties)
        return PUMICE_OK;
    struct bump_allocator measure = {0};
    lay_out_flush(cache, MIN(LINES_AT_ONCE, (int64_t)cache->cache.set_count * WAYS), &measure);
    struct workspace workspace = {0};
    TRY(workspace_begin(queue, &workspace, measure.bytes));
    return workspace_end(queue, &workspace, flush_lines(queue, cache, empties, workspace.memory));
}
