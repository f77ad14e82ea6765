/* A vendor's library, opened at run time. The CUDA driver API and HIP's module API are near twins,
 * so one table of functions serves both, and gpu.c is written once against it. */
#pragma once

#include <stdatomic.h>

#include "backends/backend.h"

/* Numbers on which the vendors agree. */
enum {
    DRIVER_OUT_OF_MEMORY = 2,
    DRIVER_NO_DEVICE = 100,
    DRIVER_NOT_READY = 600,
    DRIVER_CAPTURE_ISOLATION = 905,
    STREAM_NON_BLOCKING = 1,
    EVENT_NO_TIMING = 2,
    HOST_PORTABLE = 1,
    HOST_MAPPED = 2,
    ATTACH_GLOBAL = 1,
    CAPTURE_RELAXED = 2,
};

/* Every function returns 0 or the vendor's error code. */
struct driver_api {
    int (*init)(unsigned flags);
    int (*version)(int *version);
    int (*device_count)(int *count);
    int (*device_get)(int *device, int ordinal);
    int (*device_name)(char *name, int size, int device);
    int (*device_memory)(size_t *bytes, int device);
    int (*device_attribute)(int *value, int attribute, int device);

    int (*alloc)(void **memory, size_t bytes);
    int (*free)(void *memory);
    int (*host_alloc)(void **memory, size_t bytes, unsigned flags);
    int (*host_free)(void *memory);
    int (*managed_alloc)(void **memory, size_t bytes, unsigned flags);
    int (*host_register)(void *memory, size_t bytes, unsigned flags);
    int (*host_unregister)(void *memory);

    int (*stream_create)(void **stream, unsigned flags);
    int (*stream_destroy)(void *stream);
    int (*stream_synchronize)(void *stream);
    int (*stream_query)(void *stream);
    int (*stream_wait)(void *stream, void *event, unsigned flags);
    int (*event_create)(void **event, unsigned flags);
    int (*event_destroy)(void *event);
    int (*event_record)(void *event, void *stream);
    int (*event_query)(void *event);
    int (*event_interval)(float *ms, void *from, void *to);

    int (*module_load)(void **module, const void *code);
    int (*module_unload)(void *module);
    int (*module_function)(void **function, void *module, const char *name);
    int (*launch)(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                  unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                  void *stream, void **arguments, void **extra);

    /* A library without graphs leaves these NULL. */
    int (*stream_capturing)(void *stream, int *status);
    int (*exchange_capture_mode)(int *mode);
    int (*capture_begin)(void *stream, int mode);
    int (*capture_end)(void *stream, void **graph);
    int (*graph_instantiate)(void **executable, void *graph, unsigned long long flags);
    int (*graph_destroy)(void *graph);
    int (*executable_launch)(void *executable, void *stream);
    int (*executable_destroy)(void *executable);

    /* HIP only: see last_error_is_clear. */
    int (*peek_last_error)(void);
    int (*take_last_error)(void);
};

/* Each member that both vendors have, with CUDA's name for it and HIP's. The names are the exported
 * ones: without its _v2, a name finds an obsolete function. */
