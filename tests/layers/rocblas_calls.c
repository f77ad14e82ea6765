/* The caller's half for rocBLAS. With -DREAL_HEADERS it is compiled against rocBLAS's own. */
#include <stdio.h>
#include <string.h>

#include "caller.h"

#ifdef REAL_HEADERS
#include <hip/hip_runtime_api.h>
#include <rocblas/rocblas.h>
#else
#include "rocblas_subset.h"
#endif

#if !defined(REAL_HEADERS) || ROCBLAS_VERSION_MAJOR < 4
DECLARE_TYPED(int64_t, rocblas_hgemm_64, rocblas_hgemm_batched_64,
              rocblas_hgemm_strided_batched_64);
DECLARE_TYPED(int64_t, rocblas_sgemm_64, rocblas_sgemm_batched_64,
              rocblas_sgemm_strided_batched_64);
DECLARE_TYPED(int64_t, rocblas_dgemm_64, rocblas_dgemm_batched_64,
              rocblas_dgemm_strided_batched_64);
DECLARE_TYPED(int64_t, rocblas_cgemm_64, rocblas_cgemm_batched_64,
              rocblas_cgemm_strided_batched_64);
DECLARE_TYPED(int64_t, rocblas_zgemm_64, rocblas_zgemm_batched_64,
              rocblas_zgemm_strided_batched_64);
DECLARE_GEMV(int64_t, rocblas_sgemv_64, rocblas_sgemv_batched_64, rocblas_sgemv_strided_batched_64);
DECLARE_GEMV(int64_t, rocblas_dgemv_64, rocblas_dgemv_batched_64, rocblas_dgemv_strided_batched_64);
DECLARE_GEMV(int64_t, rocblas_cgemv_64, rocblas_cgemv_batched_64, rocblas_cgemv_strided_batched_64);
DECLARE_GEMV(int64_t, rocblas_zgemv_64, rocblas_zgemv_batched_64, rocblas_zgemv_strided_batched_64);
DECLARE_EXTENDED(int64_t, rocblas_gemm_ex_64, rocblas_gemm_batched_ex_64,
                 rocblas_gemm_strided_batched_ex_64);
#endif

const bool vendor_is_rocblas = true;

static rocblas_handle handle;
static hipStream_t stream;

void vendor_start(void)
{
    rocblas_initialize();
    EXPECT(rocblas_create_handle(&handle), 0);
    EXPECT(hipStreamCreate(&stream), 0);
    EXPECT(rocblas_set_stream(handle, stream), 0);
}

void vendor_stop(void)
{
    EXPECT(rocblas_destroy_handle(handle), 0);
    EXPECT(hipStreamDestroy(stream), 0);
}

void *vendor_upload(const void *host, size_t bytes)
{
    void *device;
    EXPECT(hipMalloc(&device, bytes), 0);
    EXPECT(hipMemcpy(device, host, bytes, hipMemcpyDefault), 0);
    return device;
}

void vendor_download(void *host, const void *device, size_t bytes)
{
    EXPECT(hipMemcpy(host, device, bytes, hipMemcpyDefault), 0);
}

void vendor_free(void *device)
{
    EXPECT(hipFree(device), 0);
}

static const int types[] = {rocblas_datatype_f16_r, rocblas_datatype_bf16_r, rocblas_datatype_f32_r,
                            rocblas_datatype_f64_r, rocblas_datatype_f32_c,  rocblas_datatype_f64_c,
                            rocblas_datatype_i8_r,  rocblas_datatype_i32_r};

#define START                                                               \
    handle, OPERATIONS(rocblas_operation_none, rocblas_operation_transpose, \
                       rocblas_operation_conjugate_transpose)
