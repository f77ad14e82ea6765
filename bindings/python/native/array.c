#include "array.h"

struct type_list types_passing(type_test *test)
{
    struct type_list list = {""};
    pumice_type last = PUMICE_DEFAULT_TYPE;
    FOR_EACH_TYPE (type)
        last = test(type) ? type : last;
    FOR_EACH_TYPE (type) {
        size_t length = strlen(list.text);
        const char *separator = type == last ? " or " : ", ";
        if (test(type))
            snprintf(list.text + length, sizeof list.text - length, "%s%s", length ? separator : "",
                     type_info(type).dtype);
    }
    return list;
}

#define NO_NAME_YET(x, id, ...) [id] = NULL,

PyObject *type_name(pumice_type type)
{
    static PyObject *names[] = {TYPE_TABLE(NO_NAME_YET, )};
    if (!names[type])
        names[type] = PyUnicode_InternFromString(type_info(type).dtype);
    return names[type];
}

struct dl_type dl_type_of(pumice_type type)
{
    return (struct dl_type){(uint8_t)type_info(type).dlpack, (uint8_t)type_info(type).bits, 1};
}

static pumice_type type_of(struct dl_type given)
{
    FOR_EACH_TYPE (type)
        if (given.code == type_info(type).dlpack && given.bits == type_info(type).bits &&
            given.lanes == 1)
            return type;
    return PUMICE_DEFAULT_TYPE;
}

int read_type(PyObject *name, void *result)
{
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    if (!text)
        return false;
    FOR_EACH_TYPE (type)
        if (strcmp(text, type_info(type).dtype) == 0) {
            *(pumice_type *)result = type;
            return true;
        }
    return RAISE(TypeError, "Pumice has no type %s", text);
}

bool read_padding(PyObject *padding, pumice_table *table)
{
    table->has_padding = padding != Py_None;
    return padding && (!table->has_padding || PyArg_Parse(padding, "L", &table->padding_index));
}

bool array_read(const struct dl_tensor *tensor, const char *name, struct array *array)
{
    if (tensor->rank > PUMICE_MOST_AXES)
        return RAISE(ValueError, "`%s` has %d axes, and the limit is %d", name, tensor->rank,
                     PUMICE_MOST_AXES);
    array->data = (void *)((uintptr_t)tensor->data + tensor->byte_offset);
    array->type = type_of(tensor->type);
    array->conjugated = false;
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
    if (!array_size(array))
        return true;
    if (array->type && (uintptr_t)array->data % (uintptr_t)pumice_type_bytes(array->type))
        return false;
    if (layout == ANY_STRIDES)
        return true;
    if (layout == CONTIGUOUS && array->conjugated)
        return false;
    int64_t dense = 1;
    for (int axis = array->rank - 1; axis >= 0; dense *= array->shape[axis--]) {
        bool may_have_gaps = layout == CONTIGUOUS_ROWS && axis == 0 && array->rank == 2;
        int64_t stride = array->strides[axis];
        if (array->shape[axis] > 1 && (may_have_gaps ? stride < dense : stride != dense))
            return false;
    }
    return true;
}

int64_t array_row_stride(const struct array *array)
{
    return array->rank == 2 && array->shape[0] > 1 && array->shape[1] ? array->strides[0] : 0;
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