#define TWIN_SYMBOLS(TWIN)                                                                       \
    TWIN(init, cuInit, hipInit, REQUIRED)                                                        \
    TWIN(version, cuDriverGetVersion, hipRuntimeGetVersion, REQUIRED)                            \
    TWIN(device_count, cuDeviceGetCount, hipGetDeviceCount, REQUIRED)                            \
    TWIN(device_get, cuDeviceGet, hipDeviceGet, REQUIRED)                                        \
    TWIN(device_name, cuDeviceGetName, hipDeviceGetName, REQUIRED)                               \
    TWIN(device_memory, cuDeviceTotalMem_v2, hipDeviceTotalMem, REQUIRED)                        \
    TWIN(device_attribute, cuDeviceGetAttribute, hipDeviceGetAttribute, REQUIRED)                \
    TWIN(alloc, cuMemAlloc_v2, hipMalloc, REQUIRED)                                              \
    TWIN(free, cuMemFree_v2, hipFree, REQUIRED)                                                  \
    TWIN(host_alloc, cuMemHostAlloc, hipHostMalloc, REQUIRED)                                    \
    TWIN(host_free, cuMemFreeHost, hipHostFree, REQUIRED)                                        \
    TWIN(managed_alloc, cuMemAllocManaged, hipMallocManaged, REQUIRED)                           \
    TWIN(host_register, cuMemHostRegister_v2, hipHostRegister, REQUIRED)                         \
    TWIN(host_unregister, cuMemHostUnregister, hipHostUnregister, REQUIRED)                      \
    TWIN(stream_create, cuStreamCreate, hipStreamCreateWithFlags, REQUIRED)                      \
    TWIN(stream_destroy, cuStreamDestroy_v2, hipStreamDestroy, REQUIRED)                         \
    TWIN(stream_synchronize, cuStreamSynchronize, hipStreamSynchronize, REQUIRED)                \
    TWIN(stream_query, cuStreamQuery, hipStreamQuery, REQUIRED)                                  \
    TWIN(stream_wait, cuStreamWaitEvent, hipStreamWaitEvent, REQUIRED)                           \
    TWIN(event_create, cuEventCreate, hipEventCreateWithFlags, REQUIRED)                         \
    TWIN(event_destroy, cuEventDestroy_v2, hipEventDestroy, REQUIRED)                            \
    TWIN(event_record, cuEventRecord, hipEventRecord, REQUIRED)                                  \
    TWIN(event_query, cuEventQuery, hipEventQuery, REQUIRED)                                     \
    TWIN(event_interval, cuEventElapsedTime, hipEventElapsedTime, REQUIRED)                      \
    TWIN(module_load, cuModuleLoadData, hipModuleLoadData, REQUIRED)                             \
    TWIN(module_unload, cuModuleUnload, hipModuleUnload, REQUIRED)                               \
    TWIN(module_function, cuModuleGetFunction, hipModuleGetFunction, REQUIRED)                   \
    TWIN(launch, cuLaunchKernel, hipModuleLaunchKernel, REQUIRED)                                \
    TWIN(stream_capturing, cuStreamIsCapturing, hipStreamIsCapturing, OPTIONAL)                  \
    TWIN(exchange_capture_mode, cuThreadExchangeStreamCaptureMode,                               \
         hipThreadExchangeStreamCaptureMode, OPTIONAL)                                           \
    TWIN(capture_begin, cuStreamBeginCapture_v2, hipStreamBeginCapture, OPTIONAL)                \
    TWIN(capture_end, cuStreamEndCapture, hipStreamEndCapture, OPTIONAL)                         \
    TWIN(graph_instantiate, cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags, OPTIONAL) \
    TWIN(graph_destroy, cuGraphDestroy, hipGraphDestroy, OPTIONAL)                               \
    TWIN(executable_launch, cuGraphLaunch, hipGraphLaunch, OPTIONAL)                             \
    TWIN(executable_destroy, cuGraphExecDestroy, hipGraphExecDestroy, OPTIONAL)

/* HIP keeps each thread's last error, from version 7 until it is taken, and PyTorch would blame its
 * next launch for one that Pumice has handled or reported. So if this was true before its calls,
 * Pumice takes the error after them. If it was not, the program has yet to find its own. */
static inline bool last_error_is_clear(const struct driver_api *api)
{
    return api->take_last_error && !(api->peek_last_error && api->peek_last_error());
}

struct symbol {
    void *slot; /* the function pointer to fill in */
    const char *name;
    enum { OPTIONAL, REQUIRED } need;
};

struct gpu {
    struct chip chip; /* first, so that a chip is its gpu */
    struct driver *driver;
    int ordinal, handle;
    _Atomic(void *) context; /* CUDA's primary context, retained at first use */
    atomic_int fault;        /* the error that killed the device, or 0 */
};

/* The thread's device or context, as a call found it. */
struct previous {
    bool changed;
    void *context;
    int ordinal;
};

struct driver {
    const char *name;
    const char *library_setting;  /* the variable that names the library's path */
    const char *const *libraries; /* otherwise these are tried; NULL ends the list */
    const struct symbol *symbols; /* a NULL name ends the list */
    struct {
        int compute_units, wave_size, integrated, reads_pageable;
    } attribute;
    const char *no_device_hint;
    uint64_t pitch_limit;      /* of its 2-D copy; 0 if it has none */
    bool query_spoils_capture; /* of the event's stream, even if the event is older than it */

    /* Where the vendors differ. */
    const char *(*error_name)(int code);
    int (*identify)(
        struct gpu *); /* fills in the chip's target, and the rest of what only it knows */
    int (*enter)(struct gpu *, struct previous *);
    void (*leave)(const struct previous *);
    int (*locate)(const struct gpu *, const void *pointer, struct location *);
    int (*owner)(const void *pointer);              /* as gpu_owner; it needs no current device */
    int (*copy)(void *stream, const struct copy *); /* one row, or more below `pitch_limit` */
    int (*clear)(void *stream, void *memory, size_t bytes);
    int (*allow_shared)(void *function, int bytes);
    int (*launch_extended)(void *stream, const struct launch *);
    int (*tensor_map)(const struct tensor_layout *, void *map);

    struct driver_api api;
    int version;
    bool started, disowned;
};

extern struct driver cuda_driver, hip_driver;
extern const struct backend_ops gpu_ops;
