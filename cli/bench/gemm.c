/* GEMM's benchmark: squares, a recommender's layers, decoding, and awkward shapes. */
#include <inttypes.h>
#include <math.h>

#include "base/number.h"
#include "base/random.h"
#include "base/util.h"
#include "cli/bench/bench.h"

enum { SAMPLES_CHECKED = 24 };

struct shape {
    int64_t m, n, k;
};

static const struct shape gpu_squares[] = {{512, 512, 512},
                                           {1024, 1024, 1024},
                                           {2048, 2048, 2048},
                                           {4096, 4096, 4096},
                                           {8192, 8192, 8192}};
static const struct shape gpu_others[] = {
    {8192, 512, 13},    {8192, 256, 512},   {8192, 512, 3456}, {8192, 3456, 512},
    {8192, 1024, 3456}, {8192, 1024, 1024}, {1, 4096, 4096},   {16, 4096, 4096},
    {128, 4096, 4096},  {1, 14336, 4096},   {16, 14336, 4096}, {128, 14336, 4096},
    {256, 256, 65536},  {4095, 4097, 4093}, {1001, 2003, 777},
};
static const struct shape cpu_shapes[] = {
    {64, 64, 64},       {128, 128, 128},   {256, 256, 256},   {512, 512, 512},  {1024, 1024, 1024},
    {2048, 2048, 2048}, {512, 512, 13},    {512, 256, 512},   {512, 512, 3456}, {512, 3456, 512},
    {512, 1024, 3456},  {512, 1024, 1024}, {1001, 2003, 777},
};

/* Each set of matrices follows the last in one array, starting on a multiple of 128 elements. */
struct product {
    pumice_queue *queue;
    pumice_status (*enqueue)(pumice_queue *, const pumice_gemm_params *);
    pumice_gemm_params params;
    int64_t a_step, b_step, c_step; /* bytes */
};

static pumice_status enqueue_set(void *context, int set)
{
    const struct product *product = context;
    pumice_gemm_params params = product->params;
    params.a = (const char *)params.a + set * product->a_step;
    params.b = (const char *)params.b + set * product->b_step;
    params.c = (char *)params.c + set * product->c_step;
    return product->enqueue(product->queue, &params);
}

/* Runs the first set into a poisoned C, and checks a sample of it. */
static pumice_status check(struct bench *bench, struct product *product, const struct noise *noise)
{
    const pumice_gemm_params *p = &product->params;
    TRY(pumice_fill(product->queue, p->c, (uint64_t)product->c_step, "\xff", 1));
    TRY(enqueue_set(product, 0));
    struct random random = {0};
    for (int sample = 0; sample < SAMPLES_CHECKED; sample++) {
        int64_t row = sample ? random_between(&random, 0, p->m - 1) : p->m - 1;
        int64_t column = sample ? random_between(&random, 0, p->n - 1) : p->n - 1;
        double expected = 0, found;
        for (int64_t k = 0; k < p->k; k++)
            expected += noise_at(noise, p->transpose_a ? k * p->lda + row : row * p->lda + k) *
                        noise_at(noise, p->transpose_b ? column * p->ldb + k : k * p->ldb + column);
        TRY(fetch_element(bench, p->c, p->type, row * p->ldc + column, &found));
        if (!(fabs(found - expected) <=
              (is_half(p->type) ? 1e-2 : 1e-4) * (fabs(expected) + sqrt((double)p->k) / 3)))
            return FAILURE(PUMICE_BAD_DATA, "C[%" PRId64 "][%" PRId64 "] is %g, and should be %g",
                           row, column, found, expected);
    }
    return PUMICE_OK;
}

