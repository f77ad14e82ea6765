/* Capturing a queue's work, and replaying it. */
#include <stdlib.h>

#include "runtime/budget.h"
#include "runtime/queue.h"

struct pumice_graph {
    pumice_queue *queue;
    void *handle;
    int copies;
};

/* The capture has a stream of its own, for the queue's may be shared with other queues. */
static pumice_status begin(pumice_queue *queue)
{
    TRY(queue_refuse_capture(queue, "another capture"));
    pumice_device *device = queue->device;
    void *stream;
    TRY(device->ops->capture_begin(device->chip, &stream));
    budget_count(device_is_gpu(device), 0);
    queue->stream = stream;
    queue->own_capture = queue->capturing = true;
    queue->graphs++;
    queue->captured_copies = 0;
    return PUMICE_OK;
}

pumice_status pumice_capture_begin(pumice_queue *queue)
{
    REQUIRE(queue);
    TRY(queue_lock(queue));
    return queue_unlock(queue, begin(queue));
}

static void forget_graph(pumice_queue *queue)
{
    if (--queue->graphs == 0 && !queue->foreign_graphs)
        scratch_unhold(queue);
}

static pumice_status end(pumice_queue *queue, void **handle)
{
    if (!queue->own_capture)
        return INVALID("pumice_capture_end without pumice_capture_begin");
    pumice_device *device = queue->device;
    pumice_status status = device->ops->capture_end(device->chip, queue->stream, handle);
    budget_count(-device_is_gpu(device), 0);
    queue->stream = queue->home_stream;
    queue->own_capture = queue->capturing = false;
    if (status != PUMICE_OK)
        forget_graph(queue);
    return status;
}

pumice_status pumice_capture_end(pumice_queue *queue, pumice_graph **out)
{
    REQUIRE(queue);
    REQUIRE(out);
    pumice_graph *graph = malloc(sizeof *graph);
    if (!graph)
        return OUT_OF_HOST_MEMORY();
    graph->queue = queue;
    mutex_lock(&queue->lock);
    graph->copies = queue->captured_copies;
    pumice_status status = queue_unlock(queue, end(queue, &graph->handle));
    if (status != PUMICE_OK) {
        free(graph);
        return status;
    }
    *out = graph;
    return PUMICE_OK;
}

static pumice_status replay(pumice_queue *queue, const pumice_graph *graph)
{
    TRY(queue_refuse_capture(queue, "launching a graph"));
    struct span span;
    TRY(span_begin(queue, &span));
    pumice_status status =
        queue->device->ops->graph_launch(queue->device->chip, queue->stream, graph->handle);
    TRY(span_end(queue, &span, status, TRACE_GRAPH, "graph", 0));
    return timeline_throttle(&queue->timeline, graph->copies);
}

pumice_status pumice_queue_capturing(pumice_queue *queue, bool *capturing)
{
    REQUIRE(queue);
    REQUIRE(capturing);
    TRY(queue_lock(queue));
    *capturing = queue->capturing;
    return queue_unlock(queue, PUMICE_OK);
}

pumice_status pumice_graph_launch(pumice_graph *graph)
{
    REQUIRE(graph);
    TRY(queue_lock(graph->queue));
    return queue_unlock(graph->queue, replay(graph->queue, graph));
}

pumice_status pumice_graph_destroy(pumice_graph *graph)
{
    if (!graph)
        return PUMICE_OK;
    pumice_queue *queue = graph->queue;
    pumice_device *device = queue->device;
    mutex_lock(&queue->lock);
    /* CUDA promises to let replays in flight finish; HIP does not say. */
    struct outcome outcome = {0};
    if (device->chip->backend == PUMICE_HIP && !queue->capturing)
        outcome_note(&outcome, queue_drain(queue));
    outcome_note(&outcome, device->ops->graph_destroy(device->chip, graph->handle));
    forget_graph(queue);
    free(graph);
    return queue_unlock(queue, outcome_return(&outcome));
}
