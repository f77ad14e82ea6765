/* The consumers' main loops, of which a module has one for each width.
 *
 * The tensor cores keep only about 14 bits of a sum of fp8. So there each stage's 128 k are summed
 * from zero, and then added to the real accumulators, which is known as promotion. That is also
 * where scales by block apply. The tensor cores meanwhile work for the other consumer. */
#pragma once

#include "kernels/gemm/hopper/pipeline.h"
#include "kernels/nvidia/wgmma.h"

/* Whether a row of the tile's upper part has one below it, in the lower. */
PUMICE_INLINE bool has_lower(const hopper_args *args, uint32_t row)
{
    return TALL && row + HOPPER_UPPER_ROWS < args->tile_m;
}

/* Tells each block that may load into the stage that this warp has read it. */
PUMICE_INLINE void release(const hopper_args *args, uint32_t empty)
{
    uint32_t lane = (uint32_t)pumice_lane();
    if (lane < args->multicast)
        mbarrier_arrive(cluster_address(empty, cluster_rank() ^ lane));
}

/* A warp's work on a tile. */
struct main_loop {
    const hopper_args *args;
    const struct schedule *tile;
    struct pipeline *pipeline;
    uint32_t warp;
    int depth;
    uint32_t a, b; /* the descriptors in stage 0 */
    float *upper, *lower;
};

enum { LOWER_UNITS = HOPPER_UPPER_ROWS * HOPPER_SWIZZLE_BYTES / 16 }; /* in a descriptor */

/* For one group of rows or both, `n` wide. One stage's products run while the next stage's are
 * issued, so a stage is released a step late. */
PUMICE_INLINE void multiply_stages(struct main_loop loop, int n, bool both)
{
    uint32_t stage_units = loop.args->stage_bytes / 16, previous = 0;
    int k = 0;
    PUMICE_NO_UNROLL
    do {
        uint32_t on = loop.pipeline->stage * stage_units;
        mbarrier_wait(full_barrier(*loop.pipeline), loop.pipeline->parity);
        wgmma_fence();
        wgmma(n, loop.upper, loop.a + on, loop.b + on, k > 0);
        if (both)
            wgmma(n, loop.lower, loop.a + LOWER_UNITS + on, loop.b + on, k > 0);
        wgmma_commit();
        wgmma_wait(1);
        if (k > 0)
            release(loop.args, previous);
        previous = empty_barrier(*loop.pipeline);
        advance(loop.args, loop.pipeline);
    } while ((k += STAGE_DEPTH) < loop.depth);
    wgmma_wait(0);
    wgmma_results(loop.upper);
    if (both)
        wgmma_results(loop.lower);
    release(loop.args, previous);
}

/* ---- fp8 ---- */

/* Which of the scales vary along k. With BY_ROW the tile's columns share a factor, or have none. */
enum block_scales { NO_BLOCKS, BY_ROW, BY_COLUMN };

/* The factors of a line, one stage after another. Each is loaded a stage before it is used. */
struct factors {
    const float *next; /* NULL if there are none */
    float loaded;
};

PUMICE_INLINE float load_factor(bool exists, const float *from)
{
    return exists ? *(const PUMICE_IN_GLOBAL float *)from : 1;
}

PUMICE_INLINE struct factors factors_of(struct gemm_scale scale, const struct schedule *tile,
                                        int line, int lines)
{
    if (!scale.k_stride || line >= lines || is_empty(tile))
        return (struct factors){NULL, 1};
    const float *first = scale.data + (int64_t)tile->item * scale.step +
                         (int64_t)(line >> scale.line_bits) * scale.line_stride +
                         (int64_t)(tile->first_k >> SCALE_BLOCK_BITS) * scale.k_stride;
    return (struct factors){first, load_factor(true, first)};
}

PUMICE_INLINE float take_factor(struct factors *factors, int stage, int32_t k_stride, bool more)
{
    float factor = factors->loaded;
    factors->loaded =
        load_factor(more && factors->next, factors->next + (int64_t)(stage + 1) * k_stride);
    return factor;
}

/* The factors of the lane's columns, which are two in every eight. */
PUMICE_INLINE void load_column_factors(struct main_loop loop, const float *first, int stage, int n,
                                       float *factors)
{
    struct gemm_scale scale = loop.args->work.first.b.scale;
    int columns = loop.tile->end - loop.tile->left - lane_now() % 4 * 2;
    const float *from = first + (int64_t)stage * scale.k_stride;
    FOR_EACH (i, n / 4) {
        factors[i] = load_factor(i / 2 * 8 + i % 2 < columns, from);
        from = (const float *)pumice_opaque(from + (int64_t)(i % 2 ? 7 : 1) * scale.line_stride);
    }
}

