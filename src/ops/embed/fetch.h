/* Fetching the rows that a batch needs of host tables: the workspace and the launches.
 * kernels/batch/fetch.c has the method. Plans and --kernel call this way "staged". */
#pragma once

#include "kernels/batch/fetch.h"
#include "ops/embed/plan.h"
#include "ops/sort/sort.h"

enum fetch_purpose { FETCH_TO_POOL, FETCH_TO_TRAIN, FETCH_AHEAD };

/* A fetch with its workspace laid out. */
struct fetch {
    fetch_args args;
    struct sorter missing, evicted;
};

struct fetch fetch_lay_out(const struct batch_plan *plan, const struct batch *batch,
                           enum fetch_purpose purpose, struct bump_allocator *allocator);

/* Enqueues the fetching, once the batch is described. */
pumice_status fetch_rows(const struct launcher *launcher, struct fetch *fetch);

/* Enqueues the writing back of a cache's dirty lines. Needs the order of the cache's group. */
pumice_status flush_cache(pumice_queue *queue, const pumice_cache *cache, bool empties);
