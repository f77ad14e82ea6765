/* The functions of <pumice/math.h>, which includes this once for each precision.
 *
 * Each reduces its argument to a short interval, evaluates a polynomial there, and carries the
 * leading terms as pairs of numbers, so that only the last rounding counts for much.
 *
 * The bits are the same everywhere because only IEEE's basic operations are used, and because no
 * expression adds to a product: a compiler would fuse that on some targets and not on others. */
// NOLINTBEGIN(bugprone-macro-parentheses): some macros are types

#include "pumice/math/constants.h"

/* Short names, until the end of the file. A program's own macros of those names are put back. */
#pragma push_macro("REAL")
#pragma push_macro("BITS")
#pragma push_macro("PAIR")
#pragma push_macro("FMA")
#undef REAL
#undef BITS
#undef PAIR
#undef FMA
#define FMA(a, b, c) pumice_math_fma((REAL)(a), (REAL)(b), (REAL)(c))

#if PUMICE_MATH_DIGITS == 24
#define REAL float
#define BITS uint32_t
#define PAIR struct pumice_float_pair
#define PUMICE_MATH_PICK(f32, f64) (f32)
#else
#define REAL double
#define BITS uint64_t
#define PAIR struct pumice_double_pair
#define PUMICE_MATH_PICK(f32, f64) (f64)
#endif

#define PUMICE_MATH_FRACTION (PUMICE_MATH_DIGITS - 1) /* bits */
#define PUMICE_MATH_BIAS PUMICE_MATH_PICK(127, 1023)
#define PUMICE_MATH_INFINITY ((REAL)__builtin_inff())
#define PUMICE_MATH_NAN ((REAL)__builtin_nanf(""))
#define PUMICE_MATH_TO_BITS PUMICE_MATH_PICK(pumice_float_bits, pumice_double_bits)
#define PUMICE_MATH_FROM_BITS PUMICE_MATH_PICK(pumice_float_from_bits, pumice_double_from_bits)
#define PUMICE_MATH_TWO_TO(n) \
    PUMICE_MATH_FROM_BITS(((BITS)(n) + PUMICE_MATH_BIAS) << PUMICE_MATH_FRACTION)
#define PUMICE_MATH_POLYNOMIAL(x, ...)                     \
    pumice_math_polynomial(x, (const REAL[]){__VA_ARGS__}, \
                           sizeof(const REAL[]){__VA_ARGS__} / sizeof(REAL))

/* ---- Tools ---- */

PUMICE_OVERLOADED REAL pumice_math_polynomial(REAL x, const REAL *coefficients, int count)
{
    REAL value = coefficients[count - 1];
    PUMICE_UNROLL
    for (int i = count - 2; i >= 0; i--)
        value = FMA(value, x, coefficients[i]);
    return value;
}

/* A NaN stays a NaN. */
PUMICE_OVERLOADED REAL pumice_math_clamp(REAL x, REAL limit)
{
    return x > limit ? limit : x < -limit ? -limit : x;
}

/* The integer nearest to x times `factor`, which must be below 2^22 in f32 and 2^31 in f64. Numbers
 * near `shift` are 1 apart, so adding it rounds, and leaves the integer in the low bits. */
PUMICE_OVERLOADED REAL pumice_math_nearest(REAL x, REAL factor, int *integer)
{
    REAL shift = 3 * PUMICE_MATH_TWO_TO(PUMICE_MATH_FRACTION - 1), sum = FMA(x, factor, shift);
    *integer = (int)(PUMICE_MATH_TO_BITS(sum) - PUMICE_MATH_TO_BITS(shift));
    return sum - shift;
}

PUMICE_OVERLOADED bool pumice_math_is_integer(REAL x)
{
    REAL size = __builtin_elementwise_abs(x), shift = PUMICE_MATH_TWO_TO(PUMICE_MATH_FRACTION);
    return size >= shift || size + shift - shift == size;
}

/* ---- Pairs: high + low, with about twice the digits ---- */

PAIR
{
    REAL high, low;
};

/* a + b exactly, where a is 0 or has the greater exponent. */
PUMICE_OVERLOADED PAIR pumice_math_ordered_sum(REAL a, REAL b)
{
    REAL high = a + b;
    return (PAIR){high, b - (high - a)};
}

/* a + b exactly. */
PUMICE_OVERLOADED PAIR pumice_math_sum(REAL a, REAL b)
{
    REAL high = a + b, b_part = high - a;
    return (PAIR){high, (a - (high - b_part)) + (b - b_part)};
}

/* a b exactly. */
PUMICE_OVERLOADED PAIR pumice_math_product(REAL a, REAL b)
{
    REAL high = a * b;
    return (PAIR){high, FMA(a, b, -high)};
}

