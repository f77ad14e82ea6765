/* GEMM by mma.sync, on the tensor cores of any NVIDIA GPU, for operands of type TYPE, in tiles of
 * TILE_M x TILE_N. With IN_F64 the products and accumulators are f64, for f32 operands too;
 * otherwise f32 operands are rounded to TF32.
 *
 * A block owns a tile, and its four warps stand in two rows and two columns. Every thread both
 * copies and multiplies. Slices of A and B come by cp.async, several stages ahead, through a ring
 * in shared memory:
 *
 *     |      stage 0      |      stage 1      | ... STAGES in all
 *     | A slice | B slice | A slice | B slice |
 *
 * A slice lies as its operand does in global memory, with padding after each row. The epilogue then
 * uses the same memory as staging. The main loop is compiled for each of the four layouts, so that
 * its addresses are constants. */
#include "kernels/gemm/mma/copy.h"

enum {
    FRAGMENT_DEPTH = ELEMENT_BYTES == 2 ? 16 : 8,
    B_AT = MMA_OPERAND_BYTES(ELEMENT_BYTES, TILE_M),
    STAGE_BYTES = MMA_STAGE_BYTES(ELEMENT_BYTES, TILE_M, TILE_N),
    STAGES = MMA_STAGES(ELEMENT_BYTES, STAGE_BYTES, TURING),
    WARP_COLUMNS = 16 * COLUMN_STEPS,
};

_Static_assert(TYPE == ACCUMULATOR || TYPE == PUMICE_F16 || TYPE == PUMICE_BF16,
               "a word is one real or two halves");
_Static_assert(TILE_M % (16 * WARPS_DOWN) == 0 && TILE_N % 32 == 0, "a warp has whole fragments");
_Static_assert(DEPTH / FRAGMENT_DEPTH % 2 == 0, "two sets of fragments take turns within a stage");
_Static_assert(STAGES *STAGE_BYTES <= (TURING ? 63 : 98) * 1024, "the smallest card has room");

#if defined(__NVPTX__)
extern PUMICE_IN_SHARED __attribute__((aligned(32))) char stages[];
#else
PUMICE_SHARED __attribute__((aligned(32))) char stages[STAGES * STAGE_BYTES];
#endif

/* ---- Multiplying ---- */

PUMICE_INLINE fragment load_fragment(shared stage, bool of_b, bool k_major, int line, int k)
{
    int pitch = pitch_of(k_major, of_b ? TILE_N : TILE_M);
    int line_bytes = k_major ? pitch : ELEMENT_BYTES;
    int k_bytes = k_major ? ELEMENT_BYTES : pitch;
    shared corner = stage + ((of_b ? B_AT : 0) + line * line_bytes + k * k_bytes);
    if (ELEMENT_BYTES == 2) {
        pumice_u32x4 words = load_halves((struct halves){corner, pitch, k_major, of_b});
        return __builtin_convertvector(of_b ? words.xzyw : words, fragment);
    }
    shared first = corner + (warp_lane() / 4 * line_bytes + warp_lane() % 4 * k_bytes);
    fragment words;
    PUMICE_UNROLL
    for (int i = 0; i < 4; i++) {
        real value =
            *(PUMICE_IN_SHARED real *)(first + (i % 2 * 8 * line_bytes + i / 2 * 4 * k_bytes));
        words[i] = sizeof(word) == 8 ? (word)value : (word)round_to_tf32((float)value);
    }
    return words;
}

/* What a warp multiplies in one step. */
struct fragments {
    fragment a[ROW_STEPS], b[COLUMN_STEPS];
};

/* A warp's way along k. */
struct pipeline {
    struct copier a, b;
    int row, column; /* the warp's */
    int least_whole; /* a slice with this many k left, or more, is copied in whole chunks */
};

PUMICE_INLINE void load_step(const struct pipeline *pipe, bool a_k_major, bool b_k_major,
                             shared stage, int k, struct fragments *step)
{
    PUMICE_UNROLL
    for (int i = 0; i < COLUMN_STEPS; i++)
        step->b[i] = load_fragment(stage, true, b_k_major, pipe->column + 16 * i, k);
    PUMICE_UNROLL
    for (int i = 0; i < ROW_STEPS; i++)
        step->a[i] = load_fragment(stage, false, a_k_major, pipe->row + 16 * i, k);
}

