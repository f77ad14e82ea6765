/* Finding the libraries of a program, a folder or the ROCm install, and the GPU code in them. */
#include <string.h>

#include "base/targets.h"
#include "base/util.h"
#include "diagnose/machine/overrides.h"
#include "diagnose/machine/search.h"

/* A file whose own libraries are still to be found. */
struct importer {
    const char *folder;
    struct binary binary;
    strings inherited; /* the DT_RPATH folders of the files that led to it */
    bool is_loaded;    /* known to be, so that all it needs must be there */
};

struct scan {
    struct machine *machine;
    struct read_options options;
    bool quick, names_only;
    strings paths_seen, names_seen, system, environment;
    LIST(struct importer) importers;
};

bool software_has(const struct machine *machine, const char *name_start)
{
    FOR_EACH (name, machine->software.names)
        if (starts_with(*name, name_start))
            return true;
    return false;
}

/* ---- Tensile folders ---- */

static const char *tensile_variable(const struct machine *machine, const char *owner)
{
    const char *name = same_text(owner, "rocblas")     ? "ROCBLAS_TENSILE_LIBPATH"
                       : same_text(owner, "hipblaslt") ? "HIPBLASLT_TENSILE_LIBPATH"
                                                       : NULL;
    return name && machine_variable(machine, name) ? name : NULL;
}

static void add_tensile(struct scan *scan, const char *owner, const char *folder)
{
    struct machine *machine = scan->machine;
    struct region *region = &machine->region;
    enum tensile_layout layout = tensile_layout_of(owner);
    struct library library = {folder, owner, .variable = tensile_variable(machine, owner)};
    if (library.variable)
        library.path = host_locate(machine, machine_variable(machine, library.variable));
    const char *real = host_resolve(machine, library.path);
    library.path = real ? real : region_copy(region, library.path);
    FOR_EACH (known, machine->software.libraries)
        if (same_text(known->path, library.path) && same_text(known->tensile_owner, owner))
            return;
    if (library.variable) {
        library.own_targets = tensile_targets(region, folder, layout);
        layout = layout == TENSILE_ENTERS_ALWAYS ? layout : TENSILE_NEVER_ENTERS;
    }
    library.targets = tensile_targets(region, library.path, layout);
    APPEND(region, machine->software.libraries, library);
}

/* The first place that exists, of those that the library tries. Debian adds its version. */
static const char *find_tensile(struct region *region, const char *owner, const char *beside)
{
    static const char *const places[] = {
        "%s/[0-9]*/library", "../../Tensile/library", "library",
        "../%s/library",     "../Tensile/library",    "%s/library"};
    for (int i = same_text(owner, "rocblas") ? 0 : COUNT_OF(places) - 1; i < COUNT_OF(places);
         i++) {
        strings found = folder_glob(region, beside, region_print(region, places[i], owner));
        if (found.count)
            return found.items[found.count - 1];
    }
    return NULL;
}

/* rocBLAS without a folder is itself a finding, so it gets an empty one. */
static void add_tensile_beside(struct scan *scan, const char *folder, const char *owner,
                               bool required)
{
    struct region *region = &scan->machine->region;
    if (scan->quick && !same_text(owner, "rocblas")) /* no rule depends on the others */
        return;
    const char *found = find_tensile(region, owner, folder);
    if (found || required)
        add_tensile(scan, owner,
                    found ? found : region_print(region, "%s/%s/library", folder, owner));
}

/* ---- Files ---- */

/* Wheels rename a library to libx-1a2b3c.so. */
static bool is_library(const char *name, const char *stem)
{
    return starts_with(name, stem) && (name[strlen(stem)] == '.' || name[strlen(stem)] == '-');
}

static void note_name(struct scan *scan, const char *name)
{
    struct region *region = &scan->machine->region;
    strings_add(region, &scan->names_seen, name);
    if (is_rocm_library(name) || starts_with(name, "libmpi"))
        strings_add(region, &scan->machine->software.names, name);
}

static void add_code(struct scan *scan, const char *path, const struct binary *binary)
{
    struct machine *machine = scan->machine;
    struct library library = {path, .targets = binary->targets, .uses_kpack = binary->uses_kpack};
    FOR_EACH (target, library.targets)
        if (binary->is_pumice && starts_with(*target, "sm_")) /* which is PTX there */
            *target = region_print(&machine->region, "compute_%s", *target + strlen("sm_"));
    machine->software.has_nvidia_code |= library_is_nvidia(&library);
    if (library.targets.count || library.uses_kpack)
        APPEND(&machine->region, machine->software.libraries, library);
}

