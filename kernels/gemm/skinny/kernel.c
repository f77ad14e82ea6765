/* GEMM on any GPU where A has only a few lines, for operands of type TYPE. The time goes in reading
 * B, so B goes straight to registers, once.
 *
 * A block of 256 threads owns 4 rows of C by 64 columns. A thread owns 4 of those columns and every
 * sixteenth run of 4 k, so each step multiplies two squares of 4 x 4. Neighbouring threads read
 * neighbouring squares of B. At the end the 16 parts of each result meet in shared memory (LDS):
 *
 *     parts[part of k][row of C][quad of columns]
 *
 * One module takes every product with an operand of 8 bits, and widens the squares (widen.h). */
#include "kernels/gemm/widen.h"

enum { ROWS = TILE_M, COLUMNS = TILE_N, PARTS = 16, QUADS = COLUMNS / 4 };

_Static_assert(ROWS == 4, "a square of A covers the tile's rows");
_Static_assert(PARTS *QUADS == PUMICE_BLOCK_THREADS,
               "a thread has one quad of columns in one part");

struct square {
    quad stored[4];
};

PUMICE_INLINE struct square fetch(pumice_type type, const struct matrix *matrix, bool k_major,
                                  int64_t line, int64_t k)
{
    struct square square;
    PUMICE_UNROLL
    for (int i = 0; i < 4; i++)
        square.stored[i] = load_quad_of(type, matrix, (k_major ? line : k) + i, k_major ? k : line);
    return square;
}

/* The values of the square's four lines, at each of its k. */
PUMICE_INLINE void across_lines(pumice_type type, const struct square *square, bool k_major,
                                real4 values[4])
{
    const quad *rows = square->stored;
    real4 wide[4];
    if (WIDENS) /* codes are packed otherwise than a quad's elements, and cannot be turned */
        widen_quads(type, rows, wide, 4);
    FOR_EACH (k, 4) {
        quad turned = {rows[0][k], rows[1][k], rows[2][k], rows[3][k]};
        values[k] = !WIDENS   ? widen(k_major ? turned : rows[k])
                    : k_major ? (real4){wide[0][k], wide[1][k], wide[2][k], wide[3][k]}
                              : wide[k];
    }
}

/* Adds the sums of the four k from `k` on. Those of int8 are exact in f32. */
PUMICE_INLINE void add_step(const struct job *job, int column, int64_t k, const real4 *step,
                            real4 *accumulators)
{
    const gemm_args *args = &job->args;
    if (sums_are_integers(args)) {
        FOR_EACH (i, 4 * ROWS)
            accumulators[i / 4][i % 4] =
                pumice_float_from_bits(pumice_float_bits((float)accumulators[i / 4][i % 4]) +
                                       (uint32_t)(int32_t)step[i / 4][i % 4]);
        return;
    }
    real4 of_a = factors_of_quad(args->a.scale, job->top, args->m, 0, k);
    real4 of_b = factors_of_quad(args->b.scale, job->left, args->n, column, k);
    FOR_EACH (row, ROWS)
        accumulators[row] += step[row] * (of_a[row] * of_b);
}

PUMICE_KERNEL(gemm, gemm_work, work)
{
    PUMICE_SHARED __attribute__((aligned(32))) real4 parts[PARTS][ROWS * QUADS];
    struct job job;
    if (!find_job(work, ROWS, COLUMNS, &job))
        return;
    park_job(&job);
    const gemm_args *args = &job.args;
    bool a_k_major = is_k_major(work->first.a), b_k_major = is_k_major(work->first.b);
    int thread = pumice_thread();
    int part = b_k_major ? thread % PARTS : thread / QUADS;
    int owned = b_k_major ? thread / PARTS : thread % QUADS;

    struct matrix a = as_stored(args->a, args->m, args->k),
                  b = as_stored(args->b, args->n, args->k);
    real4 accumulators[ROWS] = {0};
    PUMICE_NO_UNROLL
    for (int64_t k = (int64_t)4 * part; k < args->k; k += (int64_t)4 * PARTS) {
        struct square of_b = fetch(args->b.type, &b, b_k_major, job.left + (int64_t)4 * owned, k);
        struct square of_a = fetch(args->a.type, &a, a_k_major, job.top, k);
        real4 from_a[4], from_b[4], step[ROWS] = {0}, *sums = EIGHT_BIT ? step : accumulators;
        across_lines(args->a.type, &of_a, a_k_major, from_a);
        across_lines(args->b.type, &of_b, b_k_major, from_b);
        FOR_EACH (i, 4 * ROWS)
            sums[i % ROWS] += from_a[i / ROWS][i % ROWS] * from_b[i / ROWS];
        if (EIGHT_BIT)
            add_step(&job, 4 * owned, k, step, accumulators);
    }

    PUMICE_UNROLL
    for (int row = 0; row < ROWS; row++)
        parts[part][row * QUADS + owned] = accumulators[row];
    job = resume_job();
    if (thread >= ROWS * QUADS)
        return;
    real4 total = 0;
    for (int i = 0; i < PARTS; i++)
        total = add_sums(args, total, parts[i][thread]);
    finish_quad(args, job.top + thread / QUADS, job.left + (int64_t)(thread % QUADS) * 4, total);
}
