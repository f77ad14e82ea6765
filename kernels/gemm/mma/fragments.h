/* The operands of mma.sync as kernel.c holds them. On the CPU the instructions are modelled in C,
 * from the PTX ISA manual, so that the kernel's tests need no GPU.
 *
 * A fragment is 16 lines of 8 words, spread over a warp as kernels/nvidia/mma.h describes. */
#pragma once

#include "kernels/gemm/accumulators.h"
#include "kernels/gemm/mma/args.h"
#include "kernels/nvidia/mma.h"

#ifdef IN_F64
typedef double word;
#else
typedef uint32_t word;
#endif
typedef word fragment __attribute__((ext_vector_type(4)));

enum {
    WARPS_DOWN = PUMICE_BLOCK_THREADS / 64, /* and two across */
    ROW_STEPS = TILE_M / WARPS_DOWN / 16,
    COLUMN_STEPS = TILE_N / 2 / 16,
    ROW_VALUES = COLUMN_STEPS * 8, /* of a lane, in a step's 16 rows */
};

typedef PUMICE_IN_SHARED char *shared;

PUMICE_INLINE int warp_lane(void)
{
    return pumice_thread() & 31;
}

/* A fragment of halves in a stage. B's middle words are loaded the other way round, which leaves
 * them in the registers that the product wants them in. */
struct halves {
    shared corner;
    int pitch;
    bool k_major, of_b;
};

/* Where `lane` points ldmatrix. */
PUMICE_INLINE shared row_for(struct halves from, int lane)
{
    int low = lane / 8 % 2 * 8, high = lane / 16 * 8;
    int line = from.of_b ? high : low, k = from.of_b ? low : high;
    return from.corner +
           (((from.k_major ? line : k) + lane % 8) * from.pitch + (from.k_major ? k : line) * 2);
}

#if defined(__NVPTX__)

enum { TURING = PUMICE_TARGET_SM < 80 };

PUMICE_INLINE pumice_u32x4 load_halves(struct halves from)
{
    return ldmatrix(shared_address(row_for(from, warp_lane())), !from.k_major);
}

PUMICE_INLINE void multiply_fragments(accumulator *accumulators, const fragment *a,
                                      const fragment *b)
{
    PUMICE_UNROLL
    for (int i = 0; i < ROW_STEPS * 2 * COLUMN_STEPS; i++) {
        int down = i / (2 * COLUMN_STEPS), across = i % (2 * COLUMN_STEPS);
        word low = b[across / 2][across % 2], high = b[across / 2][across % 2 + 2];
#ifdef IN_F64
        mma_f64(&accumulators[4 * i], a[down], low, high);
#else
        mma_f32(TYPE, &accumulators[4 * i], a[down], low, high);
#endif
    }
}

#else

enum { TURING = false };

/* Lanes 8 i to 8 i + 7 give the rows of the ith matrix of 8 x 8. */
PUMICE_INLINE pumice_u32x4 load_halves(struct halves from)
{
    pumice_u32x4 words = 0;
    for (int i = 0; i < 8; i++) {
        int line = warp_lane() / 4, k = warp_lane() % 4 * 2 + i % 2;
        shared row = row_for(from, i / 2 * 8 + (from.k_major ? line : k));
        words[i / 2] |= (uint32_t)((uint16_t *)row)[from.k_major ? k : line] << i % 2 * 16;
    }
    return words;
}

PUMICE_INLINE void spread(accumulator (*lines)[16], fragment words)
{
    for (int i = 0; i < 4; i++) {
        accumulator *to = &lines[warp_lane() / 4 + i % 2 * 8][(warp_lane() % 4 + i / 2 * 4) * 2];
        if (ELEMENT_BYTES == 2) {
            pumice_f32x2 pair = pumice_unpack_pair(TYPE, (uint32_t)words[i]);
            to[0] = pair.x, to[1] = pair.y;
        } else {
            to[0] = sizeof(word) == 8 ? (accumulator)words[i]
                                      : pumice_float_from_bits((uint32_t)words[i]),
            to[1] = 0;
        }
    }
}

/* The warp lays its fragments out as lines of values, from which each lane takes its accumulators.
 */
static void multiply_fragments(accumulator *accumulators, const fragment *a, const fragment *b)
{
    PUMICE_SHARED accumulator warps[PUMICE_BLOCK_THREADS / 32][ROW_STEPS + COLUMN_STEPS][16][16];
    accumulator(*lines)[16][16] = warps[pumice_thread() / 32];
    for (int i = 0; i < ROW_STEPS + COLUMN_STEPS; i++)
        spread(lines[i], i < ROW_STEPS ? a[i] : b[i - ROW_STEPS]);
    warp_barrier();
    for (int i = 0; i < ROW_STEPS * ROW_VALUES; i++) {
        int column = i % ROW_VALUES / 4 * 8 + warp_lane() % 4 * 2 + i % 2;
        const accumulator *of_a = lines[i / ROW_VALUES][warp_lane() / 4 + i % 4 / 2 * 8];
        const accumulator *of_b = lines[ROW_STEPS + column / 16][column % 16];
        for (int k = 0; k < 16; k++)
            accumulators[i] += of_a[k] * of_b[k];
    }
    warp_barrier();
}

#endif
