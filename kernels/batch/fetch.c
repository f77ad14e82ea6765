/* Bringing the rows that a batch needs of host tables to the device, on any GPU.
 *
 * Read at random, a large host table gives a fifth of the link's speed, most likely for want of
 * address translations. Read in the order of its addresses, it gives nearly all. So:
 *
 *     list_missing    finds each entry's row in the cache, or lists it; a thread for a few entries
 *     (the list is sorted, and a row's entries become a run)
 *     place_runs      gives each run a cache line, or else a spare row in the workspace; a block
 *                     for each share of the list, and a thread for each item
 *     (the dirty lines that were taken are sorted too)
 *     write_back      copies those lines to the host; a thread for each access of a row
 *     fetch_runs      copies each run's row from the host likewise, and tells its entries where
 *
 * Threads race for lines and for places in the lists, which decides where a row lies and nothing
 * else. Rows go from global memory to global memory. Shared memory (LDS) holds only
 *
 *     | a total for each wave, for the scans of block.h | where the block's items go in the list |
 */
#include "kernels/batch/fetch.h"

#include <pumice/kernel.h>

#include "kernels/nvidia/pdl.h"
#include "kernels/sort/runs.h"

PUMICE_INLINE void count_in(uint64_t *total, uint32_t count)
{
    if (count)
        __atomic_fetch_add(total, count, __ATOMIC_RELAXED);
}

/* What a thread has found. Two of the counts share a word, so that one scan sums both. */
enum { LISTED = 1, HIT = 1 << 16 };
_Static_assert(POSITIONS_PER_THREAD *PUMICE_BLOCK_THREADS < HIT, "a block's counts fit a field");

struct lookup_counts {
    uint32_t listed_and_hit, missed;
};

/* Says whether the position's row has to be fetched, and if so makes its item. */
PUMICE_INLINE bool look_up(const fetch_args *args, uint32_t position, uint64_t *item,
                           struct lookup_counts *counts)
{
    const struct batch *batch = &args->batch;
    int number = feature_at(batch, position);
    if (number < 0 || !batch->features[number].fetched)
        return false;
    const struct feature *feature = &batch->features[number];
    int64_t index = index_at(&batch->bags, position);
    if (!is_row(&feature->table, index) || is_padding(&feature->table, index)) {
        if (args->locations) {
            args->locations[position] = NOWHERE;
            report_bad_index(&batch->bags, &feature->table,
                             (struct positions){position, position + 1});
        }
        return false;
    }
    struct line line = find_line(&feature->cache, index);
    if (line.way < 0) {
        *item = make_item(&args->missing, (uint64_t)(feature->first_key + index), position);
        counts->listed_and_hit += LISTED;
        counts->missed += feature->cache.sets != NULL;
        return true;
    }
    touch_line(&feature->cache, line, batch->summary->now, args->counts_hits * ONE_USE);
    if (args->locations)
        args->locations[position] = (int64_t)line_address(&feature->cache, line);
    counts->listed_and_hit += HIT;
    return false;
}

PUMICE_KERNEL(list_missing, fetch_args, args)
{
    pdl_begin();
    PUMICE_SHARED uint32_t first_place;
    const struct batch *batch = &args->batch;
    if (args->spans && pumice_block() == 0)
        for (int i = pumice_thread(); i < batch->feature_count; i += PUMICE_BLOCK_THREADS)
            args->spans[i] = batch->summary->out_of_order
                                 ? (struct positions){0}
                                 : (struct positions){batch->facts[i].begin, batch->facts[i].end};

    uint64_t items[POSITIONS_PER_THREAD];
    bool listed[POSITIONS_PER_THREAD];
    struct lookup_counts counts = {0};
    PUMICE_UNROLL
    for (int i = 0; i < POSITIONS_PER_THREAD; i++) {
        int64_t position =
            (pumice_block() * POSITIONS_PER_THREAD + i) * PUMICE_BLOCK_THREADS + pumice_thread();
        listed[i] = look_up(args, (uint32_t)position, &items[i], &counts);
    }

    struct scan scan = block_scan(counts.listed_and_hit);
    uint32_t missed = args->counts_hits ? block_scan(counts.missed).total : 0;
    if (pumice_thread() == 0) {
        first_place =
            __atomic_fetch_add(&batch->summary->listed, scan.total % HIT, __ATOMIC_RELAXED);
        if (args->counts_hits) {
            count_in(&args->totals->hits, scan.total / HIT);
            count_in(&args->totals->misses, missed);
        }
    }
    pumice_barrier();
    uint32_t place = first_place + scan.before % HIT;
    PUMICE_UNROLL
    for (int i = 0; i < POSITIONS_PER_THREAD; i++)
        if (listed[i])
            args->missing.data[place++] = items[i];
}

PUMICE_INLINE void list_eviction(const fetch_args *args, const struct bag_table *table,
                                 int64_t first_key, const struct cache *cache, struct line line)
{
    int64_t row = cache->sets[line.set].tags[line.way] - 1;
    uint32_t place = __atomic_fetch_add(&args->batch.summary->evictions, 1, __ATOMIC_RELAXED);
    args->evictions[place] =
        (struct transfer){row_at(table, row), line_address(cache, line), cache->row_bytes};
    args->evicted.data[place] = make_item(&args->evicted, (uint64_t)(first_key + row), place);
}

