/* rocBLAS as a peer. It is column-major, so it is given B'A'. It has no call for groups, and does
 * them one after another. The numbers are those of rocblas-types.h.
 *
 * On a chip that it has no kernels for, rocBLAS aborts the process at the first product. */
#include <dlfcn.h>
#include <limits.h>
#include <string.h>

#include "base/number.h"
#include "base/util.h"
#include "cli/bench/driver.h"
#include "cli/bench/peers/peers.h"

enum { OPERATION_NONE = 111, F16_R = 150, F32_R = 151, F64_R = 152, BF16_R = 168 };

static struct {
    int (*create)(void **handle);
    int (*version)(char *text, size_t bytes);
    int (*set_stream)(void *handle, void *stream);
    int (*gemm)(void *handle, int operation_a, int operation_b, int m, int n, int k,
                const void *alpha, const void *a, int a_type, int lda, int64_t a_step,
                const void *b, int b_type, int ldb, int64_t b_step, const void *beta, const void *c,
                int c_type, int ldc, int64_t c_step, void *d, int d_type, int ldd, int64_t d_step,
                int count, int compute_type, int algorithm, int32_t solution, uint32_t flags);
    void *handle;
} rocblas;

static int type_code(pumice_type type)
{
    switch (type) {
    case PUMICE_F16:       return F16_R;
    case PUMICE_BF16:      return BF16_R;
    case PUMICE_F32:       return F32_R;
    case PUMICE_F64:       return F64_R;
    case NOT_PLAIN_FLOATS: break;
    }
    return -1; /* which rocBLAS refuses */
}

static pumice_status multiply(const pumice_gemm_params *p, const pumice_gemm_group *g,
                              const pumice_gemm_batch *batch)
{
    static const double zero = 0;
    int type = type_code(p->type);
    void *c = element_at(p->c, p->type, g->c_offset);
    CHECK(rocblas.gemm(
        rocblas.handle, OPERATION_NONE + p->transpose_b, OPERATION_NONE + p->transpose_a, (int)g->n,
        (int)g->m, (int)g->k, one_for(p->type), element_at(p->b, p->type, g->b_offset), type,
        (int)g->ldb, batch->b_step, element_at(p->a, p->type, g->a_offset), type, (int)g->lda,
        batch->a_step, &zero, c, type, (int)g->ldc, batch->c_step, c, type, (int)g->ldc,
        batch->c_step, (int)batch->count, type_code(type_info(p->type).accumulator), 0, 0, 0));
    return PUMICE_OK;
}

static pumice_status rocblas_gemm(pumice_queue *queue, const pumice_gemm_params *p)
{
    CHECK(rocblas.set_stream(rocblas.handle, queue->stream)); /* which is another under capture */
    if (p->batch)
        return multiply(p, &(pumice_gemm_group){0, p->m, p->n, p->k, p->lda, p->ldb, p->ldc},
                        p->batch);
    for (int64_t i = 0; i < p->group_count; i++)
        TRY(multiply(p, &p->groups[i], &(pumice_gemm_batch){.count = 1}));
    return PUMICE_OK;
}

/* A stream means nothing to another copy of HIP, so the rocBLAS beside Pumice's HIP comes first. */
static pumice_status load(const struct bare *bare)
{
    static const char *const names[] = {"librocblas.so.5", "librocblas.so.4", "librocblas.so.3",
                                        "librocblas.so.0", "librocblas.so"};
    enum { NAMES = COUNT_OF(names) };
    static char beside[NAMES][PATH_MAX];
    const char *files[2 * NAMES + 1] = {0};
    Dl_info hip = {.dli_fname = ""};
    dladdr((void *)bare->api->stream_synchronize, &hip);
    int folder = (int)(basename(hip.dli_fname) - hip.dli_fname);
    for (int i = 0; i < NAMES; i++) {
        snprintf(beside[i], PATH_MAX, "%.*s%s", folder, hip.dli_fname, names[i]);
        files[i] = beside[i];
        files[NAMES + i] = names[i];
    }
    const struct peer_symbol symbols[] = {
        {"rocblas_create_handle", (void *)&rocblas.create},
        {"rocblas_get_version_string", (void *)&rocblas.version},
        {"rocblas_set_stream", (void *)&rocblas.set_stream},
        {"rocblas_gemm_strided_batched_ex", (void *)&rocblas.gemm},
    };
    return peer_load(files, symbols, COUNT_OF(symbols));
}

pumice_status rocblas_open(struct bench *bench, struct gemm_peers *peers)
{
    struct bare bare;
    char version[100] = "";
    TRY(bare_open(bench->job.queue, &bare));
    TRY(load(&bare));
    CHECK(rocblas.create(&rocblas.handle));
    CHECK(rocblas.version(version, sizeof version));
    *peers = (struct gemm_peers){.of_batches = {{"rocBLAS", rocblas_gemm}},
                                 .of_groups = {{"rocBLAS", rocblas_gemm}}};
    snprintf(peers->version, sizeof peers->version, "rocBLAS %s", version);
    return PUMICE_OK;
}
