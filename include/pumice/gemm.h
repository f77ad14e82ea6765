/* Matrix products. */
#ifndef PUMICE_GEMM_H
#define PUMICE_GEMM_H

#include "pumice/plan.h"
#include "pumice/queue.h"
#include "pumice/types.h"

typedef enum pumice_layout { PUMICE_ROW_MAJOR = 0, PUMICE_COLUMN_MAJOR = 1 } pumice_layout;

typedef enum pumice_activation { PUMICE_IDENTITY = 0, PUMICE_RELU = 1 } pumice_activation;

/* C = activation(alpha op(A) op(B) + beta C + bias), where op(A) is m x k and op(B) is k x n.
 *
 * Products of f16 and bf16 are summed in fp32 and rounded once. With beta 0, C is never read. With
 * k or alpha 0, A and B are never read. The same call on the same device gives the same bits. */
typedef struct pumice_gemm_params {
    size_t size;
    int64_t m, n, k;
    pumice_type type;   /* of A and B: f16, bf16, f32 or f64 */
    pumice_type c_type; /* of C and the bias: `type` by default, or f32 for f16 and bf16 */
    pumice_layout layout;
    bool transpose_a, transpose_b;

    /* Any element-aligned pointers. C must not overlap the others. */
    const void *a, *b;
    void *c;
    int64_t lda, ldb, ldc; /* elements between stored rows (columns, if column-major); 0: no gaps */

    const double *alpha; /* on the host; NULL: 1 */
    double beta;
    const void *bias; /* NULL, or n values: one for each column of C */
    pumice_activation activation;

    /* Device memory aligned to 256 bytes, of at least the plan's size. NULL: the queue's scratch.
     */
    void *workspace;
    uint64_t workspace_bytes;

    const char *kernel; /* NULL, or a name from pumice_gemm_kernel, to force that kernel */
} pumice_gemm_params;

/* Enqueues the product. */
PUMICE_API pumice_status pumice_gemm(pumice_queue *queue, const pumice_gemm_params *params);

/* Says which kernel pumice_gemm would use, and its workspace. Pointers count only for their
 * alignment. A forced kernel that does not accept the problem gives PUMICE_UNSUPPORTED. */
PUMICE_API pumice_status pumice_gemm_plan(pumice_queue *queue, const pumice_gemm_params *params,
                                          pumice_plan *plan);

/* Loads the kernels for such a call now, and reserves its scratch, so that the first call is as
 * quick as the rest and can be captured. */
PUMICE_API pumice_status pumice_gemm_prepare(pumice_queue *queue, const pumice_gemm_params *params);

/* The name of the device's `index`th GEMM kernel, or NULL past the last. The CPU's last is
 * "reference", the plain loop that specifies the operation. */
PUMICE_API const char *pumice_gemm_kernel(const pumice_device *device, int index);

#endif
