/* The consumers' main loops, of which a module has one for each width.
 *
 * While a consumer stores its rows it multiplies nothing, and an SM's stores leave it slowly. So
 * the second consumer pauses a few stages before a tile's end, and lets the first run ahead at
 * twice the pace. Each then stores while the other keeps the tensor cores busy.
 *
 * The tensor cores keep only about 14 bits of a sum of fp8. So there each stage's 128 k are summed
 * from zero, and then added to the real accumulators, which is known as promotion. That is also
 * where scales by block apply. The tensor cores meanwhile work for the other consumer. */
#pragma once

#include "kernels/gemm/hopper/scales.h"
#include "kernels/gemm/hopper/widen.h"
#include "kernels/nvidia/wgmma.h"

/* Whether a row of the tile's upper part has one below it, in the lower. */
PUMICE_INLINE bool has_lower(const hopper_args *args, uint32_t row)
{
    return TALL && row + HOPPER_UPPER_ROWS < args->tile_m;
}

/* Tells each block that may load into the stage that this consumer has read it. A product ends for
 * the whole warpgroup at once, so its warps share the blocks out. */
PUMICE_INLINE void release(const hopper_args *args, uint32_t empty)
{
    uint32_t block =
        (uint32_t)(pumice_lane() * HOPPER_GROUP_WARPS + pumice_wave() % HOPPER_GROUP_WARPS);
    if (block < args->multicast)
        mbarrier_arrive(cluster_address(empty, cluster_rank() ^ block));
}

/* A part of a tile's k, counted from its first. It starts with a stage. */
struct span {
    int from, to;
};

/* A warp's work on a tile. */
struct main_loop {
    const hopper_args *args;
    const struct schedule *tile;
    struct pipeline *pipeline;
    uint32_t warp;
    int depth;
    struct span span; /* only halves are multiplied a part at a time */
    int meeting;      /* the k at which it waits for the other consumer, or -1 */
    uint32_t a, b;    /* the descriptors in stage 0 */
    float *upper, *lower;
};

enum { LOWER_UNITS = HOPPER_UPPER_ROWS * HOPPER_SWIZZLE_BYTES / 16 }; /* in a descriptor */

/* For one group of rows or both, `n` wide. One stage's products run while the next stage's are
 * issued, so a stage is released a step late. */
PUMICE_INLINE void multiply_stages(struct main_loop loop, int n, bool both)
{
    uint32_t stage_units = loop.args->stage_bytes / 16, previous = 0;
    int k = loop.span.from;
    PUMICE_NO_UNROLL
    do {
        uint32_t on = loop.pipeline->stage * stage_units;
        if (k == loop.meeting)
            named_barrier(CONSUMERS, 2 * 128);
        mbarrier_wait(full_barrier(*loop.pipeline), loop.pipeline->parity);
        wgmma_fence();
        wgmma(n, loop.upper, loop.a + on, loop.b + on, k > 0);
        if (both)
            wgmma(n, loop.lower, loop.a + LOWER_UNITS + on, loop.b + on, k > 0);
        wgmma_commit();
        wgmma_wait(1);
        if (k > loop.span.from)
            release(loop.args, previous);
        previous = empty_barrier(*loop.pipeline);
        advance(loop.args, loop.pipeline);
    } while ((k += STAGE_DEPTH) < loop.span.to);
    if (k == loop.meeting && k >= loop.depth)
        named_barrier(CONSUMERS, 2 * 128);
    wgmma_wait(0);
    wgmma_results(loop.upper);
    if (both)
        wgmma_results(loop.lower);
    release(loop.args, previous);
}

/* Starts the products of one half of a stage, which has a box of B to itself. */
PUMICE_INLINE void multiply_half(struct main_loop loop, int n, uint32_t half,
                                 struct half_stage weights, bool adds)
{
    enum { STEP_UNITS = 32 / 16 };
    uint32_t b = loop.b + loop.pipeline->stage * (loop.args->stage_bytes / 16) +
                 half * lines_between_halves(loop.args) * (HOPPER_SWIZZLE_BYTES / 16);
    wgmma_fence();
    FOR_EACH (step, HALF_STEPS)
        wgmma_from_registers(n, loop.upper, weights.steps[step], b + (uint32_t)step * STEP_UNITS,
                             adds || step > 0);
    wgmma_commit();
}

