#include "compile/pack.h"

#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "base/new_file.h"
#include "base/targets.h"

/* The highest levels save a tenth of the bytes, and take twenty times as long. */
enum { COMPRESSION_LEVEL = 9 };

/* Targets with the same answer have much the same code. */
static const char *kind_of_code(const char *id)
{
    const struct target *target = target_find(id);
    if (target->vendor == VENDOR_NVIDIA)
        return "PTX";
    return target->generic ? target->generic : target->name;
}

/* An image's base is the first of its kind. See struct bundle_image for the numbering. */
static uint32_t choose_base(const struct image_source *images, size_t index)
{
    for (uint32_t i = 0; i < index; i++)
        if (strcmp(kind_of_code(images[i].target), kind_of_code(images[index].target)) == 0)
            return i + 1;
    return 0;
}

/* `base` may be NULL. */
static pumice_status compress(const struct image_source *image, const struct image_source *base,
                              unsigned char *frame, size_t room, uint32_t *used)
{
    ZSTD_CCtx *zstd = ZSTD_createCCtx();
    if (!zstd)
        return OUT_OF_HOST_MEMORY();
    size_t result = ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
    if (base && !ZSTD_isError(result))
        result = ZSTD_CCtx_refPrefix(zstd, base->code, base->bytes);
    if (!ZSTD_isError(result))
        result = ZSTD_compress2(zstd, frame, room, image->code, image->bytes);
    ZSTD_freeCCtx(zstd);
    if (ZSTD_isError(result))
        return FAILURE(PUMICE_NO_MEMORY, "cannot compress: %s", ZSTD_getErrorName(result));
    *used = (uint32_t)result;
    return PUMICE_OK;
}

/* Fills `data`, which has `room` bytes, and gives the number used. */
static pumice_status lay_out(const struct bundle_source *source, unsigned char *data, size_t room,
                             size_t *used)
{
    struct bundle_header header = {.version = BUNDLE_VERSION,
                                   .block_threads = (uint32_t)source->block_threads,
                                   .kernel_count = (uint16_t)source->kernel_count,
                                   .image_count = (uint16_t)source->image_count};
    size_t kernel_bytes = (size_t)source->kernel_count * sizeof(struct bundle_kernel);
    memcpy(data + sizeof header, source->kernels, kernel_bytes);
    unsigned char *entries = data + sizeof header + kernel_bytes;
    size_t end =
        (size_t)(entries - data) + (size_t)source->image_count * sizeof(struct bundle_image);

    for (size_t i = 0; i < header.image_count; i++) {
        const struct image_source *image = &source->images[i];
        if (image->bytes > BUNDLE_LARGEST_IMAGE)
            return INVALID("the code for %s has %zu bytes, and the limit is 256 MiB", image->target,
                           image->bytes);
        if (end > UINT32_MAX)
            return INVALID("the bundle would have over 4 GiB: compile it for fewer targets");
        struct bundle_image entry = {.offset = (uint32_t)end,
                                     .base = choose_base(source->images, i),
                                     .bytes = (uint32_t)image->bytes};
        TRY(compress(image, entry.base ? &source->images[entry.base - 1] : NULL, data + end,
                     room - end, &entry.packed_bytes));
        memcpy(entry.target, image->target, sizeof entry.target);
        memcpy(entries + i * sizeof entry, &entry, sizeof entry);
        end += entry.packed_bytes;
    }

    memcpy(header.magic, BUNDLE_MAGIC, sizeof header.magic);
    header.bytes = end;
    memcpy(data, &header, sizeof header);
    header.checksum = bundle_checksum(data, end);
    memcpy(data, &header, sizeof header);
    *used = end;
    return PUMICE_OK;
}

static const struct file_kind bundle_kind = {"a kernel bundle", BUNDLE_MAGIC, ".pmk"};

pumice_status bundle_check_destination(const char *path)
{
    return new_file_check(path, &bundle_kind);
}

pumice_status bundle_write(const struct bundle_source *source, const char *path)
{
    size_t room =
        sizeof(struct bundle_header) + (size_t)source->kernel_count * sizeof(struct bundle_kernel);
    for (int i = 0; i < source->image_count; i++)
        room += sizeof(struct bundle_image) + ZSTD_compressBound(source->images[i].bytes);
    unsigned char *data = malloc(room);
    if (!data)
        return OUT_OF_HOST_MEMORY();
    size_t bytes;
    struct new_file file;
    pumice_status status = lay_out(source, data, room, &bytes);
    if (status == PUMICE_OK)
        status = new_file_open(path, &bundle_kind, &file);
    if (status == PUMICE_OK) {
        fwrite(data, 1, bytes, file.stream);
        status = new_file_commit(&file);
    }
    free(data);
    return status;
}
