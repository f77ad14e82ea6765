/* Contractions: which layouts need a copy, and wrong tensors. tests/python compares with NumPy. */
#include "tests/c/support.h"

enum { B = 3, H = 5, Q = 70, D = 36 };

static pumice_view view_of(void *data, int32_t rank, const int64_t *shape)
{
    return (pumice_view){sizeof(pumice_view), data, rank, shape};
}

static float number(int64_t at)
{
    return (float)(at * 7 % 11 - 5);
}

/* Attention's scores, from a graph. Its memory is a workspace, or an earlier run's scratch. */
static void check_scores(const char *equation, bool heads_inside, bool with_workspace)
{
    static float values[B * H * Q * D], scores[B * H * Q * Q];
    for (int i = 0; i < COUNT_OF(values); i++)
        values[i] = number(i);
    const int64_t shape[] = {B, heads_inside ? Q : H, heads_inside ? H : Q, D};
    pumice_view x = view_of(ON_DEVICE(values), 4, shape);
    pumice_view c = view_of(on_device(NULL, sizeof scores), 4, (const int64_t[]){B, H, Q, Q});
    pumice_contract_params params = {sizeof params, equation, &x, &x, &c, PUMICE_F32};
    pumice_graph *graph;
    pumice_plan plan = {sizeof plan};
    OK(pumice_contract_plan(queue, &params, &plan));
    assert_int_equal(strstr(plan.reason, "A is copied; B is copied") != NULL, heads_inside);
    if (with_workspace) {
        params.workspace = on_device(NULL, (int64_t)plan.workspace_bytes);
        params.workspace_bytes = 1;
        FAILS(PUMICE_INVALID_ARGUMENT, "the workspace is 1 bytes", pumice_contract(queue, &params));
        params.workspace_bytes = plan.workspace_bytes;
    } else {
        OK(pumice_contract(queue, &params));
        OK(pumice_fill(queue, c.data, sizeof scores, "\xff", 1));
    }
    bool capturing;
    OK(pumice_queue_capturing(queue, &capturing));
    assert_false(capturing);
    OK(pumice_capture_begin(queue));
    OK(pumice_queue_capturing(queue, &capturing));
    assert_true(capturing);
    OK(pumice_contract(queue, &params));
    OK(pumice_capture_end(queue, &graph));
    OK(pumice_graph_launch(graph));
    fetch(scores, c.data, sizeof scores);
    OK(pumice_graph_destroy(graph));
    for (int64_t i = 0; i < COUNT_OF(scores); i++) {
        int64_t k = i % Q, q = i / Q % Q, h = i / Q / Q % H, b = i / Q / Q / H;
        int64_t head = (b * H * Q + (heads_inside ? h : h * Q)) * D,
                step = heads_inside ? H * D : D;
        float sum = 0;
        for (int d = 0; d < D; d++)
            sum += number(head + q * step + d) * number(head + k * step + d);
        assert_true(scores[i] == sum);
    }
}

static void a_batch_of_matrices_can_be_captured(void **state)
{
    check_scores("bhqd,bhkd->bhqk", false, false);
}

static void so_can_tensors_that_need_a_copy(void **state)
{
    check_scores("bqhd,bkhd->bhqk", true, false);
}

static void with_a_workspace_no_run_need_come_first(void **state)
{
    check_scores("bqhd,bkhd->bhqk", true, true);
}

/* On a GPU, and for a product that is not split, any scratch would be a copy's. */
static void transposes_and_a_shared_operand_need_no_copy(void **state)
{
    SKIP_UNLESS(on_gpu() || is_emulated(), "the CPU's products take scratch themselves");
    float zeros[4 * 8 * 8] = {0};
    pumice_view a = view_of(ON_DEVICE(zeros), 3, (const int64_t[]){4, 8, 8});
    pumice_view b = view_of(a.data, 2, a.shape + 1), c = view_of(ON_DEVICE(zeros), 3, a.shape);
    int64_t before = counters_of(queue).scratch_bytes;
    pumice_contract_params params = {sizeof params, "bij,kj->bik", &a, &b, &c, PUMICE_F32};
    OK(pumice_contract(queue, &params));
    params.b = &a;
    params.equation = "bji,bkj->bki";
    OK(pumice_contract(queue, &params));
    assert_int_equal(counters_of(queue).scratch_bytes, before);
}