PUMICE_INLINE void promote_stages(struct main_loop loop, int n, bool both, enum block_scales blocks)
{
    const gemm_args *args = &loop.args->work.first;
    int row = loop.tile->top + (int)loop.warp * HOPPER_WARP_ROWS + lane_now() / 4;
    int column = loop.tile->left + (blocks == BY_COLUMN ? lane_now() % 4 * 2 : 0);
    struct factors of_rows[4],
        of_column = factors_of(args->b.scale, loop.tile, column, blocks ? loop.tile->end : 0);
    FOR_EACH (i, 4)
        of_rows[i] =
            factors_of(args->a.scale, loop.tile, row + i % 2 * 8 + i / 2 * HOPPER_UPPER_ROWS,
                       blocks && (both || i < 2) ? (int)args->m : 0);
    float sums[WGMMA_ACCUMULATORS] = {0}, of_columns[SCALE_BLOCK / 4];
    uint32_t stage_units = loop.args->stage_bytes / 16;
    int stage = 0, stages = (loop.depth - 1) / STAGE_DEPTH + 1;
    PUMICE_NO_UNROLL
    do {
        uint32_t on = loop.pipeline->stage * stage_units;
        bool more = stage + 1 < stages;
        float shared = blocks == BY_ROW
                           ? take_factor(&of_column, stage, args->b.scale.k_stride, more)
                           : 1,
              factors[4];
        FOR_EACH (i, both ? 4 : 2)
            factors[i] =
                blocks ? shared * take_factor(&of_rows[i], stage, args->a.scale.k_stride, more) : 1;
        if (blocks == BY_COLUMN)
            load_column_factors(loop, of_column.next, stage, n, of_columns);
        mbarrier_wait(full_barrier(*loop.pipeline), loop.pipeline->parity);
        FOR_EACH (part, both ? 2 : 1) {
            wgmma_fence();
            wgmma(n, sums, loop.a + (uint32_t)part * LOWER_UNITS + on, loop.b + on, false);
            wgmma_commit();
            wgmma_wait(0);
            wgmma_results(sums);
            if (part == both)
                release(loop.args, empty_barrier(*loop.pipeline));
            float *to = part ? loop.lower : loop.upper;
            FOR_EACH (i, n / 2) {
                float factor = factors[2 * part + i % 4 / 2] *
                               (blocks == BY_COLUMN ? of_columns[i / 4 * 2 + i % 2] : 1);
                to[i] = __builtin_fmaf(sums[i], factor, to[i]);
            }
            wgmma_results(to); /* before `sums` is written again */
        }
        advance(loop.args, loop.pipeline);
    } while (++stage < stages);
}

/* With scales by block the host makes the width divide 128, and a tile with one for each column is
 * never tall. */
PUMICE_INLINE void multiply_width(struct main_loop loop, int n, bool both)
{
    const gemm_args *args = &loop.args->work.first;
    if (!IS_FP8)
        multiply_stages(loop, n, both);
    else if (SCALE_BLOCK % n || !has_block_scales(args))
        promote_stages(loop, n, both, NO_BLOCKS);
    else if (TALL || !args->b.scale.k_stride || args->b.scale.line_bits)
        promote_stages(loop, n, both, BY_ROW);
    else
        promote_stages(loop, n, both, BY_COLUMN);
}

#define CASE_OF_WIDTH(n)                                         \
    case (n) / 8:                                                \
        if ((n) % WIDTH_STEP || (n) < NARROWEST || (n) > WIDEST) \
            __builtin_unreachable();                             \
        else if (has_lower(args, first_row))                     \
            multiply_width(loop, n, true);                       \
        else                                                     \
            multiply_width(loop, n, false);                      \
        break;

// NOLINTNEXTLINE(readability-function-size): it has a case for each width
PUMICE_INLINE void multiply_tile(const hopper_args *args, const struct schedule *tile,
                                 struct pipeline *pipeline, uint32_t warp, float *upper,
                                 float *lower)
{
    uint32_t first_row = warp / 4 * HOPPER_GROUP_ROWS, width = (uint32_t)tile->width;
    struct main_loop loop = {
        args,
        tile,
        pipeline,
        warp,
        tile->last_k - tile->first_k,
        wgmma_descriptor(pipeline->start + first_row * HOPPER_SWIZZLE_BYTES),
        wgmma_descriptor(pipeline->start + args->tile_m * HOPPER_SWIZZLE_BYTES),
        upper,
        lower};
    if (ENDS) { /* these tell the assembler that the whole warp has read the same ends */
        loop.depth = (int)pumice_shuffle((uint32_t)loop.depth, 0);
        width = RAGGED_COLUMNS ? pumice_shuffle(width, 0) : width;
    }
    if (IS_FP8)
        FOR_EACH (i, ACCUMULATORS)
            upper[i] = lower[i] = 0;
    switch (width / 8) {
        EACH_WGMMA_WIDTH(CASE_OF_WIDTH)
    default: __builtin_unreachable();
    }
}