static void add_file(struct scan *scan, const char *given, strings inherited, bool is_loaded)
{
    struct machine *machine = scan->machine;
    struct region *region = &machine->region;
    struct software *software = &machine->software;
    const char *name = path_name(given);
    bool is_hip = is_library(name, "libamdhip64");
    note_name(scan, name);
    const char *path =
        scan->names_only && !is_loaded && !is_hip ? NULL : host_resolve(machine, given);
    if (!path || strings_have(scan->paths_seen, path) || path_is_folder(path))
        return;
    APPEND(region, scan->paths_seen, path);
    struct importer importer = {path_folder(region, path), .inherited = inherited,
                                .is_loaded = is_loaded};
    struct binary *binary = &importer.binary;
    pumice_status status = binary_read(region, path, scan->options, binary);
    if (is_hip && !software->hip) {
        software->hip = path;
        software->hip_interface = binary->hip_interface;
    }
    if (status != PUMICE_OK) {
        strings_add(region, &software->unreadable, pumice_last_error());
        return;
    }

    /* A folder may hold a set of files, one for each chip, and each says nothing of the other
     * chips. */
    if (is_loaded || (same_text(binary->kind, "elf") && !strstr(name, "gfx")))
        add_code(scan, path, binary);
    if (binary->kind && is_library(name, "librocblas"))
        add_tensile_beside(scan, importer.folder, "rocblas", true);
    if (binary->kind && is_library(name, "libhipblaslt"))
        add_tensile_beside(scan, importer.folder, "hipblaslt", false);
    APPEND(region, scan->importers, importer);
}

/* ---- What they need, found as the loader finds it ---- */

static bool is_basic(const char *name)
{
    static const char *const stems[] = {"libc",  "libm",      "libdl",    "libpthread",
                                        "librt", "libstdc++", "libgcc_s", "ld"};
    for (int i = 0; i < COUNT_OF(stems); i++)
        if (is_library(name, stems[i]))
            return true;
    return false;
}

static const char *find_in(struct scan *scan, strings folders, const char *name)
{
    FOR_EACH (folder, folders) {
        const char *path = path_join(&scan->machine->region, *folder, name);
        if (*scan->machine->root ? host_resolve(scan->machine, path) != NULL : path_exists(path))
            return path;
    }
    return NULL;
}

static const char *find_needed(struct scan *scan, const struct importer *importer, strings rpath,
                               const char *name)
{
    if (strchr(name, '/'))
        return host_path(scan->machine, name);
    const char *runpath = importer->binary.runpath;
    const char *path = runpath ? NULL : find_in(scan, rpath, name);
    if (!path)
        path = find_in(scan, scan->environment, name);
    if (!path)
        path = find_in(scan, search_list(scan->machine, runpath, importer->folder), name);
    if (!path && !scan->system.count)
        scan->system = system_folders(scan->machine);
    return path ? path : find_in(scan, scan->system, name);
}

/* A file that was merely found in a folder may be a plug-in whose host has loaded what it needs. */
static void add_needed(struct scan *scan, struct importer importer)
{
    struct machine *machine = scan->machine;
    strings rpath = search_list(machine, importer.binary.runpath ? NULL : importer.binary.rpath,
                                importer.folder);
    FOR_EACH (folder, importer.inherited)
        APPEND(&machine->region, rpath, *folder);
    FOR_EACH (name, importer.binary.needed) {
        if (is_basic(*name) || strings_have(scan->names_seen, *name) ||
            (!importer.is_loaded && !is_rocm_library(*name)))
            continue;
        const char *path = find_needed(scan, &importer, rpath, *name);
        if (path)
            add_file(scan, path, rpath, importer.is_loaded);
        else if (importer.is_loaded && is_rocm_library(*name) && !machine->is_saved)
            strings_add(&machine->region, &machine->software.missing, *name);
        if (importer.is_loaded)
            note_name(scan, *name);
    }
}

static void follow_imports(struct scan *scan)
{
    for (int i = 0; i < scan->importers.count; i++)
        add_needed(scan, scan->importers.items[i]);
    scan->importers.count = 0;
}

/* ---- Folders ---- */

static bool is_wanted(const char *name, const void *only_rocm)
{
    return *(const bool *)only_rocm ? is_rocm_library(name)
                                    : starts_with(name, "lib") && strstr(name, ".so");
}

static void add_folders(struct scan *scan, strings folders, bool only_rocm)
{
    struct region *region = &scan->machine->region;
    FOR_EACH (folder, folders) {
        strings names = folder_select(region, *folder, is_wanted, &only_rocm);
        FOR_EACH (name, names) {
            /* In a hurry, libx.so.1 is taken to be where libx.so leads. */
            if (scan->quick && name > names.items && starts_with(*name, name[-1]))
                note_name(scan, *name);
            else
                add_file(scan, path_join(region, *folder, *name), (strings){0}, false);
        }
        add_tensile_beside(scan, *folder, "rocblas", false);
        add_tensile_beside(scan, *folder, "hipblaslt", false);
    }
}

