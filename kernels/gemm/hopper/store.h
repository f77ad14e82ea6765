/* How a consumer warp turns its 16 rows of accumulators into C, with any epilogue. They go through
 * the warp's staging in shared memory, one box of 64 columns at a time, and a lane then finishes 16
 * rows of a column of C. A lane has 32 values of each box, laid out as kernels/gemm/accumulators.h
 * says. */
#pragma once

#include "kernels/gemm/hopper/scales.h"

_Static_assert(sizeof(float[HOPPER_WARP_ROWS][HOPPER_BOX]) == HOPPER_STAGING_BYTES, "a box fits");

enum { BOX_VALUES = 32, BOXES = ACCUMULATORS / BOX_VALUES };

/* The warp's corner of the product, which is C's transpose if the operands are swapped. */
struct place {
    int row, column;
    int columns; /* that are in both the tile and the product */
    int item;
    bool is_empty; /* its ends give it nothing to multiply, so its scales do not count */
};

PUMICE_INLINE float value_at(const gemm_args *args, const void *array, bool narrow, int64_t at)
{
    if (!narrow)
        return ((const PUMICE_IN_GLOBAL float *)array)[at];
    return unpack_c_pair(args, ((const PUMICE_IN_GLOBAL uint16_t *)array)[at]).x;
}

/* Asks for the warp's part of C and of the bias while the tile is multiplied. */
PUMICE_INLINE void prefetch_terms(const hopper_args *launch, struct place place)
{
    const gemm_work *work = &launch->work;
    const gemm_args *args = &work->first;
    int lane = lane_now(), bytes = c_is_narrow(args) ? 2 : sizeof(float);
    int row = place.row + lane / 2, end = place.columns * bytes;
    bool reads_rows = args->beta != 0 && row < args->m && !launch->swapped;
    int64_t c_at = place.item * work->c_step + row * args->ldc + place.column;
    int64_t bias_at = place.item * work->bias_step + place.column;
    PUMICE_NO_UNROLL
    for (int at = lane % 2 * 128; reads_rows && at < end; at += 256)
        __asm__ volatile("prefetch.global.L2 [%0];" ::"l"((char *)args->c + c_at * bytes + at));
    if (args->bias && !args->bias_by_row && lane * 32 < end)
        prefetch_to_l1((const char *)args->bias + (bias_at * bytes + (int64_t)lane * 32));
}

/* Whether it is the epilogue that applies a scale. */
PUMICE_INLINE bool scales_results(struct gemm_scale scale, struct place place)
{
    return scale.data && !scale.k_stride && !place.is_empty;
}

/* An accumulator in the staging, swizzled against bank conflicts. */
PUMICE_INLINE PUMICE_IN_SHARED float *staged_value(uint32_t staging, int row, int column)
{
    return (PUMICE_IN_SHARED float *)(uintptr_t)staging +
           (row * HOPPER_BOX + (column ^ (row & 3) * 8));
}

/* The rows that a lane finishes at once. A tall tile leaves few registers. */
enum { RUN = TALL ? 8 : HOPPER_WARP_ROWS };

/* Loads a column of `rows` values, `stride` apart. The loads go out together. Each address comes
 * from the one before, or all the rows' offsets would be worked out ahead and fill the registers.
 */
PUMICE_INLINE void load_column(const gemm_args *args, float *values, const void *array, bool narrow,
                               int64_t at, int64_t stride, int rows)
{
    int bytes = narrow ? 2 : sizeof(float);
    const char *from = (const char *)array + at * bytes;
    uint32_t bits[RUN];
    FOR_EACH (row, RUN) {
        bits[row] = load_if(row < rows, from, bytes);
        from = pumice_opaque(from + stride * bytes);
    }
    FOR_EACH (row, RUN)
        values[row] = narrow ? unpack_c_pair(args, bits[row]).x : pumice_float_from_bits(bits[row]);
}

/* A column of C, from row `top` down. */
struct column {
    const gemm_args *args;
    int top, rows, column;
    float loaded[RUN];
};

