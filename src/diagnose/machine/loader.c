/* What glibc's loader would load for a program, in its order, and what it would refuse. */
#include <string.h>

#include "base/util.h"
#include "diagnose/machine/scan.h"

static void refuse(struct scan *scan, enum refusal_kind kind, const char *subject, const char *user,
                   const char *detail)
{
    struct machine *machine = scan->machine;
    subject = machine_path(machine, subject);
    FOR_EACH (known, machine->software.refusals)
        if (known->kind == kind && same_text(known->subject, subject))
            return;
    APPEND(&machine->region, machine->software.refusals,
           ((struct refusal){kind, subject, user ? machine_path(machine, user) : NULL,
                             detail ? machine_path(machine, detail) : NULL}));
}

/* ---- Finding ---- */

const struct link *find_link(const struct scan *scan, const char *stem)
{
    FOR_EACH (link, scan->process.links)
        if (starts_with(link->name, stem) && link->name[strlen(stem)] == '.')
            return link;
    return NULL;
}

static const struct link *find_name(const struct scan *scan, const char *name)
{
    FOR_EACH (link, scan->process.links)
        if (same_text(link->name, name) ||
            (link->object && same_text(link->object->binary.soname, name)))
            return link;
    return NULL;
}

static bool is_present(struct scan *scan, const char *path)
{
    return *scan->machine->root ? host_resolve(scan->machine, path) != NULL : path_exists(path);
}

const char *find_in(struct scan *scan, strings folders, const char *name)
{
    FOR_EACH (folder, folders) {
        const char *path = path_join(&scan->machine->region, *folder, name);
        if (is_present(scan, path))
            return path;
    }
    return NULL;
}

static strings last_folders(struct scan *scan)
{
    if (!scan->system.count)
        scan->system = system_folders(scan->machine);
    return scan->system;
}

/* The folders that DT_RPATH gives a file and all that it leads to. */
static strings rpath_of(struct scan *scan, const struct object *object)
{
    const struct binary *binary = &object->binary;
    strings rpath =
        search_list(scan->machine, binary->runpath ? NULL : binary->rpath, object->folder);
    strings_extend(&scan->machine->region, &rpath, object->inherited);
    return rpath;
}

static strings search_order(struct scan *scan, const struct object *user, strings rpath)
{
    struct region *region = &scan->machine->region;
    strings order = {0};
    strings_extend(region, &order, scan->process.first_folders);
    if (!user->binary.runpath)
        strings_extend(region, &order, rpath);
    strings_extend(region, &order, scan->process.library_path);
    strings_extend(region, &order, search_list(scan->machine, user->binary.runpath, user->folder));
    strings_extend(region, &order, last_folders(scan));
    return order;
}

/* The loader passes over a library for another processor, and stops at any other file. */
static const char *find_needed(struct scan *scan, const struct object *user, strings order,
                               const char *name, const char **foreign)
{
    if (strchr(name, '/')) {
        strings paths = search_list(scan->machine, name, user->folder);
        return paths.count && is_present(scan, paths.items[0]) ? paths.items[0] : NULL;
    }
    FOR_EACH (folder, order) {
        const char *path = find_in(scan, (strings){folder, 1}, name);
        const char *real = path ? host_resolve(scan->machine, path) : NULL;
        if (real && !is_for_another_processor(real, user->binary.machine))
            return path;
        *foreign = *foreign ? *foreign : real;
    }
    return NULL;
}

/* ---- Refusals ---- */

static bool is_basic(const char *name)
{
    static const char *const stems[] = {"libc",  "libm",      "libdl",   "libpthread",
                                        "librt", "libstdc++", "libgcc_s"};
    for (int i = 0; i < COUNT_OF(stems); i++)
        if (is_library(name, stems[i]))
            return true;
    return false;
}

/* A folder that stands for / may hold only ROCm, and Python's packages load some of their
 * libraries by hand, so another's absence does not always count. */
static bool absence_counts(struct scan *scan, const struct object *user, const char *name)
{
    if (scan->machine->is_saved || is_basic(name))
        return false;
    if (is_rocm_library(name))
        return true;
    return (!scan->process.in_python || is_rocm_library(path_name(user->path))) &&
           find_in(scan, last_folders(scan), "libc.so.6");
}

/* A library with no versions at all gets only a warning from the loader. */
static void check_versions(struct scan *scan, const struct object *user, const char *name,
                           const struct object *library)
{
    strings defined = library->binary.versions_defined;
    FOR_EACH (need, user->binary.versions_needed)
        if (defined.count && same_text(need->library, name) &&
            !strings_have(defined, need->version))
            refuse(scan, REFUSED_VERSION, library->path, user->path, need->version);
}

/* From glibc 2.41 dlopen does not make the stack executable. doctor weighs the version. */
static void check_file(struct scan *scan, const struct object *object)
{
    struct machine *machine = scan->machine;
    const struct object *program = scan->process.program;
    if (object->is_opened && object->binary.executable_stack &&
        !(program && program->binary.executable_stack)) {
        refuse(scan, REFUSED_STACK, object->path, NULL, NULL);
        if (!machine->software.glibc)
            machine->software.glibc =
                glibc_version(machine, find_in(scan, last_folders(scan), "libc.so.6"));
    }
    if (!scan->mounts)
        scan->mounts = read_mounts(machine);
    struct mount mount = mount_of(machine, scan->mounts, machine_path(machine, object->path));
    if ((object->is_loaded || object->is_opened) && strings_have(mount.options, "noexec"))
        refuse(scan, REFUSED_MOUNT, mount.folder, object->path, NULL);
}

