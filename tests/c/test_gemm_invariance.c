/* PUMICE_BATCH_INVARIANT: a part of C, computed by itself, has the bits that it has in the whole.
 *
 * The results are in the accumulators' type, since rounding them to halves would hide most changes
 * in the order of a sum. */
#include "base/number.h"
#include "base/random.h"
#include "ops/gemm/gemm.h"
#include "tests/c/support.h"

enum { K = 272, BLOCKS = 3, LONGEST = 1100 };

/* Each line of an 8-bit operand has a factor, or one for each `depth` k. */
static const struct format {
    pumice_type a, b;
    int depth;
    bool is_too_many; /* for a device that is emulated */
} formats[] = {
    {PUMICE_F32, PUMICE_F32},
    {PUMICE_F16, PUMICE_F16},
    {PUMICE_BF16, PUMICE_BF16},
    {PUMICE_F64, PUMICE_F64},
    {PUMICE_BF16, PUMICE_I8},
    {PUMICE_E4M3, PUMICE_E4M3, 128},
    {PUMICE_I8, PUMICE_I8, 0, true},
    {PUMICE_I8, PUMICE_I8, 128, true},
    {PUMICE_E5M2, PUMICE_E4M3, 0, true},
    {PUMICE_E5M2_FNUZ, PUMICE_F16, 128, true},
};

/* `a` and `b` hold lines of K values, and each has its transpose in `turned`. */
struct whole {
    pumice_gemm_params params;
    char *turned_a, *turned_b;
    const float *factors[2];
    int depth;
    char *c; /* on the host */
};

struct part {
    int64_t top, left, m, n;
    bool turns_a, turns_b;
};

static int64_t c_bytes(const pumice_gemm_params *params)
{
    return params->m * params->n * pumice_type_bytes(params->c_type);
}

static void draw_operand(pumice_type type, int64_t lines, const void **straight, char **turned)
{
    static double values[LONGEST * K], transposed[LONGEST * K];
    struct random random = {(uint64_t)lines};
    for (int64_t i = 0; i < lines * K; i++) {
        double value = random_real(&random) * (pumice_type_bytes(type) == 1 ? 127 : 1);
        element_set(values, type, i, value);
        element_set(transposed, type, i % K * lines + i / K, value);
    }
    *straight = on_device(values, lines * K * pumice_type_bytes(type));
    *turned = on_device(transposed, lines * K * pumice_type_bytes(type));
}

static const float *draw_factors(pumice_type type, int64_t lines)
{
    static float factors[LONGEST * BLOCKS];
    struct random random = {(uint64_t)lines + 1};
    for (int64_t i = 0; i < lines * BLOCKS; i++)
        factors[i] = (float)random_real(&random) / 127;
    return is_eight_bit(type) ? on_device(factors, lines * BLOCKS * 4) : NULL;
}

/* The scales of the part's lines. They last until the next call. */
static void set_scales(pumice_gemm_params *params, const struct whole *whole, struct part part)
{
    static pumice_gemm_scale scales[2];
    for (int i = 0; i < 2; i++) {
        if (!whole->factors[i])
            continue;
        scales[i] = (pumice_gemm_scale){sizeof *scales,
                                        whole->factors[i] + (i ? part.left : part.top) * BLOCKS,
                                        1,
                                        whole->depth,
                                        BLOCKS,
                                        1,
                                        .step = i ? 0 : BLOCKS};
        *(i ? &params->b_scale : &params->a_scale) = &scales[i];
    }
}

static struct whole draw_whole(struct format format, int64_t m, int64_t n)
{
    static const double alpha = 0.3;
    struct whole whole = {{sizeof whole.params, m, n, K, format.a,
                           format.a == PUMICE_F64 ? PUMICE_F64 : PUMICE_F32, .transpose_b = true,
                           .alpha = &alpha, .activation = PUMICE_GELU,
                           .flags = PUMICE_BATCH_INVARIANT, .b_type = format.b},
                          .factors = {draw_factors(format.a, m), draw_factors(format.b, n)},
                          .depth = format.depth};
    draw_operand(format.a, m, &whole.params.a, &whole.turned_a);
    draw_operand(format.b, n, &whole.params.b, &whole.turned_b);
    whole.params.c = on_device(NULL, c_bytes(&whole.params));
    return whole;
}

static char *multiply(const pumice_gemm_params *params, int64_t bytes)
{
    char *c = malloc((size_t)MAX(bytes, 1));
    OK(pumice_fill(queue, params->c, (uint64_t)bytes, "\xff", 1));
    OK(pumice_gemm(queue, params));
    fetch(c, params->c, bytes);
    return c;
}

static pumice_gemm_params params_of(const struct whole *whole, struct part part)
{
    pumice_gemm_params params = whole->params;
    int64_t bytes = pumice_type_bytes(params.type), b_bytes = pumice_type_bytes(params.b_type);
    params.transpose_a = part.turns_a, params.transpose_b = !part.turns_b;
    params.lda = part.turns_a ? params.m : K, params.ldb = part.turns_b ? params.n : K;
    params.a = part.turns_a ? whole->turned_a + part.top * bytes
                            : (const char *)params.a + part.top * K * bytes;
    params.b = part.turns_b ? whole->turned_b + part.left * b_bytes
                            : (const char *)params.b + part.left * K * b_bytes;
    params.m = part.m, params.n = part.n;
    set_scales(&params, whole, part);
    return params;
}

