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
#include "kernels/gemm/pending.h"
#include "kernels/gemm/store.h"
#include "kernels/gemm/vector/args.h"

typedef real4 partial_sum;

#include "kernels/parts.h"
#include "kernels/wave.h"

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

/* How much of the piece's depth is left at `k`, as far as a step can need to know. */
PUMICE_INLINE int left_at(const struct piece *piece, int64_t k)
{
    enum { PLENTY = 1 << 20 };
    return piece->depth - k < PLENTY ? (int)(piece->depth - k) : PLENTY;
}

/* Each address comes from the one before, or every load would keep its own in registers. */
PUMICE_INLINE const element *after(const element *address, int64_t elements)
{
    return (const element *)pumice_opaque(address + elements);
}

PUMICE_INLINE real4 sum_line(const struct piece *piece, int part, int parts, bool whole)
{
    enum { QUADS = VECTOR_STEP(true, ELEMENT_BYTES) / 4 };
    const int quads =
        whole || QUADS < 4 ? QUADS : 4; /* values that are apart take a register each */
    int64_t x_step = whole ? 1 : piece->x_step, k = (int64_t)4 * part, apart = (int64_t)4 * parts;
    const element *next_x = piece->x + k * x_step, *next_b = piece->b + k;
    real4 sums = 0;
    PUMICE_NO_UNROLL
    for (; k < piece->depth; k += quads * apart) {
        struct pending_quad x[QUADS], b[QUADS];
        PUMICE_UNROLL
        for (int i = 0; i < quads; i++) {
            int count = left_at(piece, k) - i * (int)apart;
            b[i] = start_quad(next_b, 1, count, whole);
            x[i] = start_quad(next_x, x_step, count, whole);
            next_b = after(next_b, apart), next_x = after(next_x, apart * x_step);
        }
        PUMICE_UNROLL
        for (int i = 0; i < quads; i++)
            sums += await_quad(x[i], whole) * await_quad(b[i], whole);
    }
    return (sums.x + sums.y) + (sums.z + sums.w);
}

PUMICE_INLINE real4 sum_columns(const struct piece *piece, int part, int parts, bool whole)
{
    enum { ROWS = VECTOR_STEP(false, ELEMENT_BYTES) };
    real4 sums = 0;
    PUMICE_NO_UNROLL
    for (int64_t k = (int64_t)ROWS * part; k < piece->depth; k += (int64_t)ROWS * parts) {
        const element *next_x = after(piece->x, k * piece->x_step);
        const element *next_b = after(piece->b, k * piece->b_stride);
        struct pending_quad x[ROWS], b[ROWS];
        PUMICE_UNROLL
        for (int i = 0; i < ROWS; i++) {
            bool exists = i < left_at(piece, k);
            b[i] = start_quad(next_b, 1, !exists ? 0 : whole ? 4 : piece->columns, whole);
            x[i] = start_quad(next_x, 1, exists ? 1 : 0, false);
            next_b = after(next_b, piece->b_stride), next_x = after(next_x, piece->x_step);
        }
        PUMICE_UNROLL
        for (int i = 0; i < ROWS; i++)
            sums += await_quad(x[i], false).x * await_quad(b[i], whole);
    }
    return sums;
}

/* Where a thread's piece lies in the call, and which part of it the thread has. */
struct place {
    uint32_t item, row, column, split;
    int part;
};

PUMICE_INLINE struct place find_place(const vector_args *launch)
{
    bool by_lines = is_k_major(launch->work.first.b);
    uint32_t bits = launch->part_bits, across = VECTOR_THREADS >> bits;
    uint32_t thread = (uint32_t)pumice_thread(), spread = thread << bits;
    uint32_t block = (uint32_t)pumice_block(), split = block / launch->blocks;
    uint32_t piece = (block - split * launch->blocks) * across +
                     (by_lines ? thread >> bits : thread & (across - 1));
    uint32_t m = (uint32_t)launch->work.first.m, rows = piece / launch->row_pieces, item = rows / m;
    return (struct place){item, rows - item * m,
                          (piece - rows * launch->row_pieces) * (by_lines ? 1 : 4), split,
                          (int)(by_lines ? thread & ((1U << bits) - 1) : spread / VECTOR_THREADS)};
}

PUMICE_INLINE real4 sum_part(const gemm_work *work, struct place place, int parts)
{
    int part = place.part;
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

PUMICE_KERNEL(gemm, vector_args, launch)
{
    const gemm_work *work = &launch->work;
    if (pumice_block() >= (int64_t)launch->blocks * work->splits)
        return;
    bool by_lines = is_k_major(work->first.b);
    int parts = 1 << launch->part_bits;
    struct place place = find_place(launch);

    pdl_wait();
    real4 sums = place.item < work->count ? sum_part(work, place, parts) : 0;
    pdl_launch_dependents();
    sums = add_parts(sums, place.part, parts, by_lines ? 1 : VECTOR_THREADS >> launch->part_bits);
    if (place.item >= work->count || place.part > 0)
        return;
    gemm_args args = gemm_item(work, opaque_word(place.item));
    if (work->partials)
        aim_at_partials(work, place.item, place.split, &args);
    if (by_lines && place.column < args.n)
        args.n = place.column + 1;
    finish_quad(&args, place.row, place.column, sums);
}
