/* The host's side of kernels/gemm/hopper.c: tensor maps and clusters. */
#include "base/number.h"
#include "base/util.h"
#include "ops/gemm/gemm.h"
#include "runtime/builtin.h"

enum { MAP_ALIGNMENT = 16, MAP_UNIT = 8 /* halves */ };

/* Tensor copies take signed 32-bit coordinates, and a tile may hang over the edge. */
#define LONGEST_SIDE (INT32_MAX - 1024)
#define LONGEST_STRIDE (INT64_C(1) << 38)

static const char *refusal(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    if (!is_half(args->type))
        return "takes only f16 and bf16";
    if (call->groups || call->work.indirect)
        return "takes no groups or lists of pointers";
    if (!args->k)
        return "needs something to multiply";
    if (MAX(MAX(args->m, args->n), args->k) > LONGEST_SIDE)
        return "needs m, n and k below 2^31";
    return NULL;
}

/* A cluster lies in one group of multiprocessors. The groups are of uneven sizes, so clusters of
 * more than two cannot fill the chip, and would take a second round. */
static bool gathers(const struct gemm_call *call)
{
    uint32_t splits = call->work.splits;
    int percent = splits == 2 ? 100 : splits <= 4 || splits == 8 ? 85 : 77;
    return splits > 1 && splits <= HOPPER_LARGEST_CLUSTER &&
           100 * gemm_tiles(call) * splits <=
               (int64_t)percent * call->queue->device->chip->compute_units;
}

static pumice_status find_kernel(const struct gemm_call *call, const pumice_kernel **kernel)
{
    const gemm_args *args = &call->work.first;
    struct variant variant = {FAMILY_GEMM_HOPPER, args->type,
                              LAYOUT_OF(args->a.k_contiguous, args->b.k_contiguous),
                              call->kernel->tile_m, call->kernel->tile_n};
    return builtin_kernel(call->queue->device, variant, "gemm_hopper", kernel);
}

static pumice_status load(const struct gemm_call *call)
{
    const pumice_kernel *kernel;
    TRY(repack_load(call));
    return find_kernel(call, &kernel);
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
                                  2,
                                  operand.k_contiguous ? lines : k,
                                  operand.k_contiguous ? k : lines,
                                  operand.stride,
                                  HOPPER_BOX};
}

/* Rows of a stage below A's last are left as they are, since their sums are never stored. */
static pumice_status map_operands(const struct gemm_call *call, hopper_args *launch)
{
    const gemm_work *work = &launch->work;
    const gemm_args *args = &work->first;
    struct tensor_layout a = layout_of(args->a, args->m, args->k);
    if (args->a.k_contiguous)
        a.box_rows = (int)MIN(round_up(args->m, 8), HOPPER_BOX);
    launch->filled_bytes = (uint32_t)HOPPER_STAGE_BYTES(
        call->kernel->tile_m / HOPPER_BOX * a.box_rows, call->kernel->tile_n);
    TRY(make_map(call, a, work->a_step, &launch->a_map));
    return make_map(call, layout_of(args->b, args->n, args->k), work->b_step, &launch->b_map);
}

static pumice_status map_output(const struct gemm_call *call, hopper_args *launch)
{
    const gemm_work *work = &launch->work;
    const gemm_args *args = &work->first;
    bool simple = args->c_type == args->type && args->beta == 0 && args->activation != GELU &&
                  !work->device_alpha && !work->device_beta && !work->partials;
    bool aligned = is_aligned(args->c, MAP_ALIGNMENT) &&
                   (args->n | args->ldc | work->c_step) % MAP_UNIT == 0 &&
                   MAX(args->ldc, work->c_step) < LONGEST_STRIDE;
    bool bias_in_pairs = !args->bias || args->bias_by_row ||
                         (is_aligned(args->bias, 4) && (args->n | work->bias_step) % 2 == 0);
    launch->simple = simple && bias_in_pairs;
    launch->c_mapped = launch->simple && aligned;
    struct tensor_layout c = {args->c, 2, args->m, args->n, args->ldc, HOPPER_WARP_ROWS};
    return launch->c_mapped ? make_map(call, c, work->c_step, &launch->c_map) : PUMICE_OK;
}

/* Stacks halve the traffic for B. They are used unless an odd row of tiles would cost a round, or
 * the product is too short to repay their start. */
bool hopper_stacks(const struct gemm_call *call)
{
    enum { SHORTEST = 1024 };
    const gemm_work *work = &call->work;
    int units = call->queue->device->chip->compute_units;
    int64_t rows = divide_up(work->first.m, call->kernel->tile_m);
    int64_t across = work->count * divide_up(work->first.n, call->kernel->tile_n) * work->splits;
    int64_t alone = divide_up(rows * across, units);
    int64_t paired = divide_up(divide_up(rows, 2) * across, MAX(units / 2, 1));
    return rows > 1 && paired <= alone && alone * work->split_depth > SHORTEST && !gathers(call);
}

static pumice_status enqueue(const struct gemm_call *call)
{
    const pumice_kernel *kernel;
    TRY(find_kernel(call, &kernel));
    hopper_args launch = {.work = call->work, .gathers = gathers(call)};
    gemm_work *work = &launch.work;
    TRY(repack(call, work));
    TRY(map_operands(call, &launch));
    TRY(map_output(call, &launch));

    int units = call->queue->device->chip->compute_units;
    launch.stack = hopper_stacks(call) ? 2 : 1;
    work->tile_rows = (uint32_t)divide_up(work->tile_rows, launch.stack);
    work->tiles = (uint32_t)work->count * work->tile_rows * work->tile_columns;
    uint32_t cluster = launch.gathers ? work->splits : launch.stack;
    uint32_t clusters = launch.gathers
                            ? work->tiles
                            : MIN(work->tiles * work->splits, MAX((uint32_t)units / cluster, 1));
    return gemm_launch(call->queue, kernel,
                       (struct launch){.blocks = (uint64_t)clusters * cluster,
                                       .arguments = &launch,
                                       .argument_bytes = sizeof launch,
                                       .shared_bytes = HOPPER_SHARED_BYTES,
                                       .cluster = (int)cluster});
}

const struct gemm_family hopper_family = {refusal, gathers, repack_bytes, load, enqueue, 1};
