#include "store.h"

#include "memory.h"
#include "pumice/detail/optimizer_table.h"
#include "queues.h"

/* Tensors that show the tables keep this alive, after the Store object too. */
struct tables {
    struct owner owner;
    pumice_store *store;
    pumice_queue *_Atomic last_queue; /* on a GPU */
    Py_ssize_t feature_count;
    pumice_table features[];
};

typedef struct {
    PyObject base;
    PyObject *library, *device_array; /* any on the store's device, to find its current stream */
    struct tables *tables;
} Store;

static void destroy_tables(struct owner *owner)
{
    struct tables *tables = (struct tables *)owner;
    if (tables->last_queue)
        pumice_queue_drain(tables->last_queue, PUMICE_FOREVER);
    pumice_store_destroy(tables->store);
    free(tables);
}

/* Makes the store one of the call's operands. */
static bool borrow_store(Store *self, struct call *call)
{
    struct array array;
    if (!call_borrow(call, self->device_array, "the store", ANY_STRIDES, &array))
        return false;
    if (call->device.type != DL_CPU && self->tables->last_queue != call->queue) {
        gpu_queue_add_users(call->queue, 1); /* for good: the tables may go without the GIL */
        self->tables->last_queue = call->queue;
    }
    return true;
}

bool store_lend_tables(PyObject *store, struct call *call, pumice_embed_params *lookup)
{
    Store *self = (Store *)store;
    lookup->tables = self->tables->features;
    lookup->table_count = self->tables->feature_count;
    return borrow_store(self, call);
}

/* ---- Creating ---- */

static bool read_tables(PyObject *given, pumice_store_table *tables)
{
    for (Py_ssize_t i = 0; i < PyTuple_Size(given); i++) {
        pumice_store_table *table = &tables[i];
        PyObject *record = PyTuple_GetItem(given, i);
        table->size = sizeof *table;
        if (!READ_FIELD(record, name, "s", &table->name) ||
            !READ_FIELD(record, rows, "L", &table->rows) ||
            !READ_FIELD(record, columns, "L", &table->columns) ||
            !READ_FIELD(record, dtype, "O&", read_type, &table->type) ||
            !READ_FIELD(record, placement, "i", &table->placement) ||
            !READ_FIELD(record, cache_rows, "L", &table->cache_rows) ||
            !READ_FIELD(record, quantization, "i", &table->quantization))
            return false;
    }
    return true;
}

static bool create_store(Store *self, struct call *call, PyObject *given,
                         pumice_store_options options)
{
    options.table_count = PyTuple_Size(given);
    pumice_store_table *tables = calloc((size_t)options.table_count + 1, sizeof *tables);
    if (!tables)
        return PyErr_NoMemory();
    options.tables = tables;
    bool created = read_tables(given, tables) && borrow_store(self, call) &&
                   WITHOUT_GIL(pumice_store_create(call->queue, &options, &self->tables->store));
    free(tables);
    return created;
}

