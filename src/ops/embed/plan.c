#include "ops/embed/plan.h"

#include <inttypes.h>

#include "base/util.h"
#include "ops/sort/sort.h"

/* Fewer bytes than this are read from the host in place sooner than they are sorted. */
#define LEAST_FETCHED_BYTES MIB

static int window_length(const struct lookup *lookup, int64_t first)
{
    return (int)MIN(MOST_FEATURES, lookup->params.table_count - first);
}

enum fetch_policy best_fetch_policy(const struct lookup *lookup, int64_t first)
{
    const pumice_embed_params *params = &lookup->params;
    if (params->kernel)
        return lookup->kernel->fetches_all ? FETCH_ALL : FETCH_CACHED;
    double host_bytes = 0, entries_each = (double)params->index_count / (double)params->table_count;
    for (int i = 0; i < window_length(lookup, first); i++)
        if (lookup->tables[first + i].on_host)
            host_bytes += entries_each * lookup->tables[first + i].row_bytes;
    return host_bytes >= LEAST_FETCHED_BYTES ? FETCH_CACHED_AND_HOST : FETCH_CACHED;
}

/* Counts through the rows of the distinct tables. It stops early at a total too large to sort. */
static int64_t number_rows(const struct batch_plan *plan, bool sorts_all, struct table_keys *keys)
{
    int64_t total = 0;
    for (int i = 0; i < plan->count && total <= LARGEST_ARRAY; i++) {
        bool sorted = sorts_all || is_fetched(plan, i);
        int owner = sorted ? 0 : i;
        while (!same_rows(&plan->tables[owner], &plan->tables[i]))
            owner++;
        keys[i] = (struct table_keys){owner == i ? total : keys[owner].first, owner};
        if (sorted && owner == i)
            total += plan->tables[i].bag.rows;
    }
    return total;
}

pumice_status plan_batch(const struct lookup *lookup, int64_t first, enum fetch_policy policy,
                         bool sorts_all, int64_t entries, struct batch_plan *plan)
{
    *plan =
        (struct batch_plan){lookup, lookup->tables + first, window_length(lookup, first), policy};
    for (int i = 0; i < plan->count; i++)
        plan->fetches |= is_fetched(plan, i);
    if (!plan->fetches && !sorts_all)
        return PUMICE_OK;
    plan->keys = number_rows(plan, sorts_all, lookup->room_for_keys);
    plan->table_keys = lookup->room_for_keys;
    const struct bag_table *last = &plan->tables[plan->count - 1].bag;
    if (plan->keys > LARGEST_ARRAY || !sort_fits(entries, plan->keys) ||
        last->first_bag + last->bag_count - plan->tables[0].bag.first_bag > INT32_MAX)
        return FAILURE(PUMICE_UNSUPPORTED,
                       "%" PRId64 " entries of %" PRId64
                       " rows are too many to sort: entries and bags must be fewer than 2^31, and "
                       "entries times rows fewer than 2^62",
                       entries, plan->keys);
    return PUMICE_OK;
}
