/* GEMM with ends on the device: what is refused, ends that are wrong, and graphs. */
#include <math.h>

#include "base/number.h"
#include "tests/c/support.h"

enum { SIDE = 32, AREA = SIDE * SIDE, GROUPS = 3, GUARD = 4 * AREA, GUARDS = 2 * GUARD };

/* Every matrix is SIDE x SIDE. The operand that ends divide is all ones, and group i's other
 * operand all i + 1. Along k both are divided. Each array lies between two guards of NaN. */
struct experts {
    pumice_gemm_params params;
    pumice_gemm_batch batch;
    int32_t *ends;
    int64_t results;
};

static void *guarded(pumice_type type, int64_t matrices)
{
    int64_t bytes = pumice_type_bytes(type);
    char *start = (char *)on_device(NULL, (matrices * AREA + GUARDS) * bytes) + GUARD * bytes;
    for (int64_t i = 0; i < matrices; i++) {
        float value;
        element_set(&value, type, 0, (double)i + 1);
        OK(pumice_fill(queue, start + i * AREA * bytes, (uint64_t)(AREA * bytes), &value,
                       (int)bytes));
    }
    return start;
}

static void make_experts(struct experts *e, pumice_type type, pumice_ragged axis)
{
    int64_t as = axis == PUMICE_RAGGED_N ? GROUPS : 1, bs = axis == PUMICE_RAGGED_M ? GROUPS : 1;
    int64_t cs = axis == PUMICE_RAGGED_K ? GROUPS : 1;
    e->ends = ON_DEVICE(((int32_t[GROUPS]){8, 16, SIDE}));
    e->results = cs * AREA;
    e->batch = (pumice_gemm_batch){
        sizeof e->batch,   GROUPS,          as > 1 ? AREA : 0, bs > 1 ? AREA : 0,
        cs > 1 ? AREA : 0, .ends = e->ends, .ragged = axis};
    e->params = (pumice_gemm_params){sizeof e->params,
                                     SIDE,
                                     SIDE,
                                     SIDE,
                                     type,
                                     PUMICE_F32,
                                     .transpose_a = axis == PUMICE_RAGGED_K,
                                     .transpose_b = axis != PUMICE_RAGGED_K,
                                     guarded(type, as),
                                     guarded(type, bs),
                                     guarded(PUMICE_F32, cs),
                                     .batch = &e->batch};
}

static void set_ends(const struct experts *e, const int32_t ends[GROUPS])
{
    OK(pumice_copy(queue, e->ends, ends, GROUPS * sizeof *ends));
}

static void expect_results(const struct experts *e, const int32_t ends[GROUPS])
{
    static float c[GROUPS * AREA];
    fetch(c, e->params.c, e->results * 4);
    for (int i = 0; i < e->results; i++) {
        int at = e->batch.ragged == PUMICE_RAGGED_M ? i / SIDE : i % SIDE, group = 0;
        while (group < GROUPS && at >= ends[group])
            group++;
        int expected = group < GROUPS ? (group + 1) * SIDE : 0;
        if (e->batch.ragged == PUMICE_RAGGED_K)
            expected = ends[i / AREA] - (i < AREA ? 0 : ends[i / AREA - 1]);
        if (c[i] != (float)expected)
            fail_msg("along %c, C[%d] is %g, not %d", "mnk"[e->batch.ragged], i, c[i], expected);
    }
}

/* C's guards are whole, and none of the operands' has been read into C. */
static void expect_nothing_outside(const struct experts *e)
{
    static uint32_t c[GROUPS * AREA + GUARDS];
    int64_t count = e->results + GUARDS;
    fetch(c, (float *)e->params.c - GUARD, count * 4);
    for (int64_t i = 0; i < count; i++) {
        float value = pumice_float_from_bits(c[i]);
        if (i < GUARD || i >= GUARD + e->results ? c[i] != UINT32_MAX : isnan(value))
            fail_msg("%s, along %c: C[%d] is %g", e->params.kernel, "mnk"[e->batch.ragged],
                     (int)(i - GUARD), value);
    }
}

static void expect_report(int position, int32_t value, const char *part)
{
    FAILS(PUMICE_BAD_DATA, part, pumice_queue_wait(queue, PUMICE_FOREVER));
    pumice_bad_data details = {sizeof details};
    OK(pumice_last_bad_data(&details));
    assert_int_equal(details.kind, PUMICE_BAD_OFFSET);
    assert_int_equal(details.table, -1);
    assert_int_equal(details.position, position);
    assert_int_equal(details.value, value);
    assert_int_equal(details.limit, SIDE);
}

