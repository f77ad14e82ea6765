/* Prefix sums (scans) over a block. Every thread of the block must make each call.
 *
 * Each wave scans its lanes by shuffles, and leaves its total in a word of shared memory (LDS).
 * Each thread then adds the totals of the waves before its own. */
#pragma once

#include "kernels/wave.h"

_Static_assert(PUMICE_BLOCK_THREADS % 64 == 0, "a block is whole waves, of 32 or of 64");

enum { MOST_WAVES = PUMICE_BLOCK_THREADS / LEAST_LANES };

struct scan {
    uint32_t before; /* the sum over the threads below this one */
    uint32_t total;
};

PUMICE_INLINE int waves_in_block(void)
{
    return PUMICE_BLOCK_THREADS / pumice_wave_size();
}

/* Finishes a scan, given each lane's sum within its wave. */
PUMICE_INLINE struct scan scan_waves(uint32_t value, uint32_t through_lane)
{
    PUMICE_SHARED uint32_t wave_totals[MOST_WAVES];
    pumice_barrier(); /* the last scan's totals have been read */
    if (pumice_lane() == pumice_wave_size() - 1)
        wave_totals[pumice_wave()] = through_lane;
    pumice_barrier();
    struct scan scan = {through_lane - value, 0};
    for (int wave = 0; wave < waves_in_block(); wave++) {
        scan.before += wave < pumice_wave() ? wave_totals[wave] : 0;
        scan.total += wave_totals[wave];
    }
    return scan;
}

PUMICE_INLINE struct scan block_scan(uint32_t value)
{
    return scan_waves(value, sum_through_lane(value));
}

/* The same for ones and zeros. */
PUMICE_INLINE struct scan block_count(bool vote)
{
    return scan_waves(vote, lanes_below_in(pumice_ballot(vote)) + vote);
}
