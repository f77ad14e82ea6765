#include "ops/embed/plan.h"

#include <inttypes.h>
#include <string.h>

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

/* Gives each sorted feature the first that has its table, by a hash of their addresses. */
static void find_owners(const struct batch_plan *plan, bool sorts_all, struct table_keys *keys)
{
    enum { EMPTY = UINT16_MAX };
    uint16_t owners[2 * MOST_FEATURES];
    uint32_t slots = 2 * (uint32_t)plan->count;
    memset(owners, 0xff, slots * sizeof *owners);
    for (int i = 0; i < plan->count; i++) {
        uint16_t owner = (uint16_t)i;
        if (sorts_all || is_fetched(plan, i)) {
            uint32_t slot = mix_bits((uint32_t)((uintptr_t)plan->tables[i].bag.data >> 4)) % slots;
            while (owners[slot] != EMPTY &&
                   !same_rows(&plan->tables[owners[slot]], &plan->tables[i]))
                slot = (slot + 1) % slots;
            owner = owners[slot] = MIN(owners[slot], owner);
        }
        keys[i] = (struct table_keys){.owner = owner};
        keys[i].place = keys[owner].users++;
    }
}

/* Counts through the rows of the distinct tables. It stops early at a total too large to sort. */
static int64_t number_rows(const struct batch_plan *plan, bool sorts_all, struct table_keys *keys)
{
    find_owners(plan, sorts_all, keys);
    int64_t total = 0;
    uint16_t places = 0;
    for (int i = 0; i < plan->count && total <= LARGEST_ARRAY; i++) {
        if (keys[i].owner != i) {
            keys[i].first = keys[keys[i].owner].first;
            keys[i].place += keys[keys[i].owner].place;
            continue;
        }
        keys[i].first = total;
        keys[i].place = places;
        places += keys[i].users;
        if (sorts_all || is_fetched(plan, i))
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
