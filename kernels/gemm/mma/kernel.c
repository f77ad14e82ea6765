/* GEMM by mma.sync, on the tensor cores of any NVIDIA GPU, for operands of type TYPE, in tiles of
 * TILE_M x TILE_N. With IN_F64 the products and accumulators are f64, for f32 operands too;
 * otherwise f32 operands are rounded to TF32. With VALUES of 2 the operands are complex, and are
 * read as they lie, with their parts side by side.
 *
 * A block owns a tile, and its four warps stand in two columns, or in one if the tile is tall.
 * Every thread both copies and multiplies. Slices of A and B come by cp.async, several stages
 * ahead, through a ring in shared memory:
 *
 *     |      stage 0      |      stage 1      | ... STAGES in all
 *     | A slice | B slice | A slice | B slice |
 *
 * A slice lies as its operand does in global memory, with padded or swizzled rows. The epilogue
 * then uses the same memory as staging. The main loop is compiled for each of the four layouts, so
 * that its addresses are constants.
 *
 * With a small k, most of a tile's time goes in starting and in storing. A block in f64 may then
 * take a run of tiles, and load each while it stores the one before. */
#include "kernels/gemm/mma/copy.h"
#include "kernels/gemm/mma/store.h"
#include "kernels/gemm/quick_job.h"

/* A warp's way along k. */
struct pipeline {
    struct copier a, b;
    struct share share;
    bool conjugates_b;
    int least_whole; /* a slice with this many k left, or more, is copied in whole chunks */
};

/* These three bring a slice to a stage, and do nothing if `k_left` is not theirs. The first has no
 * branch, so that its instructions can go between the products. */
PUMICE_INLINE void start_whole(struct pipeline *pipe, bool a_k_major, bool b_k_major, shared stage,
                               int k_left)
{
    start_whole_slice(&pipe->a, a_k_major, A_LINES, stage, k_left >= pipe->least_whole);
    start_whole_slice(&pipe->b, b_k_major, B_LINES, stage + B_AT, k_left >= pipe->least_whole);
}

PUMICE_INLINE void start_other(struct pipeline *pipe, shared stage, int k_left)
{
    if (__builtin_expect(k_left < pipe->least_whole && k_left > 0, false)) {
        start_any_slice(&pipe->a, A_LINES, stage, k_left);
        start_any_slice(&pipe->b, B_LINES, stage + B_AT, k_left);
    }
    pipe->a.from += pipe->a.k_step;
    pipe->b.from += pipe->b.k_step;
    if (!TURING)
        CP_ASYNC_COMMIT();
}

PUMICE_INLINE void deposit(const struct pipeline *pipe, shared stage, int k_left)
{
    if (TURING && k_left >= pipe->least_whole) {
        deposit_slice(&pipe->a, A_LINES, stage);
        deposit_slice(&pipe->b, B_LINES, stage + B_AT);
    }
}

/* Starts a slice for every stage. */
PUMICE_INLINE void fill_stages(struct pipeline *pipe, int k_left)
{
    PUMICE_NO_UNROLL
    for (int at = 0; at < STAGES * STAGE_BYTES; at += STAGE_BYTES, k_left -= DEPTH) {
        start_whole(pipe, pipe->a.k_major, pipe->b.k_major, stages + at, k_left);
        start_other(pipe, stages + at, k_left);
        deposit(pipe, stages + at, k_left);
    }
}

/* Each step's fragments are loaded during the step before, so a stage is free, and is refilled,
 * during its own last step. The layouts are constants. */
PUMICE_INLINE void multiply_tile(struct pipeline *pipe, bool a_k_major, bool b_k_major, int depth,
                                 accumulator *accumulators)
{
    enum { STEPS = DEPTH / STEP_DEPTH, AHEAD = STAGES * DEPTH };
    struct fragments steps[2];
    pipe->a.k_major = a_k_major;
    pipe->b.k_major = b_k_major;
    load_step(pipe->share, a_k_major, b_k_major, stages, 0, &steps[0]);
    int at = 0;
    PUMICE_NO_UNROLL
    for (int k_left = depth - AHEAD; k_left >= DEPTH - AHEAD; k_left -= DEPTH) {
        shared stage = stages + at;
        at = at == (STAGES - 1) * STAGE_BYTES ? 0 : at + STAGE_BYTES;
        PUMICE_UNROLL
        for (int i = 1; i < STEPS; i++) {
            load_step(pipe->share, a_k_major, b_k_major, stage, i * STEP_DEPTH, &steps[i % 2]);
            multiply_step(&steps[1 - i % 2], pipe->conjugates_b, accumulators);
        }
        deposit(pipe, stages + at, k_left + DEPTH);
        if (!TURING)
            CP_ASYNC_WAIT(STAGES - 2);
        pumice_barrier();
        start_whole(pipe, a_k_major, b_k_major, stage, k_left);
        load_step(pipe->share, a_k_major, b_k_major, stages + at, 0, &steps[0]);
        multiply_step(&steps[1], pipe->conjugates_b, accumulators);
        start_other(pipe, stage, k_left);
    }
}

