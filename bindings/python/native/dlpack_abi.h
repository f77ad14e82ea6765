/* The part of DLPack 1.3 that Pumice uses. Distributions package older versions, so it is declared
 * here, and tests/abi/dlpack.c checks it against the real header. */
#pragma once

#include <stdint.h>

#include "pumice/detail/type_table.h" /* has the types' codes */

enum { DL_MAJOR_VERSION = 1 };
enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_ROCM = 10, DL_ROCM_HOST = 11 };
enum { DL_CUDA_MANAGED = 13 };

struct dl_device {
    int32_t type, number;
};

struct dl_type {
    uint8_t code, bits;
    uint16_t lanes;
};

struct dl_tensor {
    void *data;
    struct dl_device device;
    int32_t rank;
    struct dl_type type;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL: row-major with no gaps */
    uint64_t byte_offset;
};

/* In a capsule named "dltensor". */
struct dl_managed {
    struct dl_tensor tensor;
    void *context;
    void (*release)(struct dl_managed *self);
};

/* In a capsule named "dltensor_versioned". */
struct dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*release)(struct dl_versioned *self);
    uint64_t flags;
    struct dl_tensor tensor;
};

/* In a capsule named "dlpack_exchange_api": the same exchange, without calls through Python. */
struct dl_exchange {
    uint32_t major, minor;
    const void *older;
    const void *allocate, *export_managed, *import_managed;
    int (*describe)(void *array, struct dl_tensor *tensor); /* may be NULL */
    int (*current_stream)(int32_t device_type, int32_t device_number, void **stream);
};
