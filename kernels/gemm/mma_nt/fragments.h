/* What a warp of kernel.c multiplies in one step, which is 32 bytes of each line of weights.
 *
 * The weights are mma.sync's A, in groups of 32 lines that take two products. Row r of product p is
 * line 4 (r % 8) + 2 p + r / 8 of the group, so that a lane's sums for a token are four neighbours
 * in C. The tokens are its B, in eights. The order of k within a step is free, as long as both
 * operands agree: a word of 8-bit weights meets the four halves that lie at the same k.
 *
 * On the CPU the instructions are modelled in C, from the PTX ISA manual. */
#pragma once

#include "kernels/gemm/mma_nt/widen.h"
#include "kernels/nvidia/mma.h"

enum { SIXTEENS = WARP_N / 16, EIGHTS = WARP_M / 8 };

struct fragments {
    pumice_u32x4 weights[SIXTEENS];
    pumice_u32x2 tokens[1 + MIXED][EIGHTS];
};

/* An int8 product's sums are int32, kept as the bits of floats. */
struct sums {
    float of[SIXTEENS][EIGHTS][4];
};

/* A lane's sums for token 8 eight + 2 (lane % 4) + odd, from column 32 group + 4 (lane / 4). */
PUMICE_INLINE real4 quad_of(const struct sums *sums, int group, int eight, int odd)
{
    const float *first = sums->of[2 * group][eight], *second = sums->of[2 * group + 1][eight];
    return (real4){first[odd], first[2 + odd], second[odd], second[2 + odd]};
}

/* A warp's part of the tile, and which of the WARPS_DEEP parts of a slice it takes. */
struct warp {
    uint32_t row, column, part;
};

PUMICE_INLINE struct warp warp_of(uint32_t thread)
{
    uint32_t warp = thread / 32;
    return (struct warp){warp / WARPS_ACROSS % WARPS_DOWN * WARP_M, warp % WARPS_ACROSS * WARP_N,
                         warp / (WARPS_ACROSS * WARPS_DOWN)};
}

PUMICE_INLINE uint32_t warp_lane(void)
{
    return (uint32_t)pumice_thread() % 32;
}

/* The place() from which a lane reads its first fragment, or at which it points ldmatrix. */
PUMICE_INLINE uint32_t first_place(enum side side, uint32_t lane)
{
    struct warp warp = warp_of((uint32_t)pumice_thread());
    uint32_t byte = warp.part * WARP_DEPTH * value_bytes(side);
    if (side == WEIGHTS)
        return place(side, warp.column + lane % 8 * 4 + lane / 8 % 2, byte + lane / 16 * CHUNK);
    if (MIXED)
        return place(side, warp.row + lane / 4, byte + lane % 4 * 8);
    return place(side, warp.row + lane % 8 + lane / 16 * 8, byte + lane / 8 % 2 * CHUNK);
}

#if defined(__NVPTX__)

PUMICE_INLINE pumice_u32x4 load_matrices(int stage, enum side side, int lines, int bytes)
{
    shared row = further(stage, side, first_place(side, warp_lane()), lines, bytes);
    return ldmatrix(shared_address(row), false);
}

/* It goes to and fro, so that each product shares an operand with the one before. */
PUMICE_INLINE void multiply_words(struct sums *sums, const pumice_u32x4 *a, const pumice_u32x2 *b)
{
    PUMICE_UNROLL
    for (int n = 0; n < SIXTEENS * EIGHTS; n++) {
        int i = n / EIGHTS, j = i % 2 ? EIGHTS - 1 - n % EIGHTS : n % EIGHTS;
        if (INTEGER)
            mma_i32((uint32_t *)sums->of[i][j], a[i], b[j].x, b[j].y);
        else
            mma_f32(HALF, sums->of[i][j], a[i], b[j].x, b[j].y);
    }
}

#else

/* Lanes 8 i to 8 i + 7 give the rows of the ith matrix. */
static __attribute__((noinline)) pumice_u32x4 load_matrices(int stage, enum side side, int lines,
                                                            int bytes)
{
    pumice_u32x4 words = 0;
    for (uint32_t i = 0; i < 4; i++) {
        shared row = further(stage, side, first_place(side, 8 * i + warp_lane() / 4), lines, bytes);
        words[i] = ((uint32_t *)row)[warp_lane() % 4];
    }
    return words;
}

enum { WORD_VALUES = INTEGER ? 4 : 2, PRODUCT_DEPTH = 8 * WORD_VALUES };

PUMICE_INLINE void spread(float *line, int half, uint32_t word)
{
    for (int i = 0; i < WORD_VALUES; i++)
        line[(4 * half + warp_lane() % 4) * WORD_VALUES + i] =
            INTEGER ? (float)(int8_t)(word >> 8 * i) : pumice_unpack_pair(HALF, word)[i];
}

