/* The host's side of kernels/gemm/tiny/: how many products a block takes, and in what slices. */
#include "base/util.h"
#include "kernels/gemm/tiny/args.h"
#include "ops/gemm/gemm.h"

_Static_assert(USUAL_STRIDE_LIMIT * sizeof(double) - 1 <= UINT32_MAX, "the kernel's offsets fit");

static const char *refusal(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    if (is_grouped(call))
        return "takes no groups";
    int64_t longest = args->a.stride | args->b.stride | call->work.a_step | call->work.b_step;
    if (longest >= USUAL_STRIDE_LIMIT)
        return "takes only strides and steps below 2^29";
    bool fits = args->m <= call->kernel->tile_m && args->n <= call->kernel->tile_n;
    return fits ? NULL : "takes only m and n up to 64";
}

static struct tiny_operand plan_operand(struct gemm_operand operand, int64_t step, int64_t lines,
                                        const tiny_args *launch)
{
    int64_t bytes = pumice_type_bytes(operand.type);
    int64_t rows = is_k_major(operand) ? lines : launch->depth;
    int64_t row_quads = divide_up(is_k_major(operand) ? launch->depth : lines, 4);
    return (struct tiny_operand){
        .row_bytes = (uint32_t)(operand.stride * bytes),
        .product_bytes = (uint32_t)(step * bytes),
        .quads = divisor_of(rows * row_quads),
        .row_quads = divisor_of(row_quads),
        .turns = (uint32_t)divide_up(launch->products * rows * row_quads, TINY_THREADS),
        .product_cells = (uint32_t)round_up(lines, 4),
        .row_cells = is_k_major(operand) ? 1 : launch->pitch,
        .column_cells = is_k_major(operand) ? launch->pitch : 1,
    };
}

static bool has_whole_quads(struct gemm_operand operand, int64_t step, int64_t lines, int64_t k)
{
    return ((is_k_major(operand) ? k : lines) | operand.stride | step) % 4 == 0 &&
           is_aligned(operand.data, MIN(4 * pumice_type_bytes(operand.type), 16));
}

/* A slice has all of k if it can, so that each matrix is read in one run. A short batch is spread
 * over all the compute units. */
static tiny_args plan(const struct gemm_call *call)
{
    const gemm_work *work = &call->work;
    const gemm_args *args = &work->first;
    int64_t m = MAX(args->m, 1), n = MAX(args->n, 1), k = MAX(args->k, 1);
    int64_t lines = round_up(m, 4) + round_up(n, 4), squares = divide_up(m, 4) * divide_up(n, 4);
    int64_t slices = divide_up(k, MIN(TINY_DEEPEST, TINY_VALUES / lines / 4 * 4));
    int64_t depth = round_up(divide_up(k, slices), 4);
    int64_t spread = divide_up(MAX(work->count, 1), call->queue->device->chip->compute_units);
    int64_t products = MIN(MIN(TINY_THREADS / squares, TINY_VALUES / (lines * depth)), spread);
    tiny_args launch = {
        *work,
        .products = (uint32_t)products,
        .depth = (uint32_t)depth,
        .pitch = (uint32_t)(products * lines) | TINY_SKEW,
        .whole = !work->indirect && has_whole_quads(args->a, work->a_step, m, k) &&
                 has_whole_quads(args->b, work->b_step, n, k),
        .squares = divisor_of(squares),
        .row_squares = divisor_of(divide_up(n, 4)),
        .results = divisor_of(m * n),
        .row_results = divisor_of(n),
    };
    launch.a = plan_operand(args->a, work->a_step, m, &launch);
    launch.b = plan_operand(args->b, work->b_step, n, &launch);
    launch.b.first_cell = launch.products * launch.a.product_cells;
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
    double busy =
        (double)round_up((int64_t)launch.products * launch.squares.value, 32) / TINY_THREADS;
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
