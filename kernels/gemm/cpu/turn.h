/* Turning lines of `real` round in registers, so that a vector holds one k of WIDTH lines. Values
 * are only moved, so any words of that size may stand in for them. */
#pragma once

#include "kernels/gemm/cpu/vectors.h"

/* Processors shuffle cheaply only within 16 bytes. So loads put each line's piece where it belongs
 * in a vector, and squares of PIECE by PIECE are transposed side by side. */
enum { PIECE = 16 / sizeof(real) };

/* A piece from `at` in every PIECE'th of the lines. */
SIMD_INLINE floats load_pieces(const real *const *lines, int64_t at)
{
#define PIECE_OF(i) _mm_loadu_ps((const float *)(lines[(ptrdiff_t)(i) * PIECE] + at))
#if defined(PUMICE_ISA_AVX512)
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm256_setr_m128(PIECE_OF(0), PIECE_OF(1))),
                              _mm256_setr_m128(PIECE_OF(2), PIECE_OF(3)), 1);
#elif defined(PUMICE_ISA_AVX2)
    return _mm256_setr_m128(PIECE_OF(0), PIECE_OF(1));
#else
    return load_floats(lines[0] + at, PUMICE_F32);
#endif
#undef PIECE_OF
}

/* Interleaves units of 4 or 8 bytes from the low or high half of each piece. */
SIMD_INLINE floats interleave(floats a, floats b, int bytes, bool high)
{
#if defined(PUMICE_ISA_AVX512)
    if (bytes == 4)
        return high ? _mm512_unpackhi_ps(a, b) : _mm512_unpacklo_ps(a, b);
    return high ? _mm512_shuffle_ps(a, b, 0xee) : _mm512_shuffle_ps(a, b, 0x44);
#elif defined(PUMICE_ISA_AVX2)
    if (bytes == 4)
        return high ? _mm256_unpackhi_ps(a, b) : _mm256_unpacklo_ps(a, b);
    return high ? _mm256_shuffle_ps(a, b, 0xee) : _mm256_shuffle_ps(a, b, 0x44);
#else
    if (bytes == 4)
        return high ? (floats){a[2], b[2], a[3], b[3]} : (floats){a[0], b[0], a[1], b[1]};
    return high ? (floats){a[2], a[3], b[2], b[3]} : (floats){a[0], a[1], b[0], b[1]};
#endif
}

/* Transposes each square that PIECE vectors make of their pieces. */
SIMD_INLINE void turn_squares(vector turned[4], const floats *rows)
{
    floats a = rows[0], b = rows[1];
    if (PIECE == 2) {
        turned[0] = (vector)interleave(a, b, 8, false);
        turned[1] = (vector)interleave(a, b, 8, true);
        return;
    }
    floats c = rows[PIECE - 2], d = rows[PIECE - 1];
    SIMD_UNROLL
    for (int i = 0; i < 4; i++)
        turned[i] =
            (vector)interleave(interleave(a, b, 4, i / 2), interleave(c, d, 4, i / 2), 8, i % 2);
}

/* Gives the WIDTH lines' values at k, k + 1 and so on, as PIECE vectors. */
SIMD_INLINE void turn_piece(vector turned[4], const real *const *lines, int64_t k)
{
    floats rows[PIECE];
    SIMD_UNROLL
    for (int i = 0; i < PIECE; i++)
        rows[i] = load_pieces(lines + i, k);
    turn_squares(turned, rows);
}

/* Writes a vector for each k, `step` values apart and in order of k. Where there are fewer than
 * WIDTH lines, the last stands for the missing ones. */
SIMD_INLINE void turn_lines(real *to, int64_t step, const real *from, int64_t stride, int64_t count,
                            int64_t depth)
{
    const real *lines[WIDTH];
    SIMD_UNROLL
    for (int i = 0; i < WIDTH; i++, from += i < count ? stride : 0)
        lines[i] = from;
    if (depth < PIECE) {
        for (int64_t k = 0; k < depth; k++) {
            vector values = {0};
            SIMD_UNROLL
            for (int i = 0; i < WIDTH; i++)
                values[i] = lines[i][k];
            store_vector(to + k * step, 0, values);
        }
        return;
    }
    for (int64_t next = 0; next < depth; next += PIECE) {
        int64_t k = next + PIECE <= depth ? next : depth - PIECE; /* the last piece may overlap */
        vector turned[4];
        turn_piece(turned, lines, k);
        SIMD_UNROLL
        for (int i = 0; i < PIECE; i++)
            store_vector(to + (k + i) * step, 0, turned[i]);
    }
}
