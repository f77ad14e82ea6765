/* Copying host memory with the pool's threads. */
#pragma once

#include "backends/backend.h"

void host_copy(const struct copy *copy);
