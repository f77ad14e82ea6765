#include "array.h"

static const struct {
    const char *name;
    uint8_t code;
} types[] = {
    [PUMICE_F32] = {"float32", DL_FLOAT},    [PUMICE_F16] = {"float16", DL_FLOAT},
    [PUMICE_BF16] = {"bfloat16", DL_BFLOAT}, [PUMICE_F64] = {"float64", DL_FLOAT},
    [PUMICE_I32] = {"int32", DL_INT},        [PUMICE_I64] = {"int64", DL_INT},
    [PUMICE_U8] = {"uint8", DL_UINT},
};

const char *type_name(pumice_type type)
{
    return types[type].name;
}

struct dl_type dl_type_of(pumice_type type)
{
    return (struct dl_type){types[type].code, (uint8_t)(8 * pumice_type_bytes(type)), 1};
}

static pumice_type type_of(struct dl_type given)
{
    for (pumice_type type = PUMICE_F32; type <= PUMICE_U8; type++)
        if (given.code == types[type].code && given.bits == 8 * pumice_type_bytes(type) &&
            given.lanes == 1)
            return type;
    return PUMICE_DEFAULT_TYPE;
}

int read_type(PyObject *name, void *result)
{
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    if (!text)
        return false;
    for (pumice_type type = PUMICE_F32; type <= PUMICE_U8; type++)
        if (strcmp(text, types[type].name) == 0) {
            *(pumice_type *)result = type;
            return true;
        }
    return RAISE(TypeError, "Pumice has no type %s", text);
}

bool read_padding(PyObject *padding, pumice_table *table)
{
    table->has_padding = padding != Py_None;
    table->padding_index = table->has_padding ? PyLong_AsLongLong(padding) : 0;
    return !PyErr_Occurred();
}

bool array_read(const struct dl_tensor *tensor, const char *name, struct array *array)
{
    if (tensor->rank > PUMICE_MOST_AXES)
        return RAISE(ValueError, "`%s` has %d axes, and the limit is %d", name, tensor->rank,
                     PUMICE_MOST_AXES);
    array->data = (void *)((uintptr_t)tensor->data + tensor->byte_offset);
    array->type = type_of(tensor->type);
    array->rank = tensor->rank;
    int64_t dense = 1;
    for (int axis = tensor->rank - 1; axis >= 0; dense *= tensor->shape[axis--]) {
        array->shape[axis] = tensor->shape[axis];
        array->strides[axis] = tensor->strides ? tensor->strides[axis] : dense;
    }
    return true;
}

int64_t array_size(const struct array *array)
{
    int64_t size = 1;
    for (int axis = 0; axis < array->rank; axis++)
        size *= array->shape[axis];
    return size;
}

bool array_has_layout(const struct array *array, enum layout layout)
{
    if (layout == ANY_STRIDES || !array_size(array))
        return true;
    int64_t dense = 1;
    for (int axis = array->rank - 1; axis >= 0; dense *= array->shape[axis--]) {
        bool may_gape = layout == WHOLE_ROWS && axis == 0 && array->rank == 2;
        int64_t stride = array->strides[axis];
        if (array->shape[axis] > 1 && (may_gape ? stride < dense : stride != dense))
            return false;
    }
    return true;
}

PyObject *array_shape(const struct array *array)
{
    PyObject *shape = PyTuple_New(array->rank);
    for (int axis = 0; shape && axis < array->rank; axis++) {
        PyObject *size = PyLong_FromLongLong(array->shape[axis]);
        if (!size || PyTuple_SetItem(shape, axis, size) < 0)
            Py_CLEAR(shape);
    }
    return shape;
}
