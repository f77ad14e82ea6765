/* pumice._native: the calls that the package is built on. */
#include "native.h"

PyTypeObject *memory_type, *store_type;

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

static PyMethodDef functions[] = {
    {"product", native_product, METH_VARARGS},
    {"embed", native_embed, METH_VARARGS},
    {"prefetch", native_prefetch, METH_VARARGS},
    {"backward", native_backward, METH_VARARGS},
    {"check", native_check, METH_NOARGS},
    {"forget_stream", native_forget_stream, METH_O},
    {0},
};

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "pumice._native", NULL, -1, functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && add_type(module, &memory_spec, &memory_type) &&
        add_type(module, &store_spec, &store_type) &&
        PyModule_AddStringConstant(module, "version", pumice_version()) == 0)
        return module;
    Py_XDECREF(module);
    return NULL;
}
