/* Times Pumice's GEMM beside cuBLAS on an NVIDIA GPU, or beside OpenBLAS on the CPU.
 *
 *     gemm_peers DEVICE [ONLY [KERNEL]]
 *
 * Both peers are opened at run time, so building this needs neither. */
#include <dlfcn.h>
#include <stdlib.h>

#include "base/util.h"
#include "cli/bench/bench.h"
#include "runtime/queue.h"

static pumice_status open_peer(const char *const *names, void **library)
{
    for (; *names; names++)
        if ((*library = dlopen(*names, RTLD_NOW)))
            return PUMICE_OK;
    return FAILURE(PUMICE_UNSUPPORTED, "cannot open the peer: %s", dlerror());
}

static pumice_status find(void *library, const char *name, void *slot)
{
    *(void **)slot = dlsym(library, name);
    return *(void **)slot ? PUMICE_OK : FAILURE(PUMICE_UNSUPPORTED, "%s", dlerror());
}

/* ---- cuBLAS; the numbers are those of cublas_api.h and library_types.h ---- */

enum { CUDA_R_32F = 0, CUDA_R_64F = 1, CUDA_R_16F = 2, CUDA_R_16BF = 14 };
enum { CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_64F = 70, CUBLAS_GEMM_DEFAULT = -1 };

#define CUBLAS_WORKSPACE (32 * MIB) /* what NVIDIA recommends for Hopper */

static struct {
    int (*create)(void **handle);
    int (*set_stream)(void *handle, void *stream);
    int (*set_workspace)(void *handle, void *memory, size_t bytes);
    int (*gemm)(void *handle, int transpose_a, int transpose_b, int m, int n, int k,
                const void *alpha, const void *a, int a_type, int lda, const void *b, int b_type,
                int ldb, const void *beta, void *c, int c_type, int ldc, int compute_type,
                int algorithm);
    int (*version)(void *handle, int *version);
    void *handle, *workspace;
} cublas;