static void visit_file(void *scan, const char *path, const struct stat *facts)
{
    const char *name = path_name(path);
    if (facts->st_mode & S_IXUSR || !strchr(name, '.') || strstr(name, ".so"))
        add_file(scan, path, (strings){0}, false);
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

/* ---- The whole ---- */

static bool found_rocm(const struct machine *machine)
{
    FOR_EACH (library, machine->software.libraries)
        if (library->tensile_owner || library_is_amd(library))
            return true;
    return software_has(machine, "libamdhip64");
}

/* Returns whether what was added is a program's own list of libraries. */
static bool add_path(struct scan *scan, const char *path)
{
    struct machine *machine = scan->machine;
    const char *real = host_resolve(machine, path);
    scan->names_seen.count = 0; /* each program finds its own libraries */
    if (real && path_is_folder(real)) {
        if (walk_folder(real, &(struct visitor){visit_file, visit_tensile, visit_unreadable, scan}))
            machine->region.exhausted = true;
        follow_imports(scan);
        return false;
    }
    strings python = python_library_folders(machine, path);
    if (python.count)
        add_folders(scan, python, false);
    else
        add_file(scan, path, (strings){0}, true);
    follow_imports(scan);
    return !python.count;
}

static bool has_own_code(struct machine *machine, const char *program)
{
    const char *real = host_resolve(machine, program);
    FOR_EACH (library, machine->software.libraries)
        if (same_text(library->path, real))
            return true;
    return false;
}

/* A launcher, such as mpirun, env or gdb, has the program among its arguments. It may link HIP too,
 * so only kernels of its own show a program to be the one that does the work. */
static void add_command(struct scan *scan, const char *const *command)
{
    enum { MOST_WORDS_TRIED = 4 };
    struct machine *machine = scan->machine;
    for (int i = 0, tried = 0; command[i] && tried < MOST_WORDS_TRIED; i++) {
        if (i && !strchr(command[i], '/') && !starts_with(command[i], "python"))
            continue;
        const char *program = find_program(machine, command[i]);
        struct stat facts;
        if (!program || stat(program, &facts) != 0 || !S_ISREG(facts.st_mode) ||
            !(facts.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH)))
            continue;
        tried++;
        machine->software.place = program;
        machine->software.is_complete = add_path(scan, program) && has_own_code(machine, program);
        if (machine->software.is_complete)
            return;
    }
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
        machine->software.is_complete &= add_path(scan, path);
        APPEND(&machine->region, places, path);
    }
    machine->software.place = strings_join(&machine->region, places, ", ");
    return PUMICE_OK;
}

/* Only an override depends on what code the libraries hold. */
static bool may_need_override(const struct machine *machine)
{
    FOR_EACH (gpu, machine->gpus) {
        const struct target *target = gpu->chip ? target_find(gpu->chip) : NULL;
        if (target && target->amd.stand_in &&
            !(machine->software.is_install && rocblas_serves(machine, gpu)))
            return true;
    }
    return false;
}

/* A script, or a program that opens HIP itself, would get the install's libraries. */
static void add_install(struct scan *scan)
{
    struct machine *machine = scan->machine;
    struct software *software = &machine->software;
    software->is_install = !found_rocm(machine);
    software->is_complete &= software_has(machine, "libamdhip64");
    if (software->hip && !software->missing.count)
        return;
    strings install = install_folders(machine), first = {install.items, MIN(install.count, 1)};
    software->install_folder = install.count ? install.items[0] : NULL;
    software->install_has_missing = software->missing.count;
    FOR_EACH (name, software->missing)
        software->install_has_missing &= find_in(scan, first, *name) != NULL;
    if (software->is_install && !software->has_nvidia_code) {
        FOR_EACH (folder, install)
            add_tensile_beside(scan, *folder, "rocblas", false);
        scan->names_only = scan->quick && !may_need_override(machine);
        add_folders(scan, install, true);
    } else if (!software->hip && install.count) { /* for the version */
        strings hip = folder_glob(&machine->region, install.items[0], "libamdhip64.so*");
        if (hip.count)
            add_file(scan, hip.items[0], (strings){0}, false);
    }
}

pumice_status survey_software(struct machine *machine, struct software_request request)
{
    struct software *software = &machine->software;
    if (machine->is_saved && !request.paths)
        return PUMICE_OK;
    struct unpacker unpacker = {0};
    struct scan scan = {
        .machine = machine,
        .options = {request.quick ? DEPTH_FIRST : DEPTH_TABLES,
                    {machine_variable(machine, "ROCM_KPACK_PATH"),
                     machine_variable(machine, "ROCM_KPACK_PATH_PREFIX")},
                    &unpacker},
        .quick = request.quick,
        .names_only = request.quick && !may_need_override(machine),
        .environment = search_list(machine, machine_variable(machine, "LD_LIBRARY_PATH"), NULL),
    };
    *software = (struct software){0};
    pumice_status status = request.paths ? add_paths(&scan, request.paths) : PUMICE_OK;
    if (!request.paths && request.command)
        add_command(&scan, request.command);
    if (status == PUMICE_OK)
        add_install(&scan);
    unpacker_free(&unpacker);
    TRY(status);
    if (!machine->is_saved || software->hip)
        survey_version(machine);
    return region_status(&machine->region);
}
