#include "diagnose/binaries/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

pumice_status span_open(const char *path, struct span *span)
{
    struct stat facts;
    if (stat(path, &facts) != 0)
        return FAILURE(PUMICE_FILE_ERROR, "%m");
    if (!S_ISREG(facts.st_mode)) /* opening a device can do anything */
        return FAILURE(PUMICE_FILE_ERROR, "not a regular file");
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return FAILURE(PUMICE_FILE_ERROR, "%m");
    *span = (struct span){descriptor, 0, (uint64_t)facts.st_size};
    return PUMICE_OK;
}

pumice_status span_part(struct span span, uint64_t at, uint64_t bytes, const char *what,
                        struct span *part)
{
    if (at > span.bytes || bytes > span.bytes - at)
        return DAMAGED("%s is cut short: it needs %" PRIu64 " bytes at byte %" PRIu64
                       ", and the data ends at %" PRIu64,
                       what, bytes, span.start + at, span.start + span.bytes);
    *part = (struct span){span.descriptor, span.start + at, bytes};
    return PUMICE_OK;
}

pumice_status span_read(struct span span, uint64_t at, void *data, size_t bytes, const char *what)
{
    struct span part;
    TRY(span_part(span, at, bytes, what, &part));
    for (size_t done = 0; done < bytes;) {
        ssize_t got =
            pread(span.descriptor, (char *)data + done, bytes - done, (off_t)(part.start + done));
        if (got == 0)
            return FAILURE(PUMICE_FILE_ERROR, "the file ends before its stated size");
        if (got < 0 && errno != EINTR)
            return FAILURE(PUMICE_FILE_ERROR, "%m");
        done += (size_t)MAX(got, 0);
    }
    return PUMICE_OK;
}

bool span_starts_with(struct span span, const char *magic)
{
    char start[sizeof OFFLOAD_MAGIC];
    size_t bytes = strlen(magic);
    return span.bytes >= bytes &&
           pread(span.descriptor, start, bytes, (off_t)span.start) == (ssize_t)bytes &&
           memcmp(start, magic, bytes) == 0;
}

pumice_status span_load(struct region *region, struct span span, uint64_t most, const char *what,
                        char **data)
{
    if (span.bytes > most)
        return TOO_LARGE("%s has %" PRIu64 " bytes, and may have %" PRIu64, what, span.bytes, most);
    if (!(*data = region_allocate(region, span.bytes + 1)))
        return OUT_OF_HOST_MEMORY();
    return span_read(span, 0, *data, span.bytes, what);
}

/* Reading a hole would fill the page cache with its zeros. */
static uint64_t skip_hole(struct span span, uint64_t at)
{
    off_t data = lseek(span.descriptor, (off_t)(span.start + at), SEEK_DATA);
    if (data < 0)
        return errno == ENXIO ? span.bytes : at;
    return MAX((uint64_t)data - span.start, at);
}

/* Moves `*at` to the next byte that is not zero, or to the end. */
static pumice_status skip_padding(struct span span, uint64_t *at)
{
    static const char zeros[4 * KIB];
    char block[sizeof zeros];
    for (size_t most = 64; *at < span.bytes; most = MIN(most * 64, sizeof block)) {
        size_t bytes = MIN(most, span.bytes - *at);
        TRY(span_read(span, *at, block, bytes, "padding"));
        if (memcmp(block, zeros, bytes) != 0) {
            for (const char *byte = block; !*byte; byte++)
                ++*at;
            break;
        }
        *at += bytes;
        if (bytes == sizeof block)
            *at = skip_hole(span, *at);
    }
    return PUMICE_OK;
}

pumice_status read_bundles(struct reader *reader, struct span span, read_bundle *read_one)
{
    for (uint64_t at = 0, bytes = 0;; at += bytes) {
        TRY(skip_padding(span, &at));
        if (at >= span.bytes)
            return PUMICE_OK;
        TRY(read_one(reader, (struct span){span.descriptor, span.start + at, span.bytes - at},
                     &bytes));
        reader->binary->bundles++;
        if (reader->options.depth == DEPTH_FIRST && reader->binary->targets.count)
            return PUMICE_OK;
    }
}

pumice_status add_target(struct reader *reader, const char *id, size_t length)
{
    static const char letters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_:+-.";
    char name[LONGEST_TARGET + 1] = "";
    memcpy(name, id, MIN(length, LONGEST_TARGET));
    if (!length || strspn(name, letters) != length)
        return DAMAGED("a target's name is empty, too long, or not text");
    strings_add(reader->region, &reader->binary->targets, name);
    if (reader->binary->targets.count > MOST_TARGETS)
        return TOO_LARGE("it names more than %d targets", MOST_TARGETS);
    return PUMICE_OK;
}

/* The triple has had three fields and four, so the target is found by its own name. */
pumice_status add_offload_id(struct reader *reader, const char *id)
{
    const char *target = strstr(id, "-gfx");
    if (!target)
        target = strstr(id, "-sm_");
    if (!target && strstr(id, "spirv") && strstr(id, "amd"))
        target = "-amdgcnspirv";
    return target ? add_target(reader, target + 1, strlen(target + 1)) : PUMICE_OK;
}
