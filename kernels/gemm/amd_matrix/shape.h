/* How a tile is divided among a block's waves, and a wave's part into matrix instructions. */
#pragma once

#include "kernels/gemm/amd_matrix/instructions.h"
#include "kernels/gemm/amd_matrix/slices.h"

/* An MI100 keeps half of its registers for sums, and the rest are too few for a steady loop beside
 * the totals of scales.h. */
#if defined(__gfx908__)
enum { FEW_REGISTERS = true };
#else
enum { FEW_REGISTERS = false };
#endif

enum {
    WAVES = PUMICE_BLOCK_THREADS / PUMICE_TARGET_WAVE,
    STACKED = WAVES_DOWN(TILE_M, WAVES),
    WAVE_ROWS = TILE_M / STACKED,
    WAVE_COLUMNS = TILE_N / (WAVES / STACKED),
    DOWN = WAVE_ROWS / 16, /* a wave's blocks */
    ACROSS = WAVE_COLUMNS / 16,
    STEPS = LINE_CHUNKS / STEP_CHUNKS,
    ROW_PRODUCTS = ACROSS * PARTS, /* the matrix instructions for a row of blocks, in a step */
    STEP_PRODUCTS = DOWN * ROW_PRODUCTS,
    A_LINES = TILE_M < PERIOD ? PERIOD : TILE_M,
    LDS_BYTES = (A_LINES + TILE_N) * LINE_BYTES,

    /* A large tile is bound by its products, and gets a steady loop for each layout or, with
     * 8-bit factors, for each instruction. */
    IS_LARGE = TILE_M >= 128 && FACTOR_TYPE == TYPE && !WIDENS && !(EIGHT_BIT && FEW_REGISTERS),
};

_Static_assert(PUMICE_BLOCK_THREADS == BLOCK_THREADS(TILE_M), "the host reckons with this");
_Static_assert(WAVE_ROWS % 16 == 0 && WAVE_COLUMNS % 16 == 0, "a wave owns whole blocks");
_Static_assert(TILE_N % PERIOD == 0 && A_LINES <= TILE_N, "B's slice is the larger");
_Static_assert(TILE_N *LINE_CHUNKS <= MOST_LOADS * PUMICE_BLOCK_THREADS, "a reader holds a slice");
_Static_assert(LDS_BYTES <= 64 * 1024, "a block has 64 KiB of LDS");

/* Where the thread's wave starts in the tile. */
PUMICE_INLINE uint32_t wave_row(uint32_t thread)
{
    return thread / PUMICE_TARGET_WAVE % STACKED * WAVE_ROWS;
}

PUMICE_INLINE uint32_t wave_column(uint32_t thread)
{
    return thread / PUMICE_TARGET_WAVE / STACKED * WAVE_COLUMNS;
}
