/* GEMM on the CPU: the blocking around kernels/gemm/cpu/loops.h.
 *
 * C is cut into blocks, and a thread does a block by itself, packing its own slices of A and B.
 * That packs more than a shared scheme would, but no thread ever waits for another, and the result
 * does not depend on their number. Small blocks are not packed at all. f16 and bf16 are
 * widened to f32 on the way in. */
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
    FEW_ROWS = 12,
    SMALL_BLOCK_BYTES = 64 * 1024,
};

struct job {
    gemm_work work;
    const struct cpu_gemm *loops;
    convert_row *convert;
    int64_t real_bytes;
    int threads;
    int64_t block_rows, block_columns, blocks_across, blocks;
    int64_t strip_columns; /* a slice of B this wide stays in the second cache */
    /* Each thread's share of the workspace, and where its parts start. */
    char *workspace;
    int64_t b_at, widened_at, accumulators_at, thread_bytes;
};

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
    case PUMICE_F32:     return LOOPS(sgemm, call->kernel->info.isa);
    case PUMICE_F64:     return LOOPS(dgemm, call->kernel->info.isa);
    case NOT_GEMM_TYPES: break;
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
    int64_t depth = MAX(MIN(args->k, MOST_DEPTH), 1), line_bytes = depth * job->real_bytes;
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

/* Packing is repaid by many uses of each value, or by turning B round. */
static bool needs_no_packing(const struct cpu_gemm *loops, const gemm_args *args, int64_t rows,
                             int64_t columns)
{
    return !is_half(args->a.type) && !is_k_major(args->b) && args->k &&
           2 * columns >= loops->panel_columns &&
           (rows <= FEW_ROWS ||
            rows * columns * pumice_type_bytes(args->a.type) <= SMALL_BLOCK_BYTES);
}

static struct job plan_job(const struct gemm_call *call)
{
    double worthwhile = MAX(call->products, call->outputs) / (double)PRODUCTS_PER_THREAD;
    struct job job = {
        .work = call->work,
        .loops = loops_for(call),
        .convert = convert_row_for(call->kernel->info.isa),
        .real_bytes = accumulator_bytes(&call->work),
        .threads = (int)MAX(1, MIN(worthwhile, call->queue->device->chip->compute_units)),
        .workspace = call->workspace,
    };
    cut_into_blocks(&job);
    lay_out_workspace(&job);
    return job;
}

/* ---- One block ---- */

/* The part of an operand that starts at `line` and `k`, in the type of the accumulators. */
static struct gemm_operand slice_of(const struct job *job, const struct block *block,
                                    struct gemm_operand operand, int64_t line, int64_t lines,
                                    int64_t k, int64_t depth)
{
    int64_t bytes = pumice_type_bytes(operand.type);
    const char *start = (const char *)operand.data + operand_offset(operand, line, k) * bytes;
    if (!is_half(operand.type))
        return (struct gemm_operand){start, operand.type, operand.op, operand.stride};
    float *widened = (float *)(block->workspace + job->widened_at);
    int64_t rows = is_k_major(operand) ? lines : depth,
            columns = is_k_major(operand) ? depth : lines;
    for (int64_t row = 0; row < rows; row++)
        job->convert(widened + row * columns, PUMICE_F32, start + row * operand.stride * bytes,
                     operand.type, columns);
    return (struct gemm_operand){widened, PUMICE_F32, operand.op, columns};
}

/* Adds one slice's products to the block. The first slice applies beta, even if it is empty. */
static void add_slice(const struct job *job, const struct block *block, int64_t k, int64_t depth)
{
    const gemm_args *args = &block->args;
    if (needs_no_packing(job->loops, args, block->rows, block->columns)) {
        gemm_args part = *args;
        part.m = block->rows, part.n = block->columns, part.k = depth;
        part.a = slice_of(job, block, args->a, block->top, block->rows, k, depth);
        part.b = slice_of(job, block, args->b, block->left, block->columns, k, depth);
        part.c = block->accumulators;
        part.beta = k ? 1 : args->beta;
        job->loops->multiply_in_place(&part);
        return;
    }
    char *a = block->workspace, *b = block->workspace + job->b_at;
    if (depth)
        job->loops->pack_a(a, slice_of(job, block, args->a, block->top, block->rows, k, depth),
                           block->rows, depth);
    for (int64_t column = 0; column < block->columns; column += job->strip_columns) {
        int64_t columns = MIN(job->strip_columns, block->columns - column);
        if (depth)
            job->loops->pack_b(
                b, slice_of(job, block, args->b, block->left + column, columns, k, depth), columns,
                depth);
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

static void run_block(const void *context, int64_t index, int thread_index)
{
    const struct job *job = context;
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
    for (int64_t k = 0; k == 0 || k < args->k; k += depth)
        add_slice(job, &block, k, MIN(depth, args->k - k));
    if (halves || args->bias || args->activation)
        finish_block(job, &block);
}

/* ---- The family ---- */

static void run_job(const void *arguments)
{
    struct job job = *(const struct job *)arguments;
    gemm_find_groups(&job.work, arguments, sizeof job);
    pool_run(job.threads, job.work.count * job.blocks, run_block, &job);
}

/* The smallest products would spend longer on a plan and a workspace than on their arithmetic. */
struct small_job {
    gemm_args args;
    const struct cpu_gemm *loops;
};

static void run_small_job(const void *arguments)
{
    const struct small_job *job = arguments;
    job->loops->multiply_in_place(&job->args);
}

/* The loops for such a product, or NULL if it is not one. */
static const struct cpu_gemm *loops_if_small(const struct gemm_call *call)
{
    const gemm_work *work = &call->work;
    const gemm_args *args = &work->first;
    const struct cpu_gemm *loops = loops_for(call);
    bool bare = work->count == 1 && !work->groups && !work->indirect && !has_device_scalars(work) &&
                !args->bias && !args->activation;
    bool small = call->products < 2.0 * PRODUCTS_PER_THREAD && args->k <= MOST_DEPTH;
    return bare && small && needs_no_packing(loops, args, args->m, args->n) ? loops : NULL;
}

static int64_t workspace_bytes(const struct gemm_call *call)
{
    if (loops_if_small(call))
        return 0;
    struct job job = plan_job(call);
    return job.threads * job.thread_bytes;
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *none)
{
    (void)none;
    struct small_job small = {call->work.first, loops_if_small(call)};
    if (small.loops)
        return queue_run(call->queue, "gemm", run_small_job, &small, sizeof small);
    struct job job = plan_job(call);
    return gemm_run_on_host(call, "gemm", run_job, &job, sizeof job);
}

/* The CPU's times only put its kernels in order. */
double cpu_cost(struct cost_query query)
{
    return query.call->kernel->times.k_ns;
}

const struct gemm_family cpu_family = {.arithmetic = "packed",
                                       .cost = cpu_cost,
                                       .workspace_bytes = workspace_bytes,
                                       .enqueue = enqueue};
