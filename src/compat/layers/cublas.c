/* libpumice_cublas: cuBLAS's GEMM routines, served by Pumice.
 *
 * cuBLAS runs on every chip that Pumice does, so whatever is unusual, wrong or empty goes to it,
 * and gets cuBLAS's own answer. */
#include "compat/layers/cublas.h"

#include <stdio.h>

#include "compat/layers/routines.h"
#include "compat/layers/streams.h"
#include "pumice/detail/type_table.h"

#define LIBRARY "libcublas"

enum { CUBLAS_OP_N = 0, CUBLAS_OP_C = 2 };
enum { CUBLAS_TF32_TENSOR_OP_MATH = 3, CUBLAS_MATH_MODE_BITS = 15 };
enum {
    CUBLAS_COMPUTE_16F = 64,
    CUBLAS_COMPUTE_32F = 68,
    CUBLAS_COMPUTE_64F = 70,
    CUBLAS_COMPUTE_32I = 72,
    CUBLAS_COMPUTE_32F_FAST_16F = 74,
    CUBLAS_COMPUTE_32F_FAST_16BF = 75,
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
};

enum { MOST_DEVICES = 64 };

pumice_type type_from_cuda(int type)
{
    switch (type) {
    case CUDA_R_16F:     return PUMICE_F16;
    case CUDA_R_16BF:    return PUMICE_BF16;
    case CUDA_R_32F:     return PUMICE_F32;
    case CUDA_R_64F:     return PUMICE_F64;
    case CUDA_C_32F:     return PUMICE_C32;
    case CUDA_C_64F:     return PUMICE_C64;
    case CUDA_R_8I:      return PUMICE_I8;
    case CUDA_R_32I:     return PUMICE_I32;
    case CUDA_R_8F_E4M3: return PUMICE_E4M3;
    case CUDA_R_8F_E5M2: return PUMICE_E5M2;
    default:             return PUMICE_DEFAULT_TYPE;
    }
}

bool cublas_interpret(const struct product *p, struct config *config)
{
    config->transpose_a = p->operation_a != CUBLAS_OP_N;
    config->transpose_b = p->operation_b != CUBLAS_OP_N;
    config->conjugate_a = p->operation_a == CUBLAS_OP_C;
    config->conjugate_b = p->operation_b == CUBLAS_OP_C;
    config->type = type_from_cuda(p->a.type);
    config->b_type = type_from_cuda(p->b.type);
    config->c_type = type_from_cuda(p->d.type);
    pumice_type single = is_complex(config->type) ? PUMICE_C32 : PUMICE_F32;
    pumice_type twice = is_complex(config->type) ? PUMICE_C64 : PUMICE_F64;
    switch (p->compute_type) {
    case CUBLAS_COMPUTE_16F: config->scalar_type = PUMICE_F16; break;
    case CUBLAS_COMPUTE_32F: config->scalar_type = single; break;
    case CUBLAS_COMPUTE_64F: config->scalar_type = twice; break;
    case CUBLAS_COMPUTE_32I: config->scalar_type = PUMICE_I32; break;
    case CUBLAS_COMPUTE_32F_FAST_16F:
    case CUBLAS_COMPUTE_32F_FAST_16BF:
    case CUBLAS_COMPUTE_32F_FAST_TF32:
        config->scalar_type = single;
        config->precision = PUMICE_ALLOW_TF32;
        break;
    default: return false;
    }
    return (unsigned)p->operation_a <= CUBLAS_OP_C && (unsigned)p->operation_b <= CUBLAS_OP_C &&
           p->c.type == p->d.type && types_are_served(config) && sizes_are_valid(p, config, 1) &&
           !product_is_empty(p) && p->alpha && p->beta && p->a.data && p->b.data && p->d.data;
}

static void explain_once(const char *routine)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&said))
        fprintf(stderr, "libpumice_cublas: %s is left to cuBLAS: %s\n", routine,
                pumice_last_error());
}

/* Pumice works in a device's primary context, so a thread in any other is not served. Retaining an
 * idle primary context would create it. */
static bool in_primary_context(int ordinal)
{
    static _Atomic(void *) primaries[MOST_DEVICES];
    void *current = NULL, *primary = primaries[ordinal];
    unsigned flags;
    int active = 0;
    if (!primary) {
        CALL("libcuda", cuDevicePrimaryCtxGetState, (int, unsigned *, int *),
             (ordinal, &flags, &active));
        if (!active ||
            CALL("libcuda", cuDevicePrimaryCtxRetain, (void **, int), (&primary, ordinal)))
            return false;
        primaries[ordinal] = primary;
    }
    return !CALL("libcuda", cuCtxGetCurrent, (void **), (&current)) && current == primary;
}

