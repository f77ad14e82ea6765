/* The backward pass's public calls, and its workspace. */
#include <inttypes.h>

#include "base/text.h"
#include "base/util.h"
#include "ops/train/train.h"
#include "runtime/memory.h"

/* A level of chunks is worth a launch if the batch has this many of them. */
enum { LEAST_CHUNKS = 16 };

static bool routes_maxima(const struct backward *call)
{
    return call->lookup.params.pooling == PUMICE_POOL_MAX;
}

/* Only these read the forward pass's rows. An update reads each row once, where it lies. */
static bool stages(const struct backward *call)
{
    return call->lookup.stages && (call->params.weight_gradients || routes_maxima(call));
}

static bool needs_bag_sizes(const struct backward *call)
{
    const pumice_embed_params *forward = &call->lookup.params;
    bool padded = false;
    for (int64_t number = 0; number < forward->table_count; number++)
        padded |= embed_table(forward, number).has_padding;
    return padded && forward->pooling == PUMICE_POOL_MEAN;
}

static void lay_out_sums(const struct backward *call, struct bump_allocator *allocator,
                         struct training *training)
{
    train_args *args = &training->args;
    int64_t entries = call->entries;
    args->sorted_sources = bump_allocate(allocator, entries, sizeof *args->sorted_sources);
    if (training->loops) {
        size_t bytes = (size_t)cpu_sum_pitch(args) * sizeof(float);
        args->chunk_sums = bump_allocate(allocator, entries >> CPU_CHUNK_BITS, bytes);
        training->thread_sums = bump_allocate(allocator, training->threads, bytes);
        return;
    }
    int64_t chunks = 0;
    while (args->levels < MOST_LEVELS &&
           entries >> (args->levels + 1) * GPU_CHUNK_BITS >= LEAST_CHUNKS)
        chunks += entries >> ++args->levels * GPU_CHUNK_BITS;
    args->chunk_sums = bump_allocate(allocator, chunks, (size_t)args->widest * sizeof(float));
    args->runs = bump_allocate(allocator, MIN(entries, call->lookup.keys), sizeof *args->runs);
}

static struct training lay_out(const struct backward *call, struct bump_allocator *allocator,
                               struct stage *stage)
{
    const struct lookup *lookup = &call->lookup;
    const pumice_device *device = lookup->launcher.queue->device;
    const pumice_backward_params *params = &call->params;
    const pumice_sparse_gradient *sparse = &call->sparse;
    struct training training = {
        .args =
            {
                .batch = batch_lay_out(lookup, allocator),
                .gradient = params->gradient,
                .gradient_pitch =
                    params->gradient_stride * pumice_type_bytes(params->gradient_type),
                .gradient_type = params->gradient_type,
                .source_type =
                    params->gradient && !routes_maxima(call) ? params->gradient_type : PUMICE_F32,
                .sparse = {sparse->count, sparse->tables, sparse->rows, sparse->values,
                           sparse->capacity, sparse->stride},
                .weight_gradients = params->weight_gradients,
                .optimizer = (enum optimizer)params->optimizer,
                .learning_rate = params->device_learning_rate ? 1 : params->learning_rate,
                .device_learning_rate = params->device_learning_rate,
                .epsilon = params->epsilon,
                .widest = call->widest,
            },
        .threads = device->chip->compute_units,
    };
    train_args *args = &training.args;
    if (lookup->kernel->task)
        training.loops = lookup->kernel->loops ? lookup->kernel->loops : &train_loops_reference;
    if (stages(call)) {
        *stage = stage_lay_out(lookup, &args->batch, STAGE_TO_TRAIN, allocator);
        args->locations = stage->args.locations;
    }
    training.sorter = sorter_lay_out(device, allocator, call->entries, lookup->keys);
    args->sources = bump_allocate(allocator, call->entries, sizeof *args->sources);
    if (!training.loops && needs_bag_sizes(call))
        args->bag_sizes =
            bump_allocate(allocator, lookup->count * lookup->params.batch, sizeof *args->bag_sizes);
    if (routes_maxima(call))
        args->routed =
            bump_allocate(allocator, call->entries, (size_t)call->widest * sizeof(float));
    if (changes_something(args))
        lay_out_sums(call, allocator, &training);
    return training;
}

/* Notes an address or a pitch, in bytes, at which vectors of that type start. */
static void note_alignment(int *values, uint64_t bytes, pumice_type type)
{
    int access = widest_access_for(bytes);
    if (access < 16)
        *values = MIN(*values, access / pumice_type_bytes(type));
}

