/* Scales that vary along k. The sums of each 128 k start from zero, and are then multiplied by the
 * factors of their row and column, and added to a second set, the totals.
 *
 * The LDS has no room for the factors. A lane loads those of its own rows, and that of one of the
 * wave's columns, which the lanes then hand to one another. */
#pragma once

#include "kernels/gemm/amd_matrix/shape.h"

struct factors {
    real of_rows[DOWN], of_column;
};

/* For the block of k that has `k`. */
PUMICE_INLINE struct factors load_factors(const struct job *job, int64_t k)
{
    _Static_assert(!EIGHT_BIT || WAVE_COLUMNS <= PUMICE_TARGET_WAVE, "each column has a lane");
    const gemm_args *args = &job->args;
    uint32_t thread = pinned_thread(), row = wave_row(thread) + thread % 16;
    uint32_t column = wave_column(thread) + thread % WAVE_COLUMNS;
    struct factors factors;
    FOR_EACH (i, DOWN)
        factors.of_rows[i] =
            factor_in_tile(args->a.scale, job->top, args->m, row + 16 * (uint32_t)i, k);
    factors.of_column = factor_in_tile(args->b.scale, job->left, args->n, column, k);
    return factors;
}

/* Moves the sums to the totals, and leaves zeros. */
PUMICE_INLINE void close_block(block_sums totals[DOWN][ACROSS], block_sums sums[DOWN][ACROSS],
                               const struct factors *factors, bool integers)
{
    if (integers) {
        FOR_EACH (n, DOWN * ACROSS * LANE_SUMS) {
            block_sums *block = &sums[n / LANE_SUMS / ACROSS][n / LANE_SUMS % ACROSS];
            (*block)[n % LANE_SUMS] = integer_sum((*block)[n % LANE_SUMS]);
        }
    }
    uint32_t group = pinned_thread() / 16 % GROUPS;
    FOR_EACH (j, ACROSS) {
        block_sums of_columns;
        FOR_EACH (n, LANE_SUMS)
            of_columns[n] = pumice_float_from_bits(
                pumice_shuffle(pumice_float_bits((float)factors->of_column),
                               16 * j + (int)sum_column(group, (uint32_t)n)));
        FOR_EACH (i, DOWN) {
            totals[i][j] += sums[i][j] * (of_columns * factors->of_rows[i]);
            sums[i][j] = 0;
        }
        schedule_fence();
    }
}
