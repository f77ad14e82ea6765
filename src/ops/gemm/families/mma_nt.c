/* The host's side of kernels/gemm/mma_nt/: linear layers by mma.sync, in halves and in 8 bits. */
#include <math.h>

#include "base/util.h"
#include "kernels/gemm/mma_nt/args.h"
#include "ops/gemm/transpose.h"

enum {
    LARGEST_TILE = 128,
    MOST_SCATTERED = 1 << 17, /* results, whose stores then take as long as a second kernel */
    SECOND_KERNEL_NS = 1000,  /* that split-K takes, beyond its usual terms */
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
    {64,  {{4.8,  2400, 1.2},   {7.1,  4620, 0},     {0},                 {0}}},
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

/* ---- Weights that are read with skews ---- */

static int64_t skewed_columns(const struct gemm_call *call)
{
    return round_up(call->work.first.n, (int64_t)SKEWS * call->kernel->tile_n);
}

/* Whether the sums of such a call go through the workspace. */
static bool unskews(const struct gemm_call *call)
{
    return call->work.splits > 1 || call->outputs > MOST_SCATTERED;
}

static int64_t skewed_sum_bytes(const struct gemm_call *call)
{
    if (!repack_skews(call) || !unskews(call))
        return 0;
    return call->work.splits * call->work.first.m * skewed_columns(call) * (int64_t)sizeof(float);
}

static pumice_status find_unskew(const struct gemm_call *call, const pumice_kernel **kernel)
{
    return builtin_kernel(call->queue->device, VARIANT(FAMILY_GEMM_UNSKEW, PUMICE_I8), "unskew",
                          kernel);
}

/* The sums lie after the copies of A. */
static void plan_skews(const struct gemm_call *call, mma_nt_args *launch)
{
    gemm_work *work = &launch->work;
    launch->token_copy_step = work->first.m * work->first.a.stride;
    work->tile_columns = (uint32_t)(skewed_columns(call) / call->kernel->tile_n);
    work->tiles = work->tile_rows * work->tile_columns;
    if (unskews(call)) {
        work->partials = call->workspace + repack_bytes(call);
        work->partial_stride = skewed_columns(call);
    }
}

static pumice_status unskew(const struct gemm_call *call, const gemm_work *work)
{
    const pumice_kernel *kernel;
    TRY(find_unskew(call, &kernel));
    int64_t row_quads = divide_up(work->first.n, 4);
    unskew_args args = {*work, wide_divisor_of((uint32_t)row_quads),
                        (uint32_t)call->kernel->tile_n};
    return gemm_launch(
        call->queue, kernel,
        (struct launch){.blocks = (uint64_t)divide_up(work->first.m * row_quads, kernel->threads),
                        .arguments = &args,
                        .argument_bytes = sizeof args});
}

/* ---- Any call ---- */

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

/* The busiest SM sets the time, unless the memory does. */
static double product_ns(struct cost_query query, struct tile_times times, double tile_count,
                         double bytes)
{
    const struct gemm_call *call = query.call;
    double depth = is_grouped(call) ? call->products / MAX(call->outputs, 1)
                                    : (double)round_up(call->work.split_depth, 64);
    double each = ceil(tile_count * call->work.splits / call->queue->device->chip->compute_units);
    double waves =
        ceil(each / builtin_module(variant(call, call->work.first.a.type))->blocks_per_unit);
    double busy_ns = each * depth * times.k_ns + waves * (times.tile_ns + depth * times.wait_ns);
    return query.rates->start_ns + overlapped(busy_ns, memory_ns(query, bytes), 0);
}

static double usual_ns(struct cost_query query)
{
    const struct gemm_call *call = query.call;
    double ns = product_ns(query, times_of(call), expected_tiles(query), least_bytes(query));
    if (call->work.splits > 1)
        ns += usual_terms(query).split_k_ns + SECOND_KERNEL_NS;
    return ns + (repack_is_expected(query) || transposed_bytes(call) ? repack_ns(query) : 0);
}

/* Every slice of the weights straddles cache lines. The copies of A and the sums are each written
 * and read back, and a scattered store costs as much as the bytes of a few sectors. */
static double skewed_ns(struct cost_query query)
{
    enum { SCATTERED_BYTES = 140 };
    const struct gemm_call *call = query.call;
    const gemm_args *args = &call->work.first;
    struct tile_times times = times_of(call);
    times.wait_ns *= 1.9;
    int64_t tile_count =
        divide_up(args->m, call->kernel->tile_m) * skewed_columns(call) / call->kernel->tile_n;
    double copies = 2.0 * SKEWS * (double)args->m * (double)args->k;
    double sums = (double)sizeof(float) * call->work.splits * call->outputs;
    return product_ns(query, times, (double)tile_count, 1.25 * least_bytes(query)) +
           query.rates->repack_ns + (unskews(call) ? query.rates->sum_ns : 0) +
           memory_ns(query,
                     3 * copies + (unskews(call) ? 3.5 * sums : SCATTERED_BYTES * call->outputs));
}

static double cost(struct cost_query query)
{
    const struct gemm_call *call = query.call;
    bool skews = repack_is_expected(query) && repack_may_skew(call) && query.shape->k % SKEWS != 0;
    double ns = skews ? skewed_ns(query) : usual_ns(query);
    /* These times were taken with a foreign kernel between the calls, as Hopper's were. The other
     * kernels' were not, and look better by about a quarter. */
    if (!device_has(call->queue->device, FEATURE_WGMMA))
        ns *= 0.75;
    return tensor_core_ns(query, ns);
}

static int64_t workspace_bytes(const struct gemm_call *call)
{
    return transpose_workspace_bytes(call) + skewed_sum_bytes(call);
}

static pumice_status load(const struct gemm_call *call)
{
    const pumice_kernel *kernel;
    if (skewed_sum_bytes(call))
        TRY(find_unskew(call, &kernel));
    return transpose_load(call);
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *kernel)
{
    struct gemm_call after = *call;
    TRY(transpose_operands(&after));
    mma_nt_args launch = {after.work};
    gemm_work *work = &launch.work;
    TRY(repack(&after, work));
    if (repack_skews(call))
        plan_skews(call, &launch);
    launch.tiling = tiling_of(work);
    bool turing = !device_has(call->queue->device, FEATURE_MMA_80);
    TRY(gemm_launch(call->queue, kernel,
                    (struct launch){.blocks = (uint64_t)work->tiles * work->splits,
                                    .arguments = &launch,
                                    .argument_bytes = sizeof launch,
                                    .shared_bytes = MMA_NT_SHARED_BYTES(
                                        operands_of(&work->first), call->kernel->tile_m, turing)}));
    return skewed_sum_bytes(call) ? unskew(call, work) : PUMICE_OK;
}

/* In halves its sums are those of the kernel for every layout. */
const struct gemm_family mma_nt_family = {
    .modules = FAMILY_GEMM_MMA_NT,
    .resident = 2,
    .reads_skewed = true,
    .arithmetic = "mma",
    .refusal = refusal,
    .variant = variant,
    .cost = cost,
    .workspace_bytes = workspace_bytes,
    .load = load,
    .enqueue = enqueue,
};
