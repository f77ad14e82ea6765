/* The stand-in's face as libamdhip64. Before version 6 it answers about pointers as HIP 5 did. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/gpu/hip_abi.h"
#include "tests/standin/model.h"

#define NAME(cuda, hip) hip
#include "tests/standin/common.h"

static int version(void)
{
    const char *text = getenv("STANDIN_HIP_VERSION");
    return text ? (int)strtol(text, NULL, 10) : 60443484;
}

int hipRuntimeGetVersion(int *number)
{
    *number = version();
    return model_plain(__func__);
}

const char *hipGetErrorName(int code)
{
    return code == 700 ? "hipErrorIllegalAddress" : "STANDIN_ERROR";
}

int hipPeekAtLastError(void)
{
    return last_error;
}

int hipGetLastError(void)
{
    int code = last_error;
    last_error = 0;
    return code;
}

/* A thread starts on device 0. */
int hipGetDevice(int *ordinal)
{
    if (current_device < 0)
        current_device = 0;
    *ordinal = current_device;
    return 0;
}

int hipSetDevice(int ordinal)
{
    current_device = ordinal;
    return 0;
}

int hipDeviceGetAttribute(int *value, int attribute, int device)
{
    struct standin_gpu gpu = model_gpu(device);
    switch (attribute) {
    case HIP_ATTRIBUTE_WARP_SIZE:       *value = gpu.target[strlen("gfx")] == '9' ? 64 : 32; break;
    case HIP_ATTRIBUTE_MULTIPROCESSORS: *value = gpu.units; break;
    case HIP_ATTRIBUTE_INTEGRATED:      *value = gpu.integrated; break;
    case HIP_ATTRIBUTE_PAGEABLE_ACCESS: *value = strstr(gpu.target, "xnack+") != NULL; break;
    default:                            *value = 0; break;
    }
    return model_plain(__func__);
}

int hipGetDeviceProperties(void *properties, int ordinal)
{
    struct standin_gpu gpu = model_gpu(ordinal);
    memcpy((char *)properties + HIP5_PROPERTIES_ARCH_OFFSET, gpu.target, sizeof gpu.target);
    return model_plain(__func__);
}

int hipPointerGetAttributes(struct hip_pointer *found, const void *pointer)
{
    enum kind kind = model_memory_kind(pointer, &found->ordinal);
    bool old = version() < HIP_VERSION_6;
    if (!kind && old)
        return last_error = INVALID_VALUE;
    if (kind == DEVICE_MEMORY)
        found->memory_type = old ? HIP5_MEMORY_DEVICE : HIP6_MEMORY_DEVICE;
    else if (kind)
        found->memory_type = old ? HIP5_MEMORY_HOST : HIP6_MEMORY_HOST;
    found->device_address = kind ? (void *)pointer : NULL;
    found->is_managed = kind == MANAGED_MEMORY;
    return model_plain(__func__);
}

int hipMemcpyAsync(void *to, const void *from, size_t bytes, int kind, void *stream)
{
    return model_copy(__func__, stream, to, 0, from, 0, bytes, 1);
}

int hipMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                     size_t row_bytes, size_t rows, int kind, void *stream)
{
    return model_copy(__func__, stream, to, to_pitch, from, from_pitch, row_bytes, rows);
}

int hipMemsetAsync(void *memory, int value, size_t bytes, void *stream)
{
    return model_copy(__func__, stream, memory, 0, NULL, 0, bytes, 1);
}

int hipModuleLoadData(void **module, const void *code)
{
    const Elf64_Ehdr *header = code;
    if (memcmp(code, ELFMAG, SELFMAG) != 0 || header->e_machine != EM_AMDGPU)
        return last_error = NO_CODE_FOR_GPU;
    return model_create(__func__, MODULE, 0, module);
}
