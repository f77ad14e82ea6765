#include "diagnose/doctor/checks.h"

static bool has_amd_libraries(const struct machine *machine)
{
    FOR_EACH (library, machine->software.libraries)
        if (library_is_amd(library))
            return true;
    return false;
}

/* A risky override is never advised, but one that the user has chosen, and needs, is left to them.
 */
static const char *best_chip(const struct machine *machine, const struct amd_gpu *gpu)
{
    const char *stand_in = safe_stand_in(machine, gpu);
    if (stand_in)
        return stand_in;
    bool tolerable = gpu->verdict == OVERRIDE_SAFE || gpu->verdict == OVERRIDE_RISKY;
    bool kept = gpu->verdict == OVERRIDE_UNJUDGED ||
                (tolerable && (!has_amd_libraries(machine) ||
                               override_helps(machine, gpu, gpu->effective_chip)));
    return kept ? gpu->effective_chip : gpu->chip;
}

static int lacking_at_best(const struct machine *machine, const struct amd_gpu *gpu)
{
    return gpu->chip ? libraries_lacking(machine, gpu, best_chip(machine, gpu)) : 0;
}

/* HIP loads a library's code for every visible GPU, so one that it lacks fails the others too. And
 * a program that takes device 0 should get the card. */
bool is_better_hidden(const struct machine *machine, const struct amd_gpu *gpu)
{
    int lacking = gpu->selected ? lacking_at_best(machine, gpu) : 0;
    FOR_EACH (other, machine->gpus) {
        if (!gpu->selected || !other->selected || !other->chip || same_text(other->chip, gpu->chip))
            continue;
        int theirs = lacking_at_best(machine, other);
        if ((lacking && !theirs) ||
            (is_consumer_apu(gpu) && other->integrated == NO && theirs <= lacking))
            return true;
    }
    return false;
}

const char *advised_chip(const struct machine *machine, const struct amd_gpu *gpu)
{
    return gpu->selected && !is_better_hidden(machine, gpu) ? best_chip(machine, gpu) : NULL;
}

/* HIP's list numbers what ROCr's leaves, so if it is set, it is the one to change. Ray refuses
 * ROCr's. */
static const char *visibility_setting(struct machine *machine, const char *only_chip)
{
    bool of_hip = hip_visibility_variable(machine) || package_version(machine, "ray");
    strings numbers = {0};
    FOR_EACH (gpu, machine->gpus)
        if (gpu->selected && !is_better_hidden(machine, gpu) &&
            (!only_chip || same_text(advised_chip(machine, gpu), only_chip)))
            APPEND(
                &machine->region, numbers,
                region_print(&machine->region, "%d", of_hip ? gpu->hip_number : gpu->rocr_number));
    return region_print(&machine->region, "%s=%s",
                        of_hip ? "HIP_VISIBLE_DEVICES" : "ROCR_VISIBLE_DEVICES",
                        strings_join(&machine->region, numbers, ","));
}

struct remedy {
    strings kept, exports, apart;
    bool hides;
};

static void plan_override(struct machine *machine, const struct amd_gpu *gpu, struct remedy *remedy)
{
    struct region *region = &machine->region;
    const char *chip = advised_chip(machine, gpu);
    remedy->hides |= gpu->selected && is_better_hidden(machine, gpu);
    if (!chip || same_text(chip, gpu->chip))
        return;
    const char *variable = override_variable(machine, gpu, advised_chip);
    const char *value = override_value(region, chip);
    if (!variable) {
        strings_add(region, &remedy->apart,
                    region_print(region, "%s " OVERRIDE_VARIABLE "=%s PROGRAM",
                                 visibility_setting(machine, chip), value));
        return;
    }
    if (same_text(gpu->effective_chip, chip) && !same_text(gpu->override, OVERRIDE_VARIABLE))
        variable = gpu->override;
    strings_add(region, &remedy->kept, variable);
    if (!same_text(machine_variable(machine, variable), value))
        strings_add(region, &remedy->exports, region_print(region, "%s=%s", variable, value));
}

void add_remedy(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    struct remedy remedy = {0};
    FOR_EACH (gpu, machine->gpus)
        plan_override(machine, gpu, &remedy);

    strings unwanted = {0};
    if (machine_variable(machine, OVERRIDE_VARIABLE))
        APPEND(&machine->region, unwanted, OVERRIDE_VARIABLE);
    FOR_EACH (gpu, machine->gpus)
        if (gpu->override && (gpu->selected || gpu->verdict == OVERRIDE_MALFORMED))
            strings_add(&machine->region, &unwanted, gpu->override);
    FOR_EACH (variable, unwanted)
        if (!strings_have(remedy.kept, *variable))
            command(diagnosis, "unset %s", *variable);
    if (remedy.hides)
        command(diagnosis, "export %s", visibility_setting(machine, NULL));

    if (remedy.exports.count || remedy.apart.count)
        advice(diagnosis, "Overrides are unsupported by AMD, but this one names a chip whose code "
                          "runs here unchanged.");
    FOR_EACH (setting, remedy.exports)
        command(diagnosis, "export %s", *setting);
    if (remedy.apart.count)
        advice(diagnosis, "Before ROCm 6.3 it applies to every GPU, and would break another. So "
                          "use the GPUs apart:");
    FOR_EACH (line, remedy.apart)
        command(diagnosis, "#   %s", *line);
}