PUMICE_OVERLOADED PAIR pumice_math_add(PAIR a, PAIR b)
{
    PAIR sum = pumice_math_sum(a.high, b.high);
    return pumice_math_ordered_sum(sum.high, sum.low + (a.low + b.low));
}

PUMICE_OVERLOADED PAIR pumice_math_multiply(PAIR a, PAIR b)
{
    PAIR product = pumice_math_product(a.high, b.high);
    return (PAIR){product.high, FMA(a.high, b.low, FMA(a.low, b.high, product.low))};
}

/* a / (a + 2), for a above -1/2. Both log and tanh come to this. */
PUMICE_OVERLOADED PAIR pumice_math_over_two_more(PAIR a)
{
    PAIR divisor = pumice_math_sum(a.high, (REAL)2);
    REAL inverse = 1 / divisor.high, high = a.high * inverse;
    REAL rest = FMA(-high, divisor.low + a.low, FMA(-high, divisor.high, a.high) + a.low);
    return (PAIR){high, rest * inverse};
}

/* ---- exp and tanh ---- */

/* Writes exp x as 2^twos (1 + high + low), where `high` is exact and at most about ln 2 / 2. */
PUMICE_OVERLOADED PAIR pumice_math_reduced_expm1(PAIR x, int *twos)
{
    const PAIR ln_2 = {PUMICE_MATH_LN_2};
    REAL n = pumice_math_nearest(x.high, (REAL)1.4426950408889634, twos);
    REAL high = FMA(-n, ln_2.high, x.high), low = FMA(-n, ln_2.low, x.low), r = high + low;
    return (PAIR){high, FMA(r * r, PUMICE_MATH_POLYNOMIAL(r, PUMICE_MATH_EXP), low)};
}

PUMICE_OVERLOADED REAL pumice_math_exp_of_pair(PAIR x)
{
    /* Past the limit every result is 0 or infinite. */
    REAL high = pumice_math_clamp(x.high, (REAL)PUMICE_MATH_PICK(110, 760));
    int twos;
    PAIR rest = pumice_math_reduced_expm1((PAIR){high, high == x.high ? x.low : 0}, &twos);
    PAIR sum = pumice_math_ordered_sum((REAL)1, rest.high);
    /* In two steps, since 2^twos itself may be out of range. */
    return (sum.high + (sum.low + rest.low)) * PUMICE_MATH_TWO_TO(twos / 2) *
           PUMICE_MATH_TWO_TO(twos - twos / 2);
}

PUMICE_OVERLOADED REAL pumice_math_exp(REAL x)
{
    return pumice_math_exp_of_pair((PAIR){x, 0});
}

/* With m = exp 2x - 1, tanh x = m / (m + 2). It rounds to 1 before x reaches 20. */
PUMICE_OVERLOADED REAL pumice_math_tanh(REAL x)
{
    int twos;
    REAL size = pumice_math_clamp(__builtin_elementwise_abs(x), (REAL)20);
    PAIR rest = pumice_math_reduced_expm1((PAIR){2 * size, 0}, &twos);
    REAL scale = PUMICE_MATH_TWO_TO(twos);
    PAIR m = pumice_math_ordered_sum(scale - 1, scale * rest.high);
    PAIR tanh =
        pumice_math_over_two_more(pumice_math_ordered_sum(m.high, FMA(scale, rest.low, m.low)));
    return __builtin_elementwise_copysign(tanh.high + tanh.low, x);
}

/* ---- log and pow ---- */

/* Writes a positive, finite x as 2^twos m, with m between 1 / sqrt 2 and sqrt 2. It gives
 * s = (m - 1) / (m + 1), since ln m = 2 atanh s. */
PUMICE_OVERLOADED PAIR pumice_math_reduce_log(REAL x, REAL *twos)
{
    int boost = x < PUMICE_MATH_TWO_TO(1 - PUMICE_MATH_BIAS) ? PUMICE_MATH_DIGITS : 0;
    BITS least = PUMICE_MATH_TO_BITS((REAL)0.7071067811865476);
    BITS bits =
        PUMICE_MATH_TO_BITS(x * PUMICE_MATH_TWO_TO(boost)) + (PUMICE_MATH_TO_BITS(1) - least);
    *twos = (REAL)((int)(bits >> PUMICE_MATH_FRACTION) - PUMICE_MATH_BIAS - boost);
    REAL m = PUMICE_MATH_FROM_BITS(bits % ((BITS)1 << PUMICE_MATH_FRACTION) + least);
    return pumice_math_over_two_more((PAIR){m - 1, 0});
}

