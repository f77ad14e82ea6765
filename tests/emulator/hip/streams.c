/* HIP's streams, events and graphs. A stream does its work at once, unless it is capturing. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tests/emulator/hip/hip.h"

struct node {
    struct node *next;
    struct command command;
    char arguments[]; /* of a launch */
};

/* The commands that one stream captured. An executable graph is the graph itself, held again. */
struct graph {
    struct node *first, **end;
    atomic_int holders;
};

struct stream {
    struct graph *capture;
};

struct event {
    double recorded_ms; /* 0 before the first record */
    bool is_timed;
};

static void *create(enum object_kind kind, size_t bytes)
{
    void *handle = zeroed(bytes);
    object_add((struct object){kind, handle, bytes});
    return handle;
}

static int destroy(enum object_kind kind, void *handle)
{
    NEED(object_remove(handle, kind), hipErrorInvalidHandle);
    free(handle);
    return hipSuccess;
}

/* ---- Streams ---- */

/* The handles 0, 1 and 2 are the null, legacy and per-thread streams. */
static bool is_predefined(const struct stream *stream)
{
    return (uintptr_t)stream <= 2;
}

static struct graph *capture_of(const struct stream *stream)
{
    return is_predefined(stream) ? NULL : stream->capture;
}

bool stream_exists(const struct stream *stream)
{
    return is_predefined(stream) || object_find(stream, 1).kind == STREAM;
}

static void record(struct graph *graph, struct command command)
{
    struct node *node = zeroed(sizeof *node + (command.kind == LAUNCH ? command.bytes : 0));
    if (command.kind == LAUNCH)
        command.from = memcpy(node->arguments, command.from, command.bytes);
    node->command = command;
    *graph->end = node;
    graph->end = &node->next;
}

int stream_submit(struct stream *stream, struct command command)
{
    if (capture_of(stream))
        record(capture_of(stream), command);
    else if (command.kind == COPY)
        memmove(command.to, command.from, command.bytes);
    else if (command.kind == FILL)
        memset(command.to, command.value, command.bytes);
    else
        return launch_command(&command);
    return hipSuccess;
}

int hipStreamCreateWithFlags(struct stream **stream, unsigned flags)
{
    enum { NON_BLOCKING = 1 };
    NEED_VALID(stream && flags <= NON_BLOCKING);
    NEED_DEVICE(0);
    *stream = create(STREAM, sizeof **stream);
    return hipSuccess;
}

int hipStreamCreate(struct stream **stream)
{
    return hipStreamCreateWithFlags(stream, 0);
}

int hipStreamDestroy(struct stream *stream)
{
    return destroy(STREAM, stream);
}

int hipStreamQuery(struct stream *stream)
{
    NEED_STREAM(stream);
    NEED(!capture_of(stream), hipErrorStreamCaptureUnsupported);
    return hipSuccess;
}

int hipStreamSynchronize(struct stream *stream)
{
    return hipStreamQuery(stream);
}

/* ---- Events ---- */

#define NEED_EVENT(event) NEED(object_find(event, 1).kind == EVENT, hipErrorInvalidHandle)

int hipEventCreateWithFlags(struct event **event, unsigned flags)
{
    enum { DISABLE_TIMING = 2 };
    NEED_VALID(event);
    NEED_DEVICE(0);
    *event = create(EVENT, sizeof **event);
    (*event)->is_timed = !(flags & DISABLE_TIMING);
    return hipSuccess;
}

int hipEventCreate(struct event **event)
{
    return hipEventCreateWithFlags(event, 0);
}

int hipEventDestroy(struct event *event)
{
    return destroy(EVENT, event);
}

int hipEventQuery(struct event *event)
{
    NEED_EVENT(event);
    return hipSuccess;
}

int hipEventSynchronize(struct event *event)
{
    return hipEventQuery(event);
}

int hipStreamWaitEvent(struct stream *stream, struct event *event, unsigned flags)
{
    NEED_STREAM(stream);
    NEED_VALID(!flags);
    return hipEventQuery(event);
}

/* A capturing stream refuses, so that a capture cannot spread to other streams. */
int hipEventRecord(struct event *event, struct stream *stream)
{
    NEED_STREAM(stream);
    NEED_EVENT(event);
    NEED(!capture_of(stream), hipErrorStreamCaptureUnsupported);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->recorded_ms = (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
    return hipSuccess;
}

int hipEventElapsedTime(float *ms, struct event *start, struct event *stop)
{
    NEED_VALID(ms);
    NEED_EVENT(start);
    NEED_EVENT(stop);
    NEED(start->is_timed && stop->is_timed && start->recorded_ms > 0 && stop->recorded_ms > 0,
         hipErrorInvalidHandle);
    *ms = (float)(stop->recorded_ms - start->recorded_ms);
    return hipSuccess;
}

/* ---- Graphs ---- */

int hipThreadExchangeStreamCaptureMode(int *mode)
{
    static _Thread_local int current;
    NEED_VALID(mode);
    int previous = current;
    current = *mode;
    *mode = previous;
    return hipSuccess;
}

int hipStreamIsCapturing(struct stream *stream, int *status)
{
    NEED_STREAM(stream);
    NEED_VALID(status);
    *status = capture_of(stream) != NULL;
    return hipSuccess;
}

int hipStreamBeginCapture(struct stream *stream, unsigned mode)
{
    enum { RELAXED = 2 };
    NEED_STREAM(stream);
    NEED_VALID(mode <= RELAXED);
    NEED(!is_predefined(stream), hipErrorStreamCaptureUnsupported);
    NEED(!stream->capture, hipErrorIllegalState);
    struct graph *graph = zeroed(sizeof *graph);
    graph->end = &graph->first;
    graph->holders = 1;
    stream->capture = graph;
    return hipSuccess;
}

int hipStreamEndCapture(struct stream *stream, struct graph **graph)
{
    NEED_STREAM(stream);
    NEED_VALID(graph);
    NEED(capture_of(stream), hipErrorIllegalState);
    *graph = stream->capture;
    stream->capture = NULL;
    return hipSuccess;
}

int hipGraphInstantiateWithFlags(struct graph **executable, struct graph *graph,
                                 unsigned long long flags)
{
    NEED_VALID(executable && graph && !flags);
    graph->holders++;
    *executable = graph;
    return hipSuccess;
}

int hipGraphDestroy(struct graph *graph)
{
    NEED_VALID(graph);
    if (--graph->holders > 0)
        return hipSuccess;
    while (graph->first) {
        struct node *node = graph->first;
        graph->first = node->next;
        free(node);
    }
    free(graph);
    return hipSuccess;
}

int hipGraphExecDestroy(struct graph *executable)
{
    return hipGraphDestroy(executable);
}

int hipGraphLaunch(struct graph *executable, struct stream *stream)
{
    NEED_VALID(executable);
    NEED_STREAM(stream);
    int error = hipSuccess;
    for (const struct node *node = executable->first; node && !error; node = node->next)
        error = stream_submit(stream, node->command);
    return error;
}