#define IN(x, integer) p->x.data, types[p->type], (integer)p->x.ld
#define OUT(x, integer) p->x.data, types[p->c_type], (integer)p->x.ld
#define END types[p->scalar_type], 0, 0, 0
#define CALL_EXTENDED(integer, plain, lists, strided)                                             \
    (p->form == PLAIN ? (plain)(START, SIZES(integer), IN(a, integer), IN(b, integer), p->beta,   \
                                OUT(c, integer), OUT(d, integer), END)                            \
     : p->form == LISTS                                                                           \
         ? lists(START, SIZES(integer), IN(a, integer), IN(b, integer), p->beta, OUT(c, integer), \
                 OUT(d, integer), (integer)p->count, END)                                         \
         : (strided)(START, SIZES(integer), IN(a, integer), p->a.step, IN(b, integer), p->b.step, \
                     p->beta, OUT(c, integer), p->c.step, OUT(d, integer), p->d.step,             \
                     (integer)p->count, END))

static int multiply_narrow(const struct call *p)
{
    if (p->extended)
        return CALL_EXTENDED(int, rocblas_gemm_ex, rocblas_gemm_batched_ex,
                             rocblas_gemm_strided_batched_ex);
    if (p->type == F16)
        return CALL_TYPED(START, int, rocblas_hgemm, rocblas_hgemm_batched,
                          rocblas_hgemm_strided_batched);
    if (p->type == F32)
        return CALL_TYPED(START, int, rocblas_sgemm, rocblas_sgemm_batched,
                          rocblas_sgemm_strided_batched);
    if (p->type == C32)
        return CALL_TYPED(START, int, rocblas_cgemm, rocblas_cgemm_batched,
                          rocblas_cgemm_strided_batched);
    if (p->type == C64)
        return CALL_TYPED(START, int, rocblas_zgemm, rocblas_zgemm_batched,
                          rocblas_zgemm_strided_batched);
    return CALL_TYPED(START, int, rocblas_dgemm, rocblas_dgemm_batched,
                      rocblas_dgemm_strided_batched);
}

static int multiply_wide(const struct call *p)
{
    if (p->extended)
        return CALL_EXTENDED(int64_t, rocblas_gemm_ex_64, rocblas_gemm_batched_ex_64,
                             rocblas_gemm_strided_batched_ex_64);
    if (p->type == F16)
        return CALL_TYPED(START, int64_t, rocblas_hgemm_64, rocblas_hgemm_batched_64,
                          rocblas_hgemm_strided_batched_64);
    if (p->type == F32)
        return CALL_TYPED(START, int64_t, rocblas_sgemm_64, rocblas_sgemm_batched_64,
                          rocblas_sgemm_strided_batched_64);
    if (p->type == C32)
        return CALL_TYPED(START, int64_t, rocblas_cgemm_64, rocblas_cgemm_batched_64,
                          rocblas_cgemm_strided_batched_64);
    if (p->type == C64)
        return CALL_TYPED(START, int64_t, rocblas_zgemm_64, rocblas_zgemm_batched_64,
                          rocblas_zgemm_strided_batched_64);
    return CALL_TYPED(START, int64_t, rocblas_dgemm_64, rocblas_dgemm_batched_64,
                      rocblas_dgemm_strided_batched_64);
}

#define GEMV_SIZES(integer)                                                           \
    handle,                                                                           \
        (const int[]){OPERATIONS(rocblas_operation_none, rocblas_operation_transpose, \
                                 rocblas_operation_conjugate_transpose)}[0],          \
        (integer)p->m, (integer)p->n, p->alpha
#define CALL_GEMV(integer, plain, lists, strided)                                          \
    (p->form == PLAIN ? plain(GEMV_SIZES(integer), MATRIX(a, integer), MATRIX(b, integer), \
                              p->beta, MATRIX(c, integer))                                 \
     : p->form == LISTS                                                                    \
         ? lists(GEMV_SIZES(integer), MATRIX(a, integer), MATRIX(b, integer), p->beta,     \
                 MATRIX(c, integer), (integer)p->count)                                    \
         : strided(GEMV_SIZES(integer), MATRIX(a, integer), p->a.step, MATRIX(b, integer), \
                   p->b.step, p->beta, MATRIX(c, integer), p->c.step, (integer)p->count))

