/* Vectors of values that are stored in 8 bits. The includer defines `real` as float. */
#pragma once

#include "kernels/gemm/cpu/vectors.h"

typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));

enum { TWO_VECTORS = 2 * LANES };

/* TWO_VECTORS signed bytes. */
SIMD_INLINE shorts load_shorts(const void *from)
{
#if defined(PUMICE_ISA_AVX512)
    return (shorts)_mm512_cvtepi8_epi16(_mm256_loadu_si256(from));
#elif defined(PUMICE_ISA_AVX2)
    return (shorts)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
#else
    int8_t bytes __attribute__((vector_size(TWO_VECTORS)));
    memcpy(&bytes, from, sizeof bytes);
    return __builtin_convertvector(bytes, shorts);
#endif
}

/* LANES signed bytes. */
SIMD_INLINE ints load_ints(const void *from)
{
#if defined(PUMICE_ISA_AVX512)
    return (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
#elif defined(PUMICE_ISA_AVX2)
    return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
#else
    const int8_t *bytes = from;
    return (ints){bytes[0], bytes[1], bytes[2], bytes[3]};
#endif
}

/* fp8 is widened by way of f16, which processors convert. A code's bits are moved to their places
 * there, subnormals' too, and the difference in the exponents' bias is left as this factor. */
SIMD_INLINE float missing_factor(pumice_type type)
{
    return type == PUMICE_E4M3 ? 256.0F : type == PUMICE_E4M3_FNUZ ? 128.0F : 1.0F;
}

SIMD_INLINE halves fp8_as_halves(shorts codes, pumice_type type)
{
    enum { SIGN = 0x8000, HIGHEST_EXPONENT_BIT = 0x4000, LEAST_NORMAL = 0x400 };
    halves high = (halves)codes << 8, four_bit = (halves)codes << 7 & 0xbf80;
    halves fnuz_nan = (halves)(high == SIGN);
    if (type == PUMICE_E5M2)
        return high;
    if (type == PUMICE_E4M3) /* only a NaN, which is all ones, carries so far */
        return four_bit | ((four_bit + 0x80) & HIGHEST_EXPONENT_BIT);
    if (type == PUMICE_E4M3_FNUZ)
        return four_bit | fnuz_nan;
    /* Its highest exponent would make infinities and NaNs of f16, so it is halved beforehand. */
    halves magnitude = high & 0x7fff, is_small = (halves)((shorts)magnitude < 2 * LEAST_NORMAL);
    return (high - ((is_small & magnitude >> 1) | (~is_small & LEAST_NORMAL))) | fnuz_nan;
}

struct two_vectors {
    vector low, high;
};

/* TWO_VECTORS values of 8 or 16 bits, but for their missing_factor. If `some` is not 0 there are
 * only that many, and zeros after them. */
SIMD_INLINE struct two_vectors load_two_vectors(const void *from, pumice_type type, int some)
{
    floats padded;
    if (some) {
        padded = load_bytes(from, some * pumice_type_bytes(type));
        from = &padded;
    }
    if (type == PUMICE_I8)
        return (struct two_vectors){
            __builtin_convertvector(load_ints(from), vector),
            __builtin_convertvector(load_ints((const char *)from + LANES), vector)};
    halves bits;
    if (is_fp8(type)) {
        bits = fp8_as_halves(load_shorts(from), type);
        from = &bits, type = PUMICE_F16;
    }
    return (struct two_vectors){(vector)load_floats(from, type),
                                (vector)load_floats((const uint16_t *)from + LANES, type)};
}
