/* The host's side of kernels/gemm/amd_matrix/: MFMA on CDNA, and WMMA on RDNA3 and RDNA4. */
#include <string.h>

#include "base/util.h"
#include "kernels/gemm/amd_matrix/args.h"
#include "ops/gemm/amd_cost.h"
#include "ops/gemm/families/widening.h"

/* Whether both operands are in 8-bit formats that the chip's matrix cores take. */
static bool keeps_bytes(const struct gemm_call *call)
{
    const int *rates = amd_unit_of(call->queue->device)->matrix_rates;
    pumice_type a = call->work.first.a.type, b = call->work.first.b.type;
    return is_eight_bit(a) && is_eight_bit(b) && rates[a] && rates[b];
}

static struct variant variant(const struct gemm_call *call, pumice_type type)
{
    return widening_variant(call, type, keeps_bytes(call));
}

static bool has_operand(const struct gemm_call *call, pumice_type type)
{
    return call->work.first.a.type == type || call->work.first.b.type == type;
}

/* The type that the matrix instructions take, or one of the same rate. */
static pumice_type factor_type(const struct gemm_call *call)
{
    if (call->kernel->family == &mfma32_family)
        return PUMICE_F32;
    if (!has_eight_bits(call) || keeps_bytes(call))
        return call->work.first.a.type;
    return has_operand(call, PUMICE_BF16) ? PUMICE_BF16 : PUMICE_F16;
}

/* Beside f16, E5M2 is widened to it, and its least values become subnormals. */
static const char *flush_refusal(const struct gemm_call *call)
{
    if (device_has(call->queue->device, FEATURE_FLUSHES_F16) && has_operand(call, PUMICE_F16) &&
        (has_operand(call, PUMICE_E5M2) || has_operand(call, PUMICE_E5M2_FNUZ)))
        return "would take the least values of E5M2 for zero on this chip";
    return call->avoids_flush ? "takes subnormals for zero on this chip" : NULL;
}

static const char *mfma32_refusal(const struct gemm_call *call)
{
    return call->avoids_flush ? NULL : "takes only f16 and bf16 with PUMICE_KEEP_SUBNORMALS";
}

/* Rows of halves or bytes that start between words can be loaded only a value at a time. If they
 * are to be read often, it is quicker to copy them first to where they are aligned. */
static bool repacks(const struct gemm_call *call)
{
    enum { LEAST_SIDE = 256 };
    const gemm_work *work = &call->work;
    const gemm_args *args = &work->first;
    uintptr_t addresses = (uintptr_t)args->a.data | (uintptr_t)args->b.data;
    return (addresses | (uintptr_t)operand_stride_bits(work)) % 4 &&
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

/* A unit's 64 lanes take about three instructions to widen a value, and two to scale a sum. */
static const double WIDENING_CYCLES = 3.0 / 64, SCALING_CYCLES = 2.0 / 64;

static double cost(struct cost_query query)
{
    const struct gemm_kernel *kernel = query.call->kernel;
    const pumice_device *device = query.call->queue->device;
    const struct amd_unit *unit = amd_unit_of(device);
    bool widens = has_eight_bits(query.call) && !keeps_bytes(query.call);
    int bytes = widens ? 2 : pumice_type_bytes(query.shape->type);
    int rows = kernel->tile_m, columns = kernel->tile_n;
    int waves = BLOCK_THREADS(rows) / device->code->wave, down = WAVES_DOWN(rows, waves);
    int copies = strncmp(unit->family, "RDNA3", strlen("RDNA3")) == 0 ? 2 : 1; /* of a fragment */
    int lines_read = copies * (rows * (waves / down) + columns * down);
    double cycles = (double)rows * columns / unit->matrix_rates[factor_type(query.call)];
    const gemm_args *args = &query.call->work.first;
    if (widens)
        cycles += WIDENING_CYCLES *
                  (is_eight_bit(args->a.type) * rows + is_eight_bit(args->b.type) * columns);
    if (has_block_scales(args))
        cycles += SCALING_CYCLES * rows * columns / SCALE_BLOCK;
    return amd_cost(query, (struct amd_loop){.cycles = cycles,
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
     .variant = variant,                  \
     .cost = cost,                        \
     .workspace_bytes = workspace_bytes,  \
     .load = load,                        \
     .enqueue = enqueue}

const struct gemm_family mfma_family = FAMILY(FAMILY_GEMM_MFMA, "mfma", flush_refusal);
const struct gemm_family mfma32_family = FAMILY(FAMILY_GEMM_MFMA32, "mfma32", mfma32_refusal);
const struct gemm_family wmma_family = FAMILY(FAMILY_GEMM_WMMA, "wmma", flush_refusal);
