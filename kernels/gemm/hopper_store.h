/* How a warp of kernels/gemm/hopper.c turns its 16 rows of sums into C. They go through the warp's
 * patch of shared memory, one box of 64 columns at a time, to be written as rows. A lane has 32
 * values of each box, laid out as warp.h says. */
#pragma once

#include "kernels/gemm/hopper_ptx.h"

/* A tile may end with half a box. */
enum { B_BOXES = (TILE_N + HOPPER_BOX - 1) / HOPPER_BOX, BOX_VALUES = 32 };

/* The warp's corner of C. */
struct place {
    int row, column, item;
};

PUMICE_INLINE float value_at(const void *array, bool floats, int64_t at)
{
    if (floats)
        return ((const PUMICE_IN_GLOBAL float *)array)[at];
    return pumice_unpack_pair(TYPE, ((const PUMICE_IN_GLOBAL uint16_t *)array)[at]).x;
}

/* Asks for the warp's part of C and of the bias while the tile is multiplied. */
PUMICE_INLINE void prefetch_terms(const gemm_work *work, struct place place)
{
    const gemm_args *args = &work->first;
    int lane = lane_now(), bytes = args->c_type == PUMICE_F32 ? 4 : 2;
    int row = place.row + lane / 2, end = remaining(args->n, place.column, TILE_N) * bytes;
    int64_t c_at = place.item * work->c_step + row * args->ldc + place.column;
    int64_t bias_at = place.item * work->bias_step + place.column;
    PUMICE_NO_UNROLL
    for (int at = lane % 2 * 128; args->beta != 0 && row < args->m && at < end; at += 256)
        __asm__ volatile("prefetch.global.L2 [%0];" ::"l"((char *)args->c + c_at * bytes + at));
    if (args->bias && !args->bias_by_row && lane * 32 < end)
        __asm__ volatile("prefetch.global.L1 [%0];" ::"l"((const char *)args->bias +
                                                          (bias_at * bytes + (int64_t)lane * 32)));
}

/* ---- A layer's usual ending: halves, with at most a bias and ReLU ---- */

PUMICE_INLINE void adjust_sums(const gemm_work *work, struct place place, float *sums)
{
    const gemm_args *args = &work->first;
    int lane = lane_now(), row = place.row + lane / 4, column = place.column + lane % 4 * 2;
    const uint16_t *bias = (const uint16_t *)args->bias + place.item * work->bias_step;
    bool by_row = args->bias && args->bias_by_row;
    int columns = args->bias && !by_row ? (int)args->n - column : 0;
    float upper = by_row && row < args->m ? value_at(bias, false, row) : 0;
    float lower = by_row && row + 8 < args->m ? value_at(bias, false, row + 8) : 0;
    float least = args->activation == RELU ? 0 : -__builtin_inff();
    PUMICE_UNROLL
    for (int i = 0; i < TILE_N / 2; i += 4) {
        uint32_t bits = 2 * i < columns ? pumice_load_bits(bias + column + 2 * i, 4).x : 0;
        pumice_f32x2 pair = pumice_unpack_pair(TYPE, bits);
        PUMICE_UNROLL
        for (int j = 0; j < 4; j++)
            sums[i + j] = __nvvm_fmax_nan_f(
                sums[i + j] * (float)args->alpha + (pair[j % 2] + (j < 2 ? upper : lower)), least);
    }
}

