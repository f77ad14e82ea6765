/* A vector times a matrix, on any GPU, for operands of type TYPE. Each row of each A in a batch is
 * such a vector, so this also does the dot products of two arrays' rows.
 *
 * The time goes in reading B. It goes straight to registers, once, and a thread starts all the
 * loads of a step before it uses any. A piece of C is summed by 1 to 256 threads, its parts, and
 * a block has as many pieces as fill it, from any rows and items. Neighbouring threads read
 * neighbouring quads of B:
 *
 *     B is K-major:   a piece is one element, and its parts are neighbours
 *     B is MN-major:  a piece is a quad, and the same parts of different pieces are neighbours
 *
 * At the end the parts are added in pairs, in shared memory (LDS). */
#include "kernels/gemm/store.h"
#include "kernels/gemm/vector/args.h"

_Static_assert(PUMICE_BLOCK_THREADS == VECTOR_THREADS, "the host plans for this many");

/* A thread's view of its piece, from the first k of its split. */
struct piece {
    const element *x, *b;
    int64_t x_step, b_stride, depth;
    int columns; /* that exist, of a quad */
};

PUMICE_INLINE bool is_aligned(const element *first, int64_t stride)
{
    return ((uintptr_t)first | (uintptr_t)stride * ELEMENT_BYTES) % _Alignof(quad) == 0;
}

/* Four values, of which only the first `count` exist. The rest are zero. */
struct run_of_four {
    element bits[4];
};

/* With `whole`, a constant, they are an aligned quad, and all exist or none does. */
PUMICE_INLINE struct run_of_four fetch(const element *first, int64_t step, int count, bool whole)
{
    struct run_of_four run = {0};
    quad all = 0;
    if (whole && count > 0)
        all = *(const PUMICE_IN_GLOBAL quad *)first;
    PUMICE_UNROLL
    for (int i = 0; i < 4; i++)
        if (whole)
            run.bits[i] = all[i];
        else if (i < count)
            run.bits[i] = ((const PUMICE_IN_GLOBAL element *)first)[i * step];
    return run;
}

PUMICE_INLINE real4 values_of(struct run_of_four run)
{
    return widen((quad){run.bits[0], run.bits[1], run.bits[2], run.bits[3]});
}

/* How much of the piece's depth is left at `k`, as far as a step can need to know. */
PUMICE_INLINE int left_at(const struct piece *piece, int64_t k)
{
    enum { PLENTY = 1 << 20 };
    return piece->depth - k < PLENTY ? (int)(piece->depth - k) : PLENTY;
}

PUMICE_INLINE real4 sum_line(const struct piece *piece, int part, int parts, bool whole)
{
    enum { QUADS = VECTOR_STEP(true, ELEMENT_BYTES) / 4 };
    int64_t x_step = whole ? 1 : piece->x_step;
    real4 sums = 0;
    PUMICE_NO_UNROLL
    for (int64_t k = (int64_t)4 * part; k < piece->depth; k += (int64_t)4 * QUADS * parts) {
        struct run_of_four x[QUADS], b[QUADS];
        PUMICE_UNROLL
        for (int i = 0; i < QUADS; i++) {
            int ahead = 4 * parts * i, count = left_at(piece, k) - ahead;
            b[i] = fetch(piece->b + k + ahead, 1, count, whole);
            x[i] = fetch(piece->x + (k + ahead) * x_step, x_step, count, whole);
        }
        PUMICE_UNROLL
        for (int i = 0; i < QUADS; i++)
            sums += values_of(x[i]) * values_of(b[i]);
    }
    return (sums.x + sums.y) + (sums.z + sums.w);
}

