/* What the GPU's GEMM kernels share, for operands of type TYPE: the order of tiles, a block's job,
 * and reading operands four neighbours (a quad) at a time. */
#pragma once

#include "kernels/element.h"
#include "kernels/gemm/args.h"
#include "kernels/gemm/layout.h"
#include "kernels/nvidia/pdl.h"

/* Sums in int32 are kept as the bits of floats. */
#define ACCUMULATOR (TYPE == PUMICE_I8 ? PUMICE_F32 : TYPE_ACCUMULATOR(TYPE))
enum { ELEMENT_BYTES = TYPE_BYTES(TYPE) };

typedef TYPE_STORAGE(ACCUMULATOR) real;
typedef real real2 __attribute__((ext_vector_type(2)));
typedef real real4 __attribute__((ext_vector_type(4)));

/* An operand's element, and four of them, as bits. */
typedef __typeof__(_Generic((char (*)[ELEMENT_BYTES])0,
                       char (*)[1]: (uint8_t)0,
                       char (*)[2]: (uint16_t)0,
                       char (*)[4]: (uint32_t)0,
                       char (*)[8]: (uint64_t)0)) element;
typedef element quad
    __attribute__((ext_vector_type(4), aligned(ELEMENT_BYTES < 4 ? 4 * ELEMENT_BYTES : 16)));

/* Adds the sums of two parts of k. */
PUMICE_INLINE real4 add_sums(const gemm_args *args, real4 a, real4 b)
{
    if (!sums_are_integers(args))
        return a + b;
    pumice_u32x4 sums = (pumice_u32x4) __builtin_convertvector(a, pumice_f32x4) +
                        (pumice_u32x4) __builtin_convertvector(b, pumice_f32x4);
    return __builtin_convertvector((pumice_f32x4)sums, real4);
}

/* ---- Tiles ---- */

struct tile {
    uint32_t row, column;
};

/* Tiles are numbered down the columns of a band of rows. So the tiles in progress form a block
 * that is nearly square, and find each other's operands in the cache. */
PUMICE_INLINE struct tile tile_at(uint32_t index, uint32_t rows, uint32_t columns)
{
    uint32_t first = index / columns / TILE_BAND * TILE_BAND, within = index - first * columns;
    uint32_t height = rows - first < TILE_BAND ? rows - first : TILE_BAND;
    return (struct tile){first + within % height, within / height};
}

/* What a block does: one tile of a product. With split-K, that is a product of its own, whose C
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

/* Makes the product write its bare accumulators to the partial sums. */
PUMICE_INLINE void aim_at_partials(const gemm_work *work, uint32_t item, uint32_t split,
                                   gemm_args *args)
{
    args->ldc = work->partial_stride;
    args->c = (real *)work->partials + (int64_t)(item * work->splits + split) * args->m * args->ldc;
    args->c_type = sums_are_integers(args) ? PUMICE_I32 : ACCUMULATOR;
    if (!args->a.scale.k_stride)
        args->a.scale.data = NULL;
    if (!args->b.scale.k_stride)
        args->b.scale.data = NULL;
    args->alpha = args->k != 0;
    args->beta = 0;
    args->bias = NULL;
    args->activation = IDENTITY;
}

/* Makes an operand start at `k`, which for one of 8 bits is a multiple of SCALE_BLOCK. */
PUMICE_INLINE void skip_to(struct gemm_operand *operand, int64_t k)
{
    operand->data =
        gemm_array(operand->data, operand->type, operand_offset(*operand, 0, k), false, 0);
    if (operand->scale.k_stride)
        operand->scale.data += (k >> SCALE_BLOCK_BITS) * operand->scale.k_stride;
}

/* False if the block has none. With ends, the host launches as many blocks as there might be tiles.
 */
PUMICE_INLINE bool job_of_block(const gemm_work *work, uint32_t block, uint32_t height,
                                uint32_t width, struct job *job)
{
    uint32_t split = block / work->tiles, index = block - split * work->tiles;
    uint32_t rows = work->tile_rows, columns = work->tile_columns;
    uint32_t item = work->groups ? find_group(work, index) : index / (rows * columns);
    gemm_args *args = &job->args;
    *args = gemm_item(work, item);
    index -= work->groups ? work->groups[item].first_tile : item * rows * columns;
    if (work->groups) {
        rows = ((uint32_t)args->m + height - 1) / height;
        columns = ((uint32_t)args->n + width - 1) / width;
        if (index >= rows * columns)
            return false;
    }
    struct tile tile = tile_at(index, rows, columns);
    job->top = (int64_t)tile.row * height;
    job->left = (int64_t)tile.column * width;
    if (work->partials)
        aim_at_partials(work, item, split, args);
    if (work->partials && args->k) {
        int64_t start = split * work->split_depth;
        skip_to(&args->a, start);
        skip_to(&args->b, start);
        args->k = args->k - start < work->split_depth ? args->k - start : work->split_depth;
    }
    return true;
}

/* False if the block is past the last tile. */
PUMICE_INLINE bool find_job(const gemm_work *work, uint32_t height, uint32_t width, struct job *job)
{
    if (pumice_block() >= work->tiles * work->splits)
        return false;
    pdl_wait();
    return job_of_block(work, (uint32_t)pumice_block(), height, width, job);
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
    return (struct matrix){operand.data, is_k_major(operand) ? lines : k,
                           is_k_major(operand) ? k : lines, operand.stride,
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
    real4 values = 0;
    if (TYPE == ACCUMULATOR) {
        __builtin_memcpy(&values, &bits, sizeof bits);
    } else if (TYPE == PUMICE_F16 || TYPE == PUMICE_BF16) {
        pumice_u32x4 words = {(uint32_t)bits.x | (uint32_t)bits.y << 16,
                              (uint32_t)bits.z | (uint32_t)bits.w << 16, 0, 0};
        values = __builtin_convertvector(pumice_unpack(TYPE, words).lo, real4);
    } else {
        unhandled_type();
    }
    return values;
}
