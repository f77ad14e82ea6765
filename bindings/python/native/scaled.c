/* scaled_matmul and grouped_matmul. */
#include "matrices.h"
#include "pumice/detail/operand_rules.h"

struct request {
    struct call call;
    struct matrices operands[2];
    PyObject *objects[2], *scale_objects[2], *output_type;
    pumice_gemm_scale scales[2];
    pumice_gemm_batch batch;
    pumice_gemm_params params;
};

static const char *const operand_names[] = {"a", "b"};
static const char *const scale_names[] = {"a_scale", "b_scale"};

/* ---- Types ---- */

/* `is_scaled`: an operand must have 8 bits, and the result is not of integers by default. */
static bool settle_types(struct request *request, bool is_scaled)
{
    pumice_gemm_params *params = &request->params;
    pumice_type a = params->type, b = params->b_type;
    if (!types_multiply(a, b) || (is_scaled && !is_eight_bit(a) && !is_eight_bit(b)))
        return RAISE(
            TypeError,
            "the operands must be %stwo of float8, two of int8, or one of those and one of "
            "float16 or bfloat16; they are %S and %S",
            is_scaled ? "" : "of one floating-point type, ",
            call_dtype(&request->call, request->objects[OPERAND_A]),
            call_dtype(&request->call, request->objects[OPERAND_B]));
    if (request->output_type != Py_None)
        return read_type(request->output_type, &params->c_type);
    params->c_type = product_type(a, b, is_scaled);
    return true;
}

/* ---- Scales ---- */

static bool borrow_factors(struct request *request, enum operand which, struct array *factors)
{
    struct call *call = &request->call;
    PyObject *object = request->scale_objects[which];
    const char *name = scale_names[which];
    if (!is_eight_bit(request->operands[which].array.type))
        return RAISE(TypeError, "`%s` must be None, as `%s` is %S and only 8-bit types take scales",
                     name, operand_names[which], call_dtype(call, request->objects[which]));
    if (!call_borrow(call, object, name, ANY_STRIDES, factors))
        return false;
    if (factors->type != PUMICE_F32)
        return RAISE(TypeError, "`%s` must be float32, not %S", name, call_dtype(call, object));
    for (int axis = 0; axis < factors->rank; axis++)
        if (factors->strides[axis] < 0)
            return call_borrow(call, object, name, CONTIGUOUS, factors);
    return true;
}

struct scale_axes {
    struct scale_axis by_group, by_line, by_k;
};

/* A scale has its operand's axes, less that of k, and then that of the lines, if it has too few. */
static struct scale_axes axes_of(const struct array *factors, enum operand which, int operand_rank)
{
    struct scale_axis given[3] = {{1, 0}, {1, 0}, {1, 0}}; /* groups, rows and columns */
    for (int axis = 0; axis < factors->rank; axis++)
        given[3 - operand_rank + axis] =
            (struct scale_axis){factors->shape[axis], factors->strides[axis]};
    bool swaps = which == OPERAND_B && factors->rank == operand_rank;
    return (struct scale_axes){given[0], given[1 + swaps], given[2 - swaps]};
}

static bool refuse_shape(const struct array *factors, const struct array *operand,
                         enum operand which)
{
    PyObject *own = array_shape(factors), *others = own ? array_shape(operand) : NULL;
    if (others)
        PyErr_Format(PyExc_ValueError,
                     "`%s` has the shape %S, and `%s` %S: it needs one value, or one for each %s "
                     "or each 128 of them, and along k one for all or for each 128",
                     scale_names[which], own, operand_names[which], others,
                     which == OPERAND_A ? "row" : "column");
    Py_XDECREF(own);
    Py_XDECREF(others);
    return false;
}

static bool borrow_scale(struct request *request, enum operand which,
                         const pumice_gemm_scale **result)
{
    if (request->scale_objects[which] == Py_None)
        return true;
    struct array factors;
    if (!borrow_factors(request, which, &factors))
        return false;
    const struct array *operand = &request->operands[which].array;
    if (factors.rank > operand->rank)
        return refuse_shape(&factors, operand, which);

    const pumice_gemm_batch *batch = &request->batch;
    int64_t lines = which == OPERAND_A ? request->params.m : request->params.n;
    struct scale_axes axes = axes_of(&factors, which, operand->rank);
    if (batch->ragged == PUMICE_RAGGED_K && factors.rank == 1 &&
        axes.by_line.size == batch->count * lines) { /* each group's lines in turn */
        axes.by_group = (struct scale_axis){batch->count, lines * axes.by_line.stride};
        axes.by_line.size = lines;
    }
    pumice_gemm_scale *scale = &request->scales[which];
    if (!scale_fits(axes.by_line, axes.by_k, lines, request->params.k, scale) ||
        (axes.by_group.size != 1 && axes.by_group.size != batch->count))
        return refuse_shape(&factors, operand, which);
    scale->data = factors.data;
    scale->step = axes.by_group.size > 1 ? axes.by_group.stride : 0;
    *result = array_size(&factors) ? scale : NULL;
    return true;
}

/* ---- Both calls ---- */

static bool borrow_operands(struct request *request, int most_axes, bool is_scaled)
{
    for (enum operand which = OPERAND_A; which <= OPERAND_B; which++) {
        struct matrices *operand = &request->operands[which];
        if (!borrow_matrices(&request->call, request->objects[which], which, operand))
            return false;
        if (operand->array.rank < 2 || operand->array.rank > most_axes)
            return RAISE(ValueError, "`%s` must have two %saxes, and has %d", operand_names[which],
                         most_axes == 3 ? "or three " : "", operand->array.rank);
    }
    return set_operands(&request->operands[OPERAND_A], &request->operands[OPERAND_B],
                        &request->params) &&
           settle_types(request, is_scaled);
}

