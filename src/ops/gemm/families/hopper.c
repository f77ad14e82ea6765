/* The host's side of kernels/gemm/hopper/: tensor maps, and the launch. */
#include "base/util.h"
#include "kernels/gemm/hopper/args.h"
#include "ops/gemm/families/hopper_tiling.h"
#include "ops/gemm/transpose.h"

enum { MAP_ALIGNMENT = 16 };

/* TMA takes signed 32-bit coordinates, and a cluster's tiles may hang over the edge. */
#define LONGEST_SIDE (INT32_MAX - 2048)
#define LONGEST_STRIDE (INT64_C(1) << 38)

static const char *ends_refusal(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    bool swapped = is_swapped(call->kernel);
    if (is_tall(call->kernel))
        return "takes no ends";
    if (call->work.ends.axis == RAGGED_M && swapped && loads_k_major(args, args->a))
        return NULL;
    if (call->work.ends.axis == RAGGED_K && !swapped && !loads_k_major(args, args->a) &&
        !loads_k_major(args, args->b))
        return NULL;
    return swapped ? "takes only ends that divide the rows of a K-major A"
                   : "takes only ends that divide k, of halves as TN";
}

static const char *scales_refusal(const struct gemm_call *call)
{
    if (!promotes(&call->work.first))
        return "takes scales by block only with fp8";
    if (SCALE_BLOCK % widest_of(call->kernel))
        return "has a tile that does not divide the scales' blocks";
    if (is_tall(call->kernel) && promotes_by_column(call))
        return "has too few registers for those scales";
    return NULL;
}

static const char *refusal(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    bool tall = is_tall(call->kernel);
    int width = widest_of(call->kernel);
    if (call->groups || call->work.indirect)
        return "takes no groups or lists of pointers";
    if (!args->k)
        return "needs something to multiply";
    if (MAX(MAX(args->m, args->n), args->k) > LONGEST_SIDE)
        return "needs m, n and k below 2^31";
    if (width < HOPPER_NARROWEST(promotes(args), tall))
        return "is only for fp8";
    if (width > HOPPER_WIDEST_OF(promotes(args) || widens(args), tall))
        return "has too few registers for those types";
    const char *why = call->work.ends.axis ? ends_refusal(call) : NULL;
    if (!why && has_block_scales(args))
        why = scales_refusal(call);
    return why ? why : transpose_refusal(call);
}

static const char *tf32_refusal(const struct gemm_call *call)
{
    return call->tf32 ? refusal(call) : "takes only f32 with PUMICE_ALLOW_TF32";
}

/* The modules for f32 are the TF32 family's alone. */
static struct variant variant(const struct gemm_call *call, pumice_type type)
{
    const struct gemm_kernel *kernel = call->kernel;
    const gemm_args *args = &call->work.first;
    bool a = loads_k_major(args, args->a), b = loads_k_major(args, args->b);
    bool takes = (type == PUMICE_F32) == (kernel->family == &hopper_tf32_family);
    struct variant module = {call->work.ends.axis ? FAMILY_GEMM_HOPPER_ENDS
                             : is_tall(kernel)    ? FAMILY_GEMM_HOPPER_TALL
                                                  : FAMILY_GEMM_HOPPER,
                             takes ? type : PUMICE_DEFAULT_TYPE,
                             is_swapped(kernel) ? LAYOUT_OF(b, a) : LAYOUT_OF(a, b),
                             .b_type = other_b_type(call, type)};
    if (module.b_type && is_swapped(kernel))
        module.type = module.b_type, module.b_type = type;
    return module;
}

static enum cluster_use use_of_clusters(const struct gemm_call *call)
{
    struct hopper_tiling tiling = hopper_tiling_of(call);
    if (tiling.cluster_split_k)
        return CLUSTER_SPLIT_K;
    return tiling.cluster_m * tiling.cluster_n > 1 ? CLUSTER_MULTICAST : NO_CLUSTER;
}

/* Makes A B into B'A'. C and its strides stay as they are. */
static void swap_operands(gemm_work *work)
{
    gemm_work given = *work;
    work->first.m = given.first.n, work->first.n = given.first.m;
    work->first.a = given.first.b, work->first.b = given.first.a;
    work->a_step = given.b_step, work->b_step = given.a_step;
    work->first.bias_by_row = !given.first.bias_by_row;
    if (given.ends.axis)
        work->ends.axis = RAGGED_N;
}

