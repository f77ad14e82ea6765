/* NVIDIA's function table, and what only CUDA does. */
#include <stdio.h>

#include "backends/gpu/cuda_abi.h"
#include "backends/gpu/driver.h"
#include "base/targets.h"
#include "base/util.h"

/* The first drivers that can do each. */
enum {
    READS_PTX_81 = 12010, /* in which the modules for wgmma are written */
    PDL_IN_GRAPHS = 12030,
};

static struct cuda_api cuda;

#define TWIN(slot, name, hip_name, need) {&cuda_driver.api.slot, #name, need},
#define OWN(slot, name, need) {&cuda.slot, #name, need},
static const struct symbol symbols[] = {TWIN_SYMBOLS(TWIN) CUDA_SYMBOLS(OWN){0}};

static const char *error_name(int code)
{
    const char *name = NULL;
    return cuda.error_name(code, &name) == 0 && name ? name : "an unknown error";
}

static int identify(struct gpu *gpu)
{
    int major = 0, minor = 0;
    int code = cuda_driver.api.device_attribute(&major, CUDA_ATTRIBUTE_MAJOR, gpu->handle);
    if (!code)
        code = cuda_driver.api.device_attribute(&minor, CUDA_ATTRIBUTE_MINOR, gpu->handle);
    if (!code)
        code = cuda_driver.api.device_attribute(&gpu->chip.f64_slowdown,
                                                CUDA_ATTRIBUTE_F64_SLOWDOWN, gpu->handle);
    int sm = 10 * major + minor;
    snprintf(gpu->chip.target, sizeof gpu->chip.target, "sm_%d", sm);
    /* A driver from before CUDA 12 lacks what Hopper's own kernels need, and gets Ampere's. */
    bool recent = cuda.launch && cuda.tensor_map;
    snprintf(gpu->chip.code_id, sizeof gpu->chip.code_id, "sm_%d", recent ? sm : MIN(sm, 89));
    gpu->chip.unusable = cuda_driver.version < READS_PTX_81 ? FEATURE_WGMMA : 0;
    return code;
}

/* Pumice works in the primary context, which it shares with the CUDA runtime and every framework.
 * Two threads may both retain it, which is harmless, as it is never released. */
static int enter(struct gpu *gpu, struct previous *previous)
{
    void *context = gpu->context;
    int code = context ? 0 : cuda.retain_context(&context, gpu->handle);
    if (code)
        return code;
    if (!gpu->context)
        gpu->context = context;
    code = cuda.get_context(&previous->context);
    if (code || previous->context == context)
        return code;
    code = cuda.set_context(context);
    previous->changed = code == 0;
    return code;
}

static void leave(const struct previous *previous)
{
    cuda.set_context(previous->context);
}

/* The plural query succeeds on any pointer, leaving zeros for one that the driver does not know. */
static int locate(const struct gpu *gpu, const void *pointer, struct location *location)
{
    static const int wanted[] = {CUDA_POINTER_MEMORY_TYPE, CUDA_POINTER_DEVICE_ADDRESS,
                                 CUDA_POINTER_IS_MANAGED, CUDA_POINTER_ORDINAL};
    int type = 0, managed = 0, ordinal = 0;
    void *address = NULL, *values[] = {&type, (void *)&address, &managed, &ordinal};
    int code = cuda.pointer_attributes(COUNT_OF(wanted), wanted, values, pointer);
    *location = (struct location){IN_PAGEABLE, (void *)pointer};
    if (managed)
        location->place = IN_MANAGED;
    else if (type == CUDA_MEMORY_DEVICE)
        *location =
            (struct location){ordinal == gpu->ordinal ? IN_DEVICE : IN_OTHER_DEVICE, address};
    else if (type == CUDA_MEMORY_HOST)
        *location = (struct location){IN_PINNED, address};
    return code;
}

static int owner(const void *pointer)
{
    static const int wanted[] = {CUDA_POINTER_MEMORY_TYPE, CUDA_POINTER_IS_MANAGED,
                                 CUDA_POINTER_ORDINAL};
    int type = 0, managed = 0, ordinal = 0;
    void *values[] = {&type, &managed, &ordinal};
    int code = cuda.pointer_attributes(COUNT_OF(wanted), wanted, values, pointer);
    return !code && (managed || type == CUDA_MEMORY_DEVICE) ? MAX(ordinal, 0) : -1;
}

