/* Keeps work on something that several queues use in the order of the calls that enqueue it. */
#pragma once

#include "runtime/queue.h"

/* It does not refer to the last queue, which may be destroyed first; its work is then done. */
struct cross_queue_order {
    struct mutex lock; /* taken before a queue's */
    int queue_id;
    uint64_t sequence; /* 0 until its first use ends */
};

/* Locks the order and the queue, whose later work follows that of the last user. A queue that is
 * being captured is only locked. */
pumice_status order_begin(struct cross_queue_order *order, pumice_queue *queue);

/* Unlocks both, and passes `status` on. */
pumice_status order_end(struct cross_queue_order *order, pumice_queue *queue, pumice_status status);
