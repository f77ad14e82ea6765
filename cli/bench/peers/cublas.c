/* NVIDIA's libraries as peers: cuBLAS and cuBLASLt's first choice, and for groups a graph of cuBLAS
 * calls and its grouped call. They are column-major, so they are given B'A'. The numbers are those
 * of cublas_api.h, cublasLt.h and library_types.h. */
#include <string.h>

#include "base/util.h"
#include "cli/bench/driver.h"
#include "cli/bench/peers/peers.h"

enum { CUDA_R_32F = 0, CUDA_R_64F = 1, CUDA_R_16F = 2, CUDA_R_16BF = 14 };
enum { CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_64F = 70, CUBLAS_COMPUTE_32F_FAST_TF32 = 77 };
enum { CUBLAS_GEMM_DEFAULT = -1 };
enum {
    LT_TRANSPOSE_A = 3,
    LT_TRANSPOSE_B = 4,
    LT_MOST_WORKSPACE = 1,
    LT_BATCH_COUNT = 5,
    LT_BATCH_STEP = 6
};
enum { BRANCHES = 16, MOST_GROUPS = 1024 };

#define WORKSPACE (32 * MIB) /* what NVIDIA recommends for Hopper */

struct lt_choice {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int state, reserved[5];
};

static struct {
    int (*create)(void **handle);
    int (*version)(void *handle, int *version);
    int (*set_stream)(void *handle, void *stream);
    int (*set_workspace)(void *handle, void *memory, size_t bytes);
    int (*gemm)(void *handle, int transpose_a, int transpose_b, int m, int n, int k,
                const void *alpha, const void *a, int a_type, int lda, const void *b, int b_type,
                int ldb, const void *beta, void *c, int c_type, int ldc, int compute_type,
                int algorithm);
    int (*batched)(void *handle, int transpose_a, int transpose_b, int m, int n, int k,
                   const void *alpha, const void *a, int a_type, int lda, long long a_step,
                   const void *b, int b_type, int ldb, long long b_step, const void *beta, void *c,
                   int c_type, int ldc, long long c_step, int count, int compute_type,
                   int algorithm);
    int (*grouped[2])(void *handle, const int *transpose_a, const int *transpose_b, const int *m,
                      const int *n, const int *k, const void *alpha, const void *a, const int *lda,
                      const void *b, const int *ldb, const void *beta, void *c, const int *ldc,
                      int count, const int *sizes); /* f32 and f64 */

    int (*lt_create)(void **handle);
    int (*lt_operation)(void **operation, int compute_type, int scale_type);
    int (*lt_set)(void *operation, int attribute, const void *value, size_t bytes);
    int (*lt_layout)(void **layout, int type, uint64_t rows, uint64_t columns, int64_t stride);
    int (*lt_set_layout)(void *layout, int attribute, const void *value, size_t bytes);
    int (*lt_preference)(void **preference);
    int (*lt_prefer)(void *preference, int attribute, const void *value, size_t bytes);
    int (*lt_choose)(void *handle, void *operation, void *a, void *b, void *c, void *d,
                     void *preference, int wanted, struct lt_choice *choices, int *found);
    int (*lt_gemm)(void *handle, void *operation, const void *alpha, const void *a, void *a_layout,
                   const void *b, void *b_layout, const void *beta, const void *c, void *c_layout,
                   void *d, void *d_layout, const void *algorithm, void *workspace, size_t bytes,
                   void *stream);

    void *handle, *lt_handle, *preference;
    char *workspaces; /* one for each branch */
    void *streams[BRANCHES], *events[BRANCHES + 1], *lists;
} cublas;

static const double zero = 0;

static int type_code(pumice_type type)
{
    switch (type) {
    case PUMICE_F16:  return CUDA_R_16F;
    case PUMICE_BF16: return CUDA_R_16BF;
    case PUMICE_F32:  return CUDA_R_32F;
    case PUMICE_F64:  return CUDA_R_64F;
    default:          return -1; /* which cuBLAS refuses */
    }
}

