/* Signals and waits. A CPU queue's work is done when its lock is free, so its signals are raised
 * from the start. */
#include <inttypes.h>

#include "base/clock.h"
#include "runtime/queue.h"

pumice_status queue_mark(pumice_queue *queue, uint64_t *sequence)
{
    TRY(queue_refuse_capture(queue, "a signal or a wait"));
    if (device_is_gpu(queue->device))
        TRY(timeline_signal(&queue->timeline));
    else
        queue->timeline.completed = ++queue->timeline.issued;
    queue->unmarked = false;
    *sequence = queue->timeline.issued;
    return PUMICE_OK;
}

static pumice_status await(pumice_queue *queue, uint64_t sequence, uint64_t deadline)
{
    if (queue->timeline.completed >= sequence)
        return PUMICE_OK;
    return timeline_wait(&queue->timeline, sequence, deadline);
}

pumice_status queue_drain(pumice_queue *queue)
{
    uint64_t sequence;
    TRY(queue_mark(queue, &sequence));
    return await(queue, sequence, UINT64_MAX);
}

/* A new event takes microseconds to be reached even on an idle stream, so a caller who polled with
 * a new one each time would never see the end. The latest serves if nothing has followed it. */
static pumice_status mark_if_needed(pumice_queue *queue, uint64_t *sequence)
{
    *sequence = queue->timeline.issued;
    bool needed = queue->unmarked || queue->wraps || queue->capturing;
    return needed ? queue_mark(queue, sequence) : PUMICE_OK;
}

/* It unlocks the queue. */
static pumice_status mark_and_await(pumice_queue *queue, uint64_t deadline)
{
    uint64_t sequence;
    TRY(queue_unlock(queue, mark_if_needed(queue, &sequence)));
    return await(queue, sequence, deadline);
}

/* What has followed it on a caller's stream is unknown, so there the stream itself is polled. */
static pumice_status await_idle_stream(pumice_queue *queue, uint64_t deadline)
{
    pumice_device *device = queue->device;
    struct backoff backoff = backoff_until(deadline);
    bool idle;
    do {
        TRY(device->ops->stream_idle(device->chip, queue->home_stream, &idle));
    } while (!idle && backoff_pause(&backoff));
    return idle ? PUMICE_OK : STILL_RUNNING();
}

/* On HIP each such poll after new work takes an HSA signal, and one during a capture spoils it. So
 * the stream is asked once, when its events have been reached, and after that an event is polled.
 */
static pumice_status await_idle_hip_stream(pumice_queue *queue, uint64_t deadline)
{
    TRY(await(queue, queue->timeline.issued, deadline));
    TRY(queue_lock_before(queue, deadline));
    pumice_status status = queue->capturing ? PUMICE_TIMEOUT : await_idle_stream(queue, 0);
    return status == PUMICE_TIMEOUT ? mark_and_await(queue, deadline) : queue_unlock(queue, status);
}

static pumice_status await_end(pumice_queue *queue, uint64_t deadline)
{
    TRY(queue_lock_before(queue, deadline));
    if (!queue->wraps || !device_is_gpu(queue->device) || queue->capturing ||
        deadline == UINT64_MAX)
        return mark_and_await(queue, deadline);
    queue_unlock(queue, PUMICE_OK);
    return (queue->timeline.ring ? await_idle_hip_stream : await_idle_stream)(queue, deadline);
}

/* What follows every wait or check. It does not wait for another thread to let go of the queue. */
static pumice_status trim_scratch(pumice_queue *queue)
{
    if (!queue->scratch.over_limit || !mutex_try_lock(&queue->lock))
        return PUMICE_OK;
    return queue_unlock(queue, scratch_trim(queue));
}

/* Returns and clears the error record. Only one that is not clean makes it wait. */
static pumice_status take_report(pumice_queue *queue, uint64_t deadline)
{
    if (!error_slot_dirty(queue->errors))
        return PUMICE_OK;
    TRY(await_end(queue, deadline));
    TRY(queue_lock_before(queue, deadline));
    return queue_unlock(queue, errors_collect(queue));
}

/* Waits for a sequence number or, given NULL, for the end of the queue. */
static pumice_status host_wait(pumice_queue *queue, const uint64_t *sequence, uint64_t deadline)
{
    uint64_t start = trace_active() ? clock_now() : 0;
    TRY(sequence ? await(queue, *sequence, deadline) : await_end(queue, deadline));
    if (start)
        trace_record(&queue->track, &(struct trace_label){TRACE_HOST_WAIT, .name = "host wait"},
                     (double)start, (double)clock_now());
    return trim_scratch(queue);
}

static pumice_status wait_and_report(pumice_queue *queue, const uint64_t *sequence,
                                     uint64_t timeout_ns)
{
    uint64_t deadline = deadline_after(timeout_ns);
    TRY(host_wait(queue, sequence, deadline));
    return take_report(queue, deadline);
}

pumice_status pumice_queue_wait(pumice_queue *queue, uint64_t timeout_ns)
{
    REQUIRE(queue);
    return wait_and_report(queue, NULL, timeout_ns);
}

pumice_status pumice_queue_drain(pumice_queue *queue, uint64_t timeout_ns)
{
    REQUIRE(queue);
    return host_wait(queue, NULL, deadline_after(timeout_ns));
}

pumice_status pumice_queue_check(pumice_queue *queue)
{
    REQUIRE(queue);
    TRY(trim_scratch(queue));
    return take_report(queue, UINT64_MAX);
}

pumice_status pumice_queue_signal(pumice_queue *queue, pumice_signal *signal)
{
    REQUIRE(queue);
    REQUIRE(signal);
    uint64_t sequence;
    TRY(queue_lock(queue));
    TRY(queue_unlock(queue, mark_if_needed(queue, &sequence)));
    *signal = (pumice_signal){queue, sequence};
    return PUMICE_OK;
}

static pumice_status check_signal(pumice_signal signal)
{
    uint64_t issued = signal.queue ? signal.queue->timeline.issued : 0;
    if (signal.sequence > issued)
        return INVALID("signal %" PRIu64 " was never given out: its queue has got to %" PRIu64,
                       signal.sequence, issued);
    return PUMICE_OK;
}

pumice_status pumice_signal_wait(pumice_signal signal, uint64_t timeout_ns)
{
    TRY(check_signal(signal));
    if (!signal.queue)
        return PUMICE_OK;
    return wait_and_report(signal.queue, &signal.sequence, timeout_ns);
}

static pumice_status hold_stream(pumice_queue *queue, pumice_signal signal)
{
    TRY(queue_refuse_capture(queue, "waiting for a signal"));
    if (signal.queue->timeline.completed >= signal.sequence)
        return PUMICE_OK;
    struct span span;
    TRY(span_begin(queue, &span));
    pumice_status status = timeline_hold_stream(&signal.queue->timeline, signal.sequence,
                                                queue->device->chip, queue->stream);
    return span_end(queue, &span, status, TRACE_WAIT, "wait for signal", 0);
}

pumice_status pumice_queue_after(pumice_queue *queue, pumice_signal signal)
{
    REQUIRE(queue);
    TRY(check_signal(signal));
    if (!signal.queue || signal.queue == queue)
        return PUMICE_OK;
    if (signal.queue->device->chip->backend != queue->device->chip->backend)
        TRY(await(signal.queue, signal.sequence, UINT64_MAX));
    TRY(queue_lock(queue));
    return queue_unlock(queue, hold_stream(queue, signal));
}
