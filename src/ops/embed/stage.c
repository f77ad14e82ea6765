/* Staging host tables' rows: the workspace and the launches. kernels/batch/stage.c has the method.
 */
#include "base/util.h"
#include "ops/embed/cache.h"
#include "ops/embed/embed.h"

enum { BLOCK_THREADS = 256 };

/* Enough to fill the link, and few enough to leave most of the GPU to another queue's work. */
uint32_t stage_copying_threads(const pumice_device *device, int64_t accesses)
{
    int64_t blocks = divide_up(device->chip->compute_units, 2);
    return (uint32_t)(MIN(blocks, accesses / BLOCK_THREADS + 1) * BLOCK_THREADS);
}

struct stage stage_lay_out(const struct lookup *lookup, const struct batch *batch,
                           enum stage_purpose purpose, struct bump_allocator *allocator)
{
    const pumice_device *device = lookup->launcher.queue->device;
    struct stage stage = {.args.batch = *batch};
    stage_args *args = &stage.args;
    int64_t entries = lookup->params.index_count, runs = 0;
    uint64_t alignments = (uint64_t)lookup->widest_access;
    for (int i = 0; i < lookup->count; i++) {
        pumice_table table = embed_table(&lookup->params, lookup->first + i);
        if (!lookup->tables[i].staged)
            continue;
        int64_t row_bytes = table_row_bytes(&table);
        args->widest_row = MAX(args->widest_row, (int32_t)row_bytes);
        alignments |= (uintptr_t)table.data | (uint64_t)(table_pitch(&table) | row_bytes);
        runs = MIN(entries, runs + table.rows);
    }
    args->access_bytes = widest_access_for(alignments);
    args->copying_threads =
        stage_copying_threads(device, entries * (args->widest_row / args->access_bytes));
    args->totals = lookup->caches ? lookup->caches->totals : NULL;
    args->counts_hits = lookup->caches && purpose == STAGE_TO_POOL;

    stage.missing = sorter_lay_out(device, allocator, entries, lookup->keys);
    stage.missing.items.count = TALLY_COUNT(batch->tally, listed);
    args->fetches = bump_allocate(allocator, runs, sizeof *args->fetches);
    if (lookup->caches && lookup->caches->writable) {
        stage.evicted = sorter_lay_out(device, allocator, runs, lookup->keys);
        stage.evicted.items.count = TALLY_COUNT(batch->tally, evictions);
        args->evictions = bump_allocate(allocator, runs, sizeof *args->evictions);
    }
    if (purpose != STAGE_AHEAD) {
        args->staging = bump_allocate(allocator, runs, (size_t)line_pitch(args->widest_row));
        args->runs_of_items = bump_allocate(allocator, entries, sizeof *args->runs_of_items);
        args->locations = bump_allocate(allocator, entries, sizeof *args->locations);
        args->spans = bump_allocate(allocator, lookup->count, sizeof *args->spans);
    }
    return stage;
}

/* The sorts change which buffers hold the lists. */
static pumice_status launch(const struct launcher *launcher, struct stage *stage,
                            const char *kernel, int64_t threads)
{
    stage->args.missing = stage->missing.items;
    stage->args.evicted = stage->evicted.items;
    return launch_threads(launcher, VARIANT(FAMILY_STAGE), kernel, threads, &stage->args,
                          sizeof stage->args);
}

pumice_status stage_write_back(const struct launcher *launcher, struct stage *stage)
{
    TRY(sort_on_gpu(launcher, &stage->evicted));
    return launch(launcher, stage, "write_back", stage->args.copying_threads);
}

pumice_status stage_rows(const struct lookup *lookup, struct stage *stage)
{
    const struct launcher *launcher = &lookup->launcher;
    const struct items *missing = &stage->missing.items;
    TRY(launch(launcher, stage, "list_missing", missing->capacity / POSITIONS_PER_THREAD + 1));
    TRY(sort_on_gpu(launcher, &stage->missing));
    TRY(count_runs_on_gpu(launcher, missing));
    TRY(launch(launcher, stage, "place_runs", (int64_t)missing->shares * SORT_THREADS));
    if (stage->args.evictions)
        TRY(stage_write_back(launcher, stage));
    return launch(launcher, stage, "fetch_runs", stage->args.copying_threads);
}
