/* c + a0 * b0 + a1 * b1 for 16-bit factors, which chips do not compute as IEEE 754 would. Nothing
 * here branches, so that loops over lanes are vectorized. */
#pragma once

#include "base/util.h"
#include "tests/emulator/floats.h"

#define F16_MIN 0x1p-14F

/* Any chip but RDNA3. Factors below `least` count as zero, which is how MI200 treats subnormals.
 * How the sum is rounded is not documented. */
static inline float plain_dot2(float a0, float b0, float a1, float b1, float c, float least)
{
    float first = flushed_below(a0, least) * flushed_below(b0, least);
    return flushed(first + flushed_below(a1, least) * flushed_below(b1, least) + flushed(c));
}

/* The greatest power of two that is at most |x|, or 0. */
static inline double leading_bit(double x)
{
    return f64_of(bits_of_f64(x) & bits_of_f64(INFINITY));
}

/* A factor, and the power of two that its exponent field stands for; 0 for a zero. */
struct factor {
    double value, scale;
};

static inline struct factor factor_of(double value, double least_normal)
{
    return (struct factor){value, value == 0 ? 0 : MAX(leading_bit(value), least_normal)};
}

/* A term in whole units, as RDNA3's adder sees it when the accumulator is positive. It negates by
 * inverting the bits and never adds the one, so a negative term, even -0, is one unit too low. */
static inline double whole_units(double units)
{
    return trunc(units) + (copysign(0.5, units) - 0.5);
}

/* RDNA3's dot2, and each step of its WMMA, by a model that was fitted to gfx1151 and gfx1100
 * (github.com/ROCm/rocm-systems/issues/12056). The three terms are cut to a common unit, 24 bits
 * below the larger product's scale and at most 26 below any term. So -1 + 3 * 8 + 8 * 4 comes out
 * as 55.000004. */
static inline float rdna3_dot2(struct factor a0, struct factor b0, struct factor a1,
                               struct factor b1, float accumulator)
{
    double c = flushed(accumulator), first = a0.value * b0.value, second = a1.value * b1.value;
    double largest = MAX(fabs(c), MAX(fabs(first), fabs(second)));
    double unit = MAX(MAX(a0.scale * b0.scale, a1.scale * b1.scale) * 0x1p-24,
                      leading_bit(largest) * 0x1p-26);
    unit = copysign(MAX(unit, DBL_MIN), c);
    double per_unit = 1 / unit, exact = c + first + second;
    double units =
        whole_units(c * per_unit) + whole_units(first * per_unit) + whole_units(second * per_unit);
    return flushed((float)(fabs(exact) <= DBL_MAX ? units * unit : exact)) + 0.0F; /* never -0 */
}
