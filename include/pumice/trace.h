/* The profiler. Setting PUMICE_TRACE=FILE does the same for a whole run, with no change of code. */
#ifndef PUMICE_TRACE_H
#define PUMICE_TRACE_H

#include <stdio.h>

#include "pumice/status.h"

/* Starts recording every queue's kernels, copies and waits, for ui.perfetto.dev. Records stream to
 * a temporary file, so memory stays bounded. "%p" in `path` stands for the process id. */
PUMICE_API pumice_status pumice_trace_start(const char *path);

/* Waits for the recorded work and moves the finished trace to its path. If `summary` is not NULL,
 * a table of time by operation is written to it. A trace still open at exit is stopped then. */
PUMICE_API pumice_status pumice_trace_stop(FILE *summary);

#endif
