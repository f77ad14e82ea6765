/* The host's side of kernels/gemm/mma_nt/: linear layers by mma.sync, in halves and in 8 bits. */
#include <math.h>

#include "base/util.h"
#include "kernels/gemm/mma_nt/args.h"
#include "ops/gemm/transpose.h"

enum {
    LARGEST_TILE = 128,
    SECOND_KERNEL_NS = 1000, /* that split-K takes, beyond its usual terms */
};

static enum operands operands_of(const gemm_args *args)
{
    if (is_eight_bit(args->a.type) != is_eight_bit(args->b.type))
        return HALF_AND_BYTE;
    return !is_eight_bit(args->a.type) ? TWO_HALVES
           : args->a.type == PUMICE_I8 ? TWO_INT8
                                       : TWO_FP8;
}

static struct variant variant(const struct gemm_call *call, pumice_type type)
{
    const gemm_args *args = &call->work.first;
    struct variant module = {FAMILY_GEMM_MMA_NT, type, LAYOUT_ANY, call->kernel->tile_m,
                             call->kernel->tile_n};
    if (operands_of(args) == TWO_FP8) {
        module.type = PUMICE_E4M3;
    } else if (operands_of(args) == HALF_AND_BYTE) {
        module.type = is_half(args->a.type) ? args->a.type : args->b.type;
        module.b_type = PUMICE_I8;
    }
    return module;
}

/* Only the largest tile adds each element's products in the order of k. A batch-invariant call must
 * find its arithmetic in every layout, which groups of 8 bits would not. */
static const char *refusal(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    int tile_m = call->kernel->tile_m;
    if (operands_of(args) == TWO_HALVES && !(is_k_major(args->a) && is_k_major(args->b)))
        return "takes two halves only as NT";
    if (call->invariant && tile_m != LARGEST_TILE)
        return "is not batch-invariant";
    if (call->invariant && has_eight_bits(call) && (call->groups || call->work.indirect))
        return "is not batch-invariant for groups or lists of pointers of 8 bits";
    if (operands_of(args) == HALF_AND_BYTE && is_eight_bit(args->a.type) &&
        tile_m != call->kernel->tile_n)
        return "takes a half times 8 bits, but not the reverse";
    if (has_block_scales(args) && !MMA_NT_TAKES_BLOCK_SCALES(operands_of(args), tile_m))
        return "takes no scales that vary along k";
    if (operands_of(args) == HALF_AND_BYTE && !MMA_NT_HAS_TABLES(tile_m) &&
        args->b.type != PUMICE_I8 && args->b.type != PUMICE_E4M3)
        return "takes only i8 and e4m3 beside a half";
    return args->k > INT32_MAX - 4096 ? "needs k below 2^31" : transpose_refusal(call);
}

/* An H200's, for each kind of module. The blocks that share an SM each take `k_ns`, and pass the
 * other two together. */
/* clang-format off */
static const struct {
    int tile_m;
    struct tile_times times[OPERAND_KINDS];
} tiles[] = {
    /*     two halves           a half and a byte    two int8             two fp8 */
    {8,   {{0},                 {0.7,  2500, 0.1},   {0},                 {0}}},
    {16,  {{0.87, 1790, 0.26},  {0.64, 2240, 0.64},  {0.4,  1930, 0.53},  {1,    2490, 0.64}}},
    {32,  {{1.88, 2180, 0.51},  {1.98, 3070, 0.29},  {1.25, 2860, 0},     {0}}},
    {64,  {{4.3,  2400, 1.2},   {7.1,  4620, 0},     {0},                 {0}}},
    {128, {{7.6,  3010, 1.82},  {12.3, 4220, 0},     {4,    6310, 0.68},  {18,   4360, 0}}},
};
/* clang-format on */

static struct tile_times times_of(const struct gemm_call *call)
{
    int row = 0;
    while (tiles[row].tile_m != call->kernel->tile_m)
        row++;
    return tiles[row].times[operands_of(&call->work.first)];
}

/* With ends the host launches more blocks than there will be tiles, and the rest cost nothing. */
static double expected_tiles(struct cost_query query)
{
    const struct gemm_call *call = query.call;
    double most = (double)gemm_tiles(call), count = (double)query.shape->count;
    double rows = (double)query.shape->m / call->kernel->tile_m;
    double columns = (double)divide_up(query.shape->n, call->kernel->tile_n);
    return call->work.ends.axis == RAGGED_M ? MIN(most, count * MAX(rows + 0.5, 1) * columns)
                                            : most;
}

/* The busiest SM sets the time, unless the memory does. The CPU models tensor cores slowly. */
static double cost(struct cost_query query)
{
    const struct gemm_call *call = query.call;
    const struct chip *chip = call->queue->device->chip;
    struct tile_times times = times_of(call);
    double depth = is_grouped(call) ? call->products / MAX(call->outputs, 1)
                                    : (double)round_up(call->work.split_depth, 64);
    double each = ceil(expected_tiles(query) * call->work.splits / chip->compute_units);
    double waves =
        ceil(each / builtin_module(variant(call, call->work.first.a.type))->blocks_per_unit);
    double busy_ns = each * depth * times.k_ns + waves * (times.tile_ns + depth * times.wait_ns);
    double ns =
        query.rates->start_ns + overlapped(busy_ns, memory_ns(query, least_bytes(query)), 0);
    if (call->work.splits > 1)
        ns += usual_terms(query).split_k_ns + SECOND_KERNEL_NS;
    if (repack_is_expected(query) || transposed_bytes(call))
        ns += repack_ns(query);
    /* These times were taken with a foreign kernel between the calls, as Hopper's were. The other
     * kernels' were not, and look better by about a quarter. */
    if (!device_has(call->queue->device, FEATURE_WGMMA))
        ns *= 0.75;
    return (chip->emulated ? 100 : 1) * ns;
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *kernel)
{
    struct gemm_call after = *call;
    TRY(transpose_operands(&after));
    gemm_work work = after.work;
    TRY(repack(&after, &work));
    bool turing = !device_has(call->queue->device, FEATURE_MMA_80);
    return gemm_launch_tiles(
        call->queue, kernel, &work,
        MMA_NT_SHARED_BYTES(operands_of(&work.first), call->kernel->tile_m, turing));
}

/* In halves its sums are those of the kernel for every layout. */
const struct gemm_family mma_nt_family = {
    .modules = FAMILY_GEMM_MMA_NT,
    .resident = 2,
    .arithmetic = "mma",
    .refusal = refusal,
    .variant = variant,
    .cost = cost,
    .workspace_bytes = transpose_workspace_bytes,
    .load = transpose_load,
    .enqueue = enqueue,
};
