/* AMD's function table, and what only HIP does. */
#include <stdio.h>

#include "backends/gpu/driver.h"
#include "backends/gpu/hip_abi.h"
#include "backends/gpu/hsa.h"
#include "base/targets.h"
#include "base/util.h"

static struct hip_api hip;

#define TWIN(slot, cuda_name, name, need) {&hip_driver.api.slot, #name, need},
#define COMMON(slot, name, need) {&hip_driver.api.slot, #name, need},
#define OWN(slot, name, need) {&hip.slot, #name, need},
#define HSA(slot, name) {&hsa.slot, #name, OPTIONAL},
static const struct symbol symbols[] = {TWIN_SYMBOLS(TWIN) HIP_SYMBOLS(COMMON, OWN)
                                            HSA_SYMBOLS(HSA){0}};

static const char *error_name(int code)
{
    const char *name = hip.error_name(code);
    return name ? name : "an unknown error";
}

/* What HIP says of a chip needs two corrections. On RDNA it counts workgroup processors (WGPs), of
 * two compute units each, unless $GPU_ENABLE_WGP_MODE is off. Up to 6.1.0 it calls APUs discrete.
 */
static void correct(struct gpu *gpu)
{
    char pci_address[32];
    if (hip.pci_address && hip.pci_address(pci_address, sizeof pci_address, gpu->ordinal) == 0)
        hsa_match_agent(gpu->ordinal, pci_address);
    struct chip *chip = &gpu->chip;
    chip->counts_wgps =
        chip->wave_size == 32 && chip->compute_units != hsa_compute_units(gpu->ordinal);
    chip->compute_units *= chip->counts_wgps ? 2 : 1;
    const struct target *target = target_find(chip->code_id);
    chip->integrated |=
        (target && target->amd.traits & TRAIT_INTEGRATED) || hsa_is_apu(gpu->ordinal);
}

static int identify(struct gpu *gpu)
{
    _Alignas(16) char properties[HIP_PROPERTIES_ROOM] = {0};
    int code = (hip.properties_6 ? hip.properties_6 : hip.properties_5)(properties, gpu->ordinal);
    const char *id =
        properties + (hip.properties_6 ? HIP6_PROPERTIES_ARCH_OFFSET : HIP5_PROPERTIES_ARCH_OFFSET);
    snprintf(gpu->chip.target, sizeof gpu->chip.target, "%.63s", id);
    snprintf(gpu->chip.code_id, sizeof gpu->chip.code_id, "%.63s", id);
    gpu->chip.loads_generics = hip_driver.version >= HIP_VERSION_6_4;
    correct(gpu);
    hip_driver.pitch_limit = hip.copy_2d ? INT32_MAX : 0; /* it is checked only under capture */
    return code;
}

static int switch_to(int ordinal, struct previous *previous)
{
    int code = hip.get_device(&previous->ordinal);
    if (code || previous->ordinal == ordinal)
        return code;
    code = hip.set_device(ordinal);
    previous->changed = code == 0;
    return code;
}

static int enter(struct gpu *gpu, struct previous *previous)
{
    return switch_to(gpu->ordinal, previous);
}

static void leave(const struct previous *previous)
{
    hip.set_device(previous->ordinal);
}

/* HIP takes all that others allocate through HSA, as OpenMP does, for one endless allocation on
 * GPU 0. */
static bool is_from_hsa(const struct hip_pointer *found, const void *pointer)
{
    size_t bytes = 0;
    return found->ordinal == 0 && hip.allocation_size &&
           hip.allocation_size(pointer, &bytes) == 0 && bytes == SIZE_MAX;
}

/* Locates a pointer as GPU `viewer` sees it, and gives the number of the GPU that owns it. */
static int classify(int viewer, const void *pointer, struct location *location, int *owner)
{
    struct hip_pointer found = {0};
    int code = hip.pointer_attributes(&found, pointer);
    *location = (struct location){IN_PAGEABLE, (void *)pointer};
    *owner = found.ordinal;
    if (code) /* an invalid value is how HIP 5 says "pageable" */
        return code == HIP_INVALID_VALUE ? 0 : code;
    bool renumbered = hip_driver.version >= HIP_VERSION_6;
    if (found.is_managed) {
        location->place = IN_MANAGED;
    } else if (found.memory_type == (renumbered ? HIP6_MEMORY_HOST : HIP5_MEMORY_HOST)) {
        *location = (struct location){IN_PINNED, found.device_address};
    } else if (found.memory_type == (renumbered ? HIP6_MEMORY_DEVICE : HIP5_MEMORY_DEVICE)) {
        if (is_from_hsa(&found, pointer))
            hsa_find_owner(pointer, owner);
        location->place = *owner == viewer          ? IN_DEVICE
                          : *owner == OWNED_BY_HOST ? IN_PINNED
                                                    : IN_OTHER_DEVICE;
        if (*owner != viewer && !hsa_is_mapped(pointer, viewer)) /* HIP gives an address anyway */
            location->address = NULL;
    }
    return 0;
}

/* HIP 6.3 crashes as the process exits if it has met memory from HSA while GPU 0 was not current.
 */
static int look_up(int viewer, const void *pointer, struct location *location, int *owner)
{
    struct previous previous = {0};
    if (hip_driver.version >= HIP_VERSION_6_3 && hip_driver.version < HIP_VERSION_6_4)
        switch_to(0, &previous);
    int code = classify(viewer, pointer, location, owner);
    if (previous.changed)
        leave(&previous);
    return code;
}

static int locate(const struct gpu *gpu, const void *pointer, struct location *location)
{
    return look_up(gpu->ordinal, pointer, location, &(int){0});
}

static int owner(const void *pointer)
{
    struct location location;
    int ordinal;
    look_up(0, pointer, &location, &ordinal);
    return location.place == IN_PAGEABLE || location.place == IN_PINNED ? -1 : MAX(ordinal, 0);
}

static int copy(void *stream, const struct copy *copy)
{
    if (copy->rows == 1)
        return hip.copy(copy->to, copy->from, copy->row_bytes, HIP_COPY_INFER, stream);
    return hip.copy_2d(copy->to, copy->to_pitch, copy->from, copy->from_pitch, copy->row_bytes,
                       copy->rows, HIP_COPY_INFER, stream);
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
    .query_spoils_capture = true,
    .error_name = error_name,
    .identify = identify,
    .enter = enter,
    .leave = leave,
    .locate = locate,
    .owner = owner,
    .copy = copy,
    .clear = clear,
};
