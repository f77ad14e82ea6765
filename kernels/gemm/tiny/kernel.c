/* A batch of products whose C is at most 64 x 64, on any GPU, for operands of type TYPE.
 *
 * The time goes in moving the matrices, so a block takes as many products as fill it, up to 256,
 * and neighbouring threads always touch neighbouring addresses, from one product into the next.
 *
 * 1. The threads start all the loads of a slice of k, a quad each at a time, and then widen the
 *    values into shared memory (LDS):
 *
 *        cells[k]:  | A of product 0 | A of 1 | ... | B of product 0 | B of 1 | ... | skew |
 *
 * 2. Each thread multiplies one 4 x 4 square of one C. Where a square hangs over the edge it
 *    multiplies whatever the cells hold, and those results are dropped.
 * 3. The results go back through shared memory, in the order in which C stores them. */
#include "kernels/gemm/store.h"
#include "kernels/gemm/tiny/args.h"

enum {
    THREAD_QUADS = TINY_VALUES / 4 / TINY_THREADS,
    BANKS = 32,
    CELLS = TINY_VALUES + TINY_DEEPEST * 2 * TINY_SKEW,
};

_Static_assert(PUMICE_BLOCK_THREADS == TINY_THREADS, "the host plans for this many");
_Static_assert(CELLS >= TINY_VALUES + TINY_VALUES / BANKS, "the results fit, with their gaps");

typedef PUMICE_IN_SHARED real *shared;

/* The block's run of products. */
struct share {
    int64_t first;
    uint32_t count;
};

/* ---- A and B ---- */

/* Where one of a thread's quads starts, in the slice of an operand as it is stored. */
struct spot {
    uint32_t product, row, column;
};

PUMICE_INLINE struct spot find_spot(const struct tiny_operand *plan, int turn)
{
    uint32_t index = (uint32_t)(pumice_thread() + turn * TINY_THREADS);
    uint32_t product = quotient(index, plan->quads), within = index - product * plan->quads.value;
    uint32_t row = quotient(within, plan->row_quads);
    return (struct spot){product, row, 4 * (within - row * plan->row_quads.value)};
}

/* Starts the loads of the slice that has `depth` k from `start` on. */
PUMICE_INLINE void fetch(const tiny_args *launch, bool of_a, struct share share, int64_t start,
                         uint32_t depth, element values[THREAD_QUADS][4])
{
    const gemm_work *work = &launch->work;
    struct gemm_operand operand = of_a ? work->first.a : work->first.b;
    int64_t step = of_a ? work->a_step : work->b_step;
    uint32_t lines = (uint32_t)(of_a ? work->first.m : work->first.n);
    uint32_t rows = is_k_major(operand) ? lines : depth;
    uint32_t columns = is_k_major(operand) ? depth : lines;
    PUMICE_UNROLL
    for (int turn = 0; turn < THREAD_QUADS; turn++) {
        struct spot spot = find_spot(of_a ? &launch->a : &launch->b, turn);
        if (spot.product >= share.count || spot.row >= rows)
            continue;
        int64_t item = share.first + spot.product;
        const PUMICE_IN_GLOBAL element *from =
            (const PUMICE_IN_GLOBAL element *)gemm_array(operand.data, TYPE, item * step,
                                                         work->indirect, item) +
            (operand_offset(operand, 0, start) + spot.row * operand.stride + spot.column);
        PUMICE_UNROLL
        for (uint32_t i = 0; i < 4; i++)
            if (spot.column + i < columns)
                values[turn][i] = from[i];
    }
}

PUMICE_INLINE void deposit(const tiny_args *launch, bool of_a, struct share share, shared cells,
                           element values[THREAD_QUADS][4])
{
    const struct tiny_operand *plan = of_a ? &launch->a : &launch->b;
    bool k_major = is_k_major(of_a ? launch->work.first.a : launch->work.first.b);
    PUMICE_UNROLL
    for (int turn = 0; turn < THREAD_QUADS; turn++) {
        struct spot spot = find_spot(plan, turn);
        if (spot.product >= share.count)
            continue;
        const element *bits = values[turn];
        real4 four = widen((quad){bits[0], bits[1], bits[2], bits[3]});
        shared first = cells + (plan->first_cell + spot.product * plan->lines);
        if (!k_major) {
            *(PUMICE_IN_SHARED real4 *)&first[spot.row * launch->pitch + spot.column] = four;
            continue;
        }
        PUMICE_UNROLL
        for (uint32_t i = 0; i < 4; i++)
            first[(spot.column + i) * launch->pitch + spot.row] = four[i];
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
    shared a = cells + (square.product * launch->a.lines + square.row);
    shared b = cells + (launch->b.first_cell + square.product * launch->b.lines + square.column);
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

/* Whether C = alpha A B, and the batch's results follow one another with no gaps. */
PUMICE_INLINE bool is_one_run(const tiny_args *launch, const gemm_args *args)
{
    return args->beta == 0 && !args->bias && args->activation == IDENTITY &&
           (args->ldc == args->n || args->m == 1) && launch->work.c_step == launch->results.value;
}

/* `args` are those of the share's first product. */
PUMICE_INLINE void store_results(const tiny_args *launch, struct share share, gemm_args args,
                                 shared cells)
{
    const gemm_work *work = &launch->work;
    uint32_t index = (uint32_t)pumice_thread(), count = share.count * launch->results.value;
    if (is_one_run(launch, &args)) {
        _Pragma("unroll 2") for (; index < count; index += TINY_THREADS)
            store_c(&args, index, 1, *result_cell(cells, index) * (real)args.alpha);
        return;
    }
    PUMICE_NO_UNROLL
    for (; index < count; index += TINY_THREADS) {
        struct spot spot = find_result(launch, index);
        int64_t item = share.first + spot.product;
        args.c = gemm_array(work->first.c, args.c_type, item * work->c_step, work->indirect, item);
        if (args.bias)
            args.bias = gemm_array(work->first.bias, args.c_type, item * work->bias_step, false, 0);
        finish_run(&args, spot.row, spot.column, 1, *result_cell(cells, index));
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
    int64_t k = gemm_item(work, first).k;
    real4 accumulators[4] = {0};
    PUMICE_NO_UNROLL
    for (int64_t start = 0; start < k; start += launch->depth) {
        uint32_t depth = k - start < launch->depth ? (uint32_t)(k - start) : launch->depth;
        element of_a[THREAD_QUADS][4] = {0}, of_b[THREAD_QUADS][4] = {0};
        fetch(launch, true, share, start, depth, of_a);
        fetch(launch, false, share, start, depth, of_b);
        deposit(launch, true, share, cells, of_a);
        deposit(launch, false, share, cells, of_b);
        pumice_barrier();
        if (has_square)
            multiply(launch, square, cells, depth, accumulators);
        pumice_barrier();
    }
    pdl_launch_dependents();
    if (has_square)
        stage_square(launch, square, cells, accumulators);
    pumice_barrier();
    store_results(launch, share, gemm_item(work, first), cells);
}
