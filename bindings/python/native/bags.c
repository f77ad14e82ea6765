/* Embedding bags and their backward pass. Each call takes a `Lookup`, from pumice/_records.py. */
#include "store.h"

static bool is_index(pumice_type type)
{
    return type == PUMICE_I32 || type == PUMICE_I64;
}

static bool is_f32(pumice_type type)
{
    return type == PUMICE_F32;
}

struct lookup {
    struct call call;
    pumice_embed_params params;
    pumice_table table;
};

/* None gives an array without data. */
static bool borrow(struct call *call, PyObject *object, const char *name, type_test *takes,
                   enum layout layout, struct array *array)
{
    if (object == Py_None) {
        *array = (struct array){.rank = 1};
        return true;
    }
    return call_borrow(call, object, name, layout, array) &&
           (takes(array->type) || RAISE(TypeError, "`%s` must be %s, not %S", name,
                                        types_passing(takes).text, call_dtype(call, object)));
}

static bool borrow_matrix(struct call *call, PyObject *object, const char *name,
                          struct array *array, int64_t *stride)
{
    if (!borrow(call, object, name, is_float_or_half, CONTIGUOUS_ROWS, array))
        return false;
    if (array->rank != 2)
        return RAISE(ValueError, "`%s` must have two axes, not %d", name, array->rank);
    *stride = array->shape[0] > 1 && array->shape[1] ? array->strides[0] : 0;
    return true;
}

static bool borrow_table(struct lookup *lookup, PyObject *weight)
{
    struct array array;
    int64_t stride;
    if (!borrow_matrix(&lookup->call, weight, "weight", &array, &stride))
        return false;
    lookup->table = (pumice_table){sizeof(pumice_table), array.data, array.shape[0],
                                   array.shape[1],       stride,     array.type};
    lookup->params.tables = &lookup->table;
    lookup->params.table_count = 1;
    return true;
}

static bool borrow_lookup(struct lookup *lookup, PyObject *given)
{
    struct call *call = &lookup->call;
    pumice_embed_params *params = &lookup->params;
    struct array array;
    params->size = sizeof *params;
    params->batch = PyLong_AsLongLong(FIELD(given, batch));
    params->pooling = (pumice_pooling)PyLong_AsLong(FIELD(given, pooling));
    if (PyErr_Occurred() ||
        !borrow(call, FIELD(given, indices), "input", is_index, CONTIGUOUS, &array))
        return false;
    params->indices = array.data;
    params->index_count = array_size(&array);
    params->index_type = array.type;

    PyObject *offsets = FIELD(given, offsets);
    if (!borrow(call, offsets, "offsets", is_index, CONTIGUOUS, &array))
        return false;
    params->offsets = array.data;
    params->offset_count = array_size(&array);
    params->offset_type = array.type;
    if (offsets != Py_None && !params->offset_count) /* no bags, and so no index is in one */
        params->index_count = 0;

    if (!borrow(call, FIELD(given, weights), "per_sample_weights", is_f32, CONTIGUOUS, &array))
        return false;
    params->weights = array.data;
    if (array.data && array_size(&array) < params->index_count)
        return RAISE(ValueError, "`per_sample_weights` must have a value for each index");

    PyObject *tables = FIELD(given, tables);
    if (tables && Py_IS_TYPE(tables, store_type))
        return store_lend_tables(tables, call, params);
    return borrow_table(lookup, tables) && read_padding(FIELD(given, padding), &lookup->table);
}

static void shape_output(const pumice_embed_params *params, struct array *output)
{
    bool pools = params->pooling != PUMICE_POOL_NONE;
    output->rank = 2;
    output->shape[0] = pools ? params->batch : params->index_count;
    output->shape[1] = 0;
    for (int64_t i = 0; i < (pools ? params->table_count : 1); i++)
        output->shape[1] += params->tables[i].columns;
}

/* ---- Forward ---- */

static PyObject *embed(struct lookup *lookup, PyObject *type)
{
    struct call *call = &lookup->call;
    pumice_embed_params *params = &lookup->params;
    struct array output = {.type = params->tables[0].type};
    if (type != Py_None && !read_type(type, &output.type))
        return NULL;
    shape_output(params, &output);
    PyObject *result = call_allocate(call, &output);
    if (!result || !array_size(&output))
        return result;
    params->output = output.data;
    params->output_type = output.type;
    bool done = CALL_ENQUEUE(call, pumice_embed, pumice_embed_plan, params) && call_check(call);
    return done ? result : NULL;
}

