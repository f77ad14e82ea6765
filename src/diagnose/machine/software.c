/* Finding the software of a program, a command line, a folder or the ROCm install. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/util.h"
#include "diagnose/machine/overrides.h"
#include "diagnose/machine/scan.h"

bool software_has(const struct machine *machine, const char *name_start)
{
    FOR_EACH (name, machine->software.names)
        if (starts_with(*name, name_start))
            return true;
    return false;
}

const struct framework *framework_named(const struct machine *machine, const char *name)
{
    FOR_EACH (framework, machine->software.frameworks)
        if (same_text(framework->name, name))
            return framework;
    return NULL;
}

const char *package_version(const struct machine *machine, const char *name)
{
    FOR_EACH (package, machine->software.packages)
        if (same_text(package->name, name))
            return package->version;
    return NULL;
}

bool software_shuns_rocm(const struct machine *machine)
{
    const struct software *software = &machine->software;
    FOR_EACH (framework, software->frameworks)
        if (framework->backends & BACKEND_ROCM)
            return false;
    return software->is_install && (software->frameworks.count || software->has_nvidia_code);
}

bool software_is_guessed(const struct machine *machine)
{
    return machine->software.place && machine->software.is_install && !software_shuns_rocm(machine);
}

void add_framework(struct scan *scan, const char *name, const char *path, unsigned backends)
{
    struct machine *machine = scan->machine;
    FOR_EACH (known, machine->software.frameworks)
        if (same_text(known->name, name)) {
            known->backends |= backends;
            return;
        }
    APPEND(&machine->region, machine->software.frameworks,
           ((struct framework){name, path, backends}));
}

/* ---- One path ---- */

static void visit_file(void *scan, const char *path, const struct stat *facts)
{
    const char *name = path_name(path);
    if (facts->st_mode & S_IXUSR || !strchr(name, '.') || strstr(name, ".so"))
        add_file(scan, path, (strings){0}, false);
    note_ggml_file(scan, path);
}

static void visit_tensile(void *scan, const char *folder)
{
    add_tensile(scan, tensile_owner(folder), folder);
}

static void visit_unreadable(void *context, const char *folder)
{
    struct machine *machine = ((struct scan *)context)->machine;
    (void)folder;
    strings_add(&machine->region, &machine->software.unreadable, pumice_last_error());
}

static void add_whole_folder(struct scan *scan, const char *folder)
{
    add_python_folder(scan, folder);
    start_process(scan, NULL);
    if (walk_folder(folder, &(struct visitor){visit_file, visit_tensile, visit_unreadable, scan}))
        scan->machine->region.exhausted = true;
    follow_imports(scan);
}

static bool has_own_code(struct machine *machine, const char *program)
{
    FOR_EACH (library, machine->software.libraries)
        if (same_text(library->path, program))
            return true;
    return false;
}

enum outcome_of_path {
    ADDED_LOOSELY, /* libraries, of which a program uses some */
    ADDED_LINKED,  /* all that a file links */
    ADDED_WORKER,  /* and it has kernels or backends of its own */
};

static enum outcome_of_path add_path(struct scan *scan, const char *path)
{
    const char *real = host_resolve(scan->machine, path);
    if (real && path_is_folder(real)) {
        add_whole_folder(scan, real);
        return ADDED_LOOSELY;
    }
    if (add_python(scan, path) || shell_read_file(&scan->shell, path))
        return ADDED_LOOSELY;
    start_process(scan, path);
    bool works = real && (add_ollama(scan, real) || add_ggml_backends(scan) ||
                          has_own_code(scan->machine, real));
    end_process(scan);
    return works ? ADDED_WORKER : ADDED_LINKED;
}

/* ---- The whole ---- */

