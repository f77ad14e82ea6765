/* The emulator's face as libamdhip64: what its files share. Numbers and layouts are HIP 6.2's.
 * Every call is synchronous, and device memory is the host's. Any function here that is not static
 * or hidden is exported, so a new call of HIP's needs only its definition. */
#pragma once

#include "tests/emulator/device.h"
#include "tests/emulator/launch.h"
#include "tests/emulator/support.h"

#pragma GCC visibility push(hidden)

/* ---- Errors (device.c) ---- */

#define HIP_ERRORS(X)                                                                       \
    X(hipSuccess, 0, "no error")                                                            \
    X(hipErrorInvalidValue, 1, "invalid argument")                                          \
    X(hipErrorOutOfMemory, 2, "out of memory")                                              \
    X(hipErrorInvalidConfiguration, 9, "invalid configuration argument")                    \
    X(hipErrorInvalidMemcpyDirection, 21, "invalid direction of a copy")                    \
    X(hipErrorNoDevice, 100, "EMULATED_GFX names no chip")                                  \
    X(hipErrorInvalidDevice, 101, "invalid device ordinal")                                 \
    X(hipErrorInvalidImage, 200, "invalid code object")                                     \
    X(hipErrorNoBinaryForGpu, 209, "the code object is for another target")                 \
    X(hipErrorInvalidHandle, 400, "invalid handle")                                         \
    X(hipErrorIllegalState, 401, "the call is not allowed in this state")                   \
    X(hipErrorNotFound, 500, "no such symbol")                                              \
    X(hipErrorHostMemoryAlreadyRegistered, 712, "some of the memory is already registered") \
    X(hipErrorHostMemoryNotRegistered, 713, "the memory is not registered")                 \
    X(hipErrorLaunchFailure, 719, "the kernel faulted")                                     \
    X(hipErrorStreamCaptureUnsupported, 900, "the call is not allowed on a capturing stream")

#define AS_ENUMERATOR(name, value, text) name = (value),
enum { HIP_ERRORS(AS_ENUMERATOR) };

/* Keeps an error for hipGetLastError, and returns it. */
int noted(int error);

#define NEED(condition, error)   \
    do {                         \
        if (!(condition))        \
            return noted(error); \
    } while (0)
#define NEED_VALID(condition) NEED(condition, hipErrorInvalidValue)
#define NEED_DEVICE(ordinal) \
    NEED(device() && (ordinal) == 0, device() ? hipErrorInvalidDevice : hipErrorNoDevice)
#define NEED_STREAM(stream) NEED(stream_exists(stream), hipErrorInvalidHandle)

#define DEVICE_BYTES ((size_t)8 << 30)

/* ---- Everything that the program holds, by its address (registry.c) ---- */

struct object {
    enum object_kind {
        ABSENT,
        HOST_MEMORY, /* these three are numbered as in hipMemoryType */
        DEVICE_MEMORY,
        MANAGED_MEMORY,
        REGISTERED_MEMORY,
        STREAM,
        EVENT,
    } kind;
    void *start;
    size_t size;
    unsigned flags;
};

/* An object that overlaps the bytes, or one that is ABSENT. */
struct object object_find(const void *start, size_t size);

/* Fails if it overlaps another. */
bool object_add(struct object object);

/* Fails unless an object of that kind starts there. */
bool object_remove(void *start, enum object_kind kind);

/* ---- Streams (streams.c) ---- */

struct stream;

/* Work for a stream, which a graph can keep. */
struct command {
    enum { COPY, FILL, LAUNCH } kind;
    void *to;
    const void *from; /* a copy's source, or a launch's arguments */
    size_t bytes;
    int value;
    struct kernel *kernel;
    struct grid grid;
};

bool stream_exists(const struct stream *stream);

/* Carries the command out, or records it if the stream is capturing. */
int stream_submit(struct stream *stream, struct command command);

/* ---- Kernels (modules.c) ---- */

int launch_command(const struct command *command);

#pragma GCC visibility pop
