/* Times Pumice's GEMM beside cuBLAS on an NVIDIA GPU, or beside OpenBLAS on the CPU.
 *
 *     gemm_peers DEVICE [ONLY [KERNEL]]
 *
 * Both peers are opened at run time, so building this needs neither. */
#include "bench/gemm_peers.h"

#include <dlfcn.h>
#include <stdlib.h>

pumice_status open_peer(const char *const *names, void **library)
{
    for (; *names; names++)
        if ((*library = dlopen(*names, RTLD_NOW)))
            return PUMICE_OK;
    return FAILURE(PUMICE_UNSUPPORTED, "cannot open the peer: %s", dlerror());
}

pumice_status find_symbol(void *library, const char *name, void *slot)
{
    *(void **)slot = dlsym(library, name);
    return *(void **)slot ? PUMICE_OK : FAILURE(PUMICE_UNSUPPORTED, "%s", dlerror());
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
static pumice_status race_openblas(struct bench *bench)
{
    void *library;
    unsetenv("OPENBLAS_CORETYPE");
    unsetenv("OPENBLAS_L2_SIZE");
    TRY(open_peer((const char *[]){"libopenblas.so.0", NULL}, &library));
    TRY(find_symbol(library, "cblas_sgemm", (void *)&openblas.sgemm));
    TRY(find_symbol(library, "cblas_dgemm", (void *)&openblas.dgemm));
    TRY(find_symbol(library, "openblas_set_num_threads", (void *)&openblas.set_threads));
    TRY(find_symbol(library, "openblas_get_config", (void *)&openblas.configuration));
    openblas.set_threads(bench->job.info.compute_units);
    printf("peer: %s\n", openblas.configuration());
    return bench_gemm_against(bench, (struct gemm_peer[]){{"OpenBLAS", openblas_gemm}, {0}}, NULL);
}

static pumice_status run(struct bench *bench, const char *device)
{
    TRY(bench_start(bench, device, false));
    if (bench->job.info.backend == PUMICE_HIP)
        return FAILURE(PUMICE_UNSUPPORTED,
                       "there is no peer for AMD GPUs; use `pumice bench gemm`");
    return bench->job.info.backend == PUMICE_CPU ? race_openblas(bench) : race_cublas(bench);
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
