/* GEMM on AMD's matrix cores, MFMA on CDNA and WMMA on RDNA3 and RDNA4, for operands of type TYPE.
 *
 * A block of 256 threads owns a 128 x 128 tile of C, and each wave 64 rows of it by as many columns
 * as it has lanes. The matrix cores want consecutive k in a lane, so the LDS holds both operands
 * K-major:
 *
 *     lines[A or B]        DEPTH values of k   16 bytes unused
 *                         +-------------------+--+
 *          SIDE lines     | line 0            |  |
 *                         | line 1 ...        |  |
 *                         +-------------------+--+
 *
 * A thread fetches squares of 4 x 4 values, which it transposes in registers if the operand is
 * MN-major. The next slice waits in registers while this one is multiplied. */
#include "kernels/gemm/amd_matrix/instructions.h"

enum {
    SIDE = TILE_M,
    DEPTH = ELEMENT_BYTES == 2 ? 32 : 16, /* a line of at least 64 bytes, and whole steps of 16 k */
    PITCH = DEPTH + 16 / ELEMENT_BYTES,   /* spreads the lines over the banks */
    SQUARES = SIDE * DEPTH / 16,          /* in one operand's slice */
    FETCHES = 2 * SQUARES / PUMICE_BLOCK_THREADS,
    WAVE_COLUMNS = PUMICE_TARGET_WAVE,
    ROW_STEPS = 64 / 16,
    COLUMN_STEPS = WAVE_COLUMNS / 16,
    ROW_QUADS = COLUMN_STEPS * LANE_QUADS,
};

_Static_assert(TILE_M == TILE_N && PUMICE_BLOCK_THREADS * 64 == SIDE * SIDE,
               "a lane has 64 accumulators");
_Static_assert(FETCHES == 1 || FETCHES == 2, "a thread fetches for one operand, or for both");
_Static_assert(sizeof(element[2][SIDE][PITCH]) < 64 * 1024, "a block has 64 KiB of LDS");

typedef PUMICE_IN_SHARED element (*slices)[SIDE][PITCH];

/* One of the squares that a thread fetches from each slice. */
struct square {
    int operand; /* 0 for A, 1 for B */
    int line, depth;
    bool k_major;
    int64_t first_line;
    struct matrix matrix;
    quad rows[4];
};

/* Neighbouring threads take squares that are neighbours in memory. */
PUMICE_INLINE struct square find_square(const gemm_args *args, int fetch, int64_t top, int64_t left)
{
    unsigned thread = (unsigned)pumice_thread(), index = thread % SQUARES;
    bool of_b = FETCHES == 2 ? fetch : __builtin_amdgcn_readfirstlane((int)(thread / SQUARES));
    struct gemm_operand a = args->a, b = args->b;
    struct gemm_operand operand = {of_b ? b.data : a.data, TYPE, of_b ? b.op : a.op,
                                   of_b ? b.stride : a.stride};
    bool k_major = is_k_major(operand);
    return (struct square){
        .operand = of_b,
        .line = 4 * (int)(k_major ? index / (DEPTH / 4) : index % (SIDE / 4)),
        .depth = 4 * (int)(k_major ? index % (DEPTH / 4) : index / (SIDE / 4)),
        .k_major = k_major,
        .first_line = of_b ? left : top,
        .matrix = as_stored(operand, of_b ? args->n : args->m, args->k),
    };
}

PUMICE_INLINE void fetch_square(struct square *square, int64_t k)
{
    int64_t line = square->first_line + square->line, at_k = k + square->depth;
    PUMICE_UNROLL
    for (int i = 0; i < 4; i++)
        square->rows[i] = load_quad(&square->matrix, (square->k_major ? line : at_k) + i,
                                    square->k_major ? at_k : line);
}

PUMICE_INLINE void deposit_square(slices lines, const struct square *square)
{
    const quad *rows = square->rows;
    PUMICE_UNROLL
    for (int i = 0; i < 4; i++) {
        quad turned = {rows[0][i], rows[1][i], rows[2][i], rows[3][i]};
        *(PUMICE_IN_SHARED quad *)&lines[square->operand][square->line + i][square->depth] =
            square->k_major ? rows[i] : turned;
    }
}

PUMICE_INLINE void multiply(slices lines, int row, int column, real4 *accumulators)
{
    PUMICE_UNROLL
    for (int depth = 0; depth < DEPTH; depth += 16) {
        int k = depth + fragment_k();
        fragment b[COLUMN_STEPS];
        PUMICE_UNROLL
        for (int j = 0; j < COLUMN_STEPS; j++)
            b[j] = *(PUMICE_IN_SHARED fragment *)&lines[1][column + 16 * j + b_line()][k];
        PUMICE_UNROLL
        for (int i = 0; i < ROW_STEPS; i++) {
            fragment a =
                *(PUMICE_IN_SHARED fragment *)&lines[0][row + 16 * i + pumice_lane() % 16][k];
            PUMICE_UNROLL
            for (int j = 0; j < COLUMN_STEPS; j++)
                multiply_fragments(a, b[j], &accumulators[i * ROW_QUADS + j * LANE_QUADS]);
        }
    }
}

PUMICE_KERNEL(gemm, gemm_work, work)
{
    PUMICE_SHARED element lines[2][SIDE][PITCH];
    struct job job;
    if (!find_job(work, SIDE, SIDE, &job))
        return;
    park_job(&job);
    const gemm_args *args = &job.args;
    int row = pumice_wave() % 2 * 64, column = pumice_wave() / 2 * WAVE_COLUMNS;

    struct square squares[FETCHES];
    PUMICE_UNROLL
    for (int i = 0; i < FETCHES; i++)
        squares[i] = find_square(args, i, job.top, job.left);
    real4 accumulators[ROW_STEPS * ROW_QUADS] = {0};
    PUMICE_NO_UNROLL
    for (int64_t k = 0;; k += DEPTH) {
        PUMICE_UNROLL
        for (int i = 0; i < FETCHES; i++)
            fetch_square(&squares[i], k);
        if (k > 0)
            multiply(lines, row, column, accumulators);
        if (k >= args->k)
            break;
        pumice_barrier();
        PUMICE_UNROLL
        for (int i = 0; i < FETCHES; i++)
            deposit_square(lines, &squares[i]);
        pumice_barrier();
    }

    job = resume_job();
    row += pumice_lane() % 16;
    column += pumice_lane() / 16 * 4 * LANE_QUADS;
    PUMICE_NO_UNROLL
    for (int i = 0; i < ROW_STEPS * ROW_QUADS; i++)
        finish_quad(args, job.top + (row + i / ROW_QUADS * 16),
                    job.left + (column + i % ROW_QUADS / LANE_QUADS * 16 + i % LANE_QUADS * 4),
                    shift_out(accumulators, ROW_STEPS * ROW_QUADS));
}