/* The result has an axis of groups if `rank` is 3. */
static PyObject *multiply(struct request *request, int rank)
{
    struct call *call = &request->call;
    pumice_gemm_params *params = &request->params;
    if (!borrow_scale(request, OPERAND_A, &params->a_scale) ||
        !borrow_scale(request, OPERAND_B, &params->b_scale))
        return NULL;
    struct array c = {.type = params->c_type, .rank = rank, .shape = {request->batch.count}};
    c.shape[rank - 2] = params->m;
    c.shape[rank - 1] = params->n;
    PyObject *result = call_allocate(call, &c);
    if (!result || !array_size(&c))
        return result;
    params->c = c.data;
    request->batch.c_step = rank == 3 ? params->m * params->n : 0;
    return CALL_ENQUEUE(call, pumice_gemm, pumice_gemm_plan, params) ? result : NULL;
}

/* ---- scaled_matmul ---- */

static bool borrow_bias(struct request *request, PyObject *object)
{
    pumice_gemm_params *params = &request->params;
    struct array bias;
    if (!call_borrow(&request->call, object, "bias", CONTIGUOUS, &bias))
        return false;
    if (bias.type != params->c_type)
        return RAISE(TypeError, "`bias` is %S, and the result %s",
                     call_dtype(&request->call, object), type_info(params->c_type).dtype);
    params->bias = bias.data;
    return (bias.rank == 1 && bias.shape[0] == params->n) ||
           RAISE(ValueError, "`bias` must be a vector of %lld values", (long long)params->n);
}

PyObject *native_scaled(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct request request = {.params = {sizeof request.params}};
    PyObject *bias;
    int batch_invariant;
    if (!PyArg_ParseTuple(arguments, "OOOOOOOp", &request.call.library, &request.objects[OPERAND_A],
                          &request.objects[OPERAND_B], &request.scale_objects[OPERAND_A],
                          &request.scale_objects[OPERAND_B], &bias, &request.output_type,
                          &batch_invariant))
        return NULL;
    request.params.flags = flags_of(batch_invariant);
    bool is_ready =
        borrow_operands(&request, 2, true) && (bias == Py_None || borrow_bias(&request, bias));
    return call_end(&request.call, is_ready ? multiply(&request, 2) : NULL);
}

/* ---- grouped_matmul ---- */

static bool borrow_ends(struct request *request, PyObject *object)
{
    struct array ends;
    if (!call_borrow(&request->call, object, "ends", CONTIGUOUS, &ends))
        return false;
    if (ends.type != PUMICE_I32)
        return RAISE(TypeError, "`ends` must be int32, not %S", call_dtype(&request->call, object));
    if (ends.rank != 1 || !ends.shape[0])
        return RAISE(ValueError, "`ends` must be a vector of one or more values");
    request->batch.ends = ends.data;
    request->batch.count = ends.shape[0];
    return true;
}

static PyObject *grouped(struct request *request, PyObject *ends)
{
    const struct matrices *a = &request->operands[OPERAND_A], *b = &request->operands[OPERAND_B];
    bool a_is_stack = a->array.rank == 3, b_is_stack = b->array.rank == 3;
    if ((ends == Py_None) != (a_is_stack && b_is_stack))
        return PyErr_Format(PyExc_ValueError,
                            "`ends` must be None if, and only if, both operands have three axes");
    pumice_gemm_batch *batch = &request->batch;
    *batch = (pumice_gemm_batch){sizeof *batch, a->count, a->step, b->step};
    if (!b_is_stack)
        batch->ragged = a_is_stack ? PUMICE_RAGGED_N : PUMICE_RAGGED_K;
    if (ends != Py_None && !borrow_ends(request, ends))
        return NULL;
    const struct matrices *stack = b_is_stack ? b : a;
    if (stack->array.rank == 3 && stack->count != batch->count)
        return PyErr_Format(PyExc_ValueError, "`%c` has %lld groups, and `%s` %lld",
                            b_is_stack ? 'b' : 'a', (long long)stack->count,
                            batch->ends ? "ends" : "a", (long long)batch->count);
    request->params.batch = batch;
    PyObject *result = multiply(request, a_is_stack == b_is_stack ? 3 : 2);
    return result && call_check(&request->call) ? result : NULL;
}

PyObject *native_grouped(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct request request = {.params = {sizeof request.params}};
    PyObject *ends, **scales = request.scale_objects;
    int allow_tf32, batch_invariant;
    if (!PyArg_ParseTuple(arguments, "OOOOOOOpp", &request.call.library,
                          &request.objects[OPERAND_A], &request.objects[OPERAND_B], &ends,
                          &scales[OPERAND_A], &scales[OPERAND_B], &request.output_type, &allow_tf32,
                          &batch_invariant))
        return NULL;
    request.params.precision = precision_of(allow_tf32);
    request.params.flags = flags_of(batch_invariant);
    bool is_scaled = scales[OPERAND_A] != Py_None || scales[OPERAND_B] != Py_None;
    bool is_ready = borrow_operands(&request, 3, is_scaled);
    return call_end(&request.call, is_ready ? grouped(&request, ends) : NULL);
}
