/* The quick way to finish C, for a layer's usual ending: halves, with at most scales, a bias and
 * ReLU. A warp rounds a box of 64 columns in its registers, and writes it out through its staging.
 */
#pragma once

#include "kernels/gemm/hopper/store.h"
#include "kernels/nvidia/mma.h"

/* A bias for each of the lane's two rows. With no bias they are zeros, which is quicker than to
 * branch. */
PUMICE_INLINE real2 biases_of_rows(const gemm_work *work, struct place place)
{
    const gemm_args *args = &work->first;
    int row = place.row + lane_now() / 4;
    int64_t at = place.item * work->bias_step + row;
    bool by_row = args->bias && args->bias_by_row;
    return (real2){by_row && row < args->m ? value_at(args, args->bias, true, at) : 0,
                   by_row && row + 8 < args->m ? value_at(args, args->bias, true, at + 8) : 0};
}

/* Turns the sums of 8-bit operands into scaled floats. */
PUMICE_INLINE void scale_box(const gemm_args *args, struct place box, float *values)
{
    int lane = lane_now(), row = box.row + lane / 4;
    float by_row[2], by_lane[2], scales[BOX_VALUES];
    FOR_EACH (i, 2) {
        by_row[i] = load_factor(scales_results(args->a.scale, box) && row + 8 * i < args->m,
                                factors_at(args->a.scale, box.item, row + 8 * i));
        by_lane[i] = load_factor(scales_results(args->b.scale, box) && lane + 32 * i < box.columns,
                                 factors_at(args->b.scale, box.item, box.column + lane + 32 * i));
    }
    FOR_EACH (i, BOX_VALUES / 2) {
        int upper = i / 2 * 4 + i % 2;
        float by_column = factor_of_column(by_lane, lane, upper);
        scales[upper] = by_row[0] * by_column, scales[upper + 2] = by_row[1] * by_column;
    }
    apply_epilogue((struct epilogue){1, .scales = true, .integer_sums = TYPE == PUMICE_I8}, values,
                   BOX_VALUES, bias_at_hand, &(struct terms){scales, 1});
}

PUMICE_INLINE void finish_box(const gemm_work *work, struct place box, real2 of_rows, float *values)
{
    const gemm_args *args = &work->first;
    int first = lane_now() % 4 * 2;
    int64_t at = box.item * work->bias_step + box.column + first;
    int columns = args->bias && !args->bias_by_row ? box.columns - first : 0;
    PUMICE_UNROLL
    for (int i = 0; i < BOX_VALUES; i += 4) {
        uint32_t bits =
            2 * i < columns ? pumice_load_bits((const uint16_t *)args->bias + at + 2 * i, 4).x : 0;
        pumice_f32x2 pair = unpack_c_pair(args, bits);
        float biases[] = {pair.x + of_rows.x, pair.y + of_rows.x, pair.x + of_rows.y,
                          pair.y + of_rows.y};
        apply_epilogue((struct epilogue){(float)args->alpha, .adds_bias = true}, &values[i], 4,
                       bias_at_hand, &(struct terms){biases, 1});
    }
    if (args->activation == RELU)
        apply_epilogue((struct epilogue){1, .activation = RELU}, values, BOX_VALUES, NULL, NULL);
}

/* ---- Writing out a staged box ---- */

PUMICE_INLINE pumice_u32x4 staged_eight(uint32_t address)
{
    return *(PUMICE_IN_SHARED pumice_u32x4 *)(uintptr_t)address;
}

/* TMA would write a whole box, and so into the next tile. */
PUMICE_INLINE void store_narrow_box(const gemm_work *work, struct place box, uint32_t from)
{
    const gemm_args *args = &work->first;
    int lane = lane_now(), column = lane % 8 * 8;
    uint16_t *c = (uint16_t *)args->c + box.item * work->c_step + box.column + column;
    PUMICE_UNROLL
    for (int i = 0; i < 4; i++) {
        int row = lane / 8 + 4 * i;
        pumice_u32x4 eight = staged_eight(from + (uint32_t)(128 * row + 16 * (lane % 8 ^ row % 8)));
        if (box.row + row < args->m && column < box.columns)
            pumice_store_bits(c + (box.row + row) * args->ldc, 16, eight);
    }
}

