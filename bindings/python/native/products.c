/* matmul, einsum and linear. */
#include "matrices.h"

struct product {
    struct call call;
    struct array a, b, c;
    int allow_tf32, batch_invariant;
};

static bool can_multiply(pumice_type type)
{
    return is_plain_float(type) || is_complex(type);
}

static bool borrow_operands(struct product *product, PyObject *a, PyObject *b, bool takes_int8)
{
    if (!call_borrow(&product->call, a, "a", ANY_STRIDES, &product->a) ||
        !call_borrow(&product->call, b, "b", ANY_STRIDES, &product->b))
        return false;
    pumice_type type = product->c.type = product->a.type;
    if (type == product->b.type && (can_multiply(type) || (takes_int8 && type == PUMICE_I8)))
        return true;
    bool has_eight_bits = is_eight_bit(type) || is_eight_bit(product->b.type);
    return RAISE(TypeError, "the operands must both be %s%s, not %S and %S%s",
                 takes_int8 ? "int8, " : "", types_passing(can_multiply).text,
                 call_dtype(&product->call, a), call_dtype(&product->call, b),
                 has_eight_bits ? "; see scaled_matmul" : "");
}

static pumice_view view_of(const struct array *array)
{
    return (pumice_view){sizeof(pumice_view), array->data, array->rank, array->shape,
                         array->strides};
}

static PyObject *contract(struct product *product, const char *equation)
{
    struct call *call = &product->call;
    pumice_view a = view_of(&product->a), b = view_of(&product->b), c;
    pumice_contract_params params = {sizeof params,
                                     equation,
                                     &a,
                                     &b,
                                     &c,
                                     product->a.type,
                                     .precision = precision_of(product->allow_tf32),
                                     .flags = flags_of(product->batch_invariant),
                                     .conjugate_a = product->a.conjugated,
                                     .conjugate_b = product->b.conjugated};
    if (!succeeded(pumice_contract_shape(&params, &product->c.rank, product->c.shape)))
        return NULL;
    PyObject *result = call_allocate(call, &product->c);
    c = (pumice_view){sizeof c, product->c.data, product->c.rank, product->c.shape};
    bool done = result && CALL_ENQUEUE(call, pumice_contract, pumice_contract_plan, &params);
    return done ? result : NULL;
}

/* Whether GEMM can take the array as it is, and how. */
static bool is_matrix(const struct array *array, bool *transposed, int64_t *stride)
{
    if (array->rank != 2)
        return false;
    *transposed = array->strides[1] != 1;
    *stride = array->strides[*transposed];
    return array->strides[!*transposed] == 1 && *stride >= array->shape[!*transposed];
}

static PyObject *matmul(struct product *product)
{
    struct call *call = &product->call;
    const struct array *a = &product->a, *b = &product->b;
    if (!a->rank || !b->rank)
        return PyErr_Format(PyExc_ValueError, "`%c` has no axes", a->rank ? 'b' : 'a');
    long long columns = a->shape[a->rank - 1], rows = b->shape[b->rank > 1 ? b->rank - 2 : 0];
    if (columns != rows)
        return PyErr_Format(PyExc_ValueError, "`a` has %lld columns, and `b` %lld rows", columns,
                            rows);

    /* Two matrices are spared the reading of an equation. */
    static const char *const equations[2][2] = {{"k,k->", "k,...kn->...n"},
                                                {"...mk,k->...m", "...mk,...kn->...mn"}};
    pumice_gemm_params params = {sizeof params,
                                 .k = rows,
                                 .type = a->type,
                                 .a = a->data,
                                 .b = b->data,
                                 .precision = precision_of(product->allow_tf32),
                                 .flags = flags_of(product->batch_invariant),
                                 .conjugate_a = a->conjugated,
                                 .conjugate_b = b->conjugated};
    if (!is_matrix(a, &params.transpose_a, &params.lda) ||
        !is_matrix(b, &params.transpose_b, &params.ldb))
        return contract(product, equations[a->rank > 1][b->rank > 1]);
    product->c.rank = 2;
    product->c.shape[0] = params.m = a->shape[0];
    product->c.shape[1] = params.n = b->shape[1];
    PyObject *result = call_allocate(call, &product->c);
    params.c = product->c.data;
    bool done = result && CALL_ENQUEUE(call, pumice_gemm, pumice_gemm_plan, &params);
    return done ? result : NULL;
}

/* The axis that counts matrices, `before` places before the last that does. */
static int64_t batch_size(const struct array *array, int before)
{
    return before < array->rank - 2 ? array->shape[array->rank - 3 - before] : 1;
}

