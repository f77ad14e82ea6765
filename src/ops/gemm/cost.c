#include "ops/gemm/cost.h"

#include <math.h>

#include "base/util.h"
#include "ops/gemm/gemm.h"

/* These are an H200's. NVIDIA's other GPUs are slower in most respects at once. */
const struct gemm_rates gemm_rates = {
    .start_ns = 2220,
    .memory_rate = 29.2,
    .cache_rate = 82.6,
    .straddling = 0.51,
    .cluster_split_ns = 280,
    .cluster_value_ns = 0.067,
    .sum_ns = 2500,
    .sum_rate = 36,
    .repack_ns = 2110,
    .repack_rate = 8.7,
    .unaligned_store_ns = 0.04,
};

enum { CACHE_LINE = 128 };

struct cost_terms usual_terms(struct cost_query query)
{
    const struct gemm_call *call = query.call;
    const struct gemm_kernel *kernel = call->kernel;
    double units = call->queue->device->chip->compute_units;
    double partial_bytes = call->work.splits * call->outputs * accumulator_bytes(&call->work);
    return (struct cost_terms){
        .k_ns = kernel->times.k_ns,
        .loaded_rows = (double)MIN(kernel->tile_m, round_up(query.shape->m, 8)),
        .loaded_columns = kernel->tile_n,
        .stored_values = (double)MIN(kernel->tile_m, round_up(query.shape->m, 16)) * kernel->tile_n,
        .split_k_ns = call->work.splits > 1
                          ? query.rates->sum_ns + partial_bytes / (query.rates->sum_rate * units)
                          : 0,
    };
}

/* The bytes that a tile loads for each k. */
static double tile_traffic(struct cost_query query, struct cost_terms terms)
{
    const struct gemm_shape *shape = query.shape;
    int64_t bytes = pumice_type_bytes(shape->type);
    bool a_straddles = (shape->transpose_a ? shape->m : shape->k) * bytes % CACHE_LINE != 0;
    bool b_straddles = (shape->transpose_b ? shape->k : shape->n) * bytes % CACHE_LINE != 0;
    double extra = shape->aligned ? query.rates->straddling : 0; /* otherwise they are repacked */
    return (double)bytes * (terms.loaded_rows * (1 + extra * a_straddles) +
                            terms.loaded_columns * (1 + extra * b_straddles));
}

/* The longest of three times that overlap, though never perfectly. */
static double overlapped(double a, double b, double c)
{
    return sqrt(sqrt(a * a * a * a + b * b * b * b + c * c * c * c));
}

double total_cost(struct cost_query query, struct cost_terms terms)
{
    const struct gemm_call *call = query.call;
    const struct gemm_shape *shape = query.shape;
    const struct gemm_rates *rates = query.rates;
    const struct tile_times *times = &call->kernel->times;
    double units = call->queue->device->chip->compute_units, bytes = pumice_type_bytes(shape->type);
    double mean_k = call->products / MAX(call->outputs, 1);
    double depth = call->groups ? mean_k : (double)round_up(call->work.split_depth, 32);
    double blocks = (double)gemm_tiles(call) * call->work.splits, waves = ceil(blocks / units);
    double operand_bytes =
        bytes * call->products * (1 / (double)MAX(shape->m, 1) + 1 / (double)MAX(shape->n, 1));

    /* The units take tiles in waves, and a wave costs the same full or not. */
    double tile_ns = depth * terms.k_ns + times->tile_ns +
                     (shape->aligned ? 0 : rates->unaligned_store_ns * terms.stored_values);
    double ns =
        rates->start_ns + terms.split_k_ns +
        overlapped(waves * tile_ns + depth * times->wait_ns,
                   blocks * depth * tile_traffic(query, terms) / (rates->cache_rate * units),
                   (operand_bytes + bytes * call->outputs) / (rates->memory_rate * units));
    if (terms.repacks)
        ns += rates->repack_ns + operand_bytes / (rates->repack_rate * units);
    return ns;
}

double usual_cost(struct cost_query query)
{
    return total_cost(query, usual_terms(query));
}

double streaming_cost(struct cost_query query, struct streaming_terms terms)
{
    double units = query.call->queue->device->chip->compute_units;
    double each = ceil(terms.blocks / units), waves = ceil(each / terms.resident);
    return query.rates->start_ns + usual_terms(query).split_k_ns +
           overlapped(each * terms.block_ns, waves * (terms.wait_ns + terms.block_ns),
                      terms.bytes / (query.rates->memory_rate * units));
}