static int gemv_narrow(const struct call *p)
{
    if (p->type == F32)
        return CALL_GEMV(int, rocblas_sgemv, rocblas_sgemv_batched, rocblas_sgemv_strided_batched);
    if (p->type == C32)
        return CALL_GEMV(int, rocblas_cgemv, rocblas_cgemv_batched, rocblas_cgemv_strided_batched);
    if (p->type == C64)
        return CALL_GEMV(int, rocblas_zgemv, rocblas_zgemv_batched, rocblas_zgemv_strided_batched);
    return CALL_GEMV(int, rocblas_dgemv, rocblas_dgemv_batched, rocblas_dgemv_strided_batched);
}

static int gemv_wide(const struct call *p)
{
    if (p->type == F32)
        return CALL_GEMV(int64_t, rocblas_sgemv_64, rocblas_sgemv_batched_64,
                         rocblas_sgemv_strided_batched_64);
    if (p->type == C32)
        return CALL_GEMV(int64_t, rocblas_cgemv_64, rocblas_cgemv_batched_64,
                         rocblas_cgemv_strided_batched_64);
    if (p->type == C64)
        return CALL_GEMV(int64_t, rocblas_zgemv_64, rocblas_zgemv_batched_64,
                         rocblas_zgemv_strided_batched_64);
    return CALL_GEMV(int64_t, rocblas_dgemv_64, rocblas_dgemv_batched_64,
                     rocblas_dgemv_strided_batched_64);
}

int vendor_multiply(const struct call *call)
{
    EXPECT(rocblas_set_pointer_mode(handle, call->scalars_on_device), 0);
    if (call->is_gemv)
        return call->wide ? gemv_wide(call) : gemv_narrow(call);
    return call->wide ? multiply_wide(call) : multiply_narrow(call);
}

/* The status of a good call after a change to it. */
#define STATUS_IF(...)        \
    __extension__({           \
        struct call p = good; \
        __VA_ARGS__;          \
        vendor_multiply(&p);  \
    })

/* None of these calls multiplies, so the real library answers them too, on any chip. */
static void check_statuses(struct call good, const float *zero, const float *one)
{
    EXPECT(STATUS_IF(p.m = -1), rocblas_status_invalid_size);
    EXPECT(STATUS_IF(p.k = -1, p.n = 0), rocblas_status_invalid_size);
    EXPECT(STATUS_IF(p.count = -1), rocblas_status_invalid_size);
    EXPECT(STATUS_IF(p.a.ld = 1), rocblas_status_invalid_size);
    EXPECT(STATUS_IF(p.transpose_a = true, p.a.ld = 3), rocblas_status_invalid_size);
    EXPECT(STATUS_IF(p.b.ld = 3), rocblas_status_invalid_size);
    EXPECT(STATUS_IF(p.c.ld = 0), rocblas_status_invalid_size);
    EXPECT(STATUS_IF(p.m = 0, p.alpha = p.beta = p.a.data = p.c.data = NULL), 0);
    EXPECT(STATUS_IF(p.count = 0, p.alpha = p.beta = p.b.data = p.d.data = NULL), 0);
    EXPECT(STATUS_IF(p.alpha = NULL), rocblas_status_invalid_pointer);
    EXPECT(STATUS_IF(p.beta = NULL), rocblas_status_invalid_pointer);
    EXPECT(STATUS_IF(p.a.data = NULL), rocblas_status_invalid_pointer);
    EXPECT(STATUS_IF(p.b.data = NULL), rocblas_status_invalid_pointer);
    EXPECT(STATUS_IF(p.c.data = NULL), rocblas_status_invalid_pointer);
    EXPECT(STATUS_IF(p.alpha = zero, p.beta = one, p.a.data = p.c.data = p.d.data = NULL),
           good.extended ? rocblas_status_invalid_pointer : 0);
    if (good.extended)
        EXPECT(STATUS_IF(p.d.ld = 3), rocblas_status_invalid_size);
}

