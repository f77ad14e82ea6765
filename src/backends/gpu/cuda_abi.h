/* The parts of cuda.h that Pumice uses. tests/python/test_driver_tables.py checks them against it.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    CUDA_ATTRIBUTE_WARP_SIZE = 10,
    CUDA_ATTRIBUTE_MULTIPROCESSORS = 16,
    CUDA_ATTRIBUTE_INTEGRATED = 18,
    CUDA_ATTRIBUTE_MAJOR = 75,
    CUDA_ATTRIBUTE_MINOR = 76,
    CUDA_ATTRIBUTE_F64_SLOWDOWN = 87,
    CUDA_ATTRIBUTE_PAGEABLE_ACCESS = 88,
    CUDA_POINTER_MEMORY_TYPE = 2,
    CUDA_POINTER_DEVICE_ADDRESS = 3,
    CUDA_POINTER_IS_MANAGED = 8,
    CUDA_POINTER_ORDINAL = 9,
    CUDA_MEMORY_HOST = 1,
    CUDA_MEMORY_DEVICE = 2,
    CUDA_MEMORY_UNIFIED = 4,
    CUDA_FUNCTION_DYNAMIC_SHARED = 8,
    CUDA_LAUNCH_CLUSTER = 4,
    CUDA_LAUNCH_PDL = 6,
    CUDA_TENSOR_UINT8 = 0,
    CUDA_TENSOR_UINT16 = 1,
    CUDA_TENSOR_UINT32 = 2,
    CUDA_TENSOR_UINT64 = 4,
    CUDA_TENSOR_TF32 = 11,
    CUDA_TENSOR_SWIZZLE_128 = 3,
    CUDA_TENSOR_PROMOTE_128 = 2,
};

struct cuda_copy_end {
    size_t x, y;
    int memory_type;
    const void *host, *device, *array;
    size_t pitch;
};

struct cuda_copy_2d {
    struct cuda_copy_end from, to;
    size_t row_bytes, rows;
};

struct cuda_launch_attribute {
    int id;
    _Alignas(8) unsigned value[16];
};

struct cuda_launch {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    struct cuda_launch_attribute *attributes;
    unsigned attribute_count;
};

/* The functions that have no twin in HIP. */
struct cuda_api {
    int (*error_name)(int code, const char **name);
    int (*retain_context)(void **context, int device);
    int (*get_context)(void **context);
    int (*set_context)(void *context);
    int (*pointer_attributes)(unsigned count, const int *attributes, void **values,
                              const void *pointer);
    int (*copy)(void *to, const void *from, size_t bytes, void *stream);
    int (*copy_2d)(const struct cuda_copy_2d *copy, void *stream);
    int (*set_bytes)(void *memory, unsigned char value, size_t bytes, void *stream);
    int (*set_function_attribute)(void *function, int attribute, int value);
    int (*launch)(const struct cuda_launch *launch, void *function, void **arguments, void **extra);
    int (*tensor_map)(void *map, int type, uint32_t rank, const void *data, const uint64_t *sizes,
                      const uint64_t *strides, const uint32_t *box, const uint32_t *steps,
                      int interleave, int swizzle, int promotion, int fill);
};

/* The members of cuda_api, by their exported names. driver.h has the rest. */
#define CUDA_SYMBOLS(OWN)                                     \
    OWN(error_name, cuGetErrorName, REQUIRED)                 \
    OWN(retain_context, cuDevicePrimaryCtxRetain, REQUIRED)   \
    OWN(get_context, cuCtxGetCurrent, REQUIRED)               \
    OWN(set_context, cuCtxSetCurrent, REQUIRED)               \
    OWN(pointer_attributes, cuPointerGetAttributes, REQUIRED) \
    OWN(copy, cuMemcpyAsync, REQUIRED)                        \
    OWN(copy_2d, cuMemcpy2DAsync_v2, REQUIRED)                \
    OWN(set_bytes, cuMemsetD8Async, REQUIRED)                 \
    OWN(set_function_attribute, cuFuncSetAttribute, REQUIRED) \
    OWN(launch, cuLaunchKernelEx, OPTIONAL)                   \
    OWN(tensor_map, cuTensorMapEncodeTiled, OPTIONAL)
