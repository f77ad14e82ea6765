/* How a consumer warp turns its 16 rows of accumulators into C. They go through the warp's epilogue
 * staging in shared memory, one box of 64 columns at a time, to be written as rows. A lane has 32
 * values of each box, laid out as kernels/gemm/accumulators.h says. */
#pragma once

#include "kernels/gemm/accumulators.h"
#include "kernels/gemm/hopper/args.h"
#include "kernels/nvidia/mma.h"
#include "kernels/nvidia/tma.h"

#define MAP(member) TMA_MAP(gemm, offsetof(hopper_args, member))

_Static_assert(TYPE == PUMICE_F16 || TYPE == PUMICE_BF16, "C is of these halves, or of f32");
_Static_assert(sizeof(float[HOPPER_WARP_ROWS][HOPPER_BOX]) == HOPPER_STAGING_BYTES, "a box fits");

/* A tile may end with half a box. */
enum { B_BOXES = (TILE_N + HOPPER_BOX - 1) / HOPPER_BOX, BOX_VALUES = 32 };

/* The warp's corner of C. */
struct place {
    int row, column, item;
};

PUMICE_INLINE float value_at(const void *array, bool narrow, int64_t at)
{
    if (!narrow)
        return ((const PUMICE_IN_GLOBAL float *)array)[at];
    return pumice_unpack_pair(TYPE, ((const PUMICE_IN_GLOBAL uint16_t *)array)[at]).x;
}

