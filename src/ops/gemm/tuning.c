#include "ops/gemm/tuning.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/new_file.h"
#include "base/settings.h"
#include "base/text.h"
#include "base/util.h"

#define MAGIC "pumice-gemm-tuning "
#define HEADER MAGIC "1\n"
#define FOOTER "end %08lx\n"

/* Raise it when the kernels change so much that older timings say nothing of them. */
#define KERNELS_REVISION "1"

enum { FOOTER_BYTES = 13, LARGEST_FILE = 16 << 20, DEVICE_TEXT_BYTES = 400 };

/* ---- The format ---- */

struct line {
    const char *device, *revision, *shape, *choice;
};

struct contents {
    char *text; /* to free; the lines point into it */
    struct line *lines;
    int count;
    bool damaged;
};

/* Tabs and line ends separate the fields, so a name has none. */
static void device_text(const pumice_device *device, char text[DEVICE_TEXT_BYTES])
{
    const struct chip *chip = device->chip;
    snprintf(text, DEVICE_TEXT_BYTES, "%.*s, %s, %s, %d units", (int)strcspn(device->name, ":"),
             device->name, chip->product, chip->target,
             chip->compute_units / (chip->counts_wgps ? 2 : 1)); /* as the driver counts them */
    for (char *at = text; (at = strpbrk(at, "\t\n"));)
        *at = ' ';
}

static unsigned long checksum(const char *text, size_t bytes)
{
    return crc32(0, (const unsigned char *)text, (unsigned)bytes);
}

static bool split_lines(char *rest, struct contents *contents)
{
    while (*rest) {
        char *fields = strsep(&rest, "\n");
        struct line *line = &contents->lines[contents->count++];
        line->device = strsep(&fields, "\t");
        line->revision = strsep(&fields, "\t");
        line->shape = strsep(&fields, "\t");
        line->choice = fields;
        if (!fields || !rest || strlen(fields) >= CHOICE_TEXT_BYTES)
            return false;
    }
    return true;
}

static pumice_status parse(const char *path, const char *data, size_t bytes,
                           struct contents *contents)
{
    if (memcmp(data, HEADER, MIN(bytes, strlen(MAGIC))) != 0)
        return FAILURE(PUMICE_FILE_ERROR, "%s is not a tuning file", path);
    if (memcmp(data, HEADER, MIN(bytes, strlen(HEADER))) != 0)
        return FAILURE(PUMICE_UNSUPPORTED, "%s is in a format that Pumice %s does not know", path,
                       PUMICE_VERSION);
    size_t body = bytes - MIN(bytes, FOOTER_BYTES), lines = 1;
    for (size_t i = 0; i < body; i++)
        lines += data[i] == '\n';
    contents->text = strndup(data, body);
    contents->lines = calloc(lines, sizeof *contents->lines);
    if (!contents->text || !contents->lines)
        return OUT_OF_HOST_MEMORY();
    char footer[32];
    snprintf(footer, sizeof footer, FOOTER, checksum(contents->text, strlen(contents->text)));
    contents->damaged = strlen(contents->text) < strlen(HEADER) ||
                        memcmp(data + body, footer, FOOTER_BYTES) != 0 ||
                        !split_lines(contents->text + strlen(HEADER), contents);
    if (!contents->damaged)
        return PUMICE_OK;
    contents->count = 0;
    return FAILURE(PUMICE_FILE_ERROR, "%s is damaged", path);
}

static pumice_status read_contents(const char *path, struct contents *contents)
{
    struct file_contents file;
    TRY(file_load(path, LARGEST_FILE, &file));
    pumice_status status =
        file.bytes ? parse(path, (const char *)file.data, file.bytes, contents) : PUMICE_OK;
    file_unload(&file);
    return status;
}

static void free_contents(struct contents *contents)
{
    free(contents->text);
    free(contents->lines);
}

static bool is_absent(const char *path)
{
    return access(path, F_OK) != 0 && (errno == ENOENT || errno == ENOTDIR);
}

bool tuning_path(char path[PATH_MAX])
{
    const char *named = setting_text("PUMICE_GEMM_TUNING");
    const char *cache = setting_text("XDG_CACHE_HOME"), *home = setting_text("HOME");
    if (named)
        return strcmp(named, "none") != 0 && snprintf(path, PATH_MAX, "%s", named) < PATH_MAX;
    return (cache || home) && snprintf(path, PATH_MAX, "%s%s/pumice/gemm-tuning",
                                       cache ? cache : home, cache ? "" : "/.cache") < PATH_MAX;
}