/* What is left of k after the whole slices has reached its stage, and takes only the steps that it
 * needs. */
PUMICE_INLINE void multiply_rest(const struct pipeline *pipe, bool a_k_major, bool b_k_major,
                                 int depth, accumulator *accumulators)
{
    shared stage = stages + depth / DEPTH % STAGES * STAGE_BYTES;
    PUMICE_NO_UNROLL
    for (int k = 0; k < depth % DEPTH; k += STEP_DEPTH) {
        struct fragments step;
        load_step(pipe->share, a_k_major, b_k_major, stage, k, &step);
        multiply_step(&step, pipe->conjugates_b, accumulators);
    }
}

PUMICE_INLINE void multiply(const gemm_work *work, struct pipeline *pipe, int depth,
                            accumulator *accumulators)
{
    bool a_k_major = is_k_major(work->first.a), b_k_major = is_k_major(work->first.b);
    FOR_EACH (i, ACCUMULATORS)
        accumulators[i] = 0;
    if (!TURING)
        CP_ASYNC_WAIT(STAGES - 1);
    pumice_barrier();
    if (a_k_major && b_k_major)
        multiply_tile(pipe, true, true, depth, accumulators);
    else if (a_k_major)
        multiply_tile(pipe, true, false, depth, accumulators);
    else if (b_k_major)
        multiply_tile(pipe, false, true, depth, accumulators);
    else
        multiply_tile(pipe, false, false, depth, accumulators);
    multiply_rest(pipe, a_k_major, b_k_major, depth, accumulators);
}

/* Starts the loads of the job's tile that begins at row `top`. */
PUMICE_INLINE struct pipeline start_tile(const mma_args *launch, const struct job *job, int64_t top)
{
    const gemm_work *work = &launch->work;
    const gemm_args *args = &job->args;
    int rows = remaining(args->m, top, TILE_M);
    int columns = remaining(args->n, job->left, TILE_N) / VALUES;
    struct pipeline pipe = {
        copier_for(args->a, is_k_major(work->first.a), A_LINES, top, rows),
        copier_for(args->b, is_k_major(work->first.b), B_LINES, job->left / VALUES, columns),
        warp_share(), launch->conjugated == CONJUGATED_A || launch->conjugated == CONJUGATED_B};
    pipe.a.padded = work->a_repacked, pipe.b.padded = work->b_repacked;
    /* A partial chunk reads into the gap after its row, and the matrix's last row may have none. */
    pipe.least_whole =
        pipe.a.aligned && pipe.b.aligned ? DEPTH + (pipe.a.partial || pipe.b.partial) : INT32_MAX;
    pdl_wait();
    fill_stages(&pipe, (int)args->k / VALUES);
    return pipe;
}

PUMICE_KERNEL(gemm, mma_args, launch)
{
    const gemm_work *work = &launch->work;
    uint32_t run = WIDE ? launch->run : 1;
    struct job job;
    if (!find_job_quickly(work, &launch->tiling, run * TILE_M, TILE_N, &job))
        return;
    int depth = (int)job.args.k / VALUES;
    struct pipeline pipe = start_tile(launch, &job, job.top);
    park_job(&job);
    for (uint32_t done = 1;; done++) {
        accumulator accumulators[ACCUMULATORS];
        multiply(work, &pipe, depth, accumulators);
        job = resume_job();
        int64_t next_top = job.top + (int64_t)done * TILE_M;
        bool is_last = done == run || next_top >= job.args.m;
        if (is_last)
            pdl_launch_dependents();
        if (COMPLEX)
            complete_complex(launch, accumulators);
        int64_t top = next_top - TILE_M + warp_share().row;
        int64_t left = job.left + (int64_t)VALUES * warp_share().column;
        bool is_direct = can_store_directly(&job.args);
        if (!is_direct) {
            store_general(&job.args, top, left, accumulators);
            if (!is_last) /* the staging is in the stages */
                pumice_barrier();
        }
        if (!is_last)
            pipe = start_tile(launch, &job, next_top);
        if (is_direct)
            store_directly(&job.args, top, left, accumulators);
        if (is_last)
            return;
    }
}
