/* The host's side of kernels/gemm/hopper/: clusters, costs and tensor maps. */
#include "base/util.h"
#include "kernels/gemm/hopper/args.h"
#include "ops/gemm/gemm.h"

enum { MAP_ALIGNMENT = 16 };

/* TMA takes signed 32-bit coordinates, and a tile may hang over the edge. */
#define LONGEST_SIDE (INT32_MAX - 1024)
#define LONGEST_STRIDE (INT64_C(1) << 38)

static const char *refusal(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    if (call->groups || call->work.indirect)
        return "takes no groups or lists of pointers";
    if (!args->k)
        return "needs something to multiply";
    if (MAX(MAX(args->m, args->n), args->k) > LONGEST_SIDE)
        return "needs m, n and k below 2^31";
    return NULL;
}

/* A cluster lies in one group of SMs. The groups are of uneven sizes, so clusters of
 * more than two cannot fill the chip, and would take a second wave. */
static bool splits_in_cluster(const struct gemm_call *call)
{
    uint32_t splits = call->work.splits;
    int percent = splits == 2 ? 100 : splits <= 4 || splits == 8 ? 85 : 77;
    return splits > 1 && splits <= HOPPER_LARGEST_CLUSTER &&
           100 * gemm_tiles(call) * splits <=
               (int64_t)percent * call->queue->device->chip->compute_units;
}

/* Multicast halves the traffic for B. It is used unless an odd row of tiles would cost a wave, or
 * the product is too short to repay the clusters' start. */
static enum cluster_use choose_clusters(const struct gemm_call *call)
{
    enum { SHORTEST = 1024 };
    if (splits_in_cluster(call))
        return CLUSTER_SPLIT_K;
    const gemm_work *work = &call->work;
    int units = call->queue->device->chip->compute_units;
    int64_t rows = divide_up(work->first.m, call->kernel->tile_m);
    int64_t across = work->count * divide_up(work->first.n, call->kernel->tile_n) * work->splits;
    int64_t alone = divide_up(rows * across, units);
    int64_t paired = divide_up(divide_up(rows, 2) * across, MAX(units / 2, 1));
    bool repays = rows > 1 && paired <= alone && alone * work->split_depth > SHORTEST;
    return repays ? CLUSTER_MULTICAST : NO_CLUSTER;
}

/* TMA loads whole boxes, but for the rows of a K-major A. */
static double cost(struct cost_query query)
{
    const struct gemm_call *call = query.call;
    enum cluster_use use = choose_clusters(call);
    struct cost_terms terms = usual_terms(query);
    terms.repacks = repack_is_expected(query);
    if (query.shape->transpose_a)
        terms.loaded_rows = call->kernel->tile_m;
    terms.loaded_columns =
        (double)round_up(call->kernel->tile_n, HOPPER_BOX) / (use == CLUSTER_MULTICAST ? 2 : 1);
    if (use == CLUSTER_SPLIT_K)
        terms.split_k_ns = query.rates->cluster_split_ns * call->work.splits +
                           query.rates->cluster_value_ns * terms.stored_values;
    return total_cost(query, terms);
}

/* The items of a batch are the layers, unless they all use the same matrix. */
static pumice_status make_map(const struct gemm_call *call, struct tensor_layout layout,
                              int64_t step, struct tensor_map *map)
{
    pumice_device *device = call->queue->device;
    layout.box_columns = HOPPER_BOX;
    layout.batch = step ? call->work.count : 1;
    layout.batch_stride = step ? step : layout.stride;
    return device->ops->tensor_map(device->chip, &layout, map);
}

static struct tensor_layout layout_of(struct gemm_operand operand, int64_t lines, int64_t k)
{
    return (struct tensor_layout){operand.data,
                                  pumice_type_bytes(operand.type),
                                  is_k_major(operand) ? lines : k,
                                  is_k_major(operand) ? k : lines,
                                  operand.stride,
                                  HOPPER_BOX};
}

/* Rows of a stage below A's last are left as they are, since their results are never stored. */
static pumice_status map_operands(const struct gemm_call *call, hopper_args *launch)
{
    const gemm_work *work = &launch->work;
    const gemm_args *args = &work->first;
    struct tensor_layout a = layout_of(args->a, args->m, args->k);
    if (is_k_major(args->a))
        a.box_rows = (int)MIN(round_up(args->m, 8), HOPPER_BOX);
    launch->loaded_bytes = (uint32_t)HOPPER_STAGE_BYTES(
        a.element_bytes, call->kernel->tile_m / HOPPER_BOX * a.box_rows, call->kernel->tile_n);
    TRY(make_map(call, a, work->a_step, &launch->a_map));
    return make_map(call, layout_of(args->b, args->n, args->k), work->b_step, &launch->b_map);
}

static pumice_status map_output(const struct gemm_call *call, hopper_args *launch)
{
    const gemm_work *work = &launch->work;
    const gemm_args *args = &work->first;
    int bytes = pumice_type_bytes(args->c_type);
    bool simple = args->c_type == args->a.type && args->beta == 0 && args->activation != GELU &&
                  !has_device_scalars(work) && !work->partials;
    bool aligned = is_aligned(args->c, MAP_ALIGNMENT) &&
                   (args->n | args->ldc | work->c_step) % (MAP_ALIGNMENT / bytes) == 0 &&
                   MAX(args->ldc, work->c_step) < LONGEST_STRIDE;
    bool bias_in_pairs = !args->bias || args->bias_by_row ||
                         (is_aligned(args->bias, 4) && (args->n | work->bias_step) % 2 == 0);
    launch->stores_halves = simple && bias_in_pairs;
    launch->c_mapped = launch->stores_halves && aligned;
    struct tensor_layout c = {args->c, bytes, args->m, args->n, args->ldc, HOPPER_WARP_ROWS};
    return launch->c_mapped ? make_map(call, c, work->c_step, &launch->c_map) : PUMICE_OK;
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *kernel)
{
    enum cluster_use use = choose_clusters(call);
    hopper_args launch = {.work = call->work,
                          .multicast = use == CLUSTER_MULTICAST ? 2 : 1,
                          .cluster_split_k = use == CLUSTER_SPLIT_K};
    gemm_work *work = &launch.work;
    TRY(repack(call, work));
    TRY(map_operands(call, &launch));
    TRY(map_output(call, &launch));

    int units = call->queue->device->chip->compute_units;
    work->tile_rows = (uint32_t)divide_up(work->tile_rows, launch.multicast);
    work->tiles = (uint32_t)work->count * work->tile_rows * work->tile_columns;
    uint32_t cluster = launch.cluster_split_k ? work->splits : launch.multicast;
    uint32_t clusters = launch.cluster_split_k
                            ? work->tiles
                            : MIN(work->tiles * work->splits, MAX((uint32_t)units / cluster, 1));
    return gemm_launch(call->queue, kernel,
                       (struct launch){.blocks = (uint64_t)clusters * cluster,
                                       .arguments = &launch,
                                       .argument_bytes = sizeof launch,
                                       .shared_bytes = HOPPER_SHARED_BYTES,
                                       .cluster = (int)cluster});
}

const struct gemm_family hopper_family = {
    .modules = FAMILY_GEMM_HOPPER,
    .by_layout = true,
    .resident = 1,
    .arithmetic = "wgmma",
    .refusal = refusal,
    .cost = cost,
    .cluster_use = choose_clusters,
    .workspace_bytes = repack_bytes,
    .load = repack_load,
    .enqueue = enqueue,
};
