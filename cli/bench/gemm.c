/* GEMM's benchmark: squares, a recommender's layers, decoding, awkward shapes, and the groups of
 * a Legendre transform. */
#include <inttypes.h>
#include <math.h>

#include "base/number.h"
#include "base/util.h"
#include "cli/bench/gemm_case.h"
#include "cli/bench/legendre.h"

enum { MOST_PEERS = 2 };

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

/* Reports the product beside the fastest of the peers. */
static pumice_status measure(struct bench *bench, const char *name, struct gemm_case *ours,
                             const struct gemm_peer *peers)
{
    ours->params.kernel = bench->kernel;
    pumice_gemm_params params = gemm_case_params(ours, 0);
    pumice_plan plan = {.size = sizeof plan};
    pumice_status status = pumice_gemm_plan(ours->queue, &params, &plan);
    if (status == PUMICE_UNSUPPORTED) /* the forced kernel does not take this case */
        return PUMICE_OK;
    TRY(status);
    TRY(gemm_case_check(bench, ours));

    struct gemm_case theirs[MOST_PEERS];
    struct contender contenders[1 + MOST_PEERS] = {{gemm_case_enqueue, ours}};
    int count = 0, best = 0;
    for (; peers && count < MOST_PEERS && peers[count].name; count++) {
        theirs[count] = *ours;
        theirs[count].enqueue = peers[count].enqueue;
        TRY(gemm_case_check(bench, &theirs[count]));
        contenders[1 + count] =
            (struct contender){gemm_case_enqueue, &theirs[count], peers[count].direct};
    }
    TRY(race(bench, contenders, 1 + count, ours->sets));
    for (int i = 1; i < count; i++)
        best = contenders[1 + i].seconds < contenders[1 + best].seconds ? i : best;
    bool gpu = bench->job.info.backend != PUMICE_CPU;
    double work = ours->flops / (gpu ? 1e12 : 1e9);
    bench_report(bench,
                 (struct figure){name, work / contenders[0].seconds, gpu ? "TFLOP/s" : "GFLOP/s",
                                 count ? peers[best].name : NULL,
                                 count ? work / contenders[1 + best].seconds : 0, plan.kernel});
    return PUMICE_OK;
}

/* Measures a case unless making it failed, and then frees it. */
static pumice_status run_case(struct bench *bench, const char *name, pumice_status made,
                              struct gemm_case *product, const struct gemm_peer *peers)
{
    TRY(WITH_CONTEXT(made == PUMICE_OK ? measure(bench, name, product, peers) : made, "%s", name));
    return job_release(&bench->job);
}

/* `forms` is the number of NN, NT and TN to run. */
static pumice_status run_shapes(struct bench *bench, const struct shape *shapes, int count,
                                pumice_type type, int forms, const struct gemm_peer *peers)
{
    for (int i = 0; i < count * forms; i++) {
        struct shape sizes = shapes[i / forms];
        struct gemm_shape shape = {sizes.m, sizes.n,        sizes.k,       1,
                                   type,    i % forms == 2, i % forms == 1};
        shape.aligned = shape_aligns_itself(&shape);
        char name[64];
        snprintf(name, sizeof name, "%s %c%c %" PRId64 "x%" PRId64 "x%" PRId64, type_name(type),
                 "NT"[shape.transpose_a], "NT"[shape.transpose_b], shape.m, shape.n, shape.k);
        if (!bench_wants(bench, name))
            continue;
        struct gemm_case product;
        TRY(run_case(bench, name, gemm_case_of_shape(bench, &shape, &product), &product, peers));
    }
    return PUMICE_OK;
}

static pumice_status run_legendre(struct bench *bench, pumice_type type, bool inverse,
                                  const struct gemm_peer *peers)
{
    char name[64];
    snprintf(name, sizeof name, "%s Legendre %s", type_name(type), inverse ? "inverse" : "direct");
    if (!bench_wants(bench, name))
        return PUMICE_OK;
    pumice_gemm_group groups[LEGENDRE_WAVES];
    legendre_groups(inverse, groups);
    pumice_gemm_params params = {sizeof params,    .type = type,
                                 .c_type = type,   .transpose_a = inverse,
                                 .groups = groups, .group_count = LEGENDRE_WAVES};
    struct gemm_case product;
    return run_case(bench, name, gemm_case_of_groups(bench, params, &product), &product, peers);
}

pumice_status bench_gemm_against(struct bench *bench, const struct gemm_peer *peers,
                                 const struct gemm_peer *group_peers)
{
    if (bench->job.info.backend == PUMICE_CPU) {
        TRY(run_shapes(bench, cpu_shapes, COUNT_OF(cpu_shapes), PUMICE_F32, 1, peers));
        return run_shapes(bench, cpu_shapes, COUNT_OF(cpu_shapes), PUMICE_F64, 1, peers);
    }
    FOR_EACH_TYPE (type) {
        if (!is_half(type))
            continue;
        TRY(run_shapes(bench, gpu_squares, COUNT_OF(gpu_squares), type, 3, peers));
        TRY(run_shapes(bench, gpu_others, COUNT_OF(gpu_others), type, 3, peers));
    }
    static const pumice_type wide_types[] = {PUMICE_F32, PUMICE_F64};
    for (int i = 0; i < COUNT_OF(wide_types); i++) {
        TRY(run_shapes(bench, gpu_squares, COUNT_OF(gpu_squares) - 1, wide_types[i], 3, peers));
        TRY(run_legendre(bench, wide_types[i], true, group_peers));
        TRY(run_legendre(bench, wide_types[i], false, group_peers));
    }
    return PUMICE_OK;
}

pumice_status bench_gemm(struct bench *bench)
{
    return bench_gemm_against(bench, NULL, NULL);
}