/* The warp lays its fragments out as lines of values, from which each lane takes its sums. One
 * product's sum of int8 is exact in a float. */
static __attribute__((noinline)) void multiply_words(struct sums *sums, const pumice_u32x4 *a,
                                                     const pumice_u32x2 *b)
{
    PUMICE_SHARED float warps[WARPS][WARP_N + WARP_M][PRODUCT_DEPTH];
    float (*of_a)[PRODUCT_DEPTH] = warps[pumice_thread() / 32],
          (*of_b)[PRODUCT_DEPTH] = of_a + WARP_N;
    int lane = (int)warp_lane();
    PUMICE_NO_UNROLL
    for (int i = 0; i < 4 * SIXTEENS; i++)
        spread(of_a[i / 4 * 16 + i % 2 * 8 + lane / 4], i % 4 / 2, a[i / 4][i % 4]);
    PUMICE_NO_UNROLL
    for (int j = 0; j < 2 * EIGHTS; j++)
        spread(of_b[j / 2 * 8 + lane / 4], j % 2, b[j / 2][j % 2]);
    warp_barrier();
    PUMICE_NO_UNROLL
    for (int n = 0; n < SIXTEENS * EIGHTS * 4; n++) {
        int i = n / 4 / EIGHTS, j = n / 4 % EIGHTS;
        const float *row = of_a[16 * i + n % 4 / 2 * 8 + lane / 4];
        const float *column = of_b[8 * j + lane % 4 * 2 + n % 2];
        float *to = &sums->of[i][j][n % 4], sum = INTEGER ? 0 : *to;
        for (int k = 0; k < PRODUCT_DEPTH; k++)
            sum += row[k] * column[k];
        *to =
            INTEGER ? pumice_float_from_bits(pumice_float_bits(*to) + (uint32_t)(int32_t)sum) : sum;
    }
    warp_barrier();
}

#endif

_Static_assert(MIXED || EIGHTS % 2 == 0, "ldmatrix loads sixteen tokens");

PUMICE_INLINE struct fragments load_step(int stage, int step)
{
    struct fragments loaded;
    PUMICE_UNROLL
    for (int i = 0; i < SIXTEENS; i++)
        loaded.weights[i] = load_matrices(stage, WEIGHTS, i / 2 * 32 + i % 2 * 2, 32 * step);
    PUMICE_UNROLL
    for (int j = 0; MIXED && j < 2 * EIGHTS; j++)
        loaded.tokens[j / EIGHTS][j % EIGHTS] = *(PUMICE_IN_SHARED pumice_u32x2 *)further(
            stage, TOKENS, first_place(TOKENS, warp_lane()), j % EIGHTS * 8,
            64 * step + j / EIGHTS * 32);
    PUMICE_UNROLL
    for (int j = 1; !MIXED && j < EIGHTS; j += 2) {
        pumice_u32x4 words = load_matrices(stage, TOKENS, 8 * (j - 1), 32 * step);
        loaded.tokens[0][j - 1] = words.xy;
        loaded.tokens[0][j] = words.zw;
    }
    return loaded;
}

/* `widening` is a constant. Values that are widened take two products, of 16 k each. Without the
 * barriers the assembler would start all of a table's look-ups at once, and spill. */
PUMICE_INLINE void multiply_step(struct sums *sums, const struct fragments *step,
                                 enum widening widening)
{
    if (widening == AS_STORED) {
        multiply_words(sums, step->weights, step->tokens[0]);
        return;
    }
    PUMICE_UNROLL
    for (int half = 0; half < 2; half++) {
        pumice_u32x4 a[SIXTEENS];
        pumice_u32x2 b[EIGHTS];
        PUMICE_UNROLL
        for (int i = 0; i < SIXTEENS; i++) {
            pumice_u32x2 words = half ? step->weights[i].zw : step->weights[i].xy;
            pumice_u32x2 upper = widen_word(widening, WEIGHTS, words.x);
            pumice_u32x2 lower = widen_word(widening, WEIGHTS, words.y);
            a[i] = (pumice_u32x4){upper.x, lower.x, upper.y, lower.y};
        }
        if (widening == BY_TABLE && !MIXED)
            warp_barrier();
        PUMICE_UNROLL
        for (int j = 0; j < EIGHTS; j++)
            b[j] = MIXED ? step->tokens[half * MIXED][j]
                         : widen_word(widening, TOKENS, step->tokens[0][j][half]);
        multiply_words(sums, a, b);
        if (widening == BY_TABLE)
            warp_barrier();
    }
}