/* Contractions take no integers, so int8 operands must make one batch of products. */
static PyObject *integer_matmul(struct product *product, PyObject *a_object, PyObject *b_object)
{
    struct call *call = &product->call;
    struct matrices a, b;
    pumice_gemm_params params = {sizeof params, .flags = flags_of(product->batch_invariant)};
    if (!borrow_matrices(call, a_object, OPERAND_A, &a) ||
        !borrow_matrices(call, b_object, OPERAND_B, &b) || !set_operands(&a, &b, &params))
        return NULL;
    struct array *c = &product->c;
    c->type = PUMICE_I32;
    for (int before = (a.array.rank > b.array.rank ? a.array.rank : b.array.rank) - 3; before >= 0;
         before--) {
        int64_t a_size = batch_size(&a.array, before), b_size = batch_size(&b.array, before);
        if (a_size != b_size && a.count != 1 && b.count != 1)
            return PyErr_Format(PyExc_ValueError, "int8 operands must have the same axes before "
                                                  "their last two, unless one is a single matrix");
        c->shape[c->rank++] = a.count == 1 ? b_size : a_size;
    }
    if (a.array.rank > 1)
        c->shape[c->rank++] = params.m;
    if (b.array.rank > 1)
        c->shape[c->rank++] = params.n;
    PyObject *result = call_allocate(call, c);
    if (!result || !array_size(c))
        return result;

    pumice_gemm_batch batch = {sizeof batch, a.count == 1 ? b.count : a.count, a.step, b.step,
                               params.m * params.n};
    if (b.count == 1 && !a.transposed && a.step == a.rows * (a.stride ? a.stride : a.columns))
        params.m *= a.count; /* their rows make one tall matrix */
    else
        params.batch = &batch;
    params.c = c->data;
    return CALL_ENQUEUE(call, pumice_gemm, pumice_gemm_plan, &params) ? result : NULL;
}

/* Without an equation it is matmul's. */
PyObject *native_product(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct product product = {0};
    const char *equation;
    PyObject *a, *b, *result;
    if (!PyArg_ParseTuple(arguments, "OzOOpp", &product.call.library, &equation, &a, &b,
                          &product.allow_tf32, &product.batch_invariant))
        return NULL;
    if (!borrow_operands(&product, a, b, !equation))
        return call_end(&product.call, NULL);
    if (product.a.type == PUMICE_I8)
        result = integer_matmul(&product, a, b);
    else
        result = equation ? contract(&product, equation) : matmul(&product);
    return call_end(&product.call, result);
}

/* ---- linear ---- */

static bool borrow_like(struct product *product, PyObject *object, const char *name,
                        enum layout layout, struct array *array)
{
    struct call *call = &product->call;
    if (!call_borrow(call, object, name, layout, array))
        return false;
    if (!can_multiply(array->type))
        return RAISE(TypeError, "`%s` must be %s, not %S", name, types_passing(can_multiply).text,
                     call_dtype(call, object));
    return array->type == product->a.type ||
           RAISE(TypeError, "`%s` is %S, and `x` is %S", name, call_dtype(call, object),
                 call_dtype(call, call->first));
}

static PyObject *linear(struct product *product, PyObject *x, PyObject *weight, PyObject *bias)
{
    struct call *call = &product->call;
    struct array *a = &product->a, *b = &product->b, addend = {0};
    if (!borrow_like(product, x, "x", CONTIGUOUS_ROWS, a) ||
        !borrow_like(product, weight, "weight", ANY_STRIDES, b) ||
        (bias != Py_None && !borrow_like(product, bias, "bias", CONTIGUOUS, &addend)))
        return NULL;
    if (!a->rank || b->rank != 2 || a->shape[a->rank - 1] != b->shape[1] ||
        (addend.data && array_size(&addend) != b->shape[0]))
        return PyErr_Format(PyExc_ValueError, "the shapes of `x`, `weight` and `bias` do not fit");
    pumice_gemm_params params = {sizeof params,
                                 .n = b->shape[0],
                                 .k = b->shape[1],
                                 .type = a->type,
                                 .a = a->data,
                                 .lda = array_row_stride(a),
                                 .bias = addend.data,
                                 .precision = precision_of(product->allow_tf32),
                                 .flags = flags_of(product->batch_invariant)};
    bool is_transposed;
    if (!is_matrix(b, &is_transposed, &params.ldb)) {
        if (!call_borrow(call, weight, "weight", CONTIGUOUS, b))
            return NULL;
        is_transposed = false;
        params.ldb = 0;
    }
    params.b = b->data;
    params.transpose_b = !is_transposed;
    params.conjugate_a = a->conjugated, params.conjugate_b = b->conjugated;

    product->c = *a;
    product->c.shape[a->rank - 1] = params.n;
    PyObject *result = call_allocate(call, &product->c);
    if (!result || !array_size(&product->c))
        return result;
    params.m = array_size(&product->c) / params.n;
    params.c = product->c.data;
    return CALL_ENQUEUE(call, pumice_gemm, pumice_gemm_plan, &params) ? result : NULL;
}

PyObject *native_linear(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct product product = {0};
    PyObject *x, *weight, *bias;
    if (!PyArg_ParseTuple(arguments, "OOOOpp", &product.call.library, &x, &weight, &bias,
                          &product.allow_tf32, &product.batch_invariant))
        return NULL;
    return call_end(&product.call, linear(&product, x, weight, bias));
}