static struct object *load(struct scan *scan, const char *path, const struct object *user,
                           strings rpath)
{
    struct object *object = add_file(scan, path, rpath, !user || user->is_loaded);
    if (object && object->is_loaded && !object->binary.machine && !object->is_damaged)
        refuse(scan, REFUSED_FORMAT, object->path, user ? user->path : NULL, NULL);
    return object;
}

/* A file that was merely found in a folder may be a plug-in whose host has loaded what it needs. */
static void add_needed(struct scan *scan, const struct object *user)
{
    struct machine *machine = scan->machine;
    strings rpath = rpath_of(scan, user), order = {0};
    FOR_EACH (name, user->binary.needed) {
        if (is_library(*name, "ld") || (scan->quick && is_basic(*name)) ||
            (!user->is_loaded && !is_rocm_library(*name)))
            continue;
        const struct link *link = find_name(scan, *name);
        struct object *library = link ? link->object : NULL;
        const char *path = NULL, *foreign = NULL;
        if (!link && !order.count)
            order = search_order(scan, user, rpath);
        if (!link && (path = find_needed(scan, user, order, *name, &foreign)))
            library = load(scan, path, user, rpath);
        if (!user->is_loaded)
            continue;
        if (library)
            check_versions(scan, user, *name, library);
        if (!link && !path && absence_counts(scan, user, *name)) {
            strings_add(&machine->region, &machine->software.missing, *name);
            refuse(scan, REFUSED_ABSENT, *name, user->path, foreign);
        }
        note_name(scan, *name, library);
    }
}

void follow_imports(struct scan *scan)
{
    for (int i = 0; i < scan->waiting.count; i++) {
        if (!scan->quick)
            check_file(scan, scan->waiting.items[i]);
        scan->process.preloading = scan->waiting.items[i]->is_preloaded;
        add_needed(scan, scan->waiting.items[i]);
    }
    scan->process.preloading = false;
    scan->waiting.count = 0;
}

static bool is_exported(const struct scan *scan, const char *symbol)
{
    FOR_EACH (link, scan->process.links)
        if (link->object && strings_have(link->object->binary.exports, symbol))
            return true;
    return false;
}

/* ROCm adds functions without adding a symbol version, so a mix of releases shows only here. */
static void check_symbols(struct scan *scan, const struct object *user)
{
    FOR_EACH (symbol, user->binary.imports) {
        const struct link *link = find_link(scan, rocm_library_of(*symbol));
        if (link && link->object && link->object->binary.exports.count &&
            !is_exported(scan, *symbol))
            refuse(scan, REFUSED_SYMBOL, link->object->path, user->path, *symbol);
    }
}

void end_process(struct scan *scan)
{
    const struct object *hip = NULL;
    follow_imports(scan);
    FOR_EACH (link, scan->process.links) {
        const struct object *object = link->object;
        if (!object || !object->is_loaded)
            continue;
        check_symbols(scan, object);
        if (!is_library(link->name, "libamdhip64"))
            continue;
        if (hip && hip != object)
            refuse(scan, REFUSED_SECOND_RUNTIME, object->path, hip->path, NULL);
        hip = object;
    }
}

/* ---- Starting ---- */

/* Pumice's own layers hold no part of the program, and `pumice run` chooses them by the rest. */
static void preload(struct scan *scan, const struct object *program, char *list)
{
    for (const char *name; (name = strtok_r(list, " :\t\n", &list));) {
        if (starts_with(path_name(name), "libpumice") || strstr(name, "$LIB"))
            continue;
        const char *foreign = NULL;
        strings rpath = rpath_of(scan, program);
        const char *path =
            find_needed(scan, program, search_order(scan, program, rpath), name, &foreign);
        const char *real = path ? host_resolve(scan->machine, path) : NULL;
        if (real && is_elf(real) && !is_for_another_processor(real, program->binary.machine))
            add_file(scan, path, rpath, true);
        else if (!scan->machine->is_saved)
            refuse(scan, REFUSED_PRELOAD, name, NULL, NULL);
    }
}

void start_process(struct scan *scan, const char *program)
{
    struct machine *machine = scan->machine;
    struct region *region = &machine->region;
    struct process *process = &scan->process;
    *process = (struct process){
        .library_path = search_list(machine, machine_variable(machine, "LD_LIBRARY_PATH"), NULL),
        .opening = program && strstr(path_name(program), ".so"),
    };
    struct object nothing = {0},
                  *first = program ? add_file(scan, program, (strings){0}, true) : NULL;
    process->program = process->opening ? NULL : first;

    /* What is preloaded is known by its name before anything is searched for. */
    const char *variable = machine_variable(machine, "LD_PRELOAD");
    char *file = read_text(region, host_path(machine, "/etc/ld.so.preload"), 64 * KIB);
    process->preloading = true;
    if (variable && *variable)
        preload(scan, first ? first : &nothing, (char *)region_copy(region, variable));
    if (file)
        preload(scan, first ? first : &nothing, file);
    process->preloading = false;
    follow_imports(scan);
}

struct object *open_library(struct scan *scan, const char *path, const char *folder)
{
    strings rpath = {0};
    if (folder)
        APPEND(&scan->machine->region, rpath, folder);
    if (scan->process.program)
        strings_extend(&scan->machine->region, &rpath, rpath_of(scan, scan->process.program));
    scan->process.opening = true;
    struct object *object = load(scan, path, NULL, rpath);
    follow_imports(scan);
    return object;
}