static int compute_type_for(const pumice_gemm_params *p)
{
    if (p->precision == PUMICE_ALLOW_TF32)
        return CUBLAS_COMPUTE_32F_FAST_TF32;
    return p->type == PUMICE_F64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
}

static pumice_status use_stream(void *stream, int workspace)
{
    CHECK(cublas.set_stream(cublas.handle, stream));
    CHECK(
        cublas.set_workspace(cublas.handle, cublas.workspaces + workspace * WORKSPACE, WORKSPACE));
    return PUMICE_OK;
}

static pumice_status multiply(const pumice_gemm_params *p, const pumice_gemm_group *g)
{
    int type = type_code(p->type);
    CHECK(cublas.gemm(cublas.handle, p->transpose_b, p->transpose_a, (int)g->n, (int)g->m,
                      (int)g->k, one_for(p->type), element_at(p->b, p->type, g->b_offset), type,
                      (int)g->ldb, element_at(p->a, p->type, g->a_offset), type, (int)g->lda, &zero,
                      element_at(p->c, p->type, g->c_offset), type, (int)g->ldc,
                      compute_type_for(p), CUBLAS_GEMM_DEFAULT));
    return PUMICE_OK;
}

static pumice_status cublas_gemm(pumice_queue *queue, const pumice_gemm_params *p)
{
    TRY(use_stream(queue->stream, 0));
    const pumice_gemm_batch *batch = p->batch;
    if (batch->count == 1)
        return multiply(p, &(pumice_gemm_group){0, p->m, p->n, p->k, p->lda, p->ldb, p->ldc});
    int type = type_code(p->type);
    CHECK(cublas.batched(cublas.handle, p->transpose_b, p->transpose_a, (int)p->n, (int)p->m,
                         (int)p->k, one_for(p->type), p->b, type, (int)p->ldb, batch->b_step, p->a,
                         type, (int)p->lda, batch->a_step, &zero, p->c, type, (int)p->ldc,
                         batch->c_step, (int)batch->count, compute_type_for(p),
                         CUBLAS_GEMM_DEFAULT));
    return PUMICE_OK;
}

/* ---- cuBLASLt ---- */

/* The few descriptions that a run makes are left for the process's end. */
struct lt_plan {
    void *operation, *a, *b, *c;
    struct lt_choice choice;
};

/* The matrices of a batch have no gaps between them. */
static pumice_status lt_layout(void **layout, const pumice_gemm_params *p, int64_t rows,
                               int64_t columns, bool transposed, int64_t stride)
{
    CHECK(cublas.lt_layout(layout, type_code(p->type), (uint64_t)(transposed ? rows : columns),
                           (uint64_t)(transposed ? columns : rows), stride));
    int32_t count = (int32_t)p->batch->count;
    int64_t step = (transposed ? columns : rows) * stride;
    CHECK(cublas.lt_set_layout(*layout, LT_BATCH_COUNT, &count, sizeof count));
    CHECK(cublas.lt_set_layout(*layout, LT_BATCH_STEP, &step, sizeof step));
    return PUMICE_OK;
}

static pumice_status lt_make_plan(const pumice_gemm_params *p, struct lt_plan *plan)
{
    int first = p->transpose_b, second = p->transpose_a, found = 0;
    CHECK(cublas.lt_operation(&plan->operation, compute_type_for(p),
                              p->type == PUMICE_F64 ? CUDA_R_64F : CUDA_R_32F));
    CHECK(cublas.lt_set(plan->operation, LT_TRANSPOSE_A, &first, sizeof first));
    CHECK(cublas.lt_set(plan->operation, LT_TRANSPOSE_B, &second, sizeof second));
    TRY(lt_layout(&plan->a, p, p->m, p->k, p->transpose_a, p->lda));
    TRY(lt_layout(&plan->b, p, p->k, p->n, p->transpose_b, p->ldb));
    TRY(lt_layout(&plan->c, p, p->m, p->n, false, p->ldc));
    CHECK(cublas.lt_choose(cublas.lt_handle, plan->operation, plan->b, plan->a, plan->c, plan->c,
                           cublas.preference, 1, &plan->choice, &found));
    return found ? PUMICE_OK : FAILURE(PUMICE_UNSUPPORTED, "cuBLASLt offers no algorithm");
}

