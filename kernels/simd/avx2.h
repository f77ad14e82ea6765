/* simd.h for AVX2 with FMA and F16C. */
#pragma once

#include <immintrin.h>

#define VECTOR_BYTES 32
#define VECTOR_REGISTERS 16
#define CONVERTS_IN_VECTORS 1
#define CAN_STREAM 1
#define FOR_THIS_ISA(name) name##_avx2

typedef __m256 floats;

SIMD_INLINE floats load_floats(const void *from, pumice_type type)
{
    switch (type) {
    case PUMICE_F32: return _mm256_loadu_ps(from);
    case PUMICE_F16: return _mm256_cvtph_ps(_mm_loadu_si128(from));
    case PUMICE_BF16:
        return _mm256_castsi256_ps(
            _mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(from)), 16));
    case OTHER_TYPES: break;
    }
    __builtin_unreachable();
}

/* pumice_bf16_from_float, eight at a time. */
SIMD_INLINE __m128i round_to_bf16(floats values)
{
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    __m256i rounded = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
    __m256i quiet = _mm256_or_si256(bits, _mm256_set1_epi32(0x400000));
    __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
    __m256i high = _mm256_srli_epi32(_mm256_blendv_epi8(rounded, quiet, is_nan), 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(high), _mm256_extracti128_si256(high, 1));
}

SIMD_INLINE void store_floats(void *to, pumice_type type, floats values)
{
    switch (type) {
    case PUMICE_F32: _mm256_storeu_ps(to, values); break;
    case PUMICE_F16:
        _mm_storeu_si128(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
        break;
    case PUMICE_BF16: _mm_storeu_si128(to, round_to_bf16(values)); break;
    case OTHER_TYPES: __builtin_unreachable();
    }
}

SIMD_INLINE void stream_floats(void *to, pumice_type type, floats values)
{
    switch (type) {
    case PUMICE_F32: _mm256_stream_ps(to, values); break;
    case PUMICE_F16:
        _mm_stream_si128(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
        break;
    case PUMICE_BF16: _mm_stream_si128(to, round_to_bf16(values)); break;
    case OTHER_TYPES: __builtin_unreachable();
    }
}

SIMD_INLINE void end_streams(void)
{
    _mm_sfence();
}

SIMD_INLINE floats greater_of(floats a, floats b)
{
    return _mm256_max_ps(a, b);
}

SIMD_INLINE floats load_codes(const void *from, int bits)
{
    if (bits == 8)
        return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from)));
    int32_t word;
    memcpy(&word, from, sizeof word);
    __m256i shifted =
        _mm256_srlv_epi32(_mm256_set1_epi32(word), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
    return _mm256_cvtepi32_ps(_mm256_and_si256(shifted, _mm256_set1_epi32(15)));
}

SIMD_INLINE floats square_roots(floats values)
{
    return _mm256_sqrt_ps(values);
}

SIMD_INLINE four_floats load_two_halves(const void *from)
{
    return _mm_cvtph_ps((__m128i)load_word(from, 4));
}

SIMD_INLINE floats load_bytes(const void *from, int count)
{
    if (count < 16)
        return _mm256_zextps128_ps256((__m128)load_few_bytes(from, count));
    return _mm256_setr_m128(_mm_loadu_ps(from),
                            (__m128)load_few_bytes((const char *)from + 16, count - 16));
}
