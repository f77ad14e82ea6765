/* What each file format provides. Parsers fill in all of a tensor but its file. */
#pragma once

#include "io/tensor.h"

#define BAD_FILE(...) FAILURE(PUMICE_FILE_ERROR, __VA_ARGS__)

/* Sets `count` from the shape, and gives the bytes that the elements take. */
pumice_status tensor_measure(struct tensor *tensor, int64_t *bytes);

struct stored_type stored_type_of(pumice_type type);

/* The type that is stored so, or PUMICE_DEFAULT_TYPE. */
pumice_type type_stored_as(struct stored_type stored);

#define NPY_MAGIC "\x93NUMPY"
bool npy_has_type(pumice_type type);
pumice_status npy_parse(const unsigned char *data, size_t bytes, struct tensor *tensor);
void npy_write_header(FILE *out, pumice_type type, int rank, const int64_t *shape);

bool safetensors_recognise(const unsigned char *data, size_t bytes);
pumice_status safetensors_parse(const unsigned char *data, size_t bytes, const char *name,
                                struct tensor *tensor);

/* Whether the bytes are a safetensors file with a tensor that is not called `name`. */
bool safetensors_holds_others(const unsigned char *data, size_t bytes, const char *name);
