/* What the conformance suite cannot say of complex products: refusals, workspaces and bits. */
#include <complex.h>
#include <math.h>

#include "base/random.h"
#include "tests/c/support.h"

enum { M = 37, N = 41, K = 45, ROOM = 48 * 48 };

static pumice_plan plan_of(pumice_gemm_params params)
{
    static double complex somewhere;
    pumice_plan plan = {sizeof plan};
    params.size = sizeof params;
    params.a = params.b = params.c = &somewhere;
    OK(pumice_gemm_plan(queue, &params, &plan));
    return plan;
}

static void what_has_no_meaning_is_refused_by_name(void **state)
{
    void *memory = on_device(NULL, 256);
    const pumice_gemm_params good = {sizeof good, 2, 2, 2, PUMICE_C32, .a = memory, memory, memory};
    pumice_gemm_params p = good;
    p.activation = PUMICE_RELU;
    FAILS(PUMICE_UNSUPPORTED, "c32 takes no `activation`", pumice_gemm(queue, &p));
    p = good, p.b_scale = &(pumice_gemm_scale){sizeof(pumice_gemm_scale), memory};
    FAILS(PUMICE_UNSUPPORTED, "c32 takes no `b_scale`", pumice_gemm(queue, &p));
    p = good, p.batch = &(pumice_gemm_batch){sizeof(pumice_gemm_batch), 1, .ends = memory};
    FAILS(PUMICE_UNSUPPORTED, "c32 takes no `ends`", pumice_gemm_prepare(queue, &p));
    p = good, p.b_type = PUMICE_F32;
    FAILS(PUMICE_INVALID_ARGUMENT, "`b_type` is f32: it must be c32", pumice_gemm(queue, &p));
    p = good, p.c_type = PUMICE_C64;
    FAILS(PUMICE_INVALID_ARGUMENT, "`c_type` is c64: it must be c32", pumice_gemm(queue, &p));
    p = good, p.lda = 1;
    FAILS(PUMICE_INVALID_ARGUMENT, "`a` has a stride of 1, below the 2", pumice_gemm(queue, &p));
    p = good, p.b = NULL;
    FAILS(PUMICE_INVALID_ARGUMENT, "`b` is NULL", pumice_gemm(queue, &p));
    p = good, p.kernel = "none";
    FAILS(PUMICE_INVALID_ARGUMENT, "no kernel \"none\"", pumice_gemm(queue, &p));
}

static void a_large_operand_is_not_copied_for_a_small_one(void **state)
{
    enum { FEW = 8, SIDE = 4096 };
    for (int i = 0; i < 8; i++) {
        pumice_plan plan = plan_of((pumice_gemm_params){.m = i & 4 ? FEW : SIDE,
                                                        i & 4 ? SIDE : FEW,
                                                        SIDE,
                                                        PUMICE_C32,
                                                        .transpose_a = i & 1,
                                                        i & 2});
        assert_null(strstr(plan.reason, i & 4 ? "with B" : "with A"));
    }
}

static void a_huge_product_has_a_bounded_workspace(void **state)
{
    int64_t side = on_gpu() ? 32768 : is_emulated() ? 512 : 8192;
    pumice_plan plan = plan_of((pumice_gemm_params){.m = side, side, side, PUMICE_C64});
    bool in_place = strstr(plan.reason, "read in place");
    assert_true(in_place || strstr(plan.reason, "pieces"));
    assert_in_range(plan.workspace_bytes, !in_place,
                    side * side * (int64_t)sizeof(double complex) / 2);
}

static void fill_randomly(float complex *values, uint64_t seed)
{
    struct random random = {seed};
    for (int i = 0; i < ROOM; i++) {
        float re = (float)random_real(&random);
        values[i] = re + I * (float)random_real(&random);
    }
}

