/* Whether the libraries are there, and have kernels for each GPU that the program would see. */
#include <string.h>

#include "diagnose/doctor/checks.h"
#include "diagnose/settings/layers.h"

typedef LIST(const struct library *) library_list;

static const char *title_of(const struct library *library)
{
    const char *owner = library->tensile_owner;
    if (!owner)
        return path_name(library->path);
    return same_text(owner, "rocblas")     ? "rocBLAS"
           : same_text(owner, "hipblaslt") ? "hipBLASLt"
                                           : "hipSPARSELt";
}

static const char *targets_text(struct machine *machine, const struct library *library)
{
    if (library->targets.count)
        return strings_join(&machine->region, library->targets, ", ");
    return library->uses_kpack ? "nothing: none of its kpack archives is installed" : "nothing";
}

/* An override that cannot work has a finding of its own, and the chip is judged without it. */
static const char *chip_to_check(const struct amd_gpu *gpu)
{
    return gpu->verdict >= OVERRIDE_UNSAFE ? gpu->chip : gpu->effective_chip;
}

static bool only_xnack_differs(const struct machine *machine, const struct library *library,
                               const struct amd_gpu *gpu)
{
    struct machine either = *machine;
    either.xnack = UNKNOWN;
    return targets_serve(&either, library->targets, gpu, chip_to_check(gpu));
}

static void advise_rebuilding(struct diagnosis *diagnosis, const struct amd_gpu *gpu,
                              strings titles, bool kpack)
{
    struct machine *machine = diagnosis->machine;
    const char *names = strings_join(&machine->region, titles, ", ");
    if (kpack)
        advice(diagnosis,
               "This ROCm keeps each chip's code in a package of its own. Install the one for %s.",
               gpu->chip);
    else
        advice(diagnosis,
               "No setting cures %s, and no override is safe. It takes a build for %s: another "
               "release, or your own with -DGPU_TARGETS=%s or --offload-arch=%s.",
               names, gpu->chip, gpu->chip, gpu->chip);

    const char *risky = gpu->override ? NULL : risky_stand_in(machine, gpu);
    FOR_EACH (other, machine->gpus)
        if (other->selected && !same_text(other->chip, gpu->chip))
            risky = NULL;
    if (!risky || safe_stand_in(machine, gpu))
        return;
    advice(
        diagnosis,
        "Posing as %s is popular, but unsupported and risky: a kernel can fail to launch, or hang.",
        risky);
    command(diagnosis, "#   " OVERRIDE_VARIABLE "=%s PROGRAM",
            override_value(&machine->region, risky));
}

static void offer_layer(struct diagnosis *diagnosis, const struct amd_gpu *gpu, const char *chip)
{
    struct machine *machine = diagnosis->machine;
    strings others = {0};
    FOR_EACH (library, machine->software.libraries)
        if (library_is_amd(library) && !library_is_optional(library) && !library->tensile_owner &&
            !targets_serve(machine, library->targets, gpu, chip))
            strings_add(&machine->region, &others, title_of(library));
    advice(diagnosis, "Pumice can do rocBLAS's and hipBLAS's real matrix products in its place:");
    command(diagnosis, "#   pumice run -- PROGRAM");
    advice(diagnosis, "That does not reach complex or integer products, nor the routines that use "
                      "Tensile from inside: trsm, trtri, trmm, symm, hemm, the syrk and herk "
                      "families, and much of rocSOLVER.");
    if (others.count)
        advice(diagnosis, "The kernels in %s would still lack %s.",
               strings_join(&machine->region, others, ", "), chip);
}

static void advise_on_kernels(struct diagnosis *diagnosis, const struct amd_gpu *gpu,
                              library_list lacking)
{
    struct machine *machine = diagnosis->machine;
    const char *advised = advised_chip(machine, gpu);
    strings left = {0};
    bool remedied = false, kpack = false, replaceable = false;
    FOR_EACH (item, lacking) {
        const struct library *library = *item;
        if (library->variable &&
            targets_serve(machine, library->own_targets, gpu, chip_to_check(gpu))) {
            advice(diagnosis, "The library's own folder has them.");
            command(diagnosis, "unset %s", shell_word(&machine->region, library->variable));
        } else if (!advised || targets_serve(machine, library->targets, gpu, advised)) {
            remedied = true;
        } else {
            strings_add(&machine->region, &left, title_of(library));
            kpack |= library->uses_kpack;
            replaceable |= layer_replaces(library, advised);
        }
    }
    if (remedied)
        add_remedy(diagnosis);
    if (replaceable)
        offer_layer(diagnosis, gpu, advised);
    if (left.count && gpu->chip)
        advise_rebuilding(diagnosis, gpu, left, kpack);
}