/* `sh -c TEXT` and `sh SCRIPT`, which need not be executable. Gives how many words it took. */
static int add_shell_operand(struct scan *scan, const char *const *words)
{
    bool is_text = false;
    int at = 0;
    for (; words[at] && *words[at] == '-'; at++) {
        is_text |= words[at][1] != '-' && strchr(words[at], 'c');
        at += ends_with(words[at], "o") && words[at + 1]; /* as in -euo pipefail */
    }
    const char *word = words[at];
    if (word && is_text) {
        shell_read_text(&scan->shell, word);
    } else if (word) {
        const char *script = shell_find(
            &scan->shell, *word == '/' ? word : path_join(&scan->machine->region, ".", word));
        scan->shell.is_unsure |= !script || !shell_read_file(&scan->shell, script);
    }
    return at + (word != NULL);
}

/* Whether the launcher finds programs in a place that is not known here. A project's own Python
 * environment is known, and is added. */
static bool leads_elsewhere(struct scan *scan, const char *name)
{
    if (!is_among(name, "uv poetry pipenv pdm hatch"))
        return is_among(name, "conda mamba micromamba pixi pipx uvx docker podman apptainer "
                              "singularity distrobox toolbox flatpak ssh");
    const char *python = shell_find(&scan->shell, ".venv/bin/python");
    if (python) {
        shell_activate(&scan->shell, path_folder(&scan->machine->region, python));
        add_python(scan, python);
    }
    return !python && !getenv("VIRTUAL_ENV");
}

static bool is_executable(struct machine *machine, const char *path)
{
    struct stat facts;
    const char *real = host_resolve(machine, path);
    return real && stat(real, &facts) == 0 && S_ISREG(facts.st_mode) &&
           facts.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH);
}

/* A launcher, such as mpirun, env or gdb, has the program among its arguments. It may link HIP too,
 * so only kernels of its own show a program to be the one that does the work. Gives the last
 * program that was added, or NULL. */
static const char *add_programs(struct scan *scan, const char *const *command, bool *works)
{
    enum { MOST_WORDS_SOUGHT = 16, MOST_PROGRAMS = 4 };
    const char *last = NULL;
    bool in_env = false, names_count = true;
    int frameworks = scan->machine->software.frameworks.count;
    for (int i = 0, sought = 0, tried = 0; command[i] && tried < MOST_PROGRAMS && !*works; i++) {
        const char *word = command[i], *name = path_name(word);
        if (in_env && shell_export(&scan->shell, word))
            continue;
        if (i && !strchr(word, '/') &&
            (!names_count || strchr("-0123456789", *word) || strchr(word, '=') ||
             scan->machine->software.frameworks.count > frameworks || ++sought > MOST_WORDS_SOUGHT))
            continue;
        in_env = same_text(name, "env");
        bool elsewhere = leads_elsewhere(scan, name);
        names_count &= !elsewhere;
        if (in_env || elsewhere)
            continue;
        const char *program = shell_find(&scan->shell, word);
        if (!program || !is_executable(scan->machine, program))
            continue;
        tried++;
        last = program;
        if (is_shell(program))
            i += add_shell_operand(scan, command + i + 1);
        else
            *works = add_path(scan, program) == ADDED_WORKER;
    }
    return last;
}

/* What a script that could not be followed leaves in doubt is only what was found through it. */
static void add_scripts_command(void *context, const char *const *command)
{
    struct scan *scan = context;
    bool works = false, had_rocm = scan->found_rocm;
    add_programs(scan, command, &works);
    scan->found_by_script |= scan->found_rocm && !had_rocm;
}

static void add_command(struct scan *scan, const char *const *command)
{
    struct software *software = &scan->machine->software;
    const char *program = add_programs(scan, command, &software->is_complete);
    software->place = program ? program : command[0];
}

static pumice_status add_paths(struct scan *scan, const char *const *paths)
{
    struct machine *machine = scan->machine;
    strings places = {0};
    machine->software.is_complete = true;
    for (; *paths; paths++) {
        const char *path = host_locate(machine, *paths);
        if (!host_resolve(machine, path) && !(path = find_program(machine, *paths)))
            return FAILURE(PUMICE_FILE_ERROR, "%s: there is no such file, folder or command",
                           *paths);
        machine->software.is_complete &= add_path(scan, path) != ADDED_LOOSELY;
        APPEND(&machine->region, places, path);
    }
    machine->software.place = strings_join(&machine->region, places, ", ");
    return PUMICE_OK;
}

