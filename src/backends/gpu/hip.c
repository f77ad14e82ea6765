/* AMD's function table, and what only HIP does. */
#include <stdio.h>

#include "backends/gpu/driver.h"
#include "backends/gpu/hip_abi.h"

static struct hip_api hip;

#define COMMON(slot, name, need) {&hip_driver.api.slot, #name, need},
#define OWN(slot, name, need) {&hip.slot, #name, need},
static const struct symbol symbols[] = {HIP_SYMBOLS(COMMON, OWN){0}};

static const char *error_name(int code)
{
    const char *name = hip.error_name(code);
    return name ? name : "an unknown error";
}

static int identify(struct gpu *gpu)
{
    _Alignas(16) char properties[HIP_PROPERTIES_ROOM] = {0};
    int code = (hip.properties_6 ? hip.properties_6 : hip.properties_5)(properties, gpu->ordinal);
    const char *id =
        properties + (hip.properties_6 ? HIP6_PROPERTIES_ARCH_OFFSET : HIP5_PROPERTIES_ARCH_OFFSET);
    snprintf(gpu->chip.target, sizeof gpu->chip.target, "%.63s", id);
    snprintf(gpu->chip.code_id, sizeof gpu->chip.code_id, "%.63s", id);
    gpu->chip.loads_generics = hip_driver.version >= HIP_VERSION_WITH_GENERICS;
    return code;
}

static int enter(struct gpu *gpu, struct previous *previous)
{
    int code = hip.get_device(&previous->ordinal);
    if (code || previous->ordinal == gpu->ordinal)
        return code;
    code = hip.set_device(gpu->ordinal);
    previous->changed = code == 0;
    return code;
}

static void leave(const struct previous *previous)
{
    hip.set_device(previous->ordinal);
}

static int locate(const struct gpu *gpu, const void *pointer, struct location *location)
{
    struct hip_pointer found = {0};
    int code = hip.pointer_attributes(&found, pointer);
    *location = (struct location){IN_PAGEABLE, (void *)pointer};
    if (code == HIP_INVALID_VALUE) { /* how HIP 5 says "pageable" */
        hip.take_last_error();       /* the program must not find it later */
        return 0;
    }
    bool renumbered = hip_driver.version >= HIP_VERSION_6;
    if (found.is_managed)
        location->place = IN_MANAGED;
    else if (found.memory_type == (renumbered ? HIP6_MEMORY_HOST : HIP5_MEMORY_HOST))
        *location = (struct location){IN_PINNED, found.device_address};
    else if (found.memory_type == (renumbered ? HIP6_MEMORY_DEVICE : HIP5_MEMORY_DEVICE))
        location->place = found.ordinal == gpu->ordinal ? IN_DEVICE : IN_OTHER_DEVICE;
    return code;
}

static int owner(const void *pointer)
{
    struct hip_pointer found = {0};
    if (hip.pointer_attributes(&found, pointer) != 0) {
        hip.take_last_error();
        return -1;
    }
    int device = hip_driver.version >= HIP_VERSION_6 ? HIP6_MEMORY_DEVICE : HIP5_MEMORY_DEVICE;
    if (!found.is_managed && found.memory_type != device)
        return -1;
    return found.ordinal > 0 ? found.ordinal : 0;
}

static int copy(void *stream, const struct copy *copy)
{
    if (copy->rows > 1 && hip.copy_2d)
        return hip.copy_2d(copy->to, copy->to_pitch, copy->from, copy->from_pitch, copy->row_bytes,
                           copy->rows, HIP_COPY_INFER, stream);
    int code = 0;
    for (uint64_t row = 0; row < copy->rows && !code; row++)
        code = hip.copy((char *)copy->to + row * copy->to_pitch,
                        (const char *)copy->from + row * copy->from_pitch, copy->row_bytes,
                        HIP_COPY_INFER, stream);
    return code;
}

static int clear(void *stream, void *memory, size_t bytes)
{
    return hip.set_bytes(memory, 0, bytes, stream);
}

struct driver hip_driver = {
    .name = "HIP",
    .library_setting = "PUMICE_HIP_LIBRARY",
    .libraries = (const char *const[]){"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6",
                                       "libamdhip64.so.5", "/opt/rocm/lib/libamdhip64.so", NULL},
    .symbols = symbols,
    .attribute = {.compute_units = HIP_ATTRIBUTE_MULTIPROCESSORS,
                  .wave_size = HIP_ATTRIBUTE_WARP_SIZE,
                  .integrated = HIP_ATTRIBUTE_INTEGRATED,
                  .reads_pageable = HIP_ATTRIBUTE_PAGEABLE_ACCESS},
    .no_device_hint = "check that you can write to /dev/kfd and /dev/dri/renderD*, and "
                      "HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES",
    .error_name = error_name,
    .identify = identify,
    .enter = enter,
    .leave = leave,
    .locate = locate,
    .owner = owner,
    .copy = copy,
    .clear = clear,
};
