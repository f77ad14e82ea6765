/* One 16 x 16 x 16 product on AMD's matrix cores, in one shape for all of them.
 *
 * Lane l holds FRAGMENT_VALUES consecutive k, from fragment_k(), of A's line l % 16 and of B's line
 * b_line(). It gets C[l % 16][c...], LANE_QUADS quads from column c = l / 16 * 4 * LANE_QUADS.
 *
 * The instructions give each lane part of a column, so B goes in as their first operand, which
 * transposes the result. Where they interleave the lanes' results, b_line() undoes that. */
#pragma once

#include "kernels/gemm/store.h"

#if defined(__GFX9__)
enum { FRAGMENT_VALUES = 4, LANE_QUADS = 1, INTERLEAVE = TYPE == PUMICE_F64 ? 4 : 1 };
#elif defined(__GFX11__)
enum { FRAGMENT_VALUES = 16, LANE_QUADS = 2, INTERLEAVE = 2 };
#else
enum { FRAGMENT_VALUES = 8, LANE_QUADS = 2, INTERLEAVE = 1 };
#endif

/* An MI200 takes subnormal halves for zero, and with IN_F32 multiplies them as f32 instead. */
#ifdef IN_F32
enum { WIDENS = true };
#else
enum { WIDENS = false };
#endif

typedef element fragment __attribute__((ext_vector_type(FRAGMENT_VALUES), aligned(_Alignof(quad))));
typedef _Float16 f16_fragment __attribute__((ext_vector_type(FRAGMENT_VALUES)));
typedef short bf16_fragment __attribute__((ext_vector_type(FRAGMENT_VALUES)));

PUMICE_INLINE int fragment_k(void)
{
    return pumice_lane() / 16 * FRAGMENT_VALUES % 16;
}

PUMICE_INLINE int b_line(void)
{
    int line = pumice_lane() % 16;
    return line % INTERLEAVE * (16 / INTERLEAVE) + line / INTERLEAVE;
}

#define AS_F16(bits) __builtin_bit_cast(f16_fragment, AS_BF16(bits))
#define AS_BF16(bits) __builtin_convertvector(bits, bf16_fragment)

#if defined(__GFX9__)

/* f32 and f64 go four k at a time, one from each quarter of the wave. */
PUMICE_INLINE void multiply_fragments(fragment a, fragment b, real4 accumulators[LANE_QUADS])
{
    if (TYPE == PUMICE_F64) {
#ifdef PUMICE_TARGET_MFMA_F64
        typedef double double4 __attribute__((ext_vector_type(4)));
        double4 d = __builtin_convertvector(accumulators[0], double4);
        PUMICE_UNROLL
        for (int i = 0; i < 4; i++)
            d = __builtin_amdgcn_mfma_f64_16x16x4f64(widen(b)[i], widen(a)[i], d, 0, 0, 0);
        accumulators[0] = __builtin_convertvector(d, real4);
#endif
        return;
    }
    pumice_f32x4 d = __builtin_convertvector(accumulators[0], pumice_f32x4);
    if (TYPE == PUMICE_F32 || WIDENS) {
        PUMICE_UNROLL
        for (int i = 0; i < 4; i++)
            d = __builtin_amdgcn_mfma_f32_16x16x4f32((float)widen(b)[i], (float)widen(a)[i], d, 0,
                                                     0, 0);
    } else if (TYPE == PUMICE_F16) {
        d = __builtin_amdgcn_mfma_f32_16x16x16f16(AS_F16(b), AS_F16(a), d, 0, 0, 0);
    } else if (TYPE == PUMICE_BF16) {
#if defined(__gfx908__)
        d = __builtin_amdgcn_mfma_f32_16x16x8bf16(AS_BF16(b).lo, AS_BF16(a).lo, d, 0, 0, 0);
        d = __builtin_amdgcn_mfma_f32_16x16x8bf16(AS_BF16(b).hi, AS_BF16(a).hi, d, 0, 0, 0);
#else
        d = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(AS_BF16(b), AS_BF16(a), d, 0, 0, 0);
#endif
    } else {
        unhandled_type();
    }
    accumulators[0] = __builtin_convertvector(d, real4);
}

#else

_Static_assert(TYPE == PUMICE_F16 || TYPE == PUMICE_BF16, "WMMA takes only these");

PUMICE_INLINE void multiply_fragments(fragment a, fragment b, real4 accumulators[LANE_QUADS])
{
    pumice_f32x8 d = pumice_join(accumulators[0], accumulators[1]);
#if defined(__GFX11__)
    d = TYPE == PUMICE_F16 ? __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(AS_F16(b), AS_F16(a), d)
                           : __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(AS_BF16(b), AS_BF16(a), d);
#else
    d = TYPE == PUMICE_F16
            ? __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(AS_F16(b), AS_F16(a), d)
            : __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(AS_BF16(b), AS_BF16(a), d);
#endif
    accumulators[0] = d.lo;
    accumulators[1] = d.hi;
}

#endif
