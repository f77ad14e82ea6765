/* The forward pass's public calls. Each goes through the tables a window at a time. */
#include "ops/embed/embed.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/util.h"
#include "runtime/memory.h"

static pumice_status start_call(pumice_queue *queue, const pumice_embed_params *given,
                                bool has_output, struct lookup *lookup)
{
    REQUIRE(queue);
    pumice_embed_params *params = &lookup->params;
    int64_t width;
    TRY(struct_import(params, sizeof *params, given, "pumice_embed_params"));
    TRY(check_lookup(params, &width));
    if (has_output)
        TRY(check_matrix("output", params->output, params->output_type, output_rows(params), width,
                         &params->output_stride));
    return lookup_start(queue, lookup);
}

static bool has_more_windows(const struct lookup *lookup)
{
    return lookup->first + lookup->count < lookup->params.table_count;
}

/* Leaves only the tables with caches staged, which cannot be read in any other way. */
static void stage_only_cached(struct lookup *lookup)
{
    lookup->stages = false;
    for (int i = 0; i < lookup->count; i++) {
        lookup->tables[i].staged = embed_table(&lookup->params, lookup->first + i).cache != NULL;
        lookup->stages |= lookup->tables[i].staged;
    }
}

static struct stage lay_out_stage(const struct lookup *lookup, enum stage_purpose purpose,
                                  struct bump_allocator *allocator)
{
    struct batch batch = batch_lay_out(lookup, allocator);
    return stage_lay_out(lookup, &batch, purpose, allocator);
}

static pumice_status measure_window(struct lookup *lookup, enum stage_purpose purpose,
                                    int64_t *bytes)
{
    int64_t entries = lookup->params.index_count;
    if (purpose == STAGE_AHEAD || (lookup->stages && !lookup_number_rows(lookup, entries, false)))
        stage_only_cached(lookup);
    struct bump_allocator measure = {0};
    if (lookup->stages && !lookup_number_rows(lookup, entries, false))
        return TOO_MUCH_TO_SORT(entries, lookup->keys);
    if (lookup->stages)
        lay_out_stage(lookup, purpose, &measure);
    *bytes = measure.bytes;
    return PUMICE_OK;
}

static pumice_status enqueue_window(const struct lookup *lookup, enum stage_purpose purpose,
                                    void *workspace)
{
    if (!lookup->stages)
        return purpose == STAGE_AHEAD ? PUMICE_OK : pool_tables(lookup, NULL);
    struct stage stage = lay_out_stage(lookup, purpose, &(struct bump_allocator){workspace});
    TRY(batch_describe(lookup, &stage.args.batch, false, NULL));
    TRY(stage_rows(lookup, &stage));
    return purpose == STAGE_AHEAD ? PUMICE_OK : pool_tables(lookup, &stage);
}

static pumice_status run_window(struct lookup *lookup, enum stage_purpose purpose)
{
    pumice_queue *queue = lookup->launcher.queue;
    struct workspace workspace = {lookup->params.workspace, lookup->params.workspace_bytes};
    int64_t bytes;
    TRY(lookup_next_window(lookup, !lookup->launcher.dry_run));
    TRY(measure_window(lookup, purpose, &bytes));
    pumice_status status = workspace_begin(queue, &workspace, bytes);
    if (status != PUMICE_OK && !workspace.given && !lookup->params.kernel &&
        (status == PUMICE_NO_MEMORY || queue->capturing)) {
        stage_only_cached(lookup);
        TRY(measure_window(lookup, purpose, &bytes));
        status = workspace_begin(queue, &workspace, bytes);
    }
    TRY(status);
    return workspace_end(queue, &workspace, enqueue_window(lookup, purpose, workspace.memory));
}

static pumice_status run_windows(struct lookup *lookup, enum stage_purpose purpose)
{
    TRY(lookup_lock(lookup));
    pumice_status status = PUMICE_OK;
    while (status == PUMICE_OK && has_more_windows(lookup))
        status = run_window(lookup, purpose);
    return lookup_unlock(lookup, status);
}

pumice_status embed_with_accesses(pumice_queue *queue, const pumice_embed_params *params, int bytes)
{
    struct lookup lookup;
    TRY(start_call(queue, params, true, &lookup));
    if (!lookup.params.batch || !lookup.params.output)
        return PUMICE_OK;
    lookup.widest_access = bytes;
    TRY(lookup_find_bags(&lookup));
    TRY(memory_unless_empty(queue->device, "output", output_rows(&lookup.params),
                            (const void **)&lookup.params.output));
    return run_windows(&lookup, STAGE_TO_POOL);
}

pumice_status pumice_embed(pumice_queue *queue, const pumice_embed_params *params)
{
    return embed_with_accesses(queue, params, 16);
}

pumice_status pumice_embed_prefetch(pumice_queue *queue, const pumice_embed_params *params)
{
    struct lookup lookup;
    TRY(start_call(queue, params, false, &lookup));
    if (!lookup.params.batch || !lookup.caches)
        return PUMICE_OK;
    TRY(lookup_find_bags(&lookup));
    return run_windows(&lookup, STAGE_AHEAD);
}

pumice_status pumice_embed_prepare(pumice_queue *queue, const pumice_embed_params *params)
{
    struct lookup lookup;
    TRY(start_call(queue, params, true, &lookup));
    lookup.launcher.dry_run = true;
    return run_windows(&lookup, STAGE_TO_POOL);
}

pumice_status pumice_embed_plan(pumice_queue *queue, const pumice_embed_params *params,
                                pumice_plan *plan)
{
    struct lookup lookup;
    TRY(start_call(queue, params, true, &lookup));
    pumice_plan ours = {.kernel = lookup.kernel->info.name};
    text_append(ours.reason, sizeof ours.reason, "%s; %s", lookup.kernel->info.about,
                lookup.params.kernel ? "asked for by name" : "the best that this device runs");
    while (has_more_windows(&lookup)) {
        int64_t bytes;
        TRY(lookup_next_window(&lookup, false));
        TRY(measure_window(&lookup, STAGE_TO_POOL, &bytes));
        ours.workspace_bytes = MAX(ours.workspace_bytes, (uint64_t)bytes);
        if (lookup.stages)
            ours.kernel = "staged";
        if (lookup.first == 0)
            pool_explain(&lookup, &ours);
    }
    return struct_export(plan, &ours, sizeof ours, "pumice_plan");
}