/* Plans the fetch of the run that starts at `at`, and says whether it got a line. */
PUMICE_INLINE bool place_run(const fetch_args *args, uint32_t at, uint32_t run)
{
    const struct batch *batch = &args->batch;
    const struct feature *feature =
        &batch->features[feature_at(batch, payload_at(&args->missing, at))];
    const struct cache *cache = &feature->cache;
    int64_t row = (int64_t)key_at(&args->missing, at) - feature->first_key;
    struct transfer fetch = {row_at(&feature->table, row), NULL, cache->row_bytes};

    bool dirty = false;
    struct line line = cache->sets ? claim_line(cache, row, batch->summary->now,
                                                args->counts_hits * ONE_USE, &dirty)
                                   : (struct line){0, -1};
    if (dirty)
        list_eviction(args, &feature->table, feature->first_key, cache, line);
    if (line.way >= 0) {
        cache->sets[line.set].tags[line.way] = (uint32_t)row + 1;
        fetch.device = line_address(cache, line);
    } else if (args->spare_rows) {
        fetch.device = args->spare_rows + run * line_pitch(args->widest_row);
    } else {
        fetch.bytes = 0;
    }
    args->fetches[run] = fetch;
    return line.way >= 0;
}

PUMICE_KERNEL(place_runs, fetch_args, args)
{
    pdl_begin();
    struct share share = share_of(&args->missing, (uint32_t)pumice_block());
    if (share.begin == share.end)
        return;
    struct scan runs = runs_before_share(&args->missing);
    if (pumice_global_thread() == 0)
        args->batch.summary->runs = runs.total;
    uint32_t filled = 0;
    for (uint32_t first = share.begin; first < share.end; first += SORT_THREADS) {
        uint32_t at = first + (uint32_t)pumice_thread();
        bool starts = at < share.end && starts_run(&args->missing, at);
        uint32_t run = number_run(starts, &runs.before);
        if (at < share.end && args->runs_of_items)
            args->runs_of_items[at] = run;
        if (starts)
            filled += place_run(args, at, run);
    }
    filled = args->totals ? block_scan(filled).total : 0;
    if (pumice_thread() == 0 && filled)
        count_in(&args->totals->filled, filled);
}

PUMICE_INLINE void copy_access(char *to, const char *from, int bytes)
{
    if (bytes == 16)
        pumice_store_bits(pumice_opaque(to), 16, pumice_load_bits(pumice_opaque(from), 16));
    else if (bytes == 8)
        pumice_store_bits(pumice_opaque(to), 8, pumice_load_bits(pumice_opaque(from), 8));
    else if (bytes == 4)
        pumice_store_bits(pumice_opaque(to), 4, pumice_load_bits(pumice_opaque(from), 4));
    else if (bytes == 2)
        pumice_store_bits(pumice_opaque(to), 2, pumice_load_bits(pumice_opaque(from), 2));
    else
        *to = *from;
}

/* The launch's threads move through the rows together, so at any time they are all on a few pages.
 */
PUMICE_INLINE void copy_rows(const fetch_args *args, uint32_t count, bool to_host)
{
    uint32_t threads = args->copying_threads, id = (uint32_t)pumice_global_thread();
    uint32_t accesses = (uint32_t)(args->widest_row / args->access_bytes);
    uint32_t group = accesses < threads ? accesses : threads, step = threads / group;
    for (uint32_t i = id / group < step ? id / group : count; i < count; i += step) {
        struct transfer row =
            to_host ? args->evictions[payload_at(&args->evicted, i)] : args->fetches[i];
        for (int64_t at = (int64_t)(id % group) * args->access_bytes; at < row.bytes;
             at += (int64_t)group * args->access_bytes)
            copy_access((to_host ? row.host : row.device) + at,
                        (to_host ? row.device : row.host) + at, args->access_bytes);
    }
}

PUMICE_KERNEL(write_back, fetch_args, args)
{
    pdl_begin();
    uint32_t count = args->batch.summary->evictions;
    if (pumice_global_thread() == 0)
        args->totals->written += count;
    copy_rows(args, count, true);
}

PUMICE_KERNEL(fetch_runs, fetch_args, args)
{
    pdl_begin();
    copy_rows(args, args->batch.summary->runs, false);
    if (!args->locations)
        return;
    uint32_t count = item_count(&args->missing);
    for (uint32_t at = (uint32_t)pumice_global_thread(); at < count; at += args->copying_threads)
        args->locations[payload_at(&args->missing, at)] =
            (int64_t)args->fetches[args->runs_of_items[at]].device;
}

/* Lists the dirty lines of a range, which are clean or empty from then on. */
PUMICE_KERNEL(list_dirty, flush_args, args)
{
    pdl_begin();
    if (pumice_global_thread() >= args->fetch.evicted.capacity)
        return;
    int64_t number = args->first_line + pumice_global_thread();
    struct line line = {(uint32_t)(number / WAYS), (int)(number % WAYS)};
    uint32_t *stamp = line_stamp(&args->cache, line);
    if (*stamp & DIRTY)
        list_eviction(&args->fetch, &args->table, 0, &args->cache, line);
    *stamp = args->empties ? 0 : *stamp & ~(uint32_t)DIRTY;
    if (args->empties)
        args->cache.sets[line.set].tags[line.way] = 0;
}
