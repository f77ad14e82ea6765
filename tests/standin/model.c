#include "tests/standin/model.h"

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { MOST_GPUS = 16, NO_TIMING = 2, RELAXED = 2 };
enum { HUGE_PAGE = 2 << 20 };

struct object {
    enum kind kind;
    int device;
    char *start; /* the handle, or the memory */
    size_t size;
    int64_t done_at; /* when a stream's work ends, or an event is reached; 0 if never recorded */
    int64_t kernels; /* captured */
    bool capturing, timed;
};

/* With no `from`, it clears. */
struct copy {
    char *to;
    const char *from;
    size_t to_pitch, from_pitch, row_bytes, rows;
    int64_t due;
    struct copy *next;
};

_Thread_local int current_device = -1, last_error;
static _Thread_local int capture_mode;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct standin state = {.device_capacity = INT64_C(1) << 32};
static void *objects; /* a tree, by address */
static struct object default_streams[MOST_GPUS];
static int captures;
static struct copy *delayed; /* soonest first */

struct standin *standin_state(void)
{
    return &state;
}

int standin_current_device(void)
{
    return current_device;
}

static void perform(const struct copy *copy)
{
    for (size_t row = 0; row < copy->rows; row++) {
        if (copy->from)
            memcpy(copy->to + row * copy->to_pitch, copy->from + row * copy->from_pitch,
                   copy->row_bytes);
        else
            memset(copy->to, 0, copy->row_bytes);
    }
}

static int delay(struct copy copy)
{
    struct copy **link = &delayed, *kept = malloc(sizeof *kept);
    if (!kept)
        return OUT_OF_MEMORY;
    while (*link && (*link)->due <= copy.due)
        link = &(*link)->next;
    copy.next = *link;
    *kept = copy;
    *link = kept;
    return 0;
}

/* The devices' clock, which stands still during a pause. Reading it lets delayed copies happen. */
static int64_t now(void)
{
    static int64_t device_ns = 1, last_host_ns;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    int64_t host_ns = time.tv_sec * 1000000000 + time.tv_nsec;
    if (!state.paused && last_host_ns)
        device_ns += host_ns - last_host_ns;
    last_host_ns = host_ns;
    for (struct copy *due; (due = delayed) && due->due <= device_ns; free(due)) {
        perform(due);
        delayed = due->next;
    }
    return device_ns;
}

static int by_address(const void *left, const void *right)
{
    const struct object *a = left, *b = right;
    return ((uintptr_t)a->start >= (uintptr_t)b->start + b->size) -
           ((uintptr_t)b->start >= (uintptr_t)a->start + a->size);
}

static struct object *find(const void *pointer)
{
    struct object **found =
        tfind(&(struct object){.start = (char *)pointer, .size = 1}, &objects, by_address);
    return found ? *found : NULL;
}

static int misuse(const char *call, const char *what, int code)
{
    fprintf(stderr, "stand-in: %s: %s\n", call, what);
    state.misuses++;
    return code;
}

static int count_call(const char *call)
{
    if (++state.calls != state.fail_at)
        return 0;
    state.failed_call = call;
    return INJECTED;
}

/* It gives up in the end, so that a test which is itself held up fails. */
static void hold_if_asked(const char *call)
{
    enum { PATIENCE_MS = 20000 };
    const char *name = state.hold;
    if (!name || !strstr(call, name) || !atomic_exchange(&state.hold, NULL))
        return;
    state.holding = true;
    for (int waited = 0; state.holding && waited < PATIENCE_MS; waited++)
        usleep(1000);
    state.holding = false;
}

/* Takes the lock. `unsafe` calls are those that a driver refuses while a capture is under way. */
static int enter(const char *call, bool unsafe)
{
    hold_if_asked(call);
    pthread_mutex_lock(&lock);
    if (current_device < 0)
        return misuse(call, "no device is current", INVALID_VALUE);
    if (unsafe && captures && capture_mode != RELAXED)
        return misuse(call, "it would spoil a capture", CAPTURE_UNSUPPORTED);
    return count_call(call);
}

static int leave(int code)
{
    pthread_mutex_unlock(&lock);
    if (code && code != NOT_READY)
        last_error = code;
    return code;
}

static int look_up(const char *call, void *handle, enum kind kind, struct object **object)
{
    *object =
        kind == STREAM && (uintptr_t)handle <= 2 ? &default_streams[current_device] : find(handle);
    if (kind == STREAM && (uintptr_t)handle <= 2)
        return state.fault;
    if (!*object || (*object)->kind != kind)
        return misuse(call, "a stale or wrong handle", INVALID_HANDLE);
    if (kind == STREAM && (*object)->device != current_device)
        return misuse(call, "the stream is another device's", INVALID_HANDLE);
    return state.fault;
}

