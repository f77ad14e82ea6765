/* The cures for a chip that the libraries lack and no safe override helps, best first. The first
 * that applies is the finding's fix, and the others are its alternatives. */
#include <string.h>

#include "base/targets.h"
#include "base/util.h"
#include "diagnose/doctor/checks.h"
#include "diagnose/machine/search.h"
#include "diagnose/settings/layers.h"

#define NO_SETTING "No setting cures this. "
#define AMDS_INDEX "INDEX is AMD's, which RELEASES.md in github.com/ROCm/TheRock names."

/* What lacks the chip. */
struct lack {
    const struct amd_gpu *gpu;
    const char *chip;
    bool kpack, of_rocm, replaceable;
    strings beyond_rocblas;
    const char *lead; /* for the first cure only */
};

/* The chips that have a device package in TheRock's RELEASES.md of August 2026. */
static bool amd_builds_for(const char *chip)
{
    return chip_is_family(chip, "") &&
           !is_among(chip, "gfx902 gfx904 gfx909 gfx90c gfx940 gfx941 gfx1013");
}

static bool is_of_rocm(const struct library *library)
{
    return library->tensile_owner || is_rocm_library(path_name(library->path));
}

static bool device_package(struct diagnosis *diagnosis, const struct lack *lack)
{
    if (!lack->kpack)
        return false;
    advice(diagnosis,
           "This ROCm keeps each chip's code in a package of its own. Install the one for %s:",
           lack->chip);
    command(diagnosis, "#   pip install --index-url INDEX '%s[device-%s]'",
            framework_named(diagnosis->machine, PYTORCH) ? "torch" : "rocm", lack->chip);
    advice(diagnosis, AMDS_INDEX);
    return true;
}

bool offer_amds_pytorch(struct diagnosis *diagnosis, const char *chip, const char *lead)
{
    if (!amd_builds_for(chip))
        return false;
    advice(diagnosis, "%sAMD builds PyTorch, with its own ROCm, for %s:", lead, chip);
    command(diagnosis,
            "#   pip install --force-reinstall --index-url INDEX 'torch[device-%s]' "
            "'torchvision[device-%s]'",
            chip, chip);
    advice(diagnosis, AMDS_INDEX);
    return true;
}

static bool amds_pytorch(struct diagnosis *diagnosis, const struct lack *lack)
{
    return !lack->kpack && framework_named(diagnosis->machine, PYTORCH) &&
           offer_amds_pytorch(diagnosis, lack->chip, lack->lead);
}

/* Where ROCm has the chip, only the program's own code lacks it. */
static bool own_build(struct diagnosis *diagnosis, const struct lack *lack)
{
    if (lack->of_rocm || lack->kpack || framework_named(diagnosis->machine, OLLAMA))
        return false;
    advice(diagnosis, "%sBuild %s again for %s, with -DGPU_TARGETS=%s or --offload-arch=%s.",
           lack->lead, strings_join(&diagnosis->machine->region, lack->beyond_rocblas, ", "),
           lack->chip, lack->chip, lack->chip);
    return true;
}

static bool vulkan(struct diagnosis *diagnosis, const struct lack *lack)
{
    const struct framework *ollama = framework_named(diagnosis->machine, OLLAMA),
                           *llama = framework_named(diagnosis->machine, LLAMA_CPP);
    if (!ollama && !llama)
        return false;
    bool present = (ollama ? ollama : llama)->backends & BACKEND_VULKAN;
    advice(diagnosis, "Use the Vulkan backend, which needs no kernels for %s: %s", lack->chip,
           ollama    ? present ? "where it is not the default, set OLLAMA_VULKAN=1 for the server."
                               : "current releases of ollama have it."
           : present ? "add --device Vulkan0 to the command."
                     : "take llama.cpp's release for Vulkan, or build it with -DGGML_VULKAN=ON.");
    return true;
}

/* rocBLAS has a safe relative of the chip, and the program's own code keeps it from being used. */
static bool build_for_relative(struct diagnosis *diagnosis, const struct lack *lack)
{
    struct machine *machine = diagnosis->machine;
    const struct target *target = target_find(lack->chip);
    const char *relative = target ? target->amd.stand_in : NULL;
    if (!relative || !lack->of_rocm || safe_stand_in(machine, lack->gpu) ||
        !(machine->software.is_complete || framework_named(machine, LLAMA_CPP)))
        return false;
    FOR_EACH (library, machine->software.libraries)
        if (is_of_rocm(library) && !library_is_optional(library) &&
            !targets_serve(machine, library->targets, lack->gpu, relative))
            return false;
    advice(diagnosis,
           "Build the program with -DGPU_TARGETS=%s, which ROCm here has and %s runs unchanged. "
           "`pumice run` then sets the override.",
           relative, lack->chip);
    return true;
}