static void try_bad_ends(const struct experts *e, int turn)
{
    static const struct {
        int32_t ends[GROUPS];
        int first_wrong;
        const char *message;
    } cases[] = {
        {{20, 10, SIDE}, 1, "ends[1] is 10, below the end before it"},
        {{8, 16, SIDE + 1}, 2, "ends[2] is 33, outside the matrix"},
        {{-40, 16, SIDE}, 0, "ends[0] is -40, outside the matrix"},
        {{INT32_MAX, INT32_MIN, INT32_MAX}, 0, "ends[0] is 2147483647"},
        {{SIDE, 0, SIDE}, 1, "ends[1] is 0"}, /* more rows in all than there are */
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        if (is_emulated() && i != turn % COUNT_OF(cases))
            continue;
        set_ends(e, cases[i].ends);
        OK(pumice_gemm(queue, &e->params));
        expect_report(cases[i].first_wrong, cases[i].ends[cases[i].first_wrong], cases[i].message);
        expect_nothing_outside(e);
    }
}

static void bad_ends_are_reported_and_touch_nothing_outside(void **state)
{
    static const pumice_type types[] = {PUMICE_BF16, PUMICE_E4M3};
    static const int32_t good[GROUPS] = {5, 5, 30};
    int runs = 0;
    for (int i = 0; i < COUNT_OF(types); i++)
        for (pumice_ragged axis = PUMICE_RAGGED_M; axis <= PUMICE_RAGGED_K; axis++) {
            struct experts e;
            make_experts(&e, types[i], axis);
            for (int index = 0; (e.params.kernel = pumice_gemm_kernel(device, index)); index++)
                if (pumice_gemm_plan(queue, &e.params, &(pumice_plan){sizeof(pumice_plan)}) ==
                    PUMICE_OK)
                    try_bad_ends(&e, runs++);
            set_ends(&e, good); /* and the queue works on */
            OK(pumice_gemm(queue, &e.params));
            expect_results(&e, good);
        }
    assert_true(runs >= 3 * COUNT_OF(types));
}

static void a_graph_reads_the_ends_at_each_launch(void **state)
{
    static const int32_t ends[][GROUPS] = {
        {3, 20, SIDE}, {0, 0, 17}, {SIDE, SIDE, SIDE}, {0, 0, 0}};
    for (pumice_ragged axis = PUMICE_RAGGED_M; axis <= PUMICE_RAGGED_K; axis++) {
        struct experts e;
        pumice_graph *graph;
        make_experts(&e, axis == PUMICE_RAGGED_M ? PUMICE_E4M3 : PUMICE_BF16, axis);
        OK(pumice_gemm_prepare(queue, &e.params));
        OK(pumice_capture_begin(queue));
        OK(pumice_gemm(queue, &e.params));
        OK(pumice_capture_end(queue, &graph));
        set_ends(&e, (int32_t[]){9, 8, SIDE});
        OK(pumice_graph_launch(graph));
        expect_report(1, 8, "below the end before it");
        for (int i = 0; i < COUNT_OF(ends); i++) {
            set_ends(&e, ends[i]);
            OK(pumice_graph_launch(graph));
            expect_results(&e, ends[i]);
        }
        OK(pumice_graph_destroy(graph));
    }
}

#define REFUSED(part, change)                                                \
    do {                                                                     \
        struct experts e = good;                                             \
        e.params.batch = &e.batch;                                           \
        (change);                                                            \
        FAILS(PUMICE_INVALID_ARGUMENT, part, pumice_gemm(queue, &e.params)); \
    } while (0)

static void a_wrong_batch_is_refused(void **state)
{
    struct experts good;
    make_experts(&good, PUMICE_BF16, PUMICE_RAGGED_M);
    REFUSED("not a pumice_ragged", e.batch.ragged = (pumice_ragged)3);
    REFUSED("takes no `ends`", (e.batch.indirect = true, e.batch.b_step = 0));
    REFUSED("`ends` divide m, so `a_step` and `c_step` must be 0", e.batch.a_step = AREA);
    REFUSED("`ends` divide m, so `a_step` and `c_step` must be 0", e.batch.c_step = AREA);
    REFUSED("`ends` divide n, so `b_step` and `c_step` must be 0",
            e.batch.ragged = PUMICE_RAGGED_N);
    REFUSED("`ends` divide k, so `a_step` and `b_step` must be 0",
            (e.batch.ragged = PUMICE_RAGGED_K, e.batch.c_step = AREA));
    REFUSED("results overlap", (e.batch.ragged = PUMICE_RAGGED_K, e.batch.b_step = 0));
    REFUSED("at most 2^24", e.batch.count = (1 << 24) + 1);
    REFUSED("below 2^31", e.params.m = INT64_C(1) << 31);
    REFUSED("below 2^31", e.params.ldb = INT64_C(1) << 31);
    REFUSED("`ends`", e.batch.ends = (const int32_t *)((const char *)e.ends + 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(bad_ends_are_reported_and_touch_nothing_outside),
        DEVICE_TEST(a_graph_reads_the_ends_at_each_launch),
        DEVICE_TEST(a_wrong_batch_is_refused),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