/* ---- Using it ---- */

struct tuning {
    struct tuning *next;
    const pumice_device *device;
    struct tuned *entries; /* in the order of shape_compare */
    size_t count;
    atomic_flag complained;
};

static int by_shape(const void *left, const void *right)
{
    return shape_compare(left, right);
}

/* A program that also computes on the CPU is not told that a GPU's file has nothing for that. */
static pumice_status take_entries(const char *path, const struct contents *contents,
                                  struct tuning *tuning)
{
    char device[DEVICE_TEXT_BYTES];
    device_text(tuning->device, device);
    tuning->entries = calloc((size_t)contents->count + 1, sizeof *tuning->entries);
    if (!tuning->entries)
        return OUT_OF_HOST_MEMORY();
    int stale = 0, foreign = 0;
    for (int i = 0; i < contents->count; i++) {
        const struct line *line = &contents->lines[i];
        struct tuned *entry = &tuning->entries[tuning->count];
        if (strcmp(line->device, device) != 0)
            foreign += device_is_gpu(tuning->device) || strncmp(line->device, "cpu,", 4) == 0;
        else if (strcmp(line->revision, KERNELS_REVISION) != 0 ||
                 shape_read(line->shape, &entry->shape) != PUMICE_OK)
            stale++;
        else
            snprintf(tuning->entries[tuning->count++].choice, CHOICE_TEXT_BYTES, "%s",
                     line->choice);
    }
    qsort(tuning->entries, tuning->count, sizeof *tuning->entries, by_shape);
    if (stale)
        return FAILURE(PUMICE_UNSUPPORTED, "%s has %d stale lines, from other kernels than these",
                       path, stale);
    if (foreign && !tuning->count)
        return FAILURE(PUMICE_UNSUPPORTED, "%s was made for other devices than \"%s\"", path,
                       device);
    return PUMICE_OK;
}

static pumice_status load(struct tuning *tuning)
{
    char path[PATH_MAX];
    if (!tuning_path(path) || (access(path, F_OK) != 0 && !setting_text("PUMICE_GEMM_TUNING")))
        return PUMICE_OK;
    struct contents contents = {0};
    pumice_status status = read_contents(path, &contents);
    if (status == PUMICE_OK)
        status = take_entries(path, &contents, tuning);
    free_contents(&contents);
    return status;
}

void tuning_complain(struct tuning *tuning, const char *why)
{
    if (!atomic_flag_test_and_set(&tuning->complained))
        fprintf(stderr,
                "pumice: warning: GEMM tuning for %s: %s; the default choices stand in, "
                "until `pumice tune gemm` is run again\n",
                tuning->device->name, why);
}

/* The list takes no lock, which a fork() could leave held. Of threads that load at once, one wins.
 */
struct tuning *tuning_for(const pumice_device *device)
{
    static _Atomic(struct tuning *) loaded;
    for (;;) {
        struct tuning *first = loaded, *tuning = first;
        while (tuning && tuning->device != device)
            tuning = tuning->next;
        if (tuning || !(tuning = malloc(sizeof *tuning)))
            return tuning;
        *tuning = (struct tuning){first, device, .complained = ATOMIC_FLAG_INIT};
        pumice_status status = load(tuning);
        if (atomic_compare_exchange_strong(&loaded, &first, tuning)) {
            if (status != PUMICE_OK)
                tuning_complain(tuning, pumice_last_error());
            return tuning;
        }
        free(tuning->entries);
        free(tuning);
    }
}

bool tuning_has_within(const struct tuning *tuning, int64_t side)
{
    for (size_t i = 0; i < tuning->count; i++) {
        const struct gemm_shape *shape = &tuning->entries[i].shape;
        if (shape->m <= side && shape->n <= side && shape->k <= side)
            return true;
    }
    return false;
}

const char *tuning_find(const struct tuning *tuning, const struct gemm_shape *shape)
{
    const struct tuned *entry =
        tuning->count ? bsearch(shape, tuning->entries, tuning->count, sizeof *entry, by_shape)
                      : NULL;
    return entry ? entry->choice : NULL;
}

