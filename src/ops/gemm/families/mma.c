/* The host's side of kernels/gemm/mma/: NVIDIA's tensor cores by mma.sync, in halves, TF32 or f64.
 */
#include "base/util.h"
#include "kernels/gemm/mma/args.h"
#include "ops/gemm/gemm.h"

static const char *refusal(const struct gemm_call *call)
{
    if (call->kernel->family == &tf32_family && !call->tf32)
        return "takes only f32 with PUMICE_ALLOW_TF32";
    return call->work.first.k > INT32_MAX - 1024 ? "needs k below 2^31" : NULL;
}

/* The times are those of a chip whose f64 has half the rate of its f32. Where it has far less, as
 * on an H20, f32 must not go to the f64 tensor cores. The CPU models tensor cores slowly. */
static double cost(struct cost_query query)
{
    const struct chip *chip = query.call->queue->device->chip;
    struct cost_terms terms = usual_terms(query);
    terms.repacks = repack_is_expected(query);
    if (query.call->kernel->family == &dmma_family && query.shape->type == PUMICE_F32)
        terms.k_ns *= MAX(chip->f64_slowdown / 2.0, 1);
    return (chip->emulated ? 100 : 1) * total_cost(query, terms);
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *kernel)
{
    gemm_work work = call->work;
    TRY(repack(call, &work));
    int bytes = pumice_type_bytes(work.first.a.type);
    int stage = MMA_STAGE_BYTES(bytes, call->kernel->tile_m, call->kernel->tile_n);
    bool turing = !device_has(call->queue->device, FEATURE_MMA_80);
    return gemm_launch_tiles(call->queue, kernel, &work, stage * MMA_STAGES(bytes, stage, turing));
}

#define FAMILY(family, name)          \
    {.modules = (family),             \
     .resident = 3,                   \
     .arithmetic = (name),            \
     .refusal = refusal,              \
     .cost = cost,                    \
     .workspace_bytes = repack_bytes, \
     .load = repack_load,             \
     .enqueue = enqueue}

const struct gemm_family mma_family = FAMILY(FAMILY_GEMM_MMA, "mma");
const struct gemm_family tf32_family = FAMILY(FAMILY_GEMM_TF32, "tf32");
const struct gemm_family dmma_family = FAMILY(FAMILY_GEMM_DMMA, "dmma");