static bool read_features(Store *self, PyObject *given)
{
    for (Py_ssize_t i = 0; i < self->tables->feature_count; i++) {
        pumice_table *table = &self->tables->features[i];
        PyObject *record = PyTuple_GetItem(given, i);
        long long number;
        *table = (pumice_table){sizeof *table};
        if (!READ_FIELD(record, table, "L", &number) ||
            !succeeded(pumice_store_get(self->tables->store, number, table)) ||
            !read_padding(FIELD(record, padding), table))
            return false;
    }
    return true;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    struct call call = {0};
    pumice_store_options options = {sizeof options};
    PyObject *device_array, *tables, *features;
    int round_to_nearest = false;
    if (!PyArg_ParseTuple(arguments, "OOO!O!|iKpK", &call.library, &device_array, &PyTuple_Type,
                          &tables, &PyTuple_Type, &features, &options.optimizer,
                          &options.device_bytes, &round_to_nearest, &options.seed))
        return NULL;
    options.round_to_nearest = round_to_nearest;
    Store *self = (Store *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->library = Py_NewRef(call.library);
    self->device_array = Py_NewRef(device_array);
    Py_ssize_t count = PyTuple_Size(features);
    self->tables = malloc(sizeof *self->tables + (size_t)count * sizeof(pumice_table));
    if (self->tables)
        *self->tables = (struct tables){{1, destroy_tables}, .feature_count = count};
    bool done = self->tables
                    ? create_store(self, &call, tables, options) && read_features(self, features)
                    : PyErr_NoMemory() != NULL;
    PyObject *result = call_end(&call, done ? &self->base : NULL);
    Py_DECREF(self);
    return result;
}

static void deallocate(PyObject *object)
{
    Store *self = (Store *)object;
    if (self->tables)
        owner_release(&self->tables->owner);
    Py_DECREF(self->library);
    Py_DECREF(self->device_array);
    PyObject_Free(self);
    Py_DECREF(store_type);
}

/* ---- Methods ---- */

/* Adds one of a table's arrays to `parts`. What lies on the host is lent as the CPU's, or if
 * `mapped` as the GPU's, which reaches it at the same address. */
static bool lend(const Store *self, const struct call *call, const pumice_table *table,
                 struct state_slot slot, bool mapped, PyObject *parts)
{
    struct slot_shape shape = slot_shape(table, slot);
    struct array array = {
        slot_data(table, slot), slot.type, shape.rank, {shape.sizes[0], shape.sizes[1]}};
    pumice_location location = PUMICE_IN_DEVICE; /* for a table without rows */
    if (array.data &&
        !succeeded(pumice_locate(pumice_queue_device(call->queue), array.data, &location)))
        return false;
    bool on_host = location != PUMICE_IN_DEVICE;
    struct dl_device device = on_host && !mapped ? (struct dl_device){DL_CPU} : call->device;
    return set_item(parts, slot.name, memory_lend(&self->tables->owner, device, &array));
}

static PyObject *memory_of(PyObject *object, PyObject *arguments)
{
    Store *self = (Store *)object;
    struct call call = {self->library};
    pumice_table table = {sizeof table};
    long long number;
    int mapped = false;
    if (!PyArg_ParseTuple(arguments, "L|p", &number, &mapped) ||
        !succeeded(pumice_store_get(self->tables->store, number, &table)))
        return NULL;
    table.columns = table.stride; /* a quantized row is lent as its bytes */
    struct state_slot weight = {"weight", offsetof(pumice_table, data), table.type, PER_ELEMENT};
    PyObject *parts = PyDict_New();
    bool done =
        parts && borrow_store(self, &call) && lend(self, &call, &table, weight, mapped, parts);
    for (int i = 0; done && i < slot_count(table.optimizer); i++)
        done = lend(self, &call, &table, slot_of(table.optimizer, i), mapped, parts);
    if (!done ||
        (table.random_state && !lend(self, &call, &table, RANDOM_STATE_SLOT, mapped, parts)))
        Py_CLEAR(parts);
    call_end(&call, NULL);
    return parts;
}

static PyObject *flush(PyObject *object, PyObject *evicts)
{
    Store *self = (Store *)object;
    struct call call = {self->library};
    pumice_status (*write_back)(pumice_queue *, pumice_store *) =
        evicts == Py_True ? pumice_store_evict : pumice_store_flush;
    bool done = borrow_store(self, &call) &&
                WITHOUT_GIL(write_back(call.queue, self->tables->store)) &&
                WITHOUT_GIL(pumice_queue_drain(call.queue, PUMICE_FOREVER));
    return call_end(&call, done ? Py_None : NULL);
}

static PyObject *counters(PyObject *object, PyObject *Py_UNUSED(nothing))
{
    Store *self = (Store *)object;
    struct call call = {self->library};
    pumice_store_counters n = {sizeof n};
    bool done = borrow_store(self, &call) &&
                WITHOUT_GIL(pumice_store_read_counters(call.queue, self->tables->store, &n));
    call_end(&call, NULL);
    return done ? Py_BuildValue("{sL,sL,sL,sL,sL,sL,sL,sL}", "device_bytes", n.device_bytes,
                                "host_bytes", n.host_bytes, "host_tables", n.host_tables,
                                "cache_rows", n.cache_rows, "hits", n.hits, "misses", n.misses,
                                "filled", n.filled, "written", n.written)
                : NULL;
}

typedef pumice_status file_use(pumice_queue *queue, pumice_store *store, const char *path);

/* Given the system's reason, OSError becomes the subclass for it, such as FileNotFoundError. */
static bool use_file(file_use *use, pumice_queue *queue, pumice_store *store, const char *path)
{
    PyThreadState *thread = PyEval_SaveThread();
    pumice_status status = use(queue, store, path);
    int reason = errno;
    PyEval_RestoreThread(thread);
    if (status != PUMICE_FILE_ERROR || !reason)
        return succeeded(status);
    PyObject *error = PyObject_CallFunction(PyExc_OSError, "iN", reason,
                                            PyUnicode_FromFormat("%s", pumice_last_error()));
    if (error) /* Python 3.10's `except` goes by the type that is given here */
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return false;
}

static PyObject *with_file(Store *self, PyObject *name, file_use *use)
{
    struct call call = {self->library};
    PyObject *bytes;
    if (!PyUnicode_FSConverter(name, (void *)&bytes))
        return NULL;
    const char *path = PyBytes_AsString(bytes);
    bool done = borrow_store(self, &call) && use_file(use, call.queue, self->tables->store, path);
    Py_DECREF(bytes);
    return call_end(&call, done ? Py_None : NULL);
}

static PyObject *save(PyObject *self, PyObject *path)
{
    return with_file((Store *)self, path, pumice_store_save);
}

static PyObject *load(PyObject *self, PyObject *path)
{
    return with_file((Store *)self, path, pumice_store_load);
}

static PyMethodDef methods[] = {
    {"memory", memory_of, METH_VARARGS},
    {"flush", flush, METH_O},
    {"counters", counters, METH_NOARGS},
    {"save", save, METH_O},
    {"load", load, METH_O},

    {0},
};

PyType_Spec store_spec = {
    "pumice._native.Store", sizeof(Store),
    .slots = (PyType_Slot[]){
        {Py_tp_new, create}, {Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}}};
