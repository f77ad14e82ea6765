/* The timing harness of every benchmark in C.
 *
 * A machine's speed drifts, so the contenders of a comparison take turns, and each one's figure is
 * the median of its turns. The order is reversed every round, so that none always runs on a chip
 * that another has just heated. Benchmarks differ only in the clock that times a turn: the host's
 * here, the device's in race.c, and MPI's in bench/exchange_peers.c. */
#pragma once

#include "base/status.h"

enum { MOST_CONTENDERS = 6, MOST_ROUNDS = 1001 };

struct turns {
    /* Runs one turn of the contender with that number, and says how long it took. */
    pumice_status (*time_turn)(void *context, int contender, double *seconds);
    void *context;
    int contenders;
    int warm_ups, repeats; /* rounds that are not counted, and rounds that are */
};

/* Gives each contender's median seconds. */
pumice_status take_turns(struct turns turns, double *medians);

typedef pumice_status timed_call(void *context);

/* Takes turns by the host's clock, for what includes the host's own work. A turn is one call, and
 * there is one warm-up. `after`, unless it is NULL, runs untimed after every turn. */
pumice_status time_on_host(timed_call *const *calls, int count, timed_call *after, void *context,
                           int repeats, double *medians);
