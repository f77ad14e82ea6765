/* A stand-in for libcuda and libamdhip64, and the controls that tests have over it.
 *
 * Memory is the host's, copies happen at once, and kernels do nothing but take time on their
 * stream. It is for what the emulator and the HSA rig cannot do: posing as CUDA, or as any mix of
 * GPUs, failing or holding up any call, and keeping the last error as HIP 7 does.
 *
 * $STANDIN_GPUS lists the GPUs, as TARGET or TARGET/UNITS, with a final /i for an integrated one.
 * $STANDIN_CUDA_VERSION is what cuDriverGetVersion gives.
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
    int64_t peak_events;
    int64_t misuses; /* such as a stale handle, or a call without the device current */
    bool started;    /* by cuInit, or by any call of HIP's */
    const char *failed_call;

    /* The next call with this in its name sets `holding`, and returns only once a test clears it.
     */
    _Atomic(const char *) hold;
    _Atomic bool holding;
};

struct standin *standin_state(void);

/* The calling thread's device, or -1 if it has none. */
int standin_current_device(void);
