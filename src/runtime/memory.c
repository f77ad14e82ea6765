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

/* A call may have a thousand operands from a store, and asking the driver about each would take
 * longer than its kernels do. Those that lose their place here to another are asked about. */
static _Atomic(const void *) *place_to_know(pumice_device *device, const void *memory)
{
    uint64_t hash = (uintptr_t)memory * UINT64_C(0x9e3779b97f4a7c15) >> 40;
    return &device->known_memory[hash % KNOWN_MEMORY];
}

pumice_status pumice_alloc(pumice_device *device, pumice_memory_class memory_class, uint64_t bytes,
                           void **memory)
{
    REQUIRE(device);
    REQUIRE(memory);
    if (!bytes) {
        *memory = NULL;
        return PUMICE_OK;
    }
    TRY(memory_alloc(device, NULL, memory_class, bytes, memory));
    if (memory_class == PUMICE_MEMORY_DEVICE && device_is_gpu(device))
        *place_to_know(device, *memory) = *memory;
    return PUMICE_OK;
}

pumice_status pumice_free(pumice_device *device, void *memory)
{
    REQUIRE(device);
    if (!memory)
        return PUMICE_OK;
    atomic_compare_exchange_strong(place_to_know(device, memory), &(const void *){memory}, NULL);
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
    if (!*pointer || !device_is_gpu(device) || *place_to_know(device, *pointer) == *pointer)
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
