/* The backward pass on a GPU: how its work is divided, and its launches. */
#include "base/number.h"
#include "base/util.h"
#include "ops/train/train.h"

/* ---- Dividing the work ---- */

static bool needs_bag_sizes(const struct batch_plan *batch)
{
    for (int i = 0; i < batch->count; i++) {
        const struct bag_table *table = &batch->tables[i].bag;
        if (pooling_of(table) == PUMICE_POOL_MEAN && may_leave_out(&batch->lookup->bags, table))
            return true;
    }
    return false;
}

/* Lets the items carry their gradients' offsets, if those say all that a source would, and fit. */
static bool put_offsets_in_items(const struct backward *call, struct training *training)
{
    const struct lookup *lookup = &call->lookup;
    if (!call->params.gradient || lookup->bags.weights || call->params.weight_gradients ||
        has_pooling(lookup, PUMICE_POOL_MEAN) || has_pooling(lookup, PUMICE_POOL_MAX))
        return false;
    uint64_t alignments = 256, end = 0;
    for (const struct lookup_table *table = lookup->tables;
         table < lookup->tables + lookup->params.table_count; table++) {
        int64_t rows = lookup->bags.pooled ? table->bag.bag_count : lookup->bags.index_count;
        alignments |= (uint64_t)(table->bag.output_offset | table->bag.output_pitch);
        end = MAX(
            end, (uint64_t)(table->bag.output_offset + MAX(rows - 1, 0) * table->bag.output_pitch));
    }
    struct items *items = &training->sorter.args.items;
    int offset_bits = __builtin_ctzll(alignments), payload_bits = bits_for(end >> offset_bits);
    if (payload_bits > 32 || payload_bits + bits_for(items->no_key) > 64)
        return false;
    training->args.offset_bits = offset_bits;
    items->payload_bits = payload_bits;
    return true;
}

/* Each table is a segment of the sort. Only where bags seem to be equally long is its size known.
 */
static struct segments segments_of(const struct batch_plan *batch)
{
    const struct bags *bags = &batch->lookup->bags;
    bool equal_bags = !bags->offsets || bags->index_count == bags->bag_count;
    struct segments segments = {batch->count, .likely_items = equal_bags ? 0 : bags->index_count};
    for (int i = 0; i < batch->count; i++) {
        const struct bag_table *table = &batch->tables[i].bag;
        segments.most_keys = MAX(segments.most_keys, table->rows);
        if (equal_bags)
            segments.likely_items = MAX(segments.likely_items, table->bag_count * bags->bag_length *
                                                                   batch->table_keys[i].users);
    }
    return segments;
}

/* A small batch gives each wave that the GPU holds a few items, so that none has many rows to
 * update in turn. A large one has ten times as many waves, since their work varies. A wave adds the
 * entries at both ends of a long run itself, so chunks are about as long as its range. */
static void divide_sums(const pumice_device *device, int64_t entries, train_args *args)
{
    enum { LEAST_RANGE = 4, SHORT_RANGE = 16, MOST_RANGE = 64, MOST_CHUNK = 256 };
    const struct chip *chip = device->chip;
    int64_t resident = (int64_t)chip->compute_units * (MOST_WAVE_THREADS / chip->wave_size) *
                       builtin_module(VARIANT(FAMILY_TRAIN, .values = 1))->blocks_per_unit;
    int64_t each = entries / resident + 1, range = MAX(MIN(each, SHORT_RANGE), each / 10);
    if (each >= 3 * (int64_t)chip->wave_size) /* enough for every wave to fill a window */
        range = MAX(range, chip->wave_size);
    args->range = (uint32_t)MIN(MAX(range, LEAST_RANGE), MOST_RANGE);
    args->chunk_bits = __builtin_ctz((unsigned)chip->wave_size);
    while (1 << args->chunk_bits < MIN(each / 7, MOST_CHUNK))
        args->chunk_bits++;
}