static int copy(void *stream, const struct copy *copy)
{
    if (copy->rows == 1)
        return cuda.copy(copy->to, copy->from, copy->row_bytes, stream);
    struct cuda_copy_2d strided = {
        .from = {.memory_type = CUDA_MEMORY_UNIFIED,
                 .device = copy->from,
                 .pitch = copy->from_pitch},
        .to = {.memory_type = CUDA_MEMORY_UNIFIED, .device = copy->to, .pitch = copy->to_pitch},
        .row_bytes = copy->row_bytes,
        .rows = copy->rows,
    };
    return cuda.copy_2d(&strided, stream);
}

static int clear(void *stream, void *memory, size_t bytes)
{
    return cuda.set_bytes(memory, 0, bytes, stream);
}

static int allow_shared(void *function, int bytes)
{
    return cuda.set_function_attribute(function, CUDA_FUNCTION_DYNAMIC_SHARED, bytes);
}

static int launch_extended(void *stream, const struct launch *launch)
{
    struct cuda_launch_attribute attributes[] = {
        {CUDA_LAUNCH_PDL, {launch->pdl && cuda_driver.version >= PDL_IN_GRAPHS}},
        {CUDA_LAUNCH_CLUSTER, {(unsigned)launch->cluster, 1, 1}},
    };
    struct cuda_launch configuration = {
        .grid = {(unsigned)launch->blocks, 1, 1},
        .block = {(unsigned)launch->threads, 1, 1},
        .shared_bytes = (unsigned)launch->shared_bytes,
        .stream = stream,
        .attributes = attributes,
        .attribute_count = launch->cluster ? 2 : 1,
    };
    void *arguments[] = {(void *)launch->arguments};
    return cuda.launch(&configuration, launch->function, arguments, NULL);
}

/* But for TF32, TMA only moves bits, so an element goes as the unsigned integer of its size. */
static int tensor_map(const struct tensor_layout *layout, void *map)
{
    static const int types[] = {[1] = CUDA_TENSOR_UINT8,
                                [2] = CUDA_TENSOR_UINT16,
                                [4] = CUDA_TENSOR_UINT32,
                                [8] = CUDA_TENSOR_UINT64};
    uint64_t sizes[] = {(uint64_t)layout->columns, (uint64_t)layout->rows,
                        (uint64_t)layout->windows, 0};
    uint64_t stride_bytes[] = {(uint64_t)(layout->stride * layout->element_bytes),
                               (uint64_t)(layout->window_stride * layout->element_bytes), 0};
    uint32_t rank = layout->windows ? 4 : 3;
    sizes[rank - 1] = (uint64_t)layout->batch;
    stride_bytes[rank - 2] = (uint64_t)(layout->batch_stride * layout->element_bytes);
    const uint32_t box[] = {(uint32_t)layout->box_columns, (uint32_t)layout->box_rows, 1, 1};
    const uint32_t steps[] = {1, 1, 1, 1};
    int type = layout->rounds_to_tf32 ? CUDA_TENSOR_TF32 : types[layout->element_bytes];
    int swizzle = layout->box_columns * layout->element_bytes == 128 ? CUDA_TENSOR_SWIZZLE_128 : 0;
    return cuda.tensor_map(map, type, rank, layout->data, sizes, stride_bytes, box, steps, 0,
                           swizzle, CUDA_TENSOR_PROMOTE_128, 0);
}

struct driver cuda_driver = {
    .name = "CUDA",
    .library_setting = "PUMICE_CUDA_LIBRARY",
    .libraries = (const char *const[]){"libcuda.so.1", NULL},
    .symbols = symbols,
    .attribute = {.compute_units = CUDA_ATTRIBUTE_MULTIPROCESSORS,
                  .wave_size = CUDA_ATTRIBUTE_WARP_SIZE,
                  .integrated = CUDA_ATTRIBUTE_INTEGRATED,
                  .reads_pageable = CUDA_ATTRIBUTE_PAGEABLE_ACCESS},
    .no_device_hint = "check CUDA_VISIBLE_DEVICES and nvidia-smi",
    .pitch_limit = INT32_MAX,
    .error_name = error_name,
    .identify = identify,
    .enter = enter,
    .leave = leave,
    .locate = locate,
    .owner = owner,
    .copy = copy,
    .clear = clear,
    .allow_shared = allow_shared,
    .launch_extended = launch_extended,
    .tensor_map = tensor_map,
};
