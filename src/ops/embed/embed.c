/* The forward pass's public calls. Each imports its arguments, and then plans and executes a window
 * of its tables at a time. */
#include "ops/embed/embed.h"

#include "base/text.h"
#include "base/util.h"
#include "kernels/embed/ends.h"
#include "ops/embed/cpu.h"
#include "ops/embed/f64.h"
#include "ops/embed/fetch.h"
#include "ops/embed/pooling.h"
#include "runtime/memory.h"

static pumice_status import_forward(pumice_queue *queue, const pumice_embed_params *given,
                                    struct lookup *lookup)
{
    pumice_embed_params *params = &lookup->params;
    TRY(lookup_import(queue, given, true, lookup));
    return lookup_place_outputs(lookup,
                                (struct output_array){"output", params->output, params->output_type,
                                                      params->output_stride});
}

/* ---- Planning ---- */

struct forward_plan {
    enum fetch_purpose purpose;
    struct batch_plan batch;
    struct pooling_plan pooling;
    int64_t workspace_bytes;
};

static struct fetch lay_out(const struct forward_plan *plan, const void *stored,
                            struct bump_allocator *allocator)
{
    struct batch batch = batch_lay_out(&plan->batch, stored, allocator);
    return fetch_lay_out(&plan->batch, &batch, plan->purpose, allocator);
}

static pumice_status plan_with_policy(const struct lookup *lookup, int64_t first,
                                      enum fetch_purpose purpose, enum fetch_policy policy,
                                      struct forward_plan *plan)
{
    plan->purpose = purpose;
    TRY(plan_batch(lookup, first, policy, false, lookup->params.index_count, &plan->batch));
    if (!runs_on_cpu(lookup))
        plan_pooling(&plan->batch, &plan->pooling);
    struct bump_allocator measure = {0};
    if (plan->batch.fetches)
        lay_out(plan, NULL, &measure);
    plan->workspace_bytes = measure.bytes;
    return PUMICE_OK;
}

/* If the best policy has too much to sort, the tables without caches are read in place. */
static pumice_status plan_window(const struct lookup *lookup, int64_t first,
                                 enum fetch_purpose purpose, struct forward_plan *plan)
{
    if (purpose != FETCH_AHEAD &&
        plan_with_policy(lookup, first, purpose, best_fetch_policy(lookup, first), plan) ==
            PUMICE_OK)
        return PUMICE_OK;
    return plan_with_policy(lookup, first, purpose, FETCH_CACHED, plan);
}

/* ---- Executing ---- */

static pumice_status execute(const struct launcher *launcher, const struct forward_plan *plan,
                             void *workspace)
{
    struct fetch fetch;
    if (plan->batch.fetches) {
        const void *stored;
        TRY(batch_find_stored(&plan->batch, PUMICE_NO_OPTIMIZER, &stored));
        fetch = lay_out(plan, stored, &(struct bump_allocator){workspace});
        TRY(batch_describe(launcher, &plan->batch, &fetch.args.batch, &(struct step_inputs){0}));
        TRY(fetch_rows(launcher, &fetch));
    }
    if (plan->purpose == FETCH_AHEAD)
        return PUMICE_OK;
    if (runs_on_cpu(plan->batch.lookup))
        return launcher->dry_run ? PUMICE_OK : pool_tables_on_cpu(&plan->batch);
    return pool_tables(launcher, &plan->batch, &plan->pooling, &fetch.args);
}

/* A queue that is out of memory, or is being captured, may have no scratch for the best plan. The
 * one that fetches least then takes its place, unless the caller has chosen a kernel. */
static pumice_status run_window(const struct launcher *launcher, const struct lookup *lookup,
                                int64_t first, enum fetch_purpose purpose)
{
    pumice_queue *queue = launcher->queue;
    struct workspace workspace = {lookup->params.workspace, lookup->params.workspace_bytes};
    struct forward_plan plan;
    TRY(plan_window(lookup, first, purpose, &plan));
    pumice_status status = workspace_begin(queue, &workspace, plan.workspace_bytes);
    if (status != PUMICE_OK && !workspace.given && !lookup->params.kernel &&
        (status == PUMICE_NO_MEMORY || queue->capturing)) {
        TRY(plan_with_policy(lookup, first, purpose, FETCH_CACHED, &plan));
        status = workspace_begin(queue, &workspace, plan.workspace_bytes);
    }
    TRY(status);
    return workspace_end(queue, &workspace, execute(launcher, &plan, workspace.memory));
}

static void tend_ends_on_cpu(const void *arguments)
{
    tend_ends(arguments, 0);
}