int model_plain(const char *call)
{
    enum { NOT_INITIALIZED = 3 };
    pthread_mutex_lock(&lock);
    state.started |= strcmp(call, "cuInit") == 0 || strncmp(call, "hip", 3) == 0;
    bool too_soon = !state.started && strcmp(call, "cuDeviceGetCount") == 0;
    return leave(too_soon ? NOT_INITIALIZED : count_call(call));
}

/* The runtime under HIP, as far as it says whether it has been started. */
int hsa_system_get_info(int attribute, void *value)
{
    enum { NOT_INITIALIZED = 0x100b };
    pthread_mutex_lock(&lock);
    bool started = state.started;
    leave(0);
    return started ? 0 : NOT_INITIALIZED;
}

int model_exchange_mode(int *mode)
{
    int old = capture_mode;
    capture_mode = *mode;
    *mode = old;
    return 0;
}

int model_gpu_count(void)
{
    const char *list = getenv("STANDIN_GPUS");
    int count = list && *list;
    for (; count && *list; list++)
        count += *list == ',';
    return count;
}

struct standin_gpu model_gpu(int ordinal)
{
    const char *list = getenv("STANDIN_GPUS");
    for (; list && ordinal > 0; ordinal--)
        list += strcspn(list, ",") + 1;
    struct standin_gpu gpu = {.units = 8};
    size_t length = list ? strcspn(list, "/,") : 0;
    snprintf(gpu.target, sizeof gpu.target, "%.*s", (int)length, list ? list : "");
    if (list && list[length] == '/') {
        char *rest;
        gpu.units = (int)strtol(list + length + 1, &rest, 10);
        gpu.integrated = *rest == '/';
    }
    return gpu;
}

/* ---- Objects ---- */

static void account(const struct object *object, int sign)
{
    int64_t *counts[] = {[STREAM] = &state.streams,
                         [EVENT] = &state.events,
                         [GRAPH] = &state.graphs,
                         [MODULE] = &state.modules};
    *(object->kind >= STREAM ? counts[object->kind] : &state.allocations) += sign;
    if (object->kind == DEVICE_MEMORY)
        state.device_bytes += sign * (int64_t)object->size;
    if (state.events > state.peak_events)
        state.peak_events = state.events;
}

