/* Widening four 8-bit values to two pairs of halves, of type HALF, in registers and exactly. int8
 * comes out too small by a power of two, which the sums make good at the end.
 *
 * Decoding leaves time for about a dozen instructions a word. That is enough for int8 and E4M3, the
 * formats of nearly all weights. The others are looked up in a table in shared memory. */
#pragma once

#include "kernels/gemm/mma_nt/stage.h"
#include "kernels/nvidia/packed.h"

enum widening { AS_STORED, FROM_I8, FROM_E4M3, BY_TABLE };

#if defined(__NVPTX__)
/* The largest tiles gain nothing by the instruction, and would spill. */
enum { CONVERTS_E4M3 = PUMICE_TARGET_SM >= 90 && HALF == PUMICE_F16 && WARP_M < 64 };
#else
enum { CONVERTS_E4M3 = false };
#endif

PUMICE_INLINE PUMICE_IN_SHARED uint16_t *table_of(enum side side)
{
    PUMICE_SHARED uint16_t tables[2][256];
    return tables[side];
}

/* A barrier must follow. */
PUMICE_INLINE void fill_table(enum side side, pumice_type format)
{
    for (int code = pumice_thread(); code < 256; code += PUMICE_BLOCK_THREADS)
        table_of(side)[code] =
            (uint16_t)pumice_pack_pair(HALF, pumice_fp8_to_float(format, (uint8_t)code), 0);
}

PUMICE_INLINE uint32_t twice(uint32_t half)
{
    return half * 0x10001;
}

/* Read as a half, an unsigned byte counts the least subnormal. The largest power of two brings that
 * to 2^-9 in f16, and to 2^-6 in bf16. */
PUMICE_INLINE uint32_t pair_from_i8(uint32_t word, int pair)
{
    uint32_t biased = permute_bytes(word ^ 0x80808080, 0, pair ? 0x4342 : 0x4140);
    return HALF == PUMICE_F16 ? fma_pair(HALF, biased, twice(0x7800), twice(0xb400))
                              : fma_pair(HALF, biased, twice(0x7f00), twice(0xc000));
}

/* The code's bits are moved to the bottom of the half's exponent, and a power of two corrects the
 * bias, for subnormals too. A comparison with NaN's code gives all ones, a NaN, to add to that. */
PUMICE_INLINE uint32_t pair_from_e4m3(uint32_t word, int pair)
{
    if (CONVERTS_E4M3)
        return f16_pair_from_e4m3((uint16_t)(word >> 16 * pair));
    int shift = HALF == PUMICE_F16 ? 7 : 4;
    uint32_t extended = permute_bytes(word, 0, pair ? 0xb3a2 : 0x9180), nan = twice(0x7f << shift);
    uint32_t moved = extended << shift & (twice(0x8000) | nan);
    return fma_pair(HALF, moved, twice(HALF == PUMICE_F16 ? 0x5c00 : 0x7b80),
                    have_magnitudes(moved, nan));
}

PUMICE_INLINE uint32_t pair_by_table(enum side side, uint32_t word, int pair)
{
    const PUMICE_IN_SHARED uint16_t *table = table_of(side);
    return table[word >> 16 * pair & 0xff] | (uint32_t)table[word >> (16 * pair + 8) & 0xff] << 16;
}

/* The values are in units of unit_of(). The CPU has no need to compile this for each word. */
#if defined(__NVPTX__)
PUMICE_INLINE
#else
static __attribute__((noinline))
#endif
pumice_u32x2 widen_word(enum widening widening, enum side side, uint32_t word)
{
    if (widening == FROM_I8)
        return (pumice_u32x2){pair_from_i8(word, 0), pair_from_i8(word, 1)};
    if (widening == FROM_E4M3)
        return (pumice_u32x2){pair_from_e4m3(word, 0), pair_from_e4m3(word, 1)};
    return (pumice_u32x2){pair_by_table(side, word, 0), pair_by_table(side, word, 1)};
}

PUMICE_INLINE float unit_of(enum widening widening)
{
    return widening != FROM_I8 ? 1 : HALF == PUMICE_F16 ? 512 : 64;
}
