/* A batch of products whose C is at most 64 x 64, on any GPU, for operands of type TYPE.
 *
 * The time goes in moving the matrices, so a block takes as many products as fill it, up to 256,
 * and neighbouring threads always touch neighbouring addresses, from one product into the next.
 *
 * 1. The threads start all the loads of a slice of k, a quad each in a turn, and then widen the
 *    values into shared memory (LDS):
 *
 *        cells[k]:  | A of product 0 | A of 1 | ... | B of product 0 | B of 1 | ... | skew |
 *
 * 2. Each thread multiplies one 4 x 4 square of one C. Where a square hangs over the edge it
 *    multiplies whatever the cells hold, and those results are dropped.
 * 3. The results go back through shared memory, in the order in which C stores them. */
#include "kernels/gemm/pending.h"
#include "kernels/gemm/store.h"
#include "kernels/gemm/tiny/args.h"
#include "kernels/wave.h"

enum {
    MOST_TURNS = TINY_VALUES / 4 / TINY_THREADS, /* of an operand; the two may take one more */
    BANKS = 32,
    CELLS = TINY_VALUES + TINY_DEEPEST * TINY_SKEW,
};

_Static_assert(PUMICE_BLOCK_THREADS == TINY_THREADS, "the host plans for this many");
_Static_assert(CELLS >= TINY_VALUES + TINY_VALUES / BANKS + 4, "the results fit, with their gaps");

typedef PUMICE_IN_SHARED real *shared;

/* The block's run of products. */
struct share {
    int64_t first;
    uint32_t count;
};

/* A place in one of the share's matrices. */
struct spot {
    uint32_t product, row, column;
};

/* ---- A and B ---- */

/* The part of k that is in shared memory. */
struct slice {
    int64_t start;
    uint32_t depth;
};

enum { NOWHERE = CELLS };

/* A quad on its way to the cell that its first value belongs in. */
struct fetched {
    struct pending_quad values;
    uint32_t cell;
};

/* An operand's slices for the whole share, as they are stored. */
struct source {
    const struct tiny_operand *plan;
    const char *const *list; /* of an indirect batch */
    uintptr_t start;         /* the first product's address or, with a list, an offset */
    uint32_t rows, columns;
};

PUMICE_INLINE struct source source_of(const tiny_args *launch, bool of_a, struct share share,
                                      struct slice slice)
{
    const gemm_work *work = &launch->work;
    const struct tiny_operand *plan = of_a ? &launch->a : &launch->b;
    struct gemm_operand operand = of_a ? work->first.a : work->first.b;
    uint32_t lines = (uint32_t)(of_a ? work->first.m : work->first.n);
    int64_t offset =
        share.first * plan->product_bytes + operand_offset(operand, 0, slice.start) * ELEMENT_BYTES;
    return (struct source){plan, (const char *const *)operand.data + share.first,
                           (work->indirect ? 0 : (uintptr_t)operand.data) + (uintptr_t)offset,
                           is_k_major(operand) ? lines : slice.depth,
                           is_k_major(operand) ? slice.depth : lines};
}

PUMICE_INLINE struct fetched fetch(struct source source, bool indirect, struct share share,
                                   uint32_t turn, bool whole)
{
    const struct tiny_operand *of = source.plan;
    uint32_t index = opaque_word((uint32_t)pumice_thread()) + turn * TINY_THREADS;
    uint32_t product = quotient(index, of->quads), within = index - product * of->quads.value;
    uint32_t row = quotient(within, of->row_quads);
    uint32_t column = 4 * (within - row * of->row_quads.value);
    if (product >= share.count || row >= source.rows || column >= source.columns)
        return (struct fetched){.cell = NOWHERE};
    uintptr_t address = source.start + (uint64_t)product * of->product_bytes +
                        (uint64_t)row * of->row_bytes + (uint64_t)column * ELEMENT_BYTES;
    if (indirect)
        address += (uintptr_t)source.list[product];
    return (struct fetched){
        start_quad((const element *)address, 1, whole ? 4 : (int)(source.columns - column), whole),
        of->first_cell + product * of->product_cells + row * of->row_cells +
            column * of->column_cells};
}

/* A's turns fill the thread's registers from one end, and B's from the other. */
PUMICE_INLINE void load_slice(const tiny_args *launch, struct share share, struct slice slice,
                              shared cells, bool whole)
{
    struct source a = source_of(launch, true, share, slice),
                  b = source_of(launch, false, share, slice);
    bool indirect = !whole && launch->work.indirect;
    struct fetched fetched[MOST_TURNS + 1];
    PUMICE_UNROLL
    for (uint32_t i = 0; i <= MOST_TURNS; i++)
        if (i == 0 || (i < MOST_TURNS && i < launch->a.turns))
            fetched[i] = fetch(a, indirect, share, i, whole);
        else if (MOST_TURNS - i < launch->b.turns)
            fetched[i] = fetch(b, indirect, share, MOST_TURNS - i, whole);
        else
            fetched[i] = (struct fetched){.cell = NOWHERE};
    PUMICE_UNROLL
    for (uint32_t i = 0; i <= MOST_TURNS; i++) {
        if (fetched[i].cell == NOWHERE)
            continue;
        real4 four = await_quad(fetched[i].values, whole);
        shared first = cells + fetched[i].cell;
        if ((i < launch->a.turns ? launch->a.column_cells : launch->b.column_cells) == 1) {
            *(PUMICE_IN_SHARED real4 *)first = four;
            continue;
        }
        PUMICE_UNROLL
        for (uint32_t k = 0; k < 4; k++)
            first[k * launch->pitch] = four[k];
    }
}

