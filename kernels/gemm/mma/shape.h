/* How kernel.c divides its tile and its shared memory. It all follows from the manifest's line. */
#pragma once

#include "kernels/gemm/accumulators.h"
#include "kernels/gemm/mma/args.h"

#ifndef VALUES
#define VALUES 1
#endif

#if defined(__NVPTX__)
enum { TURING = PUMICE_TARGET_SM < 80 };
#else
enum { TURING = false };
#endif

/* Lines and k count whole elements here, but the tile's width counts the parts of a complex C. */
enum {
    WIDE = sizeof(accumulator) == 8, /* the products are in f64 */
    COMPLEX = VALUES == 2,
    BYTES = VALUES * ELEMENT_BYTES, /* of a whole element */
    A_LINES = TILE_M,
    B_LINES = TILE_N / VALUES,

    DEPTH = MMA_DEPTH(BYTES, A_LINES + B_LINES),
    LINE_BYTES = MMA_LINE_BYTES(BYTES, WIDE, A_LINES + B_LINES),
    B_AT = A_LINES * LINE_BYTES,
    STAGE_BYTES = (A_LINES + B_LINES) * LINE_BYTES,
    STAGES = MMA_STAGES(BYTES, LINE_BYTES, A_LINES + B_LINES, TURING),

    /* One instruction takes STEP_ROWS lines of A and eight of B, for STEP_DEPTH of k. */
    STEP_ROWS = 16 / VALUES,
    STEP_DEPTH = BYTES == 2 ? 16 : 8 / VALUES,
    WARPS_ACROSS = TILE_M >= 4 * TILE_N ? 1 : 2,
    WARPS_DOWN = PUMICE_BLOCK_THREADS / 32 / WARPS_ACROSS,
    ROW_STEPS = A_LINES / WARPS_DOWN / STEP_ROWS,
    EIGHTS = B_LINES / WARPS_ACROSS / 8,
    ACCUMULATORS = ROW_STEPS * EIGHTS * 4, /* of a lane */
    WARP_COLUMNS = TILE_N / WARPS_ACROSS,
};

_Static_assert(TYPE == ACCUMULATOR || TYPE == PUMICE_F16 || TYPE == PUMICE_BF16,
               "a word is one real or two halves");
_Static_assert(!COMPLEX || WIDE, "complex products are in f64");
_Static_assert(A_LINES % (STEP_ROWS * WARPS_DOWN) == 0 && B_LINES % (8 * WARPS_ACROSS) == 0,
               "a warp has whole fragments");
_Static_assert(WIDE || (A_LINES >= 64 && B_LINES >= 64), "LINE_BYTES covers either padding");
_Static_assert(DEPTH / STEP_DEPTH % 2 == 0, "two sets of fragments take turns within a stage");
_Static_assert(STAGES *STAGE_BYTES <= (TURING ? 63 : 98) * 1024, "the smallest card has room");

typedef PUMICE_IN_SHARED char *shared;

#if defined(__NVPTX__)
extern PUMICE_IN_SHARED __attribute__((aligned(128))) char stages[];
#else
PUMICE_SHARED __attribute__((aligned(32))) char stages[STAGES * STAGE_BYTES];
#endif

/* The bytes between an operand's rows in a stage. */
PUMICE_INLINE int pitch_of(bool k_major, int lines)
{
    return ((k_major ? DEPTH : lines) + MMA_PAD(BYTES, WIDE, k_major)) * BYTES;
}

/* Where a byte of a row lies among its operand's. A swizzle XORs a key from the row's number into
 * the address, within 128 bytes, so that the lanes of a load meet no bank twice. Unlike padding it
 * leaves the rows aligned, which cp.async is the faster for. */
PUMICE_INLINE uint32_t place(bool k_major, int lines, uint32_t row, uint32_t byte)
{
    uint32_t key = !WIDE                   ? 0
                   : BYTES == 16           ? row % 8 / 4 * 64 * k_major + row % 4 * 16 * !k_major
                   : BYTES == 4 && k_major ? row % 8 * 16
                                           : row % 4 * 32;
    return row * pitch_of(k_major, lines) + (byte ^ key);
}

/* Where a warp's part of the tile starts, in lines of A and of B. */
struct share {
    int row, column;
};

PUMICE_INLINE struct share warp_share(void)
{
    int warp = pumice_thread() / 32;
    return (struct share){warp / WARPS_ACROSS * STEP_ROWS * ROW_STEPS,
                          warp % WARPS_ACROSS * 8 * EIGHTS};
}
