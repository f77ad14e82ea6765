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
     * the tuning file. Groups and indirect batches are invariant among themselves, but their bits
     * may differ from those of other calls. The same goes for batches with `ends`, within one
     * layout. The flag costs time where C has too few tiles to fill a GPU, because k is never
     * split. */
    PUMICE_BATCH_INVARIANT = 1,
} pumice_gemm_flag;

/* The scales of an 8-bit operand, whose true values are its codes times these factors. A "line" is
 * a row of op(A) or a column of op(B). In product p of a batch, the kth value of line i has the
 * factor
 *
 *     data[p * step + i / lines * line_stride + k / depth * depth_stride]
 *
 * where a term is left out if its divisor is 0. So if only `data` is set, one factor serves the
 * whole operand. */
typedef struct pumice_gemm_scale {
    size_t size;
    const float *data; /* which the device reads in the queue's order */
    int64_t lines;     /* how many lines share a factor: 1, 128, or 0 for all */
    int64_t depth;     /* how many k share a factor: 128, or 0 for all */
    /* These count floats, and are below 2^31. If both strides are 0, the factors are packed with no
     * gaps, and those of one line are adjacent. */
    int64_t line_stride, depth_stride, step;
} pumice_gemm_scale;

/* The size that a batch's `ends` divide. */
typedef enum pumice_ragged {
    PUMICE_RAGGED_M = 0, /* the rows of op(A) and of C, as tokens are divided among experts */
    PUMICE_RAGGED_N = 1, /* the columns of op(B) and of C */
    PUMICE_RAGGED_K = 2, /* the terms of the sums, as in the gradient of experts' weights */
} pumice_ragged;

/* A batch of products that have one shape or, with `ends`, that differ in one size. No two may
 * share an element of C. */
typedef struct pumice_gemm_batch {
    size_t size;
    int64_t count; /* may be 0 */
    /* Elements from one product's array to the next one's. With 0, all use the same. */
    int64_t a_step, b_step, c_step, bias_step;
    /* If this is set, `a`, `b` and `c` have no steps. Each instead points to `count` pointers, in
     * memory that the device reads in the queue's order. Those pointers are not checked. */
    bool indirect;

    /* For expert groups, whose sizes only the device knows. This is NULL, or `count` numbers that
     * the device reads in the queue's order. They divide the call's m, n or k, as `ragged` says:
     * product p takes the part from ends[p - 1], or 0, up to ends[p]. The two arrays that have that
     * size are divided too, and so have no steps.
     *
     * Rows or columns of C past the last end get sums of 0, and the last product's epilogue. Sizes
     * and strides must be below 2^31, and `count` at most 2^24. A scale may not have blocks of 128
     * along the divided size.
     *
     * An end that is below the one before it, or past the size, makes the next wait return
     * PUMICE_BAD_DATA. C's values are then unspecified, but nothing outside an array is touched. */
    const int32_t *ends;
    pumice_ragged ragged;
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
 * Products of f16, bf16 and fp8 are summed in fp32 and rounded once, and those of int8 are summed
 * exactly, in int32. Hopper's tensor cores keep only about 14 bits within each 128 k of fp8. With
 * beta 0, C is never read. With k or alpha 0, A and B are never read. The same call on the same
 * device, with the same tuning file, gives the same bits. */
typedef struct pumice_gemm_params {
    size_t size;
    int64_t m, n, k;  /* C is m x n, and each element sums k products */
    pumice_type type; /* of A and B: a float of any size, a complex type, or i8 */
    /* The type of C and of the bias. By default it is `type`, and for f16 and bf16 it may be f32.
     * If both operands have 8 bits, it may be f16, bf16 or, by default, f32.
     *
     * For i8 with no scales the default is i32. Alpha and beta must then be integers, GELU is
     * refused, and results wrap modulo 2^32. For i8 into floats, k must be below 2^17 so that no
     * sum can wrap, unless a scale has a `depth`. */
    pumice_type c_type;

    pumice_layout layout;          /* of all three matrices */
    bool transpose_a, transpose_b; /* op(A) is A's transpose; op(B) is B's */

    /* Any element-aligned pointers. C must not overlap the others. */
    const void *a, *b;
    void *c;
    int64_t lda, ldb, ldc; /* elements between stored rows (columns, if column-major); 0: no gaps */

    const double *alpha; /* on the host; NULL: 1 */
    double beta;         /* the factor for C's old values */
    const void *bias;    /* NULL, or n values: one for each column of C */
    pumice_activation activation;
    pumice_precision precision;

    /* NULL, to use the queue's scratch, or device memory of at least the size that the plan gives,
     * aligned to 256 bytes. */
    void *workspace;
    uint64_t workspace_bytes;

    /* NULL, or a name from pumice_gemm_kernel, to force that kernel. On a GPU "NAME/N" also cuts k
     * into at most N parts. */
    const char *kernel;

    /* Set at most one of `batch` and `groups`. Both are on the host, and read before the call
     * returns. Groups replace m, n, k, lda, ldb and ldc, which must then be 0. */
    const pumice_gemm_batch *batch;
    const pumice_gemm_group *groups;
    int64_t group_count; /* from 0 to 2^24 */

    /* Each, unless NULL, replaces alpha or beta with a value that the device reads in the queue's
     * order. A and B must then exist even if alpha is 0, though their values do not count. */
    const void *device_alpha, *device_beta;
    pumice_type scalar_type; /* their type; default: `c_type`, or f32 if that has 16 bits */

    uint64_t flags; /* a sum of pumice_gemm_flag values */

    /* The scales of 8-bit operands, or NULL for none. The structs are on the host. They cannot be
     * used with `groups`. */
    const pumice_gemm_scale *a_scale, *b_scale;
    /* B's type, if it is not A's. Any two fp8 formats may be mixed. So may f16 or bf16 with any
     * 8-bit type, and C's type is then chosen as if both had 16 bits. */
    pumice_type b_type;

    /* For complex types. Scalars on the device are complex too. */
    bool conjugate_a, conjugate_b;
    double alpha_imaginary, beta_imaginary;
} pumice_gemm_params;

/* Enqueues the product. The products of a batch run together, and so do groups, unless they are
 * complex. */
PUMICE_API pumice_status pumice_gemm(pumice_queue *queue, const pumice_gemm_params *params);

/* Says which kernel pumice_gemm would use, and its workspace. It reads no operand, and looks only
 * at the pointers' alignment. A forced kernel that does not accept the problem gives
 * PUMICE_UNSUPPORTED. */
PUMICE_API pumice_status pumice_gemm_plan(pumice_queue *queue, const pumice_gemm_params *params,
                                          pumice_plan *plan);

/* Loads the kernels for such a call now, and reserves its scratch, so that the first call is as
 * quick as the rest and can be captured. */
PUMICE_API pumice_status pumice_gemm_prepare(pumice_queue *queue, const pumice_gemm_params *params);

/* The name of the device's `index`th GEMM kernel, or NULL past the last. The CPU's last is
 * "reference", the plain loop that specifies the operation. */
PUMICE_API const char *pumice_gemm_kernel(const pumice_device *device, int index);

#endif
