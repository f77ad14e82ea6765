/* GEMM: faults that other libraries had in the field, workspaces, and wrong arguments. */
#include <math.h>

#include "base/number.h"
#include "base/random.h"
#include "tests/c/support.h"

static void *filled(pumice_type type, int64_t count, double value)
{
    double pattern;
    element_set(&pattern, type, 0, value);
    int bytes = pumice_type_bytes(type);
    void *memory = on_device(NULL, count * bytes);
    OK(pumice_fill(queue, memory, (uint64_t)(count * bytes), &pattern, bytes));
    return memory;
}

/* A and B are all ones, and C all NaN. */
static pumice_gemm_params ones(pumice_type type, int64_t m, int64_t n, int64_t k)
{
    return (pumice_gemm_params){sizeof(pumice_gemm_params),
                                m,
                                n,
                                k,
                                type,
                                .a = filled(type, m * k, 1),
                                .b = filled(type, k * n, 1),
                                .c = on_device(NULL, m * n * pumice_type_bytes(type))};
}

static void *fetch_c(const pumice_gemm_params *params)
{
    int64_t bytes = params->m * params->n * pumice_type_bytes(params->type);
    void *c = malloc((size_t)bytes);
    fetch(c, params->c, bytes);
    return c;
}

static void expect_all(const pumice_gemm_params *params, double value)
{
    void *c = fetch_c(params);
    int64_t wrong = 0;
    for (int64_t i = 0; i < params->m * params->n; i++)
        wrong += element_get(c, params->type, i) != value;
    free(c);
    assert_int_equal(wrong, 0);
}

/* Forces the `index`th kernel. False past the last. */
static bool force(pumice_gemm_params *params, int index, bool *accepts)
{
    pumice_plan plan = {.size = sizeof plan};
    params->kernel = pumice_gemm_kernel(device, index);
    *accepts = pumice_gemm_plan(queue, params, &plan) == PUMICE_OK;
    return params->kernel;
}

static void with_k_zero_c_becomes_beta_c(void **state)
{
    for (pumice_type type = PUMICE_F32; type <= PUMICE_F64; type++) {
        pumice_gemm_params params = ones(type, 5, 131, 0);
        assert_null(params.a);
        OK(pumice_gemm(queue, &params));
        expect_all(&params, 0);
        params.c = filled(type, params.m * params.n, 3);
        params.beta = 1;
        OK(pumice_gemm(queue, &params));
        expect_all(&params, 3);
        params.beta = -0.5;
        OK(pumice_gemm(queue, &params));
        expect_all(&params, -1.5);
    }
}

/* Gradients in f16 are often this small. An MI200's fastest kernels would give zeros. */
static void subnormal_halves_can_be_kept(void **state)
{
    enum { M = 130, N = 70, K = 64 };
    FOR_EACH_TYPE (type) {
        if (!is_half(type))
            continue;
        double subnormal = type == PUMICE_F16 ? 0x1p-20 : 0x1p-130;
        pumice_gemm_params params = ones(type, M, N, K);
        params.a = filled(type, (int64_t)M * K, subnormal);
        params.b = filled(type, (int64_t)K * N, 1024);
        OK(pumice_gemm(queue, &params)); /* this choice must not be remembered for the next call */
        params.precision = PUMICE_KEEP_SUBNORMALS;
        OK(pumice_gemm(queue, &params));
        expect_all(&params, subnormal * 1024 * K);
        bool accepts;
        for (int index = 0; force(&params, index, &accepts); index++) {
            if (!accepts)
                continue;
            OK(pumice_gemm(queue, &params));
            expect_all(&params, subnormal * 1024 * K);
        }
    }
}

static void with_beta_zero_nans_in_c_are_not_read(void **state)
{
    bool accepts;
    for (pumice_type type = PUMICE_F32; type <= PUMICE_F64; type++) {
        pumice_gemm_params params = ones(type, 131, 259, 7); /* whole tiles, and partial ones */
        for (int index = 0; force(&params, index, &accepts); index++) {
            if (!accepts)
                continue;
            OK(pumice_fill(queue, params.c,
                           (uint64_t)(params.m * params.n * pumice_type_bytes(type)), "\xff", 1));
            OK(pumice_gemm(queue, &params));
            expect_all(&params, 7);
        }
    }
}

