/* Row caches, on the host's side. kernels/batch/cache.h has the device's. */
#pragma once

#include "kernels/batch/cache.h"
#include "pumice/embed.h"
#include "runtime/cross_queue_order.h"

/* Tags are 32 bits. */
#define MOST_CACHED_ROWS INT64_C(0xffffffff)

/* The caches of one store. */
struct cache_group {
    pumice_device *device;
    struct cross_queue_order order;
    struct cache_totals *totals; /* in device memory */
    bool writable;
};

struct pumice_cache {
    struct cache_group *group;
    struct cache cache;
    pumice_table table;
};

/* The device memory that a cache takes for each of its rows. */
static inline int64_t cache_bytes_per_row(int64_t row_bytes)
{
    return line_pitch((int32_t)row_bytes) + (int64_t)sizeof(struct cache_set) / WAYS;
}