/* Asks for the warp's part of C and of the bias while the tile is multiplied. */
PUMICE_INLINE void prefetch_terms(const gemm_work *work, struct place place)
{
    const gemm_args *args = &work->first;
    int lane = lane_now(), bytes = c_is_narrow(args) ? ELEMENT_BYTES : sizeof(float);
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

/* With no bias it adds zeros, which is quicker than to branch. */
PUMICE_INLINE void finish_in_registers(const gemm_work *work, struct place place,
                                       float *accumulators)
{
    const gemm_args *args = &work->first;
    int lane = lane_now(), row = place.row + lane / 4, column = place.column + lane % 4 * 2;
    const uint16_t *bias = (const uint16_t *)args->bias + place.item * work->bias_step;
    bool by_row = args->bias && args->bias_by_row;
    int columns = args->bias && !by_row ? (int)args->n - column : 0;
    float upper = by_row && row < args->m ? value_at(bias, true, row) : 0;
    float lower = by_row && row + 8 < args->m ? value_at(bias, true, row + 8) : 0;
    PUMICE_UNROLL
    for (int i = 0; i < TILE_N / 2; i += 4) {
        uint32_t bits = 2 * i < columns ? pumice_load_bits(bias + column + 2 * i, 4).x : 0;
        pumice_f32x2 pair = pumice_unpack_pair(TYPE, bits);
        float biases[] = {pair.x + upper, pair.y + upper, pair.x + lower, pair.y + lower};
        apply_epilogue((struct epilogue){(float)args->alpha, .adds_bias = true}, &accumulators[i],
                       4, bias_at_hand, &(struct terms){biases, 1});
    }
    if (args->activation == RELU)
        apply_epilogue((struct epilogue){1, .activation = RELU}, accumulators, TILE_N / 2, NULL,
                       NULL);
}

/* TMA would write a whole box. The empty group of stores keeps the turns in step. */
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
    tma_store_commit();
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
PUMICE_INLINE void store_unaligned_box(const gemm_work *work, struct place place, int width,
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

/* The staging's two halves take turns, so that one fills while the other is copied out. */
PUMICE_INLINE void store_halves(const gemm_work *work, bool mapped, float *accumulators,
                                struct place place, uint32_t staging, uint32_t *turn)
{
    uint32_t lane = (uint32_t)lane_now();
    if (work->first.alpha != 1 || work->first.bias || work->first.activation)
        finish_in_registers(work, place, accumulators);
    PUMICE_UNROLL
    for (int box = 0; box < B_BOXES; box++, place.column += HOPPER_BOX) {
        bool whole = box < TILE_N / HOPPER_BOX;
        if (lane == 0)
            tma_store_wait(1);
        warp_barrier();
        PUMICE_UNROLL
        for (uint32_t i = 0; i < (whole ? 4 : 2); i++) {
            const float *v = &accumulators[BOX_VALUES * box + 8 * (int)i];
            pumice_f32x8 eight = {v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]};
            uint32_t swizzled = (2 * i + lane / 16) ^ lane % 8;
            stmatrix(staging + *turn + lane % 16 * 128 + swizzled * 16, pumice_pack(TYPE, eight));
        }
        if (mapped)
            tma_store_fence();
        warp_barrier();
        if (!mapped) {
            store_unaligned_box(work, place, whole ? HOPPER_BOX : HOPPER_BOX / 2, staging + *turn);
        } else if (!whole) {
            store_half_box(work, place, staging + *turn);
        } else if (lane == 0) {
            tma_store((struct tma_box){MAP(c_map), place.column, place.row, place.item},
                      staging + *turn);
            tma_store_commit();
        }
        *turn ^= HOPPER_STAGING_BYTES / 2;
    }
}

/* ---- Everything else: a lane finishes a column, 16 rows at once ---- */

/* An accumulator in the staging, swizzled against bank conflicts. */
PUMICE_INLINE PUMICE_IN_SHARED float *staged_value(uint32_t staging, int row, int column)
{
    return (PUMICE_IN_SHARED float *)(uintptr_t)staging +
           (row * HOPPER_BOX + (column ^ row % 4 * 8));
}

/* Loads a column of `rows` values, `stride` apart. The loads go out together. Each address comes
 * from the one before, or all the rows' offsets would be worked out ahead and fill the registers.
 */
PUMICE_INLINE void load_column(float *values, const void *array, bool narrow, int64_t at,
                               int64_t stride, int rows)
{
    int bytes = narrow ? ELEMENT_BYTES : sizeof(float);
    const char *from = (const char *)array + at * bytes;
    uint32_t bits[HOPPER_WARP_ROWS];
    FOR_EACH (row, HOPPER_WARP_ROWS) {
        bits[row] = load_if(row < rows, from, bytes);
        from = pumice_opaque(from + stride * bytes);
    }
    FOR_EACH (row, HOPPER_WARP_ROWS)
        values[row] =
            narrow ? pumice_unpack_pair(TYPE, bits[row]).x : pumice_float_from_bits(bits[row]);
}

/* A column of C, from row `top` down. */
struct column {
    const gemm_args *args;
    int top, rows, column;
    float loaded[HOPPER_WARP_ROWS];
};

PUMICE_INLINE struct terms load_for_column(void *context, enum term term)
{
    struct column *of = context;
    const gemm_args *args = of->args;
    const void *array = term == OLD_C ? args->c : args->bias;
    int64_t at = term == OLD_C ? of->top * args->ldc + of->column : of->top;
    int64_t stride = term == OLD_C ? args->ldc : 1;
    if (term == BIAS && !args->bias_by_row) {
        float bias = value_at(array, c_is_narrow(args), of->column);
        FOR_EACH (row, HOPPER_WARP_ROWS)
            of->loaded[row] = bias;
    } else if (c_is_narrow(args)) {
        load_column(of->loaded, array, true, at, stride, of->rows);
    } else {
        load_column(of->loaded, array, false, at, stride, of->rows);
    }
    return (struct terms){of->loaded, 1};
}

PUMICE_INLINE void store_column(const struct column *of, bool narrow, const float *values)
{
    const gemm_args *args = of->args;
    int bytes = narrow ? ELEMENT_BYTES : sizeof(float);
    char *to = (char *)args->c + (of->top * args->ldc + of->column) * bytes;
    FOR_EACH (row, HOPPER_WARP_ROWS) {
        store_if(row < of->rows, to, bytes,
                 narrow ? pumice_pack_pair(TYPE, values[row], 0) : pumice_float_bits(values[row]));
        to = pumice_opaque(to + args->ldc * bytes);
    }
}

PUMICE_INLINE void finish_column(struct column column, float *values)
{
    apply_epilogue(epilogue_of(column.args), values, HOPPER_WARP_ROWS, load_for_column, &column);
    if (c_is_narrow(column.args))
        store_column(&column, true, values);
    else
        store_column(&column, false, values);
}

PUMICE_INLINE void store_general(const gemm_args *args, const float *accumulators,
                                 struct place place, uint32_t staging)
{
    int lane = lane_now();
    int end = place.column + remaining(args->n, place.column, TILE_N);
    bool multiplied = (float)args->alpha != 0; /* if not, A and B may hold NaNs */
    PUMICE_NO_UNROLL
    for (int box = 0; place.column < end; box++, place.column += HOPPER_BOX) {
        warp_barrier();
        PUMICE_UNROLL
        for (int i = 0; i < TILE_N / 2; i += 2)
            if (i / BOX_VALUES == box)
                *(PUMICE_IN_SHARED real2 *)staged_value(staging, lane / 4 + i % 4 * 4,
                                                        i % BOX_VALUES / 4 * 8 + lane % 4 * 2) =
                    (real2){accumulators[i], accumulators[i + 1]};
        warp_barrier();
        PUMICE_NO_UNROLL
        for (int column = lane; column < HOPPER_BOX && place.column + column < end; column += 32) {
            float values[HOPPER_WARP_ROWS];
            PUMICE_UNROLL
            for (int row = 0; row < HOPPER_WARP_ROWS; row++)
                values[row] = multiplied ? *staged_value(staging, row, column) : 0;
            finish_column(
                (struct column){args, place.row, (int)args->m - place.row, place.column + column},
                values);
        }
    }
    warp_barrier();
}