/* Small whole numbers multiply exactly, so a product too large to redo is checked through its row
 * sums: C 1 must equal A (B 1). Each block of a persistent kernel gets several tiles here. */
static void a_large_product_has_the_right_row_sums(void **state)
{
    enum { M = 4224 + 8, N = 2304 + 8, K = 200 };
    SKIP_UNLESS(!is_emulated(), "too slow for an emulated GPU");
    static uint16_t a[M * K], b[K * N];
    double b_sums[K] = {0};
    struct random random = {7};
    for (int i = 0; i < M * K; i++)
        element_set(a, PUMICE_F16, i, (double)random_between(&random, -2, 2));
    for (int i = 0; i < K * N; i++) {
        element_set(b, PUMICE_F16, i, (double)random_between(&random, -2, 2));
        b_sums[i / N] += element_get(b, PUMICE_F16, i) * (i % N % 5 + 1);
    }
    bool accepts;
    pumice_gemm_params params = {sizeof params,    M, N, K, PUMICE_F16, .a = ON_DEVICE(a),
                                 .b = ON_DEVICE(b)};
    for (int index = 0; force(&params, index, &accepts) && strcmp(params.kernel, "reference") != 0;
         index++) {
        if (!accepts)
            continue;
        params.c = on_device(NULL, INT64_C(2) * M * N);
        OK(pumice_gemm(queue, &params));
        void *c = fetch_c(&params);
        int wrong = 0;
        for (int64_t row = 0; row < M; row++) {
            double difference = 0;
            for (int64_t k = 0; k < K; k++)
                difference += element_get(a, PUMICE_F16, row * K + k) * b_sums[k];
            for (int64_t column = 0; column < N; column++)
                difference -=
                    element_get(c, PUMICE_F16, row * N + column) * (double)(column % 5 + 1);
            wrong += fabs(difference) > 0.5; /* RDNA3's products are not quite exact */
        }
        free(c);
        assert_int_equal(wrong, 0);
    }
}

/* The sums are in a fixed order, however k is split and whichever block runs first. */
static void a_split_product_repeats_bit_for_bit(void **state)
{
    enum { M = 40, N = 72, K = 1500 };
    static double operands[(M + N) * K];
    static const int splits[] = {3, 20};
    struct random random = {3};
    for (pumice_type type = PUMICE_BF16; type <= PUMICE_F64; type++) {
        int bytes = pumice_type_bytes(type);
        for (int i = 0; i < (M + N) * K; i++)
            element_set(operands, type, i, random_real(&random));
        char *a = ON_DEVICE(operands), name[64];
        pumice_gemm_params params = {sizeof params,
                                     M,
                                     N,
                                     K,
                                     type,
                                     .a = a,
                                     .b = a + (int64_t)M * K * bytes,
                                     .c = on_device(NULL, (int64_t)M * N * bytes)};
        bool accepts;
        for (int index = 0; force(&params, index / 2, &accepts); index++) {
            if (!accepts || (is_emulated() && !strstr(params.kernel, "-64x64")))
                continue;
            snprintf(name, sizeof name, "%s/%d", params.kernel, splits[index % 2]);
            params.kernel = name;
            OK(pumice_gemm(queue, &params));
            void *first = fetch_c(&params);
            OK(pumice_gemm(queue, &params));
            void *second = fetch_c(&params);
            assert_memory_equal(first, second, (size_t)M * N * (size_t)bytes);
            free(first);
            free(second);
        }
    }
}

/* The pool decides the blocks, and their size whether they are packed. Neither may change a bit. */
static void a_row_has_the_same_bits_alone_as_in_a_large_product(void **state)
{
    enum { M = 300, N = 211, K = 530 };
    SKIP_UNLESS(!on_gpu() && !is_emulated(), "a GPU's kernel depends on the shape");
    static float a[M * K], c[M * N], row[N];
    struct random random = {4};
    for (int i = 0; i < M * K; i++)
        a[i] = (float)random_real(&random);
    const double alpha = 0.3;
    pumice_gemm_params params = {sizeof params,  M, N, K, PUMICE_F32, .a = a, .b = a, .c = c,
                                 .alpha = &alpha};
    OK(pumice_gemm(queue, &params));
    params.m = 1;
    params.c = row;
    OK(pumice_gemm(queue, &params));
    assert_memory_equal(row, c, sizeof row);
}

