/* a b + c with one rounding, for <pumice/math.h>. */
#ifndef PUMICE_MATH_FMA_H
#define PUMICE_MATH_FMA_H

#define PUMICE_OVERLOADED PUMICE_INLINE __attribute__((overloadable))

#if !defined(__x86_64__) || defined(__FMA__)

PUMICE_OVERLOADED float pumice_math_fma(float a, float b, float c)
{
    return __builtin_fmaf(a, b, c);
}

PUMICE_OVERLOADED double pumice_math_fma(double a, double b, double c)
{
    return __builtin_fma(a, b, c);
}

#else

/* A bundle runs on any x86-64, and the oldest have no such instruction. Rounding twice does no harm
 * if the first rounding is to odd (Boldo and Melquiond, 2008), which gives the instruction's bits
 * as long as nothing overflows or underflows. These are too long to inline everywhere. */
#define PUMICE_MATH_CALLED static __attribute__((noinline, unused, overloadable))

/* What rounding a + b to `sum` lost. */
PUMICE_INLINE double pumice_math_sum_error(double a, double b, double sum)
{
    double b_part = sum - a;
    return (a - (sum - b_part)) + (b - b_part);
}

/* a + b if that is exact, or else its neighbour whose last bit is 1. */
PUMICE_INLINE double pumice_math_sum_to_odd(double a, double b)
{
    double sum = a + b, error = pumice_math_sum_error(a, b, sum);
    if (!__builtin_islessgreater(error, 0))
        return sum;
    uint64_t towards_zero = pumice_double_bits(sum) - ((error < 0) != (sum < 0));
    return pumice_double_from_bits(towards_zero | 1);
}

/* The value's first 26 bits, rounded, so that the rest fits 26 bits too. */
PUMICE_INLINE double pumice_math_upper_half(double value)
{
    double spread = value * (0x1p27 + 1);
    return spread - (spread - value);
}

PUMICE_MATH_CALLED float pumice_math_fma(float a, float b, float c)
{
    return (float)pumice_math_sum_to_odd((double)a * b, c);
}

PUMICE_MATH_CALLED double pumice_math_fma(double a, double b, double c)
{
    double a_high = pumice_math_upper_half(a), a_low = a - a_high;
    double b_high = pumice_math_upper_half(b), b_low = b - b_high;
    double product = a * b, sum = product + c;
    double lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
    return sum + pumice_math_sum_to_odd(pumice_math_sum_error(product, c, sum), lost);
}

#endif
#endif
