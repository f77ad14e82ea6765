/* A batch of products that are small enough for shared memory, on NVIDIA's GPUs from Ampere on, for
 * operands of type TYPE with any strides and alignment.
 *
 * The time goes in moving the matrices, so they move only in aligned chunks, from one item into the
 * next, whatever their shape. A block takes a run of items, and several blocks share an SM, so that
 * some load while others multiply.
 *
 * 1. cp.async brings A and B to shared memory, where they lie much as they do in global memory:
 *
 *        | results of every item | A of item 0 | A of 1 | ... | B of item 0 | B of 1 | ... |
 *
 * 2. Each C is cut into tiles. A warp multiplies a tile on the tensor cores (mma.sync), in f64
 *    unless the operands are halves. If C would fill little of such a tile, a thread multiplies a
 *    smaller one by FMAs. Both load elements one by one, so any layout will do. A tile that hangs
 *    over the edge multiplies the last line again, and drops those results.
 * 3. The results go back through shared memory, and leave it in aligned quads. */
#include "kernels/gemm/small/stage.h"
#include "kernels/nvidia/mma.h"

_Static_assert(PUMICE_BLOCK_THREADS == SMALL_MOST_THREADS, "the host may launch this many");

/* What is in shared memory. */
struct staged {
    shared a, b;
    uint32_t first_cell, m, n, k;
};

/* A tile of one of the share's items. */
struct spot {
    uint32_t item, down, across;
};

PUMICE_INLINE struct spot find_tile(const small_args *launch, uint32_t index)
{
    uint32_t item = quotient(index, launch->tiles), within = index - item * launch->tiles.value;
    uint32_t down = quotient(within, launch->row_tiles);
    return (struct spot){item, down, within - down * launch->row_tiles.value};
}

PUMICE_INLINE shared line_at(const struct small_operand *plan, shared corner, uint32_t item,
                             uint32_t line, uint32_t lines)
{
    return corner +
           (item * plan->item_pitch + (line < lines ? line : lines - 1) * plan->line_pitch);
}

/* A half goes straight to a whole register, where C would widen it afterwards. */
PUMICE_INLINE uint32_t half_at(shared place)
{
#if defined(__NVPTX__)
    uint32_t bits;
    __asm__ volatile("ld.shared.u16 %0, [%1];" : "=r"(bits) : "r"(shared_address(place)));
    return bits;
#else
    return *(uint16_t *)place;
#endif
}

/* Stages those of a row's results that exist. */
PUMICE_INLINE void stage_row(const small_args *launch, const struct staged *staged, uint32_t item,
                             uint32_t row, pumice_u32x4 columns, real4 values)
{
    uint32_t first = staged->first_cell + item * launch->item_cells + row * launch->row_cells;
    uint32_t at = opaque_word(first * sizeof(real)),
             n = opaque_word(row < staged->m ? staged->n : 0);
    FOR_EACH (i, 4)
        if (columns[i] < n)
            *result_at(at + columns[i] * sizeof(real)) = values[i];
}

/* ---- By FMAs ---- */

PUMICE_INLINE real value_at(shared place)
{
    if (TYPE == ACCUMULATOR)
        return *(PUMICE_IN_SHARED real *)place;
    return pumice_unpack_pair(TYPE, half_at(place)).x;
}

/* A thread's rows and columns are spread over C, so that neighbouring threads have neighbouring
 * ones, which lie on different banks. */
PUMICE_INLINE void multiply_in_thread(const small_args *launch, const struct staged *staged,
                                      struct spot tile)
{
    pumice_u32x4 rows, columns;
    shared a[SMALL_SQUARE], b[SMALL_SQUARE];
    FOR_EACH (i, SMALL_SQUARE) {
        rows[i] = tile.down + (uint32_t)i * launch->tile_rows;
        columns[i] = tile.across + (uint32_t)i * launch->row_tiles.value;
        a[i] = line_at(&launch->a, staged->a, tile.item, rows[i], staged->m);
        b[i] = line_at(&launch->b, staged->b, tile.item, columns[i], staged->n);
    }
    real4 accumulators[SMALL_SQUARE] = {0};
    PUMICE_NO_UNROLL
    for (uint32_t k = 0; k < staged->k; k++) {
        real4 from_b;
        FOR_EACH (i, SMALL_SQUARE)
            from_b[i] = value_at(b[i] + k * launch->b.k_pitch);
        FOR_EACH (i, SMALL_SQUARE)
            accumulators[i] += value_at(a[i] + k * launch->a.k_pitch) * from_b;
    }
    FOR_EACH (i, SMALL_SQUARE)
        stage_row(launch, staged, tile.item, rows[i], columns, accumulators[i]);
}

/* ---- On the tensor cores ---- */

/* A lane has two words of a line for each step of k. A word is two halves, or one wider value. */
enum { HALVES = ELEMENT_BYTES == 2, DEPTH = SMALL_WARP_DEPTH(ELEMENT_BYTES), IN_WORD = DEPTH / 8 };

typedef __typeof__(__builtin_choose_expr(HALVES, (uint32_t)0, (double)0)) word;
typedef __typeof__(__builtin_choose_expr(HALVES, (float)0, (double)0)) accumulator;
typedef word words __attribute__((ext_vector_type(2)));

