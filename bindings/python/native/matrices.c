#include "matrices.h"

struct axis {
    int64_t size, stride;
};

/* Whether `inner` is contiguous, and the lines along it lie apart. If so it gives their stride. */
static bool has_lines(struct axis outer, struct axis inner, int64_t *stride)
{
    bool is_empty = !outer.size || !inner.size;
    *stride = is_empty || outer.size == 1 ? 0 : outer.stride;
    return is_empty ||
           ((inner.size == 1 || inner.stride == 1) && (outer.size == 1 || *stride >= inner.size));
}

/* Whether the axes before the last two step evenly through memory. */
static bool count_matrices(struct matrices *matrices)
{
    const struct array *array = &matrices->array;
    bool is_even = true;
    matrices->count = 1;
    matrices->step = 0;
    for (int axis = array->rank - 3; axis >= 0; matrices->count *= array->shape[axis--]) {
        if (array->shape[axis] > 1 && matrices->count == 1)
            matrices->step = array->strides[axis];
        else if (array->shape[axis] > 1)
            is_even &= array->strides[axis] == matrices->step * matrices->count;
    }
    if (!array_size(array))
        matrices->step = 0;
    return (is_even && matrices->step >= 0) || !array_size(array);
}

/* Where either order would do, k is taken to be contiguous, which the kernels prefer. */
static bool find_layout(enum operand which, struct matrices *matrices)
{
    const struct array *array = &matrices->array;
    int last = array->rank - 1, k_axis = which == OPERAND_B && last ? last - 1 : last;
    struct axis k = {array->shape[k_axis], array->strides[k_axis]}, lines = {1, 0};
    if (last) {
        int axis = which == OPERAND_B ? last : last - 1;
        lines = (struct axis){array->shape[axis], array->strides[axis]};
    }
    matrices->rows = which == OPERAND_A ? lines.size : k.size;
    matrices->columns = which == OPERAND_A ? k.size : lines.size;
    bool is_k_major = has_lines(lines, k, &matrices->stride);
    matrices->transposed = is_k_major == (which == OPERAND_B);
    return count_matrices(matrices) && (is_k_major || has_lines(k, lines, &matrices->stride));
}

bool borrow_matrices(struct call *call, PyObject *object, enum operand which,
                     struct matrices *matrices)
{
    const char *name = which == OPERAND_A ? "a" : "b";
    if (!call_borrow(call, object, name, ANY_STRIDES, &matrices->array))
        return false;
    if (!matrices->array.rank)
        return RAISE(ValueError, "`%s` has no axes", name);
    if (find_layout(which, matrices))
        return true;
    if (!call_borrow(call, object, name, CONTIGUOUS, &matrices->array))
        return false;
    find_layout(which, matrices);
    return true;
}

bool set_operands(const struct matrices *a, const struct matrices *b, pumice_gemm_params *params)
{
    if (a->columns != b->rows)
        return RAISE(ValueError, "`a` has %lld columns, and `b` %lld rows", (long long)a->columns,
                     (long long)b->rows);
    params->m = a->rows, params->n = b->columns, params->k = a->columns;
    params->type = a->array.type, params->b_type = b->array.type;
    params->a = a->array.data, params->b = b->array.data;
    params->lda = a->stride, params->ldb = b->stride;
    params->transpose_a = a->transposed, params->transpose_b = b->transposed;
    params->conjugate_a = a->array.conjugated, params->conjugate_b = b->array.conjugated;
    return true;
}
