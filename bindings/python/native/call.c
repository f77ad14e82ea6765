#include "call.h"

#include "memory.h"
#include "queues.h"

/* Takes over the reference. */
static PyObject *hold(struct call *call, PyObject *object)
{
    if (object)
        call->held[call->held_count++] = object;
    return object;
}

void call_let_go(struct call *call, int count)
{
    while (call->held_count > count)
        Py_DECREF(call->held[--call->held_count]);
}

void *call_scratch(struct call *call, size_t bytes)
{
    PyObject *memory = hold(call, PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)bytes));
    return memory ? PyByteArray_AsString(memory) : NULL;
}

static PyObject *ask(struct call *call, PyObject *function, PyObject *argument)
{
    return hold(call, PyObject_CallFunctionObjArgs(function, argument, NULL));
}

/* ---- Operands ---- */

static const struct dl_exchange *exchange_of(const struct call *call)
{
    PyObject *capsule = FIELD(call->library, exchange);
    if (!PyCapsule_IsValid(capsule, "dlpack_exchange_api"))
        return NULL;
    const struct dl_exchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    return exchange->major == DL_MAJOR_VERSION && exchange->describe ? exchange : NULL;
}

/* A capsule is held and never taken, so its own destructor ends the loan. */
static bool read_capsule(PyObject *capsule, struct dl_tensor *tensor)
{
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        *tensor = ((struct dl_managed *)PyCapsule_GetPointer(capsule, "dltensor"))->tensor;
        return true;
    }
    const struct dl_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (!versioned)
        return false;
    if (versioned->major != DL_MAJOR_VERSION)
        return RAISE(BufferError, "the array is in DLPack %u, and Pumice reads %d",
                     versioned->major, DL_MAJOR_VERSION);
    *tensor = versioned->tensor;
    return true;
}

static bool describe(struct call *call, PyObject *object, struct dl_tensor *tensor)
{
    if (call->exchange)
        return call->exchange->describe(object, tensor) == 0;
    PyObject *capsule = ask(call, FIELD(call->library, export), object);
    if (!capsule || !PyTuple_Check(capsule))
        return capsule && read_capsule(capsule, tensor);
    pumice_type type;
    if (!PyArg_ParseTuple(capsule, "OO&", &capsule, read_type, &type) ||
        !read_capsule(capsule, tensor))
        return false;
    tensor->type = dl_type_of(type);
    return true;
}

/* A library may have arrays that are no plain memory, such as sparse ones, or wrappers round
 * others. Some fail to be exported, and some go with a null pointer. */
static bool describe_operand(struct call *call, PyObject *object, const char *name,
                             struct dl_tensor *tensor, struct array *array)
{
    bool is_exported = describe(call, object, tensor);
    if (is_exported ? !array_read(tensor, name, array)
                    : !PyErr_ExceptionMatches(PyExc_RuntimeError) &&
                          !PyErr_ExceptionMatches(PyExc_BufferError))
        return false;
    if (is_exported && (tensor->data || !array_size(array)))
        return true;
    PyErr_Format(opaque_error, "`%s` is not a dense array in memory of its own, as DLPack needs",
                 name);
    return false;
}

/* Where an array's work is done. */
static struct dl_device working_device(struct dl_device device)
{
    switch (device.type) {
    case DL_CPU:
    case DL_CUDA_HOST:
    case DL_ROCM_HOST:    return (struct dl_device){DL_CPU};
    case DL_CUDA_MANAGED: return (struct dl_device){DL_CUDA, device.number};
    default:              return device;
    }
}

static const char *device_name(struct dl_device device, char text[32])
{
    snprintf(text, 32, device.type == DL_CUDA ? "cuda:%d" : "hip:%d", device.number);
    return device.type == DL_CPU ? "the CPU" : text;
}

static bool find_stream(struct call *call, void **stream)
{
    if (call->exchange)
        return call->exchange->current_stream(call->device.type, call->device.number, stream) == 0;
    PyObject *current = FIELD(call->library, stream);
    PyObject *handle = current == Py_None
                           ? NULL
                           : hold(call, PyObject_CallFunction(current, "i", call->device.number));
    *stream = handle ? PyLong_AsVoidPtr(handle) : NULL;
    return !PyErr_Occurred();
}

