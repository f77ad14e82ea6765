/* Widening 8-bit operands to halves, for kernels that learn the format at run time.
 *
 * Every value of int8 and of the four fp8 formats is exact in f16, and in bf16 too. Each step below
 * works on two values in a word, and goes over all the words before the next test of the format. So
 * the tests cost little, and the formats share most of their code. */
#pragma once

#include "kernels/gemm/store.h"

/* Whether this is such a kernel. It is compiled for f16 times i8, and takes any 8-bit or 16-bit
 * type for either operand. */
enum { WIDENS = EIGHT_BIT && ELEMENT_BYTES == 2 };

PUMICE_INLINE bool needs_widening(pumice_type type)
{
    return WIDENS && type != PUMICE_F16 && type != PUMICE_BF16;
}

/* What turns a count of an operand's elements into bytes. */
PUMICE_INLINE int byte_shift(pumice_type type)
{
    return needs_widening(type) ? 0 : __builtin_ctz(ELEMENT_BYTES);
}

/* ---- Codes to halves ---- */

typedef uint16_t u16x2 __attribute__((ext_vector_type(2)));
typedef int16_t i16x2 __attribute__((ext_vector_type(2)));

#define BOTH_HALVES(bits) ((uint32_t)(bits) * 0x10001U)

/* Two of a word's codes, the first or the last, in the high bytes of its halves. That is all it
 * takes to make E5M2 into f16. */
PUMICE_INLINE uint32_t spread_codes(uint32_t codes, bool last)
{
#if defined(__AMDGCN__)
    return __builtin_amdgcn_perm(0, codes, last ? 0x030c020c : 0x010c000c);
#else
    codes >>= last ? 16 : 0;
    return (codes & 0xff) << 8 | (codes & 0xff00) << 16;
#endif
}

/* For results that are exact in f16. */
PUMICE_INLINE uint32_t f16_pair_fma(uint32_t pair, float factor, float term)
{
#if defined(__AMDGCN__) || defined(__NVPTX__)
    pumice_f16x2 values = __builtin_bit_cast(pumice_f16x2, pair);
    return __builtin_bit_cast(uint32_t, values *(_Float16)factor + (_Float16)term);
#else
    pumice_f32x2 values = pumice_unpack_pair(PUMICE_F16, pair) * factor + term;
    return pumice_pack_pair(PUMICE_F16, values.x, values.y);
#endif
}

/* An f16 from 1024 to 2047 has the integer that it exceeds 1024 by as its fraction. */
PUMICE_INLINE uint32_t i8_to_f16(uint32_t spread)
{
    return f16_pair_fma(spread >> 8 ^ BOTH_HALVES(0x6480), 1, -(1024 + 128));
}

/* The exponent gains a fifth bit, and a multiplication corrects its bias, for subnormals too. That
 * bit is set only in OCP's NaN, whose seven ones carry into it. */
PUMICE_INLINE uint32_t e4m3_to_f16(uint32_t spread, bool fnuz)
{
    uint32_t pair =
        __builtin_bit_cast(uint32_t, __builtin_bit_cast(i16x2, spread) >> 1) & BOTH_HALVES(0xbf80);
    pair |= (pair + BOTH_HALVES(0x80)) & BOTH_HALVES(fnuz ? 0 : 0x4000);
    return f16_pair_fma(pair, fnuz ? 128 : 256, -0.0F);
}

/* Half of what the same bits are in f16. No multiplication would do, as the largest exponent is
 * finite here. The exponent falls by one, or a value that ends up subnormal loses half its bits. */
PUMICE_INLINE uint32_t e5m2_fnuz_to_f16(uint32_t spread)
{
    u16x2 half = __builtin_bit_cast(u16x2, spread >> 1 & BOTH_HALVES(0x3fff));
    return spread - __builtin_bit_cast(uint32_t, __builtin_elementwise_min(half, (u16x2)0x400));
}

/* FNUZ's NaN has the bits of -0, the only ones whose lowest set bit is the sign. */
PUMICE_INLINE uint32_t minus_zero_to_nan(uint32_t pair)
{
    u16x2 bits = __builtin_bit_cast(u16x2, pair);
    return pair | __builtin_bit_cast(uint32_t, __builtin_bit_cast(i16x2, bits & -bits) >> 15);
}

/* For values that have at most 8 significant bits. */
PUMICE_INLINE uint32_t f16_to_bf16(uint32_t pair)
{
    pumice_f32x2 values = pumice_unpack_pair(PUMICE_F16, pair);
    return pumice_float_bits(values.x) >> 16 | (pumice_float_bits(values.y) & 0xffff0000);
}

/* Turns `count` words of spread codes into pairs of f16. `type` is any of the 8-bit types. */
PUMICE_INLINE void codes_to_f16(pumice_type type, uint32_t *pairs, int count)
{
    bool fnuz = type == PUMICE_E4M3_FNUZ || type == PUMICE_E5M2_FNUZ;
    if (type == PUMICE_I8) {
        FOR_EACH (i, count)
            pairs[i] = i8_to_f16(pairs[i]);
    }
    if (type == PUMICE_E4M3 || type == PUMICE_E4M3_FNUZ) {
        FOR_EACH (i, count)
            pairs[i] = e4m3_to_f16(pairs[i], fnuz);
    }
    if (type == PUMICE_E5M2_FNUZ) {
        FOR_EACH (i, count)
            pairs[i] = e5m2_fnuz_to_f16(pairs[i]);
    }
    if (fnuz) {
        FOR_EACH (i, count)
            pairs[i] = minus_zero_to_nan(pairs[i]);
    }
}

