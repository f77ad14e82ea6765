/* GEMM on the CPU: the blocking around kernels/gemm/cpu/loops.h.
 *
 * C is cut into blocks, and a thread does a block by itself, packing its own slices of A and B.
 * That packs more than a shared scheme would, but no thread ever waits for another, and the result
 * does not depend on their number. Small blocks and single rows are not packed at all. f16 and bf16
 * are widened to f32 on the way in. */
#include <string.h>
#include <unistd.h>

#include "base/pool.h"
#include "base/util.h"
#include "kernels/gemm/cpu/cpu.h"
#include "ops/gemm/gemm.h"
#include "ops/move/move.h"

enum {
    MOST_DEPTH = 256,         /* of a slice: a panel of A and one of B then fit the first cache */
    LONGEST_BLOCK = 2048,     /* its slice of A stays in the last cache */
    LONGEST_HALF_BLOCK = 512, /* its f32 accumulators are kept until the end */
    PRODUCTS_PER_THREAD = 1 << 18, /* fewer multiplications than this are not worth a thread */
    PRODUCTS_PER_TASK = 1 << 16,   /* nor are fewer than this worth taking from the pool */
    ITEM_COST = 256,               /* of starting on a product, in multiplications */
    FEW_ROWS = 12,
    SMALL_BLOCK_BYTES = 64 * 1024,
};

struct job {
    gemm_work work;
    const struct cpu_gemm *loops;
    convert_row *convert;
    int64_t real_bytes;
    int threads;
    bool by_rows; /* the products go to multiply_row */
    int64_t task_blocks;
    int64_t block_rows, block_columns, blocks_across, blocks;
    int64_t strip_columns; /* a slice of B this wide stays in the second cache */
    /* Each thread's share of the workspace, and where its parts start. */
    char *workspace;
    int64_t b_at, widened_at, accumulators_at, thread_bytes;
};

_Static_assert(sizeof(struct job) <= HOST_ARGUMENT_BYTES, "it fits before the table of groups");

struct block {
    gemm_args args;
    int64_t top, left, rows, columns;
    char *workspace;
    char *accumulators; /* C itself, unless that is in halves */
    int64_t accumulator_stride;
};

/* ---- Planning ---- */

