/* How many threads the process should run. */
#pragma once

#include "base/status.h"

enum { MOST_THREADS = 1024 };

/* $PUMICE_THREADS if set. Otherwise the least of $OMP_NUM_THREADS, the cores that the process may
 * run on, and its cgroup's quota. */
pumice_status cpu_count(int *threads);

/* The CPU quota, in cores rounded up, of the cgroup that `root`/proc/self/cgroup names and of its
 * ancestors; MOST_THREADS if there is none. `root` is "" outside tests. */
int cgroup_cpu_quota(const char *root);
