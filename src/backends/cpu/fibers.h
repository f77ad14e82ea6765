/* Runs a GPU kernel on the CPU: blocks are spread over the pool, and a block's threads are fibers.
 */
#pragma once

#include "backends/backend.h"

pumice_status fibers_launch(const struct launch *launch, int wave_size, int threads);