PUMICE_INLINE struct terms load_for_column(void *context, enum term term)
{
    struct column *of = context;
    const gemm_args *args = of->args;
    const void *array = term == OLD_C ? args->c : args->bias;
    int64_t at = term == OLD_C ? of->top * args->ldc + of->column : of->top;
    int64_t stride = term == OLD_C ? args->ldc : 1;
    if (term == SCALES) {
        struct gemm_scale of_rows = args->a.scale;
        float of_column = line_factor(args->b.scale, of->column);
        FOR_EACH (row, RUN)
            of->loaded[row] = load_factor(of_rows.data && !of_rows.k_stride && row < of->rows,
                                          factors_at(of_rows, 0, of->top + row));
        FOR_EACH (row, RUN)
            of->loaded[row] *= of_column;
    } else if (term == BIAS && !args->bias_by_row) {
        float bias = value_at(args, array, c_is_narrow(args), of->column);
        FOR_EACH (row, RUN)
            of->loaded[row] = bias;
    } else if (c_is_narrow(args)) {
        load_column(args, of->loaded, array, true, at, stride, of->rows);
    } else {
        load_column(args, of->loaded, array, false, at, stride, of->rows);
    }
    return (struct terms){of->loaded, 1};
}

PUMICE_INLINE void store_column(const struct column *of, bool narrow, const float *values)
{
    const gemm_args *args = of->args;
    int bytes = narrow ? 2 : sizeof(float);
    char *to = (char *)args->c + (of->top * args->ldc + of->column) * bytes;
    FOR_EACH (row, RUN) {
        store_if(row < of->rows, to, bytes,
                 narrow ? pack_c_pair(args, values[row], 0) : pumice_float_bits(values[row]));
        to = pumice_opaque(to + args->ldc * bytes);
    }
}

PUMICE_INLINE void finish_column(struct column column, float *values)
{
    apply_epilogue(epilogue_of(column.args), values, RUN, load_for_column, &column);
    if (c_is_narrow(column.args))
        store_column(&column, true, values);
    else
        store_column(&column, false, values);
}

/* A run of a lane's column of C, in one half of a staged box. Swapped, that half is 32 rows of 16.
 */
PUMICE_INLINE void finish_run_of_box(const gemm_args *args, bool swapped, struct place box,
                                     int half, int first, uint32_t staging)
{
    int lane = lane_now();
    int staged_row = swapped ? lane & (HOPPER_WARP_ROWS - 1) : first;
    int staged_column = 32 * half + (swapped ? lane - staged_row + first : lane);
    struct column column = {args, box.row + first, (int)args->m - box.row - first,
                            box.column + staged_column};
    if (swapped)
        column = (struct column){args, box.column + staged_column, box.columns - staged_column,
                                 box.row + staged_row};
    if (staged_column >= box.columns || column.column >= args->n || column.rows <= 0)
        return;
    float values[RUN];
    if (swapped) {
        FOR_EACH (i, RUN)
            values[i] = *staged_value(staging, staged_row, staged_column + i);
    } else {
        FOR_EACH (i, RUN)
            values[i] = *staged_value(staging, staged_row + i, staged_column);
    }
    FOR_EACH (i, RUN)
        values[i] = (float)args->alpha != 0 ? values[i] : 0; /* or A and B may hold NaNs */
    finish_column(column, values);
}

PUMICE_INLINE void store_by_columns(const gemm_args *args, bool swapped, const float *values,
                                    struct place box, uint32_t staging)
{
    int lane = lane_now();
    PUMICE_UNROLL
    for (int i = 0; i < BOX_VALUES; i += 2)
        *(PUMICE_IN_SHARED real2 *)staged_value(staging, lane / 4 + i % 4 * 4,
                                                i / 4 * 8 + lane % 4 * 2) =
            (real2){values[i], values[i + 1]};
    warp_barrier();
    PUMICE_NO_UNROLL
    for (int run = 0; run < 2 * HOPPER_WARP_ROWS / RUN; run++)
        finish_run_of_box(args, swapped, box, run & 1, (run >> 1) * RUN, staging);
}

/* A plain C in f32 needs no staging, and nor do partial sums. */
PUMICE_INLINE void store_any(const hopper_args *launch, const float *values, struct place box,
                             uint32_t split, uint32_t staging)
{
    const gemm_work *work = &launch->work;
    gemm_args item = gemm_item(work, box.item);
    if (launch->swapped) {
        item.m = work->first.n, item.n = work->first.m;
        item.bias_by_row = !item.bias_by_row;
        struct gemm_scale of_a = item.a.scale;
        item.a.scale = item.b.scale, item.b.scale = of_a;
    }
    if (box.is_empty)
        item.a.scale = item.b.scale = (struct gemm_scale){0};
    if (work->partials)
        aim_at_partials(work, (uint32_t)box.item, split, &item);
    if (launch->swapped || c_is_narrow(&item) || !can_store_pairs(&item, false)) {
        store_by_columns(&item, launch->swapped, values, box, staging);
        return;
    }
    item.n = box.column + box.columns;
    store_pairs(&item, false, box.row, box.column, values, 1, HOPPER_BOX);
}
