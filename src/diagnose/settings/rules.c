#include "diagnose/settings/rules.h"

#include <stdlib.h>

#include "base/targets.h"
#include "base/util.h"
#include "diagnose/machine/overrides.h"

const char *const preset_names[] = {"default", "throughput", "none", NULL};

/* ---- Conditions ---- */

static bool any_gpu(const struct machine *machine, const struct amd_gpu *gpu)
{
    return machine && gpu;
}

/* HIP 6.4.43484 came with ROCm 6.4.2. */
static bool hip_too_old_for_rccl(const struct machine *machine)
{
    const struct rocm_version *version = &machine->version;
    if (version->major != 6 || version->minor != 4)
        return rocm_before(machine, 6, 4);
    return version->hip_build ? version->hip_build < 43484
                              : version->patch == 0 || version->patch == 1;
}

static bool fails_rccl_check(const struct machine *machine, const struct amd_gpu *gpu)
{
    int least = same_text(gpu->chip, "gfx942") ? 177 : same_text(gpu->chip, "gfx950") ? 24 : 0;
    return least &&
           (hip_too_old_for_rccl(machine) || (gpu->firmware >= 0 && gpu->firmware < least));
}

static bool has_slow_collectives(const struct machine *machine, const struct amd_gpu *gpu)
{
    return same_text(gpu->chip, "gfx90a") && rocm_from(machine, 7, 13);
}

static bool has_large_pools(const struct machine *machine, const struct amd_gpu *gpu)
{
    return gpu && rocm_from(machine, 6, 0) && rocm_before(machine, 6, 2);
}

static const char *rccl_unused(const struct machine *machine, const struct amd_gpu *gpu)
{
    bool unused = gpu && machine->software.is_complete && !software_has(machine, "librccl");
    return unused ? "only RCCL needs it, and the program does not link RCCL" : NULL;
}

static const char *outside_data_centre(const struct amd_gpu *gpu)
{
    if (!gpu->chip)
        return "the chip is unknown";
    return is_consumer_apu(gpu) ? "a data centre's settings are not carried to an APU" : NULL;
}

static const char *scratch_harm(const struct machine *machine, const struct amd_gpu *gpu)
{
    (void)machine;
    return same_text(gpu->chip, "gfx906") ? "it was measured as a slowdown on MI50 (gfx906)"
                                          : outside_data_centre(gpu);
}

bool engines_unsafe(const struct amd_gpu *gpu)
{
    const struct target *target = gpu->chip ? target_find(gpu->chip) : NULL;
    return target ? target->features & FEATURE_NO_ENGINE : chip_generation(gpu->chip) == 8;
}

static const char *engine_harm(const struct machine *machine, const struct amd_gpu *gpu)
{
    (void)machine;
    return engines_unsafe(gpu)
               ? "ROCr keeps this chip's copy engines off, and 1 would force them on"
               : outside_data_centre(gpu);
}

/* ---- Decisions ---- */

static bool is_decided(const struct plan *plan, const char *variable)
{
    FOR_EACH (decision, plan->decisions)
        if (same_text(decision->variable, variable) && decision->kind != DECISION_LEFT_OUT)
            return true;
    return false;
}

static void decide(struct machine *machine, struct plan *plan, struct decision decision)
{
    if (is_decided(plan, decision.variable))
        return;
    const char *theirs = machine_variable(machine, decision.variable);
    if (!theirs)
        theirs = getenv(decision.variable); /* a profile can name any variable */
    if (theirs && decision.kind == DECISION_LEFT_OUT)
        return;
    if (theirs) {
        decision.kind = DECISION_KEPT;
        decision.reason = same_text(theirs, decision.value) ? "it is set already"
                          : decision.is_private
                              ? "your value stands in place of the profile's"
                              : region_print(&machine->region, "your value stands in place of %s",
                                             shell_word(&machine->region, decision.value));
        decision.value = theirs;
    }
    if (decision.kind == DECISION_SET)
        machine_set_variable(machine, decision.variable, decision.value);
    APPEND(&machine->region, plan->decisions, decision);
}

static const char *planned_chip(const struct machine *machine, const struct amd_gpu *gpu)
{
    if (!gpu->selected || !gpu->chip)
        return NULL;
    if (gpu->override)
        return gpu->effective_chip;
    const char *stand_in = safe_stand_in(machine, gpu);
    return stand_in && !(machine->software.is_install && rocblas_serves(machine, gpu)) ? stand_in
                                                                                       : gpu->chip;
}

/* Why an override would be a guess, and how to get one. */
static const char *doubt(struct machine *machine, const struct amd_gpu *gpu)
{
    struct region *region = &machine->region;
    const struct software *software = &machine->software;
    if (!software->is_install)
        return region_print(region,
                            "%s could not be followed throughout, and an override would break any "
                            "code built for %s. Add --for with the program that it starts",
                            software->place, gpu->chip);
    return region_print(
        region,
        "no GPU code was found in %s, and an override would break any built for %s. Add --for with "
        "the program or library that it loads; if it uses the ROCm install, add --for %s",
        software->place, gpu->chip,
        shell_word(region, software->install_folder
                               ? machine_path(machine, software->install_folder)
                               : "PATH"));
}

