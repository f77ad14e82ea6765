/* Numbering the runs of sorted items on a GPU, after the kernel count_runs. */
#pragma once

#include "kernels/block.h"
#include "kernels/sort/args.h"

_Static_assert(PUMICE_BLOCK_THREADS == SORT_THREADS, "a block takes its share as the sort's do");

/* The runs that start before this block's share, and in all. */
PUMICE_INLINE struct scan runs_before_share(const struct items *items)
{
    uint32_t before = 0, all = 0;
    for (uint32_t share = (uint32_t)pumice_thread(); share < items->shares; share += SORT_THREADS) {
        before += share < pumice_block() ? items->counts[share] : 0;
        all += items->counts[share];
    }
    return (struct scan){block_scan(before).total, block_scan(all).total};
}

/* Gives the number of the run that a thread's item is in, as the block goes through its share with
 * `*runs` counting those that have started. */
PUMICE_INLINE uint32_t number_run(bool starts, uint32_t *runs)
{
    struct scan scan = block_count(starts);
    uint32_t number = *runs + scan.before + starts - 1;
    *runs += scan.total;
    return number;
}
