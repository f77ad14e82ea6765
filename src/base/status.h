/* Failing with a message. Most of it is shared with the outer libraries. */
#pragma once

#include "pumice/detail/status.h"

/* Fails with PUMICE_BAD_DATA, and keeps `details` for pumice_last_bad_data. `table` is how the
 * message names the table. */
pumice_status bad_data_failure(const pumice_bad_data *details, const char *table);
