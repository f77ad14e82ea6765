/* Arrays, as DLPack describes them and as Pumice does. */
#pragma once

#include "native.h"

struct array {
    void *data;
    pumice_type type; /* 0 for one that Pumice lacks */
    int32_t rank;
    int64_t shape[PUMICE_MOST_AXES], strides[PUMICE_MOST_AXES];
    bool conjugated; /* it stands for the complex conjugates of what its memory holds */
};

/* What an operation needs of an operand's strides. One that falls short is copied, as is one whose
 * elements are not aligned. A CONTIGUOUS array is never conjugated. */
enum layout { ANY_STRIDES, CONTIGUOUS_ROWS, CONTIGUOUS };

/* Copies the description. `name` is for messages. */
bool array_read(const struct dl_tensor *tensor, const char *name, struct array *array);

bool array_has_layout(const struct array *array, enum layout layout);
PyObject *array_shape(const struct array *array);
int64_t array_size(const struct array *array);

/* For an array with CONTIGUOUS_ROWS: its stride as Pumice takes it, where 0 means no gaps. */
int64_t array_row_stride(const struct array *array);

/* Says whether an operand may have the type. */
typedef bool type_test(pumice_type type);

/* For messages: the types that pass, such as "int32 or int64". */
struct type_list {
    char text[256];
};
struct type_list types_passing(type_test *test);

/* Its name as a Python string, such as "float32", which is never freed. */
PyObject *type_name(pumice_type type);

struct dl_type dl_type_of(pumice_type type);

/* A converter for PyArg_ParseTuple, from a name such as "float32". */
int read_type(PyObject *name, void *type);

/* Sets a table's padding index, from a number or None. */
bool read_padding(PyObject *padding, pumice_table *table);
