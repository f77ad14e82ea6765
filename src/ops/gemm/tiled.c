/* The families that launch one block for each tile and split: all of a GPU's but Hopper's own. */
#include <string.h>

#include "base/number.h"
#include "ops/gemm/gemm.h"
#include "runtime/builtin.h"

static pumice_status find_kernel(const struct gemm_call *call, const pumice_kernel **kernel)
{
    const struct gemm_kernel *k = call->kernel;
    struct variant variant = {k->family->modules, call->work.first.type, LAYOUT_ANY, k->tile_m,
                              k->tile_n};
    return builtin_kernel(call->queue->device, variant, "gemm", kernel);
}

static pumice_status load(const struct gemm_call *call)
{
    const pumice_kernel *kernel;
    return find_kernel(call, &kernel);
}

static pumice_status launch(const struct gemm_call *call, const gemm_work *work, int shared_bytes)
{
    const pumice_kernel *kernel;
    TRY(find_kernel(call, &kernel));
    return gemm_launch(call->queue, kernel,
                       (struct launch){.blocks = (uint64_t)work->tiles * work->splits,
                                       .arguments = work,
                                       .argument_bytes = sizeof *work,
                                       .shared_bytes = shared_bytes});
}

static pumice_status enqueue(const struct gemm_call *call)
{
    return launch(call, &call->work, 0);
}

#define FLUSHES "takes subnormals for zero on this chip"

/* ---- Every GPU ---- */

static const char *portable_refusal(const struct gemm_call *call)
{
    if (call->avoids_flush && call->work.first.type == PUMICE_F16)
        return FLUSHES;
    bool large = call->kernel->tile_m > 64;
    return large && call->work.first.type == PUMICE_F64 ? "has too few registers for f64" : NULL;
}

const struct gemm_family portable_family = {portable_refusal, .load = load, .enqueue = enqueue, 3,
                                            FAMILY_GEMM_PORTABLE};
const struct gemm_family skinny_family = {.load = load, .enqueue = enqueue, 6, FAMILY_GEMM_SKINNY};

/* ---- AMD's matrix cores ---- */

static const char *mfma_refusal(const struct gemm_call *call)
{
    if (call->avoids_flush)
        return FLUSHES;
    bool lacking =
        call->work.first.type == PUMICE_F64 && !device_has(call->queue->device, FEATURE_MFMA_F64);
    return lacking ? "has no f64 on this chip" : NULL;
}

static const char *mfma32_refusal(const struct gemm_call *call)
{
    return call->avoids_flush ? NULL : "takes only f16 and bf16 with PUMICE_KEEP_SUBNORMALS";
}

static const char *wmma_refusal(const struct gemm_call *call)
{
    return is_half(call->work.first.type) ? NULL : "takes only f16 and bf16";
}

const struct gemm_family mfma_family = {mfma_refusal, .load = load, .enqueue = enqueue, 3,
                                        FAMILY_GEMM_MFMA};
const struct gemm_family mfma32_family = {mfma32_refusal, .load = load, .enqueue = enqueue, 3,
                                          FAMILY_GEMM_MFMA32};
const struct gemm_family wmma_family = {wmma_refusal, .load = load, .enqueue = enqueue, 3,
                                        FAMILY_GEMM_WMMA};

/* ---- NVIDIA's tensor cores ---- */

static const char *depth_refusal(const struct gemm_call *call)
{
    return call->work.first.k > INT32_MAX - 1024 ? "needs k below 2^31" : NULL;
}

static const char *mma_refusal(const struct gemm_call *call)
{
    pumice_type type = call->work.first.type;
    if (!is_half(type))
        return "takes only f16 and bf16";
    if (type == PUMICE_BF16 && !device_has(call->queue->device, FEATURE_MMA_80))
        return "has no bf16 on this chip";
    return depth_refusal(call);
}

/* Only on Hopper are the f64 tensor cores sure to outrun plain f32 arithmetic. */
static const char *dmma_refusal(const struct gemm_call *call)
{
    pumice_type type = call->work.first.type;
    if (is_half(type))
        return "takes no halves";
    if (type == PUMICE_F32 && !device_has(call->queue->device, FEATURE_WGMMA))
        return "takes only f64 on this chip";
    if (type == PUMICE_F32 && call->kernel->tile_m * call->kernel->tile_n > 64 * 64)
        return "has too few registers to widen f32";
    return depth_refusal(call);
}

static const char *tf32_refusal(const struct gemm_call *call)
{
    return call->tf32 ? depth_refusal(call) : "takes only f32 with PUMICE_ALLOW_TF32";
}

static pumice_status mma_load(const struct gemm_call *call)
{
    TRY(repack_load(call));
    return load(call);
}

static pumice_status mma_enqueue(const struct gemm_call *call)
{
    gemm_work work = call->work;
    TRY(repack(call, &work));
    int bytes = pumice_type_bytes(work.first.type);
    int stage = MMA_STAGE_BYTES(bytes, call->kernel->tile_m, call->kernel->tile_n);
    bool turing = !device_has(call->queue->device, FEATURE_MMA_80);
    return launch(call, &work, stage * MMA_STAGES(bytes, stage, turing));
}

const struct gemm_family mma_family = {mma_refusal, NULL, repack_bytes,   mma_load,
                                       mma_enqueue, 3,    FAMILY_GEMM_MMA};
const struct gemm_family dmma_family = {dmma_refusal, NULL, repack_bytes,    mma_load,
                                        mma_enqueue,  3,    FAMILY_GEMM_DMMA};
const struct gemm_family tf32_family = {tf32_refusal, NULL, repack_bytes,    mma_load,
                                        mma_enqueue,  3,    FAMILY_GEMM_TF32};
