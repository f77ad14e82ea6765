/* The host's side of kernels/gemm/hopper/: tensor maps, and the launch. */
#include "base/util.h"
#include "kernels/gemm/hopper/args.h"
#include "ops/gemm/families/hopper_tiling.h"
#include "ops/gemm/transpose.h"

enum { MAP_ALIGNMENT = 16 };

/* TMA takes signed 32-bit coordinates, and a cluster's tiles may hang over the edge. */
#define LONGEST_SIDE (INT32_MAX - 2048)
#define LONGEST_STRIDE (INT64_C(1) << 38)

static const char *refusal(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    if (has_eight_bits(call))
        return "takes no operands of 8 bits";
    if (is_grouped(call) || call->work.indirect)
        return "takes no groups or lists of pointers";
    if (!args->k)
        return "needs something to multiply";
    if (MAX(MAX(args->m, args->n), args->k) > LONGEST_SIDE)
        return "needs m, n and k below 2^31";
    return NULL;
}

static const char *tf32_refusal(const struct gemm_call *call)
{
    if (!call->tf32)
        return "takes only f32 with PUMICE_ALLOW_TF32";
    return refusal(call) ? refusal(call) : transpose_refusal(call);
}

/* The modules for f32 are the TF32 family's alone. */
static struct variant variant(const struct gemm_call *call, pumice_type type)
{
    const struct gemm_kernel *kernel = call->kernel;
    bool a = loads_k_major(call->work.first.a), b = loads_k_major(call->work.first.b);
    bool swapped = is_swapped(kernel),
         tall = (swapped ? kernel->tile_n : kernel->tile_m) > HOPPER_UPPER_ROWS;
    bool takes = is_half(type) != (kernel->family == &hopper_tf32_family);
    return VARIANT(tall ? FAMILY_GEMM_HOPPER_TALL : FAMILY_GEMM_HOPPER,
                   takes ? type : PUMICE_DEFAULT_TYPE, swapped ? LAYOUT_OF(b, a) : LAYOUT_OF(a, b));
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
}

/* The items of a batch are the layers, unless they all use the same matrix. */
static pumice_status make_map(const struct gemm_call *call, struct tensor_layout layout,
                              int64_t step, struct tensor_map *map)
{
    pumice_device *device = call->queue->device;
    layout.box_columns = HOPPER_SWIZZLE_BYTES / layout.element_bytes;
    layout.batch = step ? call->work.count : 1;
    layout.batch_stride = step ? step : layout.stride;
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

static struct tensor_layout layout_of(struct gemm_operand operand, int64_t lines, int64_t k,
                                      struct hopper_loads loads)
{
    return (struct tensor_layout){operand.data,
                                  pumice_type_bytes(operand.type),
                                  is_k_major(operand) ? lines : k,
                                  is_k_major(operand) ? k : lines,
                                  operand.stride,
                                  (int)loads.box_lines,
                                  .rounds_to_tf32 = operand.type == PUMICE_F32};
}

static pumice_status map_operands(const struct gemm_call *call, struct hopper_tiling tiling,
                                  hopper_args *launch)
{
    const gemm_work *work = &launch->work;
    const gemm_args *args = &work->first;
    struct hopper_loads a =
        plan_loads(args->a, MIN(tiling.tile_m, args->m), tiling.cluster_n, tiling.cluster_m);
    struct hopper_loads b = plan_loads(args->b, MIN(tiling.tile_n, args->n), tiling.cluster_m, 1);
    launch->a_loads = a, launch->b_loads = b;
    launch->stage_bytes =
        HOPPER_SWIZZLE_BYTES * (launch->tile_m + MAX(launch->tile_n, b.boxes * b.box_lines));
    launch->stages = MIN(HOPPER_PIPELINE_BYTES / launch->stage_bytes, (uint32_t)HOPPER_MOST_STAGES);
    TRY(make_map(call, layout_of(args->a, args->m, args->k, a), work->a_step, &launch->a_map));
    return make_map(call, layout_of(args->b, args->n, args->k, b), work->b_step, &launch->b_map);
}

static pumice_status map_output(const struct gemm_call *call, hopper_args *launch)
{
    const gemm_work *work = &launch->work;
    const gemm_args *args = &work->first;
    int bytes = pumice_type_bytes(args->c_type);
    bool simple = is_half(args->c_type) && args->beta == 0 && args->activation != GELU &&
                  !has_device_scalars(work) && !work->partials;
    bool bias_in_pairs = !args->bias || args->bias_by_row ||
                         (is_aligned(args->bias, 4) && (args->n | work->bias_step) % 2 == 0);
    launch->c_aligned =
        is_aligned(args->c, MAP_ALIGNMENT) &&
        (call->work.first.n | args->ldc | work->c_step) % (MAP_ALIGNMENT / bytes) == 0 &&
        MAX(args->ldc, work->c_step) < LONGEST_STRIDE;
    launch->stores_halves = simple && bias_in_pairs && (launch->c_aligned || !launch->swapped);
    if (!launch->stores_halves || !launch->c_aligned || launch->swapped)
        return PUMICE_OK;
    struct tensor_layout c = {args->c, bytes, args->m, args->n, args->ldc, HOPPER_WARP_ROWS};
    return make_map(call, c, work->c_step, &launch->c_map);
}

static pumice_status launch_tiles(const struct gemm_call *call, struct hopper_tiling tiling,
                                  const pumice_kernel *kernel)
{
    enum { WARPGROUP_THREADS = 128 };
    hopper_args launch = {.work = call->work,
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
    work->tiles = (uint32_t)(work->count * tiling.rows * tiling.columns);
    uint32_t cluster = tiling.cluster_split_k ? work->splits : launch.multicast;
    uint32_t clusters = tiling.cluster_split_k
                            ? work->tiles
                            : MIN(work->tiles * work->splits, (uint32_t)tiling.resident);
    return gemm_launch(
        call->queue, kernel,
        (struct launch){.blocks = (uint64_t)clusters * cluster,
                        .threads = WARPGROUP_THREADS + 32 * (int)launch.consumer_warps,
                        .arguments = &launch,
                        .argument_bytes = sizeof launch,
                        .shared_bytes = HOPPER_SHARED_BYTES,
                        .cluster = (int)cluster});
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *kernel)
{
    return launch_tiles(call, hopper_tiling_of(call), kernel);
}

/* ---- TF32, whose operands are first made K-major ---- */

static pumice_status tf32_enqueue(const struct gemm_call *call, const pumice_kernel *kernel)
{
    struct gemm_call after = *call;
    TRY(transpose_operands(&after));
    return launch_tiles(&after, hopper_tiling_of(call), kernel); /* as the workspace was planned */
}

#define SHARED_MEMBERS                                                               \
    .resident = 1, .needs_alignment = true, .cost = hopper_cost, .variant = variant, \
    .cluster_use = use_of_clusters
#define HALVES_FAMILY                                      \
    {SHARED_MEMBERS,      .arithmetic = "wgmma",           \
     .refusal = refusal,  .workspace_bytes = repack_bytes, \
     .load = repack_load, .enqueue = enqueue}

const struct gemm_family hopper_family = HALVES_FAMILY, hopper_swapped_family = HALVES_FAMILY;
const struct gemm_family hopper_tf32_family = {SHARED_MEMBERS, .refusal = tf32_refusal,
                                               .workspace_bytes = transpose_workspace_bytes,
                                               .load = transpose_load, .enqueue = tf32_enqueue};