/* The columns that a GPU thread can take in whole accesses: 8, 4 or 1. */
static int values_per_thread(const struct backward *call)
{
    const pumice_backward_params *params = &call->params;
    const pumice_sparse_gradient *sparse = &call->sparse;
    int values = 8;
    for (int i = 0; i < call->lookup.count; i++) {
        pumice_table table = embed_table(&call->lookup.params, i);
        values = MIN(values, widest_access_for((uint64_t)table.columns));
        note_alignment(&values, (uintptr_t)table.data | (uint64_t)table_pitch(&table), table.type);
        if (params->optimizer == PUMICE_ADAGRAD)
            note_alignment(&values, (uintptr_t)table.optimizer_state, PUMICE_F32);
    }
    if (params->gradient)
        note_alignment(
            &values,
            (uintptr_t)params->gradient |
                (uint64_t)(params->gradient_stride * pumice_type_bytes(params->gradient_type)),
            params->gradient_type);
    note_alignment(&values, (uintptr_t)sparse->values | (uint64_t)sparse->stride * sizeof(float),
                   PUMICE_F32);
    return values == 2 ? 1 : values;
}

static pumice_status enqueue(const struct backward *call, void *workspace)
{
    const struct lookup *lookup = &call->lookup;
    struct stage stage;
    struct training training = lay_out(call, &(struct bump_allocator){workspace}, &stage);
    TRY(batch_describe(lookup, &training.args.batch, call->params.optimizer != 0,
                       call->sparse.count));
    if (stages(call))
        TRY(stage_rows(lookup, &stage));
    if (!training.loops)
        return train_on_gpu(&lookup->launcher, &training, values_per_thread(call));
    if (lookup->launcher.dry_run)
        return PUMICE_OK;
    return queue_run(lookup->launcher.queue, "embed backward", train_on_cpu, &training,
                     sizeof training);
}

/* Places and numbers the tables, and measures the workspace. */
static pumice_status measure(struct backward *call, bool strict, int64_t *bytes)
{
    struct lookup *lookup = &call->lookup;
    TRY(lookup_next_window(lookup, strict));
    if (!lookup_number_rows(lookup, call->entries, true))
        return TOO_MUCH_TO_SORT(call->entries, lookup->keys);
    if (strict)
        TRY(backward_check_sharing(call));
    struct bump_allocator allocator = {0};
    struct stage stage;
    lay_out(call, &allocator, &stage);
    *bytes = allocator.bytes;
    return PUMICE_OK;
}

static pumice_status run_locked(const struct backward *call, int64_t bytes)
{
    pumice_queue *queue = call->lookup.launcher.queue;
    struct workspace workspace = {call->params.workspace, call->params.workspace_bytes};
    TRY(workspace_begin(queue, &workspace, bytes));
    return workspace_end(queue, &workspace, enqueue(call, workspace.memory));
}

static pumice_status run(struct backward *call)
{
    int64_t bytes;
    TRY(measure(call, !call->lookup.launcher.dry_run, &bytes));
    TRY(lookup_lock(&call->lookup));
    return lookup_unlock(&call->lookup, run_locked(call, bytes));
}

static pumice_status find_addresses(pumice_device *device, struct backward *call)
{
    pumice_sparse_gradient *sparse = &call->sparse;
    const pumice_embed_params *forward = &call->lookup.params;
    TRY(lookup_find_bags(&call->lookup));
    TRY(memory_unless_empty(device, "gradient", output_rows(forward), &call->params.gradient));
    TRY(memory_unless_empty(device, "weight_gradients", forward->index_count,
                            (const void **)&call->params.weight_gradients));
    TRY(memory_for_kernels(device, "device_learning_rate",
                           (const void **)&call->params.device_learning_rate));
    TRY(memory_for_kernels(device, "sparse->count", (const void **)&sparse->count));
    TRY(memory_unless_empty(device, "sparse->tables", sparse->capacity,
                            (const void **)&sparse->tables));
    TRY(memory_unless_empty(device, "sparse->rows", sparse->capacity,
                            (const void **)&sparse->rows));
    return memory_unless_empty(device, "sparse->values", sparse->capacity,
                               (const void **)&sparse->values);
}

pumice_status pumice_embed_backward(pumice_queue *queue, const pumice_backward_params *params)
{
    struct backward call;
    TRY(backward_check(queue, params, &call));
    if (!call.params.gradient && !(call.params.sparse && call.params.optimizer))
        return PUMICE_OK; /* the output had no rows */
    TRY(find_addresses(queue->device, &call));
    return run(&call);
}

pumice_status pumice_embed_backward_prepare(pumice_queue *queue,
                                            const pumice_backward_params *params)
{
    struct backward call;
    TRY(backward_check(queue, params, &call));
    call.lookup.launcher.dry_run = true;
    return run(&call);
}

pumice_status pumice_embed_backward_plan(pumice_queue *queue, const pumice_backward_params *params,
                                         pumice_plan *plan)
{
    struct backward call;
    int64_t bytes;
    TRY(backward_check(queue, params, &call));
    TRY(measure(&call, false, &bytes));
    pumice_plan ours = {.kernel = call.lookup.kernel->info.name,
                        .workspace_bytes = (uint64_t)bytes};
    text_append(ours.reason, sizeof ours.reason,
                "sorts the entries by row, and sums each row's in a fixed order");
    if (!call.lookup.kernel->task)
        text_append(ours.reason, sizeof ours.reason, "; a thread takes %d columns at a time",
                    values_per_thread(&call));
    return struct_export(plan, &ours, sizeof ours, "pumice_plan");
}