static bool offer_layer(struct diagnosis *diagnosis, const struct lack *lack)
{
    advice(diagnosis, "Pumice can do rocBLAS's and hipBLAS's matrix products in its place:");
    command(diagnosis, "#   pumice run -- PROGRAM");
    advice(diagnosis, "That does not reach the routines that use "
                      "Tensile from inside: trsm, trtri, trmm, symm, hemm, the syrk and herk "
                      "families, and much of rocSOLVER.");
    if (lack->beyond_rocblas.count)
        advice(diagnosis, "The kernels in %s would still lack %s.",
               strings_join(&diagnosis->machine->region, lack->beyond_rocblas, ", "), lack->chip);
    return true;
}

static bool whole_layer(struct diagnosis *diagnosis, const struct lack *lack)
{
    return lack->replaceable && !lack->beyond_rocblas.count && offer_layer(diagnosis, lack);
}

static bool another_rocm(struct diagnosis *diagnosis, const struct lack *lack)
{
    struct machine *machine = diagnosis->machine;
    if (!lack->of_rocm || lack->kpack || framework_named(machine, OLLAMA) ||
        (framework_named(machine, PYTORCH) && amd_builds_for(lack->chip)))
        return false;
    if (!amd_builds_for(lack->chip)) {
        advice(diagnosis,
               "%sIt takes a build of the libraries for %s: another release, or your own with "
               "-DGPU_TARGETS=%s.",
               lack->lead, lack->chip, lack->chip);
        return true;
    }
    advice(diagnosis, "%sAMD builds ROCm for %s, as archives and as wheels:", lack->lead,
           lack->chip);
    command(diagnosis, "#   pip install --index-url INDEX 'rocm[libraries,devel,device-%s]'",
            lack->chip);
    advice(diagnosis, AMDS_INDEX);
    return true;
}

static bool partial_layer(struct diagnosis *diagnosis, const struct lack *lack)
{
    return lack->replaceable && lack->beyond_rocblas.count && offer_layer(diagnosis, lack);
}

static bool risky_override(struct diagnosis *diagnosis, const struct lack *lack)
{
    struct machine *machine = diagnosis->machine;
    const struct amd_gpu *gpu = lack->gpu;
    const char *risky =
        gpu->override || safe_stand_in(machine, gpu) ? NULL : risky_stand_in(machine, gpu);
    FOR_EACH (other, machine->gpus)
        if (other->selected && !same_text(other->chip, gpu->chip))
            risky = NULL;
    if (!risky)
        return false;
    advice(diagnosis,
           "Pose as %s, the nearest chip that the libraries have. That is unsupported and risky: a "
           "kernel can fail to launch, or hang.",
           risky);
    command(diagnosis, "#   " OVERRIDE_VARIABLE "=%s PROGRAM",
            override_value(&machine->region, risky));
    return true;
}

static struct lack find_lack(struct machine *machine, const struct amd_gpu *gpu)
{
    struct lack lack = {gpu, gpu->chip};
    FOR_EACH (library, machine->software.libraries) {
        if (!library_is_amd(library) || library_is_optional(library) ||
            targets_serve(machine, library->targets, gpu, gpu->chip))
            continue;
        const char *name = path_name(library->path);
        lack.kpack |= library->uses_kpack;
        lack.of_rocm |= is_of_rocm(library);
        lack.replaceable |= layer_replaces(library, gpu->chip) && !safe_stand_in(machine, gpu);
        if (!library->tensile_owner && !starts_with(name, "librocblas"))
            strings_add(&machine->region, &lack.beyond_rocblas, name);
    }
    return lack;
}

void add_cures(struct diagnosis *diagnosis, const struct amd_gpu *gpu)
{
    static bool (*const cures[])(struct diagnosis *, const struct lack *) = {
        device_package, amds_pytorch, own_build,     vulkan,        build_for_relative,
        whole_layer,    another_rocm, partial_layer, risky_override};
    struct lack lack = find_lack(diagnosis->machine, gpu);
    lack.lead =
        diagnosis->writing == IN_FIX && !safe_stand_in(diagnosis->machine, gpu) ? NO_SETTING : "";
    for (int i = 0; i < COUNT_OF(cures); i++)
        if (cures[i](diagnosis, &lack)) {
            next_cure(diagnosis);
            lack.lead = "";
        }
}
