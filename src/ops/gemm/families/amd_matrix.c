/* The host's side of kernels/gemm/amd_matrix/: MFMA on CDNA, and WMMA on RDNA3 and RDNA4. */
#include <string.h>

#include "base/util.h"
#include "kernels/gemm/amd_matrix/args.h"
#include "ops/gemm/amd_cost.h"
#include "ops/gemm/gemm.h"

static const char *flush_refusal(const struct gemm_call *call)
{
    return call->avoids_flush ? "takes subnormals for zero on this chip" : NULL;
}

static const char *mfma32_refusal(const struct gemm_call *call)
{
    return call->avoids_flush ? NULL : "takes only f16 and bf16 with PUMICE_KEEP_SUBNORMALS";
}

/* Rows of halves that start between words can be loaded only a value at a time. If they are to be
 * read often, it is quicker to copy them first to where they are aligned. */
static bool repacks(const struct gemm_call *call)
{
    enum { LEAST_SIDE = 256 };
    const gemm_work *work = &call->work;
    const gemm_args *args = &work->first;
    uintptr_t addresses = (uintptr_t)args->a.data | (uintptr_t)args->b.data;
    int64_t strides = args->a.stride | args->b.stride | work->a_step | work->b_step;
    return (addresses | (uintptr_t)strides * (uintptr_t)pumice_type_bytes(args->a.type)) % 4 &&
           MIN(args->m, args->n) >= LEAST_SIDE;
}

static int64_t workspace_bytes(const struct gemm_call *call)
{
    return repacks(call) ? repack_bytes(call) : 0;
}

static pumice_status load(const struct gemm_call *call)
{
    return repacks(call) ? repack_load(call) : PUMICE_OK;
}

static double cost(struct cost_query query)
{
    const struct gemm_kernel *kernel = query.call->kernel;
    const pumice_device *device = query.call->queue->device;
    const struct amd_unit *unit = amd_unit_of(device);
    pumice_type type = query.shape->type;
    int bytes = pumice_type_bytes(type), rows = kernel->tile_m, columns = kernel->tile_n;
    int waves = BLOCK_THREADS(rows) / device->code->wave, down = WAVES_DOWN(rows, waves);
    int copies = strncmp(unit->family, "RDNA3", strlen("RDNA3")) == 0 ? 2 : 1; /* of a fragment */
    int lines_read = copies * (rows * (waves / down) + columns * down);
    double rate = unit->matrix_rates[kernel->family == &mfma32_family ? PUMICE_F32 : type];
    return amd_cost(query, (struct amd_loop){.cycles = rows * columns / rate,
                                             .lds_bytes = (lines_read + rows + columns) * bytes,
                                             .depth = LINE_BYTES / bytes});
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *kernel)
{
    const pumice_device *device = call->queue->device;
    int chiplet_units = amd_unit_of(device)->chiplet_units;
    amd_gemm_args args = {call->work, 1};
    if (chiplet_units)
        args.chiplets = (uint64_t)divide_up(MAX(device->chip->compute_units, 1), chiplet_units);
    if (repacks(call))
        TRY(repack(call, &args.work));
    return gemm_launch(call->queue, kernel,
                       (struct launch){.blocks = (uint64_t)args.work.tiles * args.work.splits,
                                       .arguments = &args,
                                       .argument_bytes = sizeof args});
}

#define FAMILY(family, name, its_refusal) \
    {.modules = (family),                 \
     .resident = 3,                       \
     .arithmetic = (name),                \
     .refusal = (its_refusal),            \
     .cost = cost,                        \
     .workspace_bytes = workspace_bytes,  \
     .load = load,                        \
     .enqueue = enqueue}

const struct gemm_family mfma_family = FAMILY(FAMILY_GEMM_MFMA, "mfma", flush_refusal);
const struct gemm_family mfma32_family = FAMILY(FAMILY_GEMM_MFMA32, "mfma32", mfma32_refusal);
const struct gemm_family wmma_family = FAMILY(FAMILY_GEMM_WMMA, "wmma", flush_refusal);
