/* The backward pass's launches. */
#include "base/util.h"
#include "ops/train/train.h"

enum { BLOCK_THREADS = 256 };

static pumice_status launch(const struct launcher *launcher, struct variant module,
                            const char *kernel, int64_t threads, const train_args *args)
{
    return launch_threads(launcher, module, kernel, threads, args, sizeof *args);
}

static pumice_status list_entries(const struct launcher *launcher, const train_args *args)
{
    int64_t entries = args->items.capacity, bags = args->batch.bags.bag_count;
    if (!args->gradient)
        return launch(launcher, VARIANT(FAMILY_TRAIN_LIST), "list_sparse", entries, args);
    if (args->bag_sizes)
        TRY(launch(launcher, VARIANT(FAMILY_TRAIN_LIST), "size_bags", bags, args));
    TRY(launch(launcher, VARIANT(FAMILY_TRAIN_LIST), "list_entries",
               MAX(entries, (int64_t)checked_bags(&args->batch)), args));
    if (args->routed)
        TRY(launch(launcher, VARIANT(FAMILY_TRAIN_LIST), "route_maxima", bags * args->widest,
                   args));
    return PUMICE_OK;
}

static pumice_status update_rows(const struct launcher *launcher, struct variant module,
                                 train_args *args)
{
    int64_t entries = args->items.capacity;
    TRY(count_runs_on_gpu(launcher, &args->items));
    TRY(launch(launcher, VARIANT(FAMILY_TRAIN_LIST), "record_runs",
               (int64_t)args->items.shares * SORT_THREADS, args));
    for (args->level = 1; args->level <= args->levels; args->level++)
        TRY(launch(launcher, module, "sum_chunks",
                   entries >> args->level * GPU_CHUNK_BITS << args->group_bits, args));

    /* The kernel is persistent: it has no more blocks than the GPU holds at once. */
    int64_t resident = (int64_t)launcher->queue->device->chip->compute_units *
                       builtin_module(module)->blocks_per_unit;
    int64_t threads =
        MIN(resident, divide_up(entries << args->group_bits, BLOCK_THREADS)) * BLOCK_THREADS;
    args->groups = (uint32_t)(threads >> args->group_bits);
    const char *kernel = args->optimizer ? optimizer_info(args->optimizer).name : "keep_gradient";
    return launch(launcher, module, kernel, threads, args);
}

pumice_status train_on_gpu(const struct launcher *launcher, struct training *training, int values)
{
    train_args *args = &training->args;
    struct variant module = {FAMILY_TRAIN, .values = values};
    int lanes = launcher->queue->device->chip->wave_size;
    while (1 << args->group_bits < MIN(lanes, args->widest / values))
        args->group_bits++;

    args->items = training->sorter.items;
    TRY(list_entries(launcher, args));
    if (args->weight_gradients)
        TRY(launch(launcher, module, "weigh_entries",
                   (int64_t)args->items.capacity << args->group_bits, args));
    if (!changes_something(args))
        return PUMICE_OK;
    TRY(sort_on_gpu(launcher, &training->sorter));
    args->items = training->sorter.items;
    return update_rows(launcher, module, args);
}