/* More groups than one launch's arguments hold, some empty; the graph keeps its own table. */
static void many_groups_can_be_captured(void **state)
{
    enum { GROUPS = 200, ROOM = 5 };
    pumice_gemm_params whole = ones(PUMICE_F64, GROUPS, ROOM, GROUPS);
    whole.c = filled(PUMICE_F64, (int64_t)GROUPS * ROOM, -1);
    pumice_gemm_group groups[GROUPS];
    for (int64_t i = 0; i < GROUPS; i++)
        groups[i] = (pumice_gemm_group){sizeof *groups, 1, i % ROOM, i / 2, .c_offset = i * ROOM};
    pumice_gemm_params params = {sizeof params,        .type = PUMICE_F64, .a = whole.a,
                                 .b = whole.b,         .c = whole.c,       .groups = groups,
                                 .group_count = GROUPS};
    pumice_graph *graph;
    OK(pumice_gemm_prepare(queue, &params));
    OK(pumice_capture_begin(queue));
    OK(pumice_gemm(queue, &params));
    OK(pumice_capture_end(queue, &graph));
    memset(groups, 0xff, sizeof groups);
    OK(pumice_graph_launch(graph));
    double *c = fetch_c(&whole);
    for (int i = 0; i < GROUPS * ROOM; i++) {
        int group = i / ROOM, k = group / 2;
        assert_true(c[i] == (i % ROOM < group % ROOM ? k : -1));
    }
    free(c);
    OK(pumice_graph_destroy(graph));
}

static void an_empty_batch_or_list_of_groups_does_nothing(void **state)
{
    pumice_gemm_params params = {sizeof params,
                                 3,
                                 4,
                                 5,
                                 PUMICE_F32,
                                 .batch = &(pumice_gemm_batch){sizeof(pumice_gemm_batch)}};
    OK(pumice_gemm(queue, &params));
    OK(pumice_gemm_prepare(queue, &params));
    params =
        (pumice_gemm_params){sizeof params, .type = PUMICE_F32, .groups = &(pumice_gemm_group){0}};
    OK(pumice_gemm(queue, &params));
    assert_int_equal(counters_of(queue).scratch_bytes, 0);
}

/* The CPU packs into its workspace, and a GPU keeps the sums of a split there. */
static pumice_gemm_params needing_workspace(pumice_plan *plan)
{
    pumice_gemm_params params = ones(PUMICE_F16, 129, 131, 67);
    params.kernel = on_gpu() || is_emulated() ? "portable-64x64/2" : NULL;
    *plan = (pumice_plan){.size = sizeof *plan};
    OK(pumice_gemm_plan(queue, &params, plan));
    assert_true(plan->workspace_bytes > 0);
    return params;
}

static void a_callers_workspace_replaces_scratch(void **state)
{
    pumice_plan plan;
    pumice_gemm_params params = needing_workspace(&plan);
    params.workspace = on_device(NULL, (int64_t)plan.workspace_bytes);
    params.workspace_bytes = plan.workspace_bytes - 1;
    FAILS(PUMICE_INVALID_ARGUMENT, "the workspace is", pumice_gemm(queue, &params));
    params.workspace_bytes++;
    int64_t before = counters_of(queue).allocations;
    OK(pumice_gemm(queue, &params));
    assert_int_equal(counters_of(queue).allocations, before);
    expect_all(&params, 67);
}

static void a_prepared_product_can_be_captured(void **state)
{
    pumice_plan plan;
    pumice_graph *graph;
    pumice_gemm_params params = needing_workspace(&plan);
    OK(pumice_capture_begin(queue));
    FAILS(PUMICE_INVALID_ARGUMENT, "prepare or run the operation first",
          pumice_gemm(queue, &params));
    OK(pumice_capture_end(queue, &graph));
    OK(pumice_graph_destroy(graph));

    OK(pumice_gemm_prepare(queue, &params));
    int64_t before = counters_of(NULL).allocations;
    OK(pumice_capture_begin(queue));
    OK(pumice_gemm(queue, &params));
    OK(pumice_capture_end(queue, &graph));
    OK(pumice_graph_launch(graph));
    assert_int_equal(counters_of(NULL).allocations, before);
    expect_all(&params, 67);
    OK(pumice_graph_destroy(graph));
}

