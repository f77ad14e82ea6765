/* Whether the loader will find the libraries, and accept them. */
#include <string.h>

#include "diagnose/doctor/checks.h"
#include "diagnose/machine/search.h"

#define WHOLE_WHEEL                                                                                \
    "The wheel brings its own ROCm, and its copy is not whole. Install it again, or take another " \
    "build of it."

enum { FIRST_STRICT_GLIBC = 241 };

static const char *user_of(const struct refusal *refusal)
{
    return refusal->user ? refusal->user : "The program";
}

static void put_first_on_path(struct diagnosis *diagnosis, const char *folder)
{
    command(diagnosis, "export LD_LIBRARY_PATH=%s\"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\"",
            shell_word(&diagnosis->machine->region, folder));
}

/* Whether the file is of a Python package, in an environment whose HIP is a package's too. */
static bool brings_rocm(const struct machine *machine, const char *path)
{
    const char *hip = machine->software.hip;
    return path && strstr(path, "-packages/") && hip && strstr(hip, "-packages/");
}

static void check_missing(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    struct software *software = &machine->software;
    if (!software->missing.count)
        return;
    report(diagnosis, SEVERITY_ERROR, "library-missing", "The loader will not find %s.%s",
           strings_join(&machine->region, software->missing, ", "),
           framework_named(machine, LLAMA_CPP) || framework_named(machine, OLLAMA)
               ? " If a backend of ggml needs it, the program runs on the CPU without a word."
               : "");
    FOR_EACH (refusal, software->refusals)
        if (refusal->kind == REFUSED_ABSENT)
            evidence(diagnosis, "%s needs %s%s%s", user_of(refusal), refusal->subject,
                     refusal->detail ? ", and this one is for another processor: " : "",
                     refusal->detail ? refusal->detail : "");
    evidence(diagnosis, "%s", as_set(machine, "LD_LIBRARY_PATH"));
    bool of_rocm = false, of_wheel = false;
    FOR_EACH (refusal, software->refusals)
        of_wheel |= refusal->kind == REFUSED_ABSENT && brings_rocm(machine, refusal->user);
    FOR_EACH (name, software->missing)
        of_rocm |= is_rocm_library(*name);
    if (software->install_has_missing && software->install_folder)
        put_first_on_path(diagnosis, machine_path(machine, software->install_folder));
    else if (of_rocm && framework_named(machine, OLLAMA))
        advice(diagnosis, OLLAMAS_ROCM);
    else if (of_wheel && of_rocm)
        advice(diagnosis, WHOLE_WHEEL);
    else
        advice(diagnosis, "Install %s. Another number after .so will not do.",
               of_rocm ? "the release of ROCm that the program was built for"
                       : "the package of your distribution that holds it");
}

/* Of several settings the last counts. 2 makes the stack executable from the start. */
static bool stack_is_forced(const struct machine *machine)
{
    static const char key[] = "glibc.rtld.execstack=";
    bool forced = false;
    for (const char *at = machine_variable(machine, "GLIBC_TUNABLES");
         at && (at = strstr(at, key));)
        forced = *(at += strlen(key)) == '2';
    return forced;
}

static void check_stacks(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    struct region *region = &machine->region;
    int glibc = machine->software.glibc;
    strings paths = {0}, names = {0};
    FOR_EACH (refusal, machine->software.refusals)
        if (refusal->kind == REFUSED_STACK) {
            APPEND(region, paths, shell_word(&machine->region, refusal->subject));
            APPEND(region, names, path_name(refusal->subject));
        }
    if (!paths.count || (glibc && glibc < FIRST_STRICT_GLIBC) || stack_is_forced(machine))
        return;
    report(
        diagnosis, glibc ? SEVERITY_ERROR : SEVERITY_WARNING, "executable-stack",
        "From glibc 2.41 the loader refuses to open a library that asks for an executable stack, "
        "and these ask for one: %s.",
        strings_join(region, names, ", "));
    evidence(diagnosis, "glibc here is %s",
             glibc ? region_print(region, "%d.%d", glibc / 100, glibc % 100)
                   : "of an unknown version");
    advice(diagnosis, "The request is nearly always an accident of the build. Clear it:");
    FOR_EACH (path, paths)
        command(diagnosis, "patchelf --clear-execstack %s", *path);
    next_cure(diagnosis);
    advice(diagnosis, "Allow it for one program, which weakens that program's defences:");
    command(diagnosis, "#   GLIBC_TUNABLES=glibc.rtld.execstack=2 PROGRAM");
}

