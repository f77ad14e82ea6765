/* GELU without a C library, for GPUs and the CPU, in the type `real` that the includer defines. */
#pragma once

#include "kernels/gemm/args.h"

/* 2^x for x from -120 to 120: a power of two, times a Taylor series in what is left. */
GEMM_INLINE real power_of_two(real x)
{
    enum { TERMS = sizeof(real) == 8 ? 13 : 7 };
    int32_t whole = (int32_t)(x + (real)128.5) - 128;
    real rest = (x - (real)whole) * (real)0.693147180559945309, sum = 1;
    _Pragma("GCC unroll 16") for (int term = TERMS; term > 0; term--) sum =
        1 + sum * rest * ((real)1 / (real)term);
    return sum * (real)pumice_float_from_bits((uint32_t)(whole + 127) << 23);
}

/* x/2 (1 + tanh u) is x / (1 + e^-2u), which does not cancel where x is negative. */
GEMM_INLINE real gelu(real x)
{
    const real factor = (real)(-2 * 0.797884560802865356 * 1.44269504088896341), limit = 120;
    real power = factor * x * (1 + (real)0.044715 * x * x);
#if defined(__NVPTX__)
    if (sizeof(real) == 4)
        return x * __nvvm_rcp_approx_ftz_f(1 + __nvvm_ex2_approx_ftz_f((float)power));
#endif
    real bounded = power > -limit ? power < limit ? power : limit : -limit;
    real value = x / (1 + power_of_two(bounded));
    return power > limit ? 0 : value;
}
