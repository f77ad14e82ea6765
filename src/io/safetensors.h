/* The header of a safetensors file with any number of tensors, being read or being made. */
#pragma once

#include "io/formats.h"

struct tensor_entry {
    const char *name;
    struct stored_type stored;
    int rank; /* from 1 to 3 */
    int64_t shape[3];
};

/* All zeros is an empty one. */
struct safetensors {
    struct json_t *tensors, *notes; /* the notes are the format's metadata */
    const unsigned char *data;
    int64_t bytes; /* of the tensors */
};

void safetensors_close(struct safetensors *file);

/* Reads the header in a file's bytes, and checks it against their number. */
pumice_status safetensors_open(const unsigned char *data, size_t bytes, struct safetensors *file);
bool safetensors_has(const struct safetensors *file, const char *name);

/* The name may be NULL if there is one tensor. */
pumice_status safetensors_find(const struct safetensors *file, const char *name,
                               struct tensor *tensor);

/* NULL if there is no such note. */
const char *safetensors_note(const struct safetensors *file, const char *key);

/* The tensors' bytes follow the header in the order that they were added. */
pumice_status safetensors_add(struct safetensors *file, const struct tensor_entry *entry);
pumice_status safetensors_add_note(struct safetensors *file, const char *key, const char *text);
pumice_status safetensors_write_header(const struct safetensors *file, FILE *out);

/* Such as "F16". */
const char *safetensors_type_name(struct stored_type stored);
