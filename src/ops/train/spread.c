/* The backward pass that writes an entry for each index. kernels/train/spread.h has the method. */
#include "kernels/train/spread.h"

#include "base/util.h"
#include "ops/train/train.h"

enum {
    VECTORS_PER_THREAD = 4,
    SPREAD_WORKSPACE_BYTES = SORT_THREADS * sizeof(uint32_t), /* for the verdicts */
};

static void spread_on_cpu(const void *arguments)
{
    const spread_args *args = arguments;
    bool is_spoilt = meets_bad_data(args, 0, 1);
    for (uint32_t position = 0; position < args->bags.index_count; position++) {
        struct source source = open_entry(args, position, is_spoilt);
        float *values = values_of_entry(args, position);
        for (int32_t column = 0; column < args->table.columns; column++)
            values[column] =
                source.gradient ? ((const float *)source.gradient)[column] * source.scale : 0;
    }
    if (args->sparse.count)
        *args->sparse.count = args->bags.index_count;
}

static pumice_status spread_on_gpu(const struct launcher *launcher, spread_args *args)
{
    const struct bag_table *table = &args->table;
    int64_t count = args->bags.index_count;
    uint64_t alignments = (uintptr_t)args->gradient | (uintptr_t)args->sparse.values |
                          (uint64_t)(table->output_offset | table->output_pitch) |
                          (uint64_t)(table->columns | args->sparse.stride) * sizeof(float);
    args->values = widest_access_for(alignments) == 16 ? 4 : 1;
    args->checkers = (uint32_t)MIN(MAX(count, (int64_t)table->bag_count) / SORT_THREADS + 1,
                                   (int64_t)SORT_THREADS);
    int64_t tile = divide_up((int64_t)VECTORS_PER_THREAD * SORT_THREADS * args->values,
                             MAX(table->columns, 1));
    args->tile = (uint32_t)MIN(tile, (int64_t)SORT_THREADS);
    struct variant module = VARIANT(FAMILY_TRAIN_LIST);
    TRY(launch_blocks(launcher, module, "check_entries", args->checkers, args, sizeof *args));
    return launch_blocks(launcher, module, "spread_entries", MAX(divide_up(count, args->tile), 1),
                         args, sizeof *args);
}

pumice_status spread_gradient(const struct launcher *launcher, const struct backward *call,
                              struct workspace workspace)
{
    const struct lookup *lookup = &call->lookup;
    spread_args args = {lookup->bags, lookup->tables[0].bag, call->params.gradient,
                        sparse_of(&call->sparse_out)};
    if (runs_on_cpu(lookup))
        return launch_on_cpu(launcher, "spread_entries", spread_on_cpu, &args, sizeof args);
    TRY(workspace_begin(launcher->queue, &workspace, SPREAD_WORKSPACE_BYTES));
    args.verdicts = workspace.memory;
    return workspace_end(launcher->queue, &workspace, spread_on_gpu(launcher, &args));
}

pumice_status spread_plan(const struct backward *call, pumice_plan *plan)
{
    const pumice_plan ours = {.kernel = call->lookup.kernel->info.name,
                              .reason = "checks the indices, and then gives each an entry",
                              .workspace_bytes =
                                  runs_on_cpu(&call->lookup) ? 0 : SPREAD_WORKSPACE_BYTES};
    return struct_export(plan, &ours, sizeof ours, "pumice_plan");
}
