/* A stand-in for libcuda and libamdhip64, and the controls that tests have over it.
 *
 * Memory is the host's, copies happen at once, and kernels do nothing but take time on their
 * stream. It accounts for events as ROCm does: a stream takes 69, a recorded event takes one until
 * it is destroyed, and past 4,094 nothing fails, but `events_missed` counts.
 *
 * $STANDIN_GPUS lists the GPUs, as TARGET or TARGET/UNITS, with a final /i for an integrated one.
 * $STANDIN_HIP_VERSION is what hipRuntimeGetVersion gives, and sets the ABI. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct standin {
    /* Set by tests, between calls. */
    int64_t kernel_ns;
    int64_t copy_ns; /* above 0, a copy of the driver's memory happens only after this long */
    int64_t device_capacity;
    int64_t fail_at;     /* the call with this number fails */
    _Atomic bool paused; /* no stream makes progress */
    _Atomic int fault;   /* what every call on a stream returns */

    /* Read by tests. */
    int64_t calls, launches, copies, queries;
    int64_t streams, events, graphs, modules, allocations, device_bytes;
    int64_t events_used, peak_events, events_missed;
    int64_t misuses; /* such as a stale handle, or a call without the device current */
    bool started;    /* by cuInit, or by any call of HIP's */
    const char *failed_call;
    uint32_t loaded_flags;  /* e_flags of the latest AMD code object */
    char loaded_target[16]; /* .target of the latest PTX */
};

struct standin *standin_state(void);

/* The calling thread's device, or -1 if it has none. */
int standin_current_device(void);
