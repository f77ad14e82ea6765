/* Contractions of two tensors, written as for numpy.einsum. */
#ifndef PUMICE_CONTRACT_H
#define PUMICE_CONTRACT_H

#include "pumice/gemm.h"

#define PUMICE_MOST_AXES 32

/* A tensor. Its two lists are on the host, and read before the call returns. */
typedef struct pumice_view {
    size_t size;
    void *data;
    int32_t rank; /* from 0 to PUMICE_MOST_AXES */
    const int64_t *shape;
    const int64_t *strides; /* in elements, of either sign; NULL: row-major with no gaps */
} pumice_view;

/* C = alpha einsum(equation, A, B) + beta C.
 *
 * The equation is NumPy's, such as "bij,bjk->bik". A letter that an operand repeats takes its
 * diagonal, and one that the result lacks is summed over. Without "->" the result has the letters
 * that occur once, in ASCII order. "..." stands for any number of axes, and an axis of size 1 is
 * broadcast. The arithmetic is pumice_gemm's. */
typedef struct pumice_contract_params {
    size_t size;
    const char *equation;
    const pumice_view *a, *b, *c; /* C's elements must not overlap each other, or A's or B's */
    pumice_type type;             /* of A and B: f16, bf16, f32, f64, c32 or c64 */
    pumice_type c_type;           /* `type` by default, or f32 for f16 and bf16 */
    const double *alpha;          /* on the host; NULL: 1 */
    double beta;
    pumice_precision precision;

    /* NULL, to use the queue's scratch, or device memory of at least the size that the plan gives,
     * aligned to 256 bytes. */
    void *workspace;
    uint64_t workspace_bytes;

    uint64_t flags; /* as pumice_gemm's */

    /* For complex types. */
    bool conjugate_a, conjugate_b;
    double alpha_imaginary, beta_imaginary;
} pumice_contract_params;

/* Enqueues the contraction. An index that is in only one operand, and not in the result, is summed
 * first. What is left runs as one batch of matrix products or, if it is not a matrix product,
 * element by element.
 *
 * The workspace holds those first sums, and copies of any tensors whose strides do not suit such a
 * batch. To capture the call in a graph, pass a workspace, or run the call once beforehand. */
PUMICE_API pumice_status pumice_contract(pumice_queue *queue, const pumice_contract_params *params);

/* As pumice_gemm_plan. The reason also names the tensors that are copied or summed first. */
PUMICE_API pumice_status pumice_contract_plan(pumice_queue *queue,
                                              const pumice_contract_params *params,
                                              pumice_plan *plan);

/* Gives the shape that C must have. It needs only the equation, and A's and B's shapes. */
PUMICE_API pumice_status pumice_contract_shape(const pumice_contract_params *params, int32_t *rank,
                                               int64_t shape[PUMICE_MOST_AXES]);

#endif
