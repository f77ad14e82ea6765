/* GEMM's benchmark: the cases of product_set.c and the groups of a Legendre transform, with a
 * foreign kernel between the calls. It also has the first release's list of shapes, called back to
 * back. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "base/text.h"
#include "base/util.h"
#include "cli/bench/gemm_case.h"
#include "cli/bench/legendre.h"
#include "cli/bench/peers/peers.h"
#include "cli/bench/product_set.h"

enum { CPU_SHRINK = 8, NAME_BYTES = 96 };

/* A kind's cases so far. */
struct tally {
    int count;
    double log_sum, peer_log_sum;
    struct figure least;
};

struct suite {
    struct bench *bench;
    struct gemm_peers peers;
    bool on_gpu, listed; /* the second while the list's cases run */
    struct tally tally;
};

/* ---- One case ---- */

/* A kind's mean is over the cases that have a peer, if any are meant to. */
static void report(struct suite *suite, struct figure figure)
{
    struct tally *tally = &suite->tally;
    bench_report(suite->bench, figure);
    if (suite->bench->with_peer && !figure.peer)
        return;
    if (!figure.peer)
        figure.peer_value = 1;
    if (!tally->count++ ||
        figure.value / figure.peer_value < tally->least.value / tally->least.peer_value)
        tally->least = figure;
    tally->log_sum += log(figure.value);
    tally->peer_log_sum += log(figure.peer_value);
}

static void report_kind(struct suite *suite, const char *kind)
{
    struct tally tally = suite->tally;
    suite->tally = (struct tally){0};
    if (tally.count < 2)
        return;
    char name[NAME_BYTES];
    struct figure mean = {name, exp(tally.log_sum / tally.count), tally.least.unit,
                          tally.least.peer ? "the peer" : NULL,
                          exp(tally.peer_log_sum / tally.count)};
    snprintf(name, sizeof name, "%s: geometric mean of %d", kind, tally.count);
    bench_report(suite->bench, mean);
    snprintf(name, sizeof name, "%s: least", kind);
    tally.least.name = name;
    bench_report(suite->bench, tally.least);
}

/* Reports the product beside the fastest of the peers that get it right. */
static pumice_status measure(struct suite *suite, const char *name, struct gemm_case *ours)
{
    struct bench *bench = suite->bench;
    ours->params.kernel = bench->kernel;
    pumice_gemm_params params = gemm_case_params(ours, 0);
    pumice_plan plan = {.size = sizeof plan};
    pumice_status status = pumice_gemm_plan(ours->queue, &params, &plan);
    if (status == PUMICE_UNSUPPORTED) /* the forced kernel does not take this case */
        return PUMICE_OK;
    TRY(status);
    if (suite->on_gpu && !suite->listed)
        TRY(gemm_case_add_foreign_kernel(bench, ours));
    TRY(gemm_case_check(bench, ours));

    const struct gemm_peer *peers =
        params.groups ? suite->peers.of_groups : suite->peers.of_batches;
    struct gemm_case theirs[MOST_PEERS];
    struct contender contenders[1 + MOST_PEERS] = {{gemm_case_enqueue, ours}};
    const char *names[1 + MOST_PEERS] = {NULL};
    int count = 1, best = 0;
    for (int i = 0; i < MOST_PEERS && peers[i].name; i++) {
        theirs[i] = *ours;
        theirs[i].enqueue = peers[i].enqueue;
        if (gemm_case_check(bench, &theirs[i]) != PUMICE_OK) {
            fprintf(stderr, "%s: %s is left out: %s\n", name, peers[i].name, pumice_last_error());
            continue;
        }
        names[count] = peers[i].name;
        contenders[count++] = (struct contender){gemm_case_enqueue, &theirs[i], peers[i].direct};
    }
    TRY(race(bench, contenders, count, ours->sets));
    for (int i = 1; i < count; i++)
        best = !best || contenders[i].seconds < contenders[best].seconds ? i : best;
    bool in_tera = suite->on_gpu && suite->listed;
    double work = ours->flops / (in_tera ? 1e12 : 1e9);
    report(suite,
           (struct figure){name, work / contenders[0].seconds, in_tera ? "TFLOP/s" : "GFLOP/s",
                           names[best], work / contenders[best].seconds, plan.kernel});
    return PUMICE_OK;
}

/* Measures a case unless making it failed, and then frees it. */
static pumice_status run_case(struct suite *suite, const char *name, pumice_status made,
                              struct gemm_case *product)
{
    if (made == PUMICE_NO_MEMORY)
        fprintf(stderr, "%s is left out: the device has too little memory\n", name);
    else
        TRY(WITH_CONTEXT(made == PUMICE_OK ? measure(suite, name, product) : made, "%s", name));
    return job_release(&suite->bench->job);
}

/* A driver that also runs a display resets the GPU if a kernel takes seconds. Most GPUs are slow in
 * f64. */
static bool is_too_long(const struct suite *suite, const struct gemm_shape *shape)
{
    double most_flops =
        (shape->type == PUMICE_F64 ? 6e9 : 5e10) * suite->bench->job.info.compute_units;
    return suite->on_gpu && product_flops(shape) > most_flops;
}

