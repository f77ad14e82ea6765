#include "diagnose/machine/overrides.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/targets.h"
#include "base/util.h"

/* As the thunk's sscanf("%u.%u.%u%c") reads it: blanks may lead a field, and nothing may follow. */
static bool parse_version(const char *text, unsigned long fields[3])
{
    for (int i = 0; i < 3; i++) {
        char *end;
        fields[i] = strtoul(text, &end, 10);
        if (end == text || *end != (i < 2 ? '.' : '\0') || fields[i] > (i ? 255U : 63U))
            return false;
        text = end + 1;
    }
    return true;
}

const char *override_value(struct region *region, const char *chip)
{
    unsigned long digits = strtoul(chip + strlen("gfx"), NULL, 16);
    return region_print(region, "%d.%lu.%lu", chip_generation(chip), digits >> 4 & 15, digits & 15);
}

static bool has_large_registers(const char *chip)
{
    return same_text(chip, "gfx1100") || same_text(chip, "gfx1101") || same_text(chip, "gfx1151");
}

/* To LLVM gfx1150 and gfx1152 are one chip, and gfx1153 is that chip less a workaround. */
static bool are_twins(const char *real, const char *posed)
{
    return (chip_is_family(real, "RDNA2") && chip_is_family(posed, "RDNA2")) ||
           (chip_is_family(real, "RDNA3.5") && !has_large_registers(real) &&
            (same_text(posed, "gfx1150") || same_text(posed, "gfx1152")));
}

/* RDNA2 is one instruction set. The RDNA3 chips differ in their register files and in workarounds,
 * which most kernels survive, but RDNA3.5 adds instructions. Any other two chips differ in those.
 */
static enum verdict judge(const char *real, const char *posed)
{
    const struct target *ours = real ? target_find(real) : NULL, *theirs = target_find(posed);
    if (same_text(real, posed))
        return OVERRIDE_IDLE;
    if (!theirs && chip_generation(posed) != 8)
        return OVERRIDE_NO_SUCH_CHIP;
    if (!ours)
        return real && chip_generation(real) != chip_generation(posed) ? OVERRIDE_UNSAFE
                                                                       : OVERRIDE_UNJUDGED;
    if (same_text(ours->amd.stand_in, posed) || are_twins(real, posed))
        return OVERRIDE_SAFE;
    if (theirs && chip_is_family(posed, "RDNA3") && chip_is_family(real, theirs->family))
        return OVERRIDE_RISKY;
    return OVERRIDE_UNSAFE;
}

static const char *node_variable(struct machine *machine, const struct amd_gpu *gpu)
{
    return region_print(&machine->region, OVERRIDE_VARIABLE "_%d", gpu->runtime_node);
}

void apply_override(struct machine *machine, struct amd_gpu *gpu)
{
    gpu->override = NULL;
    gpu->verdict = OVERRIDE_NONE;
    gpu->effective_chip = gpu->chip;
    if (gpu->runtime_node < 0)
        return;
    const char *variable = node_variable(machine, gpu);
    if (rocm_before(machine, 6, 2) || !machine_variable(machine, variable))
        variable = OVERRIDE_VARIABLE;
    const char *value = machine_variable(machine, variable);
    unsigned long fields[3];
    if (!value)
        return;
    gpu->override = variable;
    gpu->effective_chip = NULL;
    if (!parse_version(value, fields)) {
        gpu->verdict = OVERRIDE_MALFORMED;
    } else if (fields[1] > 15 || fields[2] > 15) {
        gpu->verdict = OVERRIDE_NO_SUCH_CHIP;
    } else {
        gpu->effective_chip =
            region_print(&machine->region, "gfx%lu%lx%lx", fields[0], fields[1], fields[2]);
        gpu->verdict = *gpu->effective_chip ? judge(gpu->chip, gpu->effective_chip) : OVERRIDE_NONE;
    }
}

bool library_is_amd(const struct library *library)
{
    FOR_EACH (target, library->targets)
        if (starts_with(*target, "gfx") || starts_with(*target, "amdgcn"))
            return true;
    return library->uses_kpack;
}

bool library_is_nvidia(const struct library *library)
{
    FOR_EACH (target, library->targets)
        if (starts_with(*target, "sm_") || starts_with(*target, "compute_"))
            return true;
    return false;
}

bool library_is_optional(const struct library *library)
{
    static const char *const names[] = {"hipblaslt", "hipsparselt", "hiptensor", "rocwmma",
                                        "aotriton",  "rocshmem",    "rocprof"};
    const char *name = library->tensile_owner ? library->tensile_owner : path_name(library->path);
    for (int i = 0; i < COUNT_OF(names); i++)
        if (strstr(name, names[i]))
            return true;
    return false;
}

