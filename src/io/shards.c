#include "io/shards.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

#define INDEX_SUFFIX ".safetensors.index.json"
#define LONGEST_INDEX (100 * MIB)

struct shard {
    struct shard *next;
    struct safetensors file;
};

/* A checkpoint may have any name, so what ends in .json is an index only if it is not that. */
static bool is_index(const char *path)
{
    struct input_file input = {0};
    enum file_format format = FORMAT_SAFETENSORS;
    if (path_has_suffix(path, ".json") && input_open(path, &input) == PUMICE_OK)
        format_of_contents(&input, &format);
    input_close(&input);
    return format != FORMAT_SAFETENSORS;
}

bool path_is_sharded(const char *path)
{
    return path_is_folder(path) || is_index(path);
}

/* ---- Files ---- */

static void close_files(struct shards *shards)
{
    for (struct shard *shard; (shard = shards->opened); free(shard)) {
        shards->opened = shard->next;
        safetensors_close(&shard->file);
    }
}

static pumice_status open_file(struct shards *shards, const char *path, struct safetensors **file)
{
    for (struct shard *shard = shards->opened; shard; shard = shard->next)
        if (shard->file.input.path && strcmp(shard->file.input.path, path) == 0) {
            *file = &shard->file;
            return PUMICE_OK;
        }
    struct shard *shard = calloc(1, sizeof *shard);
    if (!shard)
        return OUT_OF_HOST_MEMORY();
    shard->next = shards->opened;
    shards->opened = shard;
    *file = &shard->file;
    TRY(input_open(path, &shard->file.input));
    return WITH_CONTEXT(safetensors_read(&shard->file), "%s", path);
}

/* NULL if there is no memory. */
static char *path_in_folder(const struct shards *shards, const char *name)
{
    const char *slash = !*shards->folder || path_has_suffix(shards->folder, "/") ? "" : "/";
    char *path;
    return asprintf(&path, "%s%s%s", shards->folder, slash, name) < 0 ? NULL : path;
}

static pumice_status open_in_folder(struct shards *shards, const char *name,
                                    struct safetensors **file)
{
    char *path = path_in_folder(shards, name);
    pumice_status status = path ? open_file(shards, path, file) : OUT_OF_HOST_MEMORY();
    free(path);
    return status;
}

/* ---- Indexes and folders ---- */

/* A downloaded index has no business with files outside its own folder. */
static pumice_status check_places(const struct json_members *places)
{
    if (!places->count)
        return BAD_FILE("it has no \"weight_map\", as the index of a sharded model does");
    for (size_t i = 0; i < places->count; i++) {
        const char *name = places->items[i].string;
        if (!name || *name == '/' || strstr(name, "../"))
            return BAD_FILE("it does not give \"%s\" a file in its own folder",
                            places->items[i].key);
    }
    return PUMICE_OK;
}

static pumice_status read_index(struct shards *shards, const char *path)
{
    struct file_contents index;
    struct json_members others = {0};
    TRY(file_load(path, LONGEST_INDEX, &index));
    pumice_status status = json_members_read((const char *)index.data, index.bytes, &others,
                                             "weight_map", &shards->places);
    json_members_free(&others);
    file_unload(&index);
    if (status != PUMICE_OK)
        return FAILURE(status, "%s is %s", path, pumice_last_error());
    return WITH_CONTEXT(check_places(&shards->places), "%s", path);
}

/* Adds the folder's files that end in `suffix` to a list. Hidden ones, such as the ._NAME that
 * macOS leaves, are passed over. */
static pumice_status list_folder(const char *path, const char *suffix, struct json_members *names)
{
    DIR *folder = opendir(path);
    if (!folder)
        return file_failure("read", path);
    pumice_status status = PUMICE_OK;
    for (const struct dirent *entry; status == PUMICE_OK && (entry = readdir(folder));)
        if (*entry->d_name != '.' && path_has_suffix(entry->d_name, suffix))
            status = json_members_add(names, entry->d_name, NULL);
    closedir(folder);
    json_members_sort(names);
    return status;
}

static pumice_status index_files(struct shards *shards, const struct json_members *files)
{
    if (!files->count)
        return BAD_FILE("%s is a folder without a .safetensors file", shards->path);
    for (size_t i = 0; i < files->count; i++) {
        struct safetensors *file;
        TRY(open_in_folder(shards, files->items[i].key, &file));
        for (size_t at = 0; at < file->tensors.count; at++)
            TRY(json_members_add(&shards->places, file->tensors.items[at].key,
                                 files->items[i].key));
        close_files(shards);
    }
    const struct json_member *twice = json_members_sort(&shards->places);
    if (twice)
        return BAD_FILE("%s has no index, and both %s and %s have a tensor \"%s\"; name one file",
                        shards->path, twice[0].string, twice[1].string, twice->key);
    return PUMICE_OK;
}

/* `files` is an empty list to work in. */
static pumice_status read_folder(struct shards *shards, struct json_members *files)
{
    TRY(list_folder(shards->path, INDEX_SUFFIX, files));
    if (files->count > 1)
        return BAD_FILE("%s has more than one index, such as %s and %s; name one of them",
                        shards->path, files->items[0].key, files->items[1].key);
    if (files->count == 0) {
        TRY(list_folder(shards->path, ".safetensors", files));
        return index_files(shards, files);
    }
    char *index = path_in_folder(shards, files->items[0].key);
    pumice_status status = index ? read_index(shards, index) : OUT_OF_HOST_MEMORY();
    free(index);
    return status;
}

pumice_status shards_open(const char *path, struct shards *shards)
{
    *shards = (struct shards){path};
    bool is_whole_folder = path_is_folder(path);
    if (!is_whole_folder && !is_index(path))
        return open_file(shards, path, &(struct safetensors *){NULL});
    const char *slash = strrchr(path, '/');
    shards->folder =
        is_whole_folder ? strdup(path) : strndup(path, slash ? (size_t)(slash + 1 - path) : 0);
    if (!shards->folder)
        return OUT_OF_HOST_MEMORY();
    struct json_members files = {0};
    pumice_status status = is_whole_folder ? read_folder(shards, &files) : read_index(shards, path);
    json_members_free(&files);
    return status;
}

void shards_close(struct shards *shards)
{
    close_files(shards);
    json_members_free(&shards->places);
    free(shards->folder);
    *shards = (struct shards){0};
}

/* ---- Tensors ---- */

const struct json_members *shards_names(const struct shards *shards)
{
    return shards->folder ? &shards->places : &shards->opened->file.tensors;
}

pumice_status shards_find(struct shards *shards, const char *name, struct safetensors **file)
{
    const struct json_member *found;
    TRY(WITH_CONTEXT(choose_tensor(shards_names(shards), name, &found), "%s", shards->path));
    if (shards->folder)
        return open_in_folder(shards, found->string, file);
    *file = &shards->opened->file;
    return PUMICE_OK;
}

pumice_status shards_check_unchanged(const struct shards *shards)
{
    for (const struct shard *shard = shards->opened; shard; shard = shard->next)
        TRY(WITH_CONTEXT(input_check_unchanged(&shard->file.input), "%s", shard->file.input.path));
    return PUMICE_OK;
}
