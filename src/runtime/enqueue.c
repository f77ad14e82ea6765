/* Putting work on a queue, with its record in the trace. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "pumice/kernel/abi.h"
#include "runtime/queue.h"

#define MOST_BLOCKS ((uint64_t)PUMICE_GRID_WIDTH * UINT16_MAX)

pumice_status queue_lock_before(pumice_queue *queue, uint64_t deadline)
{
    if (!mutex_lock_before(&queue->lock, deadline))
        return STILL_RUNNING();
    if (queue->dormant)
        queue->dormant = false;
    pumice_device *device = queue->device;
    if (queue->own_capture || !queue->wraps || !device_is_gpu(device))
        return PUMICE_OK;
    pumice_status status =
        device->ops->stream_capturing(device->chip, queue->stream, &queue->capturing);
    queue->foreign_graphs |= queue->capturing;
    return status == PUMICE_OK ? status : queue_unlock(queue, status);
}

pumice_status queue_lock(pumice_queue *queue)
{
    return queue_lock_before(queue, UINT64_MAX);
}

pumice_status queue_refuse_capture(const pumice_queue *queue, const char *what)
{
    return queue->capturing ? INVALID("%s is not possible while the queue is being captured", what)
                            : PUMICE_OK;
}

pumice_status span_begin(pumice_queue *queue, struct span *span)
{
    queue->unmarked = true;
    *span = (struct span){.traced = trace_active() && !queue->capturing};
    if (!span->traced)
        return PUMICE_OK;
    span->start_ns = clock_now();
    if (!device_is_gpu(queue->device))
        return PUMICE_OK;
    return timeline_span_begin(&queue->timeline, queue->device->streams.service,
                               queue->shared && queue->shared->queues == 1);
}

static pumice_status trace_span(pumice_queue *queue, const struct span *span, enum trace_kind kind,
                                const char *name, uint64_t bytes)
{
    struct trace_label label = {.kind = kind, .bytes = bytes};
    text_append(label.name, sizeof label.name, "%s", name);
    if (device_is_gpu(queue->device))
        return timeline_span_end(&queue->timeline, &label);
    trace_record(&queue->track, &label, (double)span->start_ns, (double)clock_now());
    return PUMICE_OK;
}

pumice_status span_end(pumice_queue *queue, const struct span *span, pumice_status status,
                       enum trace_kind kind, const char *name, uint64_t bytes)
{
    if (status == PUMICE_OK && span->traced)
        status = trace_span(queue, span, kind, name, bytes);
    if (status != PUMICE_OK || kind == TRACE_KERNEL)
        return status;
    if (!queue->capturing)
        return timeline_throttle(&queue->timeline, 1);
    queue->captured_copies += queue->own_capture;
    return PUMICE_OK;
}

pumice_status queue_launch(pumice_queue *queue, const pumice_kernel *kernel, struct launch launch)
{
    if (launch.argument_bytes != kernel->entry.argument_bytes)
        return INVALID("kernel %s takes %" PRIu32 " bytes of arguments, not %zu", kernel->label,
                       kernel->entry.argument_bytes, launch.argument_bytes);
    if (launch.blocks > MOST_BLOCKS)
        return INVALID("kernel %s: %" PRIu64 " blocks, and a launch has at most %" PRIu64,
                       kernel->label, launch.blocks, MOST_BLOCKS);
    if (!launch.blocks)
        return PUMICE_OK;
    launch.function = kernel->function;
    launch.threads = launch.threads ? launch.threads : kernel->threads;
    launch.allowed = kernel->launched;
    struct span span;
    TRY(span_begin(queue, &span));
    pumice_status status = queue->device->ops->launch(queue->device->chip, queue->stream, &launch);
    if (status == PUMICE_OK && !launch.allowed)
        ((pumice_kernel *)kernel)->launched = true;
    return span_end(queue, &span, status, TRACE_KERNEL, kernel->label, 0);
}

pumice_status queue_run(pumice_queue *queue, const char *name, host_function *function,
                        const void *arguments, size_t bytes)
{
    struct span span;
    TRY(span_begin(queue, &span));
    pumice_status status = queue->device->ops->run(queue->stream, function, arguments, bytes);
    return span_end(queue, &span, status, TRACE_KERNEL, name, 0);
}
