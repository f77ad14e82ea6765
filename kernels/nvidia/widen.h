/* Widening int8 and E4M3 to halves in registers, exactly. Each function turns the first or the
 * second `pair` of a word's bytes into two values of type `half`. Both are constants. */
#pragma once

#include "kernels/nvidia/packed.h"

PUMICE_INLINE uint32_t twice(uint32_t half)
{
    return half * 0x10001;
}

/* In f16 a byte goes under the exponent of 1,024. bf16 has room there for only 7 bits, so the sign
 * chooses between taking 128 away and taking 256. */
PUMICE_INLINE uint32_t pair_from_i8(pumice_type half, uint32_t word, int pair)
{
    uint32_t selector = pair ? 0x4342 : 0x4140;
    if (half == PUMICE_F16)
        return fma_pair(half, permute_bytes(word ^ 0x80808080, 0x64, selector), twice(0x3c00),
                        twice(0xe480));
    uint32_t spread = permute_bytes(word, 0x43, selector);
    return fma_pair(half, spread & twice(0xff80), twice(0xbf80), spread & twice(0xff7f));
}

enum { I8_IN_BF16_UNIT = 64 };

/* A quicker way to bf16, whose values are I8_IN_BF16_UNIT times too small. Read as a bf16, an
 * unsigned byte counts the least subnormal, and the largest power of two brings that to 2^-6. */
PUMICE_INLINE uint32_t small_bf16_pair_from_i8(uint32_t word, int pair)
{
    uint32_t biased = permute_bytes(word ^ 0x80808080, 0, pair ? 0x4342 : 0x4140);
    return fma_pair(PUMICE_BF16, biased, twice(0x7f00), twice(0xc000));
}

/* On any chip. The code's bits are moved to the bottom of the half's exponent, and a power of two
 * corrects the bias, for subnormals too. A comparison with NaN's code gives all ones, a NaN, to add
 * to that. */
PUMICE_INLINE uint32_t pair_from_e4m3(pumice_type half, uint32_t word, int pair)
{
    int shift = half == PUMICE_F16 ? 7 : 4;
    uint32_t extended = permute_bytes(word, 0, pair ? 0xb3a2 : 0x9180), nan = twice(0x7f << shift);
    uint32_t moved = extended << shift & (twice(0x8000) | nan);
    return fma_pair(half, moved, twice(half == PUMICE_F16 ? 0x5c00 : 0x7b80),
                    have_magnitudes(moved, nan));
}

/* The same by the instruction that chips have from Ada on. */
PUMICE_INLINE uint32_t converted_pair_from_e4m3(pumice_type half, uint32_t word, int pair)
{
    uint32_t in_f16 = f16_pair_from_e4m3((uint16_t)(word >> 16 * pair));
    if (half == PUMICE_F16)
        return in_f16;
    pumice_f32x2 values = pumice_unpack_pair(PUMICE_F16, in_f16);
    return pumice_pack_pair(half, values.x, values.y);
}