static pumice_status measure(struct bench *bench, const char *name, pumice_gemm_params p,
                             const struct gemm_peer *peer)
{
    int64_t bytes = pumice_type_bytes(p.type);
    struct product ours = {bench->job.queue,
                           pumice_gemm,
                           p,
                           round_up(p.m * p.k, 128) * bytes,
                           round_up(p.n * p.k, 128) * bytes,
                           round_up(p.m * p.n, 128) * bytes};
    int sets = sets_for(bench, ours.a_step + ours.b_step + ours.c_step);
    struct noise noise;
    TRY(noise_create(bench, p.type, &noise));
    TRY(noise_array(bench, &noise, sets * ours.a_step / bytes, (void **)&ours.params.a));
    TRY(noise_array(bench, &noise, sets * ours.b_step / bytes, (void **)&ours.params.b));
    TRY(noise_array(bench, &noise, sets * ours.c_step / bytes, &ours.params.c));
    pumice_plan plan = {.size = sizeof plan};
    pumice_status status = pumice_gemm_plan(ours.queue, &ours.params, &plan);
    if (status == PUMICE_UNSUPPORTED) /* the forced kernel does not take this case */
        return PUMICE_OK;
    TRY(status);
    TRY(check(bench, &ours, &noise));

    struct product theirs = ours;
    if (peer) {
        theirs.enqueue = peer->enqueue;
        TRY(check(bench, &theirs, &noise));
    }
    struct contender contenders[] = {{enqueue_set, &ours}, {enqueue_set, &theirs}};
    TRY(race(bench, contenders, peer ? 2 : 1, sets));
    bool gpu = bench->job.info.backend != PUMICE_CPU;
    double work = 2.0 * (double)p.m * (double)p.n * (double)p.k / (gpu ? 1e12 : 1e9);
    bench_report(bench, (struct figure){name, work / contenders[0].seconds,
                                        gpu ? "TFLOP/s" : "GFLOP/s", peer ? peer->name : NULL,
                                        peer ? work / contenders[1].seconds : 0, plan.kernel});
    return PUMICE_OK;
}

/* `forms` is the number of NN, NT and TN to run. */
static pumice_status run_shapes(struct bench *bench, const struct shape *shapes, int count,
                                pumice_type type, int forms, const struct gemm_peer *peer)
{
    for (int i = 0; i < count * forms; i++) {
        struct shape shape = shapes[i / forms];
        bool transpose_a = i % forms == 2, transpose_b = i % forms == 1;
        char name[64];
        snprintf(name, sizeof name, "%s %c%c %" PRId64 "x%" PRId64 "x%" PRId64, type_name(type),
                 "NT"[transpose_a], "NT"[transpose_b], shape.m, shape.n, shape.k);
        if (!bench_wants(bench, name))
            continue;
        pumice_gemm_params params = {sizeof params,
                                     shape.m,
                                     shape.n,
                                     shape.k,
                                     type,
                                     .transpose_a = transpose_a,
                                     .transpose_b = transpose_b,
                                     .lda = transpose_a ? shape.m : shape.k,
                                     .ldb = transpose_b ? shape.k : shape.n,
                                     .ldc = shape.n,
                                     .kernel = bench->kernel};
        pumice_status status = measure(bench, name, params, peer);
        if (status != PUMICE_OK)
            return FAILURE(status, "%s: %s", name, pumice_last_error());
        TRY(job_release(&bench->job));
    }
    return PUMICE_OK;
}

pumice_status bench_gemm_against(struct bench *bench, const struct gemm_peer *peer)
{
    if (bench->job.info.backend == PUMICE_CPU) {
        TRY(run_shapes(bench, cpu_shapes, COUNT_OF(cpu_shapes), PUMICE_F32, 1, peer));
        return run_shapes(bench, cpu_shapes, COUNT_OF(cpu_shapes), PUMICE_F64, 1, peer);
    }
    for (pumice_type type = PUMICE_F16; type <= PUMICE_BF16; type++) {
        TRY(run_shapes(bench, gpu_squares, COUNT_OF(gpu_squares), type, 3, peer));
        TRY(run_shapes(bench, gpu_others, COUNT_OF(gpu_others), type, 3, peer));
    }
    TRY(run_shapes(bench, gpu_squares, COUNT_OF(gpu_squares) - 1, PUMICE_F32, 1, peer));
    return run_shapes(bench, gpu_squares, COUNT_OF(gpu_squares) - 1, PUMICE_F64, 1, peer);
}

pumice_status bench_gemm(struct bench *bench)
{
    return bench_gemm_against(bench, NULL);
}
