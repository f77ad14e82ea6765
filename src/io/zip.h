/* Reading a zip archive that is in memory, with zip64's sizes. zlib inflates and checks a member.
 *
 * The directory is read here because no library that can be linked statically serves: Debian 12's
 * minizip takes every zip64 size for 2^32 - 1, and libarchive needs five more libraries. */
#pragma once

#include <stdint.h>

#include "base/status.h"

/* A position in the directory. It points into the caller's bytes. */
struct zip_reader {
    const unsigned char *data;
    uint64_t bytes, at, members_left;
};

struct zip_member {
    const char *name; /* with no NUL after it */
    size_t name_bytes;
    unsigned flags, method;
    uint32_t checksum;
    uint64_t bytes, packed_bytes, header_at;
};

pumice_status zip_open(const unsigned char *data, size_t bytes, struct zip_reader *zip);

/* Only while there are members left. */
pumice_status zip_next(struct zip_reader *zip, struct zip_member *member);

/* Gives a member's bytes, which have passed its checksum. They lie in the archive, or else in
 * `*copy`, which the caller frees even after a failure. */
pumice_status zip_read(const struct zip_reader *zip, const struct zip_member *member,
                       const unsigned char **data, void **copy);
