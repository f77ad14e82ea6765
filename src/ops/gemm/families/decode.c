/* The host's side of kernels/gemm/decode/: how many warps share a tile's k. */
#include "base/util.h"
#include "kernels/gemm/decode/args.h"
#include "ops/gemm/gemm.h"

enum {
    MOST_TOKENS = 256,
    MOST_USEFUL_WARPS = 16,
    QUICKER_START_NS = 900, /* than that of the kernels with stages */
};

static const char *refusal(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    if (is_grouped(call) || call->work.indirect || call->work.count > 1)
        return "takes only single products";
    if (!is_k_major(args->a) || !is_k_major(args->b))
        return "takes only NT";
    bool fits = args->m <= MOST_TOKENS && MAX(args->n, args->k) < 1 << 28;
    return fits ? NULL : "needs m up to 256, and n and k below 2^28";
}

static int64_t blocks_for(const struct gemm_call *call, int64_t spacing)
{
    const gemm_args *args = &call->work.first;
    return divide_up(args->m, call->kernel->tile_m) *
           divide_up(args->n, spacing * call->kernel->tile_n) * spacing;
}

/* As many as have a round of loads each, and leave room for all the blocks at once. */
static int64_t warps_for(const struct gemm_call *call)
{
    int64_t k = call->work.first.k;
    int64_t each = divide_up(MAX(gemm_tiles(call), 1), call->queue->device->chip->compute_units);
    int64_t busy =
        round_up(divide_up(k, DECODE_ROUND) + (k % DECODE_CHUNK != 0), DECODE_WARPS_STEP);
    int64_t room = DECODE_MOST_WARPS / each / DECODE_WARPS_STEP * DECODE_WARPS_STEP;
    return MAX(MIN(MIN(busy, room), MOST_USEFUL_WARPS), DECODE_WARPS_STEP);
}

/* A block is busy for `k_ns` with each k of its lines, and waits `wait_ns` for each round. */
static double cost(struct cost_query query)
{
    const struct gemm_call *call = query.call;
    const struct gemm_shape *shape = query.shape;
    const struct tile_times *times = &call->kernel->times;
    bool unaligned = shape_has_unaligned_operands(shape);
    int64_t warps = warps_for(call), depth = divide_up(shape->k, warps - unaligned);
    int64_t resident = DECODE_MOST_WARPS / warps;
    double lines =
        (double)(call->kernel->tile_n + MIN(shape->m, call->kernel->tile_m) * (1 + unaligned));
    double ns = streaming_cost(
        query, (struct streaming_terms){
                   .blocks = (double)gemm_tiles(call),
                   .resident = (double)resident,
                   .block_ns = times->tile_ns + lines * (double)shape->k * times->k_ns,
                   .wait_ns = (double)divide_up(depth, DECODE_ROUND) * times->wait_ns,
                   .bytes = 1.1 * least_bytes(query),
               });
    return tensor_core_ns(query, ns - QUICKER_START_NS);
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *kernel)
{
    const gemm_work *work = &call->work;
    struct gemm_operand a = work->first.a, b = work->first.b;
    int64_t k = work->first.k, warps = warps_for(call);
    bool shifts =
        (a.stride | b.stride) % DECODE_CHUNK || ((uintptr_t)a.data ^ (uintptr_t)b.data) % 16;
    bool has_ends = shifts || k % DECODE_CHUNK || !is_aligned(b.data, 16);
    decode_args launch = {
        *work,
        wide_divisor_of(work->tile_rows),
        .spacing = b.stride % DECODE_CHUNK ? DECODE_CHUNK : 1,
        .warps = (uint32_t)warps,
        .warp_depth = (int32_t)(divide_up(k / DECODE_CHUNK, warps - has_ends) * DECODE_CHUNK),
        .shifts = shifts,
        .has_ends = has_ends,
    };
    return gemm_launch(call->queue, kernel,
                       (struct launch){.blocks = (uint64_t)blocks_for(call, launch.spacing),
                                       .threads = 32 * (int)warps,
                                       .arguments = &launch,
                                       .argument_bytes = sizeof launch});
}

const struct gemm_family decode_family = {
    .modules = FAMILY_GEMM_DECODE,
    .refusal = refusal,
    .cost = cost,
    .enqueue = enqueue,
};
