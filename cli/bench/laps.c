#include "cli/bench/laps.h"

#include "base/clock.h"
#include "cli/bench/bench.h"

pumice_status time_laps(lap_function *const *functions, int count, lap_function *between,
                        void *context, int laps, double *seconds)
{
    double times[MOST_LAP_FUNCTIONS][MOST_LAPS + 1];
    for (int lap = 0; lap <= laps; lap++)
        for (int i = 0; i < count; i++) {
            uint64_t start = clock_now();
            TRY(functions[i](context));
            times[i][lap] = (double)(clock_now() - start) / 1e9;
            if (between)
                TRY(between(context));
        }
    for (int i = 0; i < count; i++)
        seconds[i] = median(times[i] + 1, laps);
    return PUMICE_OK;
}