static void a_newer_struct_works_until_it_uses_its_new_member(void **state)
{
    struct {
        pumice_gemm_params params;
        int64_t future;
    } newer = {ones(PUMICE_F32, 2, 2, 2)};
    newer.params.size = sizeof newer;
    OK(pumice_gemm(queue, &newer.params));
    expect_all(&newer.params, 2);
    newer.future = 1;
    FAILS(PUMICE_UNSUPPORTED, "newer than Pumice", pumice_gemm(queue, &newer.params));

    newer.params.size = offsetof(pumice_gemm_params, lda); /* an older one ends before this */
    newer.params.beta = 5;
    OK(pumice_gemm(queue, &newer.params));
    expect_all(&newer.params, 2);
}

static void wrong_arguments_are_named(void **state)
{
    const pumice_gemm_params good = ones(PUMICE_F32, 3, 4, 5);
    pumice_gemm_params params;
#define REFUSED(change, message) \
    params = good, (change);     \
    FAILS(PUMICE_INVALID_ARGUMENT, message, pumice_gemm(queue, &params))
    REFUSED(params.type = PUMICE_DEFAULT_TYPE, "`type` is unset");
    REFUSED(params.c_type = PUMICE_F16, "`c_type` is f16");
    REFUSED(params.k = -1, "none may be negative");
    REFUSED(params.lda = 4, "`a` has a stride of 4, below the 5");
    REFUSED(params.ldc = -4, "`c` has a stride of -4");
    REFUSED(params.b = NULL, "`b` is NULL");
    REFUSED(params.m = INT64_MAX, "too large");
    REFUSED(params.kernel = "", "has no kernel");
    REFUSED(params.kernel = "generic/0", "1 to 1024 parts");
    REFUSED(params.scalar_type = PUMICE_I32, "`scalar_type` is i32");
    REFUSED(params.device_beta = (char *)good.c + 1, "`device_beta`");
    REFUSED(params.precision = (pumice_precision)3, "not a pumice_precision");
    REFUSED(params.flags = 6, "`flags` is 0x6");
    FAILS(PUMICE_INVALID_ARGUMENT, "`queue` is NULL", pumice_gemm(NULL, &good));
}

static void wrong_batches_and_groups_are_named(void **state)
{
    pumice_gemm_params good = ones(PUMICE_F32, 3, 4, 5), params;
    pumice_gemm_batch batch = {sizeof batch};
    good.batch = &batch;
    REFUSED(batch.count = -1, "`count` is -1");
    REFUSED(batch.count = 2, "results overlap");
    REFUSED(batch.c_step = INT64_MAX, "`c_step` is");
    REFUSED((batch.c_step = 12, batch.a_step = -1), "`a_step` is -1");
    REFUSED((batch.a_step = 0, batch.indirect = true), "an indirect batch takes no");

    pumice_gemm_group groups[] = {{sizeof *groups, 1, 1, 1}, {sizeof *groups, 2, 2, 2}};
    good = (pumice_gemm_params){sizeof good, .type = good.type, .a = good.a,     .b = good.b,
                                .c = good.c, .groups = groups,  .group_count = 2};
    REFUSED(params.ldc = 4, "with `groups`");
    REFUSED(params.groups = NULL, "`groups` is NULL");
    REFUSED(params.group_count = 1 << 25, "from 0 to 2^24");
    REFUSED(groups[1].c_offset = -4, "group 1: `c_offset` is -4");
    REFUSED(groups[1].lda = 1, "group 1: `a` has a stride of 1");
    REFUSED(groups[0].ldb = INT64_C(1) << 31, "group 0: its m, n, k, strides");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(with_k_zero_c_becomes_beta_c),
        DEVICE_TEST(subnormal_halves_can_be_kept),
        DEVICE_TEST(with_beta_zero_nans_in_c_are_not_read),
        DEVICE_TEST(a_large_product_has_the_right_row_sums),
        DEVICE_TEST(a_split_product_repeats_bit_for_bit),
        DEVICE_TEST(a_row_has_the_same_bits_alone_as_in_a_large_product),
        DEVICE_TEST(many_groups_can_be_captured),
        DEVICE_TEST(an_empty_batch_or_list_of_groups_does_nothing),
        DEVICE_TEST(wrong_batches_and_groups_are_named),
        DEVICE_TEST(a_callers_workspace_replaces_scratch),
        DEVICE_TEST(a_prepared_product_can_be_captured),
        DEVICE_TEST(a_newer_struct_works_until_it_uses_its_new_member),
        DEVICE_TEST(wrong_arguments_are_named),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
