/* The caller's half for cuBLAS, which needs the CUDA toolkit. */
#include "caller.h"

#if __has_include(<cublas_v2.h>)
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <string.h>

DECLARE_TYPED(int, cublasHgemm, cublasHgemmBatched, cublasHgemmStridedBatched);
DECLARE_TYPED(int64_t, cublasHgemm_64, cublasHgemmBatched_64, cublasHgemmStridedBatched_64);

const bool vendor_is_rocblas = false;

static cublasHandle_t handle;
static cudaStream_t stream;

void vendor_start(void)
{
    EXPECT(cublasCreate(&handle), 0);
    EXPECT(cudaStreamCreate(&stream), 0);
    EXPECT(cublasSetStream(handle, stream), 0);
}

void vendor_stop(void)
{
    EXPECT(cublasDestroy(handle), 0);
    EXPECT(cudaStreamDestroy(stream), 0);
}

void *vendor_upload(const void *host, size_t bytes)
{
    void *device;
    EXPECT(cudaMalloc(&device, bytes), 0);
    EXPECT(cudaMemcpy(device, host, bytes, cudaMemcpyDefault), 0);
    return device;
}

void vendor_download(void *host, const void *device, size_t bytes)
{
    EXPECT(cudaMemcpy(host, device, bytes, cudaMemcpyDefault), 0);
}

void vendor_free(void *device)
{
    EXPECT(cudaFree(device), 0);
}

static const cudaDataType types[] = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F,
                                     CUDA_C_32F, CUDA_C_64F,  CUDA_R_8I,  CUDA_R_32I};
static const cublasComputeType_t computes[] = {
    [F16] = CUBLAS_COMPUTE_16F, [F32] = CUBLAS_COMPUTE_32F, [F64] = CUBLAS_COMPUTE_64F,
    [C32] = CUBLAS_COMPUTE_32F, [C64] = CUBLAS_COMPUTE_64F, [I32] = CUBLAS_COMPUTE_32I};

#define START handle, OPERATIONS(CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C)
#define IN(x, integer) p->x.data, types[p->type], (integer)p->x.ld
#define OUT(integer) p->c.data, types[p->c_type], (integer)p->c.ld
#define OPERANDS(integer) \
    START, SIZES(integer), IN(a, integer), IN(b, integer), p->beta, OUT(integer)
#define END computes[p->scalar_type], CUBLAS_GEMM_DEFAULT
#define CALL_EXTENDED(integer, single, single_complex, plain, lists, strided)                   \
    (p->form == PLAIN && p->scalar_type == F32 && p->transpose_a ? single(OPERANDS(integer))    \
     : p->form == PLAIN && p->scalar_type == C32 && p->transpose_a                              \
         ? single_complex(OPERANDS(integer))                                                    \
     : p->form == PLAIN ? plain(OPERANDS(integer), END)                                         \
     : p->form == LISTS                                                                         \
         ? lists(OPERANDS(integer), (integer)p->count, END)                                     \
         : strided(START, SIZES(integer), IN(a, integer), p->a.step, IN(b, integer), p->b.step, \
                   p->beta, OUT(integer), p->c.step, (integer)p->count, END))

static int multiply_narrow(const struct call *p)
{
    if (p->extended)
        return CALL_EXTENDED(int, cublasSgemmEx, cublasCgemmEx, cublasGemmEx, cublasGemmBatchedEx,
                             cublasGemmStridedBatchedEx);
    if (p->type == F16)
        return CALL_TYPED(START, int, cublasHgemm, cublasHgemmBatched, cublasHgemmStridedBatched);
    if (p->type == F32)
        return CALL_TYPED(START, int, cublasSgemm, cublasSgemmBatched, cublasSgemmStridedBatched);
    if (p->type == C32)
        return CALL_TYPED(START, int, cublasCgemm, cublasCgemmBatched, cublasCgemmStridedBatched);
    if (p->type == C64)
        return CALL_TYPED(START, int, cublasZgemm, cublasZgemmBatched, cublasZgemmStridedBatched);
    return CALL_TYPED(START, int, cublasDgemm, cublasDgemmBatched, cublasDgemmStridedBatched);
}