/* Gigabytes of small pages would take seconds to touch. */
static void *allocate(size_t bytes)
{
    size_t alignment = bytes >= HUGE_PAGE ? HUGE_PAGE : 256;
    void *memory = aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
    if (memory && alignment == HUGE_PAGE)
        madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

static int create(enum kind kind, size_t size_or_flags, void **handle)
{
    if (kind == DEVICE_MEMORY &&
        (int64_t)size_or_flags > state.device_capacity - state.device_bytes)
        return OUT_OF_MEMORY;
    struct object *object = calloc(1, sizeof *object);
    if (!object)
        return OUT_OF_MEMORY;
    *object = (struct object){kind, current_device, (char *)object, 1,
                              .timed = !(size_or_flags & NO_TIMING)};
    if (kind < STREAM) {
        object->size = size_or_flags;
        object->start = kind == REGISTERED_MEMORY ? *handle : allocate(size_or_flags);
    }
    tsearch(object, &objects, by_address);
    account(object, 1);
    *handle = object->start;
    return 0;
}

int model_create(const char *call, enum kind kind, size_t size_or_flags, void **handle)
{
    int code = enter(call, true);
    if (!code)
        code = state.fault;
    return leave(code ? code : create(kind, size_or_flags, handle));
}

/* A release that is made to fail still releases, or the test would blame its caller for a leak. */
int model_destroy(const char *call, enum kind kind, enum kind other_kind, void *handle)
{
    int code = enter(call, true);
    struct object *object = find(handle);
    if (!object || object->start != handle || (object->kind != kind && object->kind != other_kind))
        return leave(misuse(call, "a stale or wrong handle", INVALID_HANDLE));
    account(object, -1);
    tdelete(object, &objects, by_address);
    if (object->kind < REGISTERED_MEMORY)
        free(object->start);
    free(object);
    return leave(code);
}

enum kind model_memory_kind(const void *pointer, int *ordinal)
{
    pthread_mutex_lock(&lock);
    const struct object *object = find(pointer);
    enum kind kind = object ? object->kind : 0;
    *ordinal = object ? object->device : -2;
    leave(0);
    return kind == REGISTERED_MEMORY ? HOST_MEMORY : kind;
}

/* ---- Work ---- */

static int enter_stream(const char *call, void *handle, struct object **stream)
{
    int code = enter(call, false);
    if (!code)
        code = look_up(call, handle, STREAM, stream);
    int64_t time = now();
    if (!code && (*stream)->done_at < time)
        (*stream)->done_at = time;
    return code;
}

int model_launch(const char *call, void *handle, void *graph_handle)
{
    struct object *stream, *graph = NULL;
    int code = enter_stream(call, handle, &stream);
    if (!code && graph_handle)
        code = look_up(call, graph_handle, GRAPH, &graph);
    if (code)
        return leave(code);
    int64_t kernels = graph ? graph->kernels : 1;
    *(stream->capturing ? &stream->kernels : &state.launches) += kernels;
    if (!stream->capturing)
        stream->done_at += kernels * (state.kernel_ns + 1);
    return leave(0);
}

static void await(int64_t time)
{
    for (; now() < time; pthread_mutex_lock(&lock)) {
        pthread_mutex_unlock(&lock);
        usleep(50);
    }
}

int model_copy(const char *call, void *handle, void *to, size_t to_pitch, const void *from,
               size_t from_pitch, size_t row_bytes, size_t rows)
{
    struct object *stream;
    int code = enter_stream(call, handle, &stream);
    struct copy copy = {to, from, to_pitch, from_pitch, row_bytes, rows};
    if (!code && state.copy_ns && find(to) && find(from)) {
        copy.due = stream->done_at += state.copy_ns;
        code = delay(copy);
    } else if (!code) {
        await(state.copy_ns ? stream->done_at : 0); /* it must not overtake a delayed one */
        perform(&copy);
    }
    state.copies += !code && from;
    return leave(code);
}

int model_synchronize(const char *call, void *handle)
{
    struct object *stream;
    int code = enter_stream(call, handle, &stream);
    await(code ? 0 : stream->done_at);
    return leave(code);
}

int model_stream_query(const char *call, void *handle)
{
    struct object *stream;
    int code = enter_stream(call, handle, &stream);
    return leave(!code && now() < stream->done_at ? NOT_READY : code);
}

int model_record(const char *call, void *event_handle, void *stream_handle)
{
    struct object *stream, *event;
    int code = enter_stream(call, stream_handle, &stream);
    if (!code)
        code = look_up(call, event_handle, EVENT, &event);
    if (!code && (stream->capturing || event->device != current_device))
        code = misuse(call, "under capture, or with another device's event", INVALID_HANDLE);
    if (code)
        return leave(code);
    event->done_at = ++stream->done_at; /* never at once, even on an idle stream */
    return leave(0);
}

int model_wait(const char *call, void *stream_handle, void *event_handle)
{
    struct object *stream, *event;
    int code = enter_stream(call, stream_handle, &stream);
    if (!code)
        code = look_up(call, event_handle, EVENT, &event);
    if (!code && stream->done_at < event->done_at)
        stream->done_at = event->done_at;
    return leave(code);
}

int model_query(const char *call, void *handle)
{
    struct object *event;
    int code = enter(call, true);
    state.queries++;
    if (!code)
        code = look_up(call, handle, EVENT, &event);
    return leave(!code && now() < event->done_at ? NOT_READY : code);
}

int model_interval(const char *call, float *ms, void *from_handle, void *to_handle)
{
    struct object *from, *to;
    int code = enter(call, true);
    if (!code)
        code = look_up(call, from_handle, EVENT, &from);
    if (!code)
        code = look_up(call, to_handle, EVENT, &to);
    if (code)
        return leave(code);
    if (from == to && to->timed && now() < to->done_at)
        return leave(NOT_READY);
    if (!from->timed || !to->timed || !from->done_at || now() < to->done_at)
        return leave(misuse(call, "an event is untimed or unfinished", INVALID_HANDLE));
    *ms = (float)(to->done_at - from->done_at) / 1e6F;
    return leave(0);
}

/* ---- Graphs ---- */

int model_capture_begin(const char *call, void *handle)
{
    struct object *stream;
    int code = enter_stream(call, handle, &stream);
    if (!code) {
        stream->capturing = true;
        stream->kernels = 0;
        captures++;
    }
    return leave(code);
}

/* As in a real driver, the capture is over even if this fails. */
int model_capture_end(const char *call, void *handle, void **graph)
{
    int code = enter(call, false);
    struct object *stream = find(handle);
    captures -= stream->capturing;
    stream->capturing = false;
    if (!code)
        code = create(GRAPH, 0, graph);
    if (!code)
        find(*graph)->kernels = stream->kernels;
    return leave(code);
}

int model_capturing(const char *call, void *handle, int *status)
{
    struct object *stream;
    int code = enter_stream(call, handle, &stream);
    *status = !code && stream->capturing;
    return leave(code);
}

int model_instantiate(const char *call, void **executable, void *handle)
{
    struct object *graph;
    int code = enter(call, false);
    if (!code)
        code = look_up(call, handle, GRAPH, &graph);
    if (!code)
        code = create(GRAPH, 0, executable);
    if (!code)
        find(*executable)->kernels = graph->kernels;
    return leave(code);
}
