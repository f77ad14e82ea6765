/* The GPU backend, for both vendors.
 *
 * Each call makes its device current and then puts back what the thread had, so the host program
 * never sees a change. */
#include "backends/gpu/driver.h"
#include "base/util.h"
#include "pumice/kernel/abi.h"

/* While any thread captures a graph, a driver refuses calls such as allocations and event queries
 * from every thread, and spoils the capture, unless the calling thread's mode is relaxed. A call
 * that puts work on a stream needs no such care. */
enum manner {
    ENQUEUE,
    RELAXED,
    RELEASE, /* relaxed, and made on a faulted device too */
};

struct call {
    struct gpu *gpu;
    const struct driver_api *api;
    struct previous previous;
    bool relaxed, takes_last_error;
    int capture_mode;
    int code;
};

/* The errors after which a context is unusable; both vendors number them alike. */
static bool is_fault(int code)
{
    static const int faults[] = {214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719};
    for (int i = 0; i < COUNT_OF(faults); i++)
        if (code == faults[i])
            return true;
    return false;
}

/* Returns whether to go on and make the call. Either way, end() follows. */
static inline bool begin(struct call *call, struct chip *chip, enum manner manner)
{
    struct gpu *gpu = (struct gpu *)chip;
    *call = (struct call){.gpu = gpu, .api = &gpu->driver->api, .capture_mode = CAPTURE_RELAXED};
    if (gpu->driver->disowned)
        return false;
    call->takes_last_error = last_error_is_clear(call->api);
    call->code = manner == RELEASE ? 0 : gpu->fault;
    if (!call->code && manner != ENQUEUE && call->api->exchange_capture_mode) {
        call->code = call->api->exchange_capture_mode(&call->capture_mode);
        call->relaxed = !call->code;
    }
    if (!call->code)
        call->code = gpu->driver->enter(gpu, &call->previous);
    return !call->code;
}

static pumice_status explain(struct gpu *gpu, int code, const char *doing)
{
    const struct driver *driver = gpu->driver;
    if (driver->disowned)
        return FAILURE(PUMICE_NO_DEVICE,
                       "%s cannot be used after fork(): open the GPU only in the child, or exec",
                       driver->name);
    if (is_fault(code)) {
        gpu->fault = code;
        return FAILURE(PUMICE_DEVICE_FAULT,
                       "%s GPU %d has faulted, with %s (%d), and is lost to this process",
                       driver->name, gpu->ordinal, driver->error_name(code), code);
    }
    return FAILURE(code == DRIVER_OUT_OF_MEMORY ? PUMICE_NO_MEMORY : PUMICE_DRIVER_ERROR,
                   "%s cannot %s: %s (%d)", driver->name, doing, driver->error_name(code), code);
}

static inline pumice_status end(struct call *call, const char *doing)
{
    if (call->previous.changed)
        call->gpu->driver->leave(&call->previous);
    if (call->relaxed)
        call->api->exchange_capture_mode(&call->capture_mode);
    if (call->takes_last_error)
        call->api->take_last_error();
    if (call->code || call->gpu->driver->disowned)
        return explain(call->gpu, call->code, doing);
    return PUMICE_OK;
}

/* Makes one call of the driver's between begin() and end(). `expression` can use `call`. */
#define DRIVER_CALL(chip, manner, doing, expression) \
    __extension__({                                  \
        struct call call;                            \
        if (begin(&call, chip, manner))              \
            call.code = (expression);                \
        end(&call, doing);                           \
    })

/* The one call that leaves its device current. */
static pumice_status gpu_make_current(struct chip *chip)
{
    struct call call;
    begin(&call, chip, ENQUEUE);
    call.previous.changed = false;
    return end(&call, "make the device current");
}

/* ---- Memory ---- */

static pumice_status gpu_alloc(struct chip *chip, pumice_memory_class memory_class, uint64_t bytes,
                               void **memory)
{
    struct call call;
    if (begin(&call, chip, RELAXED)) {
        if (memory_class == PUMICE_MEMORY_DEVICE || memory_class == PUMICE_MEMORY_COMMUNICATION)
            call.code = call.api->alloc(memory, bytes);
        else if (memory_class == PUMICE_MEMORY_MANAGED)
            call.code = call.api->managed_alloc(memory, bytes, ATTACH_GLOBAL);
        else /* on HIP, portable memory is coherent only if it is mapped as well */
            call.code = call.api->host_alloc(memory, bytes, HOST_PORTABLE | HOST_MAPPED);
    }
    return end(&call, "allocate");
}

static pumice_status gpu_free(struct chip *chip, bool pinned, void *memory)
{
    if (!memory)
        return PUMICE_OK;
    return DRIVER_CALL(chip, RELEASE, "free memory",
                       (pinned ? call.api->host_free : call.api->free)(memory));
}

static pumice_status gpu_pin(struct chip *chip, void *memory, uint64_t bytes)
{
    return DRIVER_CALL(chip, RELAXED, "pin memory",
                       call.api->host_register(memory, bytes, HOST_PORTABLE | HOST_MAPPED));
}

