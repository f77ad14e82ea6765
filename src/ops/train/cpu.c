/* The backward pass on the CPU. Each step is a job of the thread pool, whose tasks are shares of
 * the bags or of the entries. Which thread takes a task changes no bit. */
#include <string.h>

#include "base/pool.h"
#include "base/util.h"
#include "ops/train/train.h"

enum {
    CHUNK = 1 << CPU_CHUNK_BITS,
    ENTRIES_AHEAD = 8, /* the prefetch distance; an entry brings a gradient, a row and state */
    MOST_BYTES_AHEAD = 1024, /* of each; the processor's own prefetcher follows a longer row */
};

static void for_each_share(const struct training *training, pool_task *task)
{
    pool_run(training->threads, training->args.items.shares, task, training);
}

/* ---- Listing ---- */

/* Goes through a share of the checked_bags. Without pooling, a feature is one bag. */
struct bag_walk {
    int64_t left;
    int feature;
    int64_t bag; /* among the feature's */
};

static int64_t bags_of(const struct batch *batch, int feature)
{
    return batch->bags.pooled ? batch->features[feature].table.bag_count : 1;
}

static void move_on(const struct batch *batch, struct bag_walk *walk, int64_t bags)
{
    walk->left -= bags;
    walk->bag += bags;
    while (walk->left && walk->bag >= bags_of(batch, walk->feature))
        walk->bag -= bags_of(batch, walk->feature++);
}

static struct bag_walk walk_share(const train_args *args, int64_t share)
{
    int64_t bags = checked_bags(&args->batch);
    struct bag_walk walk = {bags * (share + 1) / args->items.shares};
    move_on(&args->batch, &walk, bags * share / args->items.shares);
    return walk;
}

static void check_bags(const void *context, int64_t share, int thread_index)
{
    (void)thread_index;
    const train_args *args = context;
    for (struct bag_walk at = walk_share(args, share); at.left; move_on(&args->batch, &at, 1))
        check_bag(args, at.feature, at.bag);
}

static void list_bags(const void *context, int64_t share, int thread_index)
{
    (void)thread_index;
    /* In a local copy, the compiler knows that no store changes the arguments. */
    const train_args copy = *(const train_args *)context, *args = &copy;
    const struct bags *bags = &args->batch.bags;
    for (struct bag_walk at = walk_share(args, share); at.left; move_on(&args->batch, &at, 1)) {
        const struct bag_table *table = &args->batch.features[at.feature].table;
        struct positions bag =
            claimed_bags(bags, table, at.bag, bags->pooled ? 1 : table->bag_count);
        float size = pooling_of(table) == PUMICE_POOL_MEAN ? (float)bag_size(bags, table, bag) : 1;
        for (int64_t position = bag.begin; position < bag.end; position++)
            list_entry(args, at.feature, at.bag, 1 / MAX(size, 1), (uint32_t)position);
    }
}

static void route_bags(const void *context, int64_t share, int thread_index)
{
    (void)thread_index;
    const train_args *args = context;
    for (struct bag_walk at = walk_share(args, share); at.left; move_on(&args->batch, &at, 1))
        for (int32_t column = 0; column < args->widest; column++)
            route_column(args, at.feature, at.bag, column);
}

static void list_sparse(const void *context, int64_t number, int thread_index)
{
    (void)thread_index;
    const train_args *args = context;
    struct share share = share_of(&args->items, (uint32_t)number);
    for (uint32_t at = share.begin; at < share.end; at++)
        list_sparse_entry(args, at);
}

static void weigh_entries(const void *context, int64_t number, int thread_index)
{
    (void)thread_index;
    const struct training *training = context;
    const train_args *args = &training->args;
    struct share share = share_of(&args->items, (uint32_t)number);
    for (uint32_t at = share.begin; at < share.end; at++) {
        const char *row = weighted_row(args, at);
        args->weight_gradients[at] =
            row ? args->weight_gradients[at] * training->loops->dot(args, &args->sources[at], row)
                : 0;
    }
}

/* Bad offsets could give a position to two bags, so then none is listed. */
static void list_entries(const struct training *training)
{
    const train_args *args = &training->args;
    const struct batch *batch = &args->batch;
    for_each_share(training, check_bags);
    bool valid = !batch->summary->has_bad_data && batch->bags.bag_count;
    uint32_t begin = valid ? batch->facts[0].begin : 0,
             end = valid ? batch->facts[batch->feature_count - 1].end : 0;
    for (uint32_t at = 0; at < begin; at++)
        list_nothing(args, at);
    for (uint32_t at = end; at < args->items.capacity; at++)
        list_nothing(args, at);
    if (valid)
        for_each_share(training, list_bags);
    if (args->routed)
        for_each_share(training, route_bags);
    if (args->weight_gradients)
        for_each_share(training, weigh_entries);
}

/* ---- Summing and updating ---- */

