/* How a warp of kernel.c turns its accumulators into C. `top` and `left` are the warp's. */
#pragma once

#include "kernels/gemm/mma/fragments.h"

/* A lane has two pairs of neighbours in C from each instruction. */
PUMICE_INLINE real2 pair_of(const accumulator *accumulators, int down, int across, int pair)
{
    const accumulator *four = &accumulators[4 * (down * EIGHTS + across)];
    return COMPLEX ? (real2){(real)four[pair], (real)four[pair + 2]}
                   : (real2){(real)four[2 * pair], (real)four[2 * pair + 1]};
}

/* Where one lies among the instruction's results. */
PUMICE_INLINE int row_of_pair(int lane, int pair)
{
    return COMPLEX ? line_at(lane / 4) : lane / 4 + 8 * pair;
}

PUMICE_INLINE int column_of_pair(int lane, int pair)
{
    return COMPLEX ? 2 * line_at(lane % 4 * 2 + pair) : lane % 4 * 2;
}

/* A step's rows at a time go through shared memory, and come back as quads. */
PUMICE_INLINE void store_general(const gemm_args *args, int64_t top, int64_t left,
                                 const accumulator *accumulators)
{
    enum { PITCH = WARP_COLUMNS + 8, ROW_QUADS = WARP_COLUMNS / 4 };
    _Static_assert(sizeof(real[PUMICE_BLOCK_THREADS / 32][STEP_ROWS][PITCH]) <=
                       STAGES * STAGE_BYTES,
                   "the stages have room for the staging");
    PUMICE_IN_SHARED real *rows =
        (PUMICE_IN_SHARED real *)stages + pumice_thread() / 32 * STEP_ROWS * PITCH;
    int lane = warp_lane();
    PUMICE_NO_UNROLL
    for (int step = 0; step < ROW_STEPS; step++, top += STEP_ROWS) {
        PUMICE_UNROLL
        for (int i = 0; i < ROW_STEPS * EIGHTS * 2; i++) {
            int down = i / 2 / EIGHTS, across = i / 2 % EIGHTS;
            int at = row_of_pair(lane, i % 2) * PITCH + column_of_pair(lane, i % 2);
            if (down == step)
                *(PUMICE_IN_SHARED real2 *)&rows[at + 8 * VALUES * across] =
                    pair_of(accumulators, down, across, i % 2);
        }
        warp_barrier();
        PUMICE_NO_UNROLL
        for (int i = lane; i < STEP_ROWS * ROW_QUADS; i += 32) {
            int row = i / ROW_QUADS, column = i % ROW_QUADS * 4;
            finish_quad(args, top + row, left + column,
                        *(PUMICE_IN_SHARED real4 *)&rows[row * PITCH + column]);
        }
        warp_barrier();
    }
}

/* What is left of a complex product: A's conjugation (see expand()), and the factor. A real factor
 * leaves an infinite part to itself, and makes no NaN of the other. */
PUMICE_INLINE void complete_complex(const mma_args *launch, accumulator *accumulators)
{
    accumulator x = (accumulator)launch->factor_re, y = (accumulator)launch->factor_im;
    if (launch->conjugated & CONJUGATED_A) {
        FOR_EACH (i, ROW_STEPS * EIGHTS * 2)
            accumulators[i / 2 * 4 + 2 + i % 2] = 0 - accumulators[i / 2 * 4 + 2 + i % 2];
    }
    if (y != 0) {
        FOR_EACH (i, ROW_STEPS * EIGHTS * 2) {
            accumulator *first = &accumulators[i / 2 * 4 + i % 2], re = first[0], im = first[2];
            first[0] = re * x - im * y, first[2] = re * y + im * x;
        }
    }
}

PUMICE_INLINE bool can_store_directly(const gemm_args *args)
{
    if (!COMPLEX)
        return can_store_pairs(args, c_is_narrow(args));
    uintptr_t first = (uintptr_t)args->c / sizeof(real);
    return (first | (uintptr_t)args->ldc | (uintptr_t)args->n) % (16 / sizeof(real)) == 0 &&
           can_store_pairs(args, false);
}

/* Straight from the registers, 16 bytes at a time: one element in f64, and two in f32. */
PUMICE_INLINE void store_complex(const gemm_args *args, int64_t top, int64_t left,
                                 const accumulator *accumulators)
{
    enum { STORES = sizeof(real4) / 16 };
    int lane = lane_now();
    int64_t row = top + row_of_pair(lane, 0), column = left + column_of_pair(lane, 0);
    int rows = remaining(args->m, row, TILE_M), columns = remaining(args->n, column, TILE_N);
    real *to = (real *)args->c + (row * args->ldc + column);
    PUMICE_UNROLL
    for (int down = 0; down < ROW_STEPS; down++, to += STEP_ROWS * args->ldc) {
        PUMICE_UNROLL
        for (int i = 0; i < EIGHTS * STORES; i++) {
            int across = i / STORES, further = 16 * across + column_of_pair(0, i % STORES);
            real_pieces results;
            results.values.lo = pair_of(accumulators, down, across, 0) * (real)args->alpha;
            results.values.hi = pair_of(accumulators, down, across, 1) * (real)args->alpha;
            if (STEP_ROWS * down < rows && further < columns)
                pumice_store_bits(to + further, 16, results.pieces[i % STORES]);
        }
    }
}

PUMICE_INLINE void store_directly(const gemm_args *args, int64_t top, int64_t left,
                                  const accumulator *accumulators)
{
    if (COMPLEX)
        store_complex(args, top, left, accumulators);
    else if (c_is_narrow(args))
        store_pairs(args, true, top, left, accumulators, ROW_STEPS, WARP_COLUMNS);
    else
        store_pairs(args, false, top, left, accumulators, ROW_STEPS, WARP_COLUMNS);
}