static pumice_status run_shape(struct suite *suite, const char *kind, struct gemm_shape shape)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s%s%s %c%c %" PRId64 "x%" PRId64 "x%" PRId64, kind,
             *kind ? " " : "", type_name(shape.type), "NT"[shape.transpose_a],
             "NT"[shape.transpose_b], shape.m, shape.n, shape.k);
    if (shape.count > 1)
        text_append(name, sizeof name, " *%" PRId64, shape.count);
    if (!bench_wants(suite->bench, name))
        return PUMICE_OK;
    if (!suite->listed && is_too_long(suite, &shape)) {
        fprintf(stderr, "%s is left out: it is too large for so small a GPU\n", name);
        return PUMICE_OK;
    }
    struct gemm_case product;
    return run_case(suite, name, gemm_case_of_shape(suite->bench, &shape, &product), &product);
}

static pumice_status run_legendre(struct suite *suite, pumice_type type, int shrink)
{
    for (int inverse = 1; inverse >= 0; inverse--) {
        char name[NAME_BYTES];
        snprintf(name, sizeof name, "%s Legendre %s", type_name(type),
                 inverse ? "inverse" : "direct");
        if (!bench_wants(suite->bench, name))
            continue;
        pumice_gemm_group groups[LEGENDRE_WAVES];
        int waves = (int)divide_up(LEGENDRE_WAVES, shrink);
        legendre_groups(inverse, waves, groups);
        pumice_gemm_params params = {sizeof params,    .type = type,
                                     .c_type = type,   .transpose_a = inverse,
                                     .groups = groups, .group_count = waves};
        struct gemm_case product;
        TRY(run_case(suite, name, gemm_case_of_groups(suite->bench, params, &product), &product));
    }
    return PUMICE_OK;
}

/* ---- The set ---- */

/* OpenBLAS has no halves, so the CPU does those cases in f32. */
static pumice_status run_set(struct suite *suite)
{
    const struct bench *bench = suite->bench;
    int shrink = bench->shrink * (suite->on_gpu ? 1 : CPU_SHRINK);
    for (const struct product_kind *kind = product_kinds; kind->name; kind++) {
        if ((kind->runs == ON_GPUS && !suite->on_gpu) ||
            (kind->runs == ON_NVIDIA && bench->job.info.backend != PUMICE_CUDA))
            continue;
        for (int i = 0; i < bench->cases; i++) {
            struct gemm_shape shape = product_draw(kind, bench->seed, i, shrink);
            if (!suite->on_gpu && is_half(shape.type))
                shape.type = PUMICE_F32, shape.aligned = shape_aligns_itself(&shape);
            TRY(run_shape(suite, kind->name, shape));
        }
        report_kind(suite, kind->name);
    }
    TRY(run_legendre(suite, PUMICE_F32, shrink));
    TRY(run_legendre(suite, PUMICE_F64, shrink));
    report_kind(suite, "Legendre");
    return PUMICE_OK;
}

/* ---- The list ---- */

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

/* `forms` is the number of NN, NT and TN to run. */
static pumice_status run_shapes(struct suite *suite, const struct shape *shapes, int count,
                                pumice_type type, int forms)
{
    for (int i = 0; i < count * forms; i++) {
        struct shape sizes = shapes[i / forms];
        struct gemm_shape shape = {sizes.m, sizes.n,        sizes.k,       1,
                                   type,    i % forms == 2, i % forms == 1};
        shape.aligned = shape_aligns_itself(&shape);
        TRY(run_shape(suite, "", shape));
    }
    return PUMICE_OK;
}

static pumice_status run_list(struct suite *suite, bool with_groups)
{
    suite->listed = true;
    if (!suite->on_gpu) {
        TRY(run_shapes(suite, cpu_shapes, COUNT_OF(cpu_shapes), PUMICE_F32, 1));
        return run_shapes(suite, cpu_shapes, COUNT_OF(cpu_shapes), PUMICE_F64, 1);
    }
    FOR_EACH_TYPE (type) {
        if (!is_half(type))
            continue;
        TRY(run_shapes(suite, gpu_squares, COUNT_OF(gpu_squares), type, 3));
        TRY(run_shapes(suite, gpu_others, COUNT_OF(gpu_others), type, 3));
    }
    static const pumice_type wide_types[] = {PUMICE_F32, PUMICE_F64};
    for (int i = 0; i < COUNT_OF(wide_types); i++) {
        TRY(run_shapes(suite, gpu_squares, COUNT_OF(gpu_squares) - 1, wide_types[i], 3));
        if (with_groups)
            TRY(run_legendre(suite, wide_types[i], 1));
    }
    return PUMICE_OK;
}

/* A tuning file counts only if it is named. The list's cases run only if they are asked for. */
pumice_status bench_gemm(struct bench *bench)
{
    setenv("PUMICE_GEMM_TUNING", "none", false);
    struct suite suite = {bench, .on_gpu = bench->job.info.backend != PUMICE_CPU};
    if (bench->with_peer)
        TRY(peers_open(bench, &suite.peers));
    if (bench->with_peer && !bench->results)
        printf("peer: %s\n", suite.peers.version);
    if (!bench->listed)
        TRY(run_set(&suite));
    return bench->listed || bench->only ? run_list(&suite, bench->listed) : PUMICE_OK;
}
