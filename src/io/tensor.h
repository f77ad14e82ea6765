/* Tensors in files: NumPy's .npy and .npz, and safetensors. */
#pragma once

#include "base/file.h"
#include "pumice/detail/type_table.h"
#include "pumice/embed.h"

enum { MOST_DIMENSIONS = 64 /* as in NumPy */, F16_LARGEST = 65504 };

/* An element as a file stores it. Files also hold integers that Pumice has no type for, so it is
 * described as DLPack would. */
struct stored_type {
    enum dlpack_code kind;
    int bytes;
};

/* The finite values that a conversion has made infinite. */
struct overflows {
    int64_t count;
    double first;
};

struct tensor {
    struct stored_type stored;
    bool big_endian, fortran_order;
    int rank;
    int64_t shape[MOST_DIMENSIONS], count;
    pumice_quantization quantization; /* if the file says that it is a quantized table */
    int64_t columns;                  /* of that table; 0 if the file does not say */
    const void *data;                 /* in the file's mapping, or in `copy` */
    struct input_file file;
    void *copy;
    struct overflows overflows;
};

/* Opens FILE or FILE:NAME, and checks its header against its size. The name may be left out if
 * there is one tensor. It maps the file, and so is only for the command. The tensor must start as
 * zeros, and is to be closed even after a failure. */
pumice_status tensor_open(const char *spec, struct tensor *tensor);
void tensor_close(struct tensor *tensor);

bool tensor_holds_integers(const struct tensor *tensor);
bool tensor_holds_bytes(const struct tensor *tensor);
bool tensor_holds_int8(const struct tensor *tensor);

/* The type that holds the tensor's values: its own, or for integers i32 or i64. */
pumice_type tensor_type(const struct tensor *tensor);

/* Makes `data` an aligned, row-major array of `type`. It is copied only if it is not one already.
 * Integers become any type, real numbers any but an integer, and complex ones only complex. A value
 * that is past the range of an integer type or an fp8 format is refused. One that is past that of
 * another float is counted in `overflows`. */
pumice_status tensor_convert(struct tensor *tensor, pumice_type type);

/* Such as "(3, 5)". */
struct shape_text {
    char text[256];
};
struct shape_text tensor_shape_text(const struct tensor *tensor);

/* The elements in a shape that is known to fit in memory. */
int64_t shape_count(int rank, const int64_t *shape);

/* ---- Saving ---- */

/* What a file says of a row-major array. */
struct array_form {
    pumice_type type;
    int rank;
    const int64_t *shape;
    pumice_quantization quantization; /* these two are as in struct tensor */
    int64_t columns;
};

int64_t array_bytes(const struct array_form *form);

/* Checks that a tensor of `type` can be saved as `spec`, and that nothing would be lost. That is
 * better known before the work. */
pumice_status tensor_check_destination(const char *spec, pumice_type type);

/* Saves it in the format that the name says, or failing that as .npy. */
pumice_status tensor_save(const char *spec, const struct array_form *form, const void *data);
