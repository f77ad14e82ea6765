/* Stands in for rocBLAS and cuBLAS as they are on a chip that they lack: it has handles, and cannot
 * multiply. */
#include "handles.h"

#include <stdio.h>

enum { FORWARDED = 99 };

struct handle the_handle;

void rocblas_initialize(void)
{
    puts("Tensile is loaded");
}

int rocblas_get_version_string(char *text, size_t bytes)
{
    return snprintf(text, bytes, "stand-in") < 0;
}

int rocblas_create_handle(struct handle **handle)
{
    *handle = &the_handle;
    return 0;
}

int rocblas_destroy_handle(struct handle *handle)
{
    return 0;
}

int rocblas_set_stream(struct handle *handle, void *stream)
{
    handle->stream = stream;
    return 0;
}

int rocblas_get_stream(struct handle *handle, void **stream)
{
    *stream = handle->stream;
    return 0;
}

int rocblas_set_pointer_mode(struct handle *handle, int mode)
{
    handle->pointer_mode = mode;
    return 0;
}

int rocblas_get_pointer_mode(struct handle *handle, int *mode)
{
    *mode = handle->pointer_mode;
    return 0;
}

int rocblas_start_device_memory_size_query(struct handle *handle)
{
    handle->size_query = true;
    return 0;
}

bool rocblas_is_device_memory_size_query(struct handle *handle)
{
    return handle->size_query;
}

int cublasGetMathMode(struct handle *handle, int *mode)
{
    *mode = 0;
    return 0;
}

ALSO(cublasCreate_v2, rocblas_create_handle);
ALSO(cublasDestroy_v2, rocblas_destroy_handle);
ALSO(cublasSetStream_v2, rocblas_set_stream);
ALSO(cublasGetStream_v2, rocblas_get_stream);
ALSO(cublasSetPointerMode_v2, rocblas_set_pointer_mode);
ALSO(cublasGetPointerMode_v2, rocblas_get_pointer_mode);

int rocblas_hgemm(struct handle *handle)
{
    return handle ? FORWARDED : 1;
}

ALSO(rocblas_sgemm, rocblas_hgemm);
ALSO(rocblas_sgemv, rocblas_hgemm);
ALSO(cublasHgemm, rocblas_hgemm);
ALSO(cublasLtMatmul, rocblas_hgemm);

int rocblas_gemm_ex(struct handle *handle, int operation_a, int operation_b, int m, int n, int k,
                    void *alpha, void *a, int a_type, int lda, void *b, int b_type, int ldb,
                    void *beta, void *c, int c_type, int ldc, void *d, int d_type, int ldd,
                    int compute_type)
{
    printf("rocBLAS got %d %d %d %d %d %d %d\n", m, n, k, lda, ldb, ldd, compute_type);
    return FORWARDED;
}
