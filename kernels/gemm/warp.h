/* What the kernels for NVIDIA's tensor cores share. Both leave a warp's sums in patches of 16 rows
 * by 8 columns: lane l holds two neighbours from column 2 * (l % 4), in row l / 4 and then in row
 * l / 4 + 8. */
#pragma once

#include "kernels/gemm/tile.h"

/* The type that the tensor cores sum in. */
typedef __typeof__(__builtin_choose_expr(IN_F64, 0.0, 0.0F)) sum;
typedef real real2 __attribute__((ext_vector_type(2)));

/* On a GPU it is read anew. What is computed from it then stays where it is written, and is not
 * kept in registers while the tiles are multiplied. */
PUMICE_INLINE int lane_now(void)
{
    int lane = pumice_thread() & 31;
#if defined(__NVPTX__)
    __asm__ volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
#endif
    return lane;
}

/* Waits for the warp's threads, and orders their memory. */
PUMICE_INLINE void warp_barrier(void)
{
#if defined(__NVPTX__)
    __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory");
#else
    pumice_shuffle(0, 0);
#endif
}

/* How many of `total` lie at or after `first`, up to `most`. It is negative past the end. */
PUMICE_INLINE int remaining(int64_t total, int64_t first, int most)
{
    return total - first < most ? (int)(total - first) : most;
}

/* Whether C = alpha A B, and C's pairs are aligned. `halves` says that C is in 16 bits. */
PUMICE_INLINE bool can_store_pairs(const gemm_args *args, bool halves)
{
    uintptr_t first = (uintptr_t)args->c / (halves ? 2 : sizeof(real));
    return (first | (uintptr_t)args->ldc | (uintptr_t)args->n) % 2 == 0 && args->alpha != 0 &&
           args->beta == 0 && !args->bias && args->activation == IDENTITY;
}

/* Stores such a C straight from the registers: `steps` rows of patches, `width` columns wide. */
PUMICE_INLINE void store_pairs(const gemm_args *args, bool halves, int64_t top, int64_t left,
                               const sum *sums, int steps, int width)
{
    int lane = lane_now();
    int64_t row = top + lane / 4, column = left + (int64_t)(lane % 4) * 2;
    int64_t bytes = halves ? 2 : sizeof(real);
    int rows = remaining(args->m, row, 16 * steps), columns = remaining(args->n, column, width);
    char *to = (char *)args->c + (row * args->ldc + column) * bytes;
    PUMICE_UNROLL
    for (int down = 0; down < 2 * steps; down++, to += 8 * args->ldc * bytes) {
        PUMICE_UNROLL
        for (int across = 0; across < width / 8; across++) {
            const sum *two = &sums[down / 2 * width / 2 + 4 * across + down % 2 * 2];
            real2 pair = (real2){(real)two[0], (real)two[1]} * (real)args->alpha;
            PUMICE_IN_GLOBAL void *at = (PUMICE_IN_GLOBAL char *)to + bytes * 8 * across;
            if (8 * down >= rows || 8 * across >= columns)
                continue;
            if (halves)
                *(PUMICE_IN_GLOBAL uint32_t *)at =
                    pumice_pack_pair(TYPE, (float)pair.x, (float)pair.y);
            else
                *(PUMICE_IN_GLOBAL real2 *)at = pair;
        }
    }
}