/* The step that starts at `k`, for `count` lines. */
PUMICE_INLINE void load_step(const struct small_operand *plan, const shared *lines, int count,
                             uint32_t k, words *step)
{
    if (HALVES && plan->has_pairs) {
        FOR_EACH (i, 2 * count)
            step[i / 2][i % 2] = *(PUMICE_IN_SHARED word *)(lines[i / 2] + 2 * k + i % 2 * DEPTH);
        return;
    }
    FOR_EACH (i, 2 * count) {
        shared first = lines[i / 2] + (k + (uint32_t)i % 2 * DEPTH / 2) * plan->k_pitch;
        step[i / 2][i % 2] = HALVES
                                 ? (word)(half_at(first) + (half_at(first + plan->k_pitch) << 16))
                                 : (word)value_at(first);
    }
}

/* What lies past the last k may be a NaN. This clears the values that are `left` or more after the
 * lane's first. */
PUMICE_INLINE void clear_beyond(words *step, int count, int left)
{
    FOR_EACH (i, 2 * count) {
        int present = left - i % 2 * DEPTH / 2;
        word value = step[i / 2][i % 2];
        uint32_t kept = present > 1 ? UINT32_MAX : present > 0 ? UINT16_MAX : 0;
        step[i / 2][i % 2] = HALVES ? (word)((uint32_t)value & kept) : kept ? value : 0;
    }
}

PUMICE_INLINE void multiply_step(accumulator sums[4], const words a[2], words b)
{
    if (HALVES)
        mma_f32(TYPE, (float *)sums, (pumice_u32x4){a[0].x, a[1].x, a[0].y, a[1].y}, b.x, b.y);
    else
        mma_f64((double *)sums, (f64x4){a[0].x, a[1].x, a[0].y, a[1].y}, b.x, b.y);
}

PUMICE_INLINE void multiply_in_warp(const small_args *launch, const struct staged *staged,
                                    struct spot tile)
{
    enum { OF_A = SMALL_WARP_ROWS / 8, EIGHTS = SMALL_WARP_COLUMNS(ELEMENT_BYTES) / 8 };
    uint32_t line = (uint32_t)pumice_thread() % 32 / 4, quarter = (uint32_t)pumice_thread() % 4;
    uint32_t top = tile.down * SMALL_WARP_ROWS, left = tile.across * 8 * EIGHTS;
    uint32_t first_k = quarter * IN_WORD;
    shared a[OF_A], b[EIGHTS];
    FOR_EACH (i, OF_A)
        a[i] = line_at(&launch->a, staged->a + first_k * launch->a.k_pitch, tile.item,
                       top + line + 8 * (uint32_t)i, staged->m);
    FOR_EACH (i, EIGHTS)
        b[i] = line_at(&launch->b, staged->b + first_k * launch->b.k_pitch, tile.item,
                       left + line + 8 * (uint32_t)i, staged->n);
    accumulator sums[EIGHTS][4] = {0};
    PUMICE_NO_UNROLL
    for (uint32_t k = 0; k < staged->k; k += DEPTH) {
        words step[OF_A + EIGHTS];
        load_step(&launch->a, a, OF_A, k, step);
        load_step(&launch->b, b, EIGHTS, k, step + OF_A);
        if (k + DEPTH > staged->k)
            clear_beyond(step, OF_A + EIGHTS, (int)opaque_word(staged->k - k - first_k));
        FOR_EACH (i, EIGHTS)
            multiply_step(sums[i], step, step[OF_A + i]);
    }
    FOR_EACH (i, EIGHTS) {
        int eight = i / 2 * 2, at = i % 2 * 2;
        real4 values = {(real)sums[eight][at], (real)sums[eight][at + 1], (real)sums[eight + 1][at],
                        (real)sums[eight + 1][at + 1]};
        stage_row(launch, staged, tile.item, top + line + 4 * (uint32_t)at,
                  left + 8 * (uint32_t)eight + 2 * quarter + (pumice_u32x4){0, 1, 8, 9}, values);
    }
}

PUMICE_KERNEL(gemm, small_args, launch)
{
    const gemm_work *work = &launch->work;
    int64_t first = pumice_block() * launch->items, left = work->count - first;
    if (left <= 0)
        return;
    struct share share = {first, left < launch->items ? (uint32_t)left : launch->items};
    gemm_work strided = {work->first, .c_step = work->c_step, .bias_step = work->bias_step,
                         .device_alpha = work->device_alpha, .device_beta = work->device_beta};

    pdl_wait();
    gemm_args args = gemm_item(&strided, first);
    struct staged staged = {
        stage,           stage, empty_cells(launch, &args), (uint32_t)args.m, (uint32_t)args.n,
        (uint32_t)args.k};
    if (args.k) {
        staged.a = start_copy(launch->threads, &launch->a, args.a.data, share);
        staged.b = start_copy(launch->threads, &launch->b, args.b.data, share);
    }
    CP_ASYNC_COMMIT();
    CP_ASYNC_WAIT(0);
    pumice_barrier();
    pdl_launch_dependents();

    uint32_t thread = (uint32_t)pumice_thread(), tiles = share.count * launch->tiles.value;
    if (launch->by_warps) {
        PUMICE_NO_UNROLL
        for (uint32_t index = thread / 32; index < tiles; index += launch->threads / 32)
            multiply_in_warp(launch, &staged, find_tile(launch, index));
    } else {
        PUMICE_NO_UNROLL
        for (uint32_t index = thread; index < tiles; index += launch->threads)
            multiply_in_thread(launch, &staged, find_tile(launch, index));
    }
    pumice_barrier();
    if (launch->one_row)
        store_one_row(launch, share, args);
    else
        store_rows(launch, share, args);
}
