#include "ops/gemm/cost.h"

#include <math.h>

#include "base/util.h"
#include "ops/gemm/gemm.h"

/* These are an H200's. NVIDIA's other GPUs are slower in most respects at once. */
const struct gemm_rates gemm_rates = {
    .start_ns = 2220,
    .memory_rate = 33.5,
    .cache_rate = 82.6,
    .straddling = 0.46,
    .cluster_split_ns = 138,
    .cluster_value_ns = 0.188,
    .sum_ns = 2700,
    .sum_rate = 25,
    .repack_ns = 900,
    .repack_rate = 13,
    .unaligned_store_ns = 0.03,
    .wgmma_ns = 0.27,
    .wgmma_extra_columns = 2,
    .wgmma_least_ns = 1.05,
    .wgmma_column_ns = 0.00625,
    .promotion_ns = 1.8,
    .promotion_column_ns = 0.019,
    .widening_ns = 2.7,
    .widening_start_ns = 600,
    .intake_rate = 197,
    .tma_rate = 160,
    .tma_drag = 0.15,
    .cluster_traffic = 1.47,
    .rereading = 1.24,
    .multicast_ns = 192,
    .multicast_factor = 1.07,
    .wgmma_tile_ns = 416,
    .wgmma_value_ns = 0.0592,
    .burst_factor = 1.15,
    .backlog_factor = 0.303,
    .swapped_slow_ns = 900,
    .swapped_slow_value_ns = 0.28,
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

double straddling_factor(struct cost_query query, int64_t row_length)
{
    bool straddles = row_length * pumice_type_bytes(query.shape->type) % CACHE_LINE != 0;
    return straddles && query.shape->aligned ? 1 + query.rates->straddling
                                             : 1; /* or it is repacked */
}

/* The bytes that a tile loads for each k. */
static double tile_traffic(struct cost_query query, struct cost_terms terms)
{
    const struct gemm_shape *shape = query.shape;
    return pumice_type_bytes(shape->type) *
           (terms.loaded_rows * straddling_factor(query, shape->transpose_a ? shape->m : shape->k) +
            terms.loaded_columns *
                straddling_factor(query, shape->transpose_b ? shape->k : shape->n));
}

static double units_of(struct cost_query query)
{
    return query.call->queue->device->chip->compute_units;
}

static double operand_bytes(struct cost_query query)
{
    const struct gemm_shape *shape = query.shape;
    const gemm_args *args = &query.call->work.first;
    return query.call->products * (pumice_type_bytes(args->b.type) / (double)MAX(shape->m, 1) +
                                   pumice_type_bytes(args->a.type) / (double)MAX(shape->n, 1));
}

int output_bytes(struct cost_query query)
{
    return pumice_type_bytes(has_eight_bits(query.call) ? query.call->work.first.c_type
                                                        : query.shape->type);
}

double least_bytes(struct cost_query query)
{
    return operand_bytes(query) + output_bytes(query) * query.call->outputs;
}

double memory_ns(struct cost_query query, double bytes)
{
    return bytes / (query.rates->memory_rate * units_of(query));
}

double repack_ns(struct cost_query query)
{
    return query.rates->repack_ns +
           operand_bytes(query) / (query.rates->repack_rate * units_of(query));
}

double tensor_core_ns(struct cost_query query, double ns)
{
    return (query.call->queue->device->chip->emulated ? 100 : 1) * ns;
}

double overlapped(double a, double b, double c)
{
    return sqrt(sqrt(a * a * a * a + b * b * b * b + c * c * c * c));
}

double total_cost(struct cost_query query, struct cost_terms terms)
{
    const struct gemm_call *call = query.call;
    const struct gemm_shape *shape = query.shape;
    const struct gemm_rates *rates = query.rates;
    const struct tile_times *times = &call->kernel->times;
    double units = units_of(query);
    double mean_k = call->products / MAX(call->outputs, 1);
    double depth = is_grouped(call) ? mean_k : (double)round_up(call->work.split_depth, 32);
    double blocks = (double)gemm_tiles(call) * call->work.splits, waves = ceil(blocks / units);

    /* The units take tiles in waves, and a wave costs the same full or not. */
    double tile_ns = depth * terms.k_ns + times->tile_ns +
                     (shape->aligned ? 0 : rates->unaligned_store_ns * terms.stored_values);
    double ns =
        rates->start_ns + terms.split_k_ns +
        overlapped(waves * tile_ns + depth * times->wait_ns,
                   blocks * depth * tile_traffic(query, terms) / (rates->cache_rate * units),
                   memory_ns(query, least_bytes(query)));
    return ns + (terms.repacks ? repack_ns(query) : 0);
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
                      memory_ns(query, terms.bytes));
}
