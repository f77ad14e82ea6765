/* The driver events of all GPUs, kept within the budget. Any thread may call. The lock that the
 * GPUs share is never held over a driver call. */
#pragma once

#include <stdatomic.h>

#include "backends/backend.h"
#include "base/mutex.h"
#include "runtime/trace.h"

/* A driver event, and what it stands for while a timeline holds it. */
struct event {
    struct event *next, *previous;
    struct event_pool *pool;
    void *handle;
    bool timed;
    atomic_int references; /* it is idle when each has been given back */
    uint64_t sequence;
    int signals;              /* that it answers for in its stream's ring */
    struct trace_label label; /* of the work that ends here; no name if work only starts here */
};

/* A device's share. */
struct event_pool {
    struct chip *chip;
    struct event_pool *next; /* among the pools in use */
    struct event *idle[2];   /* untimed, timed */

    /* A finished event whose time on the host's clock is known. Others are timed from it. */
    struct mutex anchor_lock;
    struct event *anchor;
    double anchor_ns;
};

/* For a device's first queue, and after its last. Closing destroys the pool's events. */
void event_pool_open(struct event_pool *pool);
pumice_status event_pool_close(struct event_pool *pool);

/* Gives an idle event or, if it `may_create`, a new one. Gives NULL if there is neither, or if the
 * process has taken `limit` events already. */
pumice_status event_take(struct event_pool *pool, bool timed, int limit, bool may_create,
                         struct event **event);
void event_give_back(struct event *event);

/* Ties the device's clock to the host's, using an idle stream, unless that is done. */
pumice_status event_pool_calibrate(struct event_pool *pool, void *stream);

/* When a finished, timed event was reached, on the host's clock. The event may be kept as the new
 * anchor. */
pumice_status event_time(struct event *event, double *ns);
