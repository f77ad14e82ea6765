/* The driver events of all GPUs, kept within the budget. One lock guards them, and every timeline.
 */
#pragma once

#include "backends/backend.h"
#include "runtime/trace.h"

/* A driver event, and what it stands for while a timeline holds it. */
struct event {
    struct event *next, *previous;
    void *handle;
    bool timed;
    uint64_t sequence;
    struct trace_label label; /* of the work that ends here; no name if work only starts here */
};

/* A device's share. */
struct event_pool {
    struct chip *chip;
    struct event_pool *next; /* among the pools in use */
    struct event *idle[2];   /* untimed, timed */
    /* A finished event whose time on the host's clock is known. Others are timed from it. */
    struct event *anchor;
    double anchor_ns;
};

void events_lock(void);
void events_unlock(void);

/* The calls below need the lock. */

/* For a device's first queue, and after its last. Closing destroys the pool's events. */
void event_pool_open(struct event_pool *pool);
pumice_status event_pool_close(struct event_pool *pool);

/* The events that are taken and not yet given back, in the whole process. */
int events_taken(void);

/* Gives an idle event, or a new one. The caller has checked events_taken against the budget. */
pumice_status event_take(struct event_pool *pool, bool timed, struct event **event);
void event_give_back(struct event_pool *pool, struct event *event);

/* Ties the device's clock to the host's, using an idle stream, unless that is done. */
pumice_status event_pool_calibrate(struct event_pool *pool, void *stream);

/* When a finished, timed event was reached, on the host's clock. The event may be kept as the new
 * anchor, and `*event` replaced by the old one. */
pumice_status event_time(struct event_pool *pool, struct event **event, double *ns);
