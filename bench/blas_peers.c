/* Times single products on the CPU beside the OpenBLAS in NumPy's wheel, through pumice_gemm and
 * through libpumice_blas.
 *
 *     blas_peers numpy.libs/libscipy_openblas64_-HASH.so [SEED [LARGEST]]
 *
 * The cases are the squares up to 8, and from then on a square and another shape for each doubling,
 * drawn from the seed. Calls run back to back on operands that stay in the caches, since a small
 * product's time is mostly that of the call. */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <pumice/pumice.h>

#include "base/clock.h"
#include "base/number.h"
#include "base/random.h"
#include "base/util.h"
#include "cli/bench/timing.h"

enum { CBLAS_ROW_MAJOR = 101, CBLAS_NO_TRANSPOSE = 111, REPEATS = 15, MOST_CASES = 256 };
enum contender { OPENBLAS, PUMICE_BLAS, PUMICE_GEMM, CONTENDERS };

typedef void sgemm(int, int, int, int64_t, int64_t, int64_t, float, const void *, int64_t,
                   const void *, int64_t, float, void *, int64_t);
typedef void dgemm(int, int, int, int64_t, int64_t, int64_t, double, const void *, int64_t,
                   const void *, int64_t, double, void *, int64_t);
sgemm cblas_sgemm64_;
dgemm cblas_dgemm64_;

static sgemm *sgemms[] = {[PUMICE_BLAS] = cblas_sgemm64_};
static dgemm *dgemms[] = {[PUMICE_BLAS] = cblas_dgemm64_};
static pumice_queue *queue;
static double ratios[CONTENDERS][MOST_CASES];
static int cases;

static pumice_status multiply(const pumice_gemm_params *p, int contender)
{
    if (contender == PUMICE_GEMM)
        return pumice_gemm(queue, p);
    int a_form = CBLAS_NO_TRANSPOSE + p->transpose_a, b_form = CBLAS_NO_TRANSPOSE + p->transpose_b;
    if (p->type == PUMICE_F64)
        dgemms[contender](CBLAS_ROW_MAJOR, a_form, b_form, p->m, p->n, p->k, 1, p->a, p->lda, p->b,
                          p->ldb, 0, p->c, p->n);
    else
        sgemms[contender](CBLAS_ROW_MAJOR, a_form, b_form, p->m, p->n, p->k, 1, p->a, p->lda, p->b,
                          p->ldb, 0, p->c, p->n);
    return PUMICE_OK;
}

static pumice_status time_turn(void *context, int contender, double *seconds)
{
    const pumice_gemm_params *p = context;
    int64_t calls = 1 + 4000000 / (p->m * p->n * p->k + 2000);
    uint64_t start = clock_now();
    for (int64_t i = 0; i < calls; i++)
        TRY(multiply(p, contender));
    *seconds = (double)(clock_now() - start) * 1e-9 / (double)calls;
    return PUMICE_OK;
}

/* Each of Pumice's results must be OpenBLAS's, within the bound for k roundings. */
static pumice_status check(pumice_gemm_params p, void *expected)
{
    pumice_gemm_params peer = p;
    peer.c = expected;
    TRY(multiply(&peer, OPENBLAS));
    double slack = ldexp((double)(p.k * p.k), 1 - type_info(p.type).digits);
    for (int contender = PUMICE_BLAS; contender < CONTENDERS; contender++) {
        element_set(p.c, p.type, 0, NAN);
        TRY(multiply(&p, contender));
        for (int64_t i = 0; i < p.m * p.n; i++)
            if (!(fabs(element_get(p.c, p.type, i) - element_get(expected, p.type, i)) <= slack))
                return FAILURE(PUMICE_BAD_DATA, "element %lld differs", (long long)i);
    }
    return PUMICE_OK;
}

static pumice_status race(pumice_gemm_params *p)
{
    double seconds[CONTENDERS];
    TRY(take_turns((struct turns){time_turn, p, CONTENDERS, 2, REPEATS}, seconds));
    printf("%4lld %4lld %4lld  %s  %c%c %12.0f", (long long)p->m, (long long)p->n, (long long)p->k,
           type_name(p->type), "NT"[p->transpose_a], "NT"[p->transpose_b], seconds[OPENBLAS] * 1e9);
    for (int i = PUMICE_BLAS; i < CONTENDERS; i++) {
        ratios[i][cases] = seconds[OPENBLAS] / seconds[i];
        printf(" %12.0f %5.2fx", seconds[i] * 1e9, ratios[i][cases]);
    }
    putchar('\n');
    cases++;
    return PUMICE_OK;
}

