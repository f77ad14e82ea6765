/* Timing by the host's clock, for what includes the host's own work. */
#pragma once

#include "base/status.h"

typedef pumice_status lap_function(void *context);

enum { MOST_LAP_FUNCTIONS = 4, MOST_LAPS = 1001 };

/* Runs the functions in turns, `laps` times after a first that is not counted, and gives each one's
 * median in seconds. `between`, if not NULL, runs untimed after each. */
pumice_status time_laps(lap_function *const *functions, int count, lap_function *between,
                        void *context, int laps, double *seconds);