/* ---- Quads ----
 * These are tile.h's functions for an operand of that type. Codes fill the first half of a quad. */

/* Four bytes travel as a word, since the compiler would give each of a vector's a register. */
typedef __typeof__(__builtin_choose_expr(ELEMENT_BYTES == 1, (uint32_t)0, (quad){0})) any_quad;

PUMICE_INLINE bool has_aligned_quads(pumice_type type, const struct matrix *matrix)
{
    uintptr_t address_bits = (uintptr_t)matrix->data | (uintptr_t)matrix->stride;
    return needs_widening(type) ? address_bits % 4 == 0 : matrix->aligned;
}

PUMICE_INLINE any_quad quad_of_bits(uint64_t bits)
{
    any_quad values = 0;
    __builtin_memcpy(&values, &bits, sizeof values < sizeof bits ? sizeof values : sizeof bits);
    return values;
}

PUMICE_INLINE any_quad load_aligned_quad(pumice_type type, const char *from)
{
    if (needs_widening(type))
        return quad_of_bits(*(const PUMICE_IN_GLOBAL uint32_t *)from);
    return *(const PUMICE_IN_GLOBAL any_quad *)from;
}

PUMICE_INLINE any_quad load_quad_of(pumice_type type, const struct matrix *matrix, int64_t row,
                                    int64_t column)
{
    if (!EIGHT_BIT)
        return __builtin_bit_cast(any_quad, load_quad(matrix, row, column));
    int64_t count = matrix->columns - column;
    if (row >= matrix->rows || count <= 0)
        return 0;
    int shift = byte_shift(type);
    const char *start = (const char *)matrix->data + ((row * matrix->stride + column) << shift);
    if (has_aligned_quads(type, matrix) && count >= 4)
        return load_aligned_quad(type, start);
    uint64_t bits = 0;
    PUMICE_NO_UNROLL
    for (int left = (count < 4 ? (int)count : 4) << shift; left > 0; left--)
        bits = bits << 8 | pumice_load_bits(start + left - 1, 1).x;
    return quad_of_bits(bits);
}

/* `count` is at most 4. */
PUMICE_INLINE void widen_quads(pumice_type type, const any_quad *quads, real4 *values, int count)
{
    if (!WIDENS) {
        FOR_EACH (i, count)
            values[i] = widen(__builtin_bit_cast(quad, quads[i]));
        return;
    }
    uint32_t pairs[8];
    __builtin_memcpy(pairs, quads, (size_t)count * sizeof(uint32_t[2]));
    if (needs_widening(type)) {
        FOR_EACH (i, count) {
            pairs[2 * i + 1] = spread_codes(pairs[2 * i], true);
            pairs[2 * i] = spread_codes(pairs[2 * i], false);
        }
        codes_to_f16(type, pairs, 2 * count);
    }
    FOR_EACH (i, count) {
        pumice_u32x4 words = {pairs[2 * i], pairs[2 * i + 1], 0, 0};
        pumice_f32x4 wide = type == PUMICE_BF16 ? pumice_unpack(PUMICE_BF16, words).lo
                                                : pumice_unpack(PUMICE_F16, words).lo;
        values[i] = __builtin_convertvector(wide, real4);
    }
}

/* ---- Scales that vary along k ---- */

/* The block_factor of a tile's `line`th line, where the tile starts at line `first` of `lines`.
 * Past the last line it is that line's. Most of the address is the same for the whole block. The
 * load names global memory, or on AMD's chips every wait for the LDS would wait for it too. */
PUMICE_INLINE real factor_in_tile(struct gemm_scale scale, int64_t first, int64_t lines,
                                  uint32_t line, int64_t k)
{
    _Static_assert(!EIGHT_BIT || SCALE_BLOCK % TILE_M == 0, "a tile's rows lie in one block");
    _Static_assert(!EIGHT_BIT || SCALE_BLOCK % TILE_N == 0, "and so do its columns");
    if (!scale.k_stride)
        return 1;
    const float *of_tile = scale.data + (first >> scale.line_bits) * scale.line_stride +
                           (k >> SCALE_BLOCK_BITS) * scale.k_stride;
    uint32_t last = lines - first < SCALE_BLOCK ? (uint32_t)(lines - first) - 1 : SCALE_BLOCK;
    uint64_t at =
        (uint64_t)((line < last ? line : last) >> scale.line_bits) * (uint32_t)scale.line_stride;
    return ((const PUMICE_IN_GLOBAL float *)of_tile)[at];
}

PUMICE_INLINE real4 factors_of_quad(struct gemm_scale scale, int64_t first, int64_t lines, int line,
                                    int64_t k)
{
    real4 factors;
    FOR_EACH (i, 4)
        factors[i] = factor_in_tile(scale, first, lines, (uint32_t)(line + i), k);
    return factors;
}

/* The value of an int32 sum that is kept as a float's bits. */
PUMICE_INLINE real integer_sum(real bits)
{
    return (real)(int32_t)pumice_float_bits((float)bits);
}