PUMICE_INLINE real4 sum_columns(const struct piece *piece, int part, int parts, bool whole)
{
    enum { ROWS = VECTOR_STEP(false, ELEMENT_BYTES) };
    real4 sums = 0;
    PUMICE_NO_UNROLL
    for (int64_t k = (int64_t)ROWS * part; k < piece->depth; k += (int64_t)ROWS * parts) {
        struct run_of_four x[ROWS / 4], b[ROWS];
        int left = left_at(piece, k);
        PUMICE_UNROLL
        for (int i = 0; i < ROWS; i++) {
            b[i] = fetch(piece->b + (k + i) * piece->b_stride, 1, i < left ? piece->columns : 0,
                         whole);
            if (i % 4 == 0)
                x[i / 4] = fetch(piece->x + (k + i) * piece->x_step, piece->x_step, left - i, false);
        }
        PUMICE_UNROLL
        for (int i = 0; i < ROWS; i++)
            sums += values_of(x[i / 4])[i % 4] * values_of(b[i]);
    }
    return sums;
}

/* Where a piece lies in the call. */
struct place {
    uint32_t item, row, column, split;
};

PUMICE_INLINE real4 sum_part(const gemm_work *work, struct place place, int part, int parts)
{
    gemm_args args = gemm_item(work, place.item);
    int64_t start = place.split * work->split_depth, columns = args.n - place.column;
    if (place.row >= args.m || columns <= 0 || start >= args.k)
        return 0;
    struct piece piece = {(const element *)args.a.data + operand_offset(args.a, place.row, start),
                          (const element *)args.b.data +
                              operand_offset(args.b, place.column, start),
                          operand_offset(args.a, 0, 1),
                          args.b.stride,
                          args.k - start < work->split_depth ? args.k - start : work->split_depth,
                          columns < 4 ? (int)columns : 4};
    if (!is_k_major(work->first.b))
        return piece.columns == 4 && is_aligned(piece.b, piece.b_stride)
                   ? sum_columns(&piece, part, parts, true)
                   : sum_columns(&piece, part, parts, false);
    /* The lines of a wave take the same branch, since the stride has a say. */
    bool whole = piece.x_step == 1 && piece.depth % 4 == 0 && is_aligned(piece.x, 0) &&
                 is_aligned(piece.b, piece.b_stride);
    return whole ? sum_line(&piece, part, parts, true) : sum_line(&piece, part, parts, false);
}

/* The first part gets the total. A piece's parts are `apart` threads from one another. */
PUMICE_INLINE real4 add_parts(real4 sums, int part, int parts, int apart)
{
    PUMICE_SHARED __attribute__((aligned(32))) real4 found[VECTOR_THREADS];
    PUMICE_NO_UNROLL
    for (int half = parts / 2; half > 0; half /= 2) {
        if (part >= half && part < 2 * half)
            found[pumice_thread()] = sums;
        pumice_barrier();
        if (part < half)
            sums += found[pumice_thread() + half * apart];
    }
    return sums;
}

PUMICE_KERNEL(gemm, vector_args, launch)
{
    const gemm_work *work = &launch->work;
    if (pumice_block() >= (int64_t)launch->blocks * work->splits)
        return;
    bool by_lines = is_k_major(work->first.b);
    int bits = (int)launch->part_bits, parts = 1 << bits, across = VECTOR_THREADS >> bits;
    int thread = pumice_thread(), part = by_lines ? thread & (parts - 1) : thread * parts / VECTOR_THREADS;
    uint32_t block = (uint32_t)pumice_block(), split = block / launch->blocks;
    uint32_t index = (block - split * launch->blocks) * (uint32_t)across +
                     (uint32_t)(by_lines ? thread >> bits : thread & (across - 1));
    uint32_t rows = index / launch->row_pieces, item = rows / (uint32_t)work->first.m;
    struct place place = {item, rows - item * (uint32_t)work->first.m,
                          (index - rows * launch->row_pieces) * (by_lines ? 1 : 4), split};
    bool exists = index < launch->pieces;

    pdl_wait();
    real4 sums = exists ? sum_part(work, place, part, parts) : 0;
    pdl_launch_dependents();
    sums = add_parts(sums, part, parts, by_lines ? 1 : across);
    if (!exists || part > 0)
        return;
    gemm_args args = gemm_item(work, item);
    if (work->partials)
        aim_at_partials(work, item, split, &args);
    if (by_lines && place.column < args.n)
        args.n = place.column + 1;
    finish_quad(&args, place.row, place.column, sums);
}
