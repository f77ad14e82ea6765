#include "runtime/memory.h"

#include <inttypes.h>

#include "base/util.h"
#include "runtime/queue.h"

static atomic_int_fast64_t allocations;

int64_t memory_allocations(void)
{
    return allocations;
}

static pumice_status try_alloc(pumice_device *device, pumice_memory_class memory_class,
                               uint64_t bytes, void **memory)
{
    void *made;
    allocations++;
    if (memory_class == PUMICE_MEMORY_COMMUNICATION)
        bytes = (uint64_t)round_up((int64_t)bytes, COMMUNICATION_UNIT);
    TRY(device->ops->alloc(device->chip, memory_class, bytes, &made));
    *memory = made;
    return PUMICE_OK;
}

pumice_status memory_alloc(pumice_device *device, pumice_queue *locked,
                           pumice_memory_class memory_class, uint64_t bytes, void **memory)
{
    static const char *const classes[MEMORY_CLASSES] = {"device", "pinned", "unified", "managed",
                                                        "communication"};
    if ((unsigned)memory_class >= (unsigned)COUNT_OF(classes))
        return INVALID("%d is not a memory class", memory_class);
    pumice_status status = bytes > (uint64_t)LARGEST_ARRAY
                               ? FAILURE(PUMICE_NO_MEMORY, "no machine has that much")
                               : try_alloc(device, memory_class, bytes, memory);
    if (status == PUMICE_NO_MEMORY && bytes <= (uint64_t)LARGEST_ARRAY) {
        TRY(scratch_reclaim_all(device, locked));
        status = try_alloc(device, memory_class, bytes, memory);
    }
    return WITH_CONTEXT(status, "%" PRIu64 " bytes of %s memory on %s", bytes,
                        classes[memory_class], device->name);
}

pumice_status pumice_alloc(pumice_device *device, pumice_memory_class memory_class, uint64_t bytes,
                           void **memory)
{
    REQUIRE(device);
    REQUIRE(memory);
    if (bytes)
        return memory_alloc(device, NULL, memory_class, bytes, memory);
    *memory = NULL;
    return PUMICE_OK;
}

pumice_status pumice_free(pumice_device *device, void *memory)
{
    REQUIRE(device);
    if (!memory)
        return PUMICE_OK;
    struct location location;
    TRY(device->ops->locate(device->chip, memory, &location));
    return device->ops->free(device->chip, location.place == IN_PINNED, memory);
}

pumice_status pumice_pin(pumice_device *device, void *memory, uint64_t bytes)
{
    REQUIRE(device);
    REQUIRE(memory);
    return device->ops->pin(device->chip, memory, bytes);
}

pumice_status pumice_unpin(pumice_device *device, void *memory)
{
    REQUIRE(device);
    REQUIRE(memory);
    return device->ops->unpin(device->chip, memory);
}

pumice_status pumice_locate(pumice_device *device, const void *pointer, pumice_location *place)
{
    REQUIRE(device);
    REQUIRE(pointer);
    REQUIRE(place);
    struct location location;
    TRY(device->ops->locate(device->chip, pointer, &location));
    *place = (pumice_location)location.place;
    return PUMICE_OK;
}

pumice_status memory_locate(pumice_device *device, const char *name, const void **pointer,
                            bool *on_host)
{
    *on_host = false;
    if (!*pointer || !device_is_gpu(device))
        return PUMICE_OK;
    struct location location;
    TRY(device->ops->locate(device->chip, *pointer, &location));
    if (location.place == IN_PAGEABLE && !device->chip->reads_pageable)
        return INVALID("`%s` (%p) is pageable host memory, which %s cannot read: copy it to memory "
                       "from pumice_alloc, or use pumice_pin",
                       name, *pointer, device->name);
    if (!location.address)
        return INVALID("`%s` (%p) is not mapped on %s; it belongs to another device: copy it, or "
                       "enable peer access",
                       name, *pointer, device->name);
    *pointer = location.address;
    *on_host = location.place == IN_PINNED || location.place == IN_PAGEABLE;
    return PUMICE_OK;
}

pumice_status memory_for_kernels(pumice_device *device, const char *name, const void **pointer)
{
    bool on_host;
    return memory_locate(device, name, pointer, &on_host);
}

pumice_status memory_unless_empty(pumice_device *device, const char *name, int64_t count,
                                  const void **pointer)
{
    return count ? memory_for_kernels(device, name, pointer) : PUMICE_OK;
}
