/* GEMM on any GPU where A has only a few lines, for operands of type TYPE. The time goes in reading
 * B, so B goes straight to registers, once.
 *
 * A block of 256 threads owns 4 rows of C by 64 columns. A thread owns 4 of those columns and every
 * sixteenth run of 4 k, so each step multiplies two squares of 4 x 4. Neighbouring threads read
 * neighbouring squares of B. At the end the 16 parts of each result meet in shared memory (LDS):
 *
 *     parts[part of k][row of C][quad of columns] */
#include "kernels/gemm/store.h"

enum { ROWS = TILE_M, COLUMNS = TILE_N, PARTS = 16, QUADS = COLUMNS / 4 };

_Static_assert(ROWS == 4, "a square of A covers the tile's rows");
_Static_assert(PARTS *QUADS == PUMICE_BLOCK_THREADS,
               "a thread has one quad of columns in one part");

struct square {
    quad stored[4];
};

PUMICE_INLINE struct square fetch(const struct matrix *matrix, bool k_major, int64_t line,
                                  int64_t k)
{
    struct square square;
    PUMICE_UNROLL
    for (int i = 0; i < 4; i++)
        square.stored[i] = load_quad(matrix, (k_major ? line : k) + i, k_major ? k : line);
    return square;
}

/* The values of the square's four lines at its `k`th k. */
PUMICE_INLINE real4 across_lines(const struct square *square, bool k_major, int k)
{
    const quad *rows = square->stored;
    quad turned = {rows[0][k], rows[1][k], rows[2][k], rows[3][k]};
    return widen(k_major ? turned : rows[k]);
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
        struct square of_b = fetch(&b, b_k_major, job.left + (int64_t)4 * owned, k);
        struct square of_a = fetch(&a, a_k_major, job.top, k);
        PUMICE_UNROLL
        for (int i = 0; i < 4; i++) {
            real4 from_a = across_lines(&of_a, a_k_major, i),
                  from_b = across_lines(&of_b, b_k_major, i);
            PUMICE_UNROLL
            for (int row = 0; row < ROWS; row++)
                accumulators[row] += from_a[row] * from_b;
        }
    }

    PUMICE_UNROLL
    for (int row = 0; row < ROWS; row++)
        parts[part][row * QUADS + owned] = accumulators[row];
    job = resume_job();
    if (thread >= ROWS * QUADS)
        return;
    real4 total = 0;
    for (int i = 0; i < PARTS; i++)
        total += parts[i][thread];
    finish_quad(args, job.top + thread / QUADS, job.left + (int64_t)(thread % QUADS) * 4, total);
}
