#include "base/new_file.h"

#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/interruption.h"
#include "base/util.h"

enum { MOST_LINKS = 40 /* as in the kernel */, LONGEST_MAGIC = 64 };

/* ---- Where a path leads ---- */

struct destination {
    char folder[PATH_MAX]; /* absolute and without links, so a later chdir makes no difference */
    char path[PATH_MAX + NAME_MAX + 1];
    bool exists, is_stream;
    struct stat facts;
    int descriptor; /* of ours that is open on the stream, or -1 */
};

/* Resolves all of `path` but its last name. */
static bool resolve_folder(const char *path, struct destination *to)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    char *folder = slash ? strndup(path, (size_t)(name - path)) : strdup(".");
    bool found = folder && realpath(folder, to->folder);
    free(folder);
    if (found && strlen(name) > NAME_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    if (found)
        snprintf(to->path, sizeof to->path, "%s/%.*s", to->folder[1] ? to->folder : "", NAME_MAX,
                 name);
    return found;
}

static bool is_in_proc(const struct destination *to)
{
    struct statfs system;
    return statfs(to->folder, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

/* Unlike realpath, this follows a link to a file that does not exist yet. It stops at a link in
 * /proc, where /dev/stdout leads, since that stands for a descriptor and not for a name. */
static bool follow_links(const char *path, struct destination *to)
{
    if (!resolve_folder(path, to))
        return false;
    for (int links = 0; links < MOST_LINKS; links++) {
        char text[PATH_MAX], *next;
        ssize_t length = readlink(to->path, text, sizeof text - 1);
        to->is_stream = length > 0 && is_in_proc(to);
        if (length <= 0 || to->is_stream)
            return true;
        text[length] = '\0';
        if (asprintf(&next, "%s/%s", *text == '/' ? "" : to->folder, text) < 0)
            return false;
        bool found = resolve_folder(next, to);
        free(next);
        if (!found)
            return false;
    }
    errno = ELOOP;
    return false;
}

static bool is_open_on(int descriptor, const struct stat *file)
{
    struct stat facts;
    return descriptor >= 0 && fstat(descriptor, &facts) == 0 && facts.st_dev == file->st_dev &&
           facts.st_ino == file->st_ino;
}

/* A job's log is a stream by any name, if standard output or error is redirected to it. */
static bool find_destination(const char *path, struct destination *to)
{
    to->descriptor = -1;
    if (!follow_links(path, to))
        return false;
    to->exists = stat(path, &to->facts) == 0;
    if (!to->exists)
        return errno == ENOENT && *path;
    int named = to->is_stream ? (int)strtol(strrchr(to->path, '/') + 1, NULL, 10) : -1;
    const int candidates[] = {named, STDOUT_FILENO, STDERR_FILENO};
    for (int i = 0; i < COUNT_OF(candidates) && to->descriptor < 0; i++)
        if (is_open_on(candidates[i], &to->facts))
            to->descriptor = candidates[i];
    to->is_stream |=
        to->descriptor >= 0 || !(S_ISREG(to->facts.st_mode) || S_ISDIR(to->facts.st_mode));
    return true;
}

static bool has_contents(const struct destination *to)
{
    return to->exists && !to->is_stream && to->facts.st_size > 0;
}

bool path_is_stream(const char *path)
{
    struct destination to;
    return find_destination(path, &to) && to.is_stream;
}

bool path_has_contents(const char *path)
{
    struct destination to;
    return find_destination(path, &to) && has_contents(&to);
}

/* ---- What may be written ---- */

pumice_status refuse_to_replace(const char *path, const char *what)
{
    file_note_errno(EEXIST);
    return FAILURE(
        PUMICE_FILE_ERROR,
        "%s exists and is not %s, so it is left alone; choose another name, or remove it", path,
        what);
}

static bool is_of_kind(const char *path, const struct file_kind *kind)
{
    char start[LONGEST_MAGIC];
    return path_has_suffix(path, kind->suffix) ||
           (file_read_text(path, start, sizeof start) &&
            strncmp(start, kind->magic, strlen(kind->magic)) == 0);
}

/* A rename would replace a write-protected file, and root could write to one. Both are refused. */
static pumice_status check_destination(const char *path, const struct file_kind *kind,
                                       struct destination *to)
{
    if (!find_destination(path, to))
        return file_failure("write", path);
    if (to->is_stream || !to->exists)
        return PUMICE_OK;
    if (S_ISDIR(to->facts.st_mode)) {
        errno = EISDIR;
        return file_failure("write", path);
    }
    if (!(to->facts.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH))) {
        file_note_errno(EACCES);
        return FAILURE(PUMICE_FILE_ERROR, "cannot write %s: it is write-protected", path);
    }
    if (access(path, W_OK) != 0)
        return file_failure("write", path);
    if (kind && has_contents(to) && !is_of_kind(path, kind))
        return refuse_to_replace(path, kind->name);
    return PUMICE_OK;
}

pumice_status new_file_check(const char *path, const struct file_kind *kind)
{
    struct destination to;
    TRY(check_destination(path, kind, &to));
    if (!to.is_stream && access(to.folder, W_OK) != 0)
        return file_failure("write", path);
    return PUMICE_OK;
}

/* ---- Opening ---- */

/* A copy of our own descriptor shares its position, so the two do not write over each other. */
static int open_stream(const struct destination *to)
{
    return to->descriptor >= 0 ? fcntl(to->descriptor, F_DUPFD_CLOEXEC, 0)
                               : open(to->path, O_WRONLY | O_APPEND | O_CLOEXEC);
}

pumice_status file_open_in_place(const char *path, const struct file_kind *kind, int flags,
                                 int *descriptor)
{
    struct destination to;
    TRY(check_destination(path, kind, &to));
    int opened =
        to.is_stream ? open_stream(&to) : open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666);
    if (opened < 0)
        return file_failure("write", path);
    *descriptor = opened;
    return PUMICE_OK;
}

