/* A stable sort of items by key, in a workspace. kernels/sort/args.h describes the items. */
#pragma once

#include "kernels/sort/args.h"
#include "ops/launcher.h"

/* The shares of `items` serve the CPU's sort, and the numbering of runs. A GPU's sort uses them
 * too, unless it has segments. */
struct sorter {
    sort_args args;
    int passes;         /* the most that a segment takes */
    bool in_one_launch; /* the segments are likely to be small */
};

/* Whether there is room in an item for `keys` keys and a payload below `capacity`. */
bool sort_fits(int64_t capacity, int64_t keys);

struct sorter sorter_lay_out(const pumice_device *device, struct bump_allocator *allocator,
                             int64_t capacity, int64_t keys);

/* A sort on a GPU, whose items come in `pieces` that only the device knows the lengths of. One or
 * more pieces make a segment. The kernel that lists the items cuts each piece into shares of
 * sort_share_length, describes those, and zeroes the groups' counts. */
struct segments {
    int64_t pieces;
    int64_t most_keys;    /* of a segment */
    int64_t likely_items; /* in the largest, or the capacity if there is no telling */
};

uint32_t sort_share_length(const pumice_device *device, int64_t capacity);

struct sorter sorter_lay_out_segments(const pumice_device *device, struct bump_allocator *allocator,
                                      int64_t capacity, int64_t keys, struct segments segments);

/* These leave `items.data` pointing to the result. Without segments it starts as the input. */
pumice_status sort_on_gpu(const struct launcher *launcher, struct sorter *sorter);
void sort_on_cpu(struct sorter *sorter);

/* Enqueues the count of the runs that start in each share. */
pumice_status count_runs_on_gpu(const struct launcher *launcher, const struct items *items);
