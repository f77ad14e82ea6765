#include "runtime/events.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/mutex.h"
#include "runtime/budget.h"

/* Drivers give intervals as float milliseconds, which resolve 0.06 us at this distance. */
#define FARTHEST_FROM_ANCHOR_NS 1e9

static struct mutex lock;
static struct event_pool *pools;
static int existing, taken;

void events_lock(void)
{
    mutex_lock(&lock);
}

void events_unlock(void)
{
    mutex_unlock(&lock);
}

int events_taken(void)
{
    return taken;
}

static pumice_status destroy_one(struct event_pool *pool, bool timed)
{
    struct event *event = pool->idle[timed];
    pool->idle[timed] = event->next;
    existing--;
    budget_count(0, -1);
    pumice_status status = pool->chip->ops->event_destroy(pool->chip, event->handle);
    free(event);
    return status;
}

/* Makes room for a new event by destroying an idle one of another kind or device. */
static pumice_status evict(void)
{
    for (struct event_pool *pool = pools; pool; pool = pool->next)
        for (int timed = 0; timed < 2; timed++)
            if (pool->idle[timed])
                return destroy_one(pool, timed);
    return PUMICE_OK;
}

static pumice_status create(struct event_pool *pool, bool timed, struct event **out)
{
    if (existing >= budget_event_limit())
        TRY(evict());
    struct event *event = calloc(1, sizeof *event);
    if (!event)
        return OUT_OF_HOST_MEMORY();
    event->timed = timed;
    pumice_status status = pool->chip->ops->event_create(pool->chip, timed, &event->handle);
    if (status != PUMICE_OK) {
        free(event);
        return status;
    }
    existing++;
    budget_count(0, 1);
    *out = event;
    return PUMICE_OK;
}

pumice_status event_take(struct event_pool *pool, bool timed, struct event **event)
{
    if (pool->idle[timed]) {
        *event = pool->idle[timed];
        pool->idle[timed] = (*event)->next;
    } else {
        TRY(create(pool, timed, event));
    }
    taken++;
    return PUMICE_OK;
}

void event_give_back(struct event_pool *pool, struct event *event)
{
    event->next = pool->idle[event->timed];
    pool->idle[event->timed] = event;
    taken--;
}

void event_pool_open(struct event_pool *pool)
{
    pool->next = pools;
    pools = pool;
}

pumice_status event_pool_close(struct event_pool *pool)
{
    struct event_pool **link = &pools;
    while (*link != pool)
        link = &(*link)->next;
    *link = pool->next;

    if (pool->anchor)
        event_give_back(pool, pool->anchor);
    pool->anchor = NULL;
    struct outcome outcome = {0};
    for (int timed = 0; timed < 2; timed++)
        while (pool->idle[timed])
            outcome_note(&outcome, destroy_one(pool, timed));
    return outcome_return(&outcome);
}

pumice_status event_pool_calibrate(struct event_pool *pool, void *stream)
{
    if (pool->anchor)
        return PUMICE_OK;
    struct chip *chip = pool->chip;
    struct event *anchor;
    TRY(event_take(pool, true, &anchor));
    pumice_status status = chip->ops->event_record(chip, anchor->handle, stream);
    if (status == PUMICE_OK)
        status = chip->ops->stream_synchronize(chip, stream);
    if (status != PUMICE_OK) {
        event_give_back(pool, anchor);
        return status;
    }
    pool->anchor = anchor;
    pool->anchor_ns = (double)clock_now();
    return PUMICE_OK;
}

pumice_status event_time(struct event_pool *pool, struct event **event, double *ns)
{
    double since;
    TRY(pool->chip->ops->event_interval(pool->chip, pool->anchor->handle, (*event)->handle,
                                        &since));
    *ns = pool->anchor_ns + since;
    if (since > FARTHEST_FROM_ANCHOR_NS) {
        struct event *old = pool->anchor;
        pool->anchor = *event;
        pool->anchor_ns = *ns;
        *event = old;
    }
    return PUMICE_OK;
}