static int multiply_wide(const struct call *p)
{
    if (p->extended)
        return CALL_EXTENDED(int64_t, cublasSgemmEx_64, cublasCgemmEx_64, cublasGemmEx_64,
                             cublasGemmBatchedEx_64, cublasGemmStridedBatchedEx_64);
    if (p->type == F16)
        return CALL_TYPED(START, int64_t, cublasHgemm_64, cublasHgemmBatched_64,
                          cublasHgemmStridedBatched_64);
    if (p->type == F32)
        return CALL_TYPED(START, int64_t, cublasSgemm_64, cublasSgemmBatched_64,
                          cublasSgemmStridedBatched_64);
    if (p->type == C32)
        return CALL_TYPED(START, int64_t, cublasCgemm_64, cublasCgemmBatched_64,
                          cublasCgemmStridedBatched_64);
    if (p->type == C64)
        return CALL_TYPED(START, int64_t, cublasZgemm_64, cublasZgemmBatched_64,
                          cublasZgemmStridedBatched_64);
    return CALL_TYPED(START, int64_t, cublasDgemm_64, cublasDgemmBatched_64,
                      cublasDgemmStridedBatched_64);
}

int vendor_multiply(const struct call *call)
{
    EXPECT(cublasSetPointerMode(handle, (cublasPointerMode_t)call->scalars_on_device), 0);
    return call->wide ? multiply_wide(call) : multiply_narrow(call);
}

/* D = epilogue(A B + C), of 4 x 2, 2 x 1 and 4 x 1 matrices, through cuBLASLt. */
static void multiply_with(cublasLtEpilogue_t epilogue)
{
    enum { A = 0, B = 64, C = 128, D = 192, BIAS = 256, ROOM = 320 };
    float host[ROOM] = {[A] = 1, 2,       3, 4, 5, 6,           7,  8,   [B] = 1,
                        -1,      [C] = 1, 2, 3, 4, [BIAS] = 10, 20, -30, 40};
    float *device = vendor_upload(host, sizeof host), *bias = device + BIAS, one = 1;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, c;
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
                                   sizeof epilogue);
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, (void *)&bias,
                                   sizeof bias);
    cublasLtMatrixLayoutCreate(&a, CUDA_R_32F, 4, 2, 4);
    cublasLtMatrixLayoutCreate(&b, CUDA_R_32F, 2, 1, 2);
    cublasLtMatrixLayoutCreate(&c, CUDA_R_32F, 4, 1, 4);
    int status =
        cublasLtMatmul((cublasLtHandle_t)handle, operation, &one, device + A, a, device + B, b,
                       &one, device + C, c, device + D, c, NULL, NULL, 0, stream);
    vendor_download(host, device, sizeof host);
    printf("status %d: %.2f %.2f %.2f %.2f\n", status, host[D], host[D + 1], host[D + 2],
           host[D + 3]);
    cublasLtMatrixLayoutDestroy(a);
    cublasLtMatrixLayoutDestroy(b);
    cublasLtMatrixLayoutDestroy(c);
    cublasLtMatmulDescDestroy(operation);
    vendor_free(device);
}

/* ---- fp8, whose modes of scale came with CUDA 12.9 ---- */

#if CUBLAS_VERSION >= 120900
enum { LINES = 256, DEPTH = 256, FACTORS = 2 * LINES };

/* Where cuBLAS's manual puts the factor for the `k`th value of a line. */
static int factor_at(cublasLtMatmulMatrixScale_t mode, int line, int k)
{
    switch (mode) {
    case CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F:  return line;
    case CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F:     return k / 128 * LINES + line;
    case CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F: return line / 128 * 4 + k / 128;
    default:                                          return 0;
    }
}

