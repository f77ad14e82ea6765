/* The accumulators of NVIDIA's tensor cores. mma.sync and wgmma both leave a warp's in blocks of 16
 * rows by 8 columns, four to a lane. Lane l holds two neighbours from column 2 * (l % 4), in row
 * l / 4 and then in row l / 4 + 8. */
#pragma once

#include "kernels/gemm/store.h"
#include "kernels/nvidia/warp.h"

/* The type that the tensor cores add in. */
#ifdef IN_F64
typedef double accumulator;
#else
typedef real accumulator;
#endif

/* How many of `total` lie at or after `first`, up to `most`. It is negative past the end. */
PUMICE_INLINE int remaining(int64_t total, int64_t first, int most)
{
    return total - first < most ? (int)(total - first) : most;
}

/* Whether C = alpha A B, and C's pairs are aligned. `narrow` is c_is_narrow(), as a constant. */
PUMICE_INLINE bool can_store_pairs(const gemm_args *args, bool narrow)
{
    uintptr_t first = (uintptr_t)args->c / (narrow ? 2 : sizeof(real));
    return (first | (uintptr_t)args->ldc | (uintptr_t)args->n) % 2 == 0 && args->alpha != 0 &&
           args->beta == 0 && !args->bias && args->activation == IDENTITY &&
           !has_line_scales(args) &&
           (!sums_are_integers(args) || (args->c_type == PUMICE_I32 && args->alpha == 1));
}

/* Stores such a C straight from the registers: `steps` rows of blocks, `width` columns wide. */
PUMICE_INLINE void store_pairs(const gemm_args *args, bool narrow, int64_t top, int64_t left,
                               const accumulator *accumulators, int steps, int width)
{
    int lane = lane_now();
    int64_t row = top + lane / 4, column = left + (int64_t)(lane % 4) * 2;
    int64_t bytes = narrow ? 2 : sizeof(real);
    int rows = remaining(args->m, row, 16 * steps), columns = remaining(args->n, column, width);
    char *to = (char *)args->c + (row * args->ldc + column) * bytes;
    PUMICE_UNROLL
    for (int down = 0; down < 2 * steps; down++, to += 8 * args->ldc * bytes) {
        PUMICE_UNROLL
        for (int across = 0; across < width / 8; across++) {
            const accumulator *two =
                &accumulators[down / 2 * width / 2 + 4 * across + down % 2 * 2];
            real2 pair = (real2){(real)two[0], (real)two[1]};
            if (!sums_are_integers(args))
                apply_epilogue((struct epilogue){(real)args->alpha}, (real *)&pair, 2, NULL, NULL);
            PUMICE_IN_GLOBAL void *at = (PUMICE_IN_GLOBAL char *)to + bytes * 8 * across;
            if (8 * down >= rows || 8 * across >= columns)
                continue;
            if (narrow)
                *(PUMICE_IN_GLOBAL uint32_t *)at = pack_c_pair(args, (float)pair.x, (float)pair.y);
            else
                *(PUMICE_IN_GLOBAL real2 *)at = pair;
        }
    }
}
