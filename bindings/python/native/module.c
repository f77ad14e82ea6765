/* pumice._native: the calls that the package is built on. */
#include "native.h"
#include "pumice/detail/names.h"
#include "pumice/detail/optimizer_table.h"

PyTypeObject *memory_type, *store_type;
PyObject *opaque_error;

static PyObject *exception_for(pumice_status status)
{
    switch (status) {
    case PUMICE_INVALID_ARGUMENT: return PyExc_ValueError;
    case PUMICE_BAD_DATA:         return PyExc_IndexError;
    case PUMICE_NO_MEMORY:        return PyExc_MemoryError;
    case PUMICE_FILE_ERROR:       return PyExc_OSError;
    default:                      return PyExc_RuntimeError;
    }
}

bool raise_status(pumice_status status)
{
    PyErr_Format(exception_for(status), "%s", pumice_last_error());
    return false;
}

bool find_field(PyObject *record, struct field *field)
{
    PyObject *names = PyObject_GetAttrString(record, "_fields");
    PyObject *position = names ? PyObject_CallMethod(names, "index", "s", field->name) : NULL;
    Py_XDECREF(names);
    if (!position)
        return false;
    field->position = PyLong_AsSsize_t(position);
    field->type = (PyTypeObject *)Py_NewRef((PyObject *)Py_TYPE(record));
    Py_DECREF(position);
    return true;
}

bool set_item(PyObject *dict, const char *key, PyObject *value)
{
    bool done = value && PyDict_SetItemString(dict, key, value) == 0;
    Py_XDECREF(value);
    return done;
}

static PyMethodDef functions[] = {
    {"product", native_product, METH_VARARGS},
    {"linear", native_linear, METH_VARARGS},
    {"scaled", native_scaled, METH_VARARGS},
    {"grouped", native_grouped, METH_VARARGS},
    {"embed", native_embed, METH_VARARGS},
    {"prefetch", native_prefetch, METH_VARARGS},
    {"backward", (PyCFunction)(void (*)(void))native_backward, METH_VARARGS | METH_KEYWORDS},
    {"spread", native_spread, METH_VARARGS},
    {"quantize", native_quantize, METH_VARARGS},
    {"check", native_check, METH_NOARGS},
    {"forget_stream", native_forget_stream, METH_O},
    {0},
};

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

static PyObject *optimizers(void)
{
    PyObject *numbers = Py_BuildValue("{Oi}", Py_None, PUMICE_NO_OPTIMIZER);
    FOR_EACH_OPTIMIZER (optimizer)
        if (numbers &&
            !set_item(numbers, optimizer_info(optimizer).name, PyLong_FromLong(optimizer)))
            Py_CLEAR(numbers);
    return numbers;
}

static PyObject *numbers_of(const char *const *names, int first)
{
    PyObject *numbers = PyDict_New();
    for (int i = first; numbers && names[i]; i++)
        if (!set_item(numbers, names[i], PyLong_FromLong(i)))
            Py_CLEAR(numbers);
    return numbers;
}

/* Each is a dict, from the names that users give to the values of the C interface. */
static bool add_enums(PyObject *globals)
{
    return set_item(globals, "OPTIMIZERS", optimizers()) &&
           set_item(globals, "PLACEMENTS", numbers_of(placement_names, 0)) &&
           set_item(globals, "POOLINGS", numbers_of(pooling_names, 0)) &&
           set_item(globals, "QUANTIZATIONS", numbers_of(quantization_names, 1));
}

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "pumice._native", NULL, -1, functions};
    PyObject *module = PyModule_Create(&definition);
    opaque_error = PyErr_NewException("pumice._native.OpaqueArrayError", PyExc_TypeError, NULL);
    if (module && PyModule_AddObjectRef(module, "OpaqueArrayError", opaque_error) == 0 &&
        add_type(module, &memory_spec, &memory_type) &&
        add_type(module, &store_spec, &store_type) && add_enums(PyModule_GetDict(module)) &&
        PyModule_AddStringConstant(module, "version", pumice_version()) == 0)
        return module;
    Py_XDECREF(module);
    return NULL;
}
