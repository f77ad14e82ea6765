/* Which GPUs the program sees, and what it is told that they are. */
#include <string.h>

#include "diagnose/doctor/checks.h"

static const char *const lists[] = {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
                                    "CUDA_VISIBLE_DEVICES"};
enum { LISTS = 3 };

static void explain_lists(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    for (int i = 0; i < LISTS; i++)
        if (machine_variable(machine, lists[i]))
            evidence(diagnosis, "%s", as_set(machine, lists[i]));
    FOR_EACH (list, machine->bad_lists)
        evidence(diagnosis, "%s ends at \"%s\", with %d to choose from, numbered from 0",
                 list->variable, list->entry, list->choices);

    /* Where a scheduler has set ROCr's list, that one must stay. */
    bool rocr_leaves_some = false;
    FOR_EACH (gpu, machine->gpus)
        rocr_leaves_some |= gpu->hip_number >= 0;
    bool hip_at_fault = rocr_leaves_some && hip_visibility_variable(machine);
    FOR_EACH (list, machine->bad_lists)
        hip_at_fault &= !same_text(list->variable, lists[0]);
    if (hip_at_fault && machine_variable(machine, lists[0]))
        advice(diagnosis, "%s counts only the GPUs that %s leaves, so set just one of them.",
               hip_visibility_variable(machine), lists[0]);
    else
        advice(diagnosis, "Write the list as plain numbers with commas, such as 0,1, or:");
    for (int i = hip_at_fault; i < (hip_at_fault ? LISTS : 1); i++)
        if (machine_variable(machine, lists[i]))
            command(diagnosis, "unset %s", lists[i]);
}

static void check_lists(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    bool reached = false, selected = false;
    FOR_EACH (gpu, machine->gpus) {
        reached |= gpu->runtime_node >= 0;
        selected |= gpu->selected;
    }
    if (!reached || (selected && !machine->bad_lists.count))
        return;
    if (selected)
        report(diagnosis, SEVERITY_WARNING, "visible-list-cut",
               "%s has a bad entry. It and all after it are ignored, without a message.",
               machine->bad_lists.items[0].variable);
    else
        report(diagnosis, SEVERITY_ERROR, "no-visible-gpu",
               "The visibility variables hide every AMD GPU.");
    explain_lists(diagnosis);
}

static void check_integrated(struct diagnosis *diagnosis, const struct amd_gpu *gpu)
{
    struct machine *machine = diagnosis->machine;
    const struct amd_gpu *card = NULL;
    FOR_EACH (other, machine->gpus)
        if (!card && other->integrated == NO && other->chip && advised_chip(machine, other))
            card = other;
    if (!card || !is_consumer_apu(gpu) || !is_better_hidden(machine, gpu))
        return;
    bool lacking =
        gpu->chip &&
        libraries_lacking(machine, gpu, gpu->effective_chip ? gpu->effective_chip : gpu->chip);
    const char *harm = gpu->index == 0
                           ? "is device 0, the default, so programs will use it in place of"
                       : lacking ? "lacks kernels, which makes libraries fail to load even for"
                                 : "is visible, so programs that use every GPU will use it beside";
    report(diagnosis, gpu->index == 0 || lacking ? SEVERITY_WARNING : SEVERITY_NOTE,
           "integrated-gpu", "The integrated GPU, %s, %s the discrete %s.",
           name_of_kind(machine, gpu), harm, name_of_kind(machine, card));
    add_remedy(diagnosis);
}

static const char *why_risky(const struct amd_gpu *gpu)
{
    return chip_is_family(gpu->chip, "RDNA3.5")
               ? "the chips need different workarounds, and some have fewer registers"
               : "the chips differ in their registers or in workarounds";
}

static bool is_stale(const struct machine *machine, const struct amd_gpu *gpu)
{
    const char *advised = advised_chip(machine, gpu);
    if (!advised || !same_text(advised, gpu->chip))
        return false;
    FOR_EACH (library, machine->software.libraries)
        if (library_is_optional(library) &&
            targets_serve(machine, library->targets, gpu, gpu->effective_chip) &&
            !targets_serve(machine, library->targets, gpu, gpu->chip))
            return libraries_lacking(machine, gpu, gpu->effective_chip); /* it gains that one */
    return !libraries_lacking(machine, gpu, gpu->chip);
}

