/* The families that launch one block for each tile: the portable kernels, and AMD's matrix cores.
 */
#include <string.h>

#include "base/number.h"
#include "ops/gemm/gemm.h"
#include "runtime/builtin.h"

static const char *portable_refusal(const struct gemm_call *call)
{
    if (call->work.first.type == PUMICE_F64 && call->kernel->tile_m > 64)
        return "has too few registers for f64";
    return NULL;
}

static const char *amd_refusal(const struct gemm_call *call)
{
    const pumice_device *device = call->queue->device;
    if (device_has(device, FEATURE_WMMA) && !is_half(call->work.first.type))
        return "takes only f16 and bf16";
    if (call->work.first.type == PUMICE_F64 && !device_has(device, FEATURE_MFMA_F64))
        return "has no f64 on this chip";
    return NULL;
}

static pumice_status find_kernel(const struct gemm_call *call, const pumice_kernel **kernel)
{
    bool portable = call->kernel->family == &portable_family;
    char module[48];
    const char *name = call->kernel->info.name; /* such as "mfma-128" */
    snprintf(module, sizeof module, "gemm_%.*s_%s_%d", (int)strcspn(name, "-"), name,
             type_name(call->work.first.type), call->kernel->tile_m);
    return builtin_kernel(call->queue->device, module, portable ? "gemm_portable" : "gemm_matrix",
                          kernel);
}

static pumice_status load(const struct gemm_call *call)
{
    const pumice_kernel *kernel;
    return find_kernel(call, &kernel);
}

static pumice_status enqueue(const struct gemm_call *call)
{
    const pumice_kernel *kernel;
    TRY(find_kernel(call, &kernel));
    return queue_launch(call->queue, kernel,
                        (struct launch){.blocks = (uint64_t)call->work.tiles * call->work.splits,
                                        .arguments = &call->work,
                                        .argument_bytes = sizeof call->work});
}

const struct gemm_family portable_family = {
    .refusal = portable_refusal, .load = load, .enqueue = enqueue};
const struct gemm_family amd_family = {.refusal = amd_refusal, .load = load, .enqueue = enqueue};
