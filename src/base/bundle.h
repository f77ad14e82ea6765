/* Kernel bundles (.pmk): one source file's kernels, compiled for many targets. The built-in kernels
 * are bundles too. docs/formats.md specifies the format.
 *
 * A bundle is a header, its kernels, its images, and then each image's code as a zstd frame. The
 * code for related chips is nearly the same, so an image may have an earlier one as its base, and
 * its frame then holds only what differs. Version 1 is the same format without bases. */
#pragma once

#include <assert.h>

#include "base/status.h"

#define BUNDLE_MAGIC "PUMICEKB"
#define BUNDLE_LARGEST_FILE (INT64_C(1) << 32)

enum {
    BUNDLE_VERSION = 2,
    BUNDLE_MOST_KERNELS = 4096,
    BUNDLE_MOST_IMAGES = 1024,
    BUNDLE_LARGEST_IMAGE = 256 << 20,
    LARGEST_ARGUMENTS = 4096, /* what CUDA and HIP pass to a kernel */
    LARGEST_BLOCK = 1024,
};

struct bundle_header {
    char magic[8];
    uint32_t version;
    uint32_t checksum; /* CRC-32 of everything after it */
    uint64_t bytes;    /* of the whole bundle */
    uint32_t block_threads;
    uint16_t kernel_count, image_count;
};

struct bundle_kernel {
    char name[60];
    uint32_t argument_bytes;
};

struct bundle_image {
    char target[48];
    uint32_t offset; /* from the start of the bundle */
    uint32_t base;   /* 0, or the number, counted from 1, of an earlier image that has no base */
    uint32_t packed_bytes, bytes;
};

static_assert(sizeof(struct bundle_header) == 32 && sizeof(struct bundle_kernel) == 64 &&
                  sizeof(struct bundle_image) == 64 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
              "these structs are the stored format");

/* A view of a bundle's bytes, which need no alignment. */
struct bundle {
    const unsigned char *data;
    struct bundle_header header;
};

/* Checks a bundle from outside, checksum and all. */
pumice_status bundle_open(const void *data, size_t bytes, struct bundle *bundle);

/* Views a bundle that the build made, touching only its first page. */
struct bundle bundle_trusted(const void *data);

struct bundle_kernel bundle_kernel(const struct bundle *bundle, int index);
struct bundle_image bundle_image(const struct bundle *bundle, int index);

/* The image that suits a device best (see target_fit), or -1. */
int bundle_choose(const struct bundle *bundle, const char *device, bool generics);

/* Gives an image's code, with a NUL after it, in memory to free(). */
pumice_status bundle_unpack(const struct bundle *bundle, int index, char **code, size_t *bytes);

/* The checksum that the header of these bytes should hold. */
uint32_t bundle_checksum(const void *data, size_t bytes);
