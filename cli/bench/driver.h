/* The vendor's library, called bare: the peer of the queue and copy benchmarks. */
#pragma once

#include "backends/gpu/driver.h"
#include "cli/bench/bench.h"
#include "runtime/queue.h"

struct bare {
    struct gpu *gpu;
    const struct driver *driver;
    const struct driver_api *api;
    void *stream;
};

/* Makes the device current and leaves it so, as a program that calls the driver itself does. */
static inline pumice_status bare_open(pumice_queue *queue, struct bare *bare)
{
    struct gpu *gpu = (struct gpu *)queue->device->chip;
    *bare = (struct bare){gpu, gpu->driver, &gpu->driver->api, queue->stream};
    struct previous previous = {0};
    return gpu->driver->enter(gpu, &previous)
               ? FAILURE(PUMICE_DRIVER_ERROR, "cannot make the GPU current")
               : PUMICE_OK;
}

static inline pumice_status bare_status(const struct bare *bare, int code)
{
    return code ? FAILURE(PUMICE_DRIVER_ERROR, "the driver failed: %s",
                          bare->driver->error_name(code))
                : PUMICE_OK;
}

/* The driver's own wait, which spins. */
static inline pumice_status bare_wait(const struct bare *bare, void *stream)
{
    return bare_status(bare, bare->api->stream_synchronize(stream));
}