static const char *subject(struct machine *machine, const struct amd_gpu *gpu)
{
    const char *name = name_of_kind(machine, gpu), *chip = chip_to_check(gpu);
    return same_text(chip, gpu->chip)
               ? name
               : region_print(&machine->region, "%s, which %s poses as", chip, name);
}

/* Debian patches HIP, ROCr and rocBLAS to take the stand-ins before RDNA3 by themselves. No file
 * says whether a given build has the patches. */
static bool may_be_patched(const struct machine *machine, const struct amd_gpu *gpu)
{
    const char *hip = machine->software.hip, *stand_in = safe_stand_in(machine, gpu);
    return hip && strstr(hip, "/usr/lib/") && strstr(hip, "-linux-gnu/") && stand_in &&
           !gpu->override && chip_generation(stand_in) < 11 &&
           !libraries_lacking(machine, gpu, stand_in);
}

static void mention_patches(struct diagnosis *diagnosis, const struct amd_gpu *gpu)
{
    if (may_be_patched(diagnosis->machine, gpu))
        evidence(diagnosis,
                 "Debian's packages are patched to use the code of %s here by themselves, so this "
                 "may not arise",
                 safe_stand_in(diagnosis->machine, gpu));
}

static void report_tensile(struct diagnosis *diagnosis, const struct amd_gpu *gpu,
                           const struct library *library)
{
    struct machine *machine = diagnosis->machine;
    report(diagnosis, may_be_patched(machine, gpu) ? SEVERITY_WARNING : SEVERITY_ERROR,
           "tensile-kernels-missing",
           "rocBLAS has no kernels for %s: %s holds %s. A program will abort at its first matrix "
           "product, "
           "usually saying that it cannot read TensileLibrary.dat. The kernels are absent from "
           "this build.",
           subject(machine, gpu), library->path, targets_text(machine, library));
    if (library->variable)
        evidence(diagnosis, "%s", as_set(machine, library->variable));
    mention_patches(diagnosis, gpu);
    advise_on_kernels(diagnosis, gpu, (library_list){&library, 1});
}

static const char *titles_of(struct machine *machine, library_list libraries)
{
    strings titles = {0};
    FOR_EACH (library, libraries)
        strings_add(&machine->region, &titles, title_of(*library));
    return strings_join(&machine->region, titles, ", ");
}

static void list_targets(struct diagnosis *diagnosis, library_list libraries)
{
    FOR_EACH (library, libraries)
        evidence(diagnosis, "%s holds %s", (*library)->path,
                 targets_text(diagnosis->machine, *library));
}

static void report_xnack(struct diagnosis *diagnosis, const struct amd_gpu *gpu,
                         library_list libraries)
{
    struct machine *machine = diagnosis->machine;
    bool on = machine->xnack == YES;
    report(diagnosis, SEVERITY_ERROR, "xnack-mismatch",
           "XNACK is %s, and the code for %s in %s loads only with it %s.", on ? "on" : "off",
           subject(machine, gpu), titles_of(machine, libraries), on ? "off" : "on");
    evidence(diagnosis, "%s", as_set(machine, "HSA_XNACK"));
    list_targets(diagnosis, libraries);
    bool selectable = chip_is_family(gpu->chip, "CDNA") && !same_text(gpu->chip, "gfx908");
    if (on || (selectable && !same_text(machine_variable(machine, "HSA_XNACK"), "1")))
        command(diagnosis, "export HSA_XNACK=%d", !on);
    else
        advice(diagnosis, "No variable turns it on here. Build the code without :xnack+.");
}

/* On Vega the mode follows a default of the kernel's, which no file shows. */
static void check_unknown_xnack(struct diagnosis *diagnosis, const struct amd_gpu *gpu)
{
    struct machine *machine = diagnosis->machine, on = *machine, off = *machine;
    const char *chip = advised_chip(machine, gpu);
    on.xnack = YES;
    off.xnack = NO;
    if (machine->xnack != UNKNOWN || !chip ||
        libraries_lacking(&on, gpu, chip) <= libraries_lacking(&off, gpu, chip))
        return;
    report(
        diagnosis, SEVERITY_NOTE, "xnack-unknown",
        "Some of the code for %s loads only with XNACK off, and whether it is off here is unknown.",
        chip);
    command(diagnosis, "export HSA_XNACK=0");
}