bool targets_serve(const struct machine *machine, strings ids, const struct amd_gpu *gpu,
                   const char *chip)
{
    bool generics = !rocm_before(machine, 6, 4);
    FOR_EACH (target, ids) {
        if (generics && same_text(*target, "amdgcnspirv"))
            return true;
        for (enum answer xnack = NO; xnack <= YES; xnack++) {
            char id[64];
            snprintf(id, sizeof id, "%s:sramecc%c:xnack%c", chip, gpu->sramecc ? '+' : '-',
                     xnack == YES ? '+' : '-');
            if ((machine->xnack == xnack || machine->xnack == UNKNOWN) &&
                target_fit(*target, id, generics))
                return true;
        }
    }
    return false;
}

static bool is_essential(const struct library *library)
{
    return library_is_amd(library) && !library_is_optional(library);
}

int libraries_lacking(const struct machine *machine, const struct amd_gpu *gpu, const char *chip)
{
    int lacking = 0;
    FOR_EACH (library, machine->software.libraries)
        lacking += is_essential(library) && !targets_serve(machine, library->targets, gpu, chip);
    return lacking;
}

bool rocblas_serves(const struct machine *machine, const struct amd_gpu *gpu)
{
    FOR_EACH (library, machine->software.libraries)
        if (same_text(library->tensile_owner, "rocblas"))
            return targets_serve(machine, library->targets, gpu, gpu->chip);
    return false;
}

bool override_helps(const struct machine *machine, const struct amd_gpu *gpu, const char *chip)
{
    FOR_EACH (library, machine->software.libraries)
        if (is_essential(library) && targets_serve(machine, library->targets, gpu, gpu->chip) &&
            !targets_serve(machine, library->targets, gpu, chip))
            return false;
    return libraries_lacking(machine, gpu, chip) < libraries_lacking(machine, gpu, gpu->chip);
}

/* Chips can stand in for each other only if they share a generic target, which is quick to ask. */
static bool has_verdict(const struct target *real, const struct target *posed, enum verdict verdict)
{
    return real->generic && same_text(real->generic, posed->generic) &&
           judge(real->name, posed->name) == verdict;
}

bool has_safe_relative(const char *chip)
{
    const struct target *real = chip ? target_find(chip) : NULL;
    for (const struct target *other = targets; real && other < targets + target_count; other++)
        if (has_verdict(real, other, OVERRIDE_SAFE))
            return true;
    return false;
}

/* Less is nearer. What counts is the family, then the size of the register file, and then being
 * the chip that the others borrow from, which is the best tested. */
static int distance(const struct target *real, const struct target *posed)
{
    bool is_usual = same_text(real->amd.stand_in, posed->name) || ends_with(posed->name, "0");
    return 1000 * !same_text(real->family, posed->family) +
           100 * (has_large_registers(real->name) != has_large_registers(posed->name)) +
           50 * !is_usual + abs((int)(real - posed));
}

/* Of the chips that leave the fewest libraries without code, the nearest. */
static const char *nearest_stand_in(const struct machine *machine, const struct amd_gpu *gpu,
                                    enum verdict verdict)
{
    const struct target *real = gpu->chip ? target_find(gpu->chip) : NULL, *best = NULL;
    int fewest = 0;
    if (!real || !libraries_lacking(machine, gpu, gpu->chip))
        return NULL;
    for (const struct target *other = targets; other < targets + target_count; other++) {
        if (!has_verdict(real, other, verdict) || !override_helps(machine, gpu, other->name))
            continue;
        int lacking = libraries_lacking(machine, gpu, other->name);
        if (!best || lacking < fewest ||
            (lacking == fewest && distance(real, other) < distance(real, best))) {
            best = other;
            fewest = lacking;
        }
    }
    return best ? best->name : NULL;
}

const char *safe_stand_in(const struct machine *machine, const struct amd_gpu *gpu)
{
    return nearest_stand_in(machine, gpu, OVERRIDE_SAFE);
}

const char *risky_stand_in(const struct machine *machine, const struct amd_gpu *gpu)
{
    return nearest_stand_in(machine, gpu, OVERRIDE_RISKY);
}

/* A hidden GPU is spared too where it can be, since a launcher may show it again. */
const char *override_variable(struct machine *machine, const struct amd_gpu *gpu, chip_plan *plan)
{
    const char *chip = plan(machine, gpu);
    bool harms_used = false, harms_hidden = false;
    FOR_EACH (other, machine->gpus) {
        const char *planned = plan(machine, other);
        if (other->runtime_node < 0 || same_text(planned ? planned : other->chip, chip))
            continue;
        harms_used |= planned || (other->selected && !other->chip);
        harms_hidden |= !same_text(other->chip, gpu->chip);
    }
    if ((harms_used || harms_hidden) && rocm_from(machine, 6, 3))
        return node_variable(machine, gpu);
    return harms_used ? NULL : OVERRIDE_VARIABLE;
}