/* The items of a batch are the layers, unless they all use the same matrix. */
static struct tensor_layout layers_of(const struct gemm_call *call, struct tensor_layout layout,
                                      int64_t step)
{
    layout.batch = step ? stored_items(&call->work) : 1;
    layout.batch_stride = step ? step : layout.stride;
    return layout;
}

/* Where ends divide k, a stage must get zeros for the rows past its item's end, and TMA gives zeros
 * only outside a matrix. So layer k is a window of a box's rows, from the kth on. A box that starts
 * at row r - 64 of it has zeros, and then the window's first r rows. */
static struct tensor_layout windows_of(struct tensor_layout layout)
{
    layout.batch = layout.rows;
    layout.batch_stride = layout.stride;
    layout.rows = HOPPER_BOX;
    return layout;
}

static pumice_status make_map(const struct gemm_call *call, struct tensor_layout layout,
                              struct tensor_map *map)
{
    pumice_device *device = call->queue->device;
    return device->ops->tensor_map(device->chip, &layout, map);
}

/* `lines` are those of a tile that lie in the matrix. A stage's other lines are left as they are,
 * since their results are never stored. `apart` is the distance between the ranks that share. */
static struct hopper_loads plan_loads(struct gemm_operand operand, int64_t lines, int sharers,
                                      int apart)
{
    struct hopper_loads loads = {(uint32_t)divide_up(lines, HOPPER_BOX), HOPPER_BOX,
                                 (uint32_t)sharers};
    if (is_k_major(operand)) {
        loads.boxes = loads.sharers;
        loads.box_lines = (uint32_t)round_up(divide_up(lines, sharers), 8);
    }
    for (int i = 0; i < sharers; i++)
        loads.mask |= 1U << i * apart;
    return loads;
}

static struct tensor_layout layout_of(const struct gemm_call *call, struct gemm_operand operand,
                                      int64_t lines, int64_t step, struct hopper_loads loads)
{
    int64_t k = call->work.first.k;
    struct tensor_layout layout = {operand.data,
                                   pumice_type_bytes(operand.type),
                                   is_k_major(operand) ? lines : k,
                                   is_k_major(operand) ? k : lines,
                                   operand.stride,
                                   (int)loads.box_lines,
                                   HOPPER_SWIZZLE_BYTES / pumice_type_bytes(operand.type),
                                   .rounds_to_tf32 = operand.type == PUMICE_F32};
    return call->work.ends.axis == RAGGED_K ? windows_of(layout) : layers_of(call, layout, step);
}

/* Whether the cache should give an operand up first. So it should if that is most of the bytes, as
 * a layer's weights are for a few tokens, and would push out even the kernels' own arguments. But
 * where rows start within cache lines, the next stage needs each line again. */
static bool only_streams(const gemm_work *work, struct gemm_operand operand, int64_t lines,
                         int64_t other_lines)
{
    double k = (double)work->first.k, other_values = (double)other_lines * (k + (double)lines);
    return work->partials ||
           (!work->ends.axis && (double)lines * k > 4 * other_values &&
            operand.stride * pumice_type_bytes(operand.type) % HOPPER_SWIZZLE_BYTES == 0);
}

static pumice_status map_operands(const struct gemm_call *call, struct hopper_tiling tiling,
                                  hopper_args *launch)
{
    const gemm_work *work = &launch->work;
    const gemm_args *args = &work->first;
    struct hopper_loads a =
        plan_loads(args->a, MIN(tiling.tile_m, args->m), tiling.cluster_n, tiling.cluster_m);
    struct hopper_loads b = plan_loads(args->b, MIN(tiling.tile_n, args->n), tiling.cluster_m, 1);
    a.batched = work->a_step != 0, b.batched = work->b_step != 0;
    a.evicts_first = only_streams(work, args->a, args->m, args->n);
    b.evicts_first = only_streams(work, args->b, args->n, args->m);
    launch->a_loads = a, launch->b_loads = b;
    launch->stage_bytes =
        HOPPER_SWIZZLE_BYTES *
        (launch->tile_m + MAX(launch->tile_n, b.boxes * b.box_lines) * (widens(args) ? 2 : 1));
    TRY(make_map(call, layout_of(call, args->a, args->m, work->a_step, a), &launch->a_map));
    return make_map(call, layout_of(call, args->b, args->n, work->b_step, b), &launch->b_map);
}

