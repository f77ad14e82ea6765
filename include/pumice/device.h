/* Finding and describing devices. */
#ifndef PUMICE_DEVICE_H
#define PUMICE_DEVICE_H

#include <stdbool.h>

#include "pumice/status.h"

/* A device lasts as long as the process, so there is nothing to close. */
typedef struct pumice_device pumice_device;

typedef enum pumice_backend { PUMICE_CPU = 1, PUMICE_CUDA = 2, PUMICE_HIP = 3 } pumice_backend;

/* Counts a backend's devices, starting its driver if need be. Where there are none it returns
 * PUMICE_NO_DEVICE, and the message says why. */
PUMICE_API pumice_status pumice_device_count(pumice_backend backend, int *count);

/* Opens "cpu", "cuda:N" or "hip:N". Only that device's driver is started. If the device cannot be
 * opened, the call fails, and does not fall back on another.
 *
 * NULL stands for $PUMICE_DEVICE or, without it, the best device that this build has kernels for.
 * Discrete GPUs come first, then integrated ones, and then the CPU. Among GPUs of one kind, that
 * with the most compute units wins.
 *
 * "cpu:wave32" and "cpu:wave64" run the portable GPU kernels on the CPU, slowly, for testing.
 *
 * After fork() the child can use the CPU, and gets an error from a GPU that its parent opened. */
PUMICE_API pumice_status pumice_device_open(const char *name, pumice_device **device);

/* Gives the GPU whose device or managed memory holds `pointer`, or else the CPU. It starts no
 * driver, since one that the process has not started cannot own the memory. */
PUMICE_API pumice_status pumice_device_of(const void *pointer, pumice_device **device);

typedef struct pumice_device_info {
    size_t size;
    const char *name;    /* what pumice_device_open takes, such as "cuda:0" */
    const char *product; /* such as "NVIDIA H200" */
    const char *target;  /* "sm_90", "gfx90a:sramecc+:xnack-", or the CPU's vector extension */
    uint64_t memory_bytes;
    pumice_backend backend;
    int32_t compute_units; /* for the CPU, the threads that Pumice uses */
    int32_t wave_size;
    bool integrated; /* the device's memory is the host's */
} pumice_device_info;

/* Fills in `info`, whose strings last as long as the process. */
PUMICE_API pumice_status pumice_device_describe(const pumice_device *device,
                                                pumice_device_info *info);

/* Succeeds if this build has kernels for the device. If not, the message says how to get them. */
PUMICE_API pumice_status pumice_device_supported(const pumice_device *device);

/* Makes a GPU the calling thread's current device, as cudaSetDevice or hipSetDevice would, for
 * libraries that look at that, such as MPI. Pumice itself never needs it. On the CPU it does
 * nothing. */
PUMICE_API pumice_status pumice_device_make_current(pumice_device *device);

#endif
