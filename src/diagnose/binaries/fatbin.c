/* NVIDIA's fat binaries. The format is not published: these fields were checked against what nvcc
 * writes and cuobjdump prints. */
#include <stdio.h>

#include "diagnose/binaries/reader.h"

enum { KIND_PTX = 1, KIND_CUBIN = 2 };
enum { FOR_ONE_CHIP = 1 << 20, FOR_ONE_FAMILY = 1 << 21 };

struct fat_header {
    uint32_t magic;
    uint16_t version, header_bytes;
    uint64_t bytes; /* after the header */
};

struct fat_entry {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t bytes; /* after the header */
    uint32_t unread[3], architecture;
    uint64_t name, flags;
};

static pumice_status add_entry(struct reader *reader, const struct fat_entry *entry)
{
    if (entry->kind != KIND_PTX && entry->kind != KIND_CUBIN)
        return PUMICE_OK; /* such as input for the link-time optimiser, which no driver loads */
    const char *suffix = entry->flags & FOR_ONE_CHIP     ? "a"
                         : entry->flags & FOR_ONE_FAMILY ? "f"
                                                         : "";
    char id[32];
    snprintf(id, sizeof id, "%s_%" PRIu32 "%s", entry->kind == KIND_PTX ? "compute" : "sm",
             entry->architecture, suffix);
    return add_target(reader, id, strlen(id));
}

pumice_status read_fat_binary(struct reader *reader, struct span span, uint64_t *bytes)
{
    static const char what[] = "a fat binary";
    struct fat_header header;
    struct span body, code;
    TRY(span_read(span, 0, &header, sizeof header, what));
    if (header.magic != 0xba55ed50 || header.header_bytes < sizeof header)
        return DAMAGED("there should be a fat binary at byte %" PRIu64, span.start);
    TRY(span_part(span, header.header_bytes, header.bytes, what, &body));
    for (uint64_t at = 0; at < body.bytes;) {
        struct fat_entry entry;
        TRY(span_read(body, at, &entry, sizeof entry, what));
        if (entry.header_bytes < sizeof entry)
            return DAMAGED("a fat binary has no entry at byte %" PRIu64, body.start + at);
        TRY(span_part(body, at + entry.header_bytes, entry.bytes, what, &code));
        TRY(add_entry(reader, &entry));
        at += entry.header_bytes + entry.bytes;
    }
    *bytes = header.header_bytes + header.bytes;
    return PUMICE_OK;
}
