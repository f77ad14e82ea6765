/* A mark is a point in a stream's work. Waiting for it tells whether the lookups before it had good
 * indices and offsets, and leaves the GPU busy with all that has followed. */
#include "call.h"
#include "queues.h"

static const char CAPSULE_NAME[] = "pumice.mark";

struct mark {
    pumice_signal signal;  /* all zeros on the CPU, whose calls raise their own errors */
    uint64_t index_errors; /* how many had been raised by then */
};

static void free_mark(PyObject *capsule)
{
    free(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

static PyObject *new_mark(const struct call *call)
{
    struct mark made = {.index_errors = index_errors};
    if (call->capturing)
        Py_RETURN_NONE;
    if (call->device.type != DL_CPU && !WITHOUT_GIL(pumice_queue_signal(call->queue, &made.signal)))
        return NULL;
    struct mark *mark = malloc(sizeof *mark);
    if (!mark)
        return PyErr_NoMemory();
    *mark = made;
    PyObject *capsule = PyCapsule_New(mark, CAPSULE_NAME, free_mark);
    if (!capsule)
        free(mark);
    return capsule;
}

/* Marks the current stream of an array's device. */
PyObject *native_mark(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct call call = {0};
    struct array array;
    PyObject *given;
    if (!PyArg_ParseTuple(arguments, "OO", &call.library, &given))
        return NULL;
    PyObject *mark =
        call_borrow(&call, given, "array", ANY_STRIDES, &array) ? new_mark(&call) : NULL;
    call_end(&call, NULL);
    return mark;
}

/* Waits for a mark, and raises the bad data before it. It gives False if it cannot tell: if another
 * call has raised an IndexError since, or the queue is not known. */
PyObject *native_was_clean(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const struct mark *mark = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    if (!mark)
        return NULL;
    const pumice_queue *queue = mark->signal.queue;
    if (queue) {
        if (!gpu_queue_add_users(queue, 1))
            Py_RETURN_FALSE;
        bool clean = WITHOUT_GIL(pumice_signal_wait(mark->signal, PUMICE_FOREVER));
        gpu_queue_add_users(queue, -1);
        if (!clean)
            return NULL;
    }
    return PyBool_FromLong(index_errors == mark->index_errors);
}
