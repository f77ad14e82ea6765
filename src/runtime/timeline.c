#include "runtime/timeline.h"

#include "base/clock.h"
#include "base/util.h"

enum {
    /* A timeline may always hold this many events, for which a quarter of the budget is kept back.
     * So however far other queues run ahead of their devices, this one can go on. */
    GUARANTEED_EVENTS = 2,
    SIGNALS_PER_COMMAND = 2, /* its own, and a barrier's when the stream changes engines */
    FLUSH_PERIOD = 17,       /* a prime, so that it keeps no step with the program's pattern */
};

static struct mutex list_lock; /* taken before a timeline's, or else only tried */
static struct timeline *timelines;
static atomic_int_fast64_t all_shared, all_stalls;

void timeline_open(struct timeline *timeline, void *stream, struct stream *shared)
{
    timeline->stream = stream;
    timeline->wraps = !shared;
    if (timeline->pool->chip->backend == PUMICE_HIP)
        timeline->ring = shared ? &shared->ring : &timeline->wrapped_ring;
    MUTEX_GUARD(&list_lock);
    timeline->next = timelines;
    timelines = timeline;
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

static void release(struct timeline *timeline, struct event *event)
{
    if (timeline->ring)
        ring_release(timeline->ring, event->signals);
    event_give_back(event);
}

void timeline_close(struct timeline *timeline)
{
    mutex_lock(&list_lock);
    struct timeline **link = &timelines;
    while (*link != timeline)
        link = &(*link)->next;
    *link = timeline->next;
    mutex_unlock(&list_lock);
    while (timeline->oldest)
        release(timeline, detach(timeline, timeline->oldest));
    ring_close(&timeline->wrapped_ring);
}

/* ---- Retiring; all under the timeline's lock ---- */

/* Retires the oldest event, which has been reached. If it ends traced work, that is written. */
static pumice_status retire_oldest(struct timeline *timeline)
{
    struct event *event = timeline->oldest;
    if (event->timed) {
        double ns;
        TRY(event_time(event, &ns));
        if (event->label.name[0])
            trace_record(timeline->track, &event->label, timeline->last_ns, ns);
        timeline->last_ns = ns;
    }
    timeline->completed = event->sequence;
    release(timeline, detach(timeline, event));
    return PUMICE_OK;
}

/* Retires `event` and all before it, if it has been reached. */
static pumice_status retire_through(struct timeline *timeline, struct event *event, bool *reached)
{
    struct chip *chip = timeline->pool->chip;
    TRY(chip->ops->event_done(chip, event->handle, timeline->wraps && timeline->stream, reached));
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

/* Frees the events of queues that nobody is polling. Another device's trouble is for its own queues
 * to report. */
static pumice_status retire_others(const struct timeline *timeline)
{
    if (!mutex_try_lock(&list_lock))
        return PUMICE_OK;
    pumice_status status = PUMICE_OK;
    for (struct timeline *other = timelines; other && status == PUMICE_OK; other = other->next)
        if (other != timeline && mutex_try_lock(&other->lock)) {
            pumice_status theirs = retire_reached(other);
            status = other->pool == timeline->pool ? theirs : PUMICE_OK;
            mutex_unlock(&other->lock);
        }
    mutex_unlock(&list_lock);
    return status;
}

/* The first event that stands for `sequence`. There is none if it has been reached, if its record
 * was deferred, and for the moment in which a shared event is being recorded again. */
static struct event *event_for(const struct timeline *timeline, uint64_t sequence)
{
    if (timeline->completed >= sequence)
        return NULL;
    struct event *found = NULL;
    for (struct event *e = timeline->newest; e && e->sequence >= sequence; e = e->previous)
        found = e;
    return found;
}

/* ---- Recording ----
 *
 * When no event is to be had, a signal shares one with later signals. On CUDA the newest event is
 * recorded again. On HIP that would take another HSA signal, so the record is deferred until a
 * later signal or a waiter finds an event. A waiter cannot record on the program's stream, which
 * may be under capture or another thread's own, so there, as for a trace, the caller sleeps. */

static bool defers(const struct timeline *timeline)
{
    return timeline->ring && !timeline->wraps;
}

/* Takes an event if the budget and the timeline's pool size allow, or leaves `*event` NULL. */
static pumice_status take_event(struct timeline *timeline, bool timed, bool may_grow,
                                struct event **event)
{
    int limit = budget_event_limit();
    int size = trace_active() ? timeline->pool_size_profile : timeline->pool_size;
    if (timeline->held >= GUARANTEED_EVENTS)
        limit = timeline->held < size ? limit - limit / 4 : 0;
    TRY(event_take(timeline->pool, timed, limit, may_grow, event));
    if (*event && timeline->ring && !((*event)->signals = ring_reserve(timeline->ring, may_grow))) {
        event_give_back(*event);
        *event = NULL;
    }
    return PUMICE_OK;
}

/* Finds an event to record: a recycled one, a new one, or the timeline's own newest, which is then
 * `*shared`. Leaves `*event` NULL if there is none. */
static pumice_status find_event(struct timeline *timeline, bool timed, struct event **event,
                                bool *shared)
{
    TRY(take_event(timeline, timed, false, event));
    if (!*event) {
        TRY(retire_reached(timeline));
        TRY(take_event(timeline, timed, true, event));
    }
    if (!*event && timeline->held < GUARANTEED_EVENTS) {
        TRY(retire_others(timeline));
        return take_event(timeline, timed, true, event);
    }
    *shared = !*event && !timed && !timeline->ring && !timeline->newest->timed;
    if (*shared)
        *event = detach(timeline, timeline->newest);
    return PUMICE_OK;
}

/* From 6.3, HIP keeps the markers of reached events, with their signals, until the stream is
 * flushed, and polling events never does that. A query of the stream does if work was its last
 * command. The program's stream may have had none, and is then synchronized, if it is idle. */
static pumice_status flush_markers(struct timeline *timeline)
{
    if (!timeline->ring || ++timeline->ring->records % FLUSH_PERIOD)
        return PUMICE_OK;
    struct chip *chip = timeline->pool->chip;
    bool idle;
    ring_count(timeline->ring, 1);
    TRY(chip->ops->stream_idle(chip, timeline->stream, &idle));
    return idle && timeline->wraps ? chip->ops->stream_synchronize(chip, timeline->stream)
                                   : PUMICE_OK;
}

/* Counts on the timeline and for the process. */
static void tally(struct timeline *timeline, int64_t *own, atomic_int_fast64_t *all)
{
    MUTEX_GUARD(&timeline->lock);
    ++*own;
    ++*all;
}

/* Records an event for `sequence`, if one is to be had. It is timed if it has a label. The driver
 * is called without the lock, as it blocks when the stream is full. */
static pumice_status try_record(struct timeline *timeline, uint64_t sequence,
                                const struct trace_label *label, bool *recorded)
{
    struct event *event = NULL;
    bool shared = false;
    mutex_lock(&timeline->lock);
    bool wanted = sequence > (timeline->newest ? timeline->newest->sequence : timeline->completed);
    pumice_status status =
        wanted ? find_event(timeline, label != NULL, &event, &shared) : PUMICE_OK;
    mutex_unlock(&timeline->lock);
    *recorded = event != NULL;
    if (!event)
        return status;
    if (shared)
        tally(timeline, &timeline->shared, &all_shared);

    struct chip *chip = timeline->pool->chip;
    status = flush_markers(timeline);
    if (status == PUMICE_OK)
        status = chip->ops->event_record(chip, event->handle, timeline->stream);

    MUTEX_GUARD(&timeline->lock);
    if (status == PUMICE_OK)
        event->sequence = sequence;
    if (label)
        event->label = *label;
    if (status == PUMICE_OK || shared) /* a shared event still stands for its old signals */
        append(timeline, event);
    else
        release(timeline, event);
    return status;
}

/* Issues the next sequence number, with an event of its own unless that `may_defer`. */
static pumice_status record_next(struct timeline *timeline, const struct trace_label *label,
                                 bool may_defer)
{
    if (defers(timeline))
        mutex_lock(&timeline->recording);
    bool recorded;
    uint64_t sequence = timeline->issued + 1;
    pumice_status status = try_record(timeline, sequence, label, &recorded);
    if (status == PUMICE_OK && !recorded && may_defer) {
        tally(timeline, &timeline->shared, &all_shared);
    } else if (status == PUMICE_OK && !recorded) {
        tally(timeline, &timeline->stalls, &all_stalls);
        struct backoff backoff = backoff_until(UINT64_MAX);
        while (status == PUMICE_OK && !recorded && backoff_pause(&backoff))
            status = try_record(timeline, sequence, label, &recorded);
    }
    if (status == PUMICE_OK)
        timeline->issued = sequence;
    if (defers(timeline))
        mutex_unlock(&timeline->recording);
    return status;
}

/* Gives the deferred signals their event, unless another thread is recording one. */
static pumice_status record_deferred(struct timeline *timeline)
{
    if (!defers(timeline) || !mutex_try_lock(&timeline->recording))
        return PUMICE_OK;
    pumice_status status = try_record(timeline, timeline->issued, NULL, &(bool){false});
    mutex_unlock(&timeline->recording);
    return status;
}

pumice_status timeline_signal(struct timeline *timeline)
{
    return record_next(timeline, NULL, defers(timeline));
}

pumice_status timeline_throttle(struct timeline *timeline, int commands)
{
    bool due = timeline->ring && ring_count(timeline->ring, commands * SIGNALS_PER_COMMAND);
    return due ? record_next(timeline, NULL, false) : PUMICE_OK;
}

pumice_status timeline_span_begin(struct timeline *timeline, void *idle_stream, bool exclusive)
{
    TRY(event_pool_calibrate(timeline->pool, idle_stream));
    bool reached = true;
    if (exclusive) {
        MUTEX_GUARD(&timeline->lock);
        if (timeline->newest && timeline->newest->timed)
            TRY(retire_through(timeline, timeline->newest, &reached));
    }
    return reached ? record_next(timeline, &(struct trace_label){0}, false) : PUMICE_OK;
}

pumice_status timeline_span_end(struct timeline *timeline, const struct trace_label *label)
{
    return record_next(timeline, label, false);
}

/* ---- Waiting ---- */

/* A trace's records are written as their work ends, while the device is busy with the rest. */
static pumice_status poll_sequence(struct timeline *timeline, uint64_t sequence)
{
    bool reached = true;
    mutex_lock(&timeline->lock);
    struct event *event = event_for(timeline, sequence);
    pumice_status status = event ? retire_through(timeline, event, &reached) : PUMICE_OK;
    if (status == PUMICE_OK && !reached && timeline->oldest->timed)
        status = retire_reached(timeline);
    mutex_unlock(&timeline->lock);
    return event || timeline->completed >= sequence ? status : record_deferred(timeline);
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
        mutex_lock(&timeline->lock);
        struct event *event = event_for(timeline, sequence);
        if (event)
            event->references++; /* the call below blocks when `stream` is full */
        mutex_unlock(&timeline->lock);
        if (event) {
            pumice_status status = chip->ops->stream_wait(chip, stream, event->handle);
            event_give_back(event);
            return status == PUMICE_UNSUPPORTED ? timeline_wait(timeline, sequence, UINT64_MAX)
                                                : status;
        }
        TRY(record_deferred(timeline));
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
        MUTEX_GUARD(&list_lock);
        for (struct timeline *timeline = timelines; timeline; timeline = timeline->next) {
            mutex_lock(&timeline->lock);
            pumice_status status = holds_timed(timeline) ? retire_reached(timeline) : PUMICE_OK;
            outcome_note(&outcome, status);
            pending |= status == PUMICE_OK && holds_timed(timeline);
            mutex_unlock(&timeline->lock);
        }
    }
    return outcome_return(&outcome);
}

void timeline_counters(struct timeline *timeline, pumice_counters *counters)
{
    if (!timeline) {
        counters->shared = all_shared;
        counters->stalls = all_stalls;
        budget_usage(&counters->events, &counters->peak_events);
        return;
    }
    MUTEX_GUARD(&timeline->lock);
    counters->shared = timeline->shared;
    counters->stalls = timeline->stalls;
    counters->events = timeline->held;
    counters->peak_events = timeline->peak;
}
