/* The model behind both faces of the stand-in. Each function is one driver call, named `call`. */
#pragma once

#include <stddef.h>

#include "tests/standin/standin.h"

enum {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    NO_CODE_FOR_GPU = 209,
    INVALID_HANDLE = 400,
    NOT_READY = 600,
    CAPTURE_UNSUPPORTED = 900,
    INJECTED = 999,
};

enum kind {
    HOST_MEMORY = 1,
    DEVICE_MEMORY,
    MANAGED_MEMORY,
    REGISTERED_MEMORY,
    STREAM,
    EVENT,
    GRAPH,
    MODULE
};

struct standin_gpu {
    char target[64];
    int units;
    bool integrated;
};

extern _Thread_local int current_device, last_error;

/* Counts a call that needs nothing else, and fails it if its turn has come. */
int model_plain(const char *call);

int model_gpu_count(void);
struct standin_gpu model_gpu(int ordinal);

int model_create(const char *call, enum kind kind, size_t size_or_flags, void **handle);
int model_destroy(const char *call, enum kind kind, enum kind other_kind, void *handle);
enum kind model_memory_kind(const void *pointer, int *ordinal);

int model_launch(const char *call, void *stream, void *graph);
int model_copy(const char *call, void *stream, void *to, size_t to_pitch, const void *from,
               size_t from_pitch, size_t row_bytes, size_t rows);
int model_synchronize(const char *call, void *stream);
int model_stream_query(const char *call, void *stream);
int model_record(const char *call, void *event, void *stream);
int model_wait(const char *call, void *stream, void *event);
int model_query(const char *call, void *event);
int model_interval(const char *call, float *ms, void *from, void *to);
int model_capture_begin(const char *call, void *stream);
int model_capture_end(const char *call, void *stream, void **graph);
int model_capturing(const char *call, void *stream, int *status);
int model_instantiate(const char *call, void **executable, void *graph);
int model_exchange_mode(int *mode);
