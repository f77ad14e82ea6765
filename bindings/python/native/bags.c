/* Embedding bags and their backward pass. Each call takes a `Lookup`, from pumice/_records.py. */
#include "lookup.h"

/* ---- Forward ---- */

static PyObject *embed(struct lookup *lookup, PyObject *type)
{
    struct call *call = &lookup->call;
    pumice_embed_params *params = &lookup->params;
    struct array *output = &lookup->output;
    output->type = params->tables[0].type;
    if (type != Py_None && !read_type(type, &output->type))
        return NULL;
    PyObject *result = call_allocate(call, output);
    if (!result || !array_size(output))
        return result;
    params->output = output->data;
    params->output_type = output->type;
    params->zeroes_unused_rows = true;
    bool done = CALL_ENQUEUE(call, pumice_embed, pumice_embed_plan, params) && call_check(call);
    return done ? result : NULL;
}

PyObject *native_embed(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct lookup lookup = {0};
    PyObject *given, *type = Py_None;
    if (!PyArg_ParseTuple(arguments, "OO|O", &lookup.call.library, &given, &type))
        return NULL;
    return call_end(&lookup.call, lookup_borrow(&lookup, given) ? embed(&lookup, type) : NULL);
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
    bool done = lookup_borrow(&lookup, given) &&
                CALL_ENQUEUE(call, pumice_embed_prefetch, plan_prefetch, &lookup.params);
    return call_end(call, done ? Py_None : NULL);
}

static PyObject *quantize(struct call *call, PyObject *weight, pumice_quantization quantization)
{
    pumice_table from;
    if (!borrow_table(call, weight, is_float_or_half, &from))
        return NULL;
    struct array bytes = {
        .type = PUMICE_U8,
        .rank = 2,
        .shape = {from.rows, pumice_quantized_row_bytes(quantization, from.columns)}};
    PyObject *result = call_allocate(call, &bytes);
    pumice_table to = {sizeof to, bytes.data, from.rows, from.columns,
                       .quantization = quantization};
    return result && WITHOUT_GIL(pumice_quantize(call->queue, &to, &from)) ? result : NULL;
}

PyObject *native_quantize(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct call call = {0};
    PyObject *weight;
    pumice_quantization quantization;
    if (!PyArg_ParseTuple(arguments, "OOi", &call.library, &weight, &quantization))
        return NULL;
    return call_end(&call, quantize(&call, weight, quantization));
}

/* ---- Backward ---- */

static bool borrow_gradient(struct lookup *lookup, PyObject *given, pumice_backward_params *params)
{
    if (given == Py_None)
        return true;
    const struct array *output = &lookup->output;
    struct array gradient;
    if (!borrow_typed(&lookup->call, given, "gradient", is_real, CONTIGUOUS_ROWS, &gradient))
        return false;
    params->gradient = gradient.data;
    params->gradient_stride = array_row_stride(&gradient);
    params->gradient_type = gradient.type;
    return (gradient.rank == output->rank &&
            !memcmp(gradient.shape, output->shape, (size_t)output->rank * sizeof *output->shape)) ||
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
           READ_FIELD(given, betas, "(dd)", &params->beta1, &params->beta2) &&
           READ_FIELD(given, weight_decay, "f", &params->weight_decay) &&
           READ_FIELD(given, decay_mode, "i", &params->decay_mode) &&
           READ_FIELD(given, max_gradient, "f", &params->max_gradient) &&
           borrow_data(call, FIELD(given, device_learning_rate),
                       (void *)&params->device_learning_rate) &&
           borrow_data(call, FIELD(given, gradient_scale), (void *)&params->gradient_scale) &&
           borrow_data(call, FIELD(given, skip), (void *)&params->skip_update);
}

