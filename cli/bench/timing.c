#include "cli/bench/timing.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

pumice_status take_turns(struct turns turns, double *medians)
{
    double seconds[MOST_CONTENDERS][MOST_ROUNDS];
    for (int round = -turns.warm_ups; round < turns.repeats; round++)
        for (int step = 0; step < turns.contenders; step++) {
            int i = round % 2 ? step : turns.contenders - 1 - step;
            TRY(turns.time_turn(turns.context, i, &seconds[i][MAX(round, 0)]));
        }
    for (int i = 0; i < turns.contenders; i++) {
        qsort(seconds[i], (size_t)turns.repeats, sizeof(double), ascending);
        medians[i] = seconds[i][turns.repeats / 2];
    }
    return PUMICE_OK;
}

struct host_calls {
    timed_call *const *calls, *after;
    void *context;
};

static pumice_status time_call(void *context, int contender, double *seconds)
{
    const struct host_calls *host = context;
    uint64_t start = clock_now();
    TRY(host->calls[contender](host->context));
    *seconds = (double)(clock_now() - start) / 1e9;
    return host->after ? host->after(host->context) : PUMICE_OK;
}

pumice_status time_on_host(timed_call *const *calls, int count, timed_call *after, void *context,
                           int repeats, double *medians)
{
    struct host_calls host = {calls, after, context};
    return take_turns((struct turns){time_call, &host, count, .warm_ups = 1, .repeats = repeats},
                      medians);
}
