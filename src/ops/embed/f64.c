#include "ops/embed/f64.h"

#include "base/util.h"

enum { BACKWARD_WORKSPACE_BYTES = WORKSPACE_ALIGNMENT }; /* for one flag */

static void run_on_cpu(const void *arguments)
{
    const f64_args *args = arguments;
    for (int64_t item = 0; item < args->items; item++)
        f64_item(args, item);
}

static pumice_status run_step(const struct launcher *launcher, const struct lookup *lookup,
                              f64_args *args, enum f64_step step, int64_t items)
{
    args->step = step;
    args->items = items;
    if (runs_on_cpu(lookup))
        return launch_on_cpu(launcher, "bag_f64", run_on_cpu, args, sizeof *args);
    return launch_threads(launcher, VARIANT(FAMILY_EMBED_F64), "bag_f64", MAX(items, 1), args,
                          sizeof *args);
}

static int32_t owner_of(const struct lookup *lookup, int64_t number)
{
    int32_t owner = 0;
    while (!same_rows(&lookup->tables[owner], &lookup->tables[number]))
        owner++;
    return owner;
}

static pumice_status run_for_features(const struct launcher *launcher, const struct lookup *lookup,
                                      f64_args *args, enum f64_step step)
{
    for (int64_t number = 0; number < lookup->params.table_count; number++) {
        args->table = lookup->tables[number].bag;
        args->owner = step == F64_SPREAD ? owner_of(lookup, number) : 0;
        int64_t bags = args->bags.pooled ? args->table.bag_count : args->bags.index_count;
        TRY(run_step(launcher, lookup, args, step,
                     step == F64_CHECK ? bags : bags * args->table.columns));
    }
    return PUMICE_OK;
}

pumice_status f64_forward(const struct launcher *launcher, const struct lookup *lookup)
{
    f64_args args = {.bags = lookup->bags,
                     .weights = lookup->params.weights_f64,
                     .output = lookup->params.output};
    return run_for_features(launcher, lookup, &args, F64_POOL);
}

static pumice_status run_backward(const struct launcher *launcher, const struct lookup *lookup,
                                  f64_args *args)
{
    const pumice_queue *queue = launcher->queue;
    if (!launcher->dry_run)
        TRY(queue->device->ops->clear(queue->device->chip, queue->stream, args->has_bad_data,
                                      sizeof *args->has_bad_data));
    TRY(run_for_features(launcher, lookup, args, F64_CHECK));
    TRY(run_step(launcher, lookup, args, F64_CLEAR, args->bags.index_count));
    TRY(run_for_features(launcher, lookup, args, F64_SPREAD));
    return args->sparse.count ? run_step(launcher, lookup, args, F64_COUNT, 1) : PUMICE_OK;
}

pumice_status f64_backward(const struct launcher *launcher, const struct lookup *lookup,
                           f64_args args, struct workspace workspace)
{
    TRY(workspace_begin(launcher->queue, &workspace, BACKWARD_WORKSPACE_BYTES));
    args.bags = lookup->bags;
    args.weights = lookup->params.weights_f64;
    args.has_bad_data = workspace.memory;
    return workspace_end(launcher->queue, &workspace, run_backward(launcher, lookup, &args));
}

pumice_status f64_plan(bool backward, pumice_plan *plan)
{
    const pumice_plan ours = {.kernel = "f64",
                              .reason =
                                  "a plain loop for each feature; the only one for f64 tables",
                              .workspace_bytes = backward ? BACKWARD_WORKSPACE_BYTES : 0};
    return struct_export(plan, &ours, sizeof ours, "pumice_plan");
}
