/* As much of HIP and rocBLAS as the tests use, for machines that lack their headers. */
#pragma once

#include "caller.h"

typedef void *rocblas_handle, *hipStream_t;

enum {
    hipMemcpyDefault = 4,
    rocblas_status_invalid_handle = 1,
    rocblas_status_invalid_pointer = 3,
    rocblas_status_invalid_size = 4,
    rocblas_status_size_unchanged = 10,
    rocblas_status_invalid_value = 11,
    rocblas_operation_none = 111,
    rocblas_operation_transpose = 112,
    rocblas_operation_conjugate_transpose = 113,
    rocblas_datatype_f16_r = 150,
    rocblas_datatype_f32_r = 151,
    rocblas_datatype_f64_r = 152,
    rocblas_datatype_f32_c = 154,
    rocblas_datatype_f64_c = 155,
    rocblas_datatype_i8_r = 160,
    rocblas_datatype_i32_r = 162,
    rocblas_datatype_bf16_r = 168,
};

int hipMalloc(void **memory, size_t bytes);
int hipFree(void *memory);
int hipMemcpy(void *to, const void *from, size_t bytes, int kind);
int hipStreamCreate(hipStream_t *stream);
int hipStreamDestroy(hipStream_t stream);

void rocblas_initialize(void);
int rocblas_create_handle(rocblas_handle *handle);
int rocblas_destroy_handle(rocblas_handle handle);
int rocblas_set_stream(rocblas_handle handle, hipStream_t stream);
int rocblas_set_pointer_mode(rocblas_handle handle, int mode);
int rocblas_start_device_memory_size_query(rocblas_handle handle);

DECLARE_TYPED(int, rocblas_hgemm, rocblas_hgemm_batched, rocblas_hgemm_strided_batched);
DECLARE_TYPED(int, rocblas_sgemm, rocblas_sgemm_batched, rocblas_sgemm_strided_batched);
DECLARE_TYPED(int, rocblas_dgemm, rocblas_dgemm_batched, rocblas_dgemm_strided_batched);
DECLARE_TYPED(int, rocblas_cgemm, rocblas_cgemm_batched, rocblas_cgemm_strided_batched);
DECLARE_TYPED(int, rocblas_zgemm, rocblas_zgemm_batched, rocblas_zgemm_strided_batched);
DECLARE_GEMV(int, rocblas_sgemv, rocblas_sgemv_batched, rocblas_sgemv_strided_batched);
DECLARE_GEMV(int, rocblas_dgemv, rocblas_dgemv_batched, rocblas_dgemv_strided_batched);
DECLARE_GEMV(int, rocblas_cgemv, rocblas_cgemv_batched, rocblas_cgemv_strided_batched);
DECLARE_GEMV(int, rocblas_zgemv, rocblas_zgemv_batched, rocblas_zgemv_strided_batched);
DECLARE_EXTENDED(int, rocblas_gemm_ex, rocblas_gemm_batched_ex, rocblas_gemm_strided_batched_ex);
