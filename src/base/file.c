#include "base/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"

static _Thread_local int last_errno;

void file_note_errno(int number)
{
    last_errno = number;
}

int file_noted_errno(void)
{
    return last_errno;
}

static pumice_status describe_input(const char *path, struct input_file *file)
{
    struct stat facts;
    if (fstat(file->descriptor, &facts) != 0)
        return file_failure("read", path);
    if (!S_ISREG(facts.st_mode))
        return FAILURE(PUMICE_FILE_ERROR, "cannot read %s: it is %s", path,
                       S_ISDIR(facts.st_mode) ? "a folder" : "not a regular file");
    file->bytes = facts.st_size;
    file->modified = facts.st_mtim;
    file->path = strdup(path);
    return file->path ? PUMICE_OK : OUT_OF_HOST_MEMORY();
}

pumice_status input_open(const char *path, struct input_file *file)
{
    int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK; /* a pipe must not block */
    struct input_file opened = {.descriptor = open(path, flags)};
    if (opened.descriptor < 0)
        return file_failure("read", path);
    pumice_status status = describe_input(path, &opened);
    if (status == PUMICE_OK)
        *file = opened;
    else
        close(opened.descriptor);
    return status;
}

void input_close(struct input_file *file)
{
    if (!file->path)
        return;
    if (file->data && file->bytes)
        munmap((void *)file->data, (size_t)file->bytes);
    close(file->descriptor);
    free(file->path);
    *file = (struct input_file){0};
}

pumice_status input_read(const struct input_file *file, int64_t at, void *data, int64_t bytes)
{
    if (!file->path) {
        memcpy(data, file->data + at, (size_t)bytes);
        return PUMICE_OK;
    }
    for (int64_t done = 0; done < bytes;) {
        ssize_t got =
            pread(file->descriptor, (char *)data + done, (size_t)(bytes - done), at + done);
        if (got == 0)
            return FAILURE(PUMICE_FILE_ERROR, "it was truncated while in use");
        if (got < 0 && errno != EINTR)
            return file_failure("read", "it");
        done += MAX(got, 0);
    }
    return PUMICE_OK;
}

pumice_status input_map(struct input_file *file)
{
    if (file->data)
        return PUMICE_OK;
    const void *data =
        file->bytes ? mmap(NULL, (size_t)file->bytes, PROT_READ, MAP_PRIVATE, file->descriptor, 0)
                    : "";
    if (data == MAP_FAILED)
        return file_failure("map", "it");
    file->data = data;
    return PUMICE_OK;
}

pumice_status input_check_unchanged(const struct input_file *file)
{
    struct stat now;
    if (!file->path)
        return PUMICE_OK;
    if (fstat(file->descriptor, &now) != 0)
        return file_failure("read", "it");
    if (now.st_size == file->bytes && now.st_mtim.tv_sec == file->modified.tv_sec &&
        now.st_mtim.tv_nsec == file->modified.tv_nsec)
        return PUMICE_OK;
    return FAILURE(PUMICE_FILE_ERROR, "it was %s while in use",
                   now.st_size < file->bytes ? "truncated" : "changed");
}

static pumice_status read_all(const struct input_file *file, int64_t most,
                              struct file_contents *contents)
{
    if (file->bytes > most)
        return FAILURE(PUMICE_FILE_ERROR, "it is over %" PRId64 " MiB", most / MIB);
    *contents = (struct file_contents){malloc((size_t)file->bytes + 1), (size_t)file->bytes};
    pumice_status status =
        contents->data ? input_read(file, 0, contents->data, file->bytes) : OUT_OF_HOST_MEMORY();
    if (status != PUMICE_OK)
        file_unload(contents);
    return status;
}

pumice_status file_load(const char *path, int64_t most, struct file_contents *contents)
{
    struct input_file file;
    TRY(input_open(path, &file));
    pumice_status status = WITH_CONTEXT(read_all(&file, most, contents), "%s", path);
    input_close(&file);
    return status;
}

void file_unload(struct file_contents *contents)
{
    free(contents->data);
    *contents = (struct file_contents){0};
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

bool path_is_folder(const char *path)
{
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool path_has_suffix(const char *path, const char *suffix)
{
    size_t length = strlen(path), end = strlen(suffix);
    return length >= end && strcasecmp(path + length - end, suffix) == 0;
}
