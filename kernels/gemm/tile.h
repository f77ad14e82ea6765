/* What the GPU's GEMM kernels share, for operands of type TYPE: the order of tiles, and reading
 * operands and finishing C four neighbours (a quad) at a time. */
#pragma once

#include <pumice/kernel.h>

#include "kernels/gemm/args.h"
#include "kernels/gemm/chain.h"

/* The type of the sums. */
typedef __typeof__(__builtin_choose_expr(TYPE == PUMICE_F64, 0.0, 0.0F)) real;
typedef real real4 __attribute__((ext_vector_type(4)));

#include "kernels/gemm/gelu.h"

enum { ELEMENT_BYTES = TYPE == PUMICE_F64 ? 8 : TYPE == PUMICE_F32 ? 4 : 2 };

/* An operand's element, and four of them, as bits. */
typedef __typeof__(__builtin_choose_expr(
    ELEMENT_BYTES == 8, (uint64_t)0,
    __builtin_choose_expr(ELEMENT_BYTES == 4, (uint32_t)0, (uint16_t)0))) element;
typedef element quad __attribute__((ext_vector_type(4), aligned(ELEMENT_BYTES == 2 ? 8 : 16)));

/* ---- Tiles ---- */

struct tile {
    uint32_t row, column;
};

/* Tiles are numbered down the columns of a band of rows. So the tiles in progress form a block
 * that is nearly square, and find each other's operands in the cache. */
PUMICE_INLINE struct tile tile_at(uint32_t index, uint32_t rows, uint32_t columns)
{
    enum { BAND = 8 };
    uint32_t first = index / columns / BAND * BAND, within = index - first * columns;
    uint32_t height = rows - first < BAND ? rows - first : BAND;
    return (struct tile){first + within % height, within / height};
}

/* What a block does: one tile of a product. For a part of k, that is a product of its own, whose C
 * is in the partial sums. */
struct job {
    gemm_args args;
    int64_t top, left;
};