/* These three bring a slice to a stage, and do nothing if `k_left` is not theirs. The first has no
 * branch, so that its instructions can go between the products. */
PUMICE_INLINE void start_whole(struct pipeline *pipe, bool a_k_major, bool b_k_major, shared stage,
                               int k_left)
{
    start_whole_slice(&pipe->a, a_k_major, TILE_M, stage, k_left >= pipe->least_whole);
    start_whole_slice(&pipe->b, b_k_major, TILE_N, stage + B_AT, k_left >= pipe->least_whole);
}

PUMICE_INLINE void start_other(struct pipeline *pipe, shared stage, int k_left)
{
    if (__builtin_expect(k_left < pipe->least_whole && k_left > 0, false)) {
        start_any_slice(&pipe->a, TILE_M, stage, k_left);
        start_any_slice(&pipe->b, TILE_N, stage + B_AT, k_left);
    }
    pipe->a.from += pipe->a.k_step;
    pipe->b.from += pipe->b.k_step;
    if (!TURING)
        CP_ASYNC_COMMIT();
}

PUMICE_INLINE void deposit(const struct pipeline *pipe, shared stage, int k_left)
{
    if (TURING && k_left >= pipe->least_whole) {
        deposit_slice(&pipe->a, TILE_M, stage);
        deposit_slice(&pipe->b, TILE_N, stage + B_AT);
    }
}

/* Starts a slice for every stage, and waits for the first. */
PUMICE_INLINE void fill_stages(struct pipeline *pipe, int k_left)
{
    PUMICE_NO_UNROLL
    for (int at = 0; at < STAGES * STAGE_BYTES; at += STAGE_BYTES, k_left -= DEPTH) {
        start_whole(pipe, pipe->a.k_major, pipe->b.k_major, stages + at, k_left);
        start_other(pipe, stages + at, k_left);
        deposit(pipe, stages + at, k_left);
    }
    if (!TURING)
        CP_ASYNC_WAIT(STAGES - 1);
    pumice_barrier();
}

/* Each step's fragments are loaded during the step before, so a stage is free, and is refilled,
 * during its own last step. The layouts are constants. */
