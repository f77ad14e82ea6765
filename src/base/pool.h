/* The process's one pool of CPU threads. They start with the first job that needs them. */
#pragma once

#include "base/status.h"

/* Reads the settings that size the pool, the first time, and gives its size. */
pumice_status pool_configure(int *threads);

/* `thread_index` is below the job's `threads`, and no two running tasks share one. */
typedef void pool_task(const void *context, int64_t task, int thread_index);

/* Runs tasks 0 to `tasks` - 1 on up to `threads` threads, the caller's among them, and returns when
 * all are done. While the pool serves another job the caller runs them alone. Every task runs in
 * the caller's floating-point mode, so its result does not depend on which thread took it. */
void pool_run(int threads, int64_t tasks, pool_task *run, const void *context);
