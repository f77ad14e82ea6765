/* Vectors of the type `real`, which the including file defines. */
#pragma once

#include "kernels/simd/simd.h"

typedef real vector __attribute__((vector_size(VECTOR_BYTES)));
typedef real unaligned_vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));

enum { WIDTH = VECTOR_BYTES / sizeof(real), WORDS_IN_REAL = sizeof(real) / 4 };

/* A tile of C, ROWS by two vectors, stays in registers for a whole panel. */
enum { COLUMNS = 2 * WIDTH, ROWS = VECTOR_REGISTERS == 32 ? 12 : 6 };

enum { LINE_VALUES = 64 / sizeof(real) }; /* in a cache line */

/* Asks for the cache line that is `ahead` values further on. It may lie beyond the array. */
SIMD_INLINE void prefetch(const real *values, int64_t ahead)
{
    __builtin_prefetch((const void *)((uintptr_t)values + (uintptr_t)ahead * sizeof(real)));
}

/* Keeps a product from being fused with the sum that it goes into. A compiler would otherwise fuse
 * those of alpha AB + beta C in some places and not in others, and a row's bits would differ. */
SIMD_INLINE vector rounded(vector product)
{
#if defined(__x86_64__)
    __asm__("" : "+v"(product));
#else
    __asm__("" : "+w"(product));
#endif
    return product;
}

#if defined(PUMICE_ISA_AVX512)
SIMD_INLINE __mmask16 mask_of(int some)
{
    return (__mmask16)((1U << some * WORDS_IN_REAL) - 1);
}
#elif defined(PUMICE_ISA_AVX2)
SIMD_INLINE __m256i mask_of(int some)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(some * WORDS_IN_REAL),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#endif

/* A whole vector if `some` is 0, and else only that many values, with zeros after them. */
SIMD_INLINE vector load_vector(const real *from, int some)
{
    if (!some)
        return *(const unaligned_vector *)from;
#if defined(PUMICE_ISA_AVX512)
    return (vector)_mm512_maskz_loadu_ps(mask_of(some), from);
#elif defined(PUMICE_ISA_AVX2)
    return (vector)_mm256_maskload_ps((const float *)from, mask_of(some));
#else
    vector values = {0};
    for (int i = 0; i < WIDTH - 1; i++)
        values[i] = i < some ? from[i] : 0;
    return values;
#endif
}

SIMD_INLINE void store_vector(real *to, int some, vector values)
{
    if (!some) {
        *(unaligned_vector *)to = values;
        return;
    }
#if defined(PUMICE_ISA_AVX512)
    _mm512_mask_storeu_ps(to, mask_of(some), (floats)values);
#elif defined(PUMICE_ISA_AVX2) /* whose masked stores take a dozen cycles on AMD's processors */
    float *words = (float *)to;
    int count = some * WORDS_IN_REAL;
    __m128 rest = _mm256_castps256_ps128((floats)values);
    if (count & 4) {
        _mm_storeu_ps(words, rest);
        rest = _mm256_extractf128_ps((floats)values, 1), words += 4;
    }
    if (count & 2) {
        _mm_storeu_si64(words, (__m128i)rest);
        rest = _mm_movehl_ps(rest, rest), words += 2;
    }
    if (count & 1)
        _mm_store_ss(words, rest);
#else
    for (int i = 0; i < WIDTH - 1; i++)
        if (i < some)
            to[i] = values[i];
#endif
}

/* Adding 0 turns -0 into 0. If the compiler chose whether to fuse the two, a product that
 * underflows could have another sign in each loop. */
SIMD_INLINE vector product_plus_zero(vector values, real factor)
{
#if defined(PUMICE_ISA_AVX512)
    if (sizeof(real) == sizeof(float))
        return (vector)_mm512_fmadd_ps((__m512)values, _mm512_set1_ps((float)factor), (__m512){0});
    return (vector)_mm512_fmadd_pd((__m512d)values, _mm512_set1_pd(factor), (__m512d){0});
#else
    return rounded(values * factor) + (vector){0};
#endif
}

/* alpha `sums` + beta C, where `c` and `some` are as for load_vector. `adds` is beta != 0. */
SIMD_INLINE vector scale_sums(vector sums, real alpha, bool adds, real beta, const real *c,
                              int some)
{
    if (!adds)
        return product_plus_zero(sums, alpha);
    return rounded(sums * alpha) + rounded(load_vector(c, some) * beta);
}

/* The same as load_vector, from `at` elements into an array of `type`. */
SIMD_INLINE vector load_widened(const void *array, pumice_type type, int64_t at, int some)
{
    if (sizeof(real) == sizeof(double) || type == PUMICE_F32)
        return load_vector((const real *)array + at, some);
    const uint16_t *halves = (const uint16_t *)array + at;
    return (vector)(some ? load_some(halves, type, some) : load_floats(halves, type));
}

SIMD_INLINE real widened_at(const void *array, pumice_type type, int64_t at)
{
    return sizeof(real) == sizeof(double) ? ((const real *)array)[at] : value_at(array, type, at);
}

SIMD_INLINE real sum_of(vector values)
{
    typedef real piece __attribute__((vector_size(16)));
    piece pieces[VECTOR_BYTES / 16];
    memcpy(pieces, &values, sizeof values);
    SIMD_UNROLL
    for (int i = 1; i < VECTOR_BYTES / 16; i++)
        pieces[0] += pieces[i];
    real sum = 0;
    SIMD_UNROLL
    for (int i = 0; i < 4 / WORDS_IN_REAL; i += 2)
        sum += pieces[0][i] + pieces[0][i + 1];
    return sum;
}
