/* safetensors files, with any number of tensors. Messages do not name the file. */
#pragma once

#include "io/formats.h"

/* A note is an entry of the format's metadata. Those about a tensor have its name, and then: */
#define QUANTIZATION_NOTE ".quantization"
#define COLUMNS_NOTE ".columns"
#define CHECKSUM_NOTE ".crc32"

#define SAFETENSORS_NOTES "__metadata__"

/* Such as "F16". */
const char *safetensors_type_name(struct stored_type stored);

/* A CRC-32, as its note has it. */
struct checksum_text {
    char text[9];
};

static inline struct checksum_text checksum_text(uint32_t checksum)
{
    struct checksum_text made;
    snprintf(made.text, sizeof made.text, "%08x", checksum);
    return made;
}

/* ---- Reading ---- */

/* It starts as zeros but for its `input`, which it owns. */
struct safetensors {
    struct input_file input;
    char *header;
    struct json_members tensors, notes;
    int64_t start; /* of the tensors' bytes */
};

/* Reads the header, and checks it against the file's size. */
pumice_status safetensors_read(struct safetensors *file);

/* Reads only the header, which is enough to know what a file was meant to hold. */
pumice_status safetensors_read_header(struct safetensors *file);

void safetensors_close(struct safetensors *file);

/* The note whose key is `name` and then `suffix`, or NULL. */
const char *safetensors_note(const struct safetensors *file, const char *name, const char *suffix);

/* Fills in what the header says of a tensor, and where in the file it starts. Here and below, the
 * name may be NULL if there is only one tensor. */
pumice_status safetensors_describe(const struct safetensors *file, const char *name,
                                   struct tensor *tensor, int64_t *at);

/* If the tensor has a checksum, this reads all of it and compares. */
pumice_status safetensors_verify(const struct safetensors *file, const char *name);

/* Describes a tensor, verifies it and maps it. The tensor takes over the file's `input`. */
pumice_status safetensors_take(struct safetensors *file, const char *name, struct tensor *tensor);

/* ---- Writing ---- */

/* All zeros is an empty one. */
struct safetensors_header {
    struct json_t *tensors, *notes;
    int64_t bytes; /* of the tensors */
};

/* The tensors' bytes follow the header in the order that they were added. */
pumice_status header_add_tensor(struct safetensors_header *header, const char *name,
                                const struct array_form *form);
pumice_status header_add_note(struct safetensors_header *header, const char *name,
                              const char *suffix, const char *text);
pumice_status header_add_checksum(struct safetensors_header *header, const char *name,
                                  uint32_t checksum);
pumice_status header_write(const struct safetensors_header *header, FILE *out);
void header_free(struct safetensors_header *header);
