/* Reading files.
 *
 * The library reads by pread and maps nothing. Touching a mapped file that another process has
 * truncated raises SIGBUS, and a library may not install a handler for that. */
#pragma once

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#include "base/status.h"

/* The `errno` that stands for this thread's last failure with a file. It is kept apart, since the
 * clean-up after a failure may change `errno` itself. */
void file_note_errno(int number);
int file_noted_errno(void);

/* Fails with "cannot VERB PATH" and the reason in `errno`, which it notes. */
static inline pumice_status file_failure(const char *verb, const char *path)
{
    file_note_errno(errno);
    return FAILURE(PUMICE_FILE_ERROR, "cannot %s %s: %m", verb, path);
}

/* A regular file that is open for reading. Without a `path` it stands for bytes in memory, which
 * closing leaves alone. So one of all zeros may be closed too. */
struct input_file {
    char *path;
    int descriptor;
    int64_t bytes;
    struct timespec modified;
    const unsigned char *data; /* NULL, unless all of it is in memory, as by input_map */
};

pumice_status input_open(const char *path, struct input_file *file);
void input_close(struct input_file *file);

/* Reads bytes that lie within the size that the file had. The message does not name the file. */
pumice_status input_read(const struct input_file *file, int64_t at, void *data, int64_t bytes);

/* Sets `data`. Only for the command, which handles SIGBUS. */
pumice_status input_map(struct input_file *file);

/* Fails if the file has been written to since it was opened. The message does not name it. */
pumice_status input_check_unchanged(const struct input_file *file);

struct file_contents {
    unsigned char *data;
    size_t bytes;
};

/* Reads all of a regular file, unless it is longer than `most` bytes. */
pumice_status file_load(const char *path, int64_t most, struct file_contents *contents);
void file_unload(struct file_contents *contents);

/* Reads the start of a small file, such as one in /proc, as a string. */
bool file_read_text(const char *path, char *text, size_t size);

bool path_is_folder(const char *path);

/* Whether the path ends in `suffix`, in either case. */
bool path_has_suffix(const char *path, const char *suffix);