static bool is_on_library_path(struct machine *machine, const char *path)
{
    const char *folder = path_folder(&machine->region, path);
    strings folders = search_list(machine, machine_variable(machine, "LD_LIBRARY_PATH"), NULL);
    FOR_EACH (entry, folders) {
        const char *real = host_resolve(machine, *entry);
        if (same_text(machine_path(machine, real ? real : *entry), folder))
            return true;
    }
    return false;
}

static void report_too_old(struct diagnosis *diagnosis, const struct refusal *refusal)
{
    struct machine *machine = diagnosis->machine;
    const char *library = refusal->subject, *name = path_name(library);
    const char *preloaded = machine_variable(machine, "LD_PRELOAD");
    report(diagnosis, SEVERITY_ERROR, "library-too-old",
           "%s needs the %s %s, and the loader finds %s, which lacks it.", user_of(refusal),
           refusal->kind == REFUSED_SYMBOL ? "symbol" : "symbol version", refusal->detail, library);
    if (preloaded && strstr(preloaded, region_print(&machine->region, "%.*s.so",
                                                    (int)strcspn(name, "."), name))) {
        advice(diagnosis, "That copy is preloaded. Take it out of LD_PRELOAD, or:");
        command(diagnosis, "unset LD_PRELOAD");
    } else if (is_on_library_path(machine, refusal->subject)) {
        advice(diagnosis, "LD_LIBRARY_PATH leads to that copy. Take %s out of it.",
               path_folder(&machine->region, library));
    } else if (starts_with(name, "libstdc++") && !starts_with(library, "/usr/") &&
               !starts_with(library, "/lib")) {
        advice(diagnosis, "The environment's own copy hides the system's. Update it; with conda:");
        command(diagnosis, "#   conda install -c conda-forge libstdcxx-ng");
    } else if (is_rocm_library(name) && brings_rocm(machine, library)) {
        advice(diagnosis, WHOLE_WHEEL);
    } else if (is_rocm_library(name) && refusal->user &&
               is_rocm_library(path_name(refusal->user))) {
        advice(diagnosis,
               "Two releases of ROCm are mixed. Remove the older, or put the newer first:");
        put_first_on_path(diagnosis, path_folder(&machine->region, refusal->user));
    } else {
        advice(diagnosis, "It was built for a newer %s. Update that, or take a build for this one.",
               is_rocm_library(name) ? "ROCm" : "system");
    }
}

static void check_refusal(struct diagnosis *diagnosis, const struct refusal *refusal)
{
    struct machine *machine = diagnosis->machine;
    const char *subject = refusal->subject, *user = user_of(refusal);
    switch (refusal->kind) {
    case REFUSED_FORMAT:
        report(diagnosis, SEVERITY_ERROR, "library-damaged",
               "%s needs %s, which is no library for this processor. It may be empty, or a link or "
               "a Git LFS pointer that was saved as text.",
               user, subject);
        advice(diagnosis, "Install its package again.");
        break;
    case REFUSED_VERSION:
    case REFUSED_SYMBOL:  report_too_old(diagnosis, refusal); break;
    case REFUSED_MOUNT:
        report(diagnosis, SEVERITY_ERROR, "mounted-noexec",
               "%s is mounted noexec, so the loader cannot map %s.", subject, user);
        advice(diagnosis, "Move the software to another file system, or:");
        command(diagnosis, "sudo mount -o remount,exec %s",
                shell_word(&machine->region, refusal->subject));
        break;
    case REFUSED_PRELOAD:
        report(diagnosis, SEVERITY_WARNING, "preload-ignored",
               "%s is to be preloaded, but it is missing or no library, so the loader goes on "
               "without it.",
               subject);
        advice(diagnosis, "Correct it in LD_PRELOAD or /etc/ld.so.preload, or take it out.");
        break;
    case REFUSED_SECOND_RUNTIME:
        report(diagnosis, SEVERITY_WARNING, "runtimes-mixed",
               "Two HIP runtimes would be loaded, %s and %s. Neither knows the other's streams, "
               "memory or kernels.",
               user, subject);
        advice(diagnosis, "Take builds of the program and its libraries for one release of ROCm.");
        break;
    case REFUSED_ABSENT: /* these have one finding for all files */
    case REFUSED_STACK:  break;
    }
}

void check_loading(struct diagnosis *diagnosis)
{
    struct software *software = &diagnosis->machine->software;
    check_missing(diagnosis);
    check_stacks(diagnosis);
    FOR_EACH (refusal, software->refusals)
        check_refusal(diagnosis, refusal);
    FOR_EACH (message, software->unreadable) {
        report(diagnosis, SEVERITY_WARNING, "file-unreadable",
               "A file could not be read, so its kernels are unknown: %s", *message);
        advice(diagnosis, "If it is damaged, install its package again.");
    }
}
