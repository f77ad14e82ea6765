/* Copies between a GPU and pageable memory, through a ring of pinned buffers.
 *
 * A driver does the same with one thread, and so runs at one core's memcpy speed. Here the pool
 * fills or empties one buffer while the copy engine moves the others. */
#pragma once

#include "backends/backend.h"
#include "base/mutex.h"

struct staging {
    struct mutex lock; /* held for a whole copy; taken after the queue's */
    char *ring;        /* allocated by the first copy */
};

/* Returns when the copy is done. Needs the queue's lock. */
pumice_status staging_copy(pumice_queue *queue, const struct copy *copy, bool to_device);

/* Frees the ring, after the device's last queue. */
pumice_status staging_close(pumice_device *device);
