#include "ops/sort/sort.h"

#include <string.h>

#include "base/cpu_count.h"
#include "base/pool.h"
#include "base/util.h"

enum {
    SHARES_PER_UNIT = 5,                /* the blocks that a compute unit runs at once */
    LEAST_GPU_SHARE = 2 * SORT_THREADS, /* items: more than the counts that a block handles */
    LEAST_CPU_SHARE = 2048,             /* items: enough to be worth a task */
    CPU_SHARES_PER_THREAD = 8,          /* so that uneven shares even out among the threads */
    CPU_DIGIT_BITS = 11,                /* its counts take 8 KiB, and stay in the L1 cache */
    LEAST_CPU_PART = 32768,             /* items: many times the counts that a part handles */
};

static int bits_of(int64_t value)
{
    return 64 - __builtin_clzll((uint64_t)value | 1);
}

bool sort_fits(int64_t capacity, int64_t keys)
{
    return capacity <= INT32_MAX && bits_of(capacity) + bits_of(keys) <= 64;
}

struct sorter sorter_lay_out(const pumice_device *device, struct bump_allocator *allocator,
                             int64_t capacity, int64_t keys)
{
    bool gpu = device_runs_kernels(device);
    int64_t most =
        (int64_t)device->chip->compute_units * (gpu ? SHARES_PER_UNIT : CPU_SHARES_PER_THREAD);
    int64_t shares =
        MIN(MIN(most, MOST_SHARES), capacity / (gpu ? LEAST_GPU_SHARE : LEAST_CPU_SHARE) + 1);
    struct sorter sorter = {{.no_key = (uint64_t)keys,
                             .capacity = (uint32_t)capacity,
                             .shares = (uint32_t)shares,
                             .payload_bits = bits_of(capacity)}};
    sorter.items.data = bump_allocate(allocator, capacity, sizeof(uint64_t));
    sorter.spare = bump_allocate(allocator, capacity, sizeof(uint64_t));
    sorter.items.counts = bump_allocate(
        allocator, (shares + 1) << (gpu ? DIGIT_BITS : CPU_DIGIT_BITS), sizeof(uint32_t));
    return sorter;
}

static void swap_buffers(struct sorter *sorter)
{
    uint64_t *sorted = sorter->spare;
    sorter->spare = sorter->items.data;
    sorter->items.data = sorted;
}

static pumice_status launch(const struct launcher *launcher, const char *kernel, int64_t blocks,
                            const sort_args *args)
{
    return launch_threads(launcher, VARIANT(FAMILY_SORT), kernel, blocks * SORT_THREADS, args,
                          sizeof *args);
}

pumice_status sort_on_gpu(const struct launcher *launcher, struct sorter *sorter)
{
    const struct items *items = &sorter->items;
    for (int done = 0; done < bits_of((int64_t)items->no_key); done += DIGIT_BITS) {
        sort_args args = {*items, sorter->spare, items->payload_bits + done};
        TRY(launch(launcher, "count_digits", items->shares, &args));
        if (items->shares > FEW_SHARES)
            TRY(launch(launcher, "sum_counts", DIGITS, &args));
        TRY(launch(launcher, "move_items", items->shares, &args));
        swap_buffers(sorter);
    }
    return PUMICE_OK;
}

pumice_status count_runs_on_gpu(const struct launcher *launcher, const struct items *items)
{
    return launch(launcher, "count_runs", items->shares, &(sort_args){*items});
}

/* ---- The CPU: the same passes, with wider digits and a part for each thread ---- */

struct pass {
    sort_args args;
    uint32_t digits;
};

static void count_part(const void *context, int64_t part, int thread_index)
{
    (void)thread_index;
    const struct pass pass = *(const struct pass *)context;
    struct share share = share_of(&pass.args.items, (uint32_t)part);
    uint32_t *counts =
        memset(pass.args.items.counts + part * pass.digits, 0, pass.digits * sizeof *counts);
    for (uint32_t at = share.begin; at < share.end; at++)
        counts[pass.args.items.data[at] >> pass.args.shift & (pass.digits - 1)]++;
}

static void move_part(const void *context, int64_t part, int thread_index)
{
    (void)thread_index;
    const struct pass pass = *(const struct pass *)context;
    struct share share = share_of(&pass.args.items, (uint32_t)part);
    uint32_t *places = pass.args.items.counts + part * pass.digits;
    for (uint32_t at = share.begin; at < share.end; at++) {
        uint64_t item = pass.args.items.data[at];
        pass.args.to[places[item >> pass.args.shift & (pass.digits - 1)]++] = item;
    }
}

static void counts_to_places(const struct pass *pass)
{
    uint32_t place = 0, *counts = pass->args.items.counts;
    for (uint32_t digit = 0; digit < pass->digits; digit++)
        for (uint32_t part = 0; part < pass->args.items.shares; part++) {
            uint32_t count = counts[part * pass->digits + digit];
            counts[part * pass->digits + digit] = place;
            place += count;
        }
}

void sort_on_cpu(struct sorter *sorter)
{
    const struct items *items = &sorter->items;
    int bits = bits_of((int64_t)items->no_key),
        widest = MIN(CPU_DIGIT_BITS, MAX(4, bits_of(items->capacity)));
    int step = (int)divide_up(bits, divide_up(bits, widest));
    uint32_t parts = MIN((uint32_t)divide_up(items->shares, CPU_SHARES_PER_THREAD),
                         items->capacity / LEAST_CPU_PART + 1);
    for (int done = 0; done < bits; done += step) {
        struct pass pass = {{*items, sorter->spare, items->payload_bits + done}, 1U << step};
        pass.args.items.shares = parts;
        pool_run(MOST_THREADS, parts, count_part, &pass);
        counts_to_places(&pass);
        pool_run(MOST_THREADS, parts, move_part, &pass);
        swap_buffers(sorter);
    }
}
