#include "store.h"

#include "memory.h"
#include "queues.h"

/* Tensors that show the tables keep this alive, after the Store object too. */
struct tables {
    struct owner owner;
    pumice_store *store;
    pumice_queue *_Atomic last_queue; /* on a GPU */
};

typedef struct {
    PyObject base;
    PyObject *library, *anchor; /* an array on the store's device, to find its current stream */
    struct dl_device place;
    struct tables *tables;
    pumice_table *features;
    Py_ssize_t feature_count;
} Store;

static void destroy_tables(struct owner *owner)
{
    struct tables *tables = (struct tables *)owner;
    if (tables->last_queue)
        pumice_queue_drain(tables->last_queue, PUMICE_FOREVER);
    pumice_store_destroy(tables->store);
    free(tables);
}

static bool borrow_anchor(Store *self, struct call *call)
{
    struct array anchor;
    if (!call_borrow(call, self->anchor, "the store", ANY_STRIDES, &anchor))
        return false;
    if (call->place.type != DL_CPU && self->tables->last_queue != call->queue) {
        gpu_queue_add_users(call->queue, 1); /* for good: the tables may go without the GIL */
        self->tables->last_queue = call->queue;
    }
    return true;
}

bool store_lend_tables(PyObject *store, struct call *call, pumice_embed_params *lookup)
{
    Store *self = (Store *)store;
    lookup->tables = self->features;
    lookup->table_count = self->feature_count;
    return borrow_anchor(self, call);
}

/* ---- Creating ---- */

static bool read_tables(PyObject *given, pumice_store_table *tables)
{
    for (Py_ssize_t i = 0; i < PyTuple_Size(given); i++) {
        pumice_store_table *table = &tables[i];
        table->size = sizeof *table;
        if (!PyArg_Parse(PyTuple_GetItem(given, i), "(sLLO&iL)", &table->name, &table->rows,
                         &table->columns, read_type, &table->type, &table->placement,
                         &table->cache_rows))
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
    bool created = read_tables(given, tables) && borrow_anchor(self, call) &&
                   WITHOUT_GIL(pumice_store_create(call->queue, &options, &self->tables->store));
    free(tables);
    self->place = call->place;
    return created;
}

static bool read_features(Store *self, PyObject *given)
{
    for (Py_ssize_t i = 0; i < self->feature_count; i++) {
        pumice_table *table = &self->features[i];
        PyObject *padding;
        long long number;
        table->size = sizeof *table;
        if (!PyArg_Parse(PyTuple_GetItem(given, i), "(LO)", &number, &padding) ||
            !succeeded(pumice_store_get(self->tables->store, number, table)) ||
            !read_padding(padding, table))
            return false;
    }
    return true;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    struct call call = {0};
    pumice_store_options options = {sizeof options};
    PyObject *anchor, *tables, *features;
    int round_to_nearest;
    if (!PyArg_ParseTuple(arguments, "OOO!O!iKpK", &call.library, &anchor, &PyTuple_Type, &tables,
                          &PyTuple_Type, &features, &options.optimizer, &options.device_bytes,
                          &round_to_nearest, &options.seed))
        return NULL;
    options.round_to_nearest = round_to_nearest;
    Store *self = (Store *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->library = Py_NewRef(call.library);
    self->anchor = Py_NewRef(anchor);
    self->feature_count = PyTuple_Size(features);
    self->features = calloc((size_t)self->feature_count + 1, sizeof *self->features);
    self->tables = malloc(sizeof *self->tables);
    if (self->tables)
        *self->tables = (struct tables){{1, destroy_tables}};
    bool done = self->features && self->tables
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
    free(self->features);
    Py_DECREF(self->library);
    Py_DECREF(self->anchor);
    PyObject_Free(self);
    Py_DECREF(store_type);
}

/* ---- Methods ---- */

/* What lies on the host is lent as the CPU's. */
static PyObject *lend(const Store *self, const struct call *call, struct array array)
{
    pumice_location place;
    if (!array.data && array_size(&array))
        Py_RETURN_NONE;
    if (!succeeded(pumice_locate(pumice_queue_device(call->queue), array.data, &place)))
        return NULL;
    bool on_host = array.data && place != PUMICE_IN_DEVICE;
    return memory_lend(&self->tables->owner, on_host ? (struct dl_device){DL_CPU} : self->place,
                       &array);
}

static PyObject *memory_of(PyObject *object, PyObject *number)
{
    Store *self = (Store *)object;
    struct call call = {self->library};
    pumice_table table = {sizeof table};
    if (!succeeded(pumice_store_get(self->tables->store, PyLong_AsLongLong(number), &table)) ||
        !borrow_anchor(self, &call))
        return call_end(&call, NULL);
    struct array weight = {table.data, table.type, 2, {table.rows, table.columns}};
    struct array random = {table.random_state, PUMICE_I64, 1, {1}}, state = weight;
    state.data = table.optimizer_state;
    state.type = PUMICE_F32;
    state.rank = table.optimizer == PUMICE_ADAGRAD ? 2 : table.optimizer == PUMICE_ROWWISE_ADAGRAD;
    PyObject *all = Py_BuildValue("NNN", lend(self, &call, weight), lend(self, &call, state),
                                  lend(self, &call, random));
    call_end(&call, NULL);
    return all;
}

static PyObject *flush(PyObject *object, PyObject *evicts)
{
    Store *self = (Store *)object;
    struct call call = {self->library};
    pumice_status (*write_back)(pumice_queue *, pumice_store *) =
        evicts == Py_True ? pumice_store_evict : pumice_store_flush;
    bool done = borrow_anchor(self, &call) &&
                WITHOUT_GIL(write_back(call.queue, self->tables->store)) &&
                WITHOUT_GIL(pumice_queue_drain(call.queue, PUMICE_FOREVER));
    return call_end(&call, done ? Py_None : NULL);
}

static PyObject *counters(PyObject *object, PyObject *Py_UNUSED(nothing))
{
    Store *self = (Store *)object;
    struct call call = {self->library};
    pumice_store_counters n = {sizeof n};
    bool done = borrow_anchor(self, &call) &&
                WITHOUT_GIL(pumice_store_read_counters(call.queue, self->tables->store, &n));
    call_end(&call, NULL);
    return done ? Py_BuildValue("LLLLLLLL", n.device_bytes, n.host_bytes, n.host_tables,
                                n.cache_rows, n.hits, n.misses, n.filled, n.written)
                : NULL;
}

static PyObject *with_file(Store *self, PyObject *name,
                           pumice_status (*use)(pumice_queue *, pumice_store *, const char *))
{
    struct call call = {self->library};
    PyObject *bytes;
    if (!PyUnicode_FSConverter(name, (void *)&bytes))
        return NULL;
    const char *path = PyBytes_AsString(bytes);
    bool done =
        borrow_anchor(self, &call) && WITHOUT_GIL(use(call.queue, self->tables->store, path));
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
    {"memory", memory_of, METH_O}, {"flush", flush, METH_O}, {"counters", counters, METH_NOARGS},
    {"save", save, METH_O},        {"load", load, METH_O},   {0},
};

PyType_Spec store_spec = {
    "pumice._native.Store", sizeof(Store),
    .slots = (PyType_Slot[]){
        {Py_tp_new, create}, {Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}}};