static pumice_status gpu_unpin(struct chip *chip, void *memory)
{
    return DRIVER_CALL(chip, RELEASE, "unpin memory", call.api->host_unregister(memory));
}

static pumice_status gpu_locate(struct chip *chip, const void *pointer, struct location *location)
{
    return DRIVER_CALL(chip, ENQUEUE, "look up a pointer",
                       call.gpu->driver->locate(call.gpu, pointer, location));
}

/* ---- Modules ---- */

static pumice_status gpu_module_load(struct chip *chip, const char *code, size_t bytes,
                                     void **module)
{
    (void)bytes;
    return DRIVER_CALL(chip, RELAXED, "load kernels", call.api->module_load(module, code));
}

static pumice_status gpu_module_unload(struct chip *chip, void *module)
{
    return DRIVER_CALL(chip, RELEASE, "unload kernels", call.api->module_unload(module));
}

static pumice_status gpu_module_function(struct chip *chip, void *module, const char *name,
                                         void **function)
{
    return DRIVER_CALL(chip, RELAXED, "find a kernel",
                       call.api->module_function(function, module, name));
}

/* ---- Work ---- */

static int launch_kernel(const struct driver *driver, void *stream, const struct launch *launch)
{
    int code = 0;
    if (launch->shared_bytes && !launch->allowed &&
        (code = driver->allow_shared(launch->function,
                                     MAX(launch->shared_bytes, launch->most_shared_bytes))))
        return code;
    if (launch->cluster || launch->pdl)
        return driver->launch_extended(stream, launch);
    int64_t blocks = (int64_t)launch->blocks;
    void *arguments[] = {(void *)launch->arguments};
    return driver->api.launch(launch->function, (unsigned)MIN(blocks, PUMICE_GRID_WIDTH),
                              (unsigned)divide_up(blocks, PUMICE_GRID_WIDTH), 1,
                              (unsigned)launch->threads, 1, 1, (unsigned)launch->shared_bytes,
                              stream, arguments, NULL);
}

static pumice_status gpu_launch(struct chip *chip, void *stream, const struct launch *launch)
{
    return DRIVER_CALL(chip, ENQUEUE, "launch a kernel",
                       launch_kernel(call.gpu->driver, stream, launch));
}

/* Rows that lie too far apart for the driver are few, and go one by one. */
static int copy_rows(const struct driver *driver, void *stream, const struct copy *copy)
{
    if (MAX(copy->to_pitch, copy->from_pitch) < driver->pitch_limit)
        return driver->copy(stream, copy);
    int code = 0;
    for (uint64_t row = 0; row < copy->rows && !code; row++) {
        struct copy one =
            flat_copy((char *)copy->to + row * copy->to_pitch,
                      (const char *)copy->from + row * copy->from_pitch, copy->row_bytes);
        code = driver->copy(stream, &one);
    }
    return code;
}

static pumice_status gpu_copy(struct chip *chip, void *stream, const struct copy *copy)
{
    return DRIVER_CALL(chip, ENQUEUE, "copy", copy_rows(call.gpu->driver, stream, copy));
}

static pumice_status gpu_clear(struct chip *chip, void *stream, void *memory, uint64_t bytes)
{
    return DRIVER_CALL(chip, ENQUEUE, "clear memory",
                       call.gpu->driver->clear(stream, memory, bytes));
}

static pumice_status gpu_tensor_map(struct chip *chip, const struct tensor_layout *layout,
                                    void *map)
{
    return DRIVER_CALL(chip, ENQUEUE, "encode a TMA tensor map",
                       call.gpu->driver->tensor_map(layout, map));
}

/* ---- Streams and events ---- */

static pumice_status gpu_stream_create(struct chip *chip, void **stream)
{
    return DRIVER_CALL(chip, RELAXED, "create a stream",
                       call.api->stream_create(stream, STREAM_NON_BLOCKING));
}

static pumice_status gpu_stream_destroy(struct chip *chip, void *stream)
{
    return DRIVER_CALL(chip, RELEASE, "destroy a stream", call.api->stream_destroy(stream));
}

static pumice_status gpu_stream_synchronize(struct chip *chip, void *stream)
{
    return DRIVER_CALL(chip, RELAXED, "wait for a stream", call.api->stream_synchronize(stream));
}

/* Ends a query, to which "not ready" is an answer. */
static pumice_status end_query(struct call *call, bool *done, const char *doing)
{
    *done = call->code == 0;
    if (call->code == DRIVER_NOT_READY)
        call->code = 0;
    return end(call, doing);
}

static pumice_status gpu_stream_idle(struct chip *chip, void *stream, bool *idle)
{
    struct call call;
    if (begin(&call, chip, RELAXED))
        call.code = call.api->stream_query(stream);
    return end_query(&call, idle, "query a stream");
}

static pumice_status gpu_stream_capturing(struct chip *chip, void *stream, bool *capturing)
{
    struct call call;
    int status = 0;
    if (begin(&call, chip, ENQUEUE) && call.api->stream_capturing)
        call.code = call.api->stream_capturing(stream, &status);
    *capturing = status != 0;
    return end(&call, "use the stream");
}

