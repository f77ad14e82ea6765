/* <pumice/math.h> against the C library's long double functions. */
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "base/random.h"
#include "runtime/device.h"
#include "tests/c/support.h"
#include "tests/kernels/math.h"

enum { BLOCK = 256 };

static const char *const names[FUNCTIONS] = {"exp", "log", "pow", "sin", "cos", "tanh", "erf"};

struct format {
    const char *name;
    int digits, least_exponent, most_exponent; /* of subnormal and of finite numbers */
};

static const struct format f32 = {"f32", FLT_MANT_DIG, -149, 127},
                           f64 = {"f64", DBL_MANT_DIG, -1074, 1023};

static double rounded(const struct format *format, long double value)
{
    return format == &f32 ? (float)value : (double)value;
}

static long double reference(enum function function, long double x, long double y)
{
    static long double (*const unary[])(long double) = {[EXP] = expl, [LOG] = logl,   [SIN] = sinl,
                                                        [COS] = cosl, [TANH] = tanhl, [ERF] = erfl};
    return function == POW ? powl(x, y) : unary[function](x);
}

/* ---- Arguments ---- */

/* Each is tried with both signs, and for pow against every other. */
static const double specials[] = {
    0, INFINITY, NAN, 1, 2, 3, 0.5, 0.75, 2.5, 20, DBL_TRUE_MIN, DBL_MIN, DBL_MAX, FLT_TRUE_MIN,
    FLT_MIN, FLT_MAX, 1 + DBL_EPSILON, 1 - DBL_EPSILON / 2, 1 + FLT_EPSILON, 1 - FLT_EPSILON / 2,
    /* the largest odd numbers, and those where the reduction of angles changes */
    0x1p24 - 1, 0x1p53 - 1, 0x1p15, 0x1p30,
    /* where exp overflows, and underflows to nothing */
    0x1.62e42ep6, 0x1.62e43p6, 0x1.9fe368p6, 0x1.62e42fefa39efp9, 0x1.62e42fefa39fp9,
    0x1.74910d52d3051p9,
    /* the float and the double that lie nearest to a multiple of pi / 2 */
    16367173 * 0x1p72, 6381956970095103 * 0x1p797};

enum { SIGNED_SPECIALS = 2 * COUNT_OF(specials) };

static double special(int number)
{
    return number % 2 ? -specials[number / 2] : specials[number / 2];
}

static double between(struct random *random, double least, double most)
{
    return least + (most - least) * ldexp((double)(random_bits(random) >> 11), -53);
}

/* Every binade is as likely as any other. */
static double any_size(struct random *random, int least_exponent, int most_exponent)
{
    return ldexp(between(random, 1, 2), (int)random_between(random, least_exponent, most_exponent));
}

static struct sample draw(enum function function, const struct format *format,
                          struct random *random)
{
    double sign = random_one_in(random, 2) ? -1 : 1, x;
    double least_log = (format->least_exponent - 2) * M_LN2;
    switch (random_between(random, 0, 4)) {
    case 0: x = any_size(random, format->least_exponent, format->most_exponent); break;
    case 1: x = any_size(random, -format->digits, format->digits); break;
    case 2: x = between(random, 0, 2); break;
    case 3: x = between(random, 0, function == EXP ? -least_log : 7); break;
    default: /* where the result cancels */
        x = function == SIN || function == COS ? floor(any_size(random, 0, 34)) * M_PI_2
                                               : 1 + sign * any_size(random, -format->digits, -2);
    }
    x = rounded(format, x);
    if (function != POW)
        return (struct sample){function == LOG ? x : sign * x};
    double y = between(random, least_log, -least_log) / log(x); /* results of every size */
    if (random_one_in(random, 4))
        return (struct sample){-x, rounded(format, round(y))};
    return (struct sample){x, rounded(format, y)};
}

static void fill(struct sample *samples, int count, enum function function,
                 const struct format *format)
{
    struct random random = {(uint64_t)function + 1};
    int fixed = SIGNED_SPECIALS * (function == POW ? SIGNED_SPECIALS : 1);
    for (int i = 0; i < count; i++)
        samples[i] = i < fixed ? (struct sample){rounded(format, special(i % SIGNED_SPECIALS)),
                                                 rounded(format, special(i / SIGNED_SPECIALS))}
                               : draw(function, format, &random);
}

/* ---- Running ---- */

static const pumice_kernel *load(pumice_device *on, pumice_module **module)
{
    const pumice_kernel *kernel;
    OK(pumice_module_load_file(on, beside_program("math.pmk"), module));
    OK(pumice_module_kernel(*module, "evaluate", &kernel));
    return kernel;
}

static void evaluate(pumice_queue *on, const pumice_kernel *kernel, enum function function,
                     struct sample *samples, int count)
{
    uint64_t bytes = (uint64_t)count * sizeof *samples;
    math_args args = {.function = (int32_t)function};
    OK(pumice_queue_alloc(on, bytes, (void **)&args.samples));
    OK(pumice_copy(on, args.samples, samples, bytes));
    OK(pumice_launch(on, kernel, (uint64_t)count / BLOCK, &args, sizeof args));
    OK(pumice_copy(on, samples, args.samples, bytes));
    OK(pumice_queue_free(on, args.samples));
}

