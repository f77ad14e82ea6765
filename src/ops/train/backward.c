/* The backward pass's plan, its workspace, and its public calls. */
#include "base/text.h"
#include "base/util.h"
#include "ops/embed/f64.h"
#include "ops/embed/fetch.h"
#include "ops/train/pause.h"
#include "ops/train/train.h"

struct backward_plan {
    const struct backward *call;
    struct batch_plan batch; /* of all the tables, which fit in one window */
    int values;              /* the columns that a GPU thread takes at a time */
    int64_t workspace_bytes;
};

/* ---- The workspace ---- */

static bool routes_maxima(const struct backward *call)
{
    return has_pooling(&call->lookup, PUMICE_POOL_MAX);
}

static void lay_out_for_cpu(const struct backward_plan *plan, struct bump_allocator *allocator,
                            struct training *training)
{
    const struct lookup *lookup = &plan->call->lookup;
    train_args *args = &training->args;
    int64_t entries = plan->call->entries;
    training->loops = lookup->kernel->loops ? lookup->kernel->loops : &train_loops_reference;
    training->threads = lookup->queue->device->chip->compute_units;
    training->sorter = sorter_lay_out(lookup->queue->device, allocator, entries, plan->batch.keys);
    args->sources = bump_allocate(allocator, entries, sizeof *args->sources);
    if (!changes_something(args))
        return;
    size_t bytes = (size_t)cpu_sum_pitch(args) * sizeof(float);
    args->sorted_sources = bump_allocate(allocator, entries, sizeof *args->sorted_sources);
    args->chunk_sums = bump_allocate(allocator, entries >> CPU_CHUNK_BITS, bytes);
    training->thread_sums = bump_allocate(allocator, training->threads, bytes);
}

static struct update_rule rule_for(const pumice_backward_params *params)
{
    bool l2 = params->decay_mode == PUMICE_DECAY_L2;
    return (struct update_rule){
        .rate = params->device_learning_rate ? 1 : params->learning_rate,
        .epsilon = params->epsilon,
        .scale = 1,
        .l2_decay = l2 ? params->weight_decay : 0,
        .decoupled_decay = l2 ? 0 : params->weight_decay,
        .beta1 = (float)params->beta1,
        .beta2 = (float)params->beta2,
        .gain1 = (float)(1 - params->beta1),
        .gain2 = (float)(1 - params->beta2),
    };
}

static struct training lay_out(const struct backward_plan *plan, const void *stored,
                               struct bump_allocator *allocator, struct fetch *fetch)
{
    const struct backward *call = plan->call;
    const struct lookup *lookup = &call->lookup;
    const pumice_backward_params *params = &call->params;
    struct training training = {
        .args =
            {
                .batch = batch_lay_out(&plan->batch, stored, allocator),
                .gradient = params->gradient,
                .source_type = params->gradient ? params->gradient_type : PUMICE_F32,
                .max_gradient = params->gradient ? params->max_gradient : 0,
                .sparse_in = sparse_of(&call->sparse_in),
                .sparse_out = sparse_of(&call->sparse_out),
                .weight_gradients = params->weight_gradients,
                .optimizer = params->optimizer,
                .rule = rule_for(params),
                .device_learning_rate = params->device_learning_rate,
                .gradient_scale = params->gradient_scale,
                .widest = call->widest,
            },
    };
    train_args *args = &training.args;
    if (plan->batch.fetches) {
        *fetch = fetch_lay_out(&plan->batch, &args->batch, FETCH_TO_TRAIN, allocator);
        args->locations = fetch->args.locations;
    }
    if (routes_maxima(call))
        args->routed =
            bump_allocate(allocator, call->entries,
                          (size_t)call->widest * (size_t)pumice_type_bytes(args->source_type));
    if (runs_on_cpu(lookup))
        lay_out_for_cpu(plan, allocator, &training);
    else
        lay_out_for_gpu(call, &plan->batch, allocator, &training);
    if (params->norm)
        training.norm = norm_lay_out(args, params->norm, allocator);
    return training;
}

/* ---- Planning ---- */

/* Notes an address or a pitch, in bytes, at which vectors of that type start. */
static void note_alignment(int *values, uint64_t bytes, pumice_type type)
{
    int access = widest_access_for(bytes);
    if (access < 16)
        *values = MIN(*values, access / pumice_type_bytes(type));
}

/* The columns that a GPU thread can take in one access: 4, 2 or 1. */
static int values_per_thread(const struct backward *call)
{
    const pumice_backward_params *params = &call->params;
    int values = 4;
    for (int i = 0; i < call->lookup.params.table_count; i++) {
        const pumice_table *table = &call->lookup.tables[i].given;
        values = MIN(values, widest_access_for((uint64_t)table->columns));
        note_alignment(&values, (uintptr_t)table->data | (uint64_t)table_pitch(table), table->type);
        const struct bag_table *bag = &call->lookup.tables[i].bag;
        if (params->gradient)
            note_alignment(&values,
                           (uintptr_t)params->gradient |
                               (uint64_t)(bag->output_offset | bag->output_pitch),
                           params->gradient_type);
        for (int number = 0; number < slot_count(params->optimizer); number++) {
            struct state_slot slot = slot_of(params->optimizer, number);
            if (slot.extent == PER_ELEMENT)
                note_alignment(&values, (uintptr_t)slot_data(table, slot), slot.type);
        }
    }
    const pumice_sparse_gradient *in = &call->sparse_in, *out = &call->sparse_out;
    note_alignment(&values,
                   (uintptr_t)in->values | (uintptr_t)out->values |
                       (uint64_t)(in->stride | out->stride) * sizeof(float),
                   PUMICE_F32);
    return values;
}

