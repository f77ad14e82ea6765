/* A queue's scratch: device memory lent out and taken back in the queue's order. A block that is
 * given back can be lent again at once, since its next user runs after its last. */
#pragma once

#include <stdatomic.h>

#include "base/status.h"
#include "pumice/queue.h"

/* The two uses keep their blocks apart, so that a buffer never takes the workspace that an
 * operation was prepared with. */
enum scratch_use {
    SCRATCH_WORKSPACE, /* an operation's, for the length of its call: any large enough block does */
    SCRATCH_BUFFER,    /* from pumice_queue_alloc, perhaps for long: at most twice its size */
};

struct scratch {
    int64_t limit; /* the idle bytes that may be kept */
    struct block *idle, *lent;
    int64_t bytes, allocations;
    atomic_bool over_limit; /* the next wait has something to trim */
};

/* These need the queue's lock. */

pumice_status scratch_take(pumice_queue *queue, enum scratch_use use, uint64_t bytes,
                           void **memory);
pumice_status scratch_give_back(pumice_queue *queue, void *memory);

/* Frees the idle blocks that are over the limit and that finished work alone has used. */
pumice_status scratch_trim(pumice_queue *queue);

/* Waits for the queue, and frees its idle blocks. Under capture it does nothing. */
pumice_status scratch_reclaim(pumice_queue *queue);

/* The queue's last graph has gone, so its blocks can be freed again. */
void scratch_unhold(pumice_queue *queue);

/* Frees all but what a caller's graph may use. The queue's work is done, and no thread has it. */
pumice_status scratch_destroy(pumice_queue *queue);

/* Waits for the device's queues and frees their idle scratch. See memory_alloc for `locked`. */
pumice_status scratch_reclaim_all(pumice_device *device, pumice_queue *locked);

/* The bytes of scratch in the process. */
int64_t scratch_total(void);
