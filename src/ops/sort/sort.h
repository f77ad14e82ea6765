/* A stable sort of items by key, in a workspace. kernels/sort/args.h describes the items. */
#pragma once

#include "kernels/sort/args.h"
#include "ops/launcher.h"

struct sorter {
    struct items items;
    uint64_t *spare;
};

/* Whether there is room in an item for `keys` keys and a payload below `capacity`. */
bool sort_fits(int64_t capacity, int64_t keys);

struct sorter sorter_lay_out(const pumice_device *device, struct bump_allocator *allocator,
                             int64_t capacity, int64_t keys);

/* These leave `items.data` pointing to the result. */
pumice_status sort_on_gpu(const struct launcher *launcher, struct sorter *sorter);
void sort_on_cpu(struct sorter *sorter);

/* Enqueues the count of the runs that start in each share. */
pumice_status count_runs_on_gpu(const struct launcher *launcher, const struct items *items);
