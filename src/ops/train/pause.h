/* Holding back the updates of some tables, so that a checkpoint shows them all at one step.
 *
 * An update does not know which store its tables are from. So a store lists its tables by their
 * addresses (runtime/table_names.h), each with the mutex that a pause holds. While there is no
 * pause in the process, an update only reads a counter. A graph's replay cannot be held back. */
#pragma once

#include "ops/embed/lookup.h"

/* Makes later updates of the mutex's tables wait, and itself waits for those that any queue of the
 * device has taken already. It is to be ended even after a failure. */
pumice_status pause_begin(pumice_device *device, struct mutex *pause);
void pause_end(struct mutex *pause);

/* As lookup_lock, but it waits until none of the tables is paused. */
pumice_status lookup_lock_to_update(const struct lookup *lookup);
