/* simd.h for AVX-512. */
#pragma once

#include <immintrin.h>

#define VECTOR_BYTES 64
#define VECTOR_REGISTERS 32
#define CONVERTS_IN_VECTORS 1
#define CAN_STREAM 1
#define FOR_THIS_ISA(name) name##_avx512

typedef __m512 floats;

SIMD_INLINE floats load_floats(const void *from, pumice_type type)
{
    switch (type) {
    case PUMICE_F32: return _mm512_loadu_ps(from);
    case PUMICE_F16: return _mm512_cvtph_ps(_mm256_loadu_si256(from));
    case PUMICE_BF16:
        return _mm512_castsi512_ps(
            _mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)), 16));
    case OTHER_TYPES: break;
    }
    __builtin_unreachable();
}

/* pumice_bf16_from_float, sixteen at a time. */
SIMD_INLINE __m256i round_to_bf16(floats values)
{
    __m512i bits = _mm512_castps_si512(values);
    __m512i odd = _mm512_and_si512(_mm512_srli_epi32(bits, 16), _mm512_set1_epi32(1));
    __m512i rounded = _mm512_add_epi32(bits, _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff)));
    __mmask16 is_nan = _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q);
    rounded = _mm512_mask_or_epi32(rounded, is_nan, bits, _mm512_set1_epi32(0x400000));
    return _mm512_cvtepi32_epi16(_mm512_srli_epi32(rounded, 16));
}

SIMD_INLINE void store_floats(void *to, pumice_type type, floats values)
{
    switch (type) {
    case PUMICE_F32: _mm512_storeu_ps(to, values); break;
    case PUMICE_F16:
        _mm256_storeu_si256(to, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
        break;
    case PUMICE_BF16: _mm256_storeu_si256(to, round_to_bf16(values)); break;
    case OTHER_TYPES: __builtin_unreachable();
    }
}

SIMD_INLINE void stream_floats(void *to, pumice_type type, floats values)
{
    switch (type) {
    case PUMICE_F32: _mm512_stream_ps(to, values); break;
    case PUMICE_F16:
        _mm256_stream_si256(to, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
        break;
    case PUMICE_BF16: _mm256_stream_si256(to, round_to_bf16(values)); break;
    case OTHER_TYPES: __builtin_unreachable();
    }
}

SIMD_INLINE void end_streams(void)
{
    _mm_sfence();
}

SIMD_INLINE floats greater_of(floats a, floats b)
{
    return _mm512_max_ps(a, b);
}

SIMD_INLINE floats load_codes(const void *from, int bits)
{
    if (bits == 8)
        return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from)));
    int32_t low, high;
    memcpy(&low, from, sizeof low);
    memcpy(&high, (const char *)from + sizeof low, sizeof high);
    __m512i words = _mm512_mask_set1_epi32(_mm512_set1_epi32(low), 0xff00, high);
    __m512i shifts = _mm512_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28);
    /* A permutation reads four bits of each lane, so it masks and converts at once. */
    floats numbers = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return _mm512_permutexvar_ps(_mm512_srlv_epi32(words, shifts), numbers);
}

SIMD_INLINE floats square_roots(floats values)
{
    return _mm512_sqrt_ps(values);
}

SIMD_INLINE four_floats load_two_halves(const void *from)
{
    return _mm_cvtph_ps((__m128i)load_word(from, 4));
}

SIMD_INLINE floats load_bytes(const void *from, int count)
{
    return _mm512_castsi512_ps(_mm512_maskz_loadu_epi8((UINT64_C(1) << count) - 1, from));
}