/* The weights of each half of a stage are widened while the half before is multiplied. The
 * assembler would serialise products that ran on into the next turn of the loop, so each turn waits
 * for its own. */
PUMICE_INLINE void widen_stages(struct main_loop loop, int n)
{
    uint32_t lane = (uint32_t)lane_now(), row = loop.warp * HOPPER_WARP_ROWS;
    mbarrier_wait(full_barrier(*loop.pipeline), loop.pipeline->parity);
    struct half_stage first =
        widen_half(load_half(line_address(loop.args, *loop.pipeline, row), lane, 0));
    int k = 0;
    PUMICE_NO_UNROLL
    do {
        uint32_t empty = empty_barrier(*loop.pipeline);
        struct half_stage codes = load_half(line_address(loop.args, *loop.pipeline, row), lane, 1);
        multiply_half(loop, n, 0, first, k > 0);
        multiply_half(loop, n, 1, widen_half(codes), true);
        advance(loop.args, loop.pipeline);
        if ((k += STAGE_DEPTH) < loop.depth) {
            mbarrier_wait(full_barrier(*loop.pipeline), loop.pipeline->parity);
            codes = load_half(line_address(loop.args, *loop.pipeline, row), lane, 0);
            wgmma_wait(1);
            first = widen_half(codes);
        }
        wgmma_wait(0);
        release(loop.args, empty);
    } while (k < loop.depth);
    wgmma_results(loop.upper);
}

/* ---- fp8 ---- */

/* Which of the scales vary along k. With BY_ROW the tile's columns share a factor, or have none. */
enum block_scales { NO_BLOCKS, BY_ROW, BY_COLUMN };

PUMICE_INLINE void clear_accumulators(struct main_loop loop, int first, int end)
{
    FOR_EACH (i, end - first)
        loop.upper[first + i] = loop.lower[first + i] = 0;
}

PUMICE_INLINE void promote_stages(struct main_loop loop, int n, bool both, enum block_scales blocks)
{
    const gemm_args *args = &loop.args->work.first;
    const int parts = both ? 2 : 1, rows = blocks ? 2 * parts : 0;
    const int columns = blocks == BY_COLUMN ? (n + 31) / 32 : blocks == BY_ROW;
    int lane = lane_now(), row = loop.tile->top + (int)loop.warp * HOPPER_WARP_ROWS + lane / 4;
    struct factors of_rows[4], of_columns[SCALE_BLOCK / 32];
    FOR_EACH (i, rows)
        of_rows[i] = factors_of(args->a.scale, loop.tile,
                                row + i % 2 * 8 + i / 2 * HOPPER_UPPER_ROWS, (int)args->m);
    FOR_EACH (i, columns)
        of_columns[i] =
            factors_of(args->b.scale, loop.tile,
                       loop.tile->left + (blocks == BY_COLUMN ? lane + 32 * i : 0), loop.tile->end);
    clear_accumulators(loop, 0, n / 2);
    float sums[WGMMA_ACCUMULATORS] = {0};
    uint32_t stage_units = loop.args->stage_bytes / 16;
    int stage = 0, stages = (loop.depth - 1) / STAGE_DEPTH + 1;
    PUMICE_NO_UNROLL
    do {
        float by_row[4] = {1, 1, 1, 1}, by_lane[SCALE_BLOCK / 32], by_column[SCALE_BLOCK / 4];
        FOR_EACH (i, columns)
            by_lane[i] = take_factor(&of_columns[i], stage, args->b.scale.k_stride, stages);
        FOR_EACH (i, rows)
            by_row[i] = take_factor(&of_rows[i], stage, args->a.scale.k_stride, stages) *
                        (blocks == BY_ROW ? by_lane[0] : 1);
        uint32_t on = loop.pipeline->stage * stage_units;
        mbarrier_wait(full_barrier(*loop.pipeline), loop.pipeline->parity);
        FOR_EACH (part, parts) {
            wgmma_fence();
            wgmma(n, sums, loop.a + (uint32_t)part * LOWER_UNITS + on, loop.b + on, false);
            wgmma_commit();
            FOR_EACH (i, blocks == BY_COLUMN ? n / 4 : 0) /* while the product runs */
                by_column[i] = factor_of_column(by_lane, lane, i / 2 * 4 + i % 2);
            wgmma_wait(0);
            wgmma_results(sums);
            if (part == parts - 1)
                release(loop.args, empty_barrier(*loop.pipeline));
            float *to = part ? loop.lower : loop.upper;
            FOR_EACH (i, n / 2) {
                float factor = by_row[2 * part + i % 4 / 2] *
                               (blocks == BY_COLUMN ? by_column[i / 4 * 2 + i % 2] : 1);
                to[i] = __builtin_fmaf(sums[i], factor, to[i]);
            }
            wgmma_results(to); /* before `sums` is written again */
        }
        advance(loop.args, loop.pipeline);
    } while (++stage < stages);
    clear_accumulators(loop, n / 2, ACCUMULATORS); /* or their old values take registers */
}

