/* <pumice/math.h>, for tests/c/test_math.c. It is one kernel, since every target compiles it. */
#include <pumice/math.h>

#include "math.h"

PUMICE_INLINE void evaluate_sample(enum function function, struct sample *sample)
{
    double x = sample->x, y = sample->y, f64 = 0;
    float f32 = 0;
    switch (function) {
    case EXP:       f32 = pumice_expf((float)x), f64 = pumice_exp(x); break;
    case LOG:       f32 = pumice_logf((float)x), f64 = pumice_log(x); break;
    case POW:       f32 = pumice_powf((float)x, (float)y), f64 = pumice_pow(x, y); break;
    case SIN:       f32 = pumice_sinf((float)x), f64 = pumice_sin(x); break;
    case COS:       f32 = pumice_cosf((float)x), f64 = pumice_cos(x); break;
    case TANH:      f32 = pumice_tanhf((float)x), f64 = pumice_tanh(x); break;
    case ERF:       f32 = pumice_erff((float)x), f64 = pumice_erf(x); break;
    case FUNCTIONS: break;
    }
    sample->f32 = f32;
    sample->f64 = f64;
}

PUMICE_INLINE uint32_t thousandths_of_an_ulp(double found, double expected)
{
    if (__builtin_isnan(found) && __builtin_isnan(expected))
        return 0;
    if (__builtin_isinf(found) && found == (float)expected)
        return 0;
    double binade = pumice_double_from_bits(pumice_double_bits(expected) & UINT64_C(0x7ff) << 52);
    double ulps =
        __builtin_fabs(found - expected) / (binade < 0x1p-126 ? 0x1p-126 : binade) * 0x1p23;
    return ulps < 1e6 ? (uint32_t)(1000 * ulps) : UINT32_MAX;
}

PUMICE_KERNEL(evaluate, math_args, args)
{
    int64_t i = pumice_global_thread();
    struct sample sample = {pumice_float_from_bits((uint32_t)i)};
    if (args->samples)
        sample = args->samples[i];
    evaluate_sample((enum function)args->function, &sample);
    if (args->samples) {
        args->samples[i] = sample;
        return;
    }
    uint32_t error = thousandths_of_an_ulp(sample.f32, sample.f64);
    if (error > *args->worst)
        __atomic_fetch_max(args->worst, error, __ATOMIC_RELAXED);
}