/* ---- Adding to it ---- */

/* The device's stale lines go too. Other devices' stay, as another version may be using them. */
static bool is_replaced(const struct line *line, const char *device, const struct tuned *entries,
                        int count)
{
    struct gemm_shape shape = {0};
    if (strcmp(line->device, device) != 0)
        return false;
    if (strcmp(line->revision, KERNELS_REVISION) != 0 ||
        shape_read(line->shape, &shape) != PUMICE_OK)
        return true;
    for (int i = 0; i < count; i++)
        if (shape_compare(&shape, &entries[i].shape) == 0)
            return true;
    return false;
}

static void write_lines(FILE *out, const struct contents *old, const char *device,
                        const struct tuned *entries, int count)
{
    fputs(HEADER, out);
    for (int i = 0; i < old->count; i++) {
        const struct line *line = &old->lines[i];
        if (!is_replaced(line, device, entries, count))
            fprintf(out, "%s\t%s\t%s\t%s\n", line->device, line->revision, line->shape,
                    line->choice);
    }
    for (int i = 0; i < count; i++) {
        char shape[SHAPE_TEXT_BYTES];
        shape_write(&entries[i].shape, shape);
        fprintf(out, "%s\t" KERNELS_REVISION "\t%s\t%s\n", device, shape, entries[i].choice);
    }
}

static pumice_status write_file(const char *path, const char *text, size_t bytes)
{
    if (bytes + FOOTER_BYTES > LARGEST_FILE)
        return FAILURE(PUMICE_FILE_ERROR, "%s would pass its limit of 16 MiB", path);
    struct new_file file;
    TRY(new_file_open(path, NULL, &file));
    fprintf(file.stream, "%s" FOOTER, text, checksum(text, bytes));
    return new_file_commit(&file);
}

static pumice_status set_aside(const char *path)
{
    char aside[PATH_MAX + 16];
    snprintf(aside, sizeof aside, "%s.damaged", path);
    if (rename(path, aside) != 0)
        return FAILURE(PUMICE_FILE_ERROR, "%s is damaged, and cannot be moved: %m", path);
    fprintf(stderr, "pumice: warning: %s was damaged, and is now %s\n", path, aside);
    return PUMICE_OK;
}

static pumice_status merge_locked(const char *path, struct contents *old, const char *device,
                                  const struct tuned *entries, int count)
{
    TRY(new_file_check(path, NULL));
    pumice_status status = is_absent(path) ? PUMICE_OK : read_contents(path, old);
    TRY(old->damaged ? set_aside(path) : status);
    if (!count)
        return PUMICE_OK;
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&text, &bytes);
    if (!out)
        return OUT_OF_HOST_MEMORY();
    write_lines(out, old, device, entries, count);
    status = fclose(out) == 0 ? write_file(path, text, bytes) : OUT_OF_HOST_MEMORY();
    free(text);
    return status;
}

/* The file is replaced by renaming, so the lock is on another that stays. It lies beside the real
 * file, whatever links lead there. */
static pumice_status lock_file(const char *path, int *descriptor)
{
    char name[PATH_MAX + 16];
    if (!realpath(path, name))
        snprintf(name, sizeof name, "%s", path);
    text_append(name, sizeof name, ".lock");
    for (char *slash = name; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(name, 0777);
    }
    *descriptor = open(name, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*descriptor >= 0 && TEMP_FAILURE_RETRY(flock(*descriptor, LOCK_EX)) == 0)
        return PUMICE_OK;
    return FAILURE(PUMICE_FILE_ERROR, "cannot lock %s: %m", name);
}

pumice_status tuning_merge(const char *path, const pumice_device *device,
                           const struct tuned *entries, int count)
{
    if (path_is_stream(path))
        return FAILURE(PUMICE_FILE_ERROR,
                       "cannot write %s: a tuning file is read back, and so cannot be a stream",
                       path);
    char name[DEVICE_TEXT_BYTES];
    device_text(device, name);
    struct contents old = {0};
    int lock;
    pumice_status status = lock_file(path, &lock);
    if (status == PUMICE_OK)
        status = merge_locked(path, &old, name, entries, count);
    free_contents(&old);
    if (lock >= 0)
        close(lock);
    return status;
}
