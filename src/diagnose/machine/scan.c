/* Reading the files of the software, and recording the GPU code in them. */
#include "diagnose/machine/scan.h"

#include <string.h>

#include "base/file.h"
#include "base/util.h"
#include "diagnose/machine/overrides.h"

/* ---- Tensile folders ---- */

static const char *tensile_variable(const struct machine *machine, const char *owner)
{
    const char *name = same_text(owner, "rocblas")     ? "ROCBLAS_TENSILE_LIBPATH"
                       : same_text(owner, "hipblaslt") ? "HIPBLASLT_TENSILE_LIBPATH"
                                                       : NULL;
    return name && machine_variable(machine, name) ? name : NULL;
}

void add_tensile(struct scan *scan, const char *owner, const char *folder)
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
    scan->found_rocm |= !scan->process.preloading;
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
void add_tensile_beside(struct scan *scan, const char *folder, const char *owner, bool required)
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

bool is_library(const char *name, const char *stem)
{
    return starts_with(name, stem) && (name[strlen(stem)] == '.' || name[strlen(stem)] == '-');
}

void note_name(struct scan *scan, const char *name, struct object *object)
{
    struct region *region = &scan->machine->region;
    scan->found_rocm |= is_library(name, "libamdhip64") && !scan->process.preloading;
    if (is_rocm_library(name) || starts_with(name, "libmpi") || starts_with(name, "libaotriton"))
        strings_add(region, &scan->machine->software.names, name);
    FOR_EACH (link, scan->process.links)
        if (same_text(link->name, name))
            return;
    APPEND(region, scan->process.links, ((struct link){region_copy(region, name), object}));
}

static void add_code(struct scan *scan, const char *path, const struct binary *binary)
{
    struct machine *machine = scan->machine;
    struct library library = {path, .targets = binary->targets, .uses_kpack = binary->uses_kpack};
    FOR_EACH (target, library.targets)
        if (binary->is_pumice && starts_with(*target, "sm_")) /* which is PTX there */
            *target = region_print(&machine->region, "compute_%s", *target + strlen("sm_"));
    machine->software.has_nvidia_code |= library_is_nvidia(&library);
    scan->found_rocm |= library_is_amd(&library) && !scan->process.preloading;
    if (library.targets.count || library.uses_kpack)
        APPEND(&machine->region, machine->software.libraries, library);
}

static void read_object(struct scan *scan, const char *name, struct object *object)
{
    struct region *region = &scan->machine->region;
    struct software *software = &scan->machine->software;
    struct binary *binary = &object->binary;
    struct read_options options = scan->options;
    options.symbols = object->is_loaded && !scan->quick;
    object->is_damaged = binary_read(region, object->path, options, binary) != PUMICE_OK;
    if (object->is_damaged)
        strings_add(region, &software->unreadable, pumice_last_error());
    if (is_library(name, "libamdhip64") && !software->hip) {
        software->hip = object->path;
        software->hip_interface = binary->hip_interface;
    }
    if (is_library(name, "libhsa-runtime64") && !software->runtime)
        software->runtime = object->path;
    if (object->is_damaged)
        return;

    /* A folder may hold a set of files, one for each chip, and each says nothing of the other
     * chips. */
    if (object->is_loaded || (same_text(binary->kind, "elf") && !strstr(name, "gfx")))
        add_code(scan, object->path, binary);
    if (binary->kind && is_library(name, "librocblas"))
        add_tensile_beside(scan, object->folder, "rocblas", true);
    if (binary->kind && is_library(name, "libhipblaslt"))
        add_tensile_beside(scan, object->folder, "hipblaslt", false);
    APPEND(region, scan->waiting, object);
}

static struct object *find_object(struct scan *scan, const char *path)
{
    FOR_EACH (object, scan->objects)
        if (same_text((*object)->path, path))
            return *object;
    return NULL;
}

struct object *add_file(struct scan *scan, const char *path, strings inherited, bool is_loaded)
{
    struct region *region = &scan->machine->region;
    const char *name = path_name(path);
    bool skipped = scan->names_only && !is_loaded && !is_library(name, "libamdhip64");
    const char *real = skipped ? NULL : host_resolve(scan->machine, path);
    struct object *object = real ? find_object(scan, real) : NULL;
    if (real && !object && !path_is_folder(real) &&
        (object = region_allocate(region, sizeof *object))) {
        *object = (struct object){real,
                                  path_folder(region, real),
                                  .inherited = inherited,
                                  .is_loaded = is_loaded,
                                  .is_opened = scan->process.opening,
                                  .is_preloaded = scan->process.preloading};
        APPEND(region, scan->objects, object);
        read_object(scan, name, object);
    }
    note_name(scan, name, object);
    return object;
}

/* ---- Folders ---- */

static bool is_wanted(const char *name, const void *only_rocm)
{
    return *(const bool *)only_rocm ? is_rocm_library(name)
                                    : starts_with(name, "lib") && strstr(name, ".so");
}

static bool is_loaded_already(struct scan *scan, const char *name)
{
    const struct link *link = find_link(
        scan, region_print(&scan->machine->region, "%.*s", (int)strcspn(name, "."), name));
    return link && link->object && link->object->is_loaded;
}

void add_folder(struct scan *scan, const char *folder, bool only_rocm)
{
    struct region *region = &scan->machine->region;
    strings names = folder_select(region, folder, is_wanted, &only_rocm);
    FOR_EACH (name, names) {
        /* In a hurry, libx.so.1 is taken to be where libx.so leads. */
        if (scan->quick && name > names.items && starts_with(*name, name[-1]))
            note_name(scan, *name, NULL);
        else if (!is_loaded_already(scan, *name))
            add_file(scan, path_join(region, folder, *name), (strings){0}, false);
    }
    if (!is_loaded_already(scan, "librocblas"))
        add_tensile_beside(scan, folder, "rocblas", false);
    if (!is_loaded_already(scan, "libhipblaslt"))
        add_tensile_beside(scan, folder, "hipblaslt", false);
}