static pumice_status lt_gemm(pumice_queue *queue, const pumice_gemm_params *p)
{
    static struct lt_plan plan;
    static int64_t planned[11];
    const int64_t wanted[] = {p->m,           p->n,         p->k,           p->lda,
                              p->ldb,         p->ldc,       p->type,        p->transpose_a,
                              p->transpose_b, p->precision, p->batch->count};
    if (memcmp(planned, wanted, sizeof wanted) != 0) {
        planned[0] = 0; /* in case it fails */
        TRY(lt_make_plan(p, &plan));
    }
    memcpy(planned, wanted, sizeof wanted);
    CHECK(cublas.lt_gemm(cublas.lt_handle, plan.operation, one_for(p->type), p->b, plan.b, p->a,
                         plan.a, &zero, p->c, plan.c, p->c, plan.c, plan.choice.algorithm,
                         cublas.workspaces, WORKSPACE, queue->stream));
    return PUMICE_OK;
}

/* ---- Groups ---- */

/* The calls are dealt to branches, so that in a graph they run side by side. */
static pumice_status cublas_graph(pumice_queue *queue, const pumice_gemm_params *p)
{
    const struct backend_ops *ops = queue->device->ops;
    struct chip *chip = queue->device->chip;
    TRY(ops->event_record(chip, cublas.events[BRANCHES], queue->stream));
    for (int branch = 0; branch < BRANCHES; branch++) {
        TRY(ops->stream_wait(chip, cublas.streams[branch], cublas.events[BRANCHES]));
        TRY(use_stream(cublas.streams[branch], branch));
        for (int64_t i = branch; i < p->group_count; i += BRANCHES)
            TRY(multiply(p, &p->groups[i]));
        TRY(ops->event_record(chip, cublas.events[branch], cublas.streams[branch]));
        TRY(ops->stream_wait(chip, queue->stream, cublas.events[branch]));
    }
    return PUMICE_OK;
}

/* The lists of pointers go to the device only when they change, which is before any timing. */
static pumice_status cublas_grouped(pumice_queue *queue, const pumice_gemm_params *p)
{
    enum { FIRST, SECOND, M, N, K, LDA, LDB, LDC, SIZES, ARRAYS };
    static int numbers[ARRAYS][MOST_GROUPS];
    static void *lists[3][MOST_GROUPS], *sent[3][MOST_GROUPS];
    static double ones[MOST_GROUPS], zeros[MOST_GROUPS];
    int bytes = pumice_type_bytes(p->type), count = (int)p->group_count;
    for (int i = 0; i < count; i++) {
        const pumice_gemm_group *g = &p->groups[i];
        const int64_t values[] = {p->transpose_b, p->transpose_a, g->n,   g->m, g->k,
                                  g->ldb,         g->lda,         g->ldc, 1};
        for (int array = 0; array < ARRAYS; array++)
            numbers[array][i] = (int)values[array];
        memcpy(element_at(ones, p->type, i), one_for(p->type), (size_t)bytes);
        lists[0][i] = element_at(p->b, p->type, g->b_offset);
        lists[1][i] = element_at(p->a, p->type, g->a_offset);
        lists[2][i] = element_at(p->c, p->type, g->c_offset);
    }
    if (memcmp((void *)lists, (void *)sent, sizeof lists) != 0)
        TRY(pumice_copy(queue, cublas.lists, memcpy((void *)sent, (void *)lists, sizeof lists),
                        sizeof lists));
    char *on_device = cublas.lists;
    TRY(use_stream(queue->stream, 0));
    CHECK(cublas.grouped[p->type == PUMICE_F64](
        cublas.handle, numbers[FIRST], numbers[SECOND], numbers[M], numbers[N], numbers[K], ones,
        on_device, numbers[LDA], on_device + sizeof lists[0], numbers[LDB], zeros,
        on_device + 2 * sizeof lists[0], numbers[LDC], count, numbers[SIZES]));
    return PUMICE_OK;
}