static void check_gemv_statuses(float *device, const float *zero, const float *one)
{
    struct call good = {F32, .form = STRIDED, .m = 2,      .n = 3,           .count = 1,     one,
                        one, {device, 2},     {device, 1}, {device + 16, 1}, .is_gemv = true};
    EXPECT(STATUS_IF(p.n = -1), rocblas_status_invalid_size);
    EXPECT(STATUS_IF(p.count = -1), rocblas_status_invalid_size);
    EXPECT(STATUS_IF(p.transpose_a = true, p.a.ld = 1), rocblas_status_invalid_size);
    EXPECT(STATUS_IF(p.m = p.a.ld = 0), rocblas_status_invalid_size);
    EXPECT(STATUS_IF(p.b.ld = 0), rocblas_status_invalid_size);
    EXPECT(STATUS_IF(p.c.ld = 0), rocblas_status_invalid_size);
    EXPECT(STATUS_IF(p.n = 0, p.alpha = p.beta = p.a.data = p.c.data = NULL), 0);
    EXPECT(STATUS_IF(p.alpha = NULL), rocblas_status_invalid_pointer);
    EXPECT(STATUS_IF(p.beta = NULL), rocblas_status_invalid_pointer);
    EXPECT(STATUS_IF(p.a.data = NULL), rocblas_status_invalid_pointer);
    EXPECT(STATUS_IF(p.b.data = NULL), rocblas_status_invalid_pointer);
    EXPECT(STATUS_IF(p.c.data = NULL), rocblas_status_invalid_pointer);
    EXPECT(STATUS_IF(p.alpha = zero, p.a.data = p.b.data = p.c.data = NULL), 0);
}

static void check_all_statuses(void)
{
    static const float host[32] = {0, 1};
    float *device = vendor_upload(host, sizeof host);
    for (int i = 0; i < 4; i++) {
        const float *zero = i & 1 ? device : host;
        check_statuses((struct call){F32,
                                     F32,
                                     F32,
                                     i & 2,
                                     STRIDED,
                                     .scalars_on_device = i & 1,
                                     2,
                                     3,
                                     4,
                                     1,
                                     zero + 1,
                                     zero + 1,
                                     {device, 2},
                                     {device, 4},
                                     {device + 16, 2},
                                     {device + 16, 2}},
                       zero, zero + 1);
    }
    check_gemv_statuses(device, host, host + 1);
    int plain = rocblas_operation_none;
    EXPECT(rocblas_sgemm(handle, 0, plain, 1, 1, 1, NULL, NULL, 1, NULL, 1, NULL, NULL, 1),
           rocblas_status_invalid_value);
    EXPECT(rocblas_sgemm(NULL, plain, plain, 1, 1, 1, NULL, NULL, 1, NULL, 1, NULL, NULL, 1),
           rocblas_status_invalid_handle);
    EXPECT(rocblas_start_device_memory_size_query(handle), 0);
    EXPECT(rocblas_sgemm(handle, plain, plain, 1, 1, 1, NULL, NULL, 1, NULL, 1, NULL, NULL, 1),
           rocblas_status_size_unchanged);
    vendor_free(device);
    puts("the statuses are right");
}

/* The flag is rocblas_gemm_flags_pack_int8x4, which ROCm 6 has dropped. */
static void multiply_packed_integers(void)
{
    static const int32_t host[8] = {1};
    int32_t *device = vendor_upload(host, sizeof host);
    int in = rocblas_datatype_i8_r, out = rocblas_datatype_i32_r;
    printf("status %d\n", rocblas_gemm_ex(handle, rocblas_operation_none, rocblas_operation_none, 1,
                                          2, 3, host, device, in, 4, device, in, 5, host, device,
                                          out, 6, device, out, 6, out, 0, 0, 1));
    vendor_free(device);
}

void vendor_check(const char *name)
{
    if (strcmp(name, "integers") == 0)
        multiply_packed_integers();
    else
        check_all_statuses();
}
