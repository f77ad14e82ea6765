#include "runtime/timeline.h"

#include "base/clock.h"
#include "base/util.h"
#include "runtime/budget.h"

/* A timeline may always hold this many events, for which a quarter of the budget is kept back. So
 * however far other queues run ahead of their devices, this one can go on: it shares its newer
 * event, or sleeps until its own older one is reached. */
enum { GUARANTEED_EVENTS = 2 };

static struct timeline *timelines;
static int64_t all_shared, all_stalls;

void timeline_open(struct timeline *timeline)
{
    events_lock();
    timeline->next = timelines;
    timelines = timeline;
    events_unlock();
}

static void append(struct timeline *timeline, struct event *event)
{
    event->next = NULL;
    event->previous = timeline->newest;
    *(timeline->newest ? &timeline->newest->next : &timeline->oldest) = event;
    timeline->newest = event;
    timeline->held++;
    timeline->peak = MAX(timeline->peak, timeline->held);
}

static struct event *detach(struct timeline *timeline, struct event *event)
{
    *(event->previous ? &event->previous->next : &timeline->oldest) = event->next;
    *(event->next ? &event->next->previous : &timeline->newest) = event->previous;
    timeline->held--;
    return event;
}

void timeline_close(struct timeline *timeline)
{
    events_lock();
    while (timeline->oldest)
        event_give_back(timeline->pool, detach(timeline, timeline->oldest));
    struct timeline **link = &timelines;
    while (*link != timeline)
        link = &(*link)->next;
    *link = timeline->next;
    events_unlock();
}

/* ---- Retiring; all under the events' lock ---- */

/* Retires the oldest event, which has been reached. If it ends traced work, that is written. */
static pumice_status retire_oldest(struct timeline *timeline)
{
    struct event *event = timeline->oldest, *spare = event;
    if (event->timed) {
        double ns;
        TRY(event_time(timeline->pool, &spare, &ns));
        if (event->label.name[0])
            trace_record(timeline->track, &event->label, timeline->last_ns, ns);
        timeline->last_ns = ns;
    }
    timeline->completed = detach(timeline, event)->sequence;
    event_give_back(timeline->pool, spare);
    return PUMICE_OK;
}

/* Retires `event` and all before it, if it has been reached. */
static pumice_status retire_through(struct timeline *timeline, struct event *event, bool *reached)
{
    struct chip *chip = timeline->pool->chip;
    TRY(chip->ops->event_done(chip, event->handle, reached));
    for (uint64_t last = event->sequence; *reached && timeline->completed < last;)
        TRY(retire_oldest(timeline));
    return PUMICE_OK;
}

static pumice_status retire_reached(struct timeline *timeline)
{
    for (bool reached = true; reached && timeline->oldest;)
        TRY(retire_through(timeline, timeline->oldest, &reached));
    return PUMICE_OK;
}

/* The first event that stands for `sequence`. There is none if it has been reached, and for the
 * moment in which a shared event is being recorded again. */
static struct event *event_for(const struct timeline *timeline, uint64_t sequence)
{
    if (timeline->completed >= sequence)
        return NULL;
    struct event *found = NULL;
    for (struct event *e = timeline->newest; e && e->sequence >= sequence; e = e->previous)
        found = e;
    return found;
}

/* ---- Recording ---- */

static bool may_take(const struct timeline *timeline)
{
    int limit = budget_event_limit();
    if (timeline->held < GUARANTEED_EVENTS)
        return events_taken() < limit;
    int size = trace_active() ? timeline->pool_size_profile : timeline->pool_size;
    return timeline->held < size && events_taken() < limit - limit / 4;
}

/* Finds an event to record: a recycled one, a new one, or the timeline's own newest, which is then
 * `*shared`. Leaves `*event` NULL if the caller has to sleep. */
static pumice_status find_event(struct timeline *timeline, bool timed, struct event **event,
                                bool *shared)
{
    if (!may_take(timeline) || !timeline->pool->idle[timed])
        TRY(retire_reached(timeline));
    /* Another device's trouble is for its own queues to report. */
    for (struct timeline *other = timelines;
         other && timeline->held < GUARANTEED_EVENTS && !may_take(timeline); other = other->next)
        retire_reached(other);

    if (may_take(timeline))
        return event_take(timeline->pool, timed, event);
    if (!timed && timeline->held >= GUARANTEED_EVENTS && !timeline->newest->timed) {
        *event = detach(timeline, timeline->newest);
        *shared = true;
        timeline->shared++;
        all_shared++;
    }
    return PUMICE_OK;
}