PUMICE_INLINE void multiply_tile(struct pipeline *pipe, bool a_k_major, bool b_k_major, int depth,
                                 accumulator *accumulators)
{
    enum { STEPS = DEPTH / FRAGMENT_DEPTH, AHEAD = STAGES * DEPTH };
    struct fragments steps[2];
    pipe->a.k_major = a_k_major;
    pipe->b.k_major = b_k_major;
    load_step(pipe, a_k_major, b_k_major, stages, 0, &steps[0]);
    int at = 0;
    PUMICE_NO_UNROLL
    for (int k_left = depth - AHEAD; k_left >= DEPTH - AHEAD; k_left -= DEPTH) {
        shared stage = stages + at;
        at = at == (STAGES - 1) * STAGE_BYTES ? 0 : at + STAGE_BYTES;
        PUMICE_UNROLL
        for (int i = 1; i < STEPS; i++) {
            load_step(pipe, a_k_major, b_k_major, stage, i * FRAGMENT_DEPTH, &steps[i % 2]);
            multiply_fragments(accumulators, steps[1 - i % 2].a, steps[1 - i % 2].b);
        }
        deposit(pipe, stages + at, k_left + DEPTH);
        if (!TURING)
            CP_ASYNC_WAIT(STAGES - 2);
        pumice_barrier();
        start_whole(pipe, a_k_major, b_k_major, stage, k_left);
        load_step(pipe, a_k_major, b_k_major, stages + at, 0, &steps[0]);
        multiply_fragments(accumulators, steps[1].a, steps[1].b);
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
    for (int k = 0; k < depth % DEPTH; k += FRAGMENT_DEPTH) {
        struct fragments step;
        load_step(pipe, a_k_major, b_k_major, stage, k, &step);
        multiply_fragments(accumulators, step.a, step.b);
    }
}

/* ---- Storing. `top` and `left` are the warp's. ---- */

/* Sixteen rows at a time go through shared memory, and come back as quads. */
PUMICE_INLINE void store_general(const gemm_args *args, int64_t top, int64_t left,
                                 const accumulator *accumulators)
{
    enum { PITCH = WARP_COLUMNS + 8, ROW_QUADS = WARP_COLUMNS / 4 };
    _Static_assert(sizeof(real[PUMICE_BLOCK_THREADS / 32][16][PITCH]) <= STAGES * STAGE_BYTES,
                   "the stages have room for the staging");
    PUMICE_IN_SHARED real *rows =
        (PUMICE_IN_SHARED real *)stages + pumice_thread() / 32 * 16 * PITCH;
    PUMICE_IN_SHARED real *mine = rows + warp_lane() / 4 * PITCH + warp_lane() % 4 * 2;
    PUMICE_NO_UNROLL
    for (int step = 0; step < ROW_STEPS; step++, top += 16) {
        PUMICE_UNROLL
        for (int i = 0; i < ROW_STEPS * ROW_VALUES; i += 2)
            if (i / ROW_VALUES == step)
                *(PUMICE_IN_SHARED real2 *)&mine[i % 4 * 4 * PITCH + i % ROW_VALUES / 4 * 8] =
                    (real2){(real)accumulators[i], (real)accumulators[i + 1]};
        warp_barrier();
        PUMICE_NO_UNROLL
        for (int i = warp_lane(); i < 16 * ROW_QUADS; i += 32) {
            int row = i / ROW_QUADS, column = i % ROW_QUADS * 4;
            finish_quad(args, top + row, left + column,
                        *(PUMICE_IN_SHARED real4 *)&rows[row * PITCH + column]);
        }
        warp_barrier();
    }
}

PUMICE_KERNEL(gemm, gemm_work, work)
{
    struct job job;
    if (!find_job(work, TILE_M, TILE_N, &job))
        return;
    park_job(&job);
    const gemm_args *args = &job.args;
    bool a_k_major = is_k_major(work->first.a), b_k_major = is_k_major(work->first.b);
    int warp = pumice_thread() / 32, depth = (int)args->k;
    struct pipeline pipe = {copier_for(args->a, a_k_major, TILE_M, job.top, args->m),
                            copier_for(args->b, b_k_major, TILE_N, job.left, args->n),
                            warp / 2 * 16 * ROW_STEPS, warp % 2 * WARP_COLUMNS};
    pipe.a.padded = work->a_repacked, pipe.b.padded = work->b_repacked;
    /* A partial chunk reads into the gap after its row, and the matrix's last row may have none. */
    pipe.least_whole =
        pipe.a.aligned && pipe.b.aligned ? DEPTH + (pipe.a.partial || pipe.b.partial) : INT32_MAX;
    fill_stages(&pipe, depth);
    accumulator accumulators[ROW_STEPS * ROW_VALUES] = {0};
    if (a_k_major && b_k_major)
        multiply_tile(&pipe, true, true, depth, accumulators);
    else if (a_k_major)
        multiply_tile(&pipe, true, false, depth, accumulators);
    else if (b_k_major)
        multiply_tile(&pipe, false, true, depth, accumulators);
    else
        multiply_tile(&pipe, false, false, depth, accumulators);
    multiply_rest(&pipe, a_k_major, b_k_major, depth, accumulators);

    job = resume_job();
    int64_t top = job.top + pipe.row, left = job.left + pipe.column;
    bool narrow = c_is_narrow(args);
    if (!can_store_pairs(args, narrow))
        store_general(args, top, left, accumulators);
    else if (narrow)
        store_pairs(args, true, top, left, accumulators, ROW_STEPS, WARP_COLUMNS);
    else
        store_pairs(args, false, top, left, accumulators, ROW_STEPS, WARP_COLUMNS);
}