PUMICE_OVERLOADED REAL pumice_math_log(REAL x)
{
    const PAIR ln_2 = {PUMICE_MATH_LN_2}, two_thirds = {PUMICE_MATH_TWO_THIRDS};
    REAL twos;
    PAIR s = pumice_math_reduce_log(x, &twos);
    REAL square = s.high * s.high;
    REAL series = FMA(square, PUMICE_MATH_POLYNOMIAL(square, PUMICE_MATH_ATANH), two_thirds.high);
    PAIR sum = pumice_math_ordered_sum(twos * ln_2.high, 2 * s.high);
    REAL low = FMA(s.high * square, series, FMA(twos, ln_2.low, FMA(2, s.low, sum.low)));
    if (x > 0 && x < PUMICE_MATH_INFINITY)
        return sum.high + low;
    return x == 0 ? -PUMICE_MATH_INFINITY : x < 0 ? PUMICE_MATH_NAN : x;
}

/* The same series, all in pairs: pow magnifies its error by up to the log of the largest number. */
PUMICE_OVERLOADED PAIR pumice_math_log_as_pair(REAL x)
{
    const PAIR ln_2 = {PUMICE_MATH_LN_2}, two_thirds = {PUMICE_MATH_TWO_THIRDS};
    REAL twos;
    PAIR s = pumice_math_reduce_log(x, &twos), square = pumice_math_multiply(s, s);
    PAIR series = {PUMICE_MATH_POLYNOMIAL(square.high, PUMICE_MATH_ATANH), 0};
    series = pumice_math_add(two_thirds, pumice_math_multiply(square, series));
    series = pumice_math_add((PAIR){2, 0}, pumice_math_multiply(square, series));
    return pumice_math_add((PAIR){twos * ln_2.high, twos * ln_2.low},
                           pumice_math_multiply(s, series));
}

PUMICE_OVERLOADED REAL pumice_math_pow(REAL x, REAL y)
{
    if (x == 1 || y == 0)
        return 1;
    REAL size = __builtin_elementwise_abs(x), power;
    bool is_integer = pumice_math_is_integer(y);
    if (__builtin_isnan(x) || __builtin_isnan(y))
        return PUMICE_MATH_NAN;
    if (size == 0 || size == PUMICE_MATH_INFINITY) {
        power = (size == 0) == (y < 0) ? PUMICE_MATH_INFINITY : 0;
    } else if (x < 0 && !is_integer) {
        return PUMICE_MATH_NAN;
    } else {
        /* Past the limit, even the neighbours of 1 give 0 or infinity. */
        PAIR exponent = {pumice_math_clamp(y, PUMICE_MATH_TWO_TO(PUMICE_MATH_DIGITS + 12)), 0};
        power =
            pumice_math_exp_of_pair(pumice_math_multiply(exponent, pumice_math_log_as_pair(size)));
    }
    bool is_odd = is_integer && !pumice_math_is_integer(y / 2);
    return is_odd ? __builtin_elementwise_copysign(power, x) : power;
}

/* ---- sin and cos ----
 *
 * Both reductions write a positive x as quarters pi / 2 + r, where r is at most about pi / 4. */

/* Cody and Waite's, with pi / 2 in three parts. */
PUMICE_OVERLOADED PAIR pumice_math_reduce_angle(REAL x, int *quarters)
{
    const REAL half_pi[] = {PUMICE_MATH_HALF_PI};
    REAL n = pumice_math_nearest(x, (REAL)0.6366197723675814, quarters);
    PAIR second = pumice_math_product(-n, half_pi[1]);
    PAIR r = pumice_math_sum(FMA(-n, half_pi[0], x), second.high);
    return pumice_math_ordered_sum(r.high, FMA(-n, half_pi[2], r.low + second.low));
}

/* Payne and Hanek's. It multiplies x's integer mantissa by just those 192 bits of 2 / pi that
 * matter: the earlier ones give whole turns, and the later ones too little. */