/* C = 0.3 A conj(B), where all are row-major with no gaps. */
static pumice_gemm_params invariant_product(void)
{
    static const double alpha = 0.3;
    static float complex a[ROOM], b[ROOM];
    fill_randomly(a, 1);
    fill_randomly(b, 2);
    return (pumice_gemm_params){sizeof(pumice_gemm_params),
                                M,
                                N,
                                K,
                                PUMICE_C32,
                                .a = ON_DEVICE(a),
                                ON_DEVICE(b),
                                on_device(NULL, sizeof a),
                                K,
                                N,
                                N,
                                &alpha,
                                .flags = PUMICE_BATCH_INVARIANT,
                                .conjugate_b = true};
}

static void an_invariant_element_has_the_same_bits_in_any_shape_and_layout(void **state)
{
    static float complex whole[M][N], other[N][M];
    pumice_gemm_params p = invariant_product();
    OK(pumice_gemm(queue, &p));
    fetch(whole, p.c, sizeof whole);

    pumice_gemm_params turned = p;
    turned.layout = PUMICE_COLUMN_MAJOR, turned.transpose_a = turned.transpose_b = true,
    turned.ldc = M;
    OK(pumice_gemm(queue, &turned));
    fetch(other, p.c, sizeof other);
    for (int i = 0; i < M * N; i++)
        assert_memory_equal(&whole[i / N][i % N], &other[i % N][i / N], sizeof **whole);

    p.m = 1;
    OK(pumice_gemm(queue, &p));
    fetch(other, p.c, sizeof other);
    assert_memory_equal(whole, other, sizeof whole[0]);
    p.m = M, p.n = p.ldc = 1;
    OK(pumice_gemm(queue, &p));
    fetch(other, p.c, sizeof other);
    for (int i = 0; i < M; i++)
        assert_memory_equal(&whole[i][0], &other[0][i], sizeof **whole);
}

static void the_plans_workspace_is_enough_and_a_prepared_call_can_be_captured(void **state)
{
    static float complex called[M][N], replayed[M][N];
    pumice_gemm_params p = invariant_product();
    pumice_plan plan = {sizeof plan};
    OK(pumice_gemm_plan(queue, &p, &plan));
    p.workspace = on_device(NULL, (int64_t)plan.workspace_bytes);
    p.workspace_bytes = plan.workspace_bytes - 1;
    FAILS(PUMICE_INVALID_ARGUMENT, "the workspace is", pumice_gemm(queue, &p));
    p.workspace_bytes++;
    OK(pumice_gemm(queue, &p));
    fetch(called, p.c, sizeof called);

    pumice_graph *graph;
    p.workspace = NULL, p.c = on_device(NULL, sizeof replayed);
    OK(pumice_gemm_prepare(queue, &p));
    OK(pumice_capture_begin(queue));
    OK(pumice_gemm(queue, &p));
    OK(pumice_capture_end(queue, &graph));
    OK(pumice_graph_launch(graph));
    fetch(replayed, p.c, sizeof replayed);
    assert_memory_equal(called, replayed, sizeof called);
    OK(pumice_graph_destroy(graph));
}

static void a_real_beta_keeps_an_infinite_part_to_itself(void **state)
{
    const double one[] = {1, 0};
    double c[] = {INFINITY, 3};
    pumice_gemm_params p = {
        sizeof p,     1,        1, 1, PUMICE_C64, .a = ON_DEVICE(one), ON_DEVICE(one),
        ON_DEVICE(c), .beta = 2};
    OK(pumice_gemm(queue, &p));
    fetch(c, p.c, sizeof c);
    assert_true(isinf(c[0]) && c[1] == 6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(what_has_no_meaning_is_refused_by_name),
        DEVICE_TEST(a_large_operand_is_not_copied_for_a_small_one),
        DEVICE_TEST(a_huge_product_has_a_bounded_workspace),
        DEVICE_TEST(an_invariant_element_has_the_same_bits_in_any_shape_and_layout),
        DEVICE_TEST(the_plans_workspace_is_enough_and_a_prepared_call_can_be_captured),
        DEVICE_TEST(a_real_beta_keeps_an_infinite_part_to_itself),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
