#include "cli/job.h"

#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/interruption.h"
#include "base/number.h"
#include "base/util.h"
#include "cli/progress.h"

struct possession {
    struct tensor tensor; /* first, so that a tensor leads to its possession */
    const char *role, *spec;
    void *memory; /* from pumice_alloc */
    struct possession *next;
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

/* ---- Files that change while they are mapped ---- */

static const struct job *reading_job;

/* For a signal handler, which cannot use stderr. A path's control characters become '?'. */
static void say(const char *text)
{
    for (; *text; text++)
        if (write(STDERR_FILENO, (unsigned char)*text < ' ' ? "?" : text, 1) != 1)
            return;
}

/* Reading past the end of a mapped file raises SIGBUS. Any other cause gets the default action. */
static void on_bus_error(int number, siginfo_t *info, void *context)
{
    static atomic_flag is_reported = ATOMIC_FLAG_INIT;
    (void)context;
    for (const struct possession *one = reading_job->possessions; one; one = one->next) {
        const struct input_file *file = &one->tensor.file;
        if (!file->data || (uintptr_t)info->si_addr - (uintptr_t)file->data >= (size_t)file->bytes)
            continue;
        while (atomic_flag_test_and_set(&is_reported)) /* by another thread, which exits */
            pause();
        say("pumice: "), say(one->role), say(", "), say(one->spec);
        say(": it was truncated while in use");
        (void)!write(STDERR_FILENO, "\n", 1);
        interruption_remove_files();
        _exit(EXIT_FAILURE);
    }
    signal(number, SIG_DFL);
    raise(number);
}

static void catch_bus_errors(const struct job *job)
{
    reading_job = job;
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
              NULL);
}

/* A file that is written again, or loses only part of its last page, raises no signal. */
static pumice_status check_inputs(const struct job *job)
{
    for (const struct possession *one = job->possessions; one; one = one->next)
        TRY(WITH_CONTEXT(input_check_unchanged(&one->tensor.file), "%s, %s", one->role, one->spec));
    return PUMICE_OK;
}

/* ---- The job ---- */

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
    if (reading_job)
        signal(SIGBUS, SIG_DFL);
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
    job->possessions->role = role, job->possessions->spec = spec;
    *tensor = &job->possessions->tensor;
    catch_bus_errors(job);
    TRY(tensor_open(spec, *tensor));
    int rank = (*tensor)->rank;
    if (rank < least || rank > most)
        return INVALID("%s, %s, has the shape %s, and must have at %s %d dimension%s", role, spec,
                       tensor_shape_text(*tensor).text, rank < least ? "least" : "most",
                       rank < least ? least : most, (rank < least ? least : most) == 1 ? "" : "s");
    return PUMICE_OK;
}

pumice_status job_convert(struct tensor *tensor, pumice_type type)
{
    const struct possession *owner = (const struct possession *)tensor;
    TRY(WITH_CONTEXT(tensor_convert(tensor, type), "%s, %s", owner->role, owner->spec));
    struct overflows overflows = tensor->overflows;
    if (overflows.count)
        fprintf(stderr,
                "pumice: warning: %s, %s: %" PRId64
                " value%s past the range of %s became infinite, such as %g\n",
                owner->role, owner->spec, overflows.count, overflows.count == 1 ? "" : "s",
                type_name(type), overflows.first);
    tensor->overflows = (struct overflows){0};
    return PUMICE_OK;
}

pumice_status job_place(struct job *job, struct tensor *tensor, pumice_type type,
                        pumice_memory_class memory_class, const void **data)
{
    TRY(job_convert(tensor, type));
    *data = tensor->data;
    if (job->info.backend == PUMICE_CPU)
        return PUMICE_OK;
    int64_t bytes = tensor->count * pumice_type_bytes(type);
    void *copy;
    TRY(job_alloc(job, memory_class, bytes, &copy));
    *data = copy;
    return pumice_copy(job->queue, copy, tensor->data, (uint64_t)bytes);
}

/* ---- The result ---- */

/* f16 is the one type whose range an ordinary sum passes. */
static void warn_of_infinite_halves(const struct array_form *form, const uint16_t *halves)
{
    int64_t count = form->type == PUMICE_F16 ? shape_count(form->rank, form->shape) : 0;
    int64_t infinite = 0;
    for (int64_t i = 0; i < count; i++)
        infinite += (halves[i] & 0x7fff) == 0x7c00;
    if (infinite)
        fprintf(stderr,
                "pumice: warning: the result is infinite in %" PRId64
                " place%s; f16 ends at %d, and --out-type f32 goes further\n",
                infinite, infinite == 1 ? "" : "s", F16_LARGEST);
}

static pumice_status save_from_host(const char *spec, const struct array_form *form,
                                    const void *data)
{
    warn_of_infinite_halves(form, data);
    return tensor_save(spec, form, data);
}

pumice_status job_save(struct job *job, const char *spec, const struct array_form *form,
                       pumice_memory_class memory_class, const void *data)
{
    TRY(pumice_queue_wait(job->queue, PUMICE_FOREVER));
    TRY(check_inputs(job));
    progress_step("writing the result");
    if (job->info.backend == PUMICE_CPU || memory_class != PUMICE_MEMORY_DEVICE)
        return save_from_host(spec, form, data);
    uint64_t bytes = (uint64_t)array_bytes(form);
    void *host = malloc(MAX(bytes, 1));
    if (!host)
        return OUT_OF_HOST_MEMORY();
    pumice_status status = pumice_copy(job->queue, host, data, bytes);
    if (status == PUMICE_OK)
        status = save_from_host(spec, form, host);
    free(host);
    return status;
}

void job_explain(const struct job *job, const pumice_plan *plan)
{
    printf("device:    %s, %s (%s)\nkernel:    %s\nwhy:       %s\nworkspace: %" PRIu64 " bytes\n",
           job->info.name, job->info.product, job->info.target, plan->kernel, plan->reason,
           plan->workspace_bytes);
    fflush(stdout);
}
