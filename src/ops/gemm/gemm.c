/* GEMM's public calls: check, select, find a workspace, enqueue. */
#include "ops/gemm/gemm.h"

#include <inttypes.h>

#include "base/util.h"
#include "runtime/memory.h"

enum { WORKSPACE_ALIGNMENT = 256 };

static pumice_status start_call(pumice_queue *queue, const pumice_gemm_params *given,
                                pumice_gemm_params *params, struct gemm_call *call,
                                pumice_plan *plan)
{
    REQUIRE(queue);
    *call = (struct gemm_call){.queue = queue};
    TRY(gemm_check(given, params, &call->args));
    return gemm_select(call, params->kernel, plan);
}

static uint64_t workspace_bytes(const struct gemm_call *call)
{
    const struct gemm_family *family = call->kernel->family;
    bool empty = !call->args.m || !call->args.n;
    return family->workspace_bytes && !empty ? (uint64_t)family->workspace_bytes(call) : 0;
}

static pumice_status find_addresses(struct gemm_call *call)
{
    pumice_device *device = call->queue->device;
    TRY(memory_for_kernels(device, "a", &call->args.a.data));
    TRY(memory_for_kernels(device, "b", &call->args.b.data));
    TRY(memory_for_kernels(device, "c", (const void **)&call->args.c));
    TRY(memory_for_kernels(device, "bias", &call->args.bias));
    return memory_for_kernels(device, "workspace", (const void **)&call->workspace);
}

static pumice_status enqueue(struct gemm_call *call, uint64_t needed)
{
    if (call->workspace || !needed)
        return call->kernel->family->enqueue(call);
    TRY(scratch_take(call->queue, needed, &call->workspace));
    pumice_status status = call->kernel->family->enqueue(call);
    pumice_status given_back = scratch_give_back(call->queue, call->workspace);
    return status != PUMICE_OK ? status : given_back;
}

pumice_status pumice_gemm(pumice_queue *queue, const pumice_gemm_params *given)
{
    pumice_gemm_params params;
    struct gemm_call call;
    TRY(start_call(queue, given, &params, &call, NULL));
    if (!call.args.m || !call.args.n)
        return PUMICE_OK;
    uint64_t needed = workspace_bytes(&call);
    call.workspace = needed ? params.workspace : NULL;
    if (call.workspace &&
        (params.workspace_bytes < needed || !is_aligned(call.workspace, WORKSPACE_ALIGNMENT)))
        return INVALID("the workspace is %" PRIu64 " bytes at %p, and kernel %s needs %" PRIu64
                       ", aligned to %d",
                       params.workspace_bytes, params.workspace, call.kernel->info.name, needed,
                       WORKSPACE_ALIGNMENT);
    TRY(find_addresses(&call));
    TRY(queue_lock(queue));
    return queue_unlock(queue, enqueue(&call, needed));
}

pumice_status pumice_gemm_plan(pumice_queue *queue, const pumice_gemm_params *given,
                               pumice_plan *plan)
{
    pumice_gemm_params params;
    struct gemm_call call;
    pumice_plan ours = {0};
    TRY(start_call(queue, given, &params, &call, &ours));
    ours.workspace_bytes = workspace_bytes(&call);
    return struct_export(plan, &ours, sizeof ours, "pumice_plan");
}

pumice_status pumice_gemm_prepare(pumice_queue *queue, const pumice_gemm_params *given)
{
    pumice_gemm_params params;
    struct gemm_call call;
    TRY(start_call(queue, given, &params, &call, NULL));
    if (call.kernel->family->load)
        TRY(call.kernel->family->load(&call));
    void *scratch = NULL;
    if (!params.workspace)
        TRY(pumice_queue_alloc(queue, workspace_bytes(&call), &scratch));
    return pumice_queue_free(queue, scratch);
}
