/* The epilogue: C = activation(alpha A B + beta C + bias), from the accumulators. Every kernel, the
 * CPU's too, finishes its results with apply_epilogue. They differ only in which results a thread
 * holds, and so in how they load the terms and store the values. For operands of 8 bits, A B is
 * first multiplied by the scales of its row and its column.
 *
 * The includer defines `real`, the type of the accumulators. */
#pragma once

#include "kernels/for_each.h"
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

/* GELU, with no C library. x/2 (1 + tanh u) is x / (1 + e^-2u), which does not cancel where x is
 * negative. */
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

/* A NaN stays one. */
GEMM_INLINE real relu(real x)
{
#if defined(__NVPTX__) && PUMICE_TARGET_SM >= 80
    if (sizeof(real) == 4)
        return __nvvm_fmax_nan_f((float)x, 0);
#endif
    return x < 0 ? 0 : x;
}

/* The steps to take. One that a caller rules out with a constant costs no code. */
struct epilogue {
    real alpha, beta;
    bool adds_bias;
    enum activation activation;
    bool scales, integer_sums;
    bool integer_c; /* then the terms and the results too are int32, in the bits of floats */
    uint32_t integer_alpha, integer_beta;
};

GEMM_INLINE struct epilogue epilogue_of(const gemm_args *args)
{
    bool integer_c = EIGHT_BIT && args->c_type == PUMICE_I32;
    return (struct epilogue){(real)args->alpha,
                             (real)args->beta,
                             args->bias,
                             args->activation,
                             has_line_scales(args),
                             sums_are_integers(args),
                             integer_c,
                             integer_c ? (uint32_t)(int32_t)args->alpha : 0,
                             integer_c ? (uint32_t)(int32_t)args->beta : 0};
}

/* Without NVIDIA's instructions GELU is long, and four at once would take many registers. So a
 * quad's values rotate through a single copy of it. */
GEMM_INLINE void apply_gelu(real *values, int64_t count)
{
#ifdef PUMICE_UNROLL
    if (count == 4) {
        PUMICE_NO_UNROLL
        for (int turn = 0; turn < 4; turn++) {
            real last = gelu(values[0]);
            values[0] = values[1], values[1] = values[2], values[2] = values[3], values[3] = last;
        }
        return;
    }
#endif
    FOR_EACH (i, count)
        values[i] = gelu(values[i]);
}

enum term { OLD_C, BIAS, SCALES }; /* the last is A's line_factor times B's */

/* The values of a term that go with the accumulators: the ith is at `first[i * step]`. */
struct terms {
    const real *first;
    int step;
};

typedef struct terms term_loader(void *context, enum term term);

GEMM_INLINE void add_integers(real *values, int64_t count, struct terms terms, uint32_t factor)
{
    FOR_EACH (i, count)
        values[i] =
            pumice_float_from_bits(pumice_float_bits((float)values[i]) +
                                   pumice_float_bits((float)terms.first[i * terms.step]) * factor);
}

/* It is unsigned, so that it wraps. */
GEMM_INLINE void apply_integer_epilogue(struct epilogue epilogue, real *restrict values,
                                        int64_t count, term_loader *load, void *context)
{
    FOR_EACH (i, count)
        values[i] =
            pumice_float_from_bits(pumice_float_bits((float)values[i]) * epilogue.integer_alpha);
    if (epilogue.integer_beta)
        add_integers(values, count, load(context, OLD_C), epilogue.integer_beta);
    if (epilogue.adds_bias)
        add_integers(values, count, load(context, BIAS), 1);
    if (epilogue.activation == RELU) {
        FOR_EACH (i, count)
            values[i] = (int32_t)pumice_float_bits((float)values[i]) < 0 ? 0 : values[i];
    }
}

/* Turns `count` accumulators into results. It calls `load` only for the terms that it needs, and
 * has finished with one before it asks for the next. UBSan's checks would keep `values` in memory,
 * and make the kernels take five times as long to compile. */
__attribute__((no_sanitize("undefined"))) GEMM_INLINE void
apply_epilogue(struct epilogue epilogue, real *restrict values, int64_t count, term_loader *load,
               void *context)
{
    if (EIGHT_BIT && epilogue.integer_c) {
        apply_integer_epilogue(epilogue, values, count, load, context);
        return;
    }
    if (EIGHT_BIT && epilogue.integer_sums) {
        FOR_EACH (i, count)
            values[i] = (real)(int32_t)pumice_float_bits((float)values[i]);
    }
    if (EIGHT_BIT && epilogue.scales) {
        struct terms scales = load(context, SCALES);
        FOR_EACH (i, count)
            values[i] *= scales.first[i * scales.step];
    }
    FOR_EACH (i, count)
        values[i] *= epilogue.alpha;
    if (epilogue.beta != 0) {
        struct terms old = load(context, OLD_C);
        FOR_EACH (i, count)
            values[i] += old.first[i * old.step] * epilogue.beta;
    }
    if (epilogue.adds_bias) {
        struct terms bias = load(context, BIAS);
        FOR_EACH (i, count)
            values[i] += bias.first[i * bias.step];
    }
    if (epilogue.activation == RELU) {
        FOR_EACH (i, count)
            values[i] = relu(values[i]);
    } else if (epilogue.activation == GELU) {
        apply_gelu(values, count);
    }
}

/* The loader for a bias that is in `real` already, with a struct terms as its context. */
GEMM_INLINE struct terms terms_at_hand(void *context, enum term term)
{
    (void)term;
    return *(struct terms *)context;
}
