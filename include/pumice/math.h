/* Elementary functions for kernels, in f32 (the names that end in f) and f64.
 *
 * Each is less than 1 ulp from the true value, for every argument, and gives the same bits on every
 * target, but for a NaN's sign and payload. Zeros, infinities and NaNs give what C's Annex F says,
 * and subnormals count in full, as arguments and as results. No errno or flag is meaningful. */
#ifndef PUMICE_MATH_H
#define PUMICE_MATH_H

#include "pumice/kernel.h"

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__
#error "<pumice/math.h> needs IEEE arithmetic: compile without -ffast-math"
#endif

#include "pumice/math/fma.h"

#define PUMICE_MATH_DIGITS 24
#include "pumice/math/functions.h"
#define PUMICE_MATH_DIGITS 53
#include "pumice/math/functions.h"

// clang-format off
/* As C's functions of these names, in f32. */
PUMICE_INLINE float pumice_expf(float x)          { return pumice_math_exp(x); }
PUMICE_INLINE float pumice_logf(float x)          { return pumice_math_log(x); }
PUMICE_INLINE float pumice_powf(float x, float y) { return pumice_math_pow(x, y); }
PUMICE_INLINE float pumice_sinf(float x)          { return pumice_math_sin(x); }
PUMICE_INLINE float pumice_cosf(float x)          { return pumice_math_cos(x); }
PUMICE_INLINE float pumice_tanhf(float x)         { return pumice_math_tanh(x); }
PUMICE_INLINE float pumice_erff(float x)          { return pumice_math_erf(x); }

/* The same in f64. */
PUMICE_INLINE double pumice_exp(double x)           { return pumice_math_exp(x); }
PUMICE_INLINE double pumice_log(double x)           { return pumice_math_log(x); }
PUMICE_INLINE double pumice_pow(double x, double y) { return pumice_math_pow(x, y); }
PUMICE_INLINE double pumice_sin(double x)           { return pumice_math_sin(x); }
PUMICE_INLINE double pumice_cos(double x)           { return pumice_math_cos(x); }
PUMICE_INLINE double pumice_tanh(double x)          { return pumice_math_tanh(x); }
PUMICE_INLINE double pumice_erf(double x)           { return pumice_math_erf(x); }
// clang-format on

#endif