static pumice_status open_device(int ordinal, pumice_device **device)
{
    static _Atomic(pumice_device *) devices[MOST_DEVICES];
    if ((*device = devices[ordinal]))
        return PUMICE_OK;
    char name[32];
    snprintf(name, sizeof name, "cuda:%d", ordinal);
    pumice_status status = pumice_device_open(name, device);
    if (status == PUMICE_OK)
        status = pumice_device_supported(*device);
    if (status == PUMICE_OK)
        devices[ordinal] = *device;
    return status;
}

bool cublas_run(const struct product *product, struct config *config)
{
    int ordinal;
    if (CALL("libcuda", cuCtxGetDevice, (int *), (&ordinal)) || ordinal >= MOST_DEVICES ||
        !in_primary_context(ordinal))
        return false;
    if (open_device(ordinal, &config->device) == PUMICE_OK &&
        product_run(product, config) == PUMICE_OK)
        return true;
    explain_once(product->routine);
    return false;
}

static int serve(struct product *product)
{
    struct config config = {0};
    void *handle = product->handle;
    int pointer_mode, math_mode;
    if (!handle || !cublas_interpret(product, &config) ||
        CALL(LIBRARY, cublasGetStream_v2, (void *, void **), (handle, &config.stream)) ||
        CALL(LIBRARY, cublasGetPointerMode_v2, (void *, int *), (handle, &pointer_mode)) ||
        CALL(LIBRARY, cublasGetMathMode, (void *, int *), (handle, &math_mode)))
        return FORWARD;
    config.scalars_on_device = pointer_mode == CUBLAS_POINTER_MODE_DEVICE;
    if ((math_mode & CUBLAS_MATH_MODE_BITS) == CUBLAS_TF32_TENSOR_OP_MATH)
        config.precision = PUMICE_ALLOW_TF32;
    return cublas_run(product, &config) ? 0 : FORWARD;
}

EXPORTED int cudaStreamDestroy(void *stream)
{
    stream_forget(stream);
    return CALL("libcudart", cudaStreamDestroy, (void *), (stream));
}

/* ---- The routines ---- */

/* NOLINTBEGIN(bugprone-macro-parentheses): `integer` is a type */
/* clang-format off */
#define OPERANDS(integer)                                                                          \
    SHAPE_PARAMETERS(integer), const void *a, int a_type, integer lda,                             \
    const void *b, int b_type, integer ldb, const void *beta, void *c, int c_type, integer ldc
#define OPERAND_ARGUMENTS SHAPE_ARGUMENTS, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc
#define MATRICES                                                                                   \
    .a = {a, a_type, lda}, .b = {b, b_type, ldb}, .c = {c, c_type, ldc}, .d = {c, c_type, ldc}

#define SINGLE_EX(name, integer)                                                                   \
    ROUTINE(name, (OPERANDS(integer)), (OPERAND_ARGUMENTS),                                        \
            MATRICES, .compute_type = CUBLAS_COMPUTE_32F, .count = 1)

#define GEMM_EX(name, integer)                                                                     \
    ROUTINE(name, (OPERANDS(integer), int compute, int algorithm),                                 \
            (OPERAND_ARGUMENTS, compute, algorithm),                                               \
            MATRICES, .compute_type = compute, .count = 1)

#define GEMM_BATCHED_EX(name, integer)                                                             \
    ROUTINE(name, (OPERANDS(integer), integer count, int compute, int algorithm),                  \
            (OPERAND_ARGUMENTS, count, compute, algorithm),                                        \
            MATRICES, .compute_type = compute, .count = count, .indirect = true)

#define GEMM_STRIDED_EX(name, integer)                                                             \
    ROUTINE(name,                                                                                  \
            (SHAPE_PARAMETERS(integer), const void *a, int a_type, integer lda, int64_t a_step,    \
             const void *b, int b_type, integer ldb, int64_t b_step, const void *beta,             \
             void *c, int c_type, integer ldc, int64_t c_step,                                     \
             integer count, int compute, int algorithm),                                           \
            (SHAPE_ARGUMENTS, a, a_type, lda, a_step, b, b_type, ldb, b_step, beta,                \
             c, c_type, ldc, c_step, count, compute, algorithm),                                   \
            .a = {a, a_type, lda, a_step}, .b = {b, b_type, ldb, b_step},                          \
            .c = {c, c_type, ldc, c_step}, .d = {c, c_type, ldc, c_step},                          \
            .compute_type = compute, .count = count)
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses) */

