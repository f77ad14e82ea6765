/* Whether the libraries have kernels for each GPU that the program would see. */
#include <string.h>

#include "diagnose/doctor/checks.h"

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

static void advise_on_kernels(struct diagnosis *diagnosis, const struct amd_gpu *gpu,
                              library_list lacking)
{
    struct machine *machine = diagnosis->machine;
    const char *advised = advised_chip(machine, gpu);
    bool remedied = false, left = false;
    FOR_EACH (item, lacking) {
        const struct library *library = *item;
        if (library->variable &&
            targets_serve(machine, library->own_targets, gpu, chip_to_check(gpu))) {
            advice(diagnosis, "The library's own folder has them.");
            command(diagnosis, "unset %s", shell_word(&machine->region, library->variable));
        } else if (!advised || targets_serve(machine, library->targets, gpu, advised)) {
            remedied = true;
        } else {
            left = true;
        }
    }
    if (remedied)
        add_remedy(diagnosis);
    if (left && gpu->chip) {
        add_cures(diagnosis, gpu);
    } else if (remedied && advised && !same_text(advised, gpu->chip)) {
        next_cure(diagnosis);
        add_cures(diagnosis, gpu);
    }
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
           !gpu->override && chip_generation(stand_in) < 11 && ends_with(stand_in, "0") &&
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

static void check_presence(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    const struct software *software = &machine->software;
    if (software_is_guessed(machine)) {
        report(diagnosis, SEVERITY_NOTE, "no-gpu-code",
               "No AMD GPU code or HIP library was found in %s, so what it loads is unknown.%s",
               software->place,
               software->install_folder
                   ? " The ROCm install was checked instead, which it may not use."
                   : "");
        advice(diagnosis,
               "Name the program that it starts, the library that it opens, or their folder.");
    }
    if (software_has(machine, WRAPPER_UNCLEAR)) {
        report(diagnosis, SEVERITY_NOTE, "script-unclear",
               "%s could not be followed throughout. It may start other programs than those that "
               "were checked, or with other settings.",
               software->place);
        advice(diagnosis, "Name the program that it starts, with the variables that it sets.");
    }
    if (!software->libraries.count) {
        report(diagnosis, SEVERITY_NOTE, "no-libraries", "%s, so no kernels were checked.",
               !software->is_install      ? "No library with GPU code was found"
               : software->install_folder ? "The ROCm install has no libraries with GPU code"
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
    if (!machine->gpus.count || software_shuns_rocm(machine))
        return;
    check_tensile_folders(diagnosis);
    FOR_EACH (gpu, machine->gpus)
        if (gpu->selected && chip_to_check(gpu) && is_first_of_its_kind(machine, gpu))
            check_kernels(diagnosis, gpu);
    check_presence(diagnosis);
}
