/* The CPU's family: it hands a call's blocks, or its small products whole, to the threads. */
#include "base/pool.h"
#include "base/util.h"
#include "ops/gemm/families/cpu_job.h"

/* An item that ends cut short is divided evenly, and its blocks are dealt to its tasks in turn. */
static void run_block(const struct job *job, int64_t index, int thread_index)
{
    struct block block = {gemm_item(&job->work, index / job->blocks),
                          .workspace = job->workspace + thread_index * job->thread_bytes};
    int64_t m = block.args.m, n = block.args.n, rows = job->block_rows,
            columns = job->block_columns;
    if (m && job->work.ends.axis == RAGGED_M)
        rows = piece_length(m, 1, rows, job->loops->panel_rows);
    if (n && job->work.ends.axis == RAGGED_N)
        columns = piece_length(n, 1, columns, job->loops->panel_columns);
    for (block.top = index % job->blocks / job->blocks_across * rows; block.top < m;
         block.top += job->blocks_down * rows)
        for (block.left = index % job->blocks_across * columns; block.left < n;
             block.left += job->blocks_across * columns) {
            block.rows = MIN(rows, m - block.top);
            block.columns = MIN(columns, n - block.left);
            if (job->widened)
                cpu_run_8bit_block(job, &block);
            else
                cpu_run_block(job, &block);
        }
}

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
        job->multiply(&(struct cpu_product){args.m, args.n, args.k, without_scale(args.a),
                                            without_scale(args.b), args.c, args.ldc, args.alpha,
                                            args.beta});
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
    if (is_grouped(call) || has_eight_bits(call) || args->bias || args->activation ||
        is_half(args->c_type) || has_device_scalars(&call->work) ||
        call->products >= 2.0 * PRODUCTS_PER_THREAD * (double)call->work.count)
        return NULL;
    const struct cpu_gemm *loops = cpu_loops(call->work.first.a.type, call->kernel->info.isa);
    if (cpu_goes_by_rows(args, call->invariant))
        return is_k_major(args->b) || args->k <= MOST_DEPTH ? loops->multiply_row : NULL;
    if (is_half(args->a.type) || args->k > MOST_DEPTH || !cpu_goes_unpacked(args, args->m, args->n))
        return NULL;
    return cpu_loop_without_room(loops, args, args->m, args->k);
}

static int64_t workspace_bytes(const struct gemm_call *call)
{
    if (loop_if_small(call))
        return 0;
    struct job job = cpu_plan(call);
    return job.threads * job.thread_bytes;
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *none)
{
    (void)none;
    product_loop *loop = loop_if_small(call);
    if (loop) {
        int threads = call->work.count > 1 ? cpu_threads(call) : 1;
        struct small_job small = {call->work, loop, threads,
                                  threads > 1 ? cpu_items_per_task(call) : call->work.count};
        return queue_run(call->queue, "gemm", run_small_job, &small, sizeof small);
    }
    struct job job = cpu_plan(call);
    return gemm_run_on_host(call, "gemm", run_job, &job, sizeof job);
}

/* The CPU's times only put its kernels in order. */
double cpu_cost(struct cost_query query)
{
    return query.call->kernel->times.k_ns;
}

static const char *refusal(const struct gemm_call *call)
{
    return call->kernel->info.needs_vnni && !is_int8_product(call) ? "takes only i8 times i8"
                                                                   : NULL;
}

const struct gemm_family cpu_family = {.arithmetic = "packed",
                                       .refusal = refusal,
                                       .cost = cpu_cost,
                                       .workspace_bytes = workspace_bytes,
                                       .enqueue = enqueue};