PUMICE_OVERLOADED PAIR pumice_math_reduce_huge_angle(REAL x, int *quarters)
{
    static const uint64_t two_over_pi[] = {PUMICE_MATH_TWO_OVER_PI};
    const REAL half_pi[] = {PUMICE_MATH_HALF_PI};
    BITS bits = PUMICE_MATH_TO_BITS(x), one = (BITS)1 << PUMICE_MATH_FRACTION;
    uint64_t mantissa = bits % one + one, window[3];
    unsigned first = (unsigned)(bits / one) + 62 - PUMICE_MATH_BIAS - PUMICE_MATH_FRACTION;
    const uint64_t *words = two_over_pi + first / 64;
    PUMICE_UNROLL
    for (int i = 0; i < 3; i++)
        window[i] = words[i] << first % 64 | words[i + 1] >> 1 >> (63 - first % 64);

    /* The angle in turns, as a fraction of 128 bits. */
    __uint128_t turns = ((__uint128_t)(mantissa * window[0]) << 64) +
                        (__uint128_t)mantissa * window[1] +
                        ((__uint128_t)mantissa * window[2] >> 64);
    *quarters = (int)(turns >> 126) + (int)(turns >> 125 & 1);

    /* What is left is a signed fraction of a quarter. Each 16 bits of it convert exactly. */
    __uint128_t left = turns << 2;
    REAL unit = (REAL)0x1p-16;
    PAIR fraction = {(REAL)(int16_t)(left >> 112) * unit, 0};
    PUMICE_NO_UNROLL
    for (int i = 1; i < 8; i++) {
        left <<= 16;
        unit *= (REAL)0x1p-16;
        fraction = pumice_math_add(fraction, (PAIR){(REAL)(uint16_t)(left >> 112) * unit, 0});
    }
    PAIR r = pumice_math_multiply(fraction, (PAIR){half_pi[0], half_pi[1]});
    return pumice_math_ordered_sum(r.high, r.low);
}

/* sin(|x| + ahead pi / 2) */
PUMICE_OVERLOADED REAL pumice_math_sine_ahead(REAL x, unsigned ahead)
{
    REAL size = __builtin_elementwise_abs(x), value;
    int quarters;
    PAIR r;
    if (__builtin_expect(size < PUMICE_MATH_PICK(0x1p15F, 0x1p30), true))
        r = pumice_math_reduce_angle(size, &quarters);
    else if (size < PUMICE_MATH_INFINITY)
        r = pumice_math_reduce_huge_angle(size, &quarters);
    else
        return PUMICE_MATH_NAN;

    unsigned quadrant = (unsigned)quarters + ahead;
    PAIR square = pumice_math_product(r.high, r.high);
    PAIR cosine = pumice_math_ordered_sum((REAL)1, square.high / -2); /* its first two terms */
    if (quadrant & 1) {
        REAL low = FMA(-r.high, r.low, FMA(square.low, -0.5, cosine.low));
        value = cosine.high + FMA(square.high * square.high,
                                  PUMICE_MATH_POLYNOMIAL(square.high, PUMICE_MATH_COS), low);
    } else {
        REAL cube = FMA(r.high, square.high, r.high * square.low);
        value = r.high + FMA(cube, PUMICE_MATH_POLYNOMIAL(square.high, PUMICE_MATH_SIN),
                             r.low * cosine.high);
    }
    return quadrant & 2 ? -value : value;
}

PUMICE_OVERLOADED REAL pumice_math_sin(REAL x)
{
    REAL value = pumice_math_sine_ahead(x, 0);
    return __builtin_signbit(x) ? -value : value;
}

PUMICE_OVERLOADED REAL pumice_math_cos(REAL x)
{
    return pumice_math_sine_ahead(x, 1);
}

/* ---- erf ---- */

PUMICE_OVERLOADED REAL pumice_math_erf(REAL x)
{
    REAL size = pumice_math_clamp(__builtin_elementwise_abs(x), PUMICE_MATH_ERF_IS_ONE), value;
    PAIR square = pumice_math_product(size, size);
    if (size < (REAL)0.75) {
        /* The scale keeps a subnormal's product from underflowing. */
        REAL scale = PUMICE_MATH_PICK(0x1p64F, 0x1p128), scaled = size * scale;
        value = FMA(scaled, PUMICE_MATH_POLYNOMIAL(square.high, PUMICE_MATH_ERF), scaled) / scale;
    } else {
        int twos;
        PAIR log =
            pumice_math_sum(PUMICE_MATH_POLYNOMIAL(size - 1, PUMICE_MATH_ERFC), -square.high);
        PAIR rest = pumice_math_reduced_expm1((PAIR){log.high, log.low - square.low}, &twos);
        REAL scale = PUMICE_MATH_TWO_TO(twos);
        PAIR whole = pumice_math_ordered_sum((REAL)1, -scale);
        PAIR sum = pumice_math_ordered_sum(whole.high, -scale * rest.high);
        value = sum.high + FMA(-scale, rest.low, sum.low + whole.low);
    }
    return __builtin_elementwise_copysign(value, x);
}

#pragma pop_macro("REAL")
#pragma pop_macro("BITS")
#pragma pop_macro("PAIR")
#pragma pop_macro("FMA")
#undef PUMICE_MATH_DIGITS
#undef PUMICE_MATH_PICK
// NOLINTEND(bugprone-macro-parentheses)
