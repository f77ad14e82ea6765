/* Writing a user's files, so that nothing is lost. docs/formats.md has the rules.
 *
 * A path leads, through any symbolic links, either to a file or to a stream. A stream is a pipe, a
 * device, or whatever a descriptor such as /dev/stdout is open on. It is only ever added to. */
#pragma once

#include "base/file.h"

/* An output may replace a file that starts as its kind does, or whose name says its kind. */
struct file_kind {
    const char *name; /* for messages, such as "a trace" */
    const char *magic, *suffix;
};

/* Checks that the path can be written, which it is better to know before the work. With a NULL
 * `kind`, the caller judges what may be replaced. */
pumice_status new_file_check(const char *path, const struct file_kind *kind);

bool path_is_stream(const char *path);

/* Whether writing to the path would replace anything: it is a file, and not empty. */
bool path_has_contents(const char *path);

/* Fails because the path has contents that are not `what`, such as "a checkpoint". */
pumice_status refuse_to_replace(const char *path, const char *what);

/* A file that appears at its path whole, or not at all. */
struct new_file {
    FILE *stream;
    char *path;
    char *temporary; /* its name until then, where the file system has no nameless files */
    bool is_stream;
};

/* Makes the checks of new_file_check. A file that is replaced keeps its permissions. */
pumice_status new_file_open(const char *path, const struct file_kind *kind, struct new_file *file);

/* Closes the file and moves it into place. If any write failed, it is discarded instead. */
pumice_status new_file_commit(struct new_file *file);
void new_file_discard(struct new_file *file);

/* Removes a temporary folder, with all that is in it. */
void folder_remove(const char *path);

/* For a file that must be readable as it grows, such as a log. It makes the same checks. `flags` is
 * O_APPEND or O_TRUNC, and a stream is never truncated. */
pumice_status file_open_in_place(const char *path, const struct file_kind *kind, int flags,
                                 int *descriptor);
