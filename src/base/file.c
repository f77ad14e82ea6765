#include "base/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

static pumice_status cannot(const char *verb, const char *path)
{
    return FAILURE(PUMICE_FILE_ERROR, "cannot %s %s: %m", verb, path);
}

static pumice_status map_descriptor(int descriptor, const char *path, struct mapped_file *file)
{
    struct stat facts;
    if (fstat(descriptor, &facts) != 0)
        return cannot("read", path);
    if (!S_ISREG(facts.st_mode))
        return FAILURE(PUMICE_FILE_ERROR, "cannot read %s: it is %s", path,
                       S_ISDIR(facts.st_mode) ? "a folder" : "not a regular file");
    size_t bytes = (size_t)facts.st_size;
    const void *data = bytes ? mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (data == MAP_FAILED)
        return cannot("map", path);
    *file = (struct mapped_file){.data = data, .bytes = bytes};
    return PUMICE_OK;
}

pumice_status file_map(const char *path, struct mapped_file *file)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not block */
    if (descriptor < 0)
        return cannot("read", path);
    pumice_status status = map_descriptor(descriptor, path, file);
    close(descriptor);
    return status;
}

void file_unmap(struct mapped_file *file)
{
    if (file->bytes)
        munmap((void *)file->data, file->bytes);
    *file = (struct mapped_file){0};
}

bool file_read_text(const char *path, char *text, size_t size)
{
    FILE *stream = fopen(path, "re");
    if (!stream)
        return false;
    size_t length = fread(text, 1, size - 1, stream);
    text[length] = '\0';
    fclose(stream);
    return length > 0;
}

/* Opens a file with a new name in the folder of `file->path`. */
static FILE *open_temporary(struct new_file *file)
{
    const char *slash = strrchr(file->path, '/');
    int folder_length = slash ? (int)(slash + 1 - file->path) : 0;
    char *name;
    if (asprintf(&name, "%.*s.pumice-%d-%" PRIx64, folder_length, file->path, (int)gettid(),
                 clock_now()) < 0)
        return NULL;
    FILE *stream = fopen(name, "wxe");
    if (stream)
        file->temporary = name;
    else
        free(name);
    return stream;
}

pumice_status new_file_open(const char *path, struct new_file *file)
{
    struct stat old;
    bool exists = stat(path, &old) == 0, direct = exists && !S_ISREG(old.st_mode);
    struct new_file made = {.path = exists && !direct ? realpath(path, NULL) : strdup(path)};
    if (made.path)
        made.stream = direct ? fopen(path, "we") : open_temporary(&made);
    if (!made.stream) {
        pumice_status status = cannot("write", path);
        new_file_discard(&made);
        return status;
    }
    if (exists && !direct)
        fchmod(fileno(made.stream), old.st_mode & 0777);
    *file = made;
    return PUMICE_OK;
}

pumice_status new_file_commit(struct new_file *file)
{
    bool written = fflush(file->stream) == 0 && !ferror(file->stream);
    if (written && file->temporary)
        written = fsync(fileno(file->stream)) == 0 && rename(file->temporary, file->path) == 0;
    pumice_status status = written ? PUMICE_OK : cannot("write", file->path);
    if (written) {
        free(file->temporary);
        file->temporary = NULL;
    }
    new_file_discard(file);
    return status;
}

void new_file_discard(struct new_file *file)
{
    if (file->stream)
        fclose(file->stream);
    if (file->temporary)
        unlink(file->temporary);
    free(file->temporary);
    free(file->path);
    *file = (struct new_file){0};
}
