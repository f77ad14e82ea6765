/* GEMM's public calls: check, select, find a workspace, enqueue. */
#include "ops/gemm/gemm.h"

#include "base/util.h"
#include "ops/gemm/complex.h"
#include "ops/gemm/tuning.h"
#include "runtime/memory.h"

static pumice_status start_call(const pumice_gemm_params *given, pumice_gemm_params *params,
                                struct gemm_call *call, pumice_plan *plan)
{
    TRY(gemm_check(given, params, call));
    return gemm_select(call, params->kernel, plan);
}

static pumice_status find_addresses(struct gemm_call *call, const pumice_gemm_params *params)
{
    pumice_device *device = call->queue->device;
    gemm_work *work = &call->work;
    bool swapped = work->first.a.data != params->a;
    TRY(memory_for_kernels(device, swapped ? "b" : "a", &work->first.a.data));
    TRY(memory_for_kernels(device, swapped ? "a" : "b", &work->first.b.data));
    TRY(memory_for_kernels(device, "c", (const void **)&work->first.c));
    TRY(memory_for_kernels(device, "bias", &work->first.bias));
    TRY(memory_for_kernels(device, swapped ? "b_scale" : "a_scale",
                           (const void **)&work->first.a.scale.data));
    TRY(memory_for_kernels(device, swapped ? "a_scale" : "b_scale",
                           (const void **)&work->first.b.scale.data));
    TRY(memory_for_kernels(device, "ends", (const void **)&work->ends.data));
    TRY(memory_for_kernels(device, "device_alpha", &work->device_alpha));
    return memory_for_kernels(device, "device_beta", &work->device_beta);
}

static pumice_status enqueue(struct gemm_call *call, const pumice_gemm_params *params)
{
    struct workspace workspace = {params->workspace, params->workspace_bytes};
    TRY(workspace_begin(call->queue, &workspace, gemm_workspace_bytes(call)));
    return workspace_end(call->queue, &workspace, gemm_enqueue(call, workspace.memory));
}

static __attribute__((noinline)) pumice_status multiply(pumice_queue *queue,
                                                        const pumice_gemm_params *params)
{
    REQUIRE(queue);
    if (gemm_is_complex(params))
        return complex_gemm(queue, params);
    struct gemm_call call = {.queue = queue};
    pumice_gemm_params checked;
    TRY(start_call(params, &checked, &call, NULL));
    if (!call.work.count)
        return PUMICE_OK;
    if (device_is_gpu(queue->device))
        TRY(find_addresses(&call, &checked));
    shape_log(&call);
    TRY(queue_lock(queue));
    return queue_unlock(queue, enqueue(&call, &checked));
}

pumice_status pumice_gemm(pumice_queue *queue, const pumice_gemm_params *params)
{
    return queue && gemm_take_shortcut(queue, params) ? PUMICE_OK : multiply(queue, params);
}

pumice_status pumice_gemm_plan(pumice_queue *queue, const pumice_gemm_params *params,
                               pumice_plan *plan)
{
    REQUIRE(queue);
    if (gemm_is_complex(params))
        return complex_plan(queue, params, plan);
    struct gemm_call call = {.queue = queue};
    pumice_gemm_params checked;
    pumice_plan ours = {0};
    TRY(start_call(params, &checked, &call, &ours));
    ours.workspace_bytes = (uint64_t)gemm_workspace_bytes(&call);
    return struct_export(plan, &ours, sizeof ours, "pumice_plan");
}

pumice_status pumice_gemm_prepare(pumice_queue *queue, const pumice_gemm_params *params)
{
    REQUIRE(queue);
    if (gemm_is_complex(params))
        return complex_prepare(queue, params);
    struct gemm_call call = {.queue = queue};
    pumice_gemm_params checked;
    TRY(start_call(params, &checked, &call, NULL));
    if (!call.work.count)
        return PUMICE_OK;
    TRY(gemm_load(&call));
    if (checked.workspace)
        return PUMICE_OK;
    struct workspace workspace = {0};
    TRY(queue_lock(queue));
    pumice_status status = workspace_begin(queue, &workspace, gemm_workspace_bytes(&call));
    return queue_unlock(queue, workspace_end(queue, &workspace, status));
}