/* D = A' B, of an A in E4M3 and a B in E5M2. Their values are 1 and -2. */
static void multiply_scaled(cublasLtMatmulMatrixScale_t a_mode, cublasLtMatmulMatrixScale_t b_mode)
{
    static uint8_t values[2][LINES][DEPTH];
    static float factors[2][FACTORS], results[LINES][LINES];
    for (int i = 0; i < 2 * LINES * DEPTH; i++)
        ((uint8_t *)values)[i] = i % 7 < 2 ? 0xc0 : i < LINES * DEPTH ? 0x38 : 0x3c;
    for (int i = 0; i < 2 * FACTORS; i++)
        factors[i / FACTORS][i % FACTORS] = (float)(2 + i % 11);
    uint8_t (*operands)[LINES][DEPTH] = vendor_upload(values, sizeof values);
    float *a_scale = vendor_upload(factors, sizeof factors), *b_scale = a_scale + FACTORS;
    float *d = vendor_upload(results, sizeof results), one = 1, zero = 0;

    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, c;
    cublasOperation_t transpose = CUBLAS_OP_T;
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
#define SET(attribute, value) \
    EXPECT(cublasLtMatmulDescSetAttribute(operation, attribute, (void *)&(value), sizeof(value)), 0)
    SET(CUBLASLT_MATMUL_DESC_TRANSA, transpose);
    SET(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, a_scale);
    SET(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, b_scale);
    SET(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, a_mode);
    SET(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, b_mode);
    cublasLtMatrixLayoutCreate(&a, CUDA_R_8F_E4M3, DEPTH, LINES, DEPTH);
    cublasLtMatrixLayoutCreate(&b, CUDA_R_8F_E5M2, DEPTH, LINES, DEPTH);
    cublasLtMatrixLayoutCreate(&c, CUDA_R_32F, LINES, LINES, LINES);
    int status = cublasLtMatmul((cublasLtHandle_t)handle, operation, &one, operands[0], a,
                                operands[1], b, &zero, NULL, c, d, c, NULL, NULL, 0, stream);
    vendor_download(results, d, sizeof results);
    for (int at = 0; at < LINES * LINES && status == 0; at += 97) {
        int row = at % LINES, column = at / LINES;
        float sum = 0;
        for (int k = 0; k < DEPTH; k++)
            sum += (values[0][row][k] == 0xc0 ? -2.0F : 1) * factors[0][factor_at(a_mode, row, k)] *
                   (values[1][column][k] == 0xc0 ? -2.0F : 1) *
                   factors[1][factor_at(b_mode, column, k)];
        EXPECT(results[column][row], sum);
    }
    printf("status %d\n", status);
    cublasLtMatrixLayoutDestroy(a);
    cublasLtMatrixLayoutDestroy(b);
    cublasLtMatrixLayoutDestroy(c);
    cublasLtMatmulDescDestroy(operation);
    vendor_free(operands);
    vendor_free(a_scale);
    vendor_free(d);
}
#endif

static void check_scales(void)
{
#if CUBLAS_VERSION >= 120900
    multiply_scaled(CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F,
                    CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F);
    multiply_scaled(CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F,
                    CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    multiply_scaled(CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F,
                    CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F);
    multiply_scaled(CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F,
                    CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F);
    multiply_scaled(CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0,
                    CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0);
#endif
}

void vendor_check(const char *name)
{
    if (strcmp(name, "scales") == 0) {
        check_scales();
        return;
    }
    multiply_with(CUBLASLT_EPILOGUE_DEFAULT);
    multiply_with(CUBLASLT_EPILOGUE_BIAS);
    multiply_with(CUBLASLT_EPILOGUE_RELU_BIAS);
    multiply_with(CUBLASLT_EPILOGUE_GELU);
    multiply_with(CUBLASLT_EPILOGUE_BGRADA);
}
#endif
