/* The C functions that ecTrans's HICBLAS_MOD declares, on pumice_gemm.
 *
 * A product runs on the device that holds C, in the order of the stream given. Matrices are
 * column-major. The functions have no way to fail, so a failure stops the program. */
#include <pumice/pumice.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPORTED __attribute__((visibility("default")))

static void stop(const char *cause)
{
    fprintf(stderr, "pumice: ecTrans's GEMM: %s\n", cause);
    abort();
}

static void or_stop(pumice_status status)
{
    if (status != PUMICE_OK)
        stop(pumice_last_error());
}

static bool is_transposed(char letter)
{
    return letter == 'T' || letter == 't';
}

/* What a batch and groups have in common. */
#define PRODUCT(element_type)                                                                      \
    (pumice_gemm_params)                                                                           \
    {                                                                                              \
        .size = sizeof(pumice_gemm_params), .type = (element_type), .layout = PUMICE_COLUMN_MAJOR, \
        .transpose_a = is_transposed(transpose_a), .transpose_b = is_transposed(transpose_b),      \
        .a = a, .b = b, .c = c, .alpha = &(double){alpha}, .beta = beta                            \
    }

/* ecTrans's streams last as long as it does, so their queues are kept, with their scratch. */
static pumice_queue *enqueue(const pumice_gemm_params *params, void *stream)
{
    pumice_device *device;
    pumice_device_info info = {.size = sizeof info};
    pumice_queue *queue;
    or_stop(pumice_device_of(params->c, &device));
    or_stop(pumice_device_describe(device, &info));
    or_stop(pumice_queue_acquire(device, info.backend == PUMICE_CPU ? NULL : stream, NULL, &queue));
    or_stop(pumice_gemm(queue, params));
    return queue;
}

/* ---- Batches, which are only enqueued ---- */

struct shape {
    int m, n, k, lda, ldb, ldc;
};

static void multiply_batch(pumice_gemm_params params, struct shape shape, pumice_gemm_batch batch,
                           void *stream)
{
    params.m = shape.m;
    params.n = shape.n;
    params.k = shape.k;
    params.lda = shape.lda;
    params.ldb = shape.ldb;
    params.ldc = shape.ldc;
    params.batch = &batch;
    enqueue(&params, stream);
}

EXPORTED void hipblas_sgemm_wrapper(char transpose_a, char transpose_b, int m, int n, int k,
                                    float alpha, const float *a, int lda, int a_step,
                                    const float *b, int ldb, int b_step, float beta, float *c,
                                    int ldc, int c_step, int count, void *const *stream,
                                    void *allocation)
{
    (void)allocation;
    multiply_batch(PRODUCT(PUMICE_F32), (struct shape){m, n, k, lda, ldb, ldc},
                   (pumice_gemm_batch){sizeof(pumice_gemm_batch), count, a_step, b_step, c_step},
                   *stream);
}

EXPORTED void hipblas_dgemm_wrapper(char transpose_a, char transpose_b, int m, int n, int k,
                                    double alpha, const double *a, int lda, int a_step,
                                    const double *b, int ldb, int b_step, double beta, double *c,
                                    int ldc, int c_step, int count, void *const *stream,
                                    void *allocation)
{
    (void)allocation;
    multiply_batch(PRODUCT(PUMICE_F64), (struct shape){m, n, k, lda, ldb, ldc},
                   (pumice_gemm_batch){sizeof(pumice_gemm_batch), count, a_step, b_step, c_step},
                   *stream);
}

/* ---- Groups, which are one launch, and are waited for ---- */

struct group_lists {
    int count, m, lda, ldc;
    const int *n, *k, *ldb;
    const int64_t *a_offsets, *b_offsets, *c_offsets;
};

static void multiply_groups(pumice_gemm_params params, struct group_lists lists, void *stream)
{
    pumice_gemm_group *groups =
        malloc((lists.count > 0 ? (size_t)lists.count : 1) * sizeof *groups);
    if (!groups)
        stop("out of host memory");
    for (int i = 0; i < lists.count; i++)
        if (lists.m && lists.n[i] &&
            lists.k[i]) /* an empty group leaves C alone, whatever beta is */
            groups[params.group_count++] = (pumice_gemm_group){
                sizeof *groups,     lists.m,           lists.n[i], lists.k[i],
                lists.lda,          lists.ldb[i],      lists.ldc,  lists.a_offsets[i],
                lists.b_offsets[i], lists.c_offsets[i]};
    params.groups = groups;
    or_stop(pumice_queue_drain(enqueue(&params, stream), PUMICE_FOREVER));
    free(groups);
}

EXPORTED void hipblas_sgemm_wrapper_grouped(int resolution, int call_site, char transpose_a,
                                            char transpose_b, int m, const int *n, const int *k,
                                            float alpha, const float *a, int lda,
                                            const int64_t *a_offsets, const float *b,
                                            const int *ldb, const int64_t *b_offsets, float beta,
                                            float *c, int ldc, const int64_t *c_offsets, int count,
                                            void *const *stream, void *allocation)
{
    (void)resolution, (void)call_site, (void)allocation;
    struct group_lists lists = {count, m, lda, ldc, n, k, ldb, a_offsets, b_offsets, c_offsets};
    multiply_groups(PRODUCT(PUMICE_F32), lists, *stream);
}

EXPORTED void hipblas_dgemm_wrapper_grouped(int resolution, int call_site, char transpose_a,
                                            char transpose_b, int m, const int *n, const int *k,
                                            double alpha, const double *a, int lda,
                                            const int64_t *a_offsets, const double *b,
                                            const int *ldb, const int64_t *b_offsets, double beta,
                                            double *c, int ldc, const int64_t *c_offsets, int count,
                                            void *const *stream, void *allocation)
{
    (void)resolution, (void)call_site, (void)allocation;
    struct group_lists lists = {count, m, lda, ldc, n, k, ldb, a_offsets, b_offsets, c_offsets};
    multiply_groups(PRODUCT(PUMICE_F64), lists, *stream);
}

/* No graph is kept for a resolution, so there is nothing to drop when it ends. */
EXPORTED void clean_gemm(int resolution)
{
    (void)resolution;
}
