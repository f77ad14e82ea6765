/* Data that kernels read, that is too large for a launch's arguments, and that is the same from
 * call to call, such as the descriptions of hundreds of tables.
 *
 * A device keeps a copy of each such block that it has seen, and finds it again by its contents. A
 * copy never changes or moves, so any queue may use it, and so may a graph for as long as it lives.
 * Room is limited, so a caller must have a slower way too. */
#pragma once

#include "base/mutex.h"
#include "base/status.h"
#include "pumice/queue.h"

struct constants {
    struct mutex lock; /* taken after the queue's */
    char *on_device, *on_host;
    struct constant *newest;
    size_t used;
};

/* Writes the block, whose padding is zeros already. */
typedef void constant_writer(const void *context, void *block);

/* Gives the device's copy of what `write` writes. It gives NULL if the block is new and cannot be
 * added: for want of room, or because the queue is being captured. Needs the queue's lock. */
pumice_status constant_find(pumice_queue *queue, size_t bytes, constant_writer *write,
                            const void *context, const void **copy);
