/* Embedding bags and their backward pass. Each call takes a `Lookup`, from pumice/_bags.py. */
#include "store.h"

/* The types and the layout that an operand may have. */
static const struct kind {
    unsigned types;
    const char *names;
    enum layout layout;
} rows_of_values = {1U << PUMICE_F32 | 1U << PUMICE_F16 | 1U << PUMICE_BF16,
                    "float32, float16 or bfloat16", WHOLE_ROWS},
  integers = {1U << PUMICE_I32 | 1U << PUMICE_I64, "int32 or int64", NO_GAPS},
  floats = {1U << PUMICE_F32, "float32", NO_GAPS};

struct lookup {
    struct call call;
    pumice_embed_params params;
    pumice_table table;
};

/* None gives an array without data. */
static bool borrow(struct call *call, PyObject *object, const char *name, const struct kind *kind,
                   struct array *array)
{
    if (object == Py_None) {
        *array = (struct array){.rank = 1};
        return true;
    }
    return call_borrow(call, object, name, kind->layout, array) &&
           (kind->types >> array->type & 1 || RAISE(TypeError, "`%s` must be %s, not %S", name,
                                                    kind->names, call_dtype(call, object)));
}

static bool borrow_matrix(struct call *call, PyObject *object, const char *name,
                          struct array *array, int64_t *stride)
{
    if (!borrow(call, object, name, &rows_of_values, array))
        return false;
    if (array->rank != 2)
        return RAISE(ValueError, "`%s` must have two axes, not %d", name, array->rank);
    *stride = array->shape[0] > 1 && array->shape[1] ? array->strides[0] : 0;
    return true;
}

static bool borrow_table(struct lookup *lookup, PyObject *weight, PyObject *padding)
{
    struct array array;
    int64_t stride;
    if (!borrow_matrix(&lookup->call, weight, "weight", &array, &stride))
        return false;
    lookup->table = (pumice_table){sizeof(pumice_table), array.data, array.shape[0],
                                   array.shape[1],       stride,     array.type};
    lookup->params.tables = &lookup->table;
    lookup->params.table_count = 1;
    return read_padding(padding, &lookup->table);
}

static bool borrow_lookup(struct lookup *lookup, PyObject *given)
{
    struct call *call = &lookup->call;
    pumice_embed_params *params = &lookup->params;
    PyObject *tables, *indices, *offsets, *weights, *padding;
    struct array array;
    params->size = sizeof *params;
    if (!PyArg_ParseTuple(given, "OOOOLiO", &tables, &indices, &offsets, &weights, &params->batch,
                          &params->pooling, &padding) ||
        !borrow(call, indices, "input", &integers, &array))
        return false;
    params->indices = array.data;
    params->index_count = array_size(&array);
    params->index_type = array.type;

    if (!borrow(call, offsets, "offsets", &integers, &array))
        return false;
    params->offsets = array.data;
    params->offset_count = array_size(&array);
    params->offset_type = array.type;
    if (offsets != Py_None && !params->offset_count) /* no bags, and so no index is in one */
        params->index_count = 0;

    if (!borrow(call, weights, "per_sample_weights", &floats, &array))
        return false;
    params->weights = array.data;
    if (array.data && array_size(&array) < params->index_count)
        return RAISE(ValueError, "`per_sample_weights` must have a value for each index");
    return Py_IS_TYPE(tables, store_type) ? store_lend_tables(tables, call, params)
                                          : borrow_table(lookup, tables, padding);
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
    return CALL_FIND_WORKSPACE(call, pumice_embed_plan, params) &&
                   WITHOUT_GIL(pumice_embed(call->queue, params)) && call_check(call)
               ? result
               : NULL;
}

PyObject *native_embed(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct lookup lookup = {0};
    PyObject *given, *type = Py_None;
    if (!PyArg_ParseTuple(arguments, "OO!|O", &lookup.call.library, &PyTuple_Type, &given, &type))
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
    if (!PyArg_ParseTuple(arguments, "OO!", &call->library, &PyTuple_Type, &given))
        return NULL;
    bool done = borrow_lookup(&lookup, given) &&
                CALL_FIND_WORKSPACE(call, plan_prefetch, &lookup.params) &&
                WITHOUT_GIL(pumice_embed_prefetch(call->queue, &lookup.params));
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

static bool borrow_sparse(struct lookup *lookup, PyObject *given, pumice_sparse_gradient *sparse)
{
    PyObject *count, *rows, *values;
    *sparse = (pumice_sparse_gradient){sizeof *sparse};
    return PyArg_ParseTuple(given, "LOOO", &sparse->capacity, &count, &rows, &values) &&
           borrow_data(&lookup->call, count, (void *)&sparse->count) &&
           borrow_data(&lookup->call, rows, (void *)&sparse->rows) &&
           borrow_data(&lookup->call, values, (void *)&sparse->values);
}

PyObject *native_backward(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct lookup lookup = {0};
    struct call *call = &lookup.call;
    pumice_sparse_gradient sparse;
    pumice_backward_params params = {sizeof params, &lookup.params};
    PyObject *given, *gradient, *device_rate, *entries, *weight_gradients;
    if (!PyArg_ParseTuple(arguments, "OO!O(iffO)OO", &call->library, &PyTuple_Type, &given,
                          &gradient, &params.optimizer, &params.learning_rate, &params.epsilon,
                          &device_rate, &entries, &weight_gradients))
        return NULL;
    params.sparse = entries != Py_None ? &sparse : NULL;
    bool done = borrow_lookup(&lookup, given) && borrow_gradient(&lookup, gradient, &params) &&
                borrow_data(call, device_rate, (void *)&params.device_learning_rate) &&
                borrow_data(call, weight_gradients, (void *)&params.weight_gradients) &&
                (!params.sparse || borrow_sparse(&lookup, entries, &sparse)) &&
                CALL_FIND_WORKSPACE(call, pumice_embed_backward_plan, &params) &&
                WITHOUT_GIL(pumice_embed_backward(call->queue, &params)) && call_check(call);
    return call_end(call, done ? Py_None : NULL);
}
