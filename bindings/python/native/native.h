/* What the files of pumice._native share. A function that returns false, or a NULL object, has
 * raised an exception. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#include "dlpack_abi.h"
#include "pumice/pumice.h"

#define RAISE(exception, ...) (PyErr_Format(PyExc_##exception, __VA_ARGS__), false)

/* Raises the exception for a status, with Pumice's message, and returns false. */
bool raise_status(pumice_status status);

static inline bool succeeded(pumice_status status)
{
    return status == PUMICE_OK || raise_status(status);
}

/* Makes a call into Pumice while other Python threads run, and says whether it succeeded. */
#define WITHOUT_GIL(call)                            \
    __extension__({                                  \
        PyThreadState *thread = PyEval_SaveThread(); \
        pumice_status returned = (call);             \
        PyEval_RestoreThread(thread);                \
        succeeded(returned);                         \
    })

/* A field of a named tuple, from pumice/_records.py or _libraries.py, which keeps the value alive.
 * Finding a name would slow a small call, so each use of the macro remembers where it was. */
#define FIELD(record, name)                  \
    __extension__({                          \
        static struct field field = {#name}; \
        field_of(record, &field);            \
    })

struct field {
    const char *name;
    PyTypeObject *type; /* of the last record */
    Py_ssize_t position;
};
bool find_field(PyObject *record, struct field *field);

static inline PyObject *field_of(PyObject *record, struct field *field)
{
    bool found = Py_TYPE(record) == field->type || find_field(record, field);
    return found ? PyTuple_GetItem(record, field->position) : NULL;
}

/* Converts a field, by a format and pointers as PyArg_Parse takes them. */
#define READ_FIELD(record, name, ...)                    \
    __extension__({                                      \
        PyObject *value = FIELD(record, name);           \
        value != NULL &&PyArg_Parse(value, __VA_ARGS__); \
    })

/* Takes over the reference to `value`, which may be NULL. */
bool set_item(PyObject *dict, const char *key, PyObject *value);

/* The module's functions and types. _native.pyi has their signatures. */
PyObject *native_product(PyObject *module, PyObject *arguments);
PyObject *native_linear(PyObject *module, PyObject *arguments);
PyObject *native_scaled(PyObject *module, PyObject *arguments);
PyObject *native_grouped(PyObject *module, PyObject *arguments);
PyObject *native_embed(PyObject *module, PyObject *arguments);
PyObject *native_prefetch(PyObject *module, PyObject *arguments);
PyObject *native_backward(PyObject *module, PyObject *arguments, PyObject *keywords);
PyObject *native_spread(PyObject *module, PyObject *arguments);
PyObject *native_quantize(PyObject *module, PyObject *arguments);
PyObject *native_check(PyObject *module, PyObject *nothing);
PyObject *native_forget_stream(PyObject *module, PyObject *stream);

extern PyType_Spec memory_spec, store_spec;
extern PyTypeObject *memory_type, *store_type;
extern PyObject *opaque_error;