void lay_out_for_gpu(const struct backward *call, const struct batch_plan *batch,
                     struct bump_allocator *allocator, struct training *training)
{
    const pumice_device *device = call->lookup.queue->device;
    train_args *args = &training->args;
    int64_t entries = call->entries;
    training->sorter =
        reads_sparse(&call->params)
            ? sorter_lay_out(device, allocator, entries, batch->keys)
            : sorter_lay_out_segments(device, allocator, entries, batch->keys, segments_of(batch));
    training->sorter.args.items.count = SUMMARY_COUNT(args->batch.summary, entries);
    args->batch.places = bump_allocate(allocator, batch->count + 1, sizeof *args->batch.places);
    args->batch.share_length = sort_share_length(device, entries);
    if (!put_offsets_in_items(call, training))
        args->sources = bump_allocate(allocator, entries, sizeof *args->sources);
    if (needs_bag_sizes(batch))
        args->bag_sizes =
            bump_allocate(allocator, call->lookup.bags.bag_count, sizeof *args->bag_sizes);
    if (!changes_something(args))
        return;
    divide_sums(device, entries, args);
    args->chunk_sums =
        bump_allocate(allocator, entries >> args->chunk_bits, (size_t)args->widest * sizeof(float));
    if (!args->optimizer)
        args->first_runs =
            bump_allocate(allocator, entries / args->range + 1, sizeof *args->first_runs);
}

/* ---- Launching ---- */

static pumice_status launch_list(const struct launcher *launcher, const char *kernel,
                                 int64_t threads, const train_args *args)
{
    return launch_blocks(launcher, VARIANT(FAMILY_TRAIN_LIST), kernel,
                         divide_up(threads, SORT_THREADS), args, sizeof *args);
}

static pumice_status list_entries(const struct launcher *launcher, const struct training *training)
{
    const train_args *args = &training->args;
    int64_t bags = args->batch.bags.bag_count;
    if (!training->sorter.args.shares)
        return launch_list(launcher, "list_sparse", args->items.capacity, args);
    if (args->bag_sizes)
        TRY(launch_list(launcher, "size_bags", bags, args));
    list_args both = {*args, training->sorter.args};
    both.blocks = MAX(both.sort.share_count, checked_bags(&args->batch) / SORT_TILE);
    TRY(launch_blocks(launcher, VARIANT(FAMILY_TRAIN_LIST), "list_entries", both.blocks, &both,
                      sizeof both));
    return args->routed ? launch_list(launcher, "route_maxima", bags * args->widest, args)
                        : PUMICE_OK;
}

static pumice_status weigh_entries(const struct launcher *launcher, const train_args *args,
                                   int values)
{
    int lanes = 1;
    while (lanes < launcher->queue->device->chip->wave_size && 2 * values * lanes < args->widest)
        lanes *= 2;
    return launch_blocks(launcher, VARIANT(FAMILY_TRAIN_SUMS, .values = values), "weigh_entries",
                         divide_up((int64_t)args->items.capacity * lanes, SPAN_THREADS), args,
                         sizeof *args);
}

static pumice_status update_rows(const struct launcher *launcher, const train_args *args,
                                 int values)
{
    int64_t entries = args->items.capacity, wave = launcher->queue->device->chip->wave_size;
    if (!args->optimizer) {
        TRY(count_runs_on_gpu(launcher, &args->items));
        TRY(launch_list(launcher, "number_runs", (int64_t)args->items.shares * SORT_THREADS, args));
    }
    TRY(launch_blocks(launcher, VARIANT(FAMILY_TRAIN_SUMS, .values = values), "sum_chunks",
                      (entries >> args->chunk_bits) * wave / SPAN_THREADS + 1, args, sizeof *args));
    return launch_waves(launcher, VARIANT(FAMILY_TRAIN, .values = values),
                        args->optimizer ? optimizer_info(args->optimizer).name : "keep_gradient",
                        divide_up(entries, args->range), args, sizeof *args);
}

pumice_status train_on_gpu(const struct launcher *launcher, struct training *training, int values)
{
    train_args *args = &training->args;
    args->items = training->sorter.args.items;
    TRY(list_entries(launcher, training));
    if (args->weight_gradients)
        TRY(weigh_entries(launcher, args, values));
    if (!changes_something(args))
        return PUMICE_OK;
    TRY(sort_on_gpu(launcher, &training->sorter));
    args->items = training->sorter.args.items;
    return update_rows(launcher, args, values);
}
