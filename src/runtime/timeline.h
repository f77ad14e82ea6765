/* A GPU queue's progress: the events that it has recorded and that are not known to be reached.
 *
 * Each has a sequence number. A signal is raised when an event with its number, or a later one, is
 * reached, so an event can stand for many signals. Calls that record need the queue's lock. */
#pragma once

#include <stdatomic.h>

#include "runtime/events.h"
#include "runtime/streams.h"

#define STILL_RUNNING() FAILURE(PUMICE_TIMEOUT, "the work is still running")

struct timeline {
    struct event_pool *pool;
    struct trace_track *track;
    int pool_size, pool_size_profile;
    void *stream;
    bool wraps;               /* the stream is the program's */
    struct signal_ring *ring; /* the stream's; NULL but on HIP */
    struct signal_ring wrapped_ring;
    struct timeline *next; /* among all timelines */
    atomic_uint_fast64_t issued, completed;
    struct mutex recording; /* keeps records in order, where waiters make them too */

    /* It guards the rest, and is not held over a driver call that waits for a stream. */
    struct mutex lock;
    struct event *oldest, *newest;
    double last_ns; /* when the latest retired timed event was reached */
    int64_t held, peak, shared, stalls;
};

/* `shared` is Pumice's stream, or NULL if `stream` is the program's. */
void timeline_open(struct timeline *timeline, void *stream, struct stream *shared);

/* Gives back the timeline's events, reached or not. */
void timeline_close(struct timeline *timeline);

/* Marks the end of the work so far. Its sequence number is then `issued`. */
pumice_status timeline_signal(struct timeline *timeline);

/* Follows copies, waits and replays, which take HIP's signals as events do. It sleeps if the stream
 * has more of them in flight than the budget allows. */
pumice_status timeline_throttle(struct timeline *timeline, int commands);

/* Bracket work for the trace. If the stream is the queue's alone, and still busy, the end of the
 * last piece of work serves as the start of the next. */
pumice_status timeline_span_begin(struct timeline *timeline, void *idle_stream, bool exclusive);
pumice_status timeline_span_end(struct timeline *timeline, const struct trace_label *label);

pumice_status timeline_wait(struct timeline *timeline, uint64_t sequence, uint64_t deadline);

/* Makes a stream of `chip` wait for a sequence number, without the host where it can. */
pumice_status timeline_hold_stream(struct timeline *timeline, uint64_t sequence, struct chip *chip,
                                   void *stream);

/* Waits until every timed event of every timeline has been written to the trace. */
pumice_status timelines_flush(void);

/* Fills in the counters about events, for one timeline or, given NULL, the process. */
void timeline_counters(struct timeline *timeline, pumice_counters *counters);
