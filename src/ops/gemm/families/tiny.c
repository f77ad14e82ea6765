/* The host's side of kernels/gemm/tiny/: how many products a block takes, and in what slices. */
#include "base/util.h"
#include "kernels/gemm/tiny/args.h"
#include "ops/gemm/gemm.h"

static const char *refusal(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    if (call->groups)
        return "takes no groups";
    bool fits = args->m <= call->kernel->tile_m && args->n <= call->kernel->tile_n;
    return fits ? NULL : "takes only m and n up to 64";
}

static struct tiny_operand plan_operand(struct gemm_operand operand, int64_t lines, int64_t depth)
{
    int64_t rows = is_k_major(operand) ? lines : depth;
    int64_t row_quads = divide_up(is_k_major(operand) ? depth : lines, 4);
    return (struct tiny_operand){divisor_of(rows * row_quads), divisor_of(row_quads),
                                 .lines = (uint32_t)round_up(lines, 4)};
}

/* A slice has all of k if it can, so that each matrix is read in one run. A short batch is spread
 * over all the compute units. */
static tiny_args plan(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    int64_t m = MAX(args->m, 1), n = MAX(args->n, 1), k = MAX(args->k, 1);
    int64_t lines = round_up(m, 4) + round_up(n, 4), squares = divide_up(m, 4) * divide_up(n, 4);
    int64_t slices = divide_up(k, MIN(TINY_DEEPEST, TINY_VALUES / lines / 4 * 4));
    int64_t depth = round_up(divide_up(k, slices), 4);
    int64_t spread = divide_up(MAX(call->work.count, 1), call->queue->device->chip->compute_units);
    int64_t products = MIN(MIN(TINY_THREADS / squares, TINY_VALUES / (lines * depth)), spread);
    tiny_args launch = {call->work,
                        (uint32_t)products,
                        (uint32_t)depth,
                        (uint32_t)(products * lines) | TINY_SKEW,
                        plan_operand(args->a, m, depth),
                        plan_operand(args->b, n, depth),
                        divisor_of(squares),
                        divisor_of(divide_up(n, 4)),
                        divisor_of(m * n),
                        divisor_of(n)};
    launch.b.first_cell = launch.products * launch.a.lines;
    return launch;
}

/* A block takes `tile_ns` for each slice, and `k_ns` for each k if every thread has a square. */
static double cost(struct cost_query query)
{
    enum { RESIDENT = 4 };
    const struct gemm_shape *shape = query.shape;
    const struct tile_times *times = &query.call->kernel->times;
    tiny_args launch = plan(query.call);
    double slices = (double)divide_up(shape->k, launch.depth), k = (double)shape->k;
    double busy = (double)round_up((int64_t)launch.products * launch.squares.value, 32) / TINY_THREADS;
    double values = (double)shape->count * (double)(shape->m + shape->n) * k + query.call->outputs;
    return streaming_cost(query, (struct streaming_terms){
                                     .blocks = (double)divide_up(shape->count, launch.products),
                                     .resident = RESIDENT,
                                     .block_ns = slices * times->tile_ns + busy * k * times->k_ns,
                                     .wait_ns = slices * times->wait_ns,
                                     .bytes = values * pumice_type_bytes(shape->type),
                                 });
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *kernel)
{
    tiny_args launch = plan(call);
    int64_t blocks = divide_up(call->work.count, launch.products);
    return gemm_launch(call->queue, kernel,
                       (struct launch){.blocks = (uint64_t)blocks,
                                       .arguments = &launch,
                                       .argument_bytes = sizeof launch});
}

const struct gemm_family tiny_family = {
    .modules = FAMILY_GEMM_TINY,
    .refusal = refusal,
    .cost = cost,
    .enqueue = enqueue,
};
