#include "cli/job.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/util.h"
#include "cli/progress.h"

struct possession {
    struct possession *next;
    void *memory; /* from pumice_alloc */
    struct tensor tensor;
};

static pumice_status add_possession(struct job *job)
{
    struct possession *possession = calloc(1, sizeof *possession);
    if (!possession)
        return OUT_OF_HOST_MEMORY();
    possession->next = job->possessions;
    job->possessions = possession;
    return PUMICE_OK;
}

pumice_status job_start(struct job *job, const char *device)
{
    job->info.size = sizeof job->info;
    TRY(pumice_device_open(device, &job->device));
    TRY(pumice_device_supported(job->device));
    TRY(pumice_device_describe(job->device, &job->info));
    return pumice_queue_create(job->device, NULL, &job->queue);
}

pumice_status job_release(struct job *job)
{
    struct outcome outcome = {0};
    if (job->queue)
        outcome_note(&outcome, pumice_queue_wait(job->queue, PUMICE_FOREVER));
    for (struct possession *possession; (possession = job->possessions); free(possession)) {
        job->possessions = possession->next;
        if (possession->memory)
            outcome_note(&outcome, pumice_free(job->device, possession->memory));
        tensor_close(&possession->tensor);
    }
    return outcome_return(&outcome);
}

pumice_status job_end(struct job *job, pumice_status status)
{
    struct outcome outcome = {0};
    outcome_note(&outcome, status);
    outcome_note(&outcome, job_release(job));
    outcome_note(&outcome, pumice_queue_destroy(job->queue));
    progress_end();
    return outcome_return(&outcome);
}

pumice_status job_alloc(struct job *job, pumice_memory_class memory_class, int64_t bytes,
                        void **memory)
{
    TRY(add_possession(job));
    TRY(pumice_alloc(job->device, memory_class, (uint64_t)MAX(bytes, 1), memory));
    job->possessions->memory = *memory;
    return PUMICE_OK;
}

pumice_status job_open(struct job *job, const char *role, const char *spec, int least, int most,
                       struct tensor **tensor)
{
    TRY(add_possession(job));
    *tensor = &job->possessions->tensor;
    TRY(tensor_open(spec, *tensor));
    int rank = (*tensor)->rank;
    if (rank < least || rank > most)
        return INVALID("%s, %s, has the shape %s, and must have at %s %d dimension%s", role, spec,
                       tensor_shape_text(*tensor).text, rank < least ? "least" : "most",
                       rank < least ? least : most, (rank < least ? least : most) == 1 ? "" : "s");
    return PUMICE_OK;
}

pumice_status job_place(struct job *job, struct tensor *tensor, pumice_type type,
                        pumice_memory_class memory_class, const void **data)
{
    TRY(tensor_convert(tensor, type));
    *data = tensor->data;
    if (job->info.backend == PUMICE_CPU)
        return PUMICE_OK;
    int64_t bytes = tensor->count * pumice_type_bytes(type);
    void *copy;
    TRY(job_alloc(job, memory_class, bytes, &copy));
    *data = copy;
    return pumice_copy(job->queue, copy, tensor->data, (uint64_t)bytes);
}

pumice_status job_save(struct job *job, const char *spec, pumice_type type, int rank,
                       const int64_t *shape, const void *data)
{
    TRY(pumice_queue_wait(job->queue, PUMICE_FOREVER));
    progress_step("writing the result");
    if (job->info.backend == PUMICE_CPU)
        return tensor_save(spec, type, rank, shape, data);
    uint64_t bytes = (uint64_t)(shape_count(rank, shape) * pumice_type_bytes(type));
    void *host = malloc(MAX(bytes, 1));
    if (!host)
        return OUT_OF_HOST_MEMORY();
    pumice_status status = pumice_copy(job->queue, host, data, bytes);
    if (status == PUMICE_OK)
        status = tensor_save(spec, type, rank, shape, host);
    free(host);
    return status;
}

void job_explain(const struct job *job, const pumice_plan *plan)
{
    printf("device:    %s, %s (%s)\nkernel:    %s\nwhy:       %s\nworkspace: %" PRIu64 " bytes\n",
           job->info.name, job->info.product, job->info.target, plan->kernel, plan->reason,
           plan->workspace_bytes);
}
