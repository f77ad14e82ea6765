/* The host's side of kernels/gemm/vector/: how many threads share each piece of C. */
#include "base/util.h"
#include "kernels/gemm/vector/args.h"
#include "ops/gemm/gemm.h"

enum { RESIDENT = 3, CACHE_LINE = 128 };

/* With groups, every item has as many pieces as the largest. */
static const char *refusal(const struct gemm_call *call)
{
    const gemm_work *work = &call->work;
    double results = (double)work->count * (double)work->first.m * (double)work->first.n;
    return results > INT32_MAX ? "takes fewer than 2^31 results" : NULL;
}

static int64_t step_of(const gemm_args *args)
{
    return VECTOR_STEP(is_k_major(args->b), pumice_type_bytes(args->b.type));
}

/* There are as few parts as fill the chip with threads, since the parts must be added up. But the
 * neighbours that read a run of B must cover a cache line, if B has such runs. */
static vector_args plan(const struct gemm_call *call)
{
    const gemm_work *work = &call->work;
    const gemm_args *args = &work->first;
    bool by_lines = is_k_major(args->b);
    int64_t row_pieces = MAX(by_lines ? args->n : divide_up(args->n, 4), 1);
    int64_t pieces = work->count * args->m * row_pieces;
    int64_t neighbours = CACHE_LINE / (4 * pumice_type_bytes(args->b.type));
    int64_t least = by_lines ? neighbours : 1;
    int64_t most = by_lines ? VECTOR_THREADS : VECTOR_THREADS / MIN(neighbours, row_pieces);
    int64_t room = (int64_t)call->queue->device->chip->compute_units * RESIDENT * VECTOR_THREADS;
    uint32_t bits = 0;
    for (int64_t parts = 1; 2 * parts <= most && parts * step_of(args) < work->split_depth &&
                            (parts < least || 2 * parts * pieces * work->splits <= room);
         parts *= 2)
        bits++;
    return (vector_args){*work, (uint32_t)row_pieces,
                         (uint32_t)divide_up(pieces, VECTOR_THREADS >> bits), bits};
}

/* A block takes `k_ns` for each step, and waits `wait_ns` for its loads. Each row reads B anew. */
static double cost(struct cost_query query)
{
    const struct gemm_call *call = query.call;
    const struct tile_times *times = &call->kernel->times;
    vector_args launch = plan(call);
    double steps =
        (double)divide_up(call->work.split_depth, step_of(&call->work.first) << launch.part_bits);
    double wait_ns = times->wait_ns * (query.shape->transpose_b ? 1 : 1.5); /* rows lie far apart */
    double values = call->products * (1 + 1 / (double)MAX(query.shape->n, 1)) + call->outputs;
    if (is_half(query.shape->type) && query.shape->k >= CACHE_LINE &&
        shape_has_unaligned_operands(query.shape))
        values *= 1.6; /* they are loaded one by one */
    return streaming_cost(query, (struct streaming_terms){
                                     .blocks = (double)launch.blocks * call->work.splits,
                                     .resident = RESIDENT,
                                     .block_ns = times->tile_ns + steps * times->k_ns,
                                     .wait_ns = steps * wait_ns,
                                     .bytes = values * pumice_type_bytes(query.shape->type),
                                 });
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *kernel)
{
    vector_args launch = plan(call);
    return gemm_launch(call->queue, kernel,
                       (struct launch){.blocks = (uint64_t)launch.blocks * call->work.splits,
                                       .arguments = &launch,
                                       .argument_bytes = sizeof launch});
}

const struct gemm_family vector_family = {
    .modules = FAMILY_GEMM_VECTOR,
    .resident = RESIDENT,
    .refusal = refusal,
    .cost = cost,
    .enqueue = enqueue,
};
