/* The stand-in's face as libcuda. A context is its device's number plus one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/gpu/cuda_abi.h"
#include "tests/standin/model.h"

#define NAME(cuda, hip) cuda
#include "tests/standin/common.h"

int cuDriverGetVersion(int *version)
{
    const char *text = getenv("STANDIN_CUDA_VERSION");
    *version = text ? (int)strtol(text, NULL, 10) : 13000;
    return model_plain(__func__);
}

int cuGetErrorName(int code, const char **name)
{
    *name = code == 700 ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "STANDIN_ERROR";
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    struct standin_gpu gpu = model_gpu(device);
    int sm = (int)strtol(gpu.target + strlen("sm_"), NULL, 10);
    switch (attribute) {
    case CUDA_ATTRIBUTE_WARP_SIZE:       *value = 32; break;
    case CUDA_ATTRIBUTE_MULTIPROCESSORS: *value = gpu.units; break;
    case CUDA_ATTRIBUTE_INTEGRATED:      *value = gpu.integrated; break;
    case CUDA_ATTRIBUTE_F64_SLOWDOWN:    *value = getenv("STANDIN_SLOW_F64") ? 64 : 2; break;
    case CUDA_ATTRIBUTE_MAJOR:           *value = sm / 10; break;
    case CUDA_ATTRIBUTE_MINOR:           *value = sm % 10; break;
    default:                             *value = 0; break;
    }
    return model_plain(__func__);
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    *context = (void *)(intptr_t)(device + 1);
    return model_plain(__func__);
}

int cuCtxGetCurrent(void **context)
{
    *context = (void *)(intptr_t)(current_device + 1);
    return 0;
}

int cuCtxSetCurrent(void *context)
{
    current_device = (int)(intptr_t)context - 1;
    return 0;
}

int cuPointerGetAttributes(unsigned count, const int *attributes, void **values,
                           const void *pointer)
{
    int ordinal;
    enum kind kind = model_memory_kind(pointer, &ordinal);
    for (unsigned i = 0; i < count && kind; i++) {
        if (attributes[i] == CUDA_POINTER_DEVICE_ADDRESS)
            *(const void **)values[i] =
                kind == DEVICE_MEMORY && ordinal != current_device ? NULL : pointer;
        else if (attributes[i] == CUDA_POINTER_MEMORY_TYPE)
            *(int *)values[i] = kind == HOST_MEMORY ? CUDA_MEMORY_HOST : CUDA_MEMORY_DEVICE;
        else
            *(int *)values[i] =
                attributes[i] == CUDA_POINTER_ORDINAL ? ordinal : kind == MANAGED_MEMORY;
    }
    return model_plain(__func__);
}

int cuMemcpyAsync(void *to, const void *from, size_t bytes, void *stream)
{
    return model_copy(__func__, stream, to, 0, from, 0, bytes, 1);
}

int cuMemcpy2DAsync_v2(const struct cuda_copy_2d *copy, void *stream)
{
    return model_copy(__func__, stream, (void *)copy->to.device, copy->to.pitch, copy->from.device,
                      copy->from.pitch, copy->row_bytes, copy->rows);
}

int cuMemsetD8Async(void *memory, unsigned char value, size_t bytes, void *stream)
{
    return model_copy(__func__, stream, memory, 0, NULL, 0, bytes, 1);
}

int cuModuleLoadData(void **module, const void *code)
{
    if (!strstr(code, ".target "))
        return NO_CODE_FOR_GPU;
    return model_create(__func__, MODULE, 0, module);
}

int cuFuncSetAttribute(void *function, int attribute, int value)
{
    return model_plain(__func__);
}

int cuLaunchKernelEx(const struct cuda_launch *launch, void *function, void **arguments,
                     void **extra)
{
    return model_launch(__func__, launch->stream, NULL);
}

int cuTensorMapEncodeTiled(void *map, int type, uint32_t rank, const void *data,
                           const uint64_t *sizes, const uint64_t *strides, const uint32_t *box,
                           const uint32_t *steps, int interleave, int swizzle, int promotion,
                           int fill)
{
    return (uintptr_t)map % 64 || (uintptr_t)data % 16 || strides[0] % 16 || strides[1] % 16
               ? INVALID_VALUE
               : model_plain(__func__);
}