static void apply_overrides(struct machine *machine, const struct rule *rule, struct plan *plan)
{
    struct region *region = &machine->region;
    FOR_EACH (gpu, machine->gpus) {
        const char *chip = planned_chip(machine, gpu);
        if (gpu->selected && gpu->override && !is_decided(plan, gpu->override)) {
            const char *reason = gpu->verdict >= OVERRIDE_UNSAFE
                                     ? "it is yours, but it will fail: see `pumice doctor`"
                                     : "it is set already";
            APPEND(region, plan->decisions,
                   ((struct decision){DECISION_KEPT, gpu->override,
                                      machine_variable(machine, gpu->override), reason}));
        }
        if (gpu->override || !chip || same_text(chip, gpu->chip))
            continue;
        if (plan->is_guess) {
            decide(machine, plan,
                   (struct decision){DECISION_LEFT_OUT, rule->variable, NULL, doubt(machine, gpu)});
            return;
        }
        const char *variable = override_variable(machine, gpu, planned_chip);
        struct decision decision = {variable ? DECISION_SET : DECISION_LEFT_OUT,
                                    variable ? variable : rule->variable,
                                    override_value(region, chip)};
        decision.reason = variable
                              ? region_print(region, "%s %s: it poses as %s, whose code it can run",
                                             gpu->chip, rule->reason, chip)
                              : region_print(region,
                                             "%s %s, but the override would break another "
                                             "GPU: see `pumice doctor`",
                                             gpu->chip, rule->reason);
        decide(machine, plan, decision);
    }
}

/* ---- The rules. docs/run.md lists them, and a test holds it to that. ---- */

const struct rule rules[] = {
    {"safe-override", PRESET_DEFAULT, OVERRIDE_VARIABLE, "the stand-in",
     "a library lacks the chip, and has a safe stand-in for it",
     "has no kernels in some of the libraries", "LLVM's AMDGPU.td; ROCm/Tensile issue 1907",
     .apply = apply_overrides},
    {"rccl-check", PRESET_DEFAULT, SCRATCH_VARIABLE, "1",
     "gfx942 with firmware before 177, gfx950 with firmware before 24, or either before ROCm 6.4.2",
     "RCCL's check at start-up demands it with this GPU, firmware and ROCm",
     "validHsaScratchEnvSetting in RCCL", fails_rccl_check, rccl_unused},
    {"rccl-latency", PRESET_DEFAULT, SCRATCH_VARIABLE, "1", "gfx90a on ROCm 7.13 or later",
     "without it RCCL's collectives under 16 MB are reported 5 to 10 times slower on gfx90a",
     "ROCm/rocm-systems pull request 8657", has_slow_collectives, rccl_unused},
    {"signal-pool", PRESET_DEFAULT, POOL_VARIABLE, "64", "ROCm 6.0 and 6.1",
     "in ROCm 6.0 and 6.1 one profiled stream takes all of the kernel's events, and a core then "
     "spins",
     "ROCm/ROCR-Runtime issue 186; ROCm/clr pull request 71", has_large_pools},
    {"keep-scratch", PRESET_THROUGHPUT, SCRATCH_VARIABLE, "1",
     "any chip but gfx906 and consumer APUs",
     "kernels that need much scratch keep it between launches, at a cost in memory",
     "AMD-AGI/Primus base_env.sh; AliceO2Group/AliceO2 pull request 14071", any_gpu, scratch_harm},
    {"copy-engines", PRESET_THROUGHPUT, "HSA_ENABLE_SDMA", "1",
     "any chip but gfx8, gfx1013 and consumer APUs",
     "copies use the copy engines, and leave the compute units free",
     "AMD-AGI/Primus base_env.sh; amd_gpu_agent.cpp in ROCr", any_gpu, engine_harm},
};

const int rule_count = COUNT_OF(rules);

const struct rule *rule_find(const char *id)
{
    for (int i = 0; i < rule_count; i++)
        if (same_text(rules[i].id, id))
            return &rules[i];
    return NULL;
}

const struct amd_gpu *rule_subject(const struct machine *machine, const struct rule *rule)
{
    FOR_EACH (gpu, machine->gpus)
        if (gpu->selected && rule->holds(machine, gpu))
            return gpu;
    return NULL;
}

static void apply_rule(struct machine *machine, const struct rule *rule, struct plan *plan)
{
    if (!rule_subject(machine, rule))
        return;
    struct decision decision = {DECISION_SET, rule->variable, rule->value, rule->reason};
    FOR_EACH (gpu, machine->gpus) {
        const char *harm = gpu->selected && rule->harm ? rule->harm(machine, gpu) : NULL;
        if (harm)
            decision = (struct decision){DECISION_LEFT_OUT, rule->variable, rule->value, harm};
    }
    decide(machine, plan, decision);
}

