#include "ops/sort/sort.h"

#include <string.h>

#include "base/cpu_count.h"
#include "base/pool.h"
#include "base/util.h"

enum {
    SHARES_PER_UNIT = 5,      /* the blocks that a compute unit runs at once */
    FINE_SHARES_PER_UNIT = 3, /* which leaves room for the short last one of each segment */
    LEAST_GPU_SHARE = 2 * SORT_THREADS, /* items: more than the counts that a block handles */
    LEAST_CPU_SHARE = 2048,             /* items: enough to be worth a task */
    CPU_SHARES_PER_THREAD = 8,          /* so that uneven shares even out among the threads */
    CPU_DIGIT_BITS = 11,                /* its counts take 8 KiB, and stay in the L1 cache */
    LEAST_CPU_PART = 32768,             /* items: many times the counts that a part handles */
};

static int bits_of(int64_t value)
{
    return bits_for((uint64_t)value);
}

bool sort_fits(int64_t capacity, int64_t keys)
{
    return capacity <= INT32_MAX && bits_of(capacity) + bits_of(keys) <= 64;
}

static struct sorter lay_out_items(const pumice_device *device, struct bump_allocator *allocator,
                                   int64_t capacity, int64_t keys)
{
    bool gpu = device_runs_kernels(device);
    int64_t most =
        (int64_t)device->chip->compute_units * (gpu ? SHARES_PER_UNIT : CPU_SHARES_PER_THREAD);
    int64_t shares =
        MIN(MIN(most, MOST_SHARES), capacity / (gpu ? LEAST_GPU_SHARE : LEAST_CPU_SHARE) + 1);
    struct sorter sorter = {{{.no_key = (uint64_t)keys,
                              .capacity = (uint32_t)capacity,
                              .shares = (uint32_t)shares,
                              .payload_bits = bits_of(capacity)}}};
    sorter.args.items.data = bump_allocate(allocator, capacity, sizeof(uint64_t));
    sorter.args.spare = bump_allocate(allocator, capacity, sizeof(uint64_t));
    return sorter;
}

static void lay_out_counts(struct bump_allocator *allocator, int64_t shares, int64_t keys,
                           int64_t likely_items, struct sorter *sorter)
{
    sort_args *args = &sorter->args;
    sorter->passes = passes_for((uint64_t)keys);
    sorter->in_one_launch = likely_items <= SORT_TILE;
    args->share_count = (uint32_t)shares;
    args->items.counts =
        bump_allocate(allocator, MAX(shares, args->items.shares), DIGITS * sizeof(uint32_t));
    if (shares > GROUP_SHARES && !sorter->in_one_launch)
        args->group_count_words =
            (uint32_t)sorter->passes * groups_before(args->share_count) * DIGITS;
    args->group_counts = bump_allocate(allocator, args->group_count_words, sizeof(uint32_t));
}

struct sorter sorter_lay_out(const pumice_device *device, struct bump_allocator *allocator,
                             int64_t capacity, int64_t keys)
{
    struct sorter sorter = lay_out_items(device, allocator, capacity, keys);
    struct items *items = &sorter.args.items;
    if (device_runs_kernels(device))
        lay_out_counts(allocator, items->shares, keys, capacity, &sorter);
    else
        items->counts = bump_allocate(allocator, (int64_t)(items->shares + 1) << CPU_DIGIT_BITS,
                                      sizeof(uint32_t));
    return sorter;
}

/* Segments differ in their passes, so a large batch has twice as many shares as the GPU holds at
 * once. A part of a tile takes almost as long as a whole one, so a small batch is cut finer only as
 * far as all its shares still run together. */
uint32_t sort_share_length(const pumice_device *device, int64_t capacity)
{
    int64_t each = capacity / device->chip->compute_units + 1;
    int64_t fine = round_up(divide_up(each, FINE_SHARES_PER_UNIT), LEAST_GPU_SHARE);
    return (uint32_t)MIN(fine, round_up(divide_up(each, 2 * (int64_t)SHARES_PER_UNIT), SORT_TILE));
}

