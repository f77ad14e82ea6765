#include "base/bundle.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

#include "base/targets.h"

#define DAMAGED(...) FAILURE(PUMICE_FILE_ERROR, "the kernel bundle is damaged: " __VA_ARGS__)

uint32_t bundle_checksum(const void *data, size_t bytes)
{
    size_t start = offsetof(struct bundle_header, bytes);
    return (uint32_t)crc32_z(0, (const unsigned char *)data + start, bytes - start);
}

struct bundle bundle_trusted(const void *data)
{
    struct bundle bundle = {.data = data};
    memcpy(&bundle.header, data, sizeof bundle.header);
    return bundle;
}

/* Kernels and images follow the header as one array, their entries being of one size. */
static size_t entry_offset(int index)
{
    return sizeof(struct bundle_header) + (size_t)index * sizeof(struct bundle_kernel);
}

struct bundle_kernel bundle_kernel(const struct bundle *bundle, int index)
{
    struct bundle_kernel kernel;
    memcpy(&kernel, bundle->data + entry_offset(index), sizeof kernel);
    return kernel;
}

struct bundle_image bundle_image(const struct bundle *bundle, int index)
{
    struct bundle_image image;
    memcpy(&image, bundle->data + entry_offset(bundle->header.kernel_count + index), sizeof image);
    return image;
}

static pumice_status check_entries(const struct bundle *bundle)
{
    const struct bundle_header *header = &bundle->header;
    if (header->kernel_count > BUNDLE_MOST_KERNELS || header->image_count > BUNDLE_MOST_IMAGES ||
        entry_offset(header->kernel_count + header->image_count) > header->bytes)
        return DAMAGED("it claims %d kernels and %d images", header->kernel_count,
                       header->image_count);
    if (!header->block_threads || header->block_threads % 64 ||
        header->block_threads > LARGEST_BLOCK)
        return DAMAGED("it claims blocks of %" PRIu32 " threads", header->block_threads);
    for (int i = 0; i < header->kernel_count; i++) {
        struct bundle_kernel kernel = bundle_kernel(bundle, i);
        if (kernel.name[sizeof kernel.name - 1] || kernel.argument_bytes > LARGEST_ARGUMENTS)
            return DAMAGED("the entry of kernel %d is invalid", i);
    }
    for (int i = 0; i < header->image_count; i++) {
        struct bundle_image image = bundle_image(bundle, i);
        if (image.target[sizeof image.target - 1] || image.offset > header->bytes ||
            image.packed_bytes > header->bytes - image.offset || image.bytes > BUNDLE_LARGEST_IMAGE)
            return DAMAGED("the entry of image %d is invalid", i);
        if (image.base &&
            (image.base > (uint32_t)i || bundle_image(bundle, (int)image.base - 1).base))
            return DAMAGED("image %d has an invalid base", i);
    }
    return PUMICE_OK;
}

pumice_status bundle_open(const void *data, size_t bytes, struct bundle *bundle)
{
    if (bytes < sizeof bundle->header || memcmp(data, BUNDLE_MAGIC, strlen(BUNDLE_MAGIC)) != 0)
        return FAILURE(PUMICE_FILE_ERROR, "this is not a kernel bundle; `pumice cc` makes them");
    struct bundle opened = bundle_trusted(data);
    if (opened.header.version < 1 || opened.header.version > BUNDLE_VERSION)
        return FAILURE(PUMICE_FILE_ERROR,
                       "the kernel bundle has format version %" PRIu32
                       ", and Pumice %s reads 1 to %d",
                       opened.header.version, PUMICE_VERSION, BUNDLE_VERSION);
    if (opened.header.bytes != bytes)
        return DAMAGED("it has %zu bytes, and should have %" PRIu64, bytes, opened.header.bytes);
    if (opened.header.checksum != bundle_checksum(data, bytes))
        return DAMAGED("its checksum is wrong");
    TRY(check_entries(&opened));
    *bundle = opened;
    return PUMICE_OK;
}

int bundle_choose(const struct bundle *bundle, const char *device, bool generics)
{
    int best = -1, best_fit = 0;
    for (int i = 0; i < bundle->header.image_count; i++) {
        struct bundle_image image = bundle_image(bundle, i);
        int fit = target_fit(image.target, device, generics);
        if (fit > best_fit) {
            best = i;
            best_fit = fit;
        }
    }
    return best;
}

/* `prefix` is the code of the image's base, if it has one. */
static pumice_status unpack_frame(const struct bundle *bundle, const struct bundle_image *image,
                                  const char *prefix, size_t prefix_bytes, char **code)
{
    char *unpacked = malloc((size_t)image->bytes + 1);
    ZSTD_DCtx *zstd = ZSTD_createDCtx();
    pumice_status status = PUMICE_OK;
    if (!unpacked || !zstd || ZSTD_isError(ZSTD_DCtx_refPrefix(zstd, prefix, prefix_bytes)))
        status = OUT_OF_HOST_MEMORY();
    else if (ZSTD_decompressDCtx(zstd, unpacked, image->bytes, bundle->data + image->offset,
                                 image->packed_bytes) != image->bytes)
        status = DAMAGED("its code for %s does not unpack", image->target);
    ZSTD_freeDCtx(zstd);
    if (status != PUMICE_OK) {
        free(unpacked);
        return status;
    }
    unpacked[image->bytes] = '\0';
    *code = unpacked;
    return PUMICE_OK;
}

pumice_status bundle_unpack(const struct bundle *bundle, int index, char **code, size_t *bytes)
{
    struct bundle_image image = bundle_image(bundle, index), base = {0};
    char *base_code = NULL;
    if (image.base) {
        base = bundle_image(bundle, (int)image.base - 1);
        TRY(unpack_frame(bundle, &base, NULL, 0, &base_code));
    }
    pumice_status status = unpack_frame(bundle, &image, base_code, base.bytes, code);
    free(base_code);
    if (status == PUMICE_OK)
        *bytes = image.bytes;
    return status;
}
