#include "conformance/conformance.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "conformance/trial.h"
#include "runtime/device.h"

/* A kernel may refuse this many cases for each that it is to pass. */
enum { MOST_REFUSALS = 20 };

static const char *copy_policy_name(const pumice_device *device, int index)
{
    (void)device;
    static const char *const names[] = {"auto", "engine", "kernel"};
    return index < COUNT_OF(names) ? names[index] : NULL;
}

static const char *only_kernel(const pumice_device *device, int index)
{
    (void)device;
    return index == 0 ? "default" : NULL;
}

static const char *only_gpu_kernel(const pumice_device *device, int index)
{
    return device_runs_kernels(device) ? only_kernel(device, index) : NULL;
}

static const struct operation {
    const char *name;
    pumice_status (*run)(struct trial *); /* one random case, or NULL */
    const char *(*kernel)(const pumice_device *, int index);
    pumice_status (*sweep)(struct trial *); /* all the fixed cases, or NULL */
} operations[] = {
    {"copy", trial_copy, copy_policy_name},
    {"fill", trial_fill, only_kernel},
    {"convert", trial_convert, only_kernel},
    {"spin", NULL, only_gpu_kernel, sweep_spin},
    {"sort", NULL, only_gpu_kernel, sweep_sort},
    {"embed", trial_embed, pumice_embed_kernel, sweep_embed},
    {"backward", trial_backward, pumice_embed_kernel, sweep_backward},
    {"cache", NULL, only_gpu_kernel, sweep_cache},
    {"quantize", trial_quantize, only_kernel},
    {"gemm", trial_gemm, pumice_gemm_kernel, sweep_gemm},
    {"complex", trial_complex, complex_kernel, sweep_complex},
    {"contract", trial_contract, only_kernel, sweep_contract},
};

static pumice_status run_cases(const struct operation *operation, struct trial *trial,
                               struct conformance_options options)
{
    if (operation->sweep)
        TRY(WITH_CONTEXT(operation->sweep(trial), "a fixed case (%s)", trial->description));
    int wanted = trial->passed + (operation->run ? options.cases : 0);
    for (int drawn = 0; trial->passed < wanted; drawn++) {
        if (drawn > MOST_REFUSALS * options.cases)
            return MISMATCH("it refuses nearly every case");
        uint64_t seed = options.first_seed + (uint64_t)drawn;
        trial->random = (struct random){seed};
        trial->aligned = random_one_in(&trial->random, 2);
        trial->starts_aligned = random_one_in(&trial->random, 3);
        TRY(WITH_CONTEXT(trial_end_case(trial, operation->run(trial)), "seed %" PRIu64 " (%s)",
                         seed, trial->description));
    }
    return PUMICE_OK;
}

static void run_kernel(pumice_device *device, const struct operation *operation, int index,
                       struct conformance_options options, struct trial *trial,
                       struct conformance_result *result)
{
    pumice_queue_options queue_options = {.size = sizeof queue_options, .name = operation->name};
    if (operation->kernel == copy_policy_name)
        queue_options.copy_policy = (pumice_copy_policy)(PUMICE_COPY_AUTO + index);
    if (operation->run == trial_gemm && options.gemm_cases)
        options.cases = options.gemm_cases;
    *trial = (struct trial){.kernel = result->kernel, .longest = options.longest, .aligned = true};
    if (!outcome_note(&result->outcome, pumice_queue_create(device, &queue_options, &trial->queue)))
        return;
    outcome_note(&result->outcome, run_cases(operation, trial, options));
    result->passed = trial->passed;
    outcome_note(&result->outcome, pumice_queue_destroy(trial->queue));
}

pumice_status conformance_run(pumice_device *device, struct conformance_options options,
                              conformance_listener *listener, void *context)
{
    TRY(pumice_device_supported(device));
    struct trial *trial = calloc(1, sizeof *trial);
    if (!trial)
        return OUT_OF_HOST_MEMORY();
    struct outcome first = {0};
    bool found = false;
    for (const struct operation *operation = operations;
         operation < operations + COUNT_OF(operations); operation++) {
        const char *kernel;
        for (int index = 0; (kernel = operation->kernel(device, index)); index++) {
            if (options.kernel && strcmp(options.kernel, kernel) != 0)
                continue;
            found = true;
            struct conformance_result result = {operation->name, kernel};
            run_kernel(device, operation, index, options, trial, &result);
            listener(&result, context);
            outcome_note(&first, WITH_CONTEXT(outcome_return(&result.outcome), "%s kernel %s",
                                              operation->name, kernel));
        }
    }
    free(trial);
    return found ? outcome_return(&first)
                 : INVALID("the device has no kernel \"%s\"", options.kernel);
}
