#include "compile/pack.h"

#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "base/file.h"

enum { COMPRESSION_LEVEL = 19 };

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
        size_t packed =
            ZSTD_compress(data + end, room - end, image->code, image->bytes, COMPRESSION_LEVEL);
        if (ZSTD_isError(packed))
            return FAILURE(PUMICE_NO_MEMORY, "cannot compress: %s", ZSTD_getErrorName(packed));
        struct bundle_image entry = {
            .offset = end, .packed_bytes = (uint32_t)packed, .bytes = (uint32_t)image->bytes};
        memcpy(entry.target, image->target, sizeof entry.target);
        memcpy(entries + i * sizeof entry, &entry, sizeof entry);
        end += packed;
    }

    memcpy(header.magic, BUNDLE_MAGIC, sizeof header.magic);
    header.bytes = end;
    memcpy(data, &header, sizeof header);
    header.checksum = bundle_checksum(data, end);
    memcpy(data, &header, sizeof header);
    *used = end;
    return PUMICE_OK;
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
        status = new_file_open(path, &file);
    if (status == PUMICE_OK) {
        fwrite(data, 1, bytes, file.stream);
        status = new_file_commit(&file);
    }
    free(data);
    return status;
}
