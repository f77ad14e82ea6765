#include "memory.h"

struct loan {
    struct dl_managed managed;
    int64_t shape[PUMICE_MOST_AXES], strides[PUMICE_MOST_AXES];
};

typedef struct {
    PyObject base;
    struct owner *owner;
    struct dl_device device;
    struct array array;
} Memory;

static struct owner *owner_retain(struct owner *owner)
{
    owner->users++;
    return owner;
}

void owner_release(struct owner *owner)
{
    if (--owner->users == 0)
        owner->destroy(owner);
}

PyObject *memory_lend(struct owner *owner, struct dl_device device, const struct array *array)
{
    Memory *memory = PyObject_New(Memory, memory_type);
    if (memory) {
        memory->owner = owner_retain(owner);
        memory->device = device;
        memory->array = *array;
    }
    return (PyObject *)memory;
}

/* ---- New memory ---- */

struct allocation {
    struct owner owner;
    pumice_device *device;
    void *data;
};

static void free_allocation(struct owner *owner)
{
    struct allocation *allocation = (struct allocation *)owner;
    pumice_free(allocation->device, allocation->data);
    free(allocation);
}

PyObject *memory_allocate(pumice_queue *queue, struct dl_device device, struct array *array)
{
    uint64_t bytes = (uint64_t)pumice_type_bytes(array->type);
    for (int axis = 0; axis < array->rank; axis++)
        if (__builtin_mul_overflow(bytes, array->shape[axis], &bytes))
            return PyErr_NoMemory();
    struct allocation *allocation = malloc(sizeof *allocation);
    if (!allocation)
        return PyErr_NoMemory();
    *allocation = (struct allocation){{1, free_allocation}, pumice_queue_device(queue)};
    PyObject *memory = NULL;
    if (WITHOUT_GIL(pumice_alloc(allocation->device, PUMICE_MEMORY_DEVICE, bytes ? bytes : 1,
                                 &allocation->data))) {
        array->data = allocation->data;
        memory = memory_lend(&allocation->owner, device, array);
    }
    owner_release(&allocation->owner);
    return memory;
}

/* ---- DLPack ---- */

static void end_loan(struct dl_managed *managed)
{
    owner_release(managed->context);
    free(managed);
}

/* A library that takes the loan renames its capsule. */
static void drop_capsule(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, "dltensor"))
        end_loan(PyCapsule_GetPointer(capsule, "dltensor"));
}

/* No work is under way on memory when it is lent, so the borrower's stream does not matter. */
static PyObject *dlpack(PyObject *self, PyObject *Py_UNUSED(arguments),
                        PyObject *Py_UNUSED(keywords))
{
    const Memory *memory = (Memory *)self;
    const struct array *array = &memory->array;
    struct loan *loan = malloc(sizeof *loan);
    if (!loan)
        return PyErr_NoMemory();
    int64_t stride = 1;
    for (int axis = array->rank - 1; axis >= 0; stride *= array->shape[axis--]) {
        loan->shape[axis] = array->shape[axis];
        loan->strides[axis] = stride;
    }
    loan->managed = (struct dl_managed){{array->data, memory->device, array->rank,
                                         dl_type_of(array->type), loan->shape, loan->strides},
                                        owner_retain(memory->owner),
                                        end_loan};
    PyObject *capsule = PyCapsule_New(loan, "dltensor", drop_capsule);
    if (!capsule)
        end_loan(&loan->managed);
    return capsule;
}

static PyObject *dlpack_device(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    struct dl_device device = ((Memory *)self)->device;
    return Py_BuildValue("ii", device.type, device.number);
}

static void deallocate(PyObject *self)
{
    owner_release(((Memory *)self)->owner);
    PyObject_Free(self);
    Py_DECREF(memory_type);
}

static PyMethodDef methods[] = {
    {"__dlpack__", (PyCFunction)(void (*)(void))dlpack, METH_VARARGS | METH_KEYWORDS},
    {"__dlpack_device__", dlpack_device, METH_NOARGS},
    {0},
};

PyType_Spec memory_spec = {
    "pumice._native.Memory", sizeof(Memory), .flags = Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}}};