#if defined(__x86_64__)
#define LOOPS(name, isa) \
    ((isa) == ISA_AVX512 ? &name##_avx512 : (isa) == ISA_AVX2 ? &name##_avx2 : &name##_generic)
#else
#define LOOPS(name, isa) (&name##_generic)
#endif

static const struct cpu_gemm *loops_for(const struct gemm_call *call)
{
    switch (call->work.first.a.type) {
    case PUMICE_F16:
    case PUMICE_BF16:
    case PUMICE_F32:       return LOOPS(sgemm, call->kernel->info.isa);
    case PUMICE_F64:       return LOOPS(dgemm, call->kernel->info.isa);
    case NOT_PLAIN_FLOATS: break;
    }
    __builtin_unreachable();
}

static int64_t second_cache_bytes(void)
{
    static atomic_long known; /* asking takes a trip to the hypervisor */
    if (!known) {
        long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
        known = MIN(MAX(bytes, 256 * KIB), 2 * MIB);
    }
    return known;
}

/* The length of equal pieces of `total`, at least `pieces` of them, and none much over `longest`.
 */
static int64_t piece_length(int64_t total, int64_t pieces, int64_t longest, int64_t multiple)
{
    pieces *= divide_up(divide_up(total, pieces), longest);
    return round_up(divide_up(total, pieces), multiple);
}

/* Tries each way to lay the threads over C. A thread's time is its products plus its packing. */
static void cut_into_blocks(struct job *job)
{
    enum { PACKING_COST = 16 }; /* of one value, in multiplications */
    const gemm_args *args = &job->work.first;
    int64_t longest = is_half(args->c_type) ? LONGEST_HALF_BLOCK : LONGEST_BLOCK, least = INT64_MAX;
    int sharing = (int)divide_up(job->threads, job->work.count); /* one product */
    for (int down = 1; down <= sharing; down++) {
        int64_t rows = piece_length(args->m, down, longest, job->loops->panel_rows);
        int64_t columns = piece_length(args->n, sharing / down, longest, job->loops->panel_columns);
        int64_t across = divide_up(args->n, columns), blocks = divide_up(args->m, rows) * across;
        int64_t time =
            divide_up(blocks, sharing) * (rows * columns + PACKING_COST * (rows + columns));
        if (time < least) {
            least = time;
            job->block_rows = rows;
            job->block_columns = columns;
            job->blocks_across = across;
            job->blocks = blocks;
        }
    }
}

static void lay_out_workspace(struct job *job)
{
    const gemm_args *args = &job->work.first;
    int64_t depth = job->by_rows ? 1 : MAX(MIN(args->k, MOST_DEPTH), 1),
            line_bytes = depth * job->real_bytes;
    job->strip_columns = piece_length(job->block_columns, 1, second_cache_bytes() / 2 / line_bytes,
                                      job->loops->panel_columns);
    int64_t widened = MAX(MAX(job->block_rows, job->strip_columns) * depth, job->block_columns);
    job->b_at = round_up(job->block_rows * line_bytes, 256);
    job->widened_at = job->b_at + round_up(job->strip_columns * line_bytes, 256);
    job->accumulators_at =
        job->widened_at + (is_half(args->a.type) ? round_up(widened * job->real_bytes, 256) : 0);
    int64_t accumulators = is_half(args->c_type) ? job->block_rows * job->block_columns : 0;
    job->thread_bytes = job->accumulators_at + round_up(accumulators * job->real_bytes, 256);
}

/* Packing is repaid by many uses of each value, or by turning a large B round. */
static bool needs_no_packing(const gemm_args *args, int64_t rows, int64_t columns)
{
    if (!args->k || (is_k_major(args->b) && columns * MIN(args->k, MOST_DEPTH) > MOST_TURNED))
        return false;
    int64_t bytes = pumice_type_bytes(type_info(args->a.type).accumulator);
    return rows <= FEW_ROWS || rows * columns * bytes <= SMALL_BLOCK_BYTES;
}

static product_loop *in_place_loop(const struct cpu_gemm *loops, const gemm_args *args)
{
    return is_k_major(args->b) ? loops->multiply_turned : loops->multiply_in_place;
}

/* A short row's sums are better kept in registers. */
static bool goes_by_rows(const struct gemm_call *call)
{
    enum { SHORTEST = 256 };
    const gemm_args *args = &call->work.first;
    if (args->m != 1)
        return false;
    if (is_k_major(args->b))
        return is_k_major(args->a) && !call->invariant;
    return is_half(args->a.type) || args->n >= SHORTEST;
}

static double cost_of_all(const struct gemm_call *call)
{
    return MAX(call->products, call->outputs) + (double)call->work.count * ITEM_COST;
}

static int threads_for(const struct gemm_call *call)
{
    double worthwhile = cost_of_all(call) / PRODUCTS_PER_THREAD;
    return (int)MAX(1, MIN(worthwhile, call->queue->device->chip->compute_units));
}

static int64_t items_per_task(const struct gemm_call *call)
{
    return 1 + (int64_t)(PRODUCTS_PER_TASK * (double)call->work.count / cost_of_all(call));
}

static struct job plan_job(const struct gemm_call *call)
{
    struct job job = {
        .work = call->work,
        .loops = loops_for(call),
        .convert = convert_row_for(call->kernel->info.isa),
        .real_bytes = accumulator_bytes(&call->work),
        .threads = threads_for(call),
        .by_rows = goes_by_rows(call),
        .workspace = call->workspace,
    };
    cut_into_blocks(&job);
    job.task_blocks = job.blocks == 1 ? items_per_task(call) : 1;
    lay_out_workspace(&job);
    return job;
}

/* ---- One block ---- */

/* The part of an operand that starts at `line` and `k`, in the type that the loops want. If
 * it must be widened, that is into `room`. */
static struct gemm_operand slice_of(const struct job *job, void *room, struct gemm_operand operand,
                                    int64_t line, int64_t lines, int64_t k, int64_t depth)
{
    int64_t bytes = pumice_type_bytes(operand.type);
    const char *start = (const char *)operand.data + operand_offset(operand, line, k) * bytes;
    if (!is_half(operand.type) || job->by_rows)
        return (struct gemm_operand){start, operand.type, operand.op, operand.stride};
    float *widened = room;
    int64_t rows = is_k_major(operand) ? lines : depth,
            columns = is_k_major(operand) ? depth : lines;
    int64_t together = operand.stride == columns ? rows : 1;
    for (int64_t row = 0; row < rows; row += together)
        job->convert(widened + row * columns, PUMICE_F32, start + row * operand.stride * bytes,
                     operand.type, together * columns);
    return (struct gemm_operand){widened, PUMICE_F32, operand.op, columns};
}

/* Adds one slice's products to the block. The first slice applies beta, even if it is empty. */
static void add_slice(const struct job *job, const struct block *block, int64_t k, int64_t depth)
{
    const gemm_args *args = &block->args;
    char *a = block->workspace, *b = a + job->b_at, *widened = a + job->widened_at;
    bool has_room = !is_half(args->a.type) || block->columns <= job->strip_columns;
    if (job->by_rows || (has_room && needs_no_packing(args, block->rows, block->columns))) {
        gemm_args part = *args;
        part.m = block->rows, part.n = block->columns, part.k = depth;
        part.a = slice_of(job, a, args->a, block->top, block->rows, k, depth);
        part.b = slice_of(job, widened, args->b, block->left, block->columns, k, depth);
        part.c = block->accumulators, part.ldc = block->accumulator_stride;
        part.beta = k ? 1 : args->beta;
        if (job->by_rows)
            job->loops->multiply_row(&part);
        else
            in_place_loop(job->loops, args)(&part);
        return;
    }
    if (depth)
        job->loops->pack_a(a, slice_of(job, widened, args->a, block->top, block->rows, k, depth),
                           block->rows, depth);
    for (int64_t column = 0; column < block->columns; column += job->strip_columns) {
        int64_t columns = MIN(job->strip_columns, block->columns - column);
        if (depth)
            job->loops->pack_b(
                b, slice_of(job, widened, args->b, block->left + column, columns, k, depth),
                columns, depth);
        job->loops->multiply(&(struct packed_product){
            block->rows, columns, depth, a, b, block->accumulators + column * job->real_bytes,
            block->accumulator_stride, args->alpha, k ? 1 : args->beta});
    }
}

static char *c_row(const struct block *block, int64_t row)
{
    const gemm_args *args = &block->args;
    return (char *)args->c +
           ((block->top + row) * args->ldc + block->left) * pumice_type_bytes(args->c_type);
}

static char *accumulator_row(const struct job *job, const struct block *block, int64_t row)
{
    return block->accumulators + row * block->accumulator_stride * job->real_bytes;
}

/* The block's part of the bias, in the type of the accumulators. */
static const char *bias_of(const struct job *job, const struct block *block)
{
    const gemm_args *args = &block->args;
    if (!args->bias)
        return NULL;
    const char *bias = (const char *)args->bias + (args->bias_by_row ? block->top : block->left) *
                                                      pumice_type_bytes(args->c_type);
    if (!is_half(args->c_type))
        return bias;
    char *widened = block->workspace + job->widened_at;
    job->convert(widened, PUMICE_F32, bias, args->c_type,
                 args->bias_by_row ? block->rows : block->columns);
    return widened;
}

static void finish_block(const struct job *job, const struct block *block)
{
    const gemm_args *args = &block->args;
    const char *bias = bias_of(job, block);
    for (int64_t row = 0; row < block->rows; row++) {
        char *accumulators = accumulator_row(job, block, row);
        if (bias || args->activation)
            job->loops->finish_row(accumulators, block->columns,
                                   bias && args->bias_by_row ? bias + row * job->real_bytes : bias,
                                   args->bias_by_row, args->activation);
        if (is_half(args->c_type))
            job->convert(c_row(block, row), args->c_type, accumulators, PUMICE_F32, block->columns);
    }
}

static void run_block(const struct job *job, int64_t index, int thread_index)
{
    gemm_args item = gemm_item(&job->work, index / job->blocks);
    const gemm_args *args = &item;
    index %= job->blocks;
    struct block block = {item, .top = index / job->blocks_across * job->block_rows,
                          .left = index % job->blocks_across * job->block_columns,
                          .workspace = job->workspace + thread_index * job->thread_bytes};
    block.rows = MIN(job->block_rows, args->m - block.top);
    block.columns = MIN(job->block_columns, args->n - block.left);
    if (block.rows <= 0 || block.columns <= 0)
        return;
    bool halves = is_half(args->c_type);
    block.accumulators = halves ? block.workspace + job->accumulators_at : c_row(&block, 0);
    block.accumulator_stride = halves ? job->block_columns : args->ldc;

    for (int64_t row = 0; row < block.rows && halves && args->beta != 0; row++)
        job->convert(accumulator_row(job, &block, row), PUMICE_F32, c_row(&block, row),
                     args->c_type, block.columns);
    int64_t depth = args->k > MOST_DEPTH ? piece_length(args->k, 1, MOST_DEPTH, 1) : MOST_DEPTH;
    if (job->by_rows && is_k_major(args->b))
        depth = MAX(args->k, 1);
    for (int64_t k = 0; k == 0 || k < args->k; k += depth)
        add_slice(job, &block, k, MIN(depth, args->k - k));
    if (halves || args->bias || args->activation)
        finish_block(job, &block);
}

/* ---- The family ---- */

static void run_blocks(const void *context, int64_t task, int thread_index)
{
    const struct job *job = context;
    int64_t end = MIN((task + 1) * job->task_blocks, job->work.count * job->blocks);
    for (int64_t index = task * job->task_blocks; index < end; index++)
        run_block(job, index, thread_index);
}

static void run_job(const void *arguments)
{
    struct job job = *(const struct job *)arguments;
    gemm_find_groups(&job.work, arguments, sizeof job);
    pool_run(job.threads, divide_up(job.work.count * job.blocks, job.task_blocks), run_blocks,
             &job);
}

/* The smallest products would spend longer on blocks and a workspace than on their arithmetic. */
struct small_job {
    gemm_work work;
    product_loop *multiply;
    int threads;
    int64_t task_items;
};

static void run_items(const void *context, int64_t task, int thread_index)
{
    (void)thread_index;
    const struct small_job *job = context;
    int64_t end = MIN((task + 1) * job->task_items, job->work.count);
    for (int64_t item = task * job->task_items; item < end; item++) {
        gemm_args args = gemm_item(&job->work, item);
        job->multiply(&args);
    }
}

static void run_small_job(const void *arguments)
{
    const struct small_job *job = arguments;
    if (job->threads == 1)
        run_items(job, 0, 0);
    else
        pool_run(job->threads, divide_up(job->work.count, job->task_items), run_items, job);
}

/* The loop for such a product, or NULL if it is not one. */
static product_loop *loop_if_small(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    if (is_grouped(call) || args->bias || args->activation || is_half(args->c_type) ||
        call->products >= 2.0 * PRODUCTS_PER_THREAD * (double)call->work.count)
        return NULL;
    const struct cpu_gemm *loops = loops_for(call);
    if (goes_by_rows(call))
        return is_k_major(args->b) || args->k <= MOST_DEPTH ? loops->multiply_row : NULL;
    bool direct =
        !is_half(args->a.type) && args->k <= MOST_DEPTH && needs_no_packing(args, args->m, args->n);
    return direct ? in_place_loop(loops, args) : NULL;
}

static int64_t workspace_bytes(const struct gemm_call *call)
{
    if (loop_if_small(call))
        return 0;
    struct job job = plan_job(call);
    return job.threads * job.thread_bytes;
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *none)
{
    (void)none;
    product_loop *loop = loop_if_small(call);
    if (loop) {
        int threads = call->work.count > 1 ? threads_for(call) : 1;
        struct small_job small = {call->work, loop, threads,
                                  threads > 1 ? items_per_task(call) : call->work.count};
        return queue_run(call->queue, "gemm", run_small_job, &small, sizeof small);
    }
    struct job job = plan_job(call);
    return gemm_run_on_host(call, "gemm", run_job, &job, sizeof job);
}

/* The CPU's times only put its kernels in order. */
double cpu_cost(struct cost_query query)
{
    return query.call->kernel->times.k_ns;
}

static const char *refusal(const struct gemm_call *call)
{
    return has_eight_bits(call) ? "takes no operands of 8 bits" : NULL;
}

const struct gemm_family cpu_family = {.refusal = refusal,
                                       .arithmetic = "packed",
                                       .cost = cpu_cost,
                                       .workspace_bytes = workspace_bytes,
                                       .enqueue = enqueue};