static pumice_status await_event(struct timeline *timeline, bool timed, struct event **event,
                                 bool *shared)
{
    struct backoff backoff = {0};
    for (bool first = true;; first = false) {
        events_lock();
        pumice_status status = find_event(timeline, timed, event, shared);
        bool stalled = status == PUMICE_OK && !*event;
        timeline->stalls += stalled && first;
        all_stalls += stalled && first;
        events_unlock();
        if (!stalled)
            return status;
        if (first)
            backoff = backoff_until(UINT64_MAX);
        backoff_pause(&backoff);
    }
}

/* Records an event, which is timed if it has a label. The driver is called without the events'
 * lock, as it blocks when the stream is full. */
static pumice_status record(struct timeline *timeline, void *stream,
                            const struct trace_label *label)
{
    struct event *event = NULL;
    bool shared = false;
    TRY(await_event(timeline, label != NULL, &event, &shared));
    struct chip *chip = timeline->pool->chip;
    pumice_status status = chip->ops->event_record(chip, event->handle, stream);

    events_lock();
    if (status == PUMICE_OK) {
        event->sequence = ++timeline->issued;
        if (label)
            event->label = *label;
    }
    if (status == PUMICE_OK || shared) /* a shared event still stands for its old signals */
        append(timeline, event);
    else
        event_give_back(timeline->pool, event);
    events_unlock();
    return status;
}

pumice_status timeline_signal(struct timeline *timeline, void *stream)
{
    return record(timeline, stream, NULL);
}

pumice_status timeline_span_begin(struct timeline *timeline, void *stream, void *idle_stream,
                                  bool exclusive)
{
    bool reached = true;
    events_lock();
    pumice_status status = event_pool_calibrate(timeline->pool, idle_stream);
    if (status == PUMICE_OK && exclusive && timeline->newest && timeline->newest->timed)
        status = retire_through(timeline, timeline->newest, &reached);
    events_unlock();
    if (status != PUMICE_OK || !reached)
        return status;
    return record(timeline, stream, &(struct trace_label){0});
}

pumice_status timeline_span_end(struct timeline *timeline, void *stream,
                                const struct trace_label *label)
{
    return record(timeline, stream, label);
}

/* ---- Waiting ---- */

/* A trace's records are written as their work ends, while the device is busy with the rest. */
static pumice_status poll_sequence(struct timeline *timeline, uint64_t sequence)
{
    bool reached = true;
    events_lock();
    struct event *event = event_for(timeline, sequence);
    pumice_status status = event ? retire_through(timeline, event, &reached) : PUMICE_OK;
    if (status == PUMICE_OK && !reached && timeline->oldest->timed)
        status = retire_reached(timeline);
    events_unlock();
    return status;
}

pumice_status timeline_wait(struct timeline *timeline, uint64_t sequence, uint64_t deadline)
{
    struct backoff backoff = backoff_until(deadline);
    do {
        TRY(poll_sequence(timeline, sequence));
        if (timeline->completed >= sequence)
            return PUMICE_OK;
    } while (backoff_pause(&backoff));
    return STILL_RUNNING();
}

pumice_status timeline_hold_stream(struct timeline *timeline, uint64_t sequence, struct chip *chip,
                                   void *stream)
{
    struct backoff backoff = backoff_until(UINT64_MAX);
    for (; timeline->completed < sequence; backoff_pause(&backoff)) {
        events_lock();
        struct event *event = event_for(timeline, sequence);
        pumice_status status =
            event ? chip->ops->stream_wait(chip, stream, event->handle) : PUMICE_OK;
        events_unlock();
        if (event)
            return status;
    }
    return PUMICE_OK;
}

static bool holds_timed(const struct timeline *timeline)
{
    for (const struct event *event = timeline->oldest; event; event = event->next)
        if (event->timed)
            return true;
    return false;
}

pumice_status timelines_flush(void)
{
    struct outcome outcome = {0};
    struct backoff backoff = backoff_until(UINT64_MAX);
    for (bool pending = true; pending; backoff_pause(&backoff)) {
        pending = false;
        events_lock();
        for (struct timeline *timeline = timelines; timeline; timeline = timeline->next) {
            pumice_status status = holds_timed(timeline) ? retire_reached(timeline) : PUMICE_OK;
            outcome_note(&outcome, status);
            pending |= status == PUMICE_OK && holds_timed(timeline);
        }
        events_unlock();
    }
    return outcome_return(&outcome);
}

void timeline_counters(const struct timeline *timeline, pumice_counters *counters)
{
    events_lock();
    counters->shared = timeline ? timeline->shared : all_shared;
    counters->stalls = timeline ? timeline->stalls : all_stalls;
    if (timeline) {
        counters->events = timeline->held;
        counters->peak_events = timeline->peak;
    } else {
        budget_usage(&counters->events, &counters->peak_events);
    }
    events_unlock();
}