/* An update reads each row once, where it lies. Rows are fetched only for the steps that read them
 * once for each entry, as the forward pass did. */
static pumice_status plan_backward(const struct backward *call, struct backward_plan *plan)
{
    const struct lookup *lookup = &call->lookup;
    bool reads_rows = call->params.weight_gradients || routes_maxima(call);
    *plan =
        (struct backward_plan){call, .values = runs_on_cpu(lookup) ? 0 : values_per_thread(call)};
    TRY(plan_batch(lookup, 0, reads_rows ? best_fetch_policy(lookup, 0) : FETCH_NONE, true,
                   call->entries, &plan->batch));
    struct bump_allocator measure = {0};
    struct fetch fetch;
    lay_out(plan, NULL, &measure, &fetch);
    plan->workspace_bytes = measure.bytes;
    return PUMICE_OK;
}

/* ---- Executing ---- */

static pumice_status execute(const struct launcher *launcher, const struct backward_plan *plan,
                             void *workspace)
{
    const struct backward *call = plan->call;
    struct fetch fetch;
    const void *stored;
    TRY(batch_find_stored(&plan->batch, call->params.optimizer, &stored));
    struct training training = lay_out(plan, stored, &(struct bump_allocator){workspace}, &fetch);
    const pumice_backward_params *params = &call->params;
    const struct step_inputs step = {params->optimizer,      params->beta1,
                                     params->beta2,          call->sparse_in.count,
                                     call->sparse_out.count, params->skip_update};
    TRY(batch_describe(launcher, &plan->batch, &training.args.batch, &step));
    if (plan->batch.fetches)
        TRY(fetch_rows(launcher, &fetch));
    if (runs_on_cpu(&call->lookup))
        TRY(launch_on_cpu(launcher, "embed backward", train_on_cpu, &training, sizeof training));
    else
        TRY(train_on_gpu(launcher, &training, plan->values));
    return params->norm ? find_norm(launcher, runs_on_cpu(&call->lookup), &training.norm)
                        : PUMICE_OK;
}

static pumice_status run_f64(const struct launcher *launcher, const struct backward *call,
                             struct workspace workspace)
{
    const f64_args args = {.output = (char *)call->params.gradient,
                           .max_gradient = call->params.max_gradient,
                           .weight_gradients = call->params.weight_gradients_f64,
                           .sparse = sparse_of(&call->sparse_out),
                           .values = call->sparse_out.values_f64,
                           .widest = call->widest};
    TRY(lookup_lock(&call->lookup));
    return lookup_unlock(&call->lookup, f64_backward(launcher, &call->lookup, args, workspace));
}

static pumice_status run(struct backward *call, bool dry_run)
{
    const struct launcher launcher = {call->lookup.queue, dry_run};
    struct workspace workspace = {call->params.workspace, call->params.workspace_bytes};
    struct backward_plan plan;
    TRY(backward_locate(call, dry_run));
    if (is_f64(&call->lookup))
        return run_f64(&launcher, call, workspace);
    if (call->params.entry_per_index) {
        TRY(lookup_lock(&call->lookup));
        return lookup_unlock(&call->lookup, spread_gradient(&launcher, call, workspace));
    }
    TRY(plan_backward(call, &plan));
    TRY(call->params.optimizer ? lookup_lock_to_update(&call->lookup) : lookup_lock(&call->lookup));
    pumice_status status = workspace_begin(launcher.queue, &workspace, plan.workspace_bytes);
    if (status == PUMICE_OK)
        status =
            workspace_end(launcher.queue, &workspace, execute(&launcher, &plan, workspace.memory));
    return lookup_unlock(&call->lookup, status);
}

/* ---- The public calls ---- */

pumice_status pumice_embed_backward(pumice_queue *queue, const pumice_backward_params *params)
{
    struct backward call;
    TRY(backward_import(queue, params, &call));
    /* An output with no rows still has a norm, and counts as a step. */
    if (!call.params.gradient && !reads_sparse(&call.params) && !call.params.norm &&
        !call.params.entry_per_index && !slots_with(call.params.optimizer, PER_TABLE))
        return PUMICE_OK;
    return run(&call, false);
}

pumice_status pumice_embed_backward_prepare(pumice_queue *queue,
                                            const pumice_backward_params *params)
{
    struct backward call;
    TRY(backward_import(queue, params, &call));
    return run(&call, true);
}

pumice_status pumice_embed_backward_plan(pumice_queue *queue, const pumice_backward_params *params,
                                         pumice_plan *plan)
{
    struct backward call;
    struct backward_plan made;
    TRY(backward_import(queue, params, &call));
    TRY(backward_locate(&call, true));
    if (is_f64(&call.lookup))
        return f64_plan(true, plan);
    if (call.params.entry_per_index)
        return spread_plan(&call, plan);
    TRY(plan_backward(&call, &made));
    pumice_plan ours = {.kernel = call.lookup.kernel->info.name,
                        .workspace_bytes = (uint64_t)made.workspace_bytes};
    text_append(ours.reason, sizeof ours.reason,
                "sorts the entries by row, and sums each row's in a fixed order");
    if (!runs_on_cpu(&call.lookup))
        text_append(ours.reason, sizeof ours.reason, "; a thread takes %d columns at a time",
                    made.values);
    return struct_export(plan, &ours, sizeof ours, "pumice_plan");
}
