/* Widening four 8-bit values to two pairs of halves, of type HALF, in registers and exactly. In
 * bf16, int8 comes out too small by a power of two, which the sums make good at the end.
 *
 * Decoding leaves time for about a dozen instructions a word. That is enough for int8 and E4M3, the
 * formats of nearly all weights. The others are looked up in a table in shared memory. */
#pragma once

#include "kernels/gemm/mma_nt/stage.h"
#include "kernels/nvidia/widen.h"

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

PUMICE_INLINE uint32_t pair_by_table(enum side side, uint32_t word, int pair)
{
    const PUMICE_IN_SHARED uint16_t *table = table_of(side);
    return table[word >> 16 * pair & 0xff] | (uint32_t)table[word >> (16 * pair + 8) & 0xff] << 16;
}

PUMICE_INLINE uint32_t widen_pair(enum widening widening, enum side side, uint32_t word, int pair)
{
    if (widening == FROM_I8)
        return HALF == PUMICE_BF16 ? small_bf16_pair_from_i8(word, pair)
                                   : pair_from_i8(HALF, word, pair);
    if (widening == FROM_E4M3)
        return CONVERTS_E4M3 ? converted_pair_from_e4m3(HALF, word, pair)
                             : pair_from_e4m3(HALF, word, pair);
    return pair_by_table(side, word, pair);
}

/* The values are in units of unit_of(). The CPU has no need to compile this for each word. */
#if defined(__NVPTX__)
PUMICE_INLINE
#else
static __attribute__((noinline))
#endif
pumice_u32x2 widen_word(enum widening widening, enum side side, uint32_t word)
{
    return (pumice_u32x2){widen_pair(widening, side, word, 0), widen_pair(widening, side, word, 1)};
}

PUMICE_INLINE float unit_of(enum widening widening)
{
    return widening == FROM_I8 && HALF == PUMICE_BF16 ? I8_IN_BF16_UNIT : 1;
}
