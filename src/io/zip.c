/* The records and their fields' offsets are those of PKWARE's APPNOTE.TXT, section 4.3. */
#include "io/zip.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#include "base/util.h"
#include "io/formats.h"

struct record {
    char signature[5];
    uint64_t bytes; /* of its fixed part */
};

static const struct record local_header = {"PK\3\4", 30}, directory_entry = {"PK\1\2", 46},
                           end_record = {"PK\5\6", 22}, zip64_end_record = {"PK\6\6", 56},
                           zip64_locator = {"PK\6\7", 20};

enum { LONGEST_COMMENT = 65535, ZIP64_EXTRA = 1, ENCRYPTED = 1, STORED = 0 };
enum { BEST_RATIO = 1032 }; /* that deflate can reach */

#define DAMAGED() BAD_FILE("it is a zip archive that is damaged or truncated")

static uint64_t field(const unsigned char *record, size_t offset, size_t bytes)
{
    uint64_t value = 0;
    memcpy(&value, record + offset, bytes);
    return value;
}

static bool is_inside(const struct zip_reader *zip, uint64_t at, uint64_t bytes)
{
    return at <= zip->bytes && bytes <= zip->bytes - at;
}

/* NULL if no such record starts there. */
static const unsigned char *record_at(const struct zip_reader *zip, uint64_t at,
                                      const struct record *kind)
{
    bool found = is_inside(zip, at, kind->bytes) && memcmp(zip->data + at, kind->signature, 4) == 0;
    return found ? zip->data + at : NULL;
}

/* ---- The directory ---- */

/* The end record is last in the file, but for a comment whose length it gives. */
pumice_status zip_open(const unsigned char *data, size_t bytes, struct zip_reader *zip)
{
    *zip = (struct zip_reader){data, bytes};
    for (uint64_t comment = 0; comment <= LONGEST_COMMENT; comment++) {
        uint64_t at = bytes - end_record.bytes - comment;
        const unsigned char *end = record_at(zip, at, &end_record);
        if (!end || field(end, 20, 2) != comment)
            continue;
        const unsigned char *locator = record_at(zip, at - zip64_locator.bytes, &zip64_locator);
        if (locator && !(end = record_at(zip, field(locator, 8, 8), &zip64_end_record)))
            break;
        zip->members_left = locator ? field(end, 32, 8) : field(end, 10, 2);
        zip->at = locator ? field(end, 48, 8) : field(end, 16, 4);
        return PUMICE_OK;
    }
    return DAMAGED();
}

/* Zip64's extra field has those of these three numbers that did not fit, in this order. */
static void read_extras(const unsigned char *extras, size_t bytes, struct zip_member *member)
{
    uint64_t *const numbers[] = {&member->bytes, &member->packed_bytes, &member->header_at};
    for (size_t at = 0, end; at + 4 <= bytes; at = end) {
        bool is_zip64 = field(extras, at, 2) == ZIP64_EXTRA;
        end = MIN(at + 4 + field(extras, at + 2, 2), bytes);
        at += 4;
        for (int i = 0; is_zip64 && i < COUNT_OF(numbers) && at + 8 <= end; i++)
            if (*numbers[i] == UINT32_MAX)
                *numbers[i] = field(extras, at, 8), at += 8;
    }
}

pumice_status zip_next(struct zip_reader *zip, struct zip_member *member)
{
    const unsigned char *entry = record_at(zip, zip->at, &directory_entry);
    if (!entry)
        return DAMAGED();
    size_t name = field(entry, 28, 2), extras = field(entry, 30, 2), comment = field(entry, 32, 2);
    uint64_t bytes = directory_entry.bytes + name + extras + comment;
    if (!is_inside(zip, zip->at, bytes))
        return DAMAGED();
    *member = (struct zip_member){.name = (const char *)entry + directory_entry.bytes,
                                  .name_bytes = name,
                                  .flags = (unsigned)field(entry, 8, 2),
                                  .method = (unsigned)field(entry, 10, 2),
                                  .checksum = (uint32_t)field(entry, 16, 4),
                                  .packed_bytes = field(entry, 20, 4),
                                  .bytes = field(entry, 24, 4),
                                  .header_at = field(entry, 42, 4)};
    read_extras(entry + directory_entry.bytes + name, extras, member);
    zip->at += bytes;
    zip->members_left--;
    return PUMICE_OK;
}

/* ---- A member ---- */

/* zlib counts bytes in 32 bits, so it is offered 1 GiB at a time. */
static pumice_status inflate_member(const unsigned char *packed, const struct zip_member *member,
                                    void **copy)
{
    if (member->bytes / BEST_RATIO > member->packed_bytes)
        return DAMAGED();
    if (!(*copy = malloc(member->bytes + 1)))
        return FAILURE(PUMICE_NO_MEMORY, "there is no memory to unpack its %" PRIu64 " bytes",
                       member->bytes);
    z_stream stream = {.next_in = packed, .next_out = *copy};
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK)
        return OUT_OF_HOST_MEMORY();
    int result = Z_OK;
    while (result == Z_OK) {
        stream.avail_in = (unsigned)MIN(member->packed_bytes - stream.total_in, (uint64_t)GIB);
        stream.avail_out = (unsigned)MIN(member->bytes - stream.total_out, (uint64_t)GIB);
        result = inflate(&stream, Z_NO_FLUSH);
    }
    inflateEnd(&stream);
    return result == Z_STREAM_END && stream.total_out == member->bytes ? PUMICE_OK : DAMAGED();
}

pumice_status zip_read(const struct zip_reader *zip, const struct zip_member *member,
                       const unsigned char **data, void **copy)
{
    if (member->flags & ENCRYPTED || (member->method != STORED && member->method != Z_DEFLATED))
        return BAD_FILE("it is encrypted, or compressed as NumPy never does; unzip it first");
    const unsigned char *header = record_at(zip, member->header_at, &local_header);
    if (!header)
        return DAMAGED();
    uint64_t at =
        member->header_at + local_header.bytes + field(header, 26, 2) + field(header, 28, 2);
    if (!is_inside(zip, at, member->packed_bytes) ||
        (member->method == STORED && member->bytes != member->packed_bytes))
        return DAMAGED();
    if (member->method == Z_DEFLATED)
        TRY(inflate_member(zip->data + at, member, copy));
    *data = member->method == STORED ? zip->data + at : *copy;
    if (crc32_z(0, *data, member->bytes) != member->checksum)
        return BAD_FILE("it is damaged: its checksum is wrong");
    return PUMICE_OK;
}
