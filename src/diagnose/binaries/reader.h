/* What the readers of each format share.
 *
 * Files are read with pread, a table at a time. A mapping would count every page that the kernel
 * reads ahead against the process, and would kill it if the file shrank. */
#pragma once

#include <inttypes.h>
#include <string.h>

#include "base/util.h"
#include "diagnose/binaries/binary.h"

#define DAMAGED(...) FAILURE(PUMICE_FILE_ERROR, "damaged: " __VA_ARGS__)
#define TOO_LARGE(...) FAILURE(PUMICE_UNSUPPORTED, "over a limit: " __VA_ARGS__)

enum { LONGEST_TARGET = 63, MOST_TARGETS = 1024 };

/* A stretch of an open file. */
struct span {
    int descriptor;
    uint64_t start, bytes;
};

struct reader {
    struct region *region; /* for the result */
    struct region scratch;
    const char *path;
    struct read_options options;
    struct binary *binary;
    uint64_t unpacked; /* so far */

    /* Made in `scratch` when first needed, since a thread's stack may be small. */
    unsigned char *chunks;
    char *long_name;
};

pumice_status span_open(const char *path, struct span *span);

/* `what` names the part in the message, should it lie outside the span. */
pumice_status span_part(struct span span, uint64_t at, uint64_t bytes, const char *what,
                        struct span *part);
pumice_status span_read(struct span span, uint64_t at, void *data, size_t bytes, const char *what);
bool span_starts_with(struct span span, const char *magic);

/* Reads all of a span, with a NUL after it, unless it is longer than `most`. */
pumice_status span_load(struct region *region, struct span span, uint64_t most, const char *what,
                        char **data);

/* Calls `read_one`, which says how many bytes it took, for each of the bundles that lie one after
 * another in `span`, with zeros between them. */
typedef pumice_status read_bundle(struct reader *reader, struct span span, uint64_t *bytes);
pumice_status read_bundles(struct reader *reader, struct span span, read_bundle *read_one);

pumice_status add_target(struct reader *reader, const char *id, size_t length);

/* Adds the target, if it names one, of an id such as "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-". */
pumice_status add_offload_id(struct reader *reader, const char *id);

#define OFFLOAD_MAGIC "__CLANG_OFFLOAD_BUNDLE__"

read_bundle read_offload_bundle, read_offload_binary, read_fat_binary, read_pumice_bundle;
pumice_status read_elf(struct reader *reader, struct span span);
pumice_status read_kpack_archive(struct reader *reader, struct span span);
pumice_status read_kpack_reference(struct reader *reader, struct span section);

/* The chip in the name of a Tensile file, or NULL. */
const char *tensile_file_target(struct region *region, const char *name);

/* Integers in these formats are little-endian, like the host, and need not be aligned. */
static inline uint64_t load_integer(const void *data, size_t at, size_t bytes)
{
    uint64_t value = 0;
    memcpy(&value, (const char *)data + at, bytes);
    return value;
}
