/* GEMM with operands of 8 bits: what is refused, and the codes and sums at the ends of the ranges.
 */
#include <math.h>

#include "base/number.h"
#include "tests/c/support.h"

/* B is K-major, as weights are kept. C starts as NaN. */
static pumice_gemm_params product_of(pumice_type a_type, const void *a, pumice_type b_type,
                                     const void *b, int64_t m, int64_t n, int64_t k)
{
    return (pumice_gemm_params){sizeof(pumice_gemm_params),
                                m,
                                n,
                                k,
                                a_type,
                                .transpose_b = true,
                                .a = on_device(a, m * k * pumice_type_bytes(a_type)),
                                .b = on_device(b, n * k * pumice_type_bytes(b_type)),
                                .c = on_device(NULL, m * n * 4),
                                .b_type = b_type};
}

static bool accepts(const pumice_gemm_params *params)
{
    return pumice_gemm_plan(queue, params, &(pumice_plan){sizeof(pumice_plan)}) == PUMICE_OK;
}

/* Forces the next kernel that accepts the product, from `*index` on. False past the last. */
static bool force_next(pumice_gemm_params *params, int *index)
{
    while ((params->kernel = pumice_gemm_kernel(device, (*index)++)))
        if (accepts(params))
            return true;
    return false;
}

static void multiply(const pumice_gemm_params *params, void *c)
{
    int64_t bytes = params->m * params->n * 4;
    OK(pumice_fill(queue, params->c, (uint64_t)bytes, "\x55", 1));
    OK(pumice_gemm(queue, params));
    fetch(c, params->c, bytes);
}

/* ---- Refusals ---- */

#define REFUSED(part, change)                                         \
    do {                                                              \
        pumice_gemm_params p = good;                                  \
        pumice_gemm_scale scale = good_scale;                         \
        p.a_scale = good.a_scale ? &scale : NULL;                     \
        (change);                                                     \
        FAILS(PUMICE_INVALID_ARGUMENT, part, pumice_gemm(queue, &p)); \
    } while (0)

static void types_that_do_not_go_together_are_refused(void **state)
{
    const pumice_gemm_params good = product_of(PUMICE_I8, NULL, PUMICE_I8, NULL, 4, 4, 16);
    const pumice_gemm_scale good_scale = {sizeof good_scale, good.c};
    OK(pumice_gemm(queue, &good));
    REFUSED("A is i8 and B is e4m3", p.b_type = PUMICE_E4M3);
    REFUSED("A is f32 and B is i8", p.type = PUMICE_F32);
    REFUSED("A is f16 and B is bf16", (p.type = PUMICE_F16, p.b_type = PUMICE_BF16));
    REFUSED("A is u8 and B is i8", p.type = PUMICE_U8);
    REFUSED("`c_type` is i8", p.c_type = PUMICE_I8);
    REFUSED("`c_type` is f64", p.c_type = PUMICE_F64);
    REFUSED("`c_type` is bf16", (p.type = PUMICE_F16, p.c_type = PUMICE_BF16));
    REFUSED("two operands of i8", (p.type = p.b_type = PUMICE_E5M2, p.c_type = PUMICE_I32));
    REFUSED("no scales", (p.c_type = PUMICE_I32, p.b_scale = &scale));
    REFUSED("must be 32-bit integers", p.beta = 0.5);
    REFUSED("must be 32-bit integers", p.beta = NAN);
    REFUSED("must be 32-bit integers", p.alpha = &(double){0x1p31});
    REFUSED("GELU", p.activation = PUMICE_GELU);
    REFUSED("`scalar_type` is f32", p.scalar_type = PUMICE_F32);
    REFUSED("could wrap", (p.c_type = PUMICE_F32, p.k = 1 << 17));
}

static void wrong_scales_are_refused(void **state)
{
    pumice_gemm_params good = product_of(PUMICE_E4M3, NULL, PUMICE_E5M2, NULL, 4, 4, 16);
    const pumice_gemm_scale good_scale = {sizeof good_scale, on_device(NULL, 64), .lines = 1};
    const pumice_gemm_group group = {sizeof group, 4, 4, 16};
    pumice_gemm_batch batch = {sizeof batch, 1, .ends = ON_DEVICE((int32_t[]){4})};
    good.a_scale = &good_scale;
    OK(pumice_gemm(queue, &good));
    REFUSED("pumice_gemm_scale", scale.size = 0);
    REFUSED("`a_scale`: its operand is f16", p.type = PUMICE_F16);
    REFUSED("`a_scale`: `data` is NULL", scale.data = NULL);
    REFUSED("`a_scale`: `data` is NULL", (scale.data = NULL, p.layout = PUMICE_COLUMN_MAJOR));
    REFUSED("`b_scale`: `data` is NULL", (scale.data = NULL, p.a_scale = NULL, p.b_scale = &scale));
    REFUSED("not aligned", scale.data = (const float *)((const char *)scale.data + 2));
    REFUSED("`lines` and `depth` are 64 and 0", scale.lines = 64);
    REFUSED("`lines` and `depth` are 1 and 32", scale.depth = 32);
    REFUSED("its strides and its step", scale.line_stride = -1);
    REFUSED("its strides and its step", scale.step = INT64_C(1) << 31);
    REFUSED("`groups` take no scales", (p.m = p.n = p.k = 0, p.groups = &group, p.group_count = 1));
    REFUSED("blocks of 128 along", (scale.lines = 128, p.batch = &batch));
    batch.ragged = PUMICE_RAGGED_K;
    REFUSED("blocks of 128 along", (scale.depth = 128, p.batch = &batch));
}

