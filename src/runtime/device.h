/* A device: a chip, and what the runtime keeps for it. */
#pragma once

#include <stdatomic.h>

#include "backends/backend.h"
#include "base/mutex.h"
#include "base/targets.h"
#include "runtime/constants.h"
#include "runtime/errors.h"
#include "runtime/events.h"
#include "runtime/staging.h"
#include "runtime/streams.h"

enum { MOST_BUILTIN_MODULES = 512, KNOWN_MEMORY = 4096 };

/* Locks are taken in this order: a queue's, a device's, a timeline's, the event pool's, the
 * budget's or the trace's. */
struct pumice_device {
    struct chip *chip;
    const struct backend_ops *ops;
    char name[16];
    int siblings;              /* the devices of its backend, itself included */
    const struct target *code; /* the target of the built-in kernels that it runs, or NULL */

    struct mutex lock; /* guards the next three */
    pumice_queue *queues;
    struct streams streams;
    struct error_slots error_slots;

    struct event_pool events;
    struct staging staging;
    struct constants constants;
    /* Some of the device memory that pumice_alloc has given out, by a hash of its address. */
    _Atomic(const void *) known_memory[KNOWN_MEMORY];

    struct mutex loading; /* held while a built-in module loads */
    _Atomic(struct pumice_module *) modules[MOST_BUILTIN_MODULES]; /* each is set once */
};

static inline bool device_is_gpu(const pumice_device *device)
{
    return chip_is_gpu(device->chip);
}

/* Whether operations run on it as GPU kernels, which they do on an emulating CPU too. */
static inline bool device_runs_kernels(const pumice_device *device)
{
    return device_is_gpu(device) || device->chip->emulated;
}

static inline bool device_has(const pumice_device *device, unsigned features)
{
    return device->code &&
           (device->code->features & ~device->chip->unusable & features) == features;
}