static pumice_status tend_offsets_ends(const struct launcher *launcher, const struct lookup *lookup)
{
    enum { BLOCK_THREADS = 256, ZEROING_BLOCKS = 128 };
    const pumice_embed_params *params = &lookup->params;
    const struct bag_table *table = &lookup->tables[0].bag;
    bool zeroes = params->zeroes_unused_rows && !lookup->bags.pooled;
    bool pooling_checks =
        lookup->bags.pooled && lookup->bags.bag_count && !runs_on_cpu(lookup) && !is_f64(lookup);
    bool checks = params->offsets_start_at_zero && !pooling_checks;
    if (!lookup->bags.offset_count || (!checks && !zeroes))
        return PUMICE_OK;
    int64_t blocks = zeroes ? ZEROING_BLOCKS : 1;
    ends_args args = {lookup->bags,
                      checks,
                      zeroes ? params->output : NULL,
                      table->output_pitch,
                      (int64_t)table->columns * pumice_type_bytes(params->output_type) / 2,
                      runs_on_cpu(lookup) ? 1 : blocks * BLOCK_THREADS};
    if (runs_on_cpu(lookup))
        return launch_on_cpu(launcher, "offset_ends", tend_ends_on_cpu, &args, sizeof args);
    return launch_blocks(launcher, VARIANT(FAMILY_OFFSET_ENDS), "offset_ends", blocks, &args,
                         sizeof args);
}

static pumice_status run(struct lookup *lookup, enum fetch_purpose purpose, bool dry_run)
{
    const struct launcher launcher = {lookup->queue, dry_run};
    TRY(lookup_locate(lookup, dry_run));
    TRY(lookup_lock(lookup));
    pumice_status status =
        purpose == FETCH_AHEAD ? PUMICE_OK : tend_offsets_ends(&launcher, lookup);
    if (status == PUMICE_OK && is_f64(lookup))
        return lookup_unlock(lookup, f64_forward(&launcher, lookup));
    for (int64_t first = 0; first < lookup->params.table_count && status == PUMICE_OK;
         first += MOST_FEATURES)
        status = run_window(&launcher, lookup, first, purpose);
    return lookup_unlock(lookup, status);
}

/* ---- The public calls ---- */

pumice_status embed_with_accesses(pumice_queue *queue, const pumice_embed_params *params, int bytes)
{
    struct lookup lookup;
    TRY(import_forward(queue, params, &lookup));
    if (!lookup.params.batch || !lookup.params.output)
        return PUMICE_OK;
    lookup.widest_access = bytes;
    TRY(memory_unless_empty(queue->device, "output", output_rows(&lookup.params),
                            (const void **)&lookup.params.output));
    return run(&lookup, FETCH_TO_POOL, false);
}

pumice_status pumice_embed(pumice_queue *queue, const pumice_embed_params *params)
{
    return embed_with_accesses(queue, params, 16);
}

pumice_status pumice_embed_prefetch(pumice_queue *queue, const pumice_embed_params *params)
{
    struct lookup lookup;
    TRY(lookup_import(queue, params, true, &lookup));
    return lookup.params.batch && lookup.caches ? run(&lookup, FETCH_AHEAD, false) : PUMICE_OK;
}

pumice_status pumice_embed_prepare(pumice_queue *queue, const pumice_embed_params *params)
{
    struct lookup lookup;
    TRY(import_forward(queue, params, &lookup));
    return run(&lookup, FETCH_TO_POOL, true);
}

pumice_status pumice_embed_plan(pumice_queue *queue, const pumice_embed_params *params,
                                pumice_plan *plan)
{
    struct lookup lookup;
    TRY(import_forward(queue, params, &lookup));
    TRY(lookup_locate(&lookup, true));
    if (is_f64(&lookup))
        return f64_plan(false, plan);
    pumice_plan ours = {.kernel = lookup.kernel->info.name};
    text_append(ours.reason, sizeof ours.reason, "%s; %s", lookup.kernel->info.about,
                lookup.params.kernel ? "asked for by name" : "the best that this device runs");
    for (int64_t first = 0; first < lookup.params.table_count; first += MOST_FEATURES) {
        struct forward_plan window;
        TRY(plan_window(&lookup, first, FETCH_TO_POOL, &window));
        ours.workspace_bytes = MAX(ours.workspace_bytes, (uint64_t)window.workspace_bytes);
        if (window.batch.fetches)
            ours.kernel = "staged";
        if (first == 0 && !runs_on_cpu(&lookup))
            explain_pooling(&window.pooling, &ours);
    }
    return struct_export(plan, &ours, sizeof ours, "pumice_plan");
}
