/* GEMM on the tensor cores of any NVIDIA GPU, for operands of type TYPE, in tiles of TILE_M x
 * TILE_N. With IN_F64 the products and sums are f64, for f32 operands too; otherwise f32 operands
 * are rounded to TF32.
 *
 * A block owns a tile, and its warps stand in two columns. Slices of A and B pass through a ring of
 * stages in shared memory, and are copied in the background several stages ahead.
 *
 * The
 * loop is compiled for each way that A and B can be stored, so that its addresses are constants. */
#include "kernels/gemm/mma_copy.h"

enum {
    FRAGMENT_DEPTH = ELEMENT_BYTES == 2 ? 16 : 8,
    B_AT = MMA_OPERAND_BYTES(ELEMENT_BYTES, TILE_M),
    STAGE_BYTES = MMA_STAGE_BYTES(ELEMENT_BYTES, TILE_M, TILE_N),
    STAGES = MMA_STAGES(ELEMENT_BYTES, STAGE_BYTES, TURING),
    WARP_COLUMNS = 16 * COLUMN_STEPS,
};

#if defined(__NVPTX__)
extern PUMICE_IN_SHARED __attribute__((aligned(32))) char stages[];
#else
PUMICE_SHARED __attribute__((aligned(32))) char stages[STAGES * STAGE_BYTES];
#endif

/* ---- Multiplying ---- */

