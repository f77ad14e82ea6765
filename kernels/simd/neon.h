/* simd.h for NEON. Every aarch64 processor has it, so it is the generic code there. */
#pragma once

#include <arm_neon.h>

#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 32
#define CONVERTS_IN_VECTORS 1
#define FOR_THIS_ISA(name) name##_generic

typedef float32x4_t floats;

/* Loads and stores are of bytes, which promise the compiler no alignment. */
SIMD_INLINE floats load_floats(const void *from, pumice_type type)
{
    switch (type) {
    case PUMICE_F32: return vreinterpretq_f32_u8(vld1q_u8(from));
    case PUMICE_F16: return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
    case PUMICE_BF16:
        return vreinterpretq_f32_u32(vshll_n_u16(vreinterpret_u16_u8(vld1_u8(from)), 16));
    case OTHER_TYPES: break;
    }
    __builtin_unreachable();
}

/* pumice_bf16_from_float, four at a time. */
SIMD_INLINE uint16x4_t round_to_bf16(floats values)
{
    uint32x4_t bits = vreinterpretq_u32_f32(values);
    uint32x4_t odd = vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1));
    uint32x4_t rounded = vaddq_u32(bits, vaddq_u32(odd, vdupq_n_u32(0x7fff)));
    uint32x4_t quiet = vorrq_u32(bits, vdupq_n_u32(0x400000));
    uint32x4_t is_number = vceqq_f32(values, values);
    return vshrn_n_u32(vbslq_u32(is_number, rounded, quiet), 16);
}

SIMD_INLINE void store_floats(void *to, pumice_type type, floats values)
{
    switch (type) {
    case PUMICE_F32:  vst1q_u8(to, vreinterpretq_u8_f32(values)); break;
    case PUMICE_F16:  vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32(values))); break;
    case PUMICE_BF16: vst1_u8(to, vreinterpret_u8_u16(round_to_bf16(values))); break;
    case OTHER_TYPES: __builtin_unreachable();
    }
}

/* NEON's own maximum treats NaNs and the sign of zero differently. */
SIMD_INLINE floats greater_of(floats a, floats b)
{
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

SIMD_INLINE floats load_codes(const void *from, int bits)
{
    uint32_t word = 0;
    memcpy(&word, from, (size_t)bits / 2);
    int32x4_t shifts = {0, -bits, -2 * bits, -3 * bits}; /* a negative shift is to the right */
    uint32x4_t shifted = vshlq_u32(vdupq_n_u32(word), shifts);
    return vcvtq_f32_u32(vandq_u32(shifted, vdupq_n_u32((1U << bits) - 1)));
}

SIMD_INLINE floats square_roots(floats values)
{
    return vsqrtq_f32(values);
}

SIMD_INLINE four_floats load_two_halves(const void *from)
{
    return vcvt_f32_f16(vcreate_f16(load_word(from, 4)[0]));
}

SIMD_INLINE floats load_bytes(const void *from, int count)
{
    return (floats)load_few_bytes(from, count);
}
