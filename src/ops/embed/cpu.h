/* Pooling on the CPU. */
#pragma once

#include "ops/embed/plan.h"

/* Pools a window's tables, in the order of the lookup's queue. */
pumice_status pool_tables_on_cpu(const struct batch_plan *batch);