/* cuBLAS is column-major, so it is given B'A'. */
static pumice_status cublas_gemm(pumice_queue *queue, const pumice_gemm_params *p)
{
    static const int types[] = {[PUMICE_F32] = CUDA_R_32F,
                                [PUMICE_F16] = CUDA_R_16F,
                                [PUMICE_BF16] = CUDA_R_16BF,
                                [PUMICE_F64] = CUDA_R_64F};
    static const float one_f32 = 1;
    static const double one_f64 = 1, zero = 0;
    bool doubles = p->type == PUMICE_F64;
    int type = types[p->type], code = cublas.set_stream(cublas.handle, queue->stream);
    if (!code)
        code = cublas.set_workspace(cublas.handle, cublas.workspace, CUBLAS_WORKSPACE);
    if (!code)
        code = cublas.gemm(cublas.handle, p->transpose_b, p->transpose_a, (int)p->n, (int)p->m,
                           (int)p->k, doubles ? (const void *)&one_f64 : &one_f32, p->b, type,
                           (int)p->ldb, p->a, type, (int)p->lda, &zero, p->c, type, (int)p->ldc,
                           doubles ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    return code ? FAILURE(PUMICE_DRIVER_ERROR, "cuBLAS failed with status %d", code) : PUMICE_OK;
}

static pumice_status start_cublas(struct bench *bench, struct gemm_peer *peer)
{
    void *library;
    int version;
    TRY(open_peer((const char *[]){"libcublas.so", "libcublas.so.13", "libcublas.so.12",
                                   "/usr/local/cuda/lib64/libcublas.so", NULL},
                  &library));
    TRY(find(library, "cublasCreate_v2", (void *)&cublas.create));
    TRY(find(library, "cublasSetStream_v2", (void *)&cublas.set_stream));
    TRY(find(library, "cublasSetWorkspace_v2", (void *)&cublas.set_workspace));
    TRY(find(library, "cublasGemmEx", (void *)&cublas.gemm));
    TRY(find(library, "cublasGetVersion_v2", (void *)&cublas.version));
    TRY(pumice_alloc(bench->job.device, PUMICE_MEMORY_DEVICE, CUBLAS_WORKSPACE, &cublas.workspace));
    if (cublas.create(&cublas.handle) != 0 || cublas.version(cublas.handle, &version) != 0)
        return FAILURE(PUMICE_DRIVER_ERROR, "cuBLAS did not start");
    printf("peer: cuBLAS %d\n", version);
    *peer = (struct gemm_peer){"cuBLAS", cublas_gemm};
    return PUMICE_OK;
}

/* ---- OpenBLAS; the numbers are those of cblas.h ---- */

enum { CBLAS_ROW_MAJOR = 101, CBLAS_NO_TRANSPOSE = 111 };

static struct {
    void (*sgemm)(int, int, int, int, int, int, float, const void *, int, const void *, int, float,
                  void *, int);
    void (*dgemm)(int, int, int, int, int, int, double, const void *, int, const void *, int,
                  double, void *, int);
    void (*set_threads)(int);
    const char *(*configuration)(void);
} openblas;

static pumice_status openblas_gemm(pumice_queue *queue, const pumice_gemm_params *p)
{
    (void)queue;
    int a_form = CBLAS_NO_TRANSPOSE + p->transpose_a, b_form = CBLAS_NO_TRANSPOSE + p->transpose_b;
    int m = (int)p->m, n = (int)p->n, k = (int)p->k, lda = (int)p->lda, ldb = (int)p->ldb,
        ldc = (int)p->ldc;
    if (p->type == PUMICE_F64)
        openblas.dgemm(CBLAS_ROW_MAJOR, a_form, b_form, m, n, k, 1, p->a, lda, p->b, ldb, 0, p->c,
                       ldc);
    else
        openblas.sgemm(CBLAS_ROW_MAJOR, a_form, b_form, m, n, k, 1, p->a, lda, p->b, ldb, 0, p->c,
                       ldc);
    return PUMICE_OK;
}

/* The configuration ends with the kernel that OpenBLAS chose, which must be the processor's own. */
static pumice_status start_openblas(const struct bench *bench, struct gemm_peer *peer)
{
    void *library;
    unsetenv("OPENBLAS_CORETYPE");
    unsetenv("OPENBLAS_L2_SIZE");
    TRY(open_peer((const char *[]){"libopenblas.so.0", NULL}, &library));
    TRY(find(library, "cblas_sgemm", (void *)&openblas.sgemm));
    TRY(find(library, "cblas_dgemm", (void *)&openblas.dgemm));
    TRY(find(library, "openblas_set_num_threads", (void *)&openblas.set_threads));
    TRY(find(library, "openblas_get_config", (void *)&openblas.configuration));
    openblas.set_threads(bench->job.info.compute_units);
    printf("peer: %s\n", openblas.configuration());
    *peer = (struct gemm_peer){"OpenBLAS", openblas_gemm};
    return PUMICE_OK;
}

static pumice_status run(struct bench *bench, const char *device)
{
    struct gemm_peer peer;
    TRY(bench_start(bench, device, false));
    if (bench->job.info.backend == PUMICE_HIP)
        return FAILURE(PUMICE_UNSUPPORTED,
                       "there is no peer for AMD GPUs; use `pumice bench gemm`");
    TRY(bench->job.info.backend == PUMICE_CPU ? start_openblas(bench, &peer)
                                              : start_cublas(bench, &peer));
    return bench_gemm_against(bench, &peer);
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 4) {
        fputs("usage: gemm_peers DEVICE [ONLY [KERNEL]]\n", stderr);
        return 2;
    }
    struct bench bench = {.suite = "gemm", .only = argv[2], .kernel = argc > 3 ? argv[3] : NULL};
    if (bench_end(&bench, run(&bench, argv[1])) == PUMICE_OK)
        return EXIT_SUCCESS;
    fprintf(stderr, "gemm_peers: %s\n", pumice_last_error());
    return EXIT_FAILURE;
}
