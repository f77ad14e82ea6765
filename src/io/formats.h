/* Telling the formats of tensor files apart, and what each provides. Messages name no file. */
#pragma once

#include <limits.h>

#include "io/json_members.h"
#include "io/tensor.h"

#define BAD_FILE(...) FAILURE(PUMICE_FILE_ERROR, __VA_ARGS__)

/* ---- Names and contents ---- */

enum file_format { FORMAT_UNKNOWN, FORMAT_NPY, FORMAT_ZIP, FORMAT_SAFETENSORS, FORMAT_FOREIGN };

/* A file is read as its first bytes say, and written as its name says. */
pumice_status format_of_contents(const struct input_file *file, enum file_format *format);
enum file_format format_of_name(const char *path);

/* Fails for a file that cannot be read, and says how to convert it if its kind is known. Otherwise
 * the message is "it is", and then `problem`. */
pumice_status refuse_format(const struct input_file *file, const char *problem);
pumice_status refuse_pytorch(void);

/* FILE or FILE:NAME. */
struct tensor_spec {
    char path[PATH_MAX];
    const char *name; /* NULL if none was given */
};

/* Paths and names may both hold colons. An input's path is the longest that exists. That of an
 * output, or of a missing input, ends with the first suffix that says a format. */
pumice_status split_spec(const char *text, bool is_input, struct tensor_spec *spec);

/* Finds a name among a file's, or lists them. With NULL there must be only one. */
pumice_status choose_tensor(const struct json_members *names, const char *name,
                            const struct json_member **found);

/* ---- Shapes and types ---- */

/* Sets `count` from the shape, and gives the bytes that the elements take. */
pumice_status tensor_measure(struct tensor *tensor, int64_t *bytes);

struct stored_type stored_type_of(pumice_type type);

/* The type that is stored so, or PUMICE_DEFAULT_TYPE. */
pumice_type type_stored_as(struct stored_type stored);

/* ---- NumPy ---- */

#define NPY_MAGIC "\x93NUMPY"
bool npy_has_type(pumice_type type);
pumice_status npy_parse(const unsigned char *data, size_t bytes, struct tensor *tensor);
void npy_write_header(FILE *out, const struct array_form *form);

/* The file's `data` must be set. The name may be NULL if there is only one array. */
pumice_status npz_parse(const struct input_file *file, const char *name, struct tensor *tensor);