static bool join(struct call *call, PyObject *object, const char *name, struct dl_device device)
{
    if (device.type != DL_CPU && device.type != DL_CUDA && device.type != DL_ROCM)
        return RAISE(ValueError, "`%s` is on neither the CPU nor an NVIDIA or AMD GPU", name);
    if (call->first) {
        char one[32], other[32];
        return (device.type == call->device.type && device.number == call->device.number) ||
               RAISE(ValueError, "`%s` is on %s, and `%s` on %s", name, device_name(device, one),
                     call->first_name, device_name(call->device, other));
    }
    call->first = object;
    call->first_name = name;
    call->device = device;
    call->plan.size = sizeof call->plan;
    if (device.type == DL_CPU)
        return cpu_queue(&call->queue);
    void *stream;
    if (!find_stream(call, &stream) || !gpu_queue(device, stream, &call->queue))
        return false;
    gpu_queue_add_users(call->queue, 1);
    return WITHOUT_GIL(pumice_queue_capturing(call->queue, &call->capturing));
}

/* Asks one of the library's tests, which may be None. */
static bool passes(struct call *call, PyObject *test, PyObject *object, bool *answer)
{
    PyObject *found = test == Py_None ? Py_False : test ? ask(call, test, object) : NULL;
    *answer = found == Py_True;
    return found != NULL;
}

bool call_borrow(struct call *call, PyObject *object, const char *name, enum layout layout,
                 struct array *array)
{
    PyObject *expected = object ? FIELD(call->library, array_type) : NULL;
    if (!expected)
        return false;
    if (!PyObject_TypeCheck(object, (PyTypeObject *)expected))
        return RAISE(TypeError, "`%s` is a %R, and must be a %R like the other arrays", name,
                     Py_TYPE(object), expected);
    if (!call->first)
        call->exchange = exchange_of(call);
    struct dl_tensor tensor;
    if (!describe_operand(call, object, name, &tensor, array) ||
        !join(call, object, name, working_device(tensor.device)))
        return false;
    bool negated = false;
    if ((tensor.type.code == DL_FLOAT || tensor.type.code == DL_COMPLEX) &&
        !passes(call, FIELD(call->library, is_negated), object, &negated))
        return false;
    if (tensor.type.code == DL_COMPLEX &&
        !passes(call, FIELD(call->library, is_conjugated), object, &array->conjugated))
        return false;
    if (!negated && array_has_layout(array, layout))
        return true;
    PyObject *copy = ask(call, FIELD(call->library, contiguous), object);
    if (!copy || !describe(call, copy, &tensor) || !array_read(&tensor, name, array))
        return false;
    return array_has_layout(array, layout) ||
           RAISE(ValueError, "`%s` must be contiguous, and its library's copy of it is not", name);
}

PyObject *call_dtype(struct call *call, PyObject *object)
{
    PyObject *dtype = hold(call, PyObject_GetAttrString(object, "dtype"));
    PyErr_Clear();
    return dtype ? dtype : Py_None;
}

/* ---- Results ---- */

PyObject *call_allocate(struct call *call, struct array *array)
{
    PyObject *empty = FIELD(call->library, empty);
    if (empty == Py_None)
        return hold(call, memory_allocate(call->queue, call->device, array));
    PyObject *name = type_name(array->type), *shape = name ? hold(call, array_shape(array)) : NULL;
    if (!shape)
        return NULL;
    PyObject *made =
        hold(call, PyObject_CallFunctionObjArgs(empty, call->first, shape, name, NULL));
    struct dl_tensor tensor;
    if (!made || !describe(call, made, &tensor) || !array_read(&tensor, "the result", array))
        return NULL;
    return made;
}

bool call_workspace(struct call *call, void **workspace, uint64_t *bytes)
{
    struct array array = {.type = PUMICE_U8, .rank = 1};
    array.shape[0] = (int64_t)call->plan.workspace_bytes;
    if (array.shape[0] && !call_allocate(call, &array))
        return false;
    *workspace = array.data;
    *bytes = call->plan.workspace_bytes;
    return true;
}

bool call_check(struct call *call)
{
    if (call->device.type == DL_CPU)
        return succeeded(pumice_queue_check(call->queue));
    return call->capturing || WITHOUT_GIL(pumice_queue_check(call->queue));
}

/* A library that adopts results has no stream to follow, so the work must be done by then. */
PyObject *call_end(struct call *call, PyObject *result)
{
    if (result && Py_IS_TYPE(result, memory_type))
        result = WITHOUT_GIL(pumice_queue_wait(call->queue, PUMICE_FOREVER))
                     ? ask(call, FIELD(call->library, adopt), result)
                     : NULL;
    if (call->queue && call->device.type != DL_CPU)
        gpu_queue_add_users(call->queue, -1);
    Py_XINCREF(result);
    call_let_go(call, 0);
    return result;
}