PyObject *native_embed(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct lookup lookup = {0};
    PyObject *given, *type = Py_None;
    if (!PyArg_ParseTuple(arguments, "OO|O", &lookup.call.library, &given, &type))
        return NULL;
    return call_end(&lookup.call, borrow_lookup(&lookup, given) ? embed(&lookup, type) : NULL);
}

/* A prefetch needs no more workspace than the lookup would. */
static pumice_status plan_prefetch(pumice_queue *queue, const pumice_embed_params *params,
                                   pumice_plan *plan)
{
    pumice_embed_params whole = *params;
    whole.output = plan; /* any address will do */
    return pumice_embed_plan(queue, &whole, plan);
}

PyObject *native_prefetch(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct lookup lookup = {0};
    struct call *call = &lookup.call;
    PyObject *given;
    if (!PyArg_ParseTuple(arguments, "OO", &call->library, &given))
        return NULL;
    bool done = borrow_lookup(&lookup, given) &&
                CALL_ENQUEUE(call, pumice_embed_prefetch, plan_prefetch, &lookup.params);
    return call_end(call, done ? Py_None : NULL);
}

/* ---- Backward ---- */

static bool borrow_gradient(struct lookup *lookup, PyObject *given, pumice_backward_params *params)
{
    if (given == Py_None)
        return true;
    struct array gradient, output;
    if (!borrow_matrix(&lookup->call, given, "gradient", &gradient, &params->gradient_stride))
        return false;
    params->gradient = gradient.data;
    params->gradient_type = gradient.type;
    shape_output(&lookup->params, &output);
    return (gradient.shape[0] == output.shape[0] && gradient.shape[1] == output.shape[1]) ||
           RAISE(ValueError, "`gradient` does not have the output's shape");
}

/* For the arrays that the package itself makes, with the right types and sizes. */
static bool borrow_data(struct call *call, PyObject *object, void *pointer)
{
    struct array array = {0};
    if (object != Py_None && !call_borrow(call, object, "gradient", ANY_STRIDES, &array))
        return false;
    *(void **)pointer = array.data;
    return true;
}

static bool borrow_update(struct call *call, PyObject *given, pumice_backward_params *params)
{
    return READ_FIELD(given, optimizer, "i", &params->optimizer) &&
           READ_FIELD(given, learning_rate, "f", &params->learning_rate) &&
           READ_FIELD(given, epsilon, "f", &params->epsilon) &&
           borrow_data(call, FIELD(given, device_learning_rate),
                       (void *)&params->device_learning_rate);
}

static bool borrow_sparse(struct call *call, PyObject *given, pumice_sparse_gradient *sparse)
{
    struct array rows;
    if (!call_borrow(call, FIELD(given, rows), "gradient", ANY_STRIDES, &rows))
        return false;
    *sparse = (pumice_sparse_gradient){sizeof *sparse, array_size(&rows), .rows = rows.data};
    return borrow_data(call, FIELD(given, used), (void *)&sparse->count) &&
           borrow_data(call, FIELD(given, values), (void *)&sparse->values);
}

PyObject *native_backward(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"library", "lookup",           "gradient", "update",
                            "sparse",  "weight_gradients", NULL};
    struct lookup lookup = {0};
    struct call *call = &lookup.call;
    PyObject *given, *gradient = Py_None, *update = Py_None, *entries = Py_None,
                     *weight_gradients = Py_None;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OO|OOOO", names, &call->library, &given,
                                     &gradient, &update, &entries, &weight_gradients))
        return NULL;
    pumice_sparse_gradient sparse;
    pumice_backward_params params = {sizeof params, &lookup.params,
                                     .sparse = entries != Py_None ? &sparse : NULL};
    bool done = borrow_lookup(&lookup, given) && borrow_gradient(&lookup, gradient, &params) &&
                (update == Py_None || borrow_update(call, update, &params)) &&
                (entries == Py_None || borrow_sparse(call, entries, &sparse)) &&
                borrow_data(call, weight_gradients, (void *)&params.weight_gradients) &&
                CALL_ENQUEUE(call, pumice_embed_backward, pumice_embed_backward_plan, &params) &&
                call_check(call);
    return call_end(call, done ? Py_None : NULL);
}