struct sorter sorter_lay_out_segments(const pumice_device *device, struct bump_allocator *allocator,
                                      int64_t capacity, int64_t keys, struct segments segments)
{
    struct sorter sorter = lay_out_items(device, allocator, capacity, keys);
    int64_t shares = capacity / sort_share_length(device, capacity) + segments.pieces;
    sorter.args.shares = bump_allocate(allocator, shares, sizeof(struct sort_share));
    lay_out_counts(allocator, shares, segments.most_keys, segments.likely_items, &sorter);
    return sorter;
}

static void swap_buffers(sort_args *args)
{
    uint64_t *other = args->spare;
    args->spare = args->items.data;
    args->items.data = other;
}

static pumice_status launch(const struct launcher *launcher, const char *kernel,
                            const sort_args *args)
{
    return launch_blocks(launcher, VARIANT(FAMILY_SORT), kernel, args->share_count, args,
                         sizeof *args);
}

pumice_status sort_on_gpu(const struct launcher *launcher, struct sorter *sorter)
{
    pumice_queue *queue = launcher->queue;
    sort_args *args = &sorter->args;
    if (!args->shares && sorter->passes % 2)
        swap_buffers(args);
    if (!args->shares && args->group_count_words && !launcher->dry_run)
        TRY(queue->device->ops->clear(queue->device->chip, queue->stream, args->group_counts,
                                      args->group_count_words * sizeof(uint32_t)));
    if (sorter->in_one_launch)
        return launch(launcher, "sort_segments", args);
    for (args->pass = 0; args->pass < sorter->passes; args->pass++) {
        TRY(launch(launcher, "count_digits", args));
        TRY(launch(launcher, "move_items", args));
    }
    return PUMICE_OK;
}

pumice_status count_runs_on_gpu(const struct launcher *launcher, const struct items *items)
{
    return launch(launcher, "count_runs", &(sort_args){*items, .share_count = items->shares});
}

/* ---- The CPU: the same passes, with wider digits and a part for each thread ---- */

struct pass {
    struct items items;
    uint64_t *to;
    int shift;
    uint32_t digits;
};

static void count_part(const void *context, int64_t part, int thread_index)
{
    (void)thread_index;
    const struct pass pass = *(const struct pass *)context;
    struct share share = share_of(&pass.items, (uint32_t)part);
    uint32_t *counts =
        memset(pass.items.counts + part * pass.digits, 0, pass.digits * sizeof *counts);
    for (uint32_t at = share.begin; at < share.end; at++)
        counts[pass.items.data[at] >> pass.shift & (pass.digits - 1)]++;
}

static void move_part(const void *context, int64_t part, int thread_index)
{
    (void)thread_index;
    const struct pass pass = *(const struct pass *)context;
    struct share share = share_of(&pass.items, (uint32_t)part);
    uint32_t *places = pass.items.counts + part * pass.digits;
    for (uint32_t at = share.begin; at < share.end; at++) {
        uint64_t item = pass.items.data[at];
        pass.to[places[item >> pass.shift & (pass.digits - 1)]++] = item;
    }
}

static void counts_to_places(const struct pass *pass)
{
    uint32_t place = 0, *counts = pass->items.counts;
    for (uint32_t digit = 0; digit < pass->digits; digit++)
        for (uint32_t part = 0; part < pass->items.shares; part++) {
            uint32_t count = counts[part * pass->digits + digit];
            counts[part * pass->digits + digit] = place;
            place += count;
        }
}

void sort_on_cpu(struct sorter *sorter)
{
    const struct items *items = &sorter->args.items;
    int bits = bits_of((int64_t)items->no_key),
        widest = MIN(CPU_DIGIT_BITS, MAX(4, bits_of(items->capacity)));
    int step = (int)divide_up(bits, divide_up(bits, widest));
    uint32_t parts = MIN((uint32_t)divide_up(items->shares, CPU_SHARES_PER_THREAD),
                         items->capacity / LEAST_CPU_PART + 1);
    for (int done = 0; done < bits; done += step) {
        struct pass pass = {*items, sorter->args.spare, items->payload_bits + done, 1U << step};
        pass.items.shares = parts;
        pool_run(MOST_THREADS, parts, count_part, &pass);
        counts_to_places(&pass);
        pool_run(MOST_THREADS, parts, move_part, &pass);
        swap_buffers(&sorter->args);
    }
}