/* For an override that the runtime accepts. Returns whether there is something to change. */
static bool report_posing(struct diagnosis *diagnosis, const struct amd_gpu *gpu)
{
    struct machine *machine = diagnosis->machine;
    const char *name = name_of_kind(machine, gpu), *posed = gpu->effective_chip;
    if (gpu->verdict == OVERRIDE_UNSAFE) {
        report(diagnosis, SEVERITY_ERROR, "override-unsafe",
               "%s makes %s pose as %s, which has another instruction set. Programs will fault, "
               "hang or "
               "give wrong results, whatever kernels are installed.",
               gpu->override, name, posed);
    } else if (gpu->verdict == OVERRIDE_IDLE) {
        report(diagnosis, SEVERITY_NOTE, "override-idle",
               "%s names the chip that %s is anyway. It does nothing now, and would break a later "
               "card.",
               gpu->override, name);
    } else if (gpu->verdict == OVERRIDE_UNJUDGED) {
        report(diagnosis, SEVERITY_WARNING, "override-unjudged",
               "%s makes %s pose as %s. Whether that is safe is unknown.", gpu->override, name,
               posed);
        advice(diagnosis, "Check the results against the CPU's, or run without it.");
        return false;
    } else if (is_stale(machine, gpu)) {
        report(diagnosis, SEVERITY_WARNING, "override-stale",
               "%s makes %s pose as %s, but the libraries checked have its own kernels.",
               gpu->override, name, posed);
    } else if (gpu->verdict == OVERRIDE_RISKY) {
        report(
            diagnosis, SEVERITY_WARNING, "override-risky",
            "%s makes %s pose as %s. That is risky: %s, so a kernel can fail to launch, or hang.",
            gpu->override, name, posed, why_risky(gpu));
        if (!same_text(advised_chip(machine, gpu), posed))
            return true;
        if (libraries_lacking(machine, gpu, gpu->chip))
            add_cures(diagnosis, gpu);
        else
            advice(diagnosis,
                   "No safe override helps. The cure is a build of the libraries for %s.",
                   gpu->chip);
        return false;
    } else {
        report(diagnosis, SEVERITY_NOTE, "override-safe",
               "%s makes %s pose as %s, whose code it runs unchanged. AMD does not support that, "
               "but it is safe.",
               gpu->override, name, posed);
        return false;
    }
    return true;
}

static void check_override(struct diagnosis *diagnosis, const struct amd_gpu *gpu,
                           strings *reported)
{
    struct machine *machine = diagnosis->machine;
    bool is_wrong_anywhere = gpu->verdict >= OVERRIDE_NO_SUCH_CHIP, changes = true;
    if (!gpu->override || (!gpu->selected && gpu->verdict != OVERRIDE_MALFORMED) ||
        (is_wrong_anywhere && strings_have(*reported, gpu->override)))
        return;
    if (is_wrong_anywhere)
        strings_add(&machine->region, reported, gpu->override);
    if (gpu->verdict == OVERRIDE_MALFORMED)
        report(diagnosis, SEVERITY_ERROR, "override-malformed",
               "%s is malformed, so ROCm does not start. It takes three decimal numbers with dots, "
               "and "
               "nothing else: an empty value fails too.",
               gpu->override);
    else if (gpu->verdict == OVERRIDE_NO_SUCH_CHIP)
        report(diagnosis, SEVERITY_ERROR, "override-no-such-chip",
               "%s names no known chip, and ROCm drops a GPU with such a name without a message.",
               gpu->override);
    else
        changes = report_posing(diagnosis, gpu);
    evidence(diagnosis, "%s", as_set(machine, gpu->override));
    if (changes)
        add_remedy(diagnosis);
}

static void check_unused_overrides(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    FOR_EACH (entry, machine->environment) {
        const char *name =
            region_print(&machine->region, "%.*s", (int)strcspn(*entry, "="), *entry);
        bool used = !starts_with(name, OVERRIDE_VARIABLE "_");
        FOR_EACH (gpu, machine->gpus)
            used |= same_text(gpu->override, name);
        if (used)
            continue;
        report(diagnosis, SEVERITY_WARNING, "override-unused", "%s does nothing: %s.", name,
               rocm_before(machine, 6, 2)
                   ? "this ROCm has no override for a single GPU"
                   : "the number is a topology node's, CPUs included, and not a device's");
        FOR_EACH (gpu, machine->gpus)
            if (gpu->selected && !rocm_before(machine, 6, 2))
                evidence(diagnosis, "%s is the runtime's node %d", gpu->chip ? gpu->chip : "a GPU",
                         gpu->runtime_node);
        command(diagnosis, "unset %s", shell_word(&machine->region, name));
    }
}

static void check_service(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    strings names = machine->software.shell_only;
    if (!names.count)
        return;
    report(diagnosis, SEVERITY_WARNING, "service-lacks-variable",
           "ollama runs as a service, which does not get your shell's %s. The other checks suppose "
           "that it does.",
           strings_join(&machine->region, names, ", "));
    advice(diagnosis, "Run `sudo systemctl edit ollama`, add this, and restart the service:");
    command(diagnosis, "#   [Service]");
    FOR_EACH (name, names) {
        const char *value = machine_variable(machine, *name);
        value = value ? value : "";
        command(diagnosis, "#   Environment=\"%s=%.*s\"", *name, (int)strcspn(value, "\r\n"),
                value);
    }
}

void check_selection(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    if (!machine->gpus.count)
        return;
    check_service(diagnosis);
    check_lists(diagnosis);
    strings reported = {0};
    FOR_EACH (gpu, machine->gpus) {
        if (!is_first_of_its_kind(machine, gpu))
            continue;
        check_override(diagnosis, gpu, &reported);
        check_integrated(diagnosis, gpu);
    }
    check_unused_overrides(diagnosis);
}