/* A tile's last box must stop at the tile's edge, and TMA stops only at a matrix's. So along that
 * side C is described as overlapping windows of 64, one for each place where a box may end. A box
 * of w starts w before the end of its window. No address before C is ever used. */
static struct tensor_layout windows_of_c(const gemm_args *args, bool swapped, int rows)
{
    enum { BYTES = 2, UNIT = MAP_ALIGNMENT / BYTES };
    const void *first = (const void *)((uintptr_t)args->c -
                                       (uintptr_t)(swapped ? args->ldc : 1) * HOPPER_BOX * BYTES);
    if (swapped)
        return (struct tensor_layout){first,
                                      BYTES,
                                      HOPPER_BOX,
                                      args->m,
                                      args->ldc,
                                      HOPPER_BOX,
                                      rows,
                                      .windows = args->n + 1,
                                      .window_stride = args->ldc};
    return (struct tensor_layout){first,
                                  BYTES,
                                  args->m,
                                  HOPPER_BOX,
                                  args->ldc,
                                  rows,
                                  HOPPER_BOX,
                                  .windows = args->n / UNIT + 1,
                                  .window_stride = UNIT};
}

static pumice_status map_output(const struct gemm_call *call, hopper_args *launch)
{
    const gemm_work *work = &launch->work;
    const gemm_args *args = &work->first;
    int bytes = pumice_type_bytes(args->c_type);
    bool simple = is_half(args->c_type) && args->beta == 0 && args->activation != GELU &&
                  !has_device_scalars(work) && !work->partials;
    bool bias_in_pairs =
        !args->bias || args->bias_by_row ||
        (!work->ends.axis && is_aligned(args->bias, 4) && (args->n | work->bias_step) % 2 == 0);
    launch->c_aligned =
        is_aligned(args->c, MAP_ALIGNMENT) &&
        (call->work.first.n | args->ldc | work->c_step) % (MAP_ALIGNMENT / bytes) == 0 &&
        MAX(args->ldc, work->c_step) < LONGEST_STRIDE &&
        (uintptr_t)args->c / HOPPER_SWIZZLE_BYTES > (uintptr_t)args->ldc; /* room for the windows */
    launch->stores_halves = simple && bias_in_pairs && (launch->c_aligned || !launch->swapped);
    launch->has_terms = args->alpha != 1 || args->bias || args->activation;
    bool by_tma = launch->stores_halves && launch->c_aligned;
    /* Cluster split-K leaves each warp's rows with a different block. */
    int team = by_tma && !launch->cluster_split_k ? HOPPER_GROUP_WARPS : 1;
    launch->team = (uint32_t)team;
    if (!by_tma)
        return PUMICE_OK;
    struct tensor_layout windows = windows_of_c(args, launch->swapped, team * HOPPER_WARP_ROWS);
    return make_map(call, layers_of(call, windows, work->c_step), &launch->c_map);
}

static void plan_order(struct hopper_tiling tiling, hopper_args *launch)
{
    const gemm_work *work = &launch->work;
    launch->jobs = work->tiles * (work->partials ? work->splits : 1);
    launch->across_first = tiling.across_first;
    uint32_t rows = tiling.across_first ? work->tile_columns : work->tile_rows;
    uint32_t columns = tiling.across_first ? work->tile_rows : work->tile_columns;
    if (!work->partials && launch->jobs <= tiling.resident)
        launch->short_order =
            (struct hopper_short_order){divisor_of((int64_t)rows * columns), divisor_of(rows)};
    launch->order = (struct hopper_order){wide_divisor_of(work->tiles),
                                          wide_divisor_of(rows * columns), bands_of(rows, columns)};
}

/* A block with only one tile loads nothing while it stores, so its stages may cover the staging.
 * Where it has more, a long lead would hold up the loads of the next. */
