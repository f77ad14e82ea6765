/* Starting and stopping traces, by call or by environment. */
#pragma once

#include "base/status.h"

/* Starts the trace that $PUMICE_TRACE asks for, the first time it is called. */
pumice_status profiler_from_environment(void);

void profiler_at_exit(void);
