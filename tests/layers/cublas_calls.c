/* The caller's half for cuBLAS, which needs the CUDA toolkit. */
#include "caller.h"

#if __has_include(<cublas_v2.h>)
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <stdio.h>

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

static const cudaDataType types[] = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F};
static const cublasComputeType_t computes[] = {
    [F16] = CUBLAS_COMPUTE_16F, [F32] = CUBLAS_COMPUTE_32F, [F64] = CUBLAS_COMPUTE_64F};

#define START \
    handle, p->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N, p->transpose_b ? CUBLAS_OP_C : CUBLAS_OP_N
#define IN(x, integer) p->x.data, types[p->type], (integer)p->x.ld
#define OUT(integer) p->c.data, types[p->c_type], (integer)p->c.ld
#define OPERANDS(integer) \
    START, SIZES(integer), IN(a, integer), IN(b, integer), p->beta, OUT(integer)
#define END computes[p->scalar_type], CUBLAS_GEMM_DEFAULT
#define CALL_EXTENDED(integer, single, plain, lists, strided)                                    \
    (p->form == PLAIN && p->scalar_type == F32 && p->transpose_a ? single(OPERANDS(integer))     \
     : p->form == PLAIN                                          ? plain(OPERANDS(integer), END) \
     : p->form == LISTS                                                                          \
         ? lists(OPERANDS(integer), (integer)p->count, END)                                      \
         : strided(START, SIZES(integer), IN(a, integer), p->a.step, IN(b, integer), p->b.step,  \
                   p->beta, OUT(integer), p->c.step, (integer)p->count, END))

static int multiply_narrow(const struct call *p)
{
    if (p->extended)
        return CALL_EXTENDED(int, cublasSgemmEx, cublasGemmEx, cublasGemmBatchedEx,
                             cublasGemmStridedBatchedEx);
    if (p->type == F16)
        return CALL_TYPED(START, int, cublasHgemm, cublasHgemmBatched, cublasHgemmStridedBatched);
    if (p->type == F32)
        return CALL_TYPED(START, int, cublasSgemm, cublasSgemmBatched, cublasSgemmStridedBatched);
    return CALL_TYPED(START, int, cublasDgemm, cublasDgemmBatched, cublasDgemmStridedBatched);
}

static int multiply_wide(const struct call *p)
{
    if (p->extended)
        return CALL_EXTENDED(int64_t, cublasSgemmEx_64, cublasGemmEx_64, cublasGemmBatchedEx_64,
                             cublasGemmStridedBatchedEx_64);
    if (p->type == F16)
        return CALL_TYPED(START, int64_t, cublasHgemm_64, cublasHgemmBatched_64,
                          cublasHgemmStridedBatched_64);
    if (p->type == F32)
        return CALL_TYPED(START, int64_t, cublasSgemm_64, cublasSgemmBatched_64,
                          cublasSgemmStridedBatched_64);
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

void vendor_check(const char *name)
{
    (void)name;
    multiply_with(CUBLASLT_EPILOGUE_DEFAULT);
    multiply_with(CUBLASLT_EPILOGUE_BIAS);
    multiply_with(CUBLASLT_EPILOGUE_RELU_BIAS);
    multiply_with(CUBLASLT_EPILOGUE_GELU);
    multiply_with(CUBLASLT_EPILOGUE_BGRADA);
}
#endif