/* What one rule left out, a later one may have set. */
static void drop_overruled(struct plan *plan)
{
    int kept = 0;
    FOR_EACH (decision, plan->decisions)
        if (decision->kind != DECISION_LEFT_OUT || !is_decided(plan, decision->variable))
            plan->decisions.items[kept++] = *decision;
    plan->decisions.count = kept;
}

/* Such a command loads no GPU code and starts nothing: it is a way to ask what would be set. */
static bool is_inert(const char *const *command)
{
    if (!command || !*command)
        return false;
    const char *name = path_name(*command);
    return is_among(name, "true printenv") || (same_text(name, "env") && !command[1]);
}

pumice_status make_plan(struct machine *machine, struct plan_request request, struct plan *plan)
{
    struct region *region = &machine->region;

    *plan = (struct plan){0};
    if (request.profile)
        TRY(profile_read(region, request.profile, &plan->profile));
    FOR_EACH (item, plan->profile)
        decide(machine, plan,
               (struct decision){DECISION_SET, item->name, item->value,
                                 region_print(region, "from %s", request.profile),
                                 !bears_on_gpus(item->name)});
    if (is_inert(request.command))
        request.command = NULL;
    survey_topology(machine);
    if (machine->gpus.count && request.preset != PRESET_NONE)
        TRY(survey_software(machine,
                            (struct software_request){request.paths, request.command, true}));
    plan->is_guess = (software_is_guessed(machine) && !request.assumes_install) ||
                     software_has(machine, WRAPPER_UNCLEAR);
    survey_runtime(machine);
    for (int i = 0; i < rule_count && request.preset != PRESET_NONE; i++)
        if (rules[i].preset == PRESET_DEFAULT || rules[i].preset == request.preset)
            (rules[i].apply ? rules[i].apply : apply_rule)(machine, &rules[i], plan);
    drop_overruled(plan);
    survey_runtime(machine);
    return region_status(region);
}

/* ---- What to measure ---- */

static bool has_engines(const struct machine *machine, const struct amd_gpu *gpu)
{
    return machine && !engines_unsafe(gpu);
}

static bool has_peers(const struct machine *machine, const struct amd_gpu *gpu)
{
    FOR_EACH (other, machine->gpus)
        if (other != gpu && other->selected)
            return has_engines(machine, gpu);
    return false;
}

static bool is_cdna2_or_later(const struct machine *machine, const struct amd_gpu *gpu)
{
    return machine && chip_is_family(gpu->chip, "CDNA") && !chip_is_family(gpu->chip, "CDNA1");
}

static bool reclaims_in_background(const struct machine *machine, const struct amd_gpu *gpu)
{
    return (chip_is_family(gpu->chip, "CDNA3") || chip_is_family(gpu->chip, "CDNA4")) &&
           !fails_rccl_check(machine, gpu);
}

static const struct rule candidates[] = {
    {.variable = SCRATCH_VARIABLE, "1", .holds = any_gpu},
    {.variable = "HSA_ENABLE_SDMA", "0", .holds = has_engines},
    {.variable = "HSA_ENABLE_PEER_SDMA", "0", .holds = has_peers},
    {.variable = "HSA_ENABLE_INTERRUPT", "0", .holds = any_gpu},
    {.variable = "GPU_MAX_HW_QUEUES", "2", .holds = any_gpu},
    {.variable = "GPU_MAX_HW_QUEUES", "8", .holds = any_gpu},
    {.variable = "HIP_FORCE_DEV_KERNARG", "1", .holds = is_cdna2_or_later},
    {.variable = "HSA_XNACK", "1", .holds = is_cdna2_or_later},
    {.variable = "HSA_ENABLE_SCRATCH_ASYNC_RECLAIM", "0", .holds = reclaims_in_background},
};

static const struct assignment nvidia_candidates[] = {
    {"CUDA_DEVICE_MAX_CONNECTIONS", "1"},
    {"CUDA_DEVICE_MAX_CONNECTIONS", "32"},
    {"CUDA_MODULE_LOADING", "EAGER"},
};

/* What the user or a rule has set is left alone. */
assignments tuning_candidates(struct machine *machine)
{
    assignments found = {0};
    for (int i = 0; i < COUNT_OF(candidates); i++) {
        const struct rule *row = &candidates[i];
        if (rule_subject(machine, row) && !machine_variable(machine, row->variable))
            APPEND(&machine->region, found, ((struct assignment){row->variable, row->value}));
    }
    bool nvidia = machine_has(machine, "/dev/nvidiactl") ||
                  machine_has(machine, "/usr/lib/wsl/lib/libcuda.so.1");
    for (int i = 0; nvidia && i < COUNT_OF(nvidia_candidates); i++) {
        const char *name = nvidia_candidates[i].name;
        if (!machine_variable(machine, name) && !getenv(name))
            APPEND(&machine->region, found, nvidia_candidates[i]);
    }
    return found;
}
