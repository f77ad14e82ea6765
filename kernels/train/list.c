/* The steps of the backward pass that deal in positions and runs, on any GPU. args.h has the
 * method.
 *
 * Before the sort, a thread takes one position or one bag, and exchanges nothing. After it, in
 * record_runs, a block takes a share of the sorted items, and numbers the runs that start there by
 * a scan. Shared memory (LDS) holds only that scan's
 *
 *     | a total for each wave | */
#include <pumice/kernel.h>

#include "kernels/sort/runs.h"
#include "kernels/train/args.h"

/* A thread for each bag. Only means that may leave entries out need it. */
PUMICE_KERNEL(size_bags, train_args, args)
{
    const struct batch *batch = &args->batch;
    int64_t id = pumice_global_thread();
    if (id >= batch->bags.bag_count)
        return;
    const struct bag_table *table = &batch->features[feature_of_bag(batch, (uint32_t)id)].table;
    if (pooling_of(table) == PUMICE_POOL_MEAN)
        args->bag_sizes[id] = bag_size(
            &batch->bags, table, find_bags(&batch->bags, table, id - table->first_bag, 1, false));
}

/* The bag that holds a position. If the feature's bags are equally long, the first guess is right.
 * Bad offsets give some bag of the feature. */
PUMICE_INLINE uint32_t bag_at(const struct batch *batch, int feature, uint32_t position)
{
    const struct feature_facts *facts = &batch->facts[feature];
    const struct bag_table *table = &batch->features[feature].table;
    uint32_t count = table->bag_count;
    uint32_t guess = (position - facts->begin) / facts->bag_length;
    struct positions bag = claimed_bags(&batch->bags, table, guess < count ? guess : 0, 1);
    if (guess < count && bag.begin <= position && position < bag.end)
        return guess;
    uint32_t first = 0;
    while (count > 1) {
        uint32_t half = count / 2;
        first += offset_at(&batch->bags, table->first_bag + first + half) <= position ? half : 0;
        count -= half;
    }
    return first;
}

PUMICE_INLINE float pooling_factor(const train_args *args, int feature, uint32_t bag)
{
    const struct bag_table *table = &args->batch.features[feature].table;
    if (pooling_of(table) != PUMICE_POOL_MEAN)
        return 1;
    struct positions entries = claimed_bags(&args->batch.bags, table, bag, 1);
    return 1 / (float)(args->bag_sizes ? args->bag_sizes[table->first_bag + bag]
                                       : (uint32_t)entries.end - (uint32_t)entries.begin);
}

/* A thread checks one bag's offsets, and lists one position. */
PUMICE_KERNEL(list_entries, train_args, args)
{
    const struct batch *batch = &args->batch;
    uint32_t id = (uint32_t)pumice_global_thread();
    bool pooled = batch->bags.pooled;
    if (id < checked_bags(batch)) {
        int checked = pooled ? feature_of_bag(batch, id) : (int)id;
        check_bag(args, checked, pooled ? id - batch->features[checked].table.first_bag : 0);
    }
    if (id >= args->items.capacity)
        return;
    int feature = feature_at(batch, id);
    if (feature < 0) {
        list_nothing(args, id);
        return;
    }
    uint32_t bag = pooled ? bag_at(batch, feature, id) : 0;
    list_entry(args, feature, bag, pooling_factor(args, feature, bag), id);
}

PUMICE_KERNEL(list_sparse, train_args, args)
{
    if (pumice_global_thread() < args->items.capacity)
        list_sparse_entry(args, (uint32_t)pumice_global_thread());
}

/* A thread for each bag, and each column of the widest table. */
PUMICE_KERNEL(route_maxima, train_args, args)
{
    int64_t bag = pumice_global_thread() / args->widest;
    if (bag >= args->batch.bags.bag_count)
        return;
    int feature = feature_of_bag(&args->batch, (uint32_t)bag);
    route_column(args, feature, bag - args->batch.features[feature].table.first_bag,
                 (int32_t)(pumice_global_thread() - bag * args->widest));
}

/* Makes each run's record, so that the lanes that share a row need not each work it out. */
PUMICE_KERNEL(record_runs, train_args, args)
{
    const struct items *items = &args->items;
    struct scan runs = runs_before_share(items);
    if (pumice_global_thread() == 0)
        settle_runs(args, runs.total);
    if (!may_train(args, runs.total))
        return;
    if (pumice_block() == 0)
        for (int i = pumice_thread(); i < args->batch.feature_count; i += SORT_THREADS)
            advance_table(args, i);

    struct share share = share_of(items, (uint32_t)pumice_block());
    for (uint32_t first = share.begin; first < share.end; first += SORT_THREADS) {
        uint32_t at = first + (uint32_t)pumice_thread();
        bool used = at < share.end && key_at(items, at) != items->no_key;
        bool starts = used && starts_run(items, at), ends = used && ends_run(items, at);
        struct source source = {0};
        if (used)
            copy_wide(&source, &args->sources[payload_at(items, at)], sizeof source);
        uint32_t number = number_run(starts, &runs.before);
        char *row = starts ? open_destination(args, source.feature, at, number) : NULL;
        if (starts && ends) { /* the usual run, in whole stores */
            copy_wide(&args->runs[number], &(struct run){source, row, at, at + 1},
                      sizeof(struct run));
        } else if (starts) {
            copy_wide(&args->runs[number].head, &source, sizeof source);
            args->runs[number].row = row;
            args->runs[number].begin = at;
        } else if (used) {
            copy_wide(&args->sorted_sources[at], &source, sizeof source);
            if (ends)
                args->runs[number].end = at + 1;
        }
    }
}
