/* GEMM by mma.sync for a linear layer, whose operands are both K-major (NT), in tiles of TILE_M x
 * TILE_N. A is called the tokens, and B the weights.
 *
 *     TYPE         B_TYPE   takes
 *     f16, bf16    -        two such operands
 *     f16, bf16    i8       those tokens, and weights in any format of 8 bits
 *     e4m3         -        any two fp8 formats, widened to f16
 *     i8           -        two int8 operands, summed in int32
 *
 * With few tokens the time goes in reading the weights. Tiles are then narrow, so that there are
 * enough to fill the chip without a second kernel for split-K, and slices are deep, so that a block
 * has about 48 KiB of weights on their way. Its warps share out each slice's k, and add up their
 * sums in a fixed order.
 *
 * Every thread both copies and multiplies. Slices come by cp.async through a ring of stages
 * (stage.h). A slice's steps are compiled for each way of widening (widen.h).
 *
 * If it is A that has 8 bits and B that has 16, the product is flipped: A is taken for the weights,
 * and the tile is transposed as it is stored. Only a square tile can do that. */
#include "kernels/gemm/mma_nt/scales.h"
#include "kernels/gemm/mma_nt/skew.h"
#include "kernels/gemm/mma_nt/store.h"
#include "kernels/gemm/quick_job.h"

enum { AHEAD = STAGES * DEPTH, CAN_FLIP = MIXED && TILE_M == TILE_N };

_Static_assert(!CAN_FLIP || WARPS_DEEP == 1, "a flipped tile has no parts to add up");

/* A warp's way along k. */
struct pipeline {
    const mma_nt_args *launch;
    struct copier weights, tokens;
    struct factor_copier factors;
    int depth;
    int least_whole; /* a slice with this many k left, or more, is copied in whole chunks */
    bool flipped, has_block_scales;
};

/* These three bring a slice to a stage, and do nothing if `k_left` is not theirs. */
PUMICE_INLINE void start_whole(struct pipeline *pipe, int stage, int k_left)
{
    start_whole_slice(&pipe->weights, WEIGHTS, stage, k_left >= pipe->least_whole);
    start_whole_slice(&pipe->tokens, TOKENS, stage, k_left >= pipe->least_whole);
}

PUMICE_INLINE void start_other(struct pipeline *pipe, int stage, int k_left)
{
    if (__builtin_expect(k_left < pipe->least_whole && k_left > 0, false)) {
        start_any_slice(&pipe->weights, WEIGHTS, stage, k_left, pipe->least_whole == DEPTH,
                        readable_end(pipe->launch, WEIGHTS));
        start_any_slice(&pipe->tokens, TOKENS, stage, k_left, pipe->least_whole == DEPTH,
                        readable_end(pipe->launch, TOKENS));
    }
    if (pipe->has_block_scales && k_left < pipe->depth)
        start_factors(pipe->factors, stage_before(stage), pipe->depth - k_left - DEPTH,
                      pipe->depth);
    pipe->weights.from += line_bytes(WEIGHTS);
    pipe->tokens.from += line_bytes(TOKENS);
    if (!TURING)
        CP_ASYNC_COMMIT();
}

PUMICE_INLINE void deposit(const struct pipeline *pipe, int stage, int k_left)
{
    if (TURING && k_left >= pipe->least_whole) {
        deposit_slice(&pipe->weights, WEIGHTS, stage);
        deposit_slice(&pipe->tokens, TOKENS, stage);
    }
}

/* Starts a slice for every stage. */
PUMICE_INLINE struct pipeline start_pipeline(const mma_nt_args *launch, const struct job *job,
                                             int skewed_lines)
{
    const gemm_args *args = &job->args;
    bool flipped = CAN_FLIP && args->a.type != TYPE;
    int rows = remaining(args->m, job->top, TILE_M);
    int columns = is_skewed(launch) ? skewed_lines : remaining(args->n, job->left, TILE_N);
    struct pipeline pipe = {
        launch,
        flipped ? copier_for(WEIGHTS, args->a, job->top, rows)
                : copier_for(WEIGHTS, args->b, is_skewed(launch) ? 0 : job->left, columns),
        flipped ? copier_for(TOKENS, args->b, job->left, columns)
                : copier_for(TOKENS, args->a, job->top, rows),
        .depth = (int)args->k,
        .flipped = flipped,
        .has_block_scales = SCALED && has_block_scales(args)};
    if (pipe.has_block_scales)
        pipe.factors = factor_copier_for(job, flipped);
    bool aligned = is_aligned(args->a, flipped ? WEIGHT_BYTES : TOKEN_BYTES) &&
                   is_aligned(args->b, flipped ? TOKEN_BYTES : WEIGHT_BYTES);
    pipe.least_whole = aligned ? DEPTH : INT32_MAX;
    pdl_wait();
    PUMICE_NO_UNROLL
    for (int slice = 0; slice < STAGES; slice++) {
        start_whole(&pipe, slice * STAGE_BYTES, pipe.depth - slice * DEPTH);
        start_other(&pipe, slice * STAGE_BYTES, pipe.depth - slice * DEPTH);
        deposit(&pipe, slice * STAGE_BYTES, pipe.depth - slice * DEPTH);
    }
    return pipe;
}

