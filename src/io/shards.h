/* The tensors of a model in safetensors, which may be spread over many files.
 *
 * The path is that of one file, of an index (Hugging Face's model.safetensors.index.json), or of a
 * folder. A folder stands for its index, or failing that for all its .safetensors files. Messages
 * name the file that they are about. */
#pragma once

#include "io/safetensors.h"

/* One of all zeros may be closed too. */
struct shards {
    const char *path;           /* the caller's */
    char *folder;               /* NULL if there is only the one file */
    struct json_members places; /* each tensor's file, by its name in the folder */
    struct shard *opened;
};

/* Whether the path is that of a folder or an index. */
bool path_is_sharded(const char *path);

/* It is to be closed even after a failure. */
pumice_status shards_open(const char *path, struct shards *shards);
void shards_close(struct shards *shards);

/* The tensors' names are this list's keys. */
const struct json_members *shards_names(const struct shards *shards);

/* Gives the file that has the tensor, and opens it if need be. A wrong name lists the others. */
pumice_status shards_find(struct shards *shards, const char *name, struct safetensors **file);

/* Fails if a file has been written to since it was opened. */
pumice_status shards_check_unchanged(const struct shards *shards);