/* A narrow tile's products are too short to hide the wait for each, so two stages run at once, each
 * with sums of its own. They are promoted in the usual order. */
PUMICE_INLINE void promote_pairs_of_stages(struct main_loop loop, int n)
{
    clear_accumulators(loop, 0, n / 2);
    float sums[2][WGMMA_ACCUMULATORS] = {0};
    uint32_t stage_units = loop.args->stage_bytes / 16;
    int left = loop.depth;
    PUMICE_NO_UNROLL
    do {
        /* An odd last stage is multiplied twice, to keep the code straight. */
        bool is_pair = left > STAGE_DEPTH;
        struct pipeline at[2] = {*loop.pipeline};
        advance(loop.args, loop.pipeline);
        at[1] = *loop.pipeline = is_pair ? *loop.pipeline : at[0];
        advance(loop.args, loop.pipeline);
        FOR_EACH (i, 2) {
            uint32_t on = at[i].stage * stage_units;
            mbarrier_wait(full_barrier(at[i]), at[i].parity);
            wgmma_fence();
            wgmma(n, sums[i], loop.a + on, loop.b + on, false);
            wgmma_commit();
        }
        FOR_EACH (i, 2) {
            wgmma_wait(1 - i);
            wgmma_results(sums[i]);
            if (i || is_pair) {
                release(loop.args, empty_barrier(at[i]));
                FOR_EACH (j, n / 2)
                    loop.upper[j] += sums[i][j];
            }
        }
    } while ((left -= 2 * STAGE_DEPTH) > 0);
    clear_accumulators(loop, n / 2, ACCUMULATORS);
}

/* With scales by block the host makes the width divide 128, and a tile with one for each column is
 * never tall. */
PUMICE_INLINE void multiply_width(struct main_loop loop, int n, bool both)
{
    __attribute__((unused)) const gemm_args *args = &loop.args->work.first; /* but by fp8 */
    if (WIDENS)
        widen_stages(loop, n);
    else if (!PROMOTES)
        multiply_stages(loop, n, both);
    else if (!TALL && n <= HOPPER_PAIRED_WIDTH && !has_block_scales(args))
        promote_pairs_of_stages(loop, n);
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

PUMICE_INLINE int meeting_of(const hopper_args *args, uint32_t warp, int depth)
{
    int stages = __builtin_elementwise_max(depth - 1, 0) / STAGE_DEPTH + 1;
    if (warp >= HOPPER_GROUP_WARPS)
        stages = __builtin_elementwise_max(stages - args->lead, 0);
    return args->lead ? stages * STAGE_DEPTH : -1;
}

// NOLINTNEXTLINE(readability-function-size): it has a case for each width
PUMICE_INLINE void multiply_span(const hopper_args *args, const struct schedule *tile,
                                 struct span span, struct pipeline *pipeline, uint32_t warp,
                                 float *upper, float *lower)
{
    uint32_t first_row = warp / 4 * HOPPER_GROUP_ROWS, width = (uint32_t)tile->width;
    int depth = tile->last_k - tile->first_k;
    if (ENDS) { /* these tell the assembler that the whole warp has read the same ends */
        span.to = depth = (int)pumice_shuffle((uint32_t)depth, 0);
        width = RAGGED_COLUMNS ? pumice_shuffle(width, 0) : width;
    }
    struct main_loop loop = {
        args,
        tile,
        pipeline,
        warp,
        depth,
        span,
        meeting_of(args, warp, depth),
        wgmma_descriptor(pipeline->start + first_row * HOPPER_SWIZZLE_BYTES),
        wgmma_descriptor(pipeline->start + args->tile_m * HOPPER_SWIZZLE_BYTES),
        upper,
        lower};
    switch (width / 8) {
        EACH_WGMMA_WIDTH(CASE_OF_WIDTH)
    default: __builtin_unreachable();
    }
}