static void multiply_whole(struct whole *whole)
{
    pumice_gemm_params params =
        params_of(whole, (struct part){0, 0, whole->params.m, whole->params.n});
    free(whole->c);
    whole->c = multiply(&params, c_bytes(&params));
}

static void expect_part(const struct whole *whole, struct part part, const pumice_gemm_params *call)
{
    int64_t bytes = pumice_type_bytes(call->c_type);
    char *c = multiply(call, part.m * part.n * bytes);
    int64_t differ = 0;
    for (int64_t row = 0; row < part.m; row++)
        differ += memcmp(c + row * part.n * bytes,
                         whole->c + ((part.top + row) * whole->params.n + part.left) * bytes,
                         (size_t)(part.n * bytes)) != 0;
    free(c);
    if (differ)
        fail_msg("%s, %s by %s: %d of %d rows of %d differ",
                 call->kernel ? call->kernel : "the default", type_name(call->type),
                 type_name(call->b_type), (int)differ, (int)part.m, (int)part.n);
}

static void parts_have_the_bits_of_the_whole(void **state)
{
    int64_t m = is_emulated() ? 70 : LONGEST, n = is_emulated() ? 24 : 520;
    const struct part parts[] = {
        {m - 1, 0, 1, n},       {5, 3, 1, n - 3, true, true},
        {0, 7, m, 1},           {9, 0, 7, n, .turns_b = true},
        {1, 1, m / 8, 4, true}, {3, 0, m - 3, n, true, true},
    };
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++) {
        if (format->is_too_many && is_emulated())
            continue;
        struct whole whole = draw_whole(*format, m, n);
        multiply_whole(&whole);
        for (int i = 0; i < COUNT_OF(parts); i++) {
            pumice_gemm_params params = params_of(&whole, parts[i]);
            pumice_plan plan = {.size = sizeof plan};
            OK(pumice_gemm_plan(queue, &params, &plan));
            assert_null(strstr(plan.reason, "parts"));
            expect_part(&whole, parts[i], &params);
        }

        struct part rows = {11, 0, 3, n}; /* as a batch of single rows */
        pumice_gemm_params params = params_of(&whole, rows);
        params.m = 1;
        params.batch = &(pumice_gemm_batch){sizeof *params.batch, rows.m, K, .c_step = n};
        expect_part(&whole, rows, &params);
        free(whole.c);
    }
}

static bool accepts(const pumice_gemm_params *params)
{
    return pumice_gemm_plan(queue, params, &(pumice_plan){sizeof(pumice_plan)}) == PUMICE_OK;
}

/* Selection may take any kernel of an arithmetic for any other. The CPU's differ by extension, but
 * it always takes the same one. */
static void kernels_of_one_arithmetic_agree(void **state)
{
    SKIP_UNLESS(on_gpu() || is_emulated(), "the CPU has one kernel for every shape");
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++) {
        if (format->is_too_many && is_emulated())
            continue;
        struct whole whole = draw_whole(*format, 24, 24);
        whole.params.precision =
            format->a == PUMICE_F32 ? PUMICE_ALLOW_TF32 : PUMICE_FULL_PRECISION;
        const char *arithmetic = "";
        const struct gemm_kernel *kernel;
        for (int i = 0; (kernel = kernel_present(gemm_kernels(), device, i)); i++) {
            whole.params.kernel = kernel->info.name;
            struct part part = {8, 8, 11, 16, i & 1, i & 2};
            pumice_gemm_params all = params_of(&whole, (struct part){0, 0, 24, 24});
            pumice_gemm_params params = params_of(&whole, part);
            if (!accepts(&all) || !accepts(&params))
                continue;
            if (strcmp(kernel->family->arithmetic, arithmetic) != 0) {
                arithmetic = kernel->family->arithmetic;
                multiply_whole(&whole);
                params = params_of(&whole, part);
            }
            expect_part(&whole, part, &params);
        }
        free(whole.c);
    }
}

static void a_group_has_the_same_bits_among_others(void **state)
{
    enum { M = 40, N = 24 };
    struct whole whole = draw_whole((struct format){PUMICE_BF16, PUMICE_BF16}, M, N);
    pumice_gemm_group groups[] = {
        {sizeof *groups, 3, N, K},
        {sizeof *groups, M - 3, N, K, .a_offset = INT64_C(3) * K, .c_offset = INT64_C(3) * N}};
    pumice_gemm_params params = whole.params;
    params.m = params.n = params.k = 0;
    params.groups = groups, params.group_count = 2;
    whole.c = multiply(&params, c_bytes(&whole.params));
    groups[0].a_offset = INT64_C(20) * K, params.group_count = 1;
    expect_part(&whole, (struct part){20, 0, 3, N}, &params);
    free(whole.c);
}

static void a_kernel_that_is_not_invariant_is_refused(void **state)
{
    struct whole whole = draw_whole((struct format){PUMICE_F32, PUMICE_F32}, 1, 8);
    const struct gemm_kernel *kernel;
    for (int i = 0; (kernel = kernel_present(gemm_kernels(), device, i)); i++) {
        whole.params.kernel = kernel->info.name;
        if (!kernel->family->arithmetic)
            FAILS(PUMICE_UNSUPPORTED, "is not batch-invariant", pumice_gemm(queue, &whole.params));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(parts_have_the_bits_of_the_whole),
        DEVICE_TEST(kernels_of_one_arithmetic_agree),
        DEVICE_TEST(a_group_has_the_same_bits_among_others),
        DEVICE_TEST(a_kernel_that_is_not_invariant_is_refused),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
