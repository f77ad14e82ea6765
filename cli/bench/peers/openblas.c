/* OpenBLAS as a peer. The numbers are those of cblas.h. */
#include <stdlib.h>

#include "base/util.h"
#include "cli/bench/peers/peers.h"

enum { CBLAS_ROW_MAJOR = 101, CBLAS_NO_TRANSPOSE = 111 };

static struct {
    void (*sgemm)(int, int, int, int, int, int, float, const void *, int, const void *, int, float,
                  void *, int);
    void (*dgemm)(int, int, int, int, int, int, double, const void *, int, const void *, int,
                  double, void *, int);
    void (*set_threads)(int);
    const char *(*configuration)(void);
} openblas;

static void multiply(const pumice_gemm_params *p, const pumice_gemm_group *g)
{
    int a_form = CBLAS_NO_TRANSPOSE + p->transpose_a, b_form = CBLAS_NO_TRANSPOSE + p->transpose_b;
    int m = (int)g->m, n = (int)g->n, k = (int)g->k;
    int lda = (int)g->lda, ldb = (int)g->ldb, ldc = (int)g->ldc;
    const void *a = element_at(p->a, p->type, g->a_offset);
    const void *b = element_at(p->b, p->type, g->b_offset);
    void *c = element_at(p->c, p->type, g->c_offset);
    if (p->type == PUMICE_F64)
        openblas.dgemm(CBLAS_ROW_MAJOR, a_form, b_form, m, n, k, 1, a, lda, b, ldb, 0, c, ldc);
    else
        openblas.sgemm(CBLAS_ROW_MAJOR, a_form, b_form, m, n, k, 1, a, lda, b, ldb, 0, c, ldc);
}

static pumice_status openblas_gemm(pumice_queue *queue, const pumice_gemm_params *p)
{
    (void)queue;
    const pumice_gemm_batch *batch = p->batch;
    for (int64_t i = 0; batch && i < batch->count; i++)
        multiply(p, &(pumice_gemm_group){0, p->m, p->n, p->k, p->lda, p->ldb, p->ldc,
                                         i * batch->a_step, i * batch->b_step, i * batch->c_step});
    for (int64_t i = 0; i < p->group_count; i++)
        multiply(p, &p->groups[i]);
    return PUMICE_OK;
}

/* The configuration ends with the kernel that OpenBLAS chose, which must be the processor's own. */
pumice_status openblas_open(struct bench *bench, struct gemm_peers *peers)
{
    const struct peer_symbol symbols[] = {
        {"cblas_sgemm", (void *)&openblas.sgemm},
        {"cblas_dgemm", (void *)&openblas.dgemm},
        {"openblas_set_num_threads", (void *)&openblas.set_threads},
        {"openblas_get_config", (void *)&openblas.configuration},
    };
    unsetenv("OPENBLAS_CORETYPE");
    unsetenv("OPENBLAS_L2_SIZE");
    TRY(peer_load((const char *[]){"libopenblas.so.0", NULL}, symbols, COUNT_OF(symbols)));
    openblas.set_threads(bench->job.info.compute_units);
    *peers = (struct gemm_peers){.of_batches = {{"OpenBLAS", openblas_gemm}},
                                 .of_groups = {{"OpenBLAS", openblas_gemm}}};
    snprintf(peers->version, sizeof peers->version, "%s", openblas.configuration());
    return PUMICE_OK;
}
