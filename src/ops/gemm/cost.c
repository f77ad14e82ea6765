/* How long a kernel is reckoned to take. The numbers are an H200's; other GPUs are slower in most
 * respects at once, and only the order of the candidates counts.
 *
 * It looks at the call's shape and not at its strides or addresses, so that a shape always gets
 * the same kernel. */
#include <math.h>

#include "base/number.h"
#include "base/util.h"
#include "ops/gemm/gemm.h"

/* In nanoseconds, and in bytes a nanosecond for each compute unit. */
#define START_NS 2220
#define MEMORY_RATE 29.2
#define CACHE_RATE 82.6
#define STRADDLING 0.51 /* the extra traffic for rows that do not start on a cache line */
#define GATHER_PART_NS 280
#define GATHER_VALUE_NS 0.067
#define SUM_NS 2500
#define SUM_RATE 36.0
#define REPACK_NS 2110
#define REPACK_RATE 8.7
#define LOOSE_STORE_NS 0.04 /* for each value of an unaligned C */

enum { CACHE_LINE = 128 };

/* The longest of three times that overlap, though never perfectly. */
static double overlapped(double a, double b, double c)
{
    return sqrt(sqrt(a * a * a * a + b * b * b * b + c * c * c * c));
}

/* The bytes that a tile loads for each k. */
static double tile_traffic(const struct gemm_call *call, const struct gemm_shape *shape,
                           bool hopper)
{
    const struct gemm_kernel *kernel = call->kernel;
    int64_t bytes = pumice_type_bytes(shape->type);
    bool a_straddles = (shape->transpose_a ? shape->m : shape->k) * bytes % CACHE_LINE != 0;
    bool b_straddles = (shape->transpose_b ? shape->k : shape->n) * bytes % CACHE_LINE != 0;
    double rows =
        (double)(hopper && shape->transpose_a ? kernel->tile_m
                                              : MIN(kernel->tile_m, round_up(shape->m, 8)));
    double columns = (double)(hopper ? round_up(kernel->tile_n, HOPPER_BOX) : kernel->tile_n);
    if (hopper && hopper_stacks(call))
        columns /= 2;
    double extra = shape->aligned ? STRADDLING : 0; /* otherwise they are repacked */
    return (double)bytes * (rows * (1 + extra * a_straddles) + columns * (1 + extra * b_straddles));
}

static double splitting_ns(const struct gemm_call *call, double live_values, double units)
{
    const gemm_work *work = &call->work;
    const struct gemm_family *family = call->kernel->family;
    if (work->splits == 1)
        return 0;
    if (family->gathers && family->gathers(call))
        return GATHER_PART_NS * work->splits + GATHER_VALUE_NS * live_values;
    double sum_bytes = work->first.type == PUMICE_F64 ? 8 : 4;
    return SUM_NS + work->splits * call->outputs * sum_bytes / (SUM_RATE * units);
}

double gemm_cost(const struct gemm_call *call, const struct gemm_shape *shape)
{
    const struct gemm_kernel *kernel = call->kernel;
    const struct chip *chip = call->queue->device->chip;
    if (kernel->info.runs == ON_CPU)
        return kernel->k_ns;
    double units = chip->compute_units, bytes = pumice_type_bytes(shape->type);
    double mean_k = call->products / MAX(call->outputs, 1);
    double depth = call->groups ? mean_k : (double)round_up(call->work.split_depth, 32);
    double blocks = (double)gemm_tiles(call) * call->work.splits, rounds = ceil(blocks / units);
    double live_values = (double)MIN(kernel->tile_m, round_up(shape->m, 16)) * kernel->tile_n;
    double operand_bytes =
        bytes * call->products * (1 / (double)MAX(shape->m, 1) + 1 / (double)MAX(shape->n, 1));

    /* The units take tiles in rounds, and a round costs the same full or not. */
    double tile_ns = depth * kernel->k_ns + kernel->tile_ns +
                     (shape->aligned ? 0 : LOOSE_STORE_NS * live_values);
    double traffic = blocks * depth * tile_traffic(call, shape, kernel->family == &hopper_family);
    double ns =
        START_NS + splitting_ns(call, live_values, units) +
        overlapped(rounds * tile_ns + depth * kernel->wait_ns, traffic / (CACHE_RATE * units),
                   (operand_bytes + bytes * call->outputs) / (MEMORY_RATE * units));
    if (!shape->aligned && kernel->family->workspace_bytes && repack_is_worthwhile(&call->work))
        ns += REPACK_NS + operand_bytes / (REPACK_RATE * units);
    return chip->emulated && kernel->info.features ? 100 * ns
                                                   : ns; /* it models tensor cores slowly */
}
