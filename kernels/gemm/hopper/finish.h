/* A layer's usual ending, applied to the accumulators where they are: scales, a bias and ReLU.
 *
 * An SM has few warps to run, so every load, test and jump is waited for in full. The terms are
 * therefore loaded for the whole tile at once. */
#pragma once

#include "kernels/gemm/hopper/store.h"

enum { PARTS = TALL ? 2 : 1 };

/* A warp's accumulators: the upper part's, and the lower's. */
struct results {
    struct place place;
    float *parts[2];
    bool has_lower;
    float of_rows[2 * PARTS], of_column; /* see load_first_scales() */
};

/* The `i`th of the lane's rows, of which each part has two. */
PUMICE_INLINE int row_of_lane(const struct results *results, int lane, int i)
{
    return results->place.row + lane / 4 + i % 2 * 8 + i / 2 * HOPPER_UPPER_ROWS;
}

/* Comes before the tile is multiplied. It loads the factors of the lane's rows and of its first
 * column, which is all that a narrow tile needs, and asks for the other columns'. */
PUMICE_INLINE void load_first_scales(const gemm_args *args, struct results *results)
{
    struct place place = results->place;
    int lane = lane_now();
    FOR_EACH (i, 2 * PARTS) {
        int row = row_of_lane(results, lane, i);
        results->of_rows[i] = load_factor(scales_results(args->a.scale, place) && row < args->m,
                                          factors_at(args->a.scale, place.item, row));
    }
    bool scaled = scales_results(args->b.scale, place);
    int column = args->b.scale.line_stride ? lane : 0;
    results->of_column = load_factor(scaled && column < place.columns,
                                     factors_at(args->b.scale, place.item, place.column + column));
    if (scaled && 32 + 8 * lane < place.columns)
        prefetch_to_l1(factors_at(args->b.scale, place.item, place.column + 32 + 8 * lane));
}

/* Turns the sums of 8-bit operands into scaled floats. Unless `by_column`, which is a constant, all
 * columns share a factor. */
PUMICE_INLINE void scale_results(const gemm_args *args, const struct results *results,
                                 bool by_column)
{
    struct place place = results->place;
    int lane = lane_now();
    const float *of_rows = results->of_rows;
    float of_lane[2 * BOXES] = {results->of_column};
    PUMICE_UNROLL
    for (int i = 1; by_column && i < 2 * BOXES; i++)
        of_lane[i] =
            load_factor(scales_results(args->b.scale, place) && lane + 32 * i < place.columns,
                        factors_at(args->b.scale, place.item, place.column + lane + 32 * i));
    FOR_EACH (block, ACCUMULATORS / 4) {
        if (!TALL && block % 8 == 0 && 8 * block >= place.columns)
            break;
        real2 of_columns = of_lane[0];
        if (by_column)
            of_columns = (real2){factor_of_column(of_lane, lane, 4 * block),
                                 factor_of_column(of_lane, lane, 4 * block + 1)};
        FOR_EACH (part, PARTS) {
            real4 scales = of_columns.xyxy * (real2){of_rows[2 * part], of_rows[2 * part + 1]}.xxyy;
            apply_epilogue((struct epilogue){1, .scales = true, .integer_sums = INTEGER_SUMS},
                           &results->parts[part][4 * block], 4, terms_at_hand,
                           &(struct terms){(real *)&scales, 1});
        }
    }
}

/* A bias is zeros for the rows, or for the columns, which is quicker than to branch. A lane loads
 * two columns' in each box. */
PUMICE_INLINE void add_terms(const gemm_work *work, const struct results *results)
{
    const gemm_args *args = &work->first;
    struct place place = results->place;
    int lane = lane_now();
    uintptr_t bias = (uintptr_t)args->bias + 2 * (uint64_t)(place.item * work->bias_step);
    uint32_t of_rows[2 * PARTS], of_lane[BOXES];
    FOR_EACH (i, 2 * PARTS) {
        int row = row_of_lane(results, lane, i);
        of_rows[i] = load_if(args->bias && args->bias_by_row && row < args->m,
                             (const uint16_t *)bias + row, 2);
    }
    FOR_EACH (i, BOXES)
        of_lane[i] =
            load_if(args->bias && !args->bias_by_row && 2 * lane + HOPPER_BOX * i < place.columns,
                    (const uint16_t *)bias + place.column + (2 * lane + HOPPER_BOX * i), 4);
    FOR_EACH (block, ACCUMULATORS / 4) {
        if (!TALL && block % 8 == 0 && 8 * block >= place.columns)
            break;
        real2 of_columns =
            unpack_c_pair(args, pumice_shuffle(of_lane[block / 8], block % 8 * 4 + lane % 4));
        FOR_EACH (part, PARTS) {
            real4 biases = of_columns.xyxy + (real2){unpack_c_pair(args, of_rows[2 * part]).x,
                                                     unpack_c_pair(args, of_rows[2 * part + 1]).x}
                                                 .xxyy;
            apply_epilogue((struct epilogue){(float)args->alpha, .adds_bias = true},
                           &results->parts[part][4 * block], 4, terms_at_hand,
                           &(struct terms){(real *)&biases, 1});
        }
    }
    if (args->activation == RELU)
        FOR_EACH (part, PARTS)
            apply_epilogue((struct epilogue){1, .activation = RELU}, results->parts[part],
                           ACCUMULATORS, NULL, NULL);
}

PUMICE_INLINE void finish_results(const hopper_args *launch, const struct results *results)
{
    const gemm_args *args = &launch->work.first;
    if (EIGHT_BIT && args->b.scale.line_stride && !args->b.scale.k_stride)
        scale_results(args, results, true);
    else if (INTEGER_SUMS || has_line_scales(args))
        scale_results(args, results, false);
    if (__builtin_expect(launch->has_terms, false))
        add_terms(&launch->work, results);
}
