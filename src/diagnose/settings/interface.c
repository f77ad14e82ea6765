/* pumice_rocm_settings: the rules of `pumice run`, for a program that is already running. */
#include <limits.h>
#include <unistd.h>

#include "diagnose/settings/rules.h"
#include "pumice/rocm.h"

/* ROCr holds /dev/kfd open from the moment it has read its variables. */
static bool rocm_has_started(struct machine *machine)
{
    strings descriptors = folder_names(&machine->region, "/proc/self/fd");
    FOR_EACH (name, descriptors) {
        char target[PATH_MAX] = "";
        if (readlink(path_join(&machine->region, "/proc/self/fd", *name), target,
                     sizeof target - 1) > 0 &&
            same_text(target, host_path(machine, "/dev/kfd")))
            return true;
    }
    return false;
}

static pumice_status decide(struct machine *machine, const pumice_rocm_options *options,
                            struct plan *plan)
{
    int preset = 0;
    while (options->preset && preset_names[preset] &&
           !same_text(preset_names[preset], options->preset))
        preset++;
    if (!preset_names[preset])
        return INVALID("the preset is \"%s\", and must be default, throughput or none",
                       options->preset);
    const char *const self[] = {"/proc/self/exe", NULL}, *const named[] = {options->program, NULL};
    TRY(make_plan(machine,
                  (struct plan_request){(enum preset)preset, options->profile,
                                        options->program ? named : NULL, self, !options->program},
                  plan));
    FOR_EACH (decision, plan->decisions)
        if (decision->kind == DECISION_SET && !options->program && rocm_has_started(machine))
            return FAILURE(PUMICE_UNSUPPORTED,
                           "ROCm has started in this process, and would ignore %s: ask before the "
                           "first call of HIP or MPI",
                           decision->variable);
    return PUMICE_OK;
}

pumice_status pumice_rocm_settings(const pumice_rocm_options *given, pumice_rocm_setting *each,
                                   void *context)
{
    REQUIRE(each);
    pumice_rocm_options options = {0};
    if (given)
        TRY(struct_import(&options, sizeof options, given, "pumice_rocm_options"));
    struct machine machine;
    struct plan plan = {0};
    pumice_status status = machine_open(&machine, options.root);
    if (status == PUMICE_OK)
        status = decide(&machine, &options, &plan);
    FOR_EACH (decision, plan.decisions)
        if (status == PUMICE_OK && decision->kind == DECISION_SET)
            each(decision->variable, decision->value, decision->reason, context);
    machine_close(&machine);
    return status;
}