/* ---- int8 ---- */

/* Line i of each operand is all the ith extreme, but for a 1 that makes most sums odd. Pairs of
 * such products pass int16, and the sums pass the integers that f32 holds. */
static void expect_extremes(int64_t m, int64_t k, bool on_every_kernel)
{
    enum { N = 8 };
    static const int8_t extremes[] = {-128, 127, -127, -1};
    int8_t *lines = malloc((size_t)(N * k));
    for (int64_t i = 0; i < N * k; i++)
        lines[i] = (int8_t)(i % k == k / 2 ? 1 : extremes[i / k % 4]);
    pumice_gemm_params params = product_of(PUMICE_I8, lines, PUMICE_I8, lines, m, N, k);
    free(lines);
    int runs = 0;
    for (int index = 0; on_every_kernel ? force_next(&params, &index) : !runs; runs++) {
        uint32_t c[N * N];
        multiply(&params, c);
        for (int64_t i = 0; i < m * N; i++)
            if (c[i] != (uint32_t)((k - 1) * extremes[i / N % 4] * extremes[i % 4] + 1))
                fail_msg("%s, k = %d: C[%d] is %d", params.kernel ? params.kernel : "the default",
                         (int)k, (int)i, (int32_t)c[i]);
    }
    assert_true(runs > 0);
}

static void extremes_of_int8_are_summed_exactly(void **state)
{
    expect_extremes(8, 1088, true);
    expect_extremes(1, 1088, !is_emulated());
}

static void sums_of_int8_wrap_as_int32_does(void **state)
{
    SKIP_UNLESS(!is_emulated(), "too slow to emulate");
    expect_extremes(8, 140000, true);
    expect_extremes(1, 140000, true);
}

/* ---- Every code ---- */

enum { CODES = 256, DEPTH = 32, MOST_ONES = 8 };

/* Line i of one operand has code i among zeros, and the other operand is all ones. So each result
 * is a code's value, and a NaN or an infinity must stay in its own line of C. */
static void expect_codes(pumice_type type, pumice_type other, bool in_a, int ones, bool is_turned)
{
    uint8_t codes[CODES * DEPTH] = {0};
    uint16_t all_ones[MOST_ONES * DEPTH];
    for (int code = 0; code < CODES; code++)
        codes[is_turned ? code % DEPTH * CODES + code : code * DEPTH + code % DEPTH] =
            (uint8_t)code;
    for (int i = 0; i < ones * DEPTH; i++)
        element_set(all_ones, other, i, 1);
    pumice_gemm_params params = in_a ? product_of(type, codes, other, all_ones, CODES, ones, DEPTH)
                                     : product_of(other, all_ones, type, codes, ones, CODES, DEPTH);
    params.transpose_a = in_a && is_turned, params.transpose_b = in_a || !is_turned;
    params.c_type = PUMICE_F32;
    params.precision = PUMICE_KEEP_SUBNORMALS;
    int runs = 0;
    for (int index = 0; force_next(&params, &index); runs++) {
        float c[CODES * MOST_ONES];
        multiply(&params, c);
        for (int i = 0; i < CODES * ones; i++) {
            uint8_t code = (uint8_t)(in_a ? i / ones : i % CODES);
            double expected = element_get(&code, type, 0);
            if (isnan(expected) ? !isnan(c[i]) : c[i] != expected)
                fail_msg("%s, %s by %s: code %#x gives %g, and is %g", params.kernel,
                         type_name(params.type), type_name(params.b_type), code, c[i], expected);
        }
    }
    assert_true(runs > 0);
}

static void every_code_comes_through_a_product(void **state)
{
    FOR_EACH_TYPE (type) {
        if (!is_eight_bit(type))
            continue;
        expect_codes(type, type, false, MOST_ONES, false);
        expect_codes(type, PUMICE_BF16, false, 1, false);
        if (is_emulated()) /* the rest takes long there, and has much the same code */
            continue;
        expect_codes(type, is_fp8(type) ? PUMICE_E4M3 : type, true, MOST_ONES, false);
        expect_codes(type, PUMICE_F16, false, MOST_ONES, false);
        expect_codes(type, PUMICE_F16, false, 1, true);
        expect_codes(type, PUMICE_BF16, true, MOST_ONES, true);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(types_that_do_not_go_together_are_refused),
        DEVICE_TEST(wrong_scales_are_refused),
        DEVICE_TEST(extremes_of_int8_are_summed_exactly),
        DEVICE_TEST(sums_of_int8_wrap_as_int32_does),
        DEVICE_TEST(every_code_comes_through_a_product),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