static pumice_status gpu_stream_wait(struct chip *chip, void *stream, void *event)
{
    struct call call;
    if (begin(&call, chip, ENQUEUE))
        call.code = call.api->stream_wait(stream, event, 0);
    pumice_status status = end(&call, "make a stream wait");
    return call.code == DRIVER_CAPTURE_ISOLATION ? PUMICE_UNSUPPORTED : status;
}

static pumice_status gpu_event_create(struct chip *chip, bool timed, void **event)
{
    return DRIVER_CALL(chip, RELAXED, "create an event",
                       call.api->event_create(event, timed || call.gpu->driver->query_spoils_capture
                                                         ? 0
                                                         : EVENT_NO_TIMING));
}

static pumice_status gpu_event_destroy(struct chip *chip, void *event)
{
    return DRIVER_CALL(chip, RELEASE, "destroy an event", call.api->event_destroy(event));
}

static pumice_status gpu_event_record(struct chip *chip, void *event, void *stream)
{
    return DRIVER_CALL(chip, ENQUEUE, "record an event", call.api->event_record(event, stream));
}

/* From 6.2, hipEventQuery spoils a capture that has since begun on the event's stream, and another
 * thread may begin one at any moment. The time from the event to itself is "not ready" for just as
 * long, and asking for it spoils nothing. So all HIP's events are timed, which costs nothing there.
 */
static pumice_status gpu_event_done(struct chip *chip, void *event, bool capturable, bool *done)
{
    struct call call;
    if (begin(&call, chip, RELAXED))
        call.code = capturable && call.gpu->driver->query_spoils_capture
                        ? call.api->event_interval(&(float){0}, event, event)
                        : call.api->event_query(event);
    return end_query(&call, done, "query an event");
}

static pumice_status gpu_event_interval(struct chip *chip, void *from, void *to, double *ns)
{
    struct call call;
    float ms = 0;
    if (begin(&call, chip, RELAXED))
        call.code = call.api->event_interval(&ms, from, to);
    *ns = ms * 1e6;
    return end(&call, "time an event");
}

/* ---- Graphs ---- */

static pumice_status gpu_capture_begin(struct chip *chip, void **stream)
{
    const struct driver *driver = ((struct gpu *)chip)->driver;
    if (!driver->api.capture_begin || !driver->api.graph_instantiate)
        return FAILURE(PUMICE_UNSUPPORTED, "this %s library has no graphs", driver->name);
    struct call call;
    if (begin(&call, chip, RELAXED))
        call.code = call.api->stream_create(stream, STREAM_NON_BLOCKING);
    if (!call.code && !driver->disowned) {
        call.code = call.api->capture_begin(*stream, CAPTURE_RELAXED);
        if (call.code)
            call.api->stream_destroy(*stream);
    }
    return end(&call, "begin a capture");
}

static pumice_status gpu_capture_end(struct chip *chip, void *stream, void **executable)
{
    struct call call;
    if (begin(&call, chip, RELEASE)) {
        void *graph;
        call.code = call.api->capture_end(stream, &graph);
        if (!call.code) {
            call.code = call.api->graph_instantiate(executable, graph, 0);
            call.api->graph_destroy(graph);
        }
        call.api->stream_destroy(stream);
    }
    return end(&call, "end a capture");
}

static pumice_status gpu_graph_launch(struct chip *chip, void *stream, void *executable)
{
    return DRIVER_CALL(chip, ENQUEUE, "launch a graph",
                       call.api->executable_launch(executable, stream));
}

static pumice_status gpu_graph_destroy(struct chip *chip, void *executable)
{
    return DRIVER_CALL(chip, RELEASE, "destroy a graph", call.api->executable_destroy(executable));
}

const struct backend_ops gpu_ops = {
    .alloc = gpu_alloc,
    .free = gpu_free,
    .pin = gpu_pin,
    .unpin = gpu_unpin,
    .locate = gpu_locate,
    .module_load = gpu_module_load,
    .module_unload = gpu_module_unload,
    .module_function = gpu_module_function,
    .launch = gpu_launch,
    .copy = gpu_copy,
    .clear = gpu_clear,
    .capture_begin = gpu_capture_begin,
    .capture_end = gpu_capture_end,
    .graph_launch = gpu_graph_launch,
    .graph_destroy = gpu_graph_destroy,
    .make_current = gpu_make_current,
    .stream_create = gpu_stream_create,
    .stream_destroy = gpu_stream_destroy,
    .stream_synchronize = gpu_stream_synchronize,
    .stream_idle = gpu_stream_idle,
    .stream_capturing = gpu_stream_capturing,
    .stream_wait = gpu_stream_wait,
    .event_create = gpu_event_create,
    .event_destroy = gpu_event_destroy,
    .event_record = gpu_event_record,
    .event_done = gpu_event_done,
    .event_interval = gpu_event_interval,
    .tensor_map = gpu_tensor_map,
};