/* ---- The products ---- */

/* The corner of the thread's square. */
PUMICE_INLINE struct spot find_square(const tiny_args *launch)
{
    uint32_t thread = (uint32_t)pumice_thread(), product = quotient(thread, launch->squares);
    uint32_t within = thread - product * launch->squares.value;
    uint32_t down = quotient(within, launch->row_squares);
    return (struct spot){product, 4 * down, 4 * (within - down * launch->row_squares.value)};
}

PUMICE_INLINE void multiply(const tiny_args *launch, struct spot square, shared cells,
                            uint32_t depth, real4 accumulators[4])
{
    shared a = cells + (square.product * launch->a.product_cells + square.row);
    shared b =
        cells + (launch->b.first_cell + square.product * launch->b.product_cells + square.column);
    _Pragma("unroll 2") for (uint32_t k = 0; k < depth; k++)
    {
        real4 from_a = *(PUMICE_IN_SHARED real4 *)&a[k * launch->pitch];
        real4 from_b = *(PUMICE_IN_SHARED real4 *)&b[k * launch->pitch];
        PUMICE_UNROLL
        for (int row = 0; row < 4; row++)
            accumulators[row] += from_a[row] * from_b;
    }
}

/* ---- C ---- */

/* A gap after every BANKS results spreads the squares' corners over the banks. */
PUMICE_INLINE shared result_cell(shared cells, uint32_t index)
{
    return cells + (index + index / BANKS);
}

PUMICE_INLINE void stage_square(const tiny_args *launch, struct spot square, shared cells,
                                const real4 accumulators[4])
{
    uint32_t m = (uint32_t)launch->work.first.m, n = launch->row_results.value;
    uint32_t corner = square.product * launch->results.value + square.row * n + square.column;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < 16; i++)
        if (square.row + i / 4 < m && square.column + i % 4 < n)
            *result_cell(cells, corner + i / 4 * n + i % 4) = accumulators[i / 4][i % 4];
}

PUMICE_INLINE struct spot find_result(const tiny_args *launch, uint32_t index)
{
    uint32_t product = quotient(index, launch->results);
    uint32_t within = index - product * launch->results.value;
    uint32_t row = quotient(within, launch->row_results);
    return (struct spot){product, row, within - row * launch->row_results.value};
}

/* Results that follow one another with no gaps are stored as one long row, in quads. Others go one
 * by one. `args` are those of the share's first product. */
PUMICE_INLINE void store_results(const tiny_args *launch, struct share share, gemm_args args,
                                 shared cells)
{
    const gemm_work *work = &launch->work;
    bool one_row = !args.bias && args.ldc == args.n && work->c_step == launch->results.value;
    uint32_t count = share.count * launch->results.value, width = one_row ? 4 : 1;
    PUMICE_NO_UNROLL
    for (uint32_t index = (uint32_t)pumice_thread() * width; index < count;
         index += TINY_THREADS * width) {
        shared first = result_cell(cells, index);
        struct spot spot = {.column = index};
        if (!one_row) {
            spot = find_result(launch, index);
            int64_t item = share.first + spot.product;
            args.c =
                gemm_array(work->first.c, args.c_type, item * work->c_step, work->indirect, item);
            if (args.bias)
                args.bias =
                    gemm_array(work->first.bias, args.c_type, item * work->bias_step, false, 0);
        }
        args.n = one_row ? count : spot.column + 1;
        finish_quad(&args, spot.row, spot.column, (real4){first[0], first[1], first[2], first[3]});
    }
}

PUMICE_KERNEL(gemm, tiny_args, launch)
{
    PUMICE_SHARED __attribute__((aligned(32))) real cells[CELLS];
    const gemm_work *work = &launch->work;
    int64_t first = pumice_block() * launch->products, left = work->count - first;
    if (left <= 0)
        return;
    struct share share = {first, left < launch->products ? (uint32_t)left : launch->products};
    struct spot square = find_square(launch);
    bool has_square = square.product < share.count;

    pdl_wait();
    struct job job = {gemm_item(work, first)};
    park_job(&job);
    int64_t k = job.args.k;
    real4 accumulators[4] = {0};
    PUMICE_NO_UNROLL
    for (int64_t start = 0; start < k; start += launch->depth) {
        struct slice slice = {start,
                              k - start < launch->depth ? (uint32_t)(k - start) : launch->depth};
        if (launch->whole)
            load_slice(launch, share, slice, cells, true);
        else
            load_slice(launch, share, slice, cells, false);
        pumice_barrier();
        if (has_square)
            multiply(launch, square, cells, slice.depth, accumulators);
        pumice_barrier();
    }
    pdl_launch_dependents();
    if (has_square)
        stage_square(launch, square, cells, accumulators);
    store_results(launch, share, resume_job().args, cells);
}