static void check_kernels(struct diagnosis *diagnosis, const struct amd_gpu *gpu)
{
    struct machine *machine = diagnosis->machine;
    library_list essential = {0}, optional = {0}, wrong_mode = {0};
    FOR_EACH (library, machine->software.libraries) {
        if (!library_is_amd(library) ||
            targets_serve(machine, library->targets, gpu, chip_to_check(gpu)))
            continue;
        if (library_is_optional(library))
            APPEND(&machine->region, optional, library);
        else if (only_xnack_differs(machine, library, gpu))
            APPEND(&machine->region, wrong_mode, library);
        else if (library->tensile_owner)
            report_tensile(diagnosis, gpu, library);
        else
            APPEND(&machine->region, essential, library);
    }
    if (essential.count) {
        report(
            diagnosis, may_be_patched(machine, gpu) ? SEVERITY_WARNING : SEVERITY_ERROR,
            "kernels-missing",
            "There are no kernels for %s in %s. A program that uses them will fail with \"invalid "
            "device function\" or hipErrorNoBinaryForGpu.",
            subject(machine, gpu), titles_of(machine, essential));
        list_targets(diagnosis, essential);
        mention_patches(diagnosis, gpu);
        advise_on_kernels(diagnosis, gpu, essential);
    }
    if (wrong_mode.count)
        report_xnack(diagnosis, gpu, wrong_mode);
    check_unknown_xnack(diagnosis, gpu);
    if (optional.count && !is_better_hidden(machine, gpu)) {
        report(
            diagnosis, SEVERITY_NOTE, "optional-kernels-missing",
            "There are no kernels for %s in %s. Such libraries are made for a few chips, and most "
            "programs do without them on the rest.",
            subject(machine, gpu), titles_of(machine, optional));
        list_targets(diagnosis, optional);
    }
}

static void check_tensile_folders(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    FOR_EACH (library, machine->software.libraries) {
        if (!library->tensile_owner || library->targets.count)
            continue;
        bool optional = library_is_optional(library);
        report(diagnosis,
               !optional           ? SEVERITY_ERROR
               : library->variable ? SEVERITY_WARNING
                                   : SEVERITY_NOTE,
               "tensile-folder-empty",
               "%s looks for its kernels in \"%s\", which is missing or has no TensileLibrary "
               "index for any chip.",
               title_of(library), library->path);
        if (library->variable) {
            evidence(diagnosis, "%s, and the library then looks nowhere else",
                     as_set(machine, library->variable));
            command(diagnosis, "unset %s", shell_word(&machine->region, library->variable));
        } else {
            advice(diagnosis, "Install the package with its data. If the library was copied here, "
                              "copy that folder too.");
        }
    }
}

static void check_files(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    struct software *software = &machine->software;
    if (software->missing.count) {
        report(diagnosis, SEVERITY_ERROR, "library-missing", "The loader will not find %s.",
               strings_join(&machine->region, software->missing, ", "));
        evidence(diagnosis, "%s", as_set(machine, "LD_LIBRARY_PATH"));
        if (software->install_has_missing && software->install_folder)
            command(diagnosis, "export LD_LIBRARY_PATH=%s\"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\"",
                    shell_word(&machine->region, machine_path(machine, software->install_folder)));
        else
            advice(diagnosis, "Install the release of ROCm that the program was built for. Another "
                              "number after .so will not do.");
    }
    FOR_EACH (message, software->unreadable) {
        report(diagnosis, SEVERITY_WARNING, "file-unreadable",
               "A file could not be read, so its kernels are unknown: %s", *message);
        advice(diagnosis, "If it is damaged, install its package again.");
    }
}

static void check_presence(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    const struct software *software = &machine->software;
    if (software->place && software->is_install && !software->has_nvidia_code)
        report(diagnosis, SEVERITY_NOTE, "no-gpu-code",
               "No AMD GPU code or HIP library was found in %s.%s", software->place,
               software->install_folder
                   ? " The ROCm install was checked instead, in case it is loaded at run time."
                   : "");
    if (software->is_install && !software->libraries.count) {
        report(diagnosis, SEVERITY_NOTE, "no-libraries", "%s, so no kernels were checked.",
               software->install_folder ? "The ROCm install has no libraries with GPU code"
                                        : "No ROCm install was found");
        advice(diagnosis, "PyTorch and some programs bring their own. Name the program, its folder "
                          "or the Python environment:");
        command(diagnosis, "#   pumice doctor PATH");
    } else if (!machine->version.major) {
        report(
            diagnosis, SEVERITY_NOTE, "version-unknown",
            "The version of ROCm is unknown, so faults of particular versions were not checked.");
    }
}

void check_libraries(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    check_files(diagnosis);
    if (!machine->gpus.count)
        return;
    check_tensile_folders(diagnosis);
    FOR_EACH (gpu, machine->gpus)
        if (gpu->selected && chip_to_check(gpu) && is_first_of_its_kind(machine, gpu))
            check_kernels(diagnosis, gpu);
    check_presence(diagnosis);
}
