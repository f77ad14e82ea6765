/* Instructions on the bytes and the halves that a word packs. The CPU models them. */
#pragma once

#include "kernels/element.h"

#if defined(__NVPTX__)

/* prmt. Each nibble of `selector` picks one of the eight bytes; with 8 added, its sign. */
PUMICE_INLINE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector)
{
    uint32_t word;
    __asm__("prmt.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(low), "r"(high), "r"(selector));
    return word;
}

/* a b + c, on pairs of f16, or from Ampere on of bf16. Subnormals count. */
PUMICE_INLINE uint32_t fma_pair(pumice_type type, uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t word;
    if (type == PUMICE_F16)
        __asm__("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(word) : "r"(a), "r"(b), "r"(c));
    else
        __asm__("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(word) : "r"(a), "r"(b), "r"(c));
    return word;
}

/* All ones for each f16 of `pair` whose magnitude is that in `magnitudes`, and otherwise zeros. */
PUMICE_INLINE uint32_t have_magnitudes(uint32_t pair, uint32_t magnitudes)
{
    uint32_t word;
    __asm__("{ .reg .b32 size; abs.f16x2 size, %1; set.eq.u32.f16x2 %0, size, %2; }"
            : "=r"(word)
            : "r"(pair), "r"(magnitudes));
    return word;
}

/* From Ada on. */
PUMICE_INLINE uint32_t f16_pair_from_e4m3(uint16_t codes)
{
    uint32_t word;
    __asm__("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(word) : "h"(codes));
    return word;
}

#else

PUMICE_INLINE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector)
{
    uint32_t word = 0;
    for (int i = 0; i < 4; i++, selector >>= 4) {
        uint32_t byte = (selector & 4 ? high : low) >> selector % 4 * 8 & 0xff;
        word |= (selector & 8 ? byte / 0x80 * 0xff : byte) << 8 * i;
    }
    return word;
}

/* This rounds twice, so it is exact only where the result is. */
static __attribute__((unused, noinline)) uint32_t fma_pair(pumice_type type, uint32_t a, uint32_t b,
                                                           uint32_t c)
{
    pumice_f32x2 sum =
        pumice_unpack_pair(type, a) * pumice_unpack_pair(type, b) + pumice_unpack_pair(type, c);
    return pumice_pack_pair(type, sum.x, sum.y);
}

PUMICE_INLINE uint32_t have_magnitudes(uint32_t pair, uint32_t magnitudes)
{
    pumice_f32x2 sizes = __builtin_elementwise_abs(pumice_unpack_pair(PUMICE_F16, pair));
    pumice_f32x2 wanted = pumice_unpack_pair(PUMICE_F16, magnitudes);
    return (sizes.x == wanted.x ? 0xffff : 0) | (sizes.y == wanted.y ? 0xffff0000 : 0);
}

PUMICE_INLINE uint32_t f16_pair_from_e4m3(uint16_t codes)
{
    return pumice_pack_pair(PUMICE_F16, pumice_fp8_to_float(PUMICE_E4M3, (uint8_t)codes),
                            pumice_fp8_to_float(PUMICE_E4M3, codes >> 8));
}

#endif