static bool is_real_gpu(void)
{
    return on_gpu() && !is_emulated();
}

static struct sample *allocate_samples(int *count)
{
    *count = is_real_gpu() ? 1 << 18 : on_gpu() || UNDER_QEMU || SLOWDOWN > 1 ? 1 << 13 : 1 << 15;
    struct sample *samples = malloc(2 * (size_t)*count * sizeof *samples);
    assert_non_null(samples);
    return samples;
}

static double result(const struct sample *sample, const struct format *format)
{
    return format == &f32 ? sample->f32 : sample->f64;
}

static bool is_same(double a, double b)
{
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

/* A result that the format can hold, such as pow(3, 2), must be exact. */
static double error_in_ulps(double found, long double expected, const struct format *format)
{
    double nearest = rounded(format, expected);
    if (!isfinite(nearest) || nearest == expected || !isfinite(found) ||
        !signbit(found) != !signbit(expected))
        return is_same(found, nearest) ? 0 : INFINITY;
    int last_digit = MAX(ilogbl(expected) + 1 - format->digits, format->least_exponent);
    return (double)ldexpl(fabsl(found - expected), -last_digit);
}

/* ---- The tests ---- */

static void every_error_is_under_one_ulp(void **state)
{
    SKIP_UNLESS(device->code, "PUMICE_TARGETS lacks this device");
    int count;
    pumice_module *module;
    const pumice_kernel *kernel = load(device, &module);
    struct sample *samples = allocate_samples(&count);
    for (int i = 0; i < 2 * FUNCTIONS; i++) {
        enum function function = (enum function)(i / 2);
        const struct format *format = i % 2 ? &f64 : &f32;
        fill(samples, count, function, format);
        evaluate(queue, kernel, function, samples, count);
        double worst = 0;
        for (const struct sample *s = samples; s < samples + count; s++) {
            long double expected = reference(function, s->x, s->y);
            worst = fmax(worst, error_in_ulps(result(s, format), expected, format));
            if (worst >= 1)
                fail_msg("%s(%a, %a) in %s is %a, not %La", names[function], s->x, s->y,
                         format->name, result(s, format), expected);
        }
        print_message("%s in %s: at most %.3f ulp\n", names[function], format->name, worst);
    }
    free(samples);
    OK(pumice_module_unload(module));
}

static void a_gpu_gives_the_cpus_bits(void **state)
{
    pumice_device *cpu;
    OK(pumice_device_open("cpu", &cpu));
    SKIP_UNLESS(on_gpu() && device->code && cpu->code, "it needs code for a GPU and for the CPU");
    int count;
    pumice_queue *on_cpu;
    pumice_module *module, *cpu_module;
    const pumice_kernel *kernel = load(device, &module), *cpu_kernel = load(cpu, &cpu_module);
    struct sample *found = allocate_samples(&count), *expected = found + count;
    OK(pumice_queue_create(cpu, NULL, &on_cpu));
    for (int i = 0; i < 2 * FUNCTIONS; i++) {
        enum function function = (enum function)(i / 2);
        const struct format *format = i % 2 ? &f64 : &f32;
        fill(found, count, function, format);
        memcpy(expected, found, (size_t)count * sizeof *found);
        evaluate(queue, kernel, function, found, count);
        evaluate(on_cpu, cpu_kernel, function, expected, count);
        for (int at = 0; at < count; at++)
            if (!is_same(result(&found[at], format), result(&expected[at], format)))
                fail_msg("%s(%a, %a) in %s is %a, and %a on the CPU", names[function], found[at].x,
                         found[at].y, format->name, result(&found[at], format),
                         result(&expected[at], format));
    }
    free(found);
    OK(pumice_queue_destroy(on_cpu));
    OK(pumice_module_unload(cpu_module));
    OK(pumice_module_unload(module));
}

static void every_float_is_within_one_ulp_of_the_double_function(void **state)
{
    SKIP_UNLESS(is_real_gpu() && device->code, "2^32 arguments need a real GPU");
    pumice_module *module;
    const pumice_kernel *kernel = load(device, &module);
    for (int function = 0; function < FUNCTIONS; function++) {
        if (function == POW)
            continue;
        uint32_t worst = 0;
        math_args args = {NULL, function, on_device(&worst, sizeof worst)};
        OK(pumice_launch(queue, kernel, (UINT64_C(1) << 32) / BLOCK, &args, sizeof args));
        fetch(&worst, args.worst, sizeof worst);
        print_message("%s of every float: at most %.3f ulp\n", names[function], worst / 1e3);
        assert_in_range(worst, 499, 999);
    }
    OK(pumice_module_unload(module));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(every_error_is_under_one_ulp),
        DEVICE_TEST(a_gpu_gives_the_cpus_bits),
        DEVICE_TEST(every_float_is_within_one_ulp_of_the_double_function),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