/* The epilogue would otherwise wait for the memory, for as long as a small product takes. */
PUMICE_INLINE void prefetch_terms(const struct job *job)
{
    const gemm_args *args = &job->args;
    int64_t column = job->left + pumice_thread() % TILE_N;
    if (column >= args->n || pumice_thread() >= TILE_N)
        return;
    if (EIGHT_BIT && args->b.scale.data)
        prefetch_to_l1(args->b.scale.data +
                       (column >> args->b.scale.line_bits) * args->b.scale.line_stride);
    if (EIGHT_BIT && args->a.scale.data)
        prefetch_to_l1(args->a.scale.data +
                       (job->top >> args->a.scale.line_bits) * args->a.scale.line_stride);
    if (args->bias && !args->bias_by_row)
        prefetch_to_l1((const char *)args->bias + column * (c_is_narrow(args) ? 2 : 4));
}

/* Each step's fragments are loaded during the step before, so a stage is free, and is
 * refilled, during its own last step. `k_left` is for the slice that refills it. `widening` is a
 * constant. */
PUMICE_INLINE void multiply_slice(struct pipeline *pipe, enum widening widening, int stage,
                                  int k_left, struct fragments *current, struct sums *sums)
{
    PUMICE_UNROLL
    for (int step = 1; step < STEPS; step++) {
        struct fragments next = load_step(stage, step);
        multiply_step(sums, current, widening);
        *current = next;
    }
    deposit(pipe, stage_after(stage), k_left + DEPTH);
    if (!TURING)
        CP_ASYNC_WAIT(STAGES - 2);
    pumice_barrier();
    struct fragments next = load_step(stage_after(stage), 0);
    start_whole(pipe, stage, k_left);
    multiply_step(sums, current, widening);
    *current = next;
}

/* Also fills the tables, if they are needed. */
PUMICE_INLINE enum widening choose_widening(pumice_type of_weights, pumice_type of_tokens)
{
    if (!EIGHT_BIT || INTEGER)
        return AS_STORED;
    if (MIXED && of_weights == PUMICE_I8)
        return FROM_I8;
    if (!MMA_NT_HAS_TABLES(TILE_M) ||
        (of_weights == PUMICE_E4M3 && (MIXED || of_tokens == PUMICE_E4M3)))
        return FROM_E4M3;
    fill_table(WEIGHTS, of_weights);
    if (!MIXED)
        fill_table(TOKENS, of_tokens);
    return BY_TABLE;
}

PUMICE_INLINE struct sums multiply_tile(struct pipeline *pipe, enum widening widening, int head)
{
    if (!TURING)
        CP_ASYNC_WAIT(STAGES - 1);
    pumice_barrier();
    if (head)
        clear_heads(head);
    struct fragments current = load_step(0, 0);
    struct sums sums = {0}, totals = {0};
    PUMICE_NO_UNROLL
    for (int k = 0, stage = 0; k < pipe->depth; k += DEPTH, stage = stage_after(stage)) {
        int k_left = pipe->depth - k - AHEAD;
        switch (widening) {
        case AS_STORED: multiply_slice(pipe, AS_STORED, stage, k_left, &current, &sums); break;
        case FROM_I8:   multiply_slice(pipe, FROM_I8, stage, k_left, &current, &sums); break;
        case FROM_E4M3: multiply_slice(pipe, FROM_E4M3, stage, k_left, &current, &sums); break;
        case BY_TABLE:  multiply_slice(pipe, BY_TABLE, stage, k_left, &current, &sums); break;
        }
        start_other(pipe, stage, k_left);
        bool ends_block = DEPTH >= SCALE_BLOCK || (k + DEPTH) % SCALE_BLOCK == 0;
        if (pipe->has_block_scales && (ends_block || k + DEPTH >= pipe->depth))
            add_scaled(&totals, &sums, stage);
    }
    PUMICE_UNROLL
    for (int i = 0; EIGHT_BIT && i < SIXTEENS * EIGHTS * 4; i++) {
        float *sum = &sums.of[i / 4 / EIGHTS][i / 4 % EIGHTS][i % 4];
        *sum = pipe->has_block_scales ? totals.of[i / 4 / EIGHTS][i / 4 % EIGHTS][i % 4] : *sum;
        if (MIXED)
            *sum *= unit_of(widening);
    }
    return sums;
}

PUMICE_KERNEL(gemm, mma_nt_args, launch)
{
    const gemm_work *work = &launch->work;
    struct job job;
    if (!find_job_quickly(work, &launch->tiling, TILE_M, TILE_N, &job))
        return;
    struct skewed_lines lines =
        is_skewed(launch) ? skew_job(launch, &job) : (struct skewed_lines){0};
    if (is_skewed(launch) && lines.count <= 0)
        return;
    struct pipeline pipe = start_pipeline(launch, &job, lines.count);
    park_job(&job);
    prefetch_terms(&job);
    pumice_type a_type = work->first.a.type, b_type = work->first.b.type;
    struct sums sums =
        multiply_tile(&pipe, choose_widening(pipe.flipped ? a_type : b_type, a_type), lines.head);
    pdl_launch_dependents();
    job = resume_job();
    if (WARPS_DEEP == 1 && !pipe.flipped && spacing_of(launch) == 1 &&
        can_store_directly(&job.args))
        store_directly(&job, &sums);
    else
        store_staged(&job, pipe.flipped, spacing_of(launch), &sums);
}
