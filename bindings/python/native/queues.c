#include "queues.h"

#include <pthread.h>

/* ---- The CPU ---- */

static pthread_key_t own_queue;

static void destroy_own_queue(void *queue)
{
    pumice_queue_destroy(queue);
}

/* PUMICE_DEVICE can name one of the CPU's stand-ins for a GPU. */
static pumice_status create_own_queue(pumice_queue **queue)
{
    const char *name = getenv("PUMICE_DEVICE");
    pumice_device *device;
    pumice_status status =
        pumice_device_open(name && strncmp(name, "cpu:", 4) == 0 ? NULL : "cpu", &device);
    return status == PUMICE_OK ? pumice_queue_create(device, NULL, queue) : status;
}

bool cpu_queue(pumice_queue **queue)
{
    static bool has_key;
    if (!has_key && pthread_key_create(&own_queue, destroy_own_queue) != 0)
        return RAISE(RuntimeError, "the process has no thread-local key left");
    has_key = true;
    *queue = pthread_getspecific(own_queue);
    if (*queue)
        return true;
    if (!succeeded(create_own_queue(queue)))
        return false;
    pthread_setspecific(own_queue, *queue);
    return true;
}

/* ---- GPUs ---- */

/* Every stream that has been used. An entry is one owner of its queue. The GIL guards the list; an
 * entry is never freed, so that a walk can go on after it has let go of the GIL. */
static struct wrapped {
    struct wrapped *next;
    pumice_queue *queue; /* NULL: the entry is spare */
    struct dl_device device;
    void *stream;
    int64_t users;
} *all_wrapped;

/* CUDA and HIP both give this handle to a stream that differs for each thread. */
#define PER_THREAD_STREAM ((void *)2)

static pumice_status wrap(struct dl_device device, void *stream, pumice_queue **queue)
{
    char name[32];
    pumice_device *gpu;
    snprintf(name, sizeof name, "%s:%d", device.type == DL_CUDA ? "cuda" : "hip", device.number);
    pumice_status status = pumice_device_open(name, &gpu);
    return status == PUMICE_OK ? pumice_queue_acquire(gpu, stream, NULL, queue) : status;
}

static struct wrapped *find(struct dl_device device, const void *stream)
{
    struct wrapped *entry = all_wrapped;
    while (entry && !(entry->queue && entry->stream == stream &&
                      entry->device.type == device.type && entry->device.number == device.number))
        entry = entry->next;
    return entry;
}

static bool remember(struct dl_device device, void *stream, pumice_queue *queue)
{
    struct wrapped *entry = all_wrapped;
    while (entry && entry->queue)
        entry = entry->next;
    if (!entry) {
        entry = calloc(1, sizeof *entry);
        if (!entry)
            return PyErr_NoMemory();
        entry->next = all_wrapped;
        all_wrapped = entry;
    }
    *entry = (struct wrapped){entry->next, queue, device, stream};
    return true;
}

bool gpu_queue(struct dl_device device, void *stream, pumice_queue **queue)
{
    const struct wrapped *known = find(device, stream);
    if (known) {
        *queue = known->queue;
        return true;
    }
    if (!WITHOUT_GIL(wrap(device, stream, queue)))
        return false;
    if (find(device, stream)) /* another thread got here first, and its entry owns the queue */
        return WITHOUT_GIL(pumice_queue_release(*queue));
    return stream == PER_THREAD_STREAM || remember(device, stream, *queue);
}

void gpu_queue_add_users(const pumice_queue *queue, int change)
{
    for (struct wrapped *entry = all_wrapped; entry; entry = entry->next)
        if (entry->queue == queue)
            entry->users += change;
}

PyObject *native_check(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    for (struct wrapped *entry = all_wrapped; entry; entry = entry->next) {
        pumice_queue *queue = entry->queue;
        if (!queue)
            continue;
        entry->users++;
        bool clean = WITHOUT_GIL(pumice_queue_check(queue));
        entry->users--;
        if (!clean)
            return NULL;
    }
    Py_RETURN_NONE;
}

/* Gives whether the stream can now be destroyed. */
PyObject *native_forget_stream(PyObject *Py_UNUSED(module), PyObject *handle)
{
    const void *stream = PyLong_AsVoidPtr(handle);
    if (PyErr_Occurred())
        return NULL;
    for (struct wrapped *entry = all_wrapped; entry; entry = entry->next) {
        pumice_queue *queue = entry->queue;
        if (!queue || entry->stream != stream)
            continue;
        if (entry->users)
            Py_RETURN_FALSE;
        entry->queue = NULL;
        bool clean = WITHOUT_GIL(pumice_queue_wait(queue, PUMICE_FOREVER));
        if (!WITHOUT_GIL(pumice_queue_release(queue)) || !clean)
            return NULL;
    }
    Py_RETURN_TRUE;
}