/* A tensor copy would write a whole one. The empty group of copies keeps the turns in step. */
PUMICE_INLINE void store_half_box(const gemm_work *work, struct place place, uint32_t from)
{
    const gemm_args *args = &work->first;
    int lane = lane_now(), column = place.column + lane % 4 * 8;
    uint16_t *c = (uint16_t *)args->c + place.item * work->c_step + column;
    PUMICE_UNROLL
    for (int half = 0; half < 2; half++) {
        int row = lane / 4 + 8 * half;
        pumice_u32x4 eight =
            ((PUMICE_IN_SHARED pumice_u32x4 *)(uintptr_t)from)[8 * row + (lane % 4 ^ row % 8)];
        if (place.row + row < args->m && column < args->n)
            pumice_store_bits(c + (place.row + row) * args->ldc, 16, eight);
    }
    __asm__ volatile("cp.async.bulk.commit_group;" ::: "memory");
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
PUMICE_INLINE void store_loose_box(const gemm_work *work, struct place place, int width,
                                   uint32_t from)
{
    const gemm_args *args = &work->first;
    int lane = lane_now(), rows = (int)args->m - place.row;
    int columns = remaining(args->n, place.column, width);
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

/* The patch's halves take turns, so that one fills while the other is copied out. */
PUMICE_INLINE void store_simple(const gemm_work *work, bool mapped, float *sums, struct place place,
                                uint32_t patch, uint32_t *turn)
{
    uint32_t lane = (uint32_t)lane_now();
    if (work->first.alpha != 1 || work->first.bias || work->first.activation)
        adjust_sums(work, place, sums);
    PUMICE_UNROLL
    for (int box = 0; box < B_BOXES; box++, place.column += HOPPER_BOX) {
        bool whole = box < TILE_N / HOPPER_BOX;
        if (lane == 0)
            BOX_STORES_WAIT(1);
        warp_barrier();
        PUMICE_UNROLL
        for (uint32_t i = 0; i < (whole ? 4 : 2); i++) {
            const float *v = &sums[BOX_VALUES * box + 8 * (int)i];
            pumice_f32x8 eight = {v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]};
            uint32_t swizzled = (2 * i + lane / 16) ^ lane % 8;
            matrices_store(patch + *turn + lane % 16 * 128 + swizzled * 16,
                           pumice_pack(TYPE, eight));
        }
        if (mapped)
            __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
        warp_barrier();
        if (!mapped)
            store_loose_box(work, place, whole ? HOPPER_BOX : HOPPER_BOX / 2, patch + *turn);
        else if (!whole)
            store_half_box(work, place, patch + *turn);
        else if (lane == 0)
            box_store((struct box){MAP(c_map), place.column, place.row, place.item}, patch + *turn);
        *turn ^= HOPPER_PATCH_BYTES / 2;
    }
}

/* ---- Everything else: a lane finishes a column, 16 rows at once ---- */

/* A sum in the patch, swizzled against bank conflicts. */
PUMICE_INLINE PUMICE_IN_SHARED float *patch_sum(uint32_t patch, int row, int column)
{
    return (PUMICE_IN_SHARED float *)(uintptr_t)patch + (row * HOPPER_BOX + (column ^ row % 4 * 8));
}

/* Adds `factor` times a column of `rows` values, `stride` apart. The loads go out together. */
PUMICE_INLINE void add_column(float *values, const void *array, bool floats, int64_t at,
                              int64_t stride, int rows, float factor)
{
    float loaded[HOPPER_WARP_ROWS];
    PUMICE_UNROLL
    for (int row = 0; row < HOPPER_WARP_ROWS; row++, at += row < rows ? stride : 0)
        loaded[row] = value_at(array, floats, at);
    PUMICE_UNROLL
    for (int row = 0; row < HOPPER_WARP_ROWS; row++)
        values[row] += loaded[row] * factor;
}

PUMICE_INLINE void add_terms(const gemm_args *args, float *values, int top, int column, int rows)
{
    bool floats = args->c_type == PUMICE_F32, by_row = args->bias && args->bias_by_row;
    PUMICE_NO_UNROLL
    for (int term = args->beta == 0; term < 1 + by_row; term++) {
        const void *array = term ? args->bias : args->c;
        int64_t at = term ? top : top * args->ldc + column, stride = term ? 1 : args->ldc;
        float factor = term ? 1 : (float)args->beta;
        if (floats)
            add_column(values, array, true, at, stride, rows, factor);
        else
            add_column(values, array, false, at, stride, rows, factor);
    }
    if (args->bias && !by_row) {
        float bias = value_at(args->bias, floats, column);
        PUMICE_UNROLL
        for (int row = 0; row < HOPPER_WARP_ROWS; row++)
            values[row] += bias;
    }
}

PUMICE_INLINE void finish_column(const gemm_args *args, float *values, int top, int column)
{
    int rows = (int)args->m - top;
    add_terms(args, values, top, column, rows);
    if (args->activation == RELU) {
        PUMICE_UNROLL
        for (int row = 0; row < HOPPER_WARP_ROWS; row++)
            values[row] = __nvvm_fmax_nan_f(values[row], 0);
    } else if (args->activation == GELU) {
        PUMICE_UNROLL
        for (int row = 0; row < HOPPER_WARP_ROWS; row++)
            values[row] = gelu(values[row]);
    }
    int64_t at = top * args->ldc + column;
    if (args->c_type == PUMICE_F32) {
        float *to = (float *)args->c + at;
        PUMICE_UNROLL
        for (int row = 0; row < HOPPER_WARP_ROWS; row++, to += args->ldc)
            store_if(row < rows, to, 4, pumice_float_bits(values[row]));
    } else {
        uint16_t *to = (uint16_t *)args->c + at;
        PUMICE_UNROLL
        for (int row = 0; row < HOPPER_WARP_ROWS; row++, to += args->ldc)
            store_if(row < rows, to, 2, pumice_pack_pair(TYPE, values[row], 0));
    }
}

PUMICE_INLINE void store_general(const gemm_args *args, const float *sums, struct place place,
                                 uint32_t patch)
{
    int lane = lane_now();
    int end = place.column + remaining(args->n, place.column, TILE_N);
    float alpha = (float)args->alpha;
    PUMICE_NO_UNROLL
    for (int box = 0; place.column < end; box++, place.column += HOPPER_BOX) {
        warp_barrier();
        PUMICE_UNROLL
        for (int i = 0; i < TILE_N / 2; i += 2)
            if (i / BOX_VALUES == box)
                *(PUMICE_IN_SHARED real2 *)patch_sum(patch, lane / 4 + i % 4 * 4,
                                                     i % BOX_VALUES / 4 * 8 + lane % 4 * 2) =
                    (real2){sums[i], sums[i + 1]};
        warp_barrier();
        PUMICE_NO_UNROLL
        for (int column = lane; column < HOPPER_BOX && place.column + column < end; column += 32) {
            float values[HOPPER_WARP_ROWS];
            PUMICE_UNROLL
            for (int row = 0; row < HOPPER_WARP_ROWS; row++)
                values[row] = alpha == 0 ? 0 : *patch_sum(patch, row, column) * alpha;
            finish_column(args, values, place.row, place.column + column);
        }
    }
    warp_barrier();
}
