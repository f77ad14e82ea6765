/* Signals and waits. A CPU queue's work is done when its lock is free, so its signals are raised
 * from the start. */
#include <inttypes.h>

#include "base/clock.h"
#include "runtime/queue.h"

pumice_status queue_mark(pumice_queue *queue, uint64_t *sequence)
{
    TRY(queue_refuse_capture(queue, "a signal or a wait"));
    if (device_is_gpu(queue->device))
        return timeline_signal(&queue->timeline, queue->stream, sequence);
    *sequence = ++queue->timeline.issued;
    queue->timeline.completed = *sequence;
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

static pumice_status mark_before(pumice_queue *queue, uint64_t deadline, uint64_t *sequence)
{
    TRY(queue_lock_before(queue, deadline));
    return queue_unlock(queue, queue_mark(queue, sequence));
}

/* What follows a wait or a check: spare scratch goes back, and the error record is returned. Other
 * threads' work stays out of the way unless there is something to do. */
static pumice_status settle(pumice_queue *queue, uint64_t deadline)
{
    if (queue->scratch.over_limit && pthread_mutex_trylock(&queue->lock) == 0)
        TRY(queue_unlock(queue, scratch_trim(queue)));
    if (!error_slot_dirty(queue->errors))
        return PUMICE_OK;
    uint64_t end;
    TRY(mark_before(queue, deadline, &end));
    TRY(await(queue, end, deadline));
    TRY(queue_lock_before(queue, deadline));
    return queue_unlock(queue, errors_collect(queue));
}

static pumice_status wait_and_settle(pumice_queue *queue, uint64_t sequence, uint64_t deadline)
{
    uint64_t start = trace_active() ? clock_now() : 0;
    TRY(await(queue, sequence, deadline));
    if (start)
        trace_record(&queue->track, &(struct trace_label){TRACE_HOST_WAIT, .name = "host wait"},
                     (double)start, (double)clock_now());
    return settle(queue, deadline);
}

pumice_status pumice_queue_wait(pumice_queue *queue, uint64_t timeout_ns)
{
    REQUIRE(queue);
    uint64_t deadline = deadline_after(timeout_ns), sequence;
    TRY(queue_lock_before(queue, deadline));
    TRY(queue_unlock(queue, queue_mark(queue, &sequence)));
    return wait_and_settle(queue, sequence, deadline);
}

pumice_status pumice_queue_check(pumice_queue *queue)
{
    REQUIRE(queue);
    return settle(queue, UINT64_MAX);
}

pumice_status pumice_queue_signal(pumice_queue *queue, pumice_signal *signal)
{
    REQUIRE(queue);
    REQUIRE(signal);
    uint64_t sequence;
    TRY(mark_before(queue, UINT64_MAX, &sequence));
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
    return wait_and_settle(signal.queue, signal.sequence, deadline_after(timeout_ns));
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
