/* The public calls for contractions, and the running of their plans. */
#include "base/text.h"
#include "ops/contract/contraction.h"
#include "runtime/memory.h"

/* ---- The work ---- */

static bool reads_c(const pumice_contract_params *p)
{
    return p->beta != 0 || p->beta_imaginary != 0;
}

static pumice_gemm_params product_of(struct contraction *job, void *workspace)
{
    const pumice_contract_params *p = &job->params;
    struct matrices a = job->matrices[OF_A], b = job->matrices[OF_B], c = job->matrices[OF_C];
    job->batch =
        (pumice_gemm_batch){sizeof job->batch, job->extents[BATCH], a.step, b.step, c.step};
    return (pumice_gemm_params){
        .size = sizeof(pumice_gemm_params),
        .m = job->extents[M],
        .n = job->extents[N],
        .k = job->extents[K],
        .type = job->staged[OF_A] ? job->staged_types[OF_A] : p->type,
        .c_type = job->staged[OF_C] ? job->staged_types[OF_C] : p->c_type,
        .layout = c.transposed ? PUMICE_COLUMN_MAJOR : PUMICE_ROW_MAJOR,
        .transpose_a = a.transposed != c.transposed,
        .transpose_b = b.transposed != c.transposed,
        .a = contraction_address(job, OF_A, workspace),
        .b = contraction_address(job, OF_B, workspace),
        .c = contraction_address(job, OF_C, workspace),
        .lda = a.stride,
        .ldb = b.stride,
        .ldc = c.stride,
        .alpha = p->alpha,
        .beta = p->beta,
        .precision = p->precision,
        .batch = &job->batch,
        .flags = p->flags,
        .conjugate_a = p->conjugate_a,
        .conjugate_b = p->conjugate_b,
        .alpha_imaginary = p->alpha_imaginary,
        .beta_imaginary = p->beta_imaginary,
    };
}

static pumice_status run_sweep(const struct contraction *job, const struct sweep *sweep,
                               const void *workspace)
{
    return sweep_enqueue(job->queue, sweep,
                         (void *)((uintptr_t)workspace + (uintptr_t)job->partial_sums));
}

/* The caller's workspace holds what this file plans for, and then the product's own. */
static pumice_status multiply(struct contraction *job, char *workspace)
{
    struct sweep sweep;
    for (enum tensor tensor = OF_A; tensor < TENSORS; tensor++) {
        if (job->staged[tensor] || job->is_swept)
            TRY(memory_for_kernels(job->queue->device, (const char[]){"abc"[tensor], '\0'},
                                   (const void **)&job->views[tensor].data));
        if (!job->staged[tensor] || (tensor == OF_C && !reads_c(&job->params)))
            continue;
        contraction_staging(job, tensor, false, workspace, &sweep);
        TRY(run_sweep(job, &sweep, workspace));
    }
    if (job->is_swept) {
        contraction_sweep(job, workspace, &sweep);
        return run_sweep(job, &sweep, workspace);
    }
    pumice_gemm_params product = product_of(job, workspace);
    if (job->params.workspace) {
        product.workspace = (char *)job->params.workspace + job->room.bytes;
        product.workspace_bytes = job->params.workspace_bytes - (uint64_t)job->room.bytes;
    }
    TRY(pumice_gemm(job->queue, &product));
    if (!job->staged[OF_C])
        return PUMICE_OK;
    contraction_staging(job, OF_C, true, workspace, &sweep);
    return run_sweep(job, &sweep, workspace);
}

/* ---- The calls ---- */

pumice_status pumice_contract(pumice_queue *queue, const pumice_contract_params *params)
{
    REQUIRE(queue);
    struct contraction job = {.queue = queue};
    TRY(contraction_plan(params, &job));
    if (!job.room.bytes)
        return multiply(&job, NULL);

    struct workspace workspace = {job.params.workspace, job.params.workspace_bytes};
    TRY(queue_lock(queue));
    TRY(queue_unlock(queue, workspace_begin(queue, &workspace, job.room.bytes)));
    struct outcome outcome = {0};
    outcome_note(&outcome, multiply(&job, workspace.memory));
    if (!workspace.given)
        outcome_note(&outcome, pumice_queue_free(queue, workspace.memory));
    return outcome_return(&outcome);
}

pumice_status pumice_contract_plan(pumice_queue *queue, const pumice_contract_params *params,
                                   pumice_plan *plan)
{
    REQUIRE(queue);
    struct contraction job = {.queue = queue};
    TRY(contraction_plan(params, &job));
    pumice_plan ours = {.size = sizeof ours};
    pumice_gemm_params product = product_of(&job, (void *)WORKSPACE_ALIGNMENT);
    if (job.is_swept) {
        ours.kernel = "sweep";
        text_append(ours.reason, sizeof ours.reason,
                    "element by element, as there is no matrix product");
    } else {
        TRY(pumice_gemm_plan(queue, &product, &ours));
    }
    ours.workspace_bytes += (uint64_t)job.room.bytes;
    for (enum tensor tensor = OF_A; tensor < TENSORS; tensor++)
        if (job.staged[tensor])
            text_append(ours.reason, sizeof ours.reason, "; %c is %s", "ABC"[tensor],
                        tensor != OF_C && job.summed[tensor] ? "summed first" : "copied");
    return struct_export(plan, &ours, sizeof ours, "pumice_plan");
}

pumice_status pumice_contract_shape(const pumice_contract_params *given, int32_t *rank,
                                    int64_t shape[PUMICE_MOST_AXES])
{
    REQUIRE(rank);
    REQUIRE(shape);
    struct contraction job = {0};
    struct equation equation;
    TRY(contraction_read(given, &job, &equation));
    *rank = equation.ranks[OF_C];
    for (int axis = 0; axis < *rank; axis++)
        shape[axis] = equation.sizes[equation.labels[OF_C][axis]];
    return PUMICE_OK;
}