PUMICE_INLINE fragment load_fragment(shared stage, bool of_b, bool k_contiguous, int line, int k)
{
    int pitch = pitch_of(k_contiguous, of_b ? TILE_N : TILE_M);
    int line_bytes = k_contiguous ? pitch : ELEMENT_BYTES;
    int k_bytes = k_contiguous ? ELEMENT_BYTES : pitch;
    shared corner = stage + ((of_b ? B_AT : 0) + line * line_bytes + k * k_bytes);
    if (ELEMENT_BYTES == 2) {
        pumice_u32x4 words = load_halves((struct halves){corner, pitch, k_contiguous, of_b});
        return __builtin_convertvector(of_b ? words.xzyw : words, fragment);
    }
    shared first = corner + (warp_lane() / 4 * line_bytes + warp_lane() % 4 * k_bytes);
    fragment words;
    PUMICE_UNROLL
    for (int i = 0; i < 4; i++) {
        real value =
            *(PUMICE_IN_SHARED real *)(first + (i % 2 * 8 * line_bytes + i / 2 * 4 * k_bytes));
        words[i] = IN_F64 ? (word)value : (word)round_to_tf32((float)value);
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
    int least_tidy;  /* a slice with this many k left, or more, takes the quick way to its stage */
};

PUMICE_INLINE void load_step(const struct pipeline *pipe, bool a_along_k, bool b_along_k,
                             shared stage, int k, struct fragments *step)
{
    PUMICE_UNROLL
    for (int i = 0; i < COLUMN_STEPS; i++)
        step->b[i] = load_fragment(stage, true, b_along_k, pipe->column + 16 * i, k);
    PUMICE_UNROLL
    for (int i = 0; i < ROW_STEPS; i++)
        step->a[i] = load_fragment(stage, false, a_along_k, pipe->row + 16 * i, k);
}

/* These three bring a slice to a stage, and do nothing if `k_left` is not theirs. The first has no
 * branch, so that its instructions can go between the products. */
PUMICE_INLINE void start_tidy(struct pipeline *pipe, bool a_along_k, bool b_along_k, shared stage,
                              int k_left)
{
    start_tidy_slice(&pipe->a, a_along_k, TILE_M, stage, k_left >= pipe->least_tidy);
    start_tidy_slice(&pipe->b, b_along_k, TILE_N, stage + B_AT, k_left >= pipe->least_tidy);
}

PUMICE_INLINE void start_other(struct pipeline *pipe, shared stage, int k_left)
{
    if (__builtin_expect(k_left < pipe->least_tidy && k_left > 0, false)) {
        start_any_slice(&pipe->a, TILE_M, stage, k_left);
        start_any_slice(&pipe->b, TILE_N, stage + B_AT, k_left);
    }
    pipe->a.from += pipe->a.k_step;
    pipe->b.from += pipe->b.k_step;
    if (!TURING)
        COPIES_COMMIT();
}

PUMICE_INLINE void deposit(const struct pipeline *pipe, shared stage, int k_left)
{
    if (TURING && k_left >= pipe->least_tidy) {
        deposit_slice(&pipe->a, TILE_M, stage);
        deposit_slice(&pipe->b, TILE_N, stage + B_AT);
    }
}

/* Starts a slice for every stage, and waits for the first. */
PUMICE_INLINE void fill_stages(struct pipeline *pipe, int k_left)
{
    PUMICE_NO_UNROLL
    for (int at = 0; at < STAGES * STAGE_BYTES; at += STAGE_BYTES, k_left -= DEPTH) {
        start_tidy(pipe, pipe->a.k_contiguous, pipe->b.k_contiguous, stages + at, k_left);
        start_other(pipe, stages + at, k_left);
        deposit(pipe, stages + at, k_left);
    }
    if (!TURING)
        COPIES_WAIT(STAGES - 1);
    pumice_barrier();
}

/* Each step's fragments are loaded during the step before, so a stage is free, and is refilled,
 * during its own last step. The layouts are constants. */
PUMICE_INLINE void multiply_tile(struct pipeline *pipe, bool a_along_k, bool b_along_k, int depth,
                                 sum *sums)
{
    enum { STEPS = DEPTH / FRAGMENT_DEPTH, AHEAD = STAGES * DEPTH };
    struct fragments steps[2];
    pipe->a.k_contiguous = a_along_k;
    pipe->b.k_contiguous = b_along_k;
    load_step(pipe, a_along_k, b_along_k, stages, 0, &steps[0]);
    int at = 0;
    PUMICE_NO_UNROLL
    for (int k_left = depth - AHEAD; k_left >= DEPTH - AHEAD; k_left -= DEPTH) {
        shared stage = stages + at;
        at = at == (STAGES - 1) * STAGE_BYTES ? 0 : at + STAGE_BYTES;
        PUMICE_UNROLL
        for (int i = 1; i < STEPS; i++) {
            load_step(pipe, a_along_k, b_along_k, stage, i * FRAGMENT_DEPTH, &steps[i % 2]);
            multiply_fragments(sums, steps[1 - i % 2].a, steps[1 - i % 2].b);
        }
        deposit(pipe, stages + at, k_left + DEPTH);
        if (!TURING)
            COPIES_WAIT(STAGES - 2);
        pumice_barrier();
        start_tidy(pipe, a_along_k, b_along_k, stage, k_left);
        load_step(pipe, a_along_k, b_along_k, stages + at, 0, &steps[0]);
        multiply_fragments(sums, steps[1].a, steps[1].b);
        start_other(pipe, stage, k_left);
    }
}

/* What is left of k after the whole slices has reached its stage, and takes only the steps that it
 * needs. */
PUMICE_INLINE void multiply_rest(const struct pipeline *pipe, bool a_along_k, bool b_along_k,
                                 int depth, sum *sums)
{
    shared stage = stages + depth / DEPTH % STAGES * STAGE_BYTES;
    PUMICE_NO_UNROLL
    for (int k = 0; k < depth % DEPTH; k += FRAGMENT_DEPTH) {
        struct fragments step;
        load_step(pipe, a_along_k, b_along_k, stage, k, &step);
        multiply_fragments(sums, step.a, step.b);
    }
}

/* ---- Storing. `top` and `left` are the warp's. ---- */

/* Sixteen rows at a time go through the stages, and come back as quads. */
PUMICE_INLINE void store_general(const gemm_args *args, int64_t top, int64_t left, const sum *sums)
{
    enum { PITCH = WARP_COLUMNS + 8, ROW_QUADS = WARP_COLUMNS / 4 };
    PUMICE_IN_SHARED real *rows =
        (PUMICE_IN_SHARED real *)stages + pumice_thread() / 32 * 16 * PITCH;
    PUMICE_IN_SHARED real *mine = rows + warp_lane() / 4 * PITCH + warp_lane() % 4 * 2;
    PUMICE_NO_UNROLL
    for (int step = 0; step < ROW_STEPS; step++, top += 16) {
        PUMICE_UNROLL
        for (int i = 0; i < ROW_STEPS * ROW_SUMS; i += 2)
            if (i / ROW_SUMS == step)
                *(PUMICE_IN_SHARED real2 *)&mine[i % 4 * 4 * PITCH + i % ROW_SUMS / 4 * 8] =
                    (real2){(real)sums[i], (real)sums[i + 1]};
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
    bool a_along_k = work->first.a.k_contiguous, b_along_k = work->first.b.k_contiguous;
    int warp = pumice_thread() / 32, depth = (int)args->k;
    struct pipeline pipe = {copier_for(args->a, a_along_k, TILE_M, job.top, args->m),
                            copier_for(args->b, b_along_k, TILE_N, job.left, args->n),
                            warp / 2 * 16 * ROW_STEPS, warp % 2 * WARP_COLUMNS};
    /* A ragged chunk reads into the gap after its row, and the matrix's last row may have none. */
    pipe.least_tidy =
        pipe.a.aligned && pipe.b.aligned ? DEPTH + (pipe.a.ragged || pipe.b.ragged) : INT32_MAX;
    fill_stages(&pipe, depth);
    sum sums[ROW_STEPS * ROW_SUMS] = {0};
    if (a_along_k && b_along_k)
        multiply_tile(&pipe, true, true, depth, sums);
    else if (a_along_k)
        multiply_tile(&pipe, true, false, depth, sums);
    else if (b_along_k)
        multiply_tile(&pipe, false, true, depth, sums);
    else
        multiply_tile(&pipe, false, false, depth, sums);
    multiply_rest(&pipe, a_along_k, b_along_k, depth, sums);

    job = resume_job();
    int64_t top = job.top + pipe.row, left = job.left + pipe.column;
    bool halves = ELEMENT_BYTES == 2 && args->c_type == TYPE;
    if (!can_store_pairs(args, halves))
        store_general(args, top, left, sums);
    else if (halves)
        store_pairs(args, true, top, left, sums, ROW_STEPS, WARP_COLUMNS);
    else
        store_pairs(args, false, top, left, sums, ROW_STEPS, WARP_COLUMNS);
}
