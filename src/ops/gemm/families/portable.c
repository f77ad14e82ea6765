/* The host's side of the two families that every GPU has: kernels/gemm/portable/ and skinny/. */
#include "ops/gemm/amd_cost.h"
#include "ops/gemm/families/widening.h"

static struct variant portable_variant(const struct gemm_call *call, pumice_type type)
{
    return widening_variant(call, type, is_int8_product(call));
}

static struct variant skinny_variant(const struct gemm_call *call, pumice_type type)
{
    return widening_variant(call, type, false);
}

/* f16 goes through the chip's dot product, if it has one. */
static const char *refusal(const struct gemm_call *call)
{
    pumice_type type = call->work.first.a.type;
    if (call->avoids_flush && type == PUMICE_F16 && !has_eight_bits(call))
        return "takes subnormals for zero on this chip";
    return call->kernel->tile_m > 64 && type == PUMICE_F64 ? "has too few registers for f64" : NULL;
}

/* The multiply-adds that an AMD unit does in a cycle, without its matrix cores. */
static double vector_rate(const struct amd_unit *unit, pumice_type type)
{
    return type == PUMICE_F64 ? unit->f64_rate : unit->f32_rate;
}

/* Each of 256 threads reads a sixteenth of the tile's rows, and of its columns. */
static double portable_cost(struct cost_query query)
{
    const pumice_device *device = query.call->queue->device;
    const struct amd_unit *unit = amd_unit_of(device);
    if (!unit)
        return usual_cost(query);
    pumice_type type = query.shape->type;
    int side = query.call->kernel->tile_m, bytes = accumulator_bytes(&query.call->work);
    bool dots = device_has(device, FEATURE_DOT), integers = is_int8_product(query.call);
    int cell_values = integers                                                    ? 4
                      : type == PUMICE_F16 && dots && !has_eight_bits(query.call) ? 2
                                                                                  : 1;
    int instructions = integers && !dots ? 6 : 1; /* for a product of two cells */
    double cycles = instructions * side * side / vector_rate(unit, type);
    double lds_bytes = (16 + 1) * 2 * side * bytes;
    return amd_cost(query, (struct amd_loop){cycles / cell_values, lds_bytes / cell_values,
                                             .depth = 16 * cell_values});
}

/* Addresses, bounds and conversions take about three instructions for each multiply-add, and five
 * with 8-bit operands. */
static double skinny_cost(struct cost_query query)
{
    const struct amd_unit *unit = amd_unit_of(query.call->queue->device);
    if (!unit) {
        struct cost_terms terms = usual_terms(query);
        terms.k_ns *= query.shape->type == PUMICE_F64 ? 2 : 1;
        return total_cost(query, terms);
    }
    double products = query.call->kernel->tile_m * query.call->kernel->tile_n;
    double cycles = products / vector_rate(unit, query.shape->type) +
                    (has_eight_bits(query.call) ? 5 : 3) * products / 64;
    return amd_cost(query, (struct amd_loop){cycles, .depth = 64, .waits = true});
}

const struct gemm_family portable_family = {
    .modules = FAMILY_GEMM_PORTABLE,
    .resident = 3,
    .arithmetic = "portable",
    .refusal = refusal,
    .variant = portable_variant,
    .cost = portable_cost,
    .enqueue = gemm_enqueue_tiles,
};

const struct gemm_family skinny_family = {
    .modules = FAMILY_GEMM_SKINNY,
    .resident = 6,
    .variant = skinny_variant,
    .cost = skinny_cost,
    .enqueue = gemm_enqueue_tiles,
};