/* Only an override depends on what code the libraries hold. */
static bool may_need_override(const struct machine *machine)
{
    FOR_EACH (gpu, machine->gpus)
        if (has_safe_relative(gpu->chip) &&
            !(machine->software.is_install && rocblas_serves(machine, gpu)))
            return true;
    return false;
}

/* A script, or a program that opens HIP itself, would most likely get the install's libraries. */
static void add_install(struct scan *scan)
{
    struct machine *machine = scan->machine;
    struct software *software = &machine->software;
    software->is_install = !scan->found_rocm;
    software->is_complete &= software_has(machine, "libamdhip64");
    if (software->hip && !software->missing.count && !software->is_install)
        return;
    strings install = install_folders(machine), first = {install.items, MIN(install.count, 1)};
    software->install_folder = install.count ? install.items[0] : NULL;
    software->install_has_missing = software->missing.count;
    FOR_EACH (name, software->missing)
        software->install_has_missing &= find_in(scan, first, *name) != NULL;
    if (software_shuns_rocm(machine))
        return;
    start_process(scan, NULL);
    if (software->is_install) {
        FOR_EACH (folder, install)
            if (!find_link(scan, "librocblas"))
                add_tensile_beside(scan, *folder, "rocblas", false);
        scan->names_only = scan->quick && !may_need_override(machine);
        FOR_EACH (folder, install)
            add_folder(scan, *folder, true);
    } else if (!software->hip && install.count) { /* for the version */
        strings hip = folder_glob(&machine->region, install.items[0], "libamdhip64.so*");
        if (hip.count)
            add_file(scan, hip.items[0], (strings){0}, false);
    }
}

/* A runtime that can reach WSL's GPU names the device, or a library that does. */
static void check_runtime_for_wsl(struct machine *machine)
{
    static const char *const marks[] = {"/dev/dxg", "libdxcore", "librocdxg"};
    struct software *software = &machine->software;
    struct file_contents file;
    if (!software->runtime || !path_exists(host_path(machine, "/dev/dxg")) ||
        file_load(software->runtime, GIB, &file) != PUMICE_OK)
        return;
    software->runtime_lacks_wsl = true;
    for (int i = 0; i < COUNT_OF(marks) && file.bytes; i++)
        software->runtime_lacks_wsl &= !memmem(file.data, file.bytes, marks[i], strlen(marks[i]));
    file_unload(&file);
    software->runtime = machine_path(machine, software->runtime);
}

pumice_status survey_software(struct machine *machine, struct software_request request)
{
    struct software *software = &machine->software;
    if (machine->is_saved && !request.paths) {
        if (!software->place && request.command) /* of which the record knows nothing */
            software->place = request.command[0];
        return PUMICE_OK;
    }
    struct unpacker unpacker = {0};
    struct scan scan = {
        .machine = machine,
        .options = {request.quick ? DEPTH_FIRST : DEPTH_TABLES,
                    {machine_variable(machine, "ROCM_KPACK_PATH"),
                     machine_variable(machine, "ROCM_KPACK_PATH_PREFIX")},
                    &unpacker},
        .shell = {machine, add_scripts_command, &scan, request.quick},
        .quick = request.quick,
        .names_only = request.quick && !may_need_override(machine),
    };
    *software = (struct software){0};
    pumice_status status = request.paths ? add_paths(&scan, request.paths) : PUMICE_OK;
    if (!request.paths && request.command)
        add_command(&scan, request.command);
    if (scan.shell.sets_for_gpus)
        strings_add(&machine->region, &software->names, WRAPPER_SETS);
    if (scan.shell.is_unsure && scan.found_by_script)
        strings_add(&machine->region, &software->names, WRAPPER_UNCLEAR);
    if (status == PUMICE_OK)
        add_install(&scan);
    unpacker_free(&unpacker);
    TRY(status);
    if (!request.quick)
        check_runtime_for_wsl(machine);
    if (!machine->is_saved || software->hip)
        survey_version(machine);
    return region_status(&machine->region);
}
