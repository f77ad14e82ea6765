/* The parts of hip_runtime_api.h that Pumice uses, for libamdhip64.so.5, .6 and .7.
 * tests/python/test_driver_tables.py checks them against real headers. */
#pragma once

#include <stddef.h>

enum {
    HIP_ATTRIBUTE_INTEGRATED = 16,
    HIP_ATTRIBUTE_MULTIPROCESSORS = 63,
    HIP_ATTRIBUTE_PAGEABLE_ACCESS = 65,
    HIP_ATTRIBUTE_WARP_SIZE = 87,
    HIP_COPY_INFER = 4,
    HIP_INVALID_VALUE = 1,

    /* HIP 6 renumbered the memory types, and changed the struct of device properties. The old
     * struct lives on under the plain symbol. */
    HIP5_MEMORY_HOST = 0,
    HIP5_MEMORY_DEVICE = 1,
    HIP6_MEMORY_HOST = 1,
    HIP6_MEMORY_DEVICE = 2,
    HIP5_PROPERTIES_ARCH_OFFSET = 396,
    HIP6_PROPERTIES_ARCH_OFFSET = 1160,
    HIP_PROPERTIES_ROOM = 4096, /* more than either */

    /* major * 10^7 + minor * 10^5 + patch */
    HIP_VERSION_6 = 60000000,
    HIP_VERSION_6_3 = 60300000,
    HIP_VERSION_6_4 = 60400000,
};

struct hip_pointer {
    int memory_type, ordinal;
    void *device_address, *host_address;
    int is_managed;
    unsigned flags;
};

/* The functions that have no twin in CUDA. */
struct hip_api {
    const char *(*error_name)(int code);
    int (*get_device)(int *ordinal);
    int (*set_device)(int ordinal);
    int (*properties_5)(void *properties, int ordinal);
    int (*properties_6)(void *properties, int ordinal);
    int (*pci_address)(char *text, int size, int ordinal);
    int (*pointer_attributes)(struct hip_pointer *attributes, const void *pointer);
    int (*allocation_size)(const void *pointer, size_t *bytes);
    int (*copy)(void *to, const void *from, size_t bytes, int kind, void *stream);
    int (*copy_2d)(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t row_bytes,
                   size_t rows, int kind, void *stream);
    int (*set_bytes)(void *memory, int value, size_t bytes, void *stream);
};

/* COMMON fills a member of driver_api, OWN one of hip_api. driver.h has the rest. */
#define HIP_SYMBOLS(COMMON, OWN)                               \
    COMMON(peek_last_error, hipPeekAtLastError, OPTIONAL)      \
    COMMON(take_last_error, hipGetLastError, REQUIRED)         \
    OWN(error_name, hipGetErrorName, REQUIRED)                 \
    OWN(get_device, hipGetDevice, REQUIRED)                    \
    OWN(set_device, hipSetDevice, REQUIRED)                    \
    OWN(properties_5, hipGetDeviceProperties, REQUIRED)        \
    OWN(properties_6, hipGetDevicePropertiesR0600, OPTIONAL)   \
    OWN(pci_address, hipDeviceGetPCIBusId, OPTIONAL)           \
    OWN(pointer_attributes, hipPointerGetAttributes, REQUIRED) \
    OWN(allocation_size, hipMemPtrGetInfo, OPTIONAL)           \
    OWN(copy, hipMemcpyAsync, REQUIRED)                        \
    OWN(copy_2d, hipMemcpy2DAsync, OPTIONAL)                   \
    OWN(set_bytes, hipMemsetAsync, REQUIRED)
