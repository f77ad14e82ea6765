#include "runtime/events.h"

#include <limits.h>
#include <stdlib.h>

#include "base/clock.h"
#include "runtime/budget.h"

/* Drivers give intervals as float milliseconds, which resolve 0.06 us at this distance. */
#define FARTHEST_FROM_ANCHOR_NS 1e9

static struct mutex lock; /* guards these, and every pool's idle events */
static struct event_pool *pools;
static int existing, taken;

/* It needs the lock. */
static struct event *pop_idle(struct event_pool *pool, bool timed)
{
    struct event *event = pool->idle[timed];
    if (event)
        pool->idle[timed] = event->next;
    return event;
}

/* Destroys an idle event of `only` or, given NULL, of any pool, if there is one. */
static pumice_status destroy_idle(const struct event_pool *only, bool *found)
{
    struct event *event = NULL;
    mutex_lock(&lock);
    for (struct event_pool *pool = pools; pool && !event; pool = pool->next)
        if (!only || pool == only)
            event = pop_idle(pool, !pool->idle[false]);
    *found = event != NULL;
    existing -= *found;
    mutex_unlock(&lock);
    if (!event)
        return PUMICE_OK;
    struct chip *chip = event->pool->chip;
    pumice_status status = chip->ops->event_destroy(chip, event->handle);
    budget_count(0, -1);
    free(event);
    return status;
}

/* If the budget is `full`, an idle event of another kind or device makes room. */
static pumice_status create(struct event_pool *pool, bool timed, bool full, struct event **event)
{
    void *handle;
    if (full)
        TRY(destroy_idle(NULL, &(bool){false}));
    TRY(pool->chip->ops->event_create(pool->chip, timed, &handle));
    if (!(*event = malloc(sizeof **event))) {
        pool->chip->ops->event_destroy(pool->chip, handle);
        return OUT_OF_HOST_MEMORY();
    }
    **event = (struct event){.pool = pool, .handle = handle, .timed = timed};
    budget_count(0, 1);
    return PUMICE_OK;
}

pumice_status event_take(struct event_pool *pool, bool timed, int limit, bool may_create,
                         struct event **event)
{
    mutex_lock(&lock);
    *event = taken < limit ? pop_idle(pool, timed) : NULL;
    bool creates = taken < limit && !*event && may_create;
    bool full = existing >= budget_event_limit();
    taken += *event || creates;
    existing += creates;
    mutex_unlock(&lock);

    pumice_status status = creates ? create(pool, timed, full, event) : PUMICE_OK;
    if (*event)
        atomic_store_explicit(&(*event)->references, 1, memory_order_relaxed);
    if (status != PUMICE_OK) {
        MUTEX_GUARD(&lock);
        taken--;
        existing--;
    }
    return status;
}

void event_give_back(struct event *event)
{
    if (--event->references)
        return;
    MUTEX_GUARD(&lock);
    event->next = event->pool->idle[event->timed];
    event->pool->idle[event->timed] = event;
    taken--;
}

void event_pool_open(struct event_pool *pool)
{
    MUTEX_GUARD(&lock);
    pool->next = pools;
    pools = pool;
}

pumice_status event_pool_close(struct event_pool *pool)
{
    if (pool->anchor)
        event_give_back(pool->anchor);
    pool->anchor = NULL;
    struct outcome outcome = {0};
    for (bool found = true; found;)
        outcome_note(&outcome, destroy_idle(pool, &found));

    MUTEX_GUARD(&lock);
    struct event_pool **link = &pools;
    while (*link != pool)
        link = &(*link)->next;
    *link = pool->next;
    return outcome_return(&outcome);
}

/* ---- The device's clock ---- */

static void set_anchor(struct event *event, double ns)
{
    struct event_pool *pool = event->pool;
    event->references++;
    if (pool->anchor)
        event_give_back(pool->anchor);
    pool->anchor = event;
    pool->anchor_ns = ns;
}

static pumice_status first_anchor(struct event_pool *pool, void *stream)
{
    struct chip *chip = pool->chip;
    struct event *event = NULL;
    while (!event)
        TRY(event_take(pool, true, INT_MAX, true, &event));
    pumice_status status = chip->ops->event_record(chip, event->handle, stream);
    if (status == PUMICE_OK)
        status = chip->ops->stream_synchronize(chip, stream);
    if (status == PUMICE_OK)
        set_anchor(event, (double)clock_now());
    event_give_back(event);
    return status;
}

pumice_status event_pool_calibrate(struct event_pool *pool, void *stream)
{
    MUTEX_GUARD(&pool->anchor_lock);
    return pool->anchor ? PUMICE_OK : first_anchor(pool, stream);
}

pumice_status event_time(struct event *event, double *ns)
{
    struct event_pool *pool = event->pool;
    double since = 0;
    MUTEX_GUARD(&pool->anchor_lock);
    pumice_status status =
        pool->chip->ops->event_interval(pool->chip, pool->anchor->handle, event->handle, &since);
    *ns = pool->anchor_ns + since;
    if (since > FARTHEST_FROM_ANCHOR_NS)
        set_anchor(event, *ns);
    return status;
}
