/* The host's side of kernels/gemm/hopper.c: tensor maps, and repacking what they cannot describe.
 */
#include "base/number.h"
#include "base/util.h"
#include "ops/gemm/gemm.h"
#include "ops/move/move.h"
#include "runtime/builtin.h"

enum { HALF_BYTES = 2, MAP_ALIGNMENT = 16, PACKED_ALIGNMENT = 256 };

/* Tensor copies take signed 32-bit coordinates, and a tile may hang over the edge. */
#define LONGEST_SIDE (INT32_MAX - 1024)
#define LONGEST_STRIDE (INT64_C(1) << 38)

static const char *refusal(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    if (!is_half(args->type))
        return "takes only f16 and bf16";
    if (call->work.count > 1 || call->work.groups || call->work.indirect || call->work.splits > 1 ||
        call->work.device_alpha || call->work.device_beta)
        return "takes only single products";
    if (!args->k)
        return "needs something to multiply";
    if (MAX(MAX(args->m, args->n), args->k) > LONGEST_SIDE)
        return "needs m, n and k below 2^31";
    return NULL;
}

static bool can_map(const struct tensor_layout *layout)
{
    return is_aligned(layout->data, MAP_ALIGNMENT) &&
           layout->stride * HALF_BYTES % MAP_ALIGNMENT == 0 && layout->stride < LONGEST_STRIDE;
}

static struct tensor_layout layout_of(struct gemm_operand operand, int64_t lines, int64_t k)
{
    return (struct tensor_layout){operand.data,
                                  operand.k_contiguous ? lines : k,
                                  operand.k_contiguous ? k : lines,
                                  operand.stride,
                                  HOPPER_BOX,
                                  HOPPER_BOX};
}

/* Repacked rows start on a cache line, unless they are shorter than one. */
static int64_t packed_stride(const struct tensor_layout *layout)
{
    return round_up(layout->columns,
                    layout->columns < HOPPER_BOX ? MAP_ALIGNMENT / HALF_BYTES : HOPPER_BOX);
}

static int64_t packed_bytes(struct tensor_layout layout)
{
    return can_map(&layout)
               ? 0
               : round_up(layout.rows * packed_stride(&layout) * HALF_BYTES, PACKED_ALIGNMENT);
}

static int64_t workspace_bytes(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    return packed_bytes(layout_of(args->a, args->m, args->k)) +
           packed_bytes(layout_of(args->b, args->n, args->k));
}

static pumice_status find_kernel(const struct gemm_call *call, const pumice_kernel **kernel)
{
    const gemm_args *args = &call->work.first;
    char module[48];
    snprintf(module, sizeof module, "gemm_hopper_%s_%c%c_%d", type_name(args->type),
             args->a.k_contiguous ? 'n' : 't', args->b.k_contiguous ? 't' : 'n',
             call->kernel->tile_n);
    return builtin_kernel(call->queue->device, module, "gemm_hopper", kernel);
}

static pumice_status load(const struct gemm_call *call)
{
    const pumice_kernel *kernel;
    if (workspace_bytes(call))
        TRY(builtin_kernel(call->queue->device, MOVE_MODULE, "copy", &kernel));
    return find_kernel(call, &kernel);
}

/* Makes an operand's map, first copying it into the workspace if it is unaligned. */
static pumice_status map_operand(pumice_queue *queue, struct tensor_layout layout, char **workspace,
                                 struct tensor_map *map)
{
    int64_t bytes = packed_bytes(layout);
    if (bytes) {
        int64_t stride = packed_stride(&layout);
        TRY(move_copy(queue, &(struct copy){*workspace, layout.data, (uint64_t)stride * HALF_BYTES,
                                            (uint64_t)layout.stride * HALF_BYTES,
                                            (uint64_t)layout.columns * HALF_BYTES,
                                            (uint64_t)layout.rows}));
        layout.data = *workspace;
        layout.stride = stride;
        *workspace += bytes;
    }
    return queue->device->ops->tensor_map(queue->device->chip, &layout, map);
}

static pumice_status map_output(pumice_device *device, hopper_args *launch)
{
    const gemm_args *args = &launch->gemm;
    struct tensor_layout c = {args->c, args->m, args->n, args->ldc, HOPPER_STORE_ROWS, HOPPER_BOX};
    launch->plain_store = args->c_type == args->type && args->beta == 0 && !args->bias &&
                          !args->activation && can_map(&c) &&
                          args->n * HALF_BYTES % MAP_ALIGNMENT == 0;
    return launch->plain_store ? device->ops->tensor_map(device->chip, &c, &launch->c_map)
                               : PUMICE_OK;
}

/* Pairs halve the traffic for B. They are used unless an odd row of tiles would cost a round. */
static int cluster_size(int64_t tile_rows, int64_t tile_columns, int units)
{
    int64_t alone = divide_up(tile_rows * tile_columns, units);
    int64_t paired = divide_up(divide_up(tile_rows, 2) * tile_columns, MAX(units / 2, 1));
    return tile_rows > 1 && paired <= alone ? 2 : 1;
}

static pumice_status enqueue(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    pumice_device *device = call->queue->device;
    const pumice_kernel *kernel;
    TRY(find_kernel(call, &kernel));

    hopper_args launch = {.gemm = *args};
    char *workspace = call->workspace;
    TRY(map_operand(call->queue, layout_of(args->a, args->m, args->k), &workspace, &launch.a_map));
    TRY(map_operand(call->queue, layout_of(args->b, args->n, args->k), &workspace, &launch.b_map));
    TRY(map_output(device, &launch));

    int units = device->chip->compute_units;
    int64_t rows = divide_up(args->m, HOPPER_TILE_M),
            columns = divide_up(args->n, call->kernel->tile_n);
    int cluster = cluster_size(rows, columns, units);
    launch.tile_rows = (int32_t)divide_up(rows, cluster);
    launch.tile_columns = (int32_t)columns;
    int64_t clusters = MIN(launch.tile_rows * columns, MAX(units / cluster, 1));
    return queue_launch(call->queue, kernel,
                        (struct launch){.blocks = (uint64_t)(clusters * cluster),
                                        .arguments = &launch,
                                        .argument_bytes = sizeof launch,
                                        .shared_bytes = HOPPER_SHARED_BYTES,
                                        .cluster = cluster});
}

const struct gemm_family hopper_family = {refusal, workspace_bytes, load, enqueue};