static void plan_stages(struct hopper_tiling tiling, hopper_args *launch)
{
    bool one_tile = launch->jobs <= tiling.resident && !launch->work.ends.axis;
    uint32_t beside_staging = HOPPER_BUFFER_BYTES - launch->consumer_warps * HOPPER_STAGING_BYTES;
    int64_t room = MIN((one_tile ? HOPPER_BUFFER_BYTES : beside_staging) / launch->stage_bytes,
                       HOPPER_MOST_STAGES);
    int64_t steps =
        divide_up((int64_t)launch->split_depth * pumice_type_bytes(launch->work.first.a.type),
                  HOPPER_SWIZZLE_BYTES);
    launch->stages = (uint32_t)(one_tile ? MIN(room, steps) : room);
    if (launch->consumer_warps == HOPPER_GROUP_WARPS || tiling.cluster_split_k)
        return;
    launch->stores_from_stages = launch->stages * launch->stage_bytes > beside_staging;
    launch->lead = (int32_t)MIN(one_tile ? 4 : 3, room - 1);
}

static pumice_status launch_tiles(const struct gemm_call *call, struct hopper_tiling tiling,
                                  const pumice_kernel *kernel)
{
    enum { WARPGROUP_THREADS = 128 };
    hopper_args launch = {.work = call->work,
                          .errors = call->queue->errors->sink,
                          .k = (int32_t)call->work.first.k,
                          .split_depth = (int32_t)call->work.split_depth,
                          .splits = divisor_of(call->work.splits),
                          .tile_m = (uint32_t)tiling.tile_m,
                          .tile_n = (uint32_t)tiling.tile_n,
                          .consumer_warps =
                              (uint32_t)MIN(tiling.tile_m, HOPPER_UPPER_ROWS) / HOPPER_WARP_ROWS,
                          .cluster_m_bits = (uint32_t)__builtin_ctz((unsigned)tiling.cluster_m),
                          .multicast = (uint32_t)(tiling.cluster_m * tiling.cluster_n),
                          .swapped = tiling.swapped,
                          .cluster_split_k = tiling.cluster_split_k};
    gemm_work *work = &launch.work;
    TRY(repack(call, work));
    if (tiling.swapped)
        swap_operands(work);
    TRY(map_operands(call, tiling, &launch));
    TRY(map_output(call, &launch));

    work->tile_rows = (uint32_t)tiling.rows;
    work->tile_columns = (uint32_t)tiling.columns;
    work->tiles = (uint32_t)MIN(work->count * tiling.rows * tiling.columns, INT32_MAX);
    plan_order(tiling, &launch);
    plan_stages(tiling, &launch);
    launch.pace = launch.stores_halves && launch.c_aligned ? backlog_pace(call, tiling) : 0;
    uint32_t cluster = tiling.cluster_split_k ? work->splits : launch.multicast;
    /* The waves are made even, unless only the device knows how many jobs there are. */
    int64_t clusters = work->ends.axis == RAGGED_N
                           ? MIN(launch.jobs, tiling.resident)
                           : divide_up(launch.jobs, divide_up(launch.jobs, tiling.resident));
    launch.clusters = (uint32_t)clusters, launch.cluster_blocks = divisor_of(cluster);
    return gemm_launch(
        call->queue, kernel,
        (struct launch){.blocks = (uint64_t)clusters * cluster,
                        .threads = WARPGROUP_THREADS + 32 * (int)launch.consumer_warps,
                        .arguments = &launch,
                        .argument_bytes = sizeof launch,
                        .shared_bytes = HOPPER_SHARED_BYTES,
                        .cluster = cluster > 1 ? (int)cluster : 0});
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *kernel)
{
    struct gemm_call after = *call;
    TRY(transpose_operands(&after));
    return launch_tiles(&after, hopper_tiling_of(call), kernel); /* as the workspace was planned */
}

#define FAMILY(...)                                \
    {.resident = 1,                                \
     .needs_alignment = true,                      \
     .reads_ends = true,                           \
     .cost = hopper_cost,                          \
     .variant = variant,                           \
     .cluster_use = use_of_clusters,               \
     .workspace_bytes = transpose_workspace_bytes, \
     .load = transpose_load,                       \
     .enqueue = enqueue,                           \
     __VA_ARGS__}

const struct gemm_family hopper_family = FAMILY(.arithmetic = "wgmma", .refusal = refusal);
const struct gemm_family hopper_swapped_family = FAMILY(.arithmetic = "wgmma", .refusal = refusal);
const struct gemm_family hopper_tf32_family = FAMILY(.refusal = tf32_refusal);
