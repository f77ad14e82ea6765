/* The list of GEMM kernels, and the choice among them. On every device the list ends in kernels
 * that accept any product. */
#include <inttypes.h>

#include "base/text.h"
#include "base/util.h"
#include "ops/gemm/gemm.h"

#define HOPPER "Hopper's tensor cores (wgmma), fed by tensor copies"
#define PORTABLE "the kernel that every GPU has"
#define PACKED "packed and threaded"

/* clang-format off */
static const struct gemm_kernel kernels[] = {
    {{"hopper-128x256", HOPPER, ON_GPU, .features = FEATURE_WGMMA}, &hopper_family, 128, 256, 100},
    {{"hopper-128x128", HOPPER, ON_GPU, .features = FEATURE_WGMMA}, &hopper_family, 128, 128, 85},
    {{"hopper-128x64",  HOPPER, ON_GPU, .features = FEATURE_WGMMA}, &hopper_family, 128, 64,  55},
    {{"mfma-128", "CDNA's matrix cores", ON_GPU, .features = FEATURE_MFMA}, &amd_family, 128, 128, 12},
    {{"wmma-128", "RDNA's matrix cores", ON_GPU, .features = FEATURE_WMMA}, &amd_family, 128, 128, 12},
    {{"portable-128", PORTABLE, ON_GPU}, &portable_family, 128, 128, 4},
    {{"portable-64",  PORTABLE, ON_GPU}, &portable_family, 64,  64,  2.8},
#if defined(__x86_64__)
    {{"avx512",  PACKED ", in AVX-512", ON_CPU, ISA_AVX512}, &cpu_family, 1, 1, 8},
    {{"avx2",    PACKED ", in AVX2",    ON_CPU, ISA_AVX2},   &cpu_family, 1, 1, 4},
#endif
    {{"generic", PACKED ", for any processor", ON_CPU}, &cpu_family, 1, 1, 1},
    {{"reference", "the plain loop that specifies the operation", ON_CPU}, &reference_family, 1, 1, 0.01},
};
/* clang-format on */

const char *pumice_gemm_kernel(const pumice_device *device, int index)
{
    const struct kernel_info *info = kernel_present(KERNEL_LIST(kernels), device, index);
    return info ? info->name : NULL;
}

static const char *refusal(const struct gemm_call *call)
{
    const struct gemm_family *family = call->kernel->family;
    if (call->kernel->info.runs == ON_GPU && gemm_tiles(call) > INT32_MAX)
        return "takes at most 2^31 tiles";
    return family->refusal ? family->refusal(call) : NULL;
}

/* The compute units take tiles in rounds, and a round costs the same full or not. So large tiles,
 * though faster, lose where they leave units idle or hang over C's edge. */
static double cost(const struct gemm_call *call)
{
    const struct gemm_kernel *kernel = call->kernel;
    int64_t rounds = divide_up(gemm_tiles(call), call->queue->device->chip->compute_units);
    return (double)MAX(rounds, 1) * kernel->tile_m * kernel->tile_n / kernel->speed;
}

static void explain(const struct gemm_call *chosen, pumice_plan *plan)
{
    const pumice_device *device = chosen->queue->device;
    if (chosen->kernel->info.runs == ON_CPU) {
        text_append(plan->reason, sizeof plan->reason,
                    "; the widest vectors that this processor has");
        return;
    }
    text_append(plan->reason, sizeof plan->reason, "; %" PRId64 " tiles on %d compute units",
                gemm_tiles(chosen), device->chip->compute_units);
    struct gemm_call other = *chosen;
    for (int i = 0;
         (other.kernel = kernel_present(KERNEL_LIST(kernels), device, i)) != chosen->kernel; i++) {
        const char *why = refusal(&other);
        if (why)
            text_append(plan->reason, sizeof plan->reason, "; %s %s", other.kernel->info.name, why);
        else
            text_append(plan->reason, sizeof plan->reason, "; %s is reckoned %.2fx as slow",
                        other.kernel->info.name, cost(&other) / cost(chosen));
    }
}

static pumice_status select_named(struct gemm_call *call, const char *name)
{
    const void *kernel;
    TRY(kernel_named(KERNEL_LIST(kernels), call->queue->device, name, &kernel));
    call->kernel = kernel;
    const char *why = refusal(call);
    return why ? FAILURE(PUMICE_UNSUPPORTED, "kernel %s %s", name, why) : PUMICE_OK;
}

static pumice_status select_fastest(struct gemm_call *call)
{
    const struct gemm_kernel *best = NULL;
    double least = 0;
    for (int i = 0; (call->kernel = kernel_present(KERNEL_LIST(kernels), call->queue->device, i));
         i++)
        if (!refusal(call) && (!best || cost(call) < least)) {
            best = call->kernel;
            least = cost(call);
        }
    call->kernel = best;
    return best ? PUMICE_OK
                : INVALID("C is %" PRId64 " x %" PRId64
                          ", and the limit on a GPU is 2^31 tiles of 64 x 64",
                          call->work.first.m, call->work.first.n);
}

pumice_status gemm_select(struct gemm_call *call, const char *name, pumice_plan *plan)
{
    TRY(pumice_device_supported(call->queue->device));
    TRY(name ? select_named(call, name) : select_fastest(call));
    if (!plan)
        return PUMICE_OK;
    plan->kernel = call->kernel->info.name;
    text_append(plan->reason, sizeof plan->reason, "%s", call->kernel->info.about);
    if (name)
        text_append(plan->reason, sizeof plan->reason, "; asked for by name");
    else
        explain(call, plan);
    return PUMICE_OK;
}