/* The last group that starts at or before the tile, which is never an empty one. */
PUMICE_INLINE uint32_t find_group(const gemm_work *work, uint32_t tile)
{
    uint32_t low = 0, high = (uint32_t)work->count;
    while (high - low > 1) {
        uint32_t middle = (low + high) / 2;
        if (work->groups[middle].first_tile <= tile)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* Makes the product write its bare sums to the partial sums. */
PUMICE_INLINE void aim_at_partials(const gemm_work *work, uint32_t item, uint32_t split,
                                   gemm_args *args)
{
    args->ldc = work->partial_stride;
    args->c = (real *)work->partials + (int64_t)(item * work->splits + split) * args->m * args->ldc;
    args->c_type = TYPE == PUMICE_F64 ? PUMICE_F64 : PUMICE_F32;
    args->alpha = args->k != 0;
    args->beta = 0;
    args->bias = NULL;
    args->activation = IDENTITY;
}

PUMICE_INLINE void skip_depth(struct gemm_operand *operand, int64_t k)
{
    operand->data =
        (const element *)operand->data + (operand->k_contiguous ? k : k * operand->stride);
}

/* False if the block is past the last tile. */
PUMICE_INLINE bool find_job(const gemm_work *work, uint32_t height, uint32_t width, struct job *job)
{
    if (pumice_block() >= work->tiles * work->splits)
        return false;
    await_previous_kernel();
    uint32_t split = (uint32_t)pumice_block() / work->tiles;
    uint32_t index = (uint32_t)pumice_block() - split * work->tiles;
    uint32_t rows = work->tile_rows, columns = work->tile_columns;
    uint32_t item = work->groups ? find_group(work, index) : index / (rows * columns);
    gemm_args *args = &job->args;
    *args = gemm_item(work, item);
    index -= work->groups ? work->groups[item].first_tile : item * rows * columns;
    if (work->groups) {
        rows = ((uint32_t)args->m + height - 1) / height;
        columns = ((uint32_t)args->n + width - 1) / width;
    }
    struct tile tile = tile_at(index, rows, columns);
    job->top = (int64_t)tile.row * height;
    job->left = (int64_t)tile.column * width;
    if (work->partials)
        aim_at_partials(work, item, split, args);
    if (work->partials && args->k) {
        int64_t start = split * work->split_depth;
        skip_depth(&args->a, start);
        skip_depth(&args->b, start);
        args->k = args->k - start < work->split_depth ? args->k - start : work->split_depth;
    }
    return true;
}

/* Most of a job is needed only at the end, and waits in shared memory rather than in registers. */
PUMICE_INLINE PUMICE_IN_SHARED struct job *parked_job(void)
{
    PUMICE_SHARED struct job job;
    return &job;
}

PUMICE_INLINE void park_job(const struct job *job)
{
    if (pumice_thread() == 0)
        *parked_job() = *job;
}

/* This is a barrier too. */
PUMICE_INLINE struct job resume_job(void)
{
    pumice_barrier();
    return *parked_job();
}

/* ---- Operands ---- */

/* An operand as it is stored: `rows` of `columns`. */
struct matrix {
    const element *data;
    int64_t rows, columns, stride;
    bool aligned; /* quads that start on a multiple of four columns can be loaded whole */
};

PUMICE_INLINE struct matrix as_stored(struct gemm_operand operand, int64_t lines, int64_t k)
{
    uintptr_t address_bits = (uintptr_t)operand.data | (uintptr_t)operand.stride * ELEMENT_BYTES;
    return (struct matrix){operand.data, operand.k_contiguous ? lines : k,
                           operand.k_contiguous ? k : lines, operand.stride,
                           address_bits % _Alignof(quad) == 0};
}

/* Four neighbours in a row, with zeros for those outside the matrix. */
PUMICE_INLINE quad load_quad(const struct matrix *matrix, int64_t row, int64_t column)
{
    quad values = 0;
    if (row >= matrix->rows || column >= matrix->columns)
        return values;
    const element *start = matrix->data + row * matrix->stride + column;
    if (matrix->aligned && column + 4 <= matrix->columns)
        return *(const PUMICE_IN_GLOBAL quad *)start;
    const PUMICE_IN_GLOBAL element *one = (const PUMICE_IN_GLOBAL element *)pumice_opaque(start);
    PUMICE_UNROLL
    for (int i = 0; i < 4; i++)
        if (column + i < matrix->columns)
            values[i] = one[i];
    return values;
}

PUMICE_INLINE real4 widen(quad bits)
{
    real4 values;
    if (ELEMENT_BYTES == 2) {
        pumice_u32x4 words = {(uint32_t)bits.x | (uint32_t)bits.y << 16,
                              (uint32_t)bits.z | (uint32_t)bits.w << 16, 0, 0};
        return __builtin_convertvector(pumice_unpack(TYPE, words).lo, real4);
    }
    __builtin_memcpy(&values, &bits, sizeof bits);
    return values;
}

/* ---- C ---- */

typedef double double2 __attribute__((ext_vector_type(2)));

/* One value or four, of C or the bias. */
PUMICE_INLINE real4 load_c(const gemm_args *args, const void *array, int64_t at, int count)
{
    if (TYPE == PUMICE_F64) {
        const double *from = (const double *)array + at;
        if (count == 1)
            return (real)*from;
        double2 low = __builtin_bit_cast(double2, pumice_load_bits_any(from, 16, 8));
        double2 high = __builtin_bit_cast(double2, pumice_load_bits_any(from + 2, 16, 8));
        return (real4){(real)low.x, (real)low.y, (real)high.x, (real)high.y};
    }
    pumice_f32x8 values = TYPE == PUMICE_F32 || args->c_type == PUMICE_F32
                              ? pumice_load_any((const float *)array + at, PUMICE_F32, count)
                              : pumice_load_any((const uint16_t *)array + at, TYPE, count);
    return __builtin_convertvector(count == 1 ? values.xxxx : values.lo, real4);
}

PUMICE_INLINE void store_c(const gemm_args *args, int64_t at, int count, real4 values)
{
    pumice_f32x8 floats = pumice_join(__builtin_convertvector(values, pumice_f32x4), 0);
    if (TYPE == PUMICE_F64) {
        double *to = (double *)args->c + at;
        double2 low = {values.x, values.y}, high = {values.z, values.w};
        pumice_store_bits_any(to, count == 1 ? 8 : 16, 8, __builtin_bit_cast(pumice_u32x4, low));
        if (count == 4)
            pumice_store_bits_any(to + 2, 16, 8, __builtin_bit_cast(pumice_u32x4, high));
    } else if (TYPE == PUMICE_F32 || args->c_type == PUMICE_F32) {
        pumice_store_any((float *)args->c + at, PUMICE_F32, count, floats);
    } else {
        pumice_store_any((uint16_t *)args->c + at, TYPE, count, floats);
    }
}

PUMICE_INLINE void finish_values(const gemm_args *args, int64_t row, int64_t column, int count,
                                 real4 sums)
{
    int64_t at = row * args->ldc + column;
    real4 values = sums * (real)args->alpha;
    if (args->beta != 0)
        values += load_c(args, args->c, at, count) * (real)args->beta;
    if (args->bias)
        values += args->bias_by_row ? load_c(args, args->bias, row, 1)
                                    : load_c(args, args->bias, column, count);
    if (args->activation == RELU)
        values = values < 0 ? 0 : values;
    if (args->activation == GELU) {
        PUMICE_NO_UNROLL
        for (int i = 0; i < 4; i++)
            values = (real4){values.y, values.z, values.w, gelu(values.x)};
    }
    store_c(args, at, count, values);
}

/* Turns four sums into C[row][column...], as far as those exist. It is long, so call it in a loop
 * that is not unrolled. */
PUMICE_INLINE void finish_quad(const gemm_args *args, int64_t row, int64_t column, real4 sums)
{
    if (row >= args->m)
        return;
    if (column + 4 <= args->n) {
        finish_values(args, row, column, 4, sums);
        return;
    }
    PUMICE_NO_UNROLL
    for (; column < args->n; column++, sums = sums.yzww)
        finish_values(args, row, column, 1, sums);
}

/* Takes the first of `count` quads and moves the rest down. A loop that does this can go through
 * registers without indexing them, which would send them to memory. */
PUMICE_INLINE real4 shift_out(real4 *quads, int count)
{
    real4 first = quads[0];
    PUMICE_UNROLL
    for (int i = 1; i < count; i++)
        quads[i - 1] = quads[i];
    return first;
}
