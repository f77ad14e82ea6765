/* Arrays as the operands of pumice_gemm. */
#pragma once

#include "call.h"

/* One matrix, or several of one shape. */
struct matrices {
    struct array array;
    int64_t count, rows, columns;
    int64_t step;   /* from one to the next; 0 if there is only one */
    int64_t stride; /* the leading dimension; 0: no gaps */
    bool transposed;
};

enum operand { OPERAND_A, OPERAND_B };

/* Borrows `a` or `b`, and copies it if GEMM cannot use its strides. The axes before the last two
 * count the matrices. A vector is one row of `a`, or one column of `b`. */
bool borrow_matrices(struct call *call, PyObject *object, enum operand which,
                     struct matrices *matrices);

/* Sets the members that the operands decide, having checked that they have the same k. */
bool set_operands(const struct matrices *a, const struct matrices *b, pumice_gemm_params *params);

static inline pumice_precision precision_of(bool allow_tf32)
{
    return allow_tf32 ? PUMICE_ALLOW_TF32 : PUMICE_FULL_PRECISION;
}

static inline uint64_t flags_of(bool batch_invariant)
{
    return batch_invariant ? PUMICE_BATCH_INVARIANT : 0;
}