static void gather_sources(const void *context, int64_t number, int thread_index)
{
    (void)thread_index;
    const train_args *args = context;
    const struct items items = args->items;
    struct share share = share_of(&items, (uint32_t)number);
    uint32_t runs = 0;
    for (uint32_t at = share.begin; at < share.end && key_at(&items, at) != items.no_key; at++) {
        args->sorted_sources[at] = args->sources[payload_at(&items, at)];
        runs += starts_run(&items, at);
    }
    items.counts[number] = runs;
}

static float *chunk_sum(const train_args *args, uint32_t chunk)
{
    return args->chunk_sums + chunk * cpu_sum_pitch(args);
}

static void sum_chunks(const void *context, int64_t number, int thread_index)
{
    (void)thread_index;
    const struct training *training = context;
    const train_args *args = &training->args;
    struct share share = share_of(&args->items, (uint32_t)number);
    for (uint32_t chunk = share.begin / CHUNK; chunk < share.end / CHUNK; chunk++)
        if (is_inside_run(args, CPU_CHUNK_BITS, chunk, args->items.capacity))
            training->loops->add_entries(args, chunk * CHUNK, (chunk + 1) * CHUNK, true,
                                         chunk_sum(args, chunk));
}

static void sum_run(const struct training *training, const struct run *run, float *sum)
{
    const train_args *args = &training->args;
    uint32_t at = MIN(run->end, (run->begin / CHUNK + 1) * CHUNK);
    training->loops->add_entries(args, run->begin, at, true, sum);
    for (; run->end - at >= CHUNK; at += CHUNK)
        for (int32_t column = 0; column < args->batch.features[run->head.feature].table.columns;
             column++)
            sum[column] += chunk_sum(args, at / CHUNK)[column];
    if (at < run->end)
        training->loops->add_entries(args, at, run->end, false, sum);
}

static void prefetch(const void *start, int64_t bytes)
{
    uintptr_t end = (uintptr_t)start + (uintptr_t)MIN(bytes, MOST_BYTES_AHEAD);
    for (uintptr_t line = (uintptr_t)start / CACHE_LINE * CACHE_LINE; line < end;
         line += CACHE_LINE)
        __builtin_prefetch((const void *)line);
}

static void prefetch_entry(const train_args *args, uint32_t at)
{
    if (at >= args->items.capacity || key_at(&args->items, at) == args->items.no_key)
        return;
    const struct source *source = &args->sorted_sources[at];
    const struct feature *feature = &args->batch.features[source->feature];
    int64_t row = row_of_item(args, feature, at), columns = feature->table.columns;
    prefetch(source->gradient, columns * pumice_type_bytes(args->source_type));
    if (args->optimizer)
        prefetch(row_at(&feature->table, row), feature->cache.row_bytes);
    for (int slot = 0; slot < slot_count(args->optimizer); slot++) {
        const float *state = slot_row(feature, args->optimizer, slot, row);
        if (slot_of(args->optimizer, slot).extent == PER_ELEMENT)
            prefetch(state, columns * (int64_t)sizeof *state);
        else
            __builtin_prefetch(state);
    }
}

/* A share takes the runs that start in it. */
static void update_rows(const void *context, int64_t number, int thread_index)
{
    const struct training copy = *(const struct training *)context, *training = &copy;
    const train_args *args = &training->args;
    struct share share = share_of(&args->items, (uint32_t)number);
    float *sum = training->thread_sums + thread_index * cpu_sum_pitch(args);
    uint32_t runs = args->items.counts[number], at = share.begin;
    while (at < share.end && !starts_run(&args->items, at))
        at++;
    while (at < share.end && key_at(&args->items, at) != args->items.no_key) {
        struct run run = {args->sorted_sources[at], .begin = at};
        do {
            if (at - run.begin < 2 * ENTRIES_AHEAD)
                prefetch_entry(args, at + ENTRIES_AHEAD);
        } while (!ends_run(&args->items, at++));
        run.end = at;
        const struct feature *feature = &args->batch.features[run.head.feature];
        run.row = open_destination(args, feature, row_of_item(args, feature, run.begin), runs++);
        sum_run(training, &run, sum);
        if (args->optimizer)
            training->loops->update_row(args, &run, sum);
        else
            memcpy(run.row, sum,
                   (size_t)args->batch.features[run.head.feature].table.columns * sizeof *sum);
    }
}

void train_on_cpu(const void *arguments)
{
    struct training training = *(const struct training *)arguments;
    train_args *args = &training.args;
    args->items = training.sorter.args.items;
    if (args->gradient)
        list_entries(&training);
    else
        for_each_share(&training, list_sparse);
    if (!changes_something(args) || args->batch.summary->has_bad_data)
        return;
    sort_on_cpu(&training.sorter);
    args->items = training.sorter.args.items;

    for_each_share(&training, gather_sources);
    uint32_t runs = 0;
    for (uint32_t share = 0; share < args->items.shares; share++) {
        runs += args->items.counts[share];
        args->items.counts[share] = runs - args->items.counts[share];
    }
    settle_runs(args, runs);
    if (!may_train(args, runs))
        return;
    for (int number = 0; number < args->batch.feature_count; number++)
        advance_table(args, number);
    for_each_share(&training, sum_chunks);
    for_each_share(&training, update_rows);
}