GEMM(cublasHgemm, int32_t, CUDA_R_16F, CUBLAS_COMPUTE_16F)
GEMM_BATCHED(cublasHgemmBatched, int32_t, CUDA_R_16F, CUBLAS_COMPUTE_16F)
GEMM_STRIDED(cublasHgemmStridedBatched, int32_t, CUDA_R_16F, CUBLAS_COMPUTE_16F)
GEMM(cublasSgemm_v2, int32_t, CUDA_R_32F, CUBLAS_COMPUTE_32F)
GEMM_BATCHED(cublasSgemmBatched, int32_t, CUDA_R_32F, CUBLAS_COMPUTE_32F)
GEMM_STRIDED(cublasSgemmStridedBatched, int32_t, CUDA_R_32F, CUBLAS_COMPUTE_32F)
GEMM(cublasDgemm_v2, int32_t, CUDA_R_64F, CUBLAS_COMPUTE_64F)
GEMM_BATCHED(cublasDgemmBatched, int32_t, CUDA_R_64F, CUBLAS_COMPUTE_64F)
GEMM_STRIDED(cublasDgemmStridedBatched, int32_t, CUDA_R_64F, CUBLAS_COMPUTE_64F)
GEMM(cublasCgemm_v2, int32_t, CUDA_C_32F, CUBLAS_COMPUTE_32F)
GEMM_BATCHED(cublasCgemmBatched, int32_t, CUDA_C_32F, CUBLAS_COMPUTE_32F)
GEMM_STRIDED(cublasCgemmStridedBatched, int32_t, CUDA_C_32F, CUBLAS_COMPUTE_32F)
GEMM(cublasZgemm_v2, int32_t, CUDA_C_64F, CUBLAS_COMPUTE_64F)
GEMM_BATCHED(cublasZgemmBatched, int32_t, CUDA_C_64F, CUBLAS_COMPUTE_64F)
GEMM_STRIDED(cublasZgemmStridedBatched, int32_t, CUDA_C_64F, CUBLAS_COMPUTE_64F)
SINGLE_EX(cublasSgemmEx, int32_t)
SINGLE_EX(cublasCgemmEx, int32_t)
GEMM_EX(cublasGemmEx, int32_t)
GEMM_BATCHED_EX(cublasGemmBatchedEx, int32_t)
GEMM_STRIDED_EX(cublasGemmStridedBatchedEx, int32_t)

GEMM(cublasHgemm_64, int64_t, CUDA_R_16F, CUBLAS_COMPUTE_16F)
GEMM_BATCHED(cublasHgemmBatched_64, int64_t, CUDA_R_16F, CUBLAS_COMPUTE_16F)
GEMM_STRIDED(cublasHgemmStridedBatched_64, int64_t, CUDA_R_16F, CUBLAS_COMPUTE_16F)
GEMM(cublasSgemm_v2_64, int64_t, CUDA_R_32F, CUBLAS_COMPUTE_32F)
GEMM_BATCHED(cublasSgemmBatched_64, int64_t, CUDA_R_32F, CUBLAS_COMPUTE_32F)
GEMM_STRIDED(cublasSgemmStridedBatched_64, int64_t, CUDA_R_32F, CUBLAS_COMPUTE_32F)
GEMM(cublasDgemm_v2_64, int64_t, CUDA_R_64F, CUBLAS_COMPUTE_64F)
GEMM_BATCHED(cublasDgemmBatched_64, int64_t, CUDA_R_64F, CUBLAS_COMPUTE_64F)
GEMM_STRIDED(cublasDgemmStridedBatched_64, int64_t, CUDA_R_64F, CUBLAS_COMPUTE_64F)
GEMM(cublasCgemm_v2_64, int64_t, CUDA_C_32F, CUBLAS_COMPUTE_32F)
GEMM_BATCHED(cublasCgemmBatched_64, int64_t, CUDA_C_32F, CUBLAS_COMPUTE_32F)
GEMM_STRIDED(cublasCgemmStridedBatched_64, int64_t, CUDA_C_32F, CUBLAS_COMPUTE_32F)
GEMM(cublasZgemm_v2_64, int64_t, CUDA_C_64F, CUBLAS_COMPUTE_64F)
GEMM_BATCHED(cublasZgemmBatched_64, int64_t, CUDA_C_64F, CUBLAS_COMPUTE_64F)
GEMM_STRIDED(cublasZgemmStridedBatched_64, int64_t, CUDA_C_64F, CUBLAS_COMPUTE_64F)
SINGLE_EX(cublasSgemmEx_64, int64_t)
SINGLE_EX(cublasCgemmEx_64, int64_t)
GEMM_EX(cublasGemmEx_64, int64_t)
GEMM_BATCHED_EX(cublasGemmBatchedEx_64, int64_t)
GEMM_STRIDED_EX(cublasGemmStridedBatchedEx_64, int64_t)
