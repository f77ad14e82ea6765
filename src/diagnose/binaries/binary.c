/* Tells formats apart by their content, and reads the two that need little: Pumice's own bundles,
 * and static libraries. */
#include <ar.h>
#include <elf.h>
#include <stdlib.h>
#include <unistd.h>
#include <zstd.h>

#include "base/bundle.h"
#include "diagnose/binaries/reader.h"

enum { LARGEST_PUMICE_BUNDLE = 1 << 30 };

static pumice_status add_images(struct reader *reader, const char *data, size_t bytes)
{
    struct bundle bundle;
    TRY(bundle_open(data, bytes, &bundle));
    reader->binary->is_pumice = true;
    for (int i = 0; i < bundle.header.image_count; i++) {
        struct bundle_image image = bundle_image(&bundle, i);
        TRY(add_target(reader, image.target, strlen(image.target)));
    }
    return PUMICE_OK;
}

pumice_status read_pumice_bundle(struct reader *reader, struct span span, uint64_t *bytes)
{
    static const char what[] = "a Pumice bundle";
    struct bundle_header header;
    TRY(span_read(span, 0, &header, sizeof header, what));
    TRY(span_part(span, 0, header.bytes, what, &span));
    struct region held = {0};
    char *data;
    pumice_status status = span_load(&held, span, LARGEST_PUMICE_BUNDLE, what, &data);
    if (status == PUMICE_OK)
        status = add_images(reader, data, span.bytes);
    region_free(&held);
    *bytes = span.bytes;
    return status;
}

static pumice_status read_archive(struct reader *reader, struct span span)
{
    static const char what[] = "a member of the archive";
    for (uint64_t at = SARMAG; at < span.bytes;) {
        struct ar_hdr header;
        struct span member;
        TRY(span_read(span, at, &header, sizeof header, what));
        if (memcmp(header.ar_fmag, ARFMAG, sizeof header.ar_fmag) != 0)
            return DAMAGED("the archive has no member's header at byte %" PRIu64, at);
        char size[sizeof header.ar_size + 1] = "";
        memcpy(size, header.ar_size, sizeof header.ar_size);
        TRY(span_part(span, at + sizeof header, strtoull(size, NULL, 10), what, &member));
        if (span_starts_with(member, ELFMAG))
            TRY(read_elf(reader, member));
        region_free(&reader->scratch);
        reader->chunks = NULL;
        reader->long_name = NULL;
        at += sizeof header + member.bytes + member.bytes % 2;
    }
    reader->binary->kind = "static-library";
    return PUMICE_OK;
}

static const struct {
    const char *magic, *kind;
    read_bundle *each; /* or */
    pumice_status (*whole)(struct reader *reader, struct span span);
} formats[] = {
    {ELFMAG, "elf", .whole = read_elf},
    {ARMAG, "static-library", .whole = read_archive},
    {"KPAK", "kpack", .whole = read_kpack_archive},
    {OFFLOAD_MAGIC, "offload-bundle", read_offload_bundle},
    {"CCOB", "offload-bundle", read_offload_bundle},
    {"\x10\xff\x10\xad", "offload-binary", read_offload_binary},
    {"\x50\xed\x55\xba", "fat-binary", read_fat_binary},
    {BUNDLE_MAGIC, "pumice-bundle", read_pumice_bundle},
};

static pumice_status read_file(struct reader *reader, struct span span)
{
    for (int i = 0; i < COUNT_OF(formats); i++) {
        if (!span_starts_with(span, formats[i].magic))
            continue;
        reader->binary->kind = formats[i].kind;
        return formats[i].each ? read_bundles(reader, span, formats[i].each)
                               : formats[i].whole(reader, span);
    }
    const char *name = path_name(reader->path);
    if (!is_tensile_file(name) || ends_with(name, "co"))
        return PUMICE_OK;
    const char *target = tensile_file_target(&reader->scratch, name);
    reader->binary->kind = "tensile";
    if (starts_with(name, "TensileLibrary."))
        reader->binary->targets = tensile_targets(
            reader->region, path_folder(&reader->scratch, reader->path), TENSILE_NEVER_ENTERS);
    return target ? add_target(reader, target, strlen(target)) : PUMICE_OK;
}

void unpacker_free(struct unpacker *unpacker)
{
    ZSTD_freeDCtx(unpacker->zstd);
    unpacker->zstd = NULL;
}

pumice_status binary_read(struct region *region, const char *path, struct read_options options,
                          struct binary *binary)
{
    *binary = (struct binary){0};
    struct unpacker own = {0};
    if (!options.unpacker)
        options.unpacker = &own;
    struct reader reader = {.region = region, .path = path, .options = options, .binary = binary};
    struct span span;
    pumice_status status = span_open(path, &span);
    if (status == PUMICE_OK) {
        status = read_file(&reader, span);
        close(span.descriptor);
    }
    region->exhausted |= reader.scratch.exhausted;
    region_free(&reader.scratch);
    unpacker_free(&own);
    strings_sort(binary->targets);
    if (status == PUMICE_OK)
        status = region_status(region);
    return status == PUMICE_OK ? status : FAILURE(status, "%s: %s", path, pumice_last_error());
}
