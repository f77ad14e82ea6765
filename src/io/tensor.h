/* Tensors in files: NumPy's .npy, and safetensors. */
#pragma once

#include "base/file.h"
#include "pumice/detail/type_table.h"

enum { MOST_DIMENSIONS = 64 }; /* as in NumPy */

/* An element as a file stores it. Files also hold integers that Pumice has no type for, so it is
 * described as DLPack would. */
struct stored_type {
    enum dlpack_code kind;
    int bytes;
};

struct tensor {
    struct stored_type stored;
    bool big_endian, fortran_order;
    int rank;
    int64_t shape[MOST_DIMENSIONS], count;
    const void *data; /* in the file's mapping, or in `converted` */
    struct mapped_file file;
    void *converted;
};

/* Maps FILE.npy or FILE.safetensors[:NAME], and checks its header against its size. The name may
 * be left out if the file has one tensor. A tensor of all zeros may be closed too. */
pumice_status tensor_open(const char *spec, struct tensor *tensor);
void tensor_close(struct tensor *tensor);

/* Reads a file's bytes, of either format. `name` may be NULL. */
pumice_status tensor_parse(const unsigned char *data, size_t bytes, const char *name,
                           struct tensor *tensor);

bool tensor_holds_integers(const struct tensor *tensor);
bool tensor_holds_bytes(const struct tensor *tensor);
bool tensor_holds_int8(const struct tensor *tensor);

/* The type that holds the tensor's values: its own, or for integers i32 or i64. */
pumice_type tensor_type(const struct tensor *tensor);

/* Makes `data` an aligned, row-major array of `type`. It is copied only if it is not one already.
 * Integers become any type, real numbers any but an integer, and complex ones only complex. A value
 * that is past the range of an integer type or an fp8 format is refused. */
pumice_status tensor_convert(struct tensor *tensor, pumice_type type);

/* Such as "(3, 5)". */
struct shape_text {
    char text[256];
};
struct shape_text tensor_shape_text(const struct tensor *tensor);

/* Checks that a tensor of `type` can be saved as `spec`, which it is better to know before the
 * work. A safetensors file that holds other tensors is refused, for they would be lost. */
pumice_status tensor_check_destination(const char *spec, pumice_type type);

/* The elements in a shape that is known to fit in memory. */
int64_t shape_count(int rank, const int64_t *shape);

/* Saves a row-major tensor of two or three dimensions, by rename. */
pumice_status tensor_save(const char *spec, pumice_type type, int rank, const int64_t *shape,
                          const void *data);
