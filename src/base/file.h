/* Reading whole files by mapping, and writing them by rename. */
#pragma once

#include <stdio.h>

#include "base/status.h"

struct mapped_file {
    const unsigned char *data;
    size_t bytes;
};

/* Maps a regular file for reading. */
pumice_status file_map(const char *path, struct mapped_file *file);
void file_unmap(struct mapped_file *file);

/* Reads the start of a small file, such as one in /proc, as a string. */
bool file_read_text(const char *path, char *text, size_t size);

/* A file that appears at its path whole, or not at all. */
struct new_file {
    FILE *stream;
    char *path, *temporary;
};

/* A symbolic link is followed, and a file that is replaced keeps its permissions. A path that is
 * no regular file, such as a pipe, is written directly. */
pumice_status new_file_open(const char *path, struct new_file *file);

/* Closes the file and moves it into place. If any write failed, it is discarded instead. */
pumice_status new_file_commit(struct new_file *file);
void new_file_discard(struct new_file *file);