/* `member` is left NULL for None. */
static bool borrow_sparse(struct call *call, PyObject *given, pumice_sparse_gradient *sparse,
                          const pumice_sparse_gradient **member)
{
    if (given == Py_None)
        return true;
    struct array values;
    if (!call_borrow(call, FIELD(given, values), "gradient", ANY_STRIDES, &values))
        return false;
    *sparse = (pumice_sparse_gradient){
        sizeof *sparse, values.shape[0], .values = values.type == PUMICE_F32 ? values.data : NULL,
        .stride = values.shape[1], .values_f64 = values.type == PUMICE_F64 ? values.data : NULL};
    *member = sparse;
    return borrow_data(call, FIELD(given, used), (void *)&sparse->count) &&
           borrow_data(call, FIELD(given, tables), (void *)&sparse->tables) &&
           borrow_data(call, FIELD(given, rows), (void *)&sparse->rows);
}

static bool borrow_weight_gradients(struct call *call, PyObject *given,
                                    pumice_backward_params *params)
{
    return borrow_data(call, given,
                       params->forward->weights_f64 ? (void *)&params->weight_gradients_f64
                                                    : (void *)&params->weight_gradients);
}

PyObject *native_backward(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"library", "lookup",           "gradient",  "update",
                            "sparse",  "weight_gradients", "coalesced", NULL};
    struct lookup lookup = {0};
    struct call *call = &lookup.call;
    PyObject *given, *gradient = Py_None, *update = Py_None, *entries = Py_None,
                     *weight_gradients = Py_None, *sums = Py_None;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OO|OOOOO", names, &call->library, &given,
                                     &gradient, &update, &entries, &weight_gradients, &sums))
        return NULL;
    pumice_sparse_gradient sparse, coalesced;
    pumice_backward_params params = {sizeof params, &lookup.params};
    bool done = lookup_borrow(&lookup, given) && borrow_gradient(&lookup, gradient, &params) &&
                (update == Py_None || borrow_update(call, update, &params)) &&
                borrow_sparse(call, entries, &sparse, &params.sparse) &&
                borrow_sparse(call, sums, &coalesced, &params.coalesced) &&
                borrow_weight_gradients(call, weight_gradients, &params) &&
                CALL_ENQUEUE(call, pumice_embed_backward, pumice_embed_backward_plan, &params) &&
                call_check(call);
    return call_end(call, done ? Py_None : NULL);
}

/* An optimizer would sum halves in their own type, and would train a padding row. */
static bool can_spread(const struct lookup *lookup, int64_t most)
{
    const pumice_table *table = lookup->params.tables;
    int64_t count = lookup->params.index_count;
    return table->type == PUMICE_F32 && !table->has_padding && table->rows && count &&
           count <= most && array_size(&lookup->output);
}

static PyObject *spread(struct lookup *lookup, PyObject *gradient)
{
    struct call *call = &lookup->call;
    int64_t count = lookup->params.index_count;
    struct array rows = {.type = PUMICE_I64, .rank = 2, .shape = {1, count}};
    struct array values = {
        .type = PUMICE_F32, .rank = 2, .shape = {count, lookup->output.shape[1]}};
    PyObject *made_rows = call_allocate(call, &rows);
    PyObject *made_values = made_rows ? call_allocate(call, &values) : NULL;
    pumice_sparse_gradient sparse = {sizeof sparse, count, .rows = rows.data,
                                     .values = values.data};
    pumice_backward_params params = {sizeof params, &lookup->params, .sparse = &sparse,
                                     .entry_per_index = true};
    bool done = made_values && borrow_gradient(lookup, gradient, &params) &&
                CALL_ENQUEUE(call, pumice_embed_backward, pumice_embed_backward_plan, &params) &&
                call_check(call);
    return done ? PyTuple_Pack(2, made_rows, made_values) : NULL;
}

PyObject *native_spread(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct lookup lookup = {0};
    PyObject *given, *gradient;
    long long most;
    if (!PyArg_ParseTuple(arguments, "OOOL", &lookup.call.library, &given, &gradient, &most))
        return NULL;
    PyObject *entries = NULL;
    if (lookup_borrow(&lookup, given))
        entries = can_spread(&lookup, most) ? spread(&lookup, gradient) : Py_NewRef(Py_None);
    call_end(&lookup.call, NULL);
    return entries;
}
