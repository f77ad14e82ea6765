/* What the forward and the backward pass both plan: which tables' rows are fetched to the device
 * first, and the keys by which rows are sorted. */
#pragma once

#include "kernels/batch/batch.h"
#include "ops/embed/lookup.h"
#include "ops/launcher.h"

/* Whose rows are fetched. A cached table's can be read in no other way. */
enum fetch_policy { FETCH_NONE, FETCH_CACHED, FETCH_CACHED_AND_HOST, FETCH_ALL };

/* A plan covers a window of a lookup's tables: as many as can be sorted together. */
struct batch_plan {
    const struct lookup *lookup;
    const struct lookup_table *tables;
    int count;
    enum fetch_policy policy;
    bool fetches;                        /* the rows of at least one table */
    const struct table_keys *table_keys; /* NULL if nothing is sorted */
    int64_t keys;
};

/* The quickest policy for the window that starts at table `first`. */
enum fetch_policy best_fetch_policy(const struct lookup *lookup, int64_t first);

/* Plans that window. The rows of fetched tables get keys, or with `sorts_all` those of every table.
 * It fails if `entries` of them are too many to sort. The lookup's last plan is no longer valid. */
pumice_status plan_batch(const struct lookup *lookup, int64_t first, enum fetch_policy policy,
                         bool sorts_all, int64_t entries, struct batch_plan *plan);

static inline bool is_fetched(const struct batch_plan *plan, int i)
{
    switch (plan->policy) {
    case FETCH_NONE:            return false;
    case FETCH_CACHED:          return plan->tables[i].given.cache != NULL;
    case FETCH_CACHED_AND_HOST: return plan->tables[i].given.cache || plan->tables[i].on_host;
    case FETCH_ALL:             return true;
    }
    __builtin_unreachable();
}

/* ---- describe.c: telling the kernels that sort about the plan ---- */

/* The address of a count in a summary, which is at address 0 while a workspace is only measured. */
#define SUMMARY_COUNT(address, member) \
    ((uint32_t *)((uintptr_t)(address) + offsetof(struct batch_summary, member)))

/* Gives the device's copy of the features' descriptions, or NULL. Needs the queue's lock. */
pumice_status batch_find_stored(const struct batch_plan *plan, pumice_optimizer optimizer,
                                const void **stored);

/* The workspace is as large with `stored` as without. */
struct batch batch_lay_out(const struct batch_plan *plan, const void *stored,
                           struct bump_allocator *allocator);

/* Enqueues the describing of the features, with their state if there is an optimizer. */
pumice_status batch_describe(const struct launcher *launcher, const struct batch_plan *plan,
                             const struct batch *batch, const struct step_inputs *step);