/* Chooses a name in the folder of `file->path`. */
static bool name_temporary(struct new_file *file)
{
    static atomic_int count;
    int folder_length = (int)(strrchr(file->path, '/') - file->path);
    char *name;
    if (asprintf(&name, "%.*s/.pumice-%d-%d-%" PRIx64, folder_length, file->path, (int)getpid(),
                 count++, clock_now()) < 0)
        return false;
    interruption_list_file(name);
    file->temporary = name;
    return true;
}

/* A file without a name vanishes however the process ends. It takes /proc to give it one later, and
 * some file systems, such as NFS, have no such files. */
static int open_draft(const char *folder, struct new_file *file)
{
    int descriptor = access("/proc/self/fd", F_OK) == 0
                         ? open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666)
                         : -1;
    if (descriptor < 0 && name_temporary(file))
        descriptor = open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return descriptor;
}

pumice_status new_file_open(const char *path, const struct file_kind *kind, struct new_file *file)
{
    struct destination to;
    TRY(check_destination(path, kind, &to));
    struct new_file made = {.path = strdup(to.is_stream ? path : to.path),
                            .is_stream = to.is_stream};
    if (!made.path)
        return OUT_OF_HOST_MEMORY();
    int descriptor = to.is_stream ? open_stream(&to) : open_draft(to.folder, &made);
    if (descriptor < 0 || !(made.stream = fdopen(descriptor, "w"))) {
        pumice_status status = file_failure("write", path);
        if (descriptor >= 0)
            close(descriptor);
        new_file_discard(&made);
        return status;
    }
    if (to.exists && !to.is_stream)
        fchmod(descriptor, to.facts.st_mode & 0777);
    *file = made;
    return PUMICE_OK;
}

/* ---- Closing ---- */

static void forget_temporary(struct new_file *file)
{
    if (file->temporary)
        interruption_unlist_file(file->temporary);
    free(file->temporary);
    file->temporary = NULL;
}

/* A link cannot replace a file, so a nameless one has a temporary name for a moment. */
static bool move_into_place(struct new_file *file)
{
    char nameless[32];
    snprintf(nameless, sizeof nameless, "/proc/self/fd/%d", fileno(file->stream));
    if (fsync(fileno(file->stream)) != 0)
        return false;
    if (!file->temporary &&
        (!name_temporary(file) ||
         linkat(AT_FDCWD, nameless, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) != 0))
        return false;
    if (rename(file->temporary, file->path) != 0)
        return false;
    forget_temporary(file);
    return true;
}

pumice_status new_file_commit(struct new_file *file)
{
    bool written = fflush(file->stream) == 0 && !ferror(file->stream) &&
                   (file->is_stream || move_into_place(file));
    pumice_status status = written ? PUMICE_OK : file_failure("write", file->path);
    new_file_discard(file);
    return status;
}

void new_file_discard(struct new_file *file)
{
    if (file->stream)
        fclose(file->stream);
    if (file->temporary)
        unlink(file->temporary);
    forget_temporary(file);
    free(file->path);
    *file = (struct new_file){0};
}

static int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *place)
{
    (void)facts, (void)type, (void)place;
    return remove(path);
}

void folder_remove(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}
