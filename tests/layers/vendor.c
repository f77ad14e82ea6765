/* Stands in for both vendors' runtimes and BLAS libraries, as they are on a chip that they lack: it
 * has memory, streams and handles, and cannot multiply. It also stands in front of libpumice, and
 * gives it the CPU for the GPU, so that products are computed. $VENDOR_CHIP names that GPU. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pumice/pumice.h"

#define ALSO(name, function) __typeof__(function)(name) __attribute__((alias(#function)))
#define PUMICES(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

enum { FORWARDED = 99 };

static struct handle {
    void *stream;
    int pointer_mode;
    bool size_query;
} state;
static int owners; /* of the stream's queue */

/* ---- Pumice ---- */

pumice_status pumice_device_open(const char *name, pumice_device **device)
{
    if (strcmp(name, "hip:1") != 0 && strcmp(name, "cuda:1") != 0)
        abort();
    return PUMICES(pumice_device_open)("cpu", device);
}

pumice_status pumice_device_describe(const pumice_device *device, pumice_device_info *info)
{
    info->target = getenv("VENDOR_CHIP");
    return PUMICE_OK;
}

pumice_status pumice_queue_acquire(pumice_device *device, void *stream,
                                   const pumice_queue_options *options, pumice_queue **queue)
{
    if (stream != state.stream)
        abort();
    owners++;
    return PUMICES(pumice_queue_acquire)(device, NULL, options, queue);
}

/* With $VENDOR_NO_SCRATCH, only a kernel that is asked for by name runs. */
pumice_status pumice_gemm(pumice_queue *queue, const pumice_gemm_params *params)
{
    if (params->kernel || !getenv("VENDOR_NO_SCRATCH"))
        return PUMICES(pumice_gemm)(queue, params);
    PUMICES(pumice_set_last_error)("no scratch");
    return PUMICE_NO_MEMORY;
}

pumice_status pumice_queue_release(pumice_queue *queue)
{
    owners--;
    return PUMICES(pumice_queue_release)(queue);
}

/* ---- The runtimes ---- */

int hipGetDevice(int *ordinal)
{
    *ordinal = 1;
    return 0;
}

int hipMalloc(void **memory, size_t bytes)
{
    return !(*memory = malloc(bytes));
}

int hipFree(void *memory)
{
    free(memory);
    return 0;
}

int hipMemcpy(void *to, const void *from, size_t bytes, int kind)
{
    memcpy(to, from, bytes);
    return 0;
}

int hipStreamCreate(void **stream)
{
    *stream = &owners;
    return 0;
}

/* A queue must not outlive its stream. */
int hipStreamDestroy(void *stream)
{
    return owners;
}

int cuDevicePrimaryCtxGetState(int ordinal, unsigned *flags, int *active)
{
    *flags = 0, *active = 1;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int ordinal)
{
    *context = &state;
    return 0;
}

int cuCtxGetCurrent(void **context)
{
    *context = getenv("VENDOR_OWN_CONTEXT") ? (void *)&owners : &state;
    return 0;
}

ALSO(cuCtxGetDevice, hipGetDevice);
ALSO(cudaMalloc, hipMalloc);
ALSO(cudaFree, hipFree);
ALSO(cudaMemcpy, hipMemcpy);
ALSO(cudaStreamCreate, hipStreamCreate);
ALSO(cudaStreamDestroy, hipStreamDestroy);

/* ---- The libraries ---- */

void rocblas_initialize(void)
{
    puts("Tensile is loaded");
}

int rocblas_create_handle(struct handle **handle)
{
    *handle = &state;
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