/* ---- Starting ---- */

/* cuBLAS itself needs cuBLASLt, so one handle finds both. */
static pumice_status find_symbols(void)
{
    const struct peer_symbol symbols[] = {
        {"cublasCreate_v2", (void *)&cublas.create},
        {"cublasGetVersion_v2", (void *)&cublas.version},
        {"cublasSetStream_v2", (void *)&cublas.set_stream},
        {"cublasSetWorkspace_v2", (void *)&cublas.set_workspace},
        {"cublasGemmEx", (void *)&cublas.gemm},
        {"cublasGemmStridedBatchedEx", (void *)&cublas.batched},
        {"cublasSgemmGroupedBatched", (void *)&cublas.grouped[0]},
        {"cublasDgemmGroupedBatched", (void *)&cublas.grouped[1]},
        {"cublasLtCreate", (void *)&cublas.lt_create},
        {"cublasLtMatmulDescCreate", (void *)&cublas.lt_operation},
        {"cublasLtMatmulDescSetAttribute", (void *)&cublas.lt_set},
        {"cublasLtMatrixLayoutCreate", (void *)&cublas.lt_layout},
        {"cublasLtMatrixLayoutSetAttribute", (void *)&cublas.lt_set_layout},
        {"cublasLtMatmulPreferenceCreate", (void *)&cublas.lt_preference},
        {"cublasLtMatmulPreferenceSetAttribute", (void *)&cublas.lt_prefer},
        {"cublasLtMatmulAlgoGetHeuristic", (void *)&cublas.lt_choose},
        {"cublasLtMatmul", (void *)&cublas.lt_gemm},
    };
    return peer_load((const char *[]){"libcublas.so", "libcublas.so.13", "libcublas.so.12",
                                      "/usr/local/cuda/lib64/libcublas.so", NULL},
                     symbols, COUNT_OF(symbols));
}

pumice_status cublas_open(struct bench *bench, struct gemm_peers *peers)
{
    pumice_device *device = bench->job.device;
    TRY(bare_open(bench->job.queue, &(struct bare){0}));
    TRY(find_symbols());
    TRY(pumice_alloc(device, PUMICE_MEMORY_DEVICE, BRANCHES * WORKSPACE,
                     (void **)&cublas.workspaces));
    TRY(pumice_alloc(device, PUMICE_MEMORY_DEVICE, sizeof(void *[3][MOST_GROUPS]), &cublas.lists));
    for (int i = 0; i < BRANCHES; i++)
        TRY(device->ops->stream_create(device->chip, &cublas.streams[i]));
    for (int i = 0; i <= BRANCHES; i++)
        TRY(device->ops->event_create(device->chip, false, &cublas.events[i]));
    int version;
    const uint64_t most = WORKSPACE;
    CHECK(cublas.create(&cublas.handle));
    CHECK(cublas.version(cublas.handle, &version));
    CHECK(cublas.lt_create(&cublas.lt_handle));
    CHECK(cublas.lt_preference(&cublas.preference));
    CHECK(cublas.lt_prefer(cublas.preference, LT_MOST_WORKSPACE, &most, sizeof most));
    *peers = (struct gemm_peers){
        .of_batches = {{"cuBLAS", cublas_gemm}, {"cuBLASLt", lt_gemm}},
        .of_groups = {{"cuBLAS graph", cublas_graph},
                      {"cuBLAS grouped", cublas_grouped, .direct = true}},
    };
    snprintf(peers->version, sizeof peers->version, "cuBLAS %d", version);
    return PUMICE_OK;
}