/* The staged box is 64 rows of C, of 32 bytes. Two lanes write each. */
PUMICE_INLINE void store_transposed_box(const gemm_work *work, struct place box, uint32_t from)
{
    const gemm_args *args = &work->first;
    int lane = lane_now(), column = box.row + lane % 2 * 8;
    uint16_t *c = (uint16_t *)args->c + box.item * work->c_step + column;
    PUMICE_UNROLL
    for (int i = 0; i < 4; i++) {
        int row = lane / 2 + 16 * i;
        pumice_u32x4 eight = staged_eight(from + (uint32_t)(32 * row + 16 * (lane % 2)));
        if (row < box.columns && column < args->m)
            pumice_store_bits(c + (box.column + row) * args->ldc, 16, eight);
    }
}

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
PUMICE_INLINE void store_unaligned_box(const gemm_work *work, struct place place, uint32_t from)
{
    const gemm_args *args = &work->first;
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

/* stmatrix takes the address of a row of an 8 x 8 matrix from each lane. */
PUMICE_INLINE void stage_box(const gemm_args *args, const float *values, bool swapped, uint32_t to)
{
    uint32_t lane = (uint32_t)lane_now();
    uint32_t pairs[BOX_VALUES / 2];
    if ((EIGHT_BIT ? args->c_type : TYPE) == PUMICE_F16) {
        FOR_EACH (i, BOX_VALUES / 2)
            pairs[i] = pumice_pack_pair(PUMICE_F16, values[2 * i], values[2 * i + 1]);
    } else {
        FOR_EACH (i, BOX_VALUES / 2)
            pairs[i] = pumice_pack_pair(PUMICE_BF16, values[2 * i], values[2 * i + 1]);
    }
    PUMICE_UNROLL
    for (uint32_t i = 0; i < 4; i++) {
        const uint32_t *four = &pairs[4 * (size_t)i];
        pumice_u32x4 words = {four[0], four[1], four[2], four[3]};
        if (swapped)
            stmatrix_transposed(to + 32 * (16 * i + lane / 16 * 8 + lane % 8) + lane / 8 % 2 * 16,
                                words);
        else
            stmatrix(to + lane % 16 * 128 + ((2 * i + lane / 16) ^ lane % 8) * 16, words);
    }
}

/* The staging's two halves take turns, so that one fills while TMA copies the other out. Every box
 * makes a group of stores, if only an empty one, which keeps the turns in step. */
PUMICE_INLINE void store_halves(const hopper_args *args, float *values, struct place box,
                                uint32_t staging, uint32_t *turn)
{
    const gemm_work *work = &args->work;
    if (TYPE == PUMICE_I8 || has_line_scales(&work->first))
        scale_box(&work->first, box, values);
    if (__builtin_expect(work->first.alpha != 1 || work->first.bias || work->first.activation,
                         false))
        finish_box(work, box, biases_of_rows(work, box), values);
    uint32_t from = staging + *turn;
    *turn ^= HOPPER_STAGING_BYTES / 2;
    if (args->swapped) {
        stage_box(&work->first, values, true, from);
        warp_barrier();
        store_transposed_box(work, box, from);
        return;
    }
    bool leads = lane_now() == 0, by_tma = args->c_aligned && box.columns >= HOPPER_BOX;
    if (leads)
        tma_store_wait(1);
    warp_barrier();
    stage_box(&work->first, values, false, from);
    if (by_tma)
        tma_store_fence();
    warp_barrier();
    if (by_tma && leads)
        tma_store((struct tma_box){MAP(c_map), box.column, box.row, box.item}, from);
    if (leads)
        tma_store_commit();
    if (__builtin_expect(!args->c_aligned, false))
        store_unaligned_box(work, box, from);
    else if (!by_tma)
        store_narrow_box(work, box, from);
}