static void *random_matrix(struct random *random, pumice_type type, int64_t elements)
{
    void *matrix = malloc((size_t)(elements * pumice_type_bytes(type)));
    for (int64_t i = 0; i < elements && matrix; i++)
        element_set(matrix, type, i, random_real(random));
    return matrix;
}

static pumice_status run_shape(struct random *random, pumice_type type, int64_t m, int64_t n,
                               int64_t k)
{
    void *a = random_matrix(random, type, m * k), *b = random_matrix(random, type, k * n);
    void *c = random_matrix(random, type, m * n), *expected = random_matrix(random, type, m * n);
    pumice_status status = a && b && c && expected ? PUMICE_OK : OUT_OF_HOST_MEMORY();
    for (int layout = 0; layout < 3 && status == PUMICE_OK; layout++) {
        pumice_gemm_params p = {
            sizeof p, m, n, k, type, .transpose_a = layout == 2, .transpose_b = layout == 1,
            a,        b, c};
        p.lda = p.transpose_a ? m : k, p.ldb = p.transpose_b ? k : n;
        status = check(p, expected);
        if (status == PUMICE_OK)
            status = race(&p);
    }
    free(a), free(b), free(c), free(expected);
    return status;
}

static pumice_status run_type(struct random *random, pumice_type type, int64_t largest)
{
    for (int64_t side = 2; side <= 8; side++)
        TRY(run_shape(random, type, side, side, side));
    for (int64_t most = 16; most <= largest; most *= 2) {
        int64_t side = random_between(random, most / 2 + 1, most);
        TRY(run_shape(random, type, side, side, side));
        int64_t m = random_between(random, most / 8, most);
        int64_t n = random_between(random, most / 8, most);
        TRY(run_shape(random, type, m, n, random_between(random, most / 8, most)));
    }
    return PUMICE_OK;
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void summarise(const char *name, double *of)
{
    qsort(of, (size_t)cases, sizeof *of, ascending);
    int slow = 0;
    while (slow < cases && of[slow] < 0.8)
        slow++;
    printf("%s: median %.2fx, least %.2fx, %d of %d under 0.8x\n", name, of[cases / 2], of[0], slow,
           cases);
}

static pumice_status run(const char *path, uint64_t seed, int64_t largest)
{
    unsetenv("OPENBLAS_CORETYPE"); /* it must choose for itself */
    unsetenv("OPENBLAS_L2_SIZE");
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return INVALID("%s", dlerror());
    sgemms[OPENBLAS] = (sgemm *)dlsym(library, "scipy_cblas_sgemm64_");
    dgemms[OPENBLAS] = (dgemm *)dlsym(library, "scipy_cblas_dgemm64_");
    const char *(*configuration)(void) = dlsym(library, "scipy_openblas_get_config64_");
    if (!sgemms[OPENBLAS] || !dgemms[OPENBLAS] || !configuration)
        return INVALID("%s is not the OpenBLAS of a NumPy 2 wheel", path);
    if (largest > 4096)
        return INVALID("the largest side may be at most 4096");
    pumice_device *cpu;
    TRY(pumice_device_open("cpu", &cpu));
    TRY(pumice_queue_create(cpu, NULL, &queue));
    printf("%s\n   m    n    k type     OpenBLAS, ns      libpumice_blas         pumice_gemm\n",
           configuration());
    struct random random = {seed};
    TRY(run_type(&random, PUMICE_F32, largest));
    TRY(run_type(&random, PUMICE_F64, largest));
    summarise("libpumice_blas", ratios[PUMICE_BLAS]);
    summarise("pumice_gemm", ratios[PUMICE_GEMM]);
    return pumice_queue_destroy(queue);
}

int main(int count, char **arguments)
{
    if (count < 2) {
        fputs("usage: blas_peers OPENBLAS_LIBRARY [SEED [LARGEST]]\n", stderr);
        return 2;
    }
    if (run(arguments[1], count > 2 ? strtoull(arguments[2], NULL, 10) : 1,
            count > 3 ? strtoll(arguments[3], NULL, 10) : 1024) == PUMICE_OK)
        return 0;
    fprintf(stderr, "blas_peers: %s\n", pumice_last_error());
    return 1;
}
