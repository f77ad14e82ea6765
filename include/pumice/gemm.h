/* Matrix products: single, in batches and in groups. */
#ifndef PUMICE_GEMM_H
#define PUMICE_GEMM_H

#include "pumice/plan.h"
#include "pumice/queue.h"
#include "pumice/types.h"

typedef enum pumice_layout { PUMICE_ROW_MAJOR = 0, PUMICE_COLUMN_MAJOR = 1 } pumice_layout;

typedef enum pumice_activation {
    PUMICE_IDENTITY = 0,
    PUMICE_RELU = 1,
    PUMICE_GELU = 2, /* the tanh form: x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3))) */
} pumice_activation;

typedef enum pumice_precision {
    PUMICE_FULL_PRECISION = 0,
    PUMICE_ALLOW_TF32 = 1, /* f32 operands may be rounded to 11 bits, where that is faster */
    /* Subnormal f16 and bf16 operands count in full. By default an MI200 takes them for zero, as
     * its matrix instructions do, and so does RDNA3 for bf16; with this they multiply in f32. */
    PUMICE_KEEP_SUBNORMALS = 2,
} pumice_precision;

typedef enum pumice_gemm_flag {
    /* An element of C has the same bits whatever else the call computes. They do not depend on m or
     * n, on the element's place, on the size of the batch, on layouts, strides or alignment, or on
     * the tuning file. Groups and indirect batches keep this among themselves, but may differ from
     * other calls. It costs time where C has too few tiles to fill a GPU, as k is never split. */
    PUMICE_BATCH_INVARIANT = 1,
} pumice_gemm_flag;

/* Products of one shape. No two may share an element of C. */
typedef struct pumice_gemm_batch {
    size_t size;
    int64_t count; /* may be 0 */
    /* Elements from one product's array to the next one's. With 0, all use the same. */
    int64_t a_step, b_step, c_step, bias_step;
    /* Instead, `a`, `b` and `c` each point to `count` pointers, in memory that the device reads in
     * the queue's order. Those pointers are not checked. */
    bool indirect;
} pumice_gemm_batch;

/* One of several products of different shapes. No two may share an element of C. */
typedef struct pumice_gemm_group {
    size_t size;
    int64_t m, n, k;       /* below 2^31. With k 0, C still becomes beta C */
    int64_t lda, ldb, ldc; /* below 2^31; 0: no gaps */
    /* Elements from `a`, `b`, `c` and `bias` to the group's arrays. The last is below 2^31. */
    int64_t a_offset, b_offset, c_offset, bias_offset;
} pumice_gemm_group;

/* C = activation(alpha op(A) op(B) + beta C + bias), where op(A) is m x k and op(B) is k x n.
 *
 * Products of f16 and bf16 are summed in fp32 and rounded once. With beta 0, C is never read. With
 * k or alpha 0, A and B are never read. The same call on the same device, with the same tuning
 * file, gives the same bits. */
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
    pumice_precision precision;

    /* Device memory aligned to 256 bytes, of at least the plan's size. NULL: the queue's scratch.
     */
    void *workspace;
    uint64_t workspace_bytes;

    /* NULL, or a name from pumice_gemm_kernel, to force that kernel. On a GPU "NAME/N" also cuts k
     * into at most N parts. */
    const char *kernel;

    /* At most one of `batch` and `groups`. Both are on the host, and read before the call returns.
     * Groups replace m, n, k, lda, ldb and ldc, which must then be 0. */
    const pumice_gemm_batch *batch;
    const pumice_gemm_group *groups;
    int64_t group_count; /* from 0 to 2^24 */

    /* Each, unless NULL, replaces alpha or beta with a value that the device reads in the queue's
     * order. A and B must then exist even if alpha is 0, though their values do not count. */
    const void *device_alpha, *device_beta;
    pumice_type scalar_type; /* of those two; default: f64 for f64 operands, else f32 */

    uint64_t flags; /* a sum of pumice_gemm_flag values */
} pumice_gemm_params;

/* Enqueues the product. All those of a batch, or of the groups, run in one launch. */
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
