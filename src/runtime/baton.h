/* Keeps work on something that several queues use in the order of the calls that enqueue it. */
#pragma once

#include "runtime/queue.h"

/* It does not refer to the last queue, which may be destroyed first; its work is then done. */
struct baton {
    pthread_mutex_t lock; /* taken before a queue's */
    int queue_id;
    uint64_t sequence; /* 0 until it is first passed */
};

/* Locks the baton and the queue, whose later work follows that of the last holder. A queue that is
 * being captured is only locked. */
pumice_status baton_take(struct baton *baton, pumice_queue *queue);

/* Unlocks both, and passes `status` on. */
pumice_status baton_pass(struct baton *baton, pumice_queue *queue, pumice_status status);