/* As one product, A would be copied a thousand times over. */
static void an_operands_own_index_is_summed_first(void **state)
{
    enum { SIDE = 1000 };
    pumice_view x = view_of(on_device(NULL, 16), 2, (const int64_t[]){SIDE, SIDE});
    pumice_view c = view_of(x.data, 1, x.shape);
    pumice_contract_params params = {sizeof params, "ij,jk->i", &x, &x, &c, PUMICE_F32};
    pumice_plan plan = {sizeof plan};
    OK(pumice_contract_plan(queue, &params, &plan));
    assert_non_null(strstr(plan.reason, "B is summed first"));
    assert_in_range(plan.workspace_bytes, 1, sizeof(float[64][SIDE]));
}

/* The first sums pass f16's largest value, and the results do not. */
static void first_sums_of_halves_do_not_overflow(void **state)
{
    static const int64_t shape[] = {2, 2, 64}, still[] = {0, 0, 0};
    const uint16_t large = pumice_f16_from_float(4096), small = pumice_f16_from_float(0x1p-10F);
    pumice_view a = {sizeof a, on_device(&large, 2), 3, shape, still};
    pumice_view b = {sizeof b, on_device(&small, 2), 2, shape, still};
    pumice_view c = view_of(on_device(NULL, 8), 2, shape);
    pumice_contract_params params = {sizeof params, "ijx,jk->ik", &a, &b, &c, PUMICE_F16};
    OK(pumice_contract(queue, &params));
    uint16_t found[4];
    fetch(found, c.data, sizeof found);
    for (int i = 0; i < 4; i++)
        assert_true(pumice_f16_to_float(found[i]) == 512);
}

/* The same few values, many times over. The kernels number their terms in 32 bits. */
static void a_sum_may_have_billions_of_terms(void **state)
{
    SKIP_UNLESS(!is_emulated() && SLOWDOWN == 1 && !UNDER_QEMU,
                "too slow under emulation or a sanitizer");
    static float ones[4096];
    for (int i = 0; i < COUNT_OF(ones); i++)
        ones[i] = 1;
    const int64_t shape[] = {3 << 18, COUNT_OF(ones)}, strides[] = {0, 1};
    pumice_view a = {sizeof a, ON_DEVICE(ones), 2, shape, strides}, b = {sizeof b, a.data};
    pumice_view c = {sizeof c, on_device(NULL, 4)};
    OK(pumice_contract(queue, &(pumice_contract_params){sizeof(pumice_contract_params), "ij,->", &a,
                                                        &b, &c, PUMICE_F32}));
    float sum;
    fetch(&sum, c.data, sizeof sum);
    assert_true(sum == 0x3p30F);
}

static void wrong_tensors_are_named(void **state)
{
    const pumice_view good = view_of(on_device(NULL, 16), 2, (const int64_t[]){2, 2});
    pumice_view bad;
    pumice_contract_params params = {sizeof params, "ij,jk", &good, &good, &bad, PUMICE_F32};
#define REFUSED(change, message) \
    bad = good, (change);        \
    FAILS(PUMICE_INVALID_ARGUMENT, message, pumice_contract(queue, &params))
    REFUSED(bad.rank = 33, "`rank` from 0 to 32");
    REFUSED(bad.data = NULL, "`c` is NULL");
    const int64_t negative[] = {2, -2}, flat[] = {0, 1}, far[] = {INT64_MIN, 1};
    REFUSED(bad.shape = negative, "negative size");
    REFUSED(bad.strides = flat, "its elements overlap");
    REFUSED(bad.strides = far, "past 2^53 elements");
    REFUSED(params.type = PUMICE_I32, "`type` is i32");
    REFUSED(params.b = NULL, "`b` is NULL");
    REFUSED(params.equation = NULL, "`equation` is NULL");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(a_batch_of_matrices_can_be_captured),
        DEVICE_TEST(so_can_tensors_that_need_a_copy),
        DEVICE_TEST(with_a_workspace_no_run_need_come_first),
        DEVICE_TEST(transposes_and_a_shared_operand_need_no_copy),
        DEVICE_TEST(an_operands_own_index_is_summed_first),
        DEVICE_TEST(first_sums_of_halves_do_not_overflow),
        DEVICE_TEST(a_sum_may_have_billions_of_terms),
        DEVICE_TEST(wrong_tensors_are_named),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
