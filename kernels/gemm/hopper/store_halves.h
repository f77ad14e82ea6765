/* The quick way to finish C, for a layer's usual ending: halves, with at most scales, a bias and
 * ReLU. A warp rounds a box of 64 columns in its registers, and TMA writes it out of the staging.
 *
 * The tensor cores are idle meanwhile, and an SM has only these warps to run. Every load, test and
 * jump is therefore waited for in full. So the terms are loaded for the whole tile at once, and the
 * boxes are then stored by straight code. */
#pragma once

#include "kernels/gemm/hopper/store.h"
#include "kernels/nvidia/mma.h"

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

/* ---- Staging ---- */

struct rounded_box {
    pumice_u32x4 words[4];
};

PUMICE_INLINE struct rounded_box round_box(bool is_f16, const float *values)
{
    struct rounded_box box;
    FOR_EACH (i, BOX_VALUES / 2)
        box.words[i / 4][i % 4] =
            is_f16 ? pumice_pack_pair(PUMICE_F16, values[2 * i], values[2 * i + 1])
                   : pumice_pack_pair(PUMICE_BF16, values[2 * i], values[2 * i + 1]);
    return box;
}

/* The box becomes 16 swizzled rows of 128 bytes or, swapped, 64 rows of 32. stmatrix takes the
 * address of a row of an 8 x 8 matrix from each lane. */
PUMICE_INLINE void stage_box(struct rounded_box box, bool swapped, int thread, uint32_t to)
{
    uint32_t lane = (uint32_t)thread;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < 4; i++) {
        if (swapped)
            stmatrix_transposed(to + 32 * (16 * i + lane / 16 * 8 + lane % 8) + lane / 8 % 2 * 16,
                                box.words[i]);
        else
            stmatrix(to + lane % 16 * 128 + ((2 * i + lane / 16) ^ lane % 8) * 16, box.words[i]);
    }
}

/* The staging's two halves take turns, so that one fills while TMA copies the other out. A box is
 * cut to its columns by a window: see windows_of_c() in src/ops/gemm/families/hopper.c. */
PUMICE_INLINE void store_results(const hopper_args *args, const struct results *results,
                                 bool is_f16, bool swapped, uint32_t staging, uint32_t *turn)
{
    struct place place = results->place;
    int lane = lane_now(), layer = args->work.c_step ? place.item : 0;
    FOR_EACH (part, PARTS) {
        int row = place.row + part * HOPPER_UPPER_ROWS;
        FOR_EACH (i, BOXES) {
            if ((part && !results->has_lower) || (i && HOPPER_BOX * i >= place.columns))
                break;
            struct rounded_box box = round_box(is_f16, &results->parts[part][i * BOX_VALUES]);
            uint32_t from = staging + (*turn ^= HOPPER_STAGING_BYTES / 2);
            tma_store_wait(1);
            warp_barrier();
            stage_box(box, swapped, lane, from);
            tma_store_fence();
            warp_barrier();
            int columns = remaining(place.columns, HOPPER_BOX * i, HOPPER_BOX);
            int first = HOPPER_BOX - columns, end = place.column + HOPPER_BOX * i + columns;
            if (elect_one()) {
                tma_store((struct tma_box){MAP(c_map), swapped ? row : first, swapped ? first : row,
                                           layer},
                          swapped ? end : end / 8, from);
                tma_store_commit();
            }
            warp_barrier();
        }
    }
}

PUMICE_INLINE void store_by_tma(const hopper_args *args, const struct results *results,
                                uint32_t staging, uint32_t *turn)
{
    bool is_f16 = c_is_f16(&args->work.first);
    if (args->swapped && is_f16)
        store_results(args, results, true, true, staging, turn);
    else if (args->swapped)
        store_results(args, results, false, true, staging, turn);
    else if (is_f16)
        store_results(args, results, true, false, staging, turn);
    else
        store_results(args, results, false, false, staging, turn);
}

/* ---- A C that is not aligned ---- */

PUMICE_INLINE uint32_t pair_in_box(uint32_t box, int row, int pair)
{
    int at = row * 128 + (pair * 4 ^ row % 8 * 16);
    return *(PUMICE_IN_SHARED uint32_t *)(uintptr_t)(box + (uint32_t)at);
}

/* Whether a half is the second of an aligned pair. */
PUMICE_INLINE bool is_odd(const uint16_t *half)
{
    return (uintptr_t)half % 4 != 0;
}

/* Stores a box into a C of any alignment. A row goes in aligned pairs, which can leave a half at
 * each of its ends. Then two lanes see to the ends of each row. */
PUMICE_INLINE void store_unaligned(const gemm_work *work, const float *values, struct place place,
                                   uint32_t from)
{
    const gemm_args *args = &work->first;
    stage_box(round_box(c_is_f16(args), values), false, lane_now(), from);
    warp_barrier();
    int lane = lane_now(), rows = (int)args->m - place.row;
    int columns = remaining(place.columns, 0, HOPPER_BOX);
    uint16_t *c = (uint16_t *)args->c + place.item * work->c_step;
    uint16_t *corner = c + place.row * args->ldc + place.column, *to = corner + 2 * lane;
    PUMICE_UNROLL
    for (int row = 0; row < HOPPER_WARP_ROWS; row++, to += args->ldc) {
        uint64_t own = pair_in_box(from, row, lane), next = pair_in_box(from, row, (lane + 1) % 32);
        int odd = is_odd(to);
        store_if(row < rows && 2 * lane + odd + 1 < columns, to + odd, 4,
                 (uint32_t)((next << 32 | own) >> 16 * odd));
    }

    bool last = lane % 2;
    int row = lane / 2, column = last && columns > 0 ? columns - 1 : 0;
    to = corner + row * args->ldc + column;
    store_if(row < rows && columns > 0 && is_odd(to) != last, to, 2,
             pair_in_box(from, row, column / 2) >> column % 2 * 16);
}
