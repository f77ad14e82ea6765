#include "diagnose/machine/search.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/util.h"

enum { DEEPEST_INCLUDE = 2 };

bool is_rocm_library(const char *name)
{
    static const char *const starts[] = {"libamdhip64", "libhsa-runtime64", "libroc",
                                         "libhip",      "librccl",          "libMIOpen",
                                         "libmigraphx", "libamd_comgr"};
    for (int i = 0; i < COUNT_OF(starts); i++)
        if (starts_with(name, starts[i]))
            return strstr(name, ".so") && !starts_with(name, "librocksdb");
    return false;
}

strings search_list(struct machine *machine, const char *list, const char *origin)
{
    static const char *const forms[] = {"$ORIGIN", "${ORIGIN}"};
    struct region *region = &machine->region;
    strings folders = list && *list ? strings_split(region, list, ':') : (strings){0};
    FOR_EACH (folder, folders) {
        const char *given = *folder;
        *folder = *given ? host_path(machine, given) : ".";
        for (int i = 0; origin && i < COUNT_OF(forms); i++)
            if (starts_with(given, forms[i]))
                *folder = region_print(region, "%s%s", origin, given + strlen(forms[i]));
    }
    return folders;
}

static void read_loader_settings(struct machine *machine, const char *path, int depth,
                                 strings *folders)
{
    struct region *region = &machine->region;
    const char *text = read_text(region, path, 64 * KIB);
    strings lines = strings_split(region, text ? text : "", '\n');
    FOR_EACH (line, lines) {
        const char *word = *line + strspn(*line, " \t");
        bool is_include = starts_with(word, "include ");
        if (is_include)
            word += strlen("include") + strspn(word + strlen("include"), " \t");
        word = region_print(region, "%.*s", (int)strcspn(word, " \t\r#"), word);
        if (!is_include && *word == '/')
            strings_add(region, folders, host_path(machine, word));
        if (!is_include || depth == DEEPEST_INCLUDE)
            continue;
        strings files = *word == '/' ? folder_glob(region, host_path(machine, "/"), word + 1)
                                     : folder_glob(region, path_folder(region, path), word);
        FOR_EACH (file, files)
            read_loader_settings(machine, *file, depth + 1, folders);
    }
}

static const char *const distribution_folders[] = {
    "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib",
    "/lib/x86_64-linux-gnu",     "/lib/aarch64-linux-gnu",     "/lib64",     "/lib"};

strings system_folders(struct machine *machine)
{
    strings folders = {0};
    read_loader_settings(machine, host_path(machine, "/etc/ld.so.conf"), 0, &folders);
    for (int i = 0; i < COUNT_OF(distribution_folders); i++)
        strings_add(&machine->region, &folders, host_path(machine, distribution_folders[i]));
    return folders;
}

/* By name, since listing a system's folder of libraries takes a millisecond. */
static bool holds_rocm(struct machine *machine, const char *folder)
{
    static const char *const names[] = {"libamdhip64.so",   "libamdhip64.so.7", "libamdhip64.so.6",
                                        "libamdhip64.so.5", "rocblas",          "hipblaslt"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (path_exists(path_join(&machine->region, folder, names[i])))
            return true;
    return false;
}

static strings prefix_folders(struct machine *machine, const char *prefix)
{
    static const char *const names[] = {"lib", "lib64", "rocblas/lib" /* before ROCm 5.2 */};
    strings folders = {0};
    if (!prefix || !(prefix = host_resolve(machine, prefix)))
        return folders;
    for (int i = 0; i < COUNT_OF(names); i++) {
        const char *folder = host_resolve(machine, path_join(&machine->region, prefix, names[i]));
        if (folder)
            strings_add(&machine->region, &folders, folder);
    }
    if (!folders.count && path_exists(path_join(&machine->region, prefix, ".info")))
        APPEND(&machine->region, folders, path_join(&machine->region, prefix, "lib"));
    return folders;
}

static strings first_with_rocm(struct machine *machine, strings candidates)
{
    strings folders = {0};
    FOR_EACH (candidate, candidates) {
        const char *folder =
            holds_rocm(machine, *candidate) ? host_resolve(machine, *candidate) : NULL;
        if (folder && !folders.count)
            APPEND(&machine->region, folders, folder);
    }
    return folders;
}

/* A cluster's modules set the two variables; AMD's packages use /opt; distributions use /usr. */
strings install_folders(struct machine *machine)
{
    const char *named = machine_variable(machine, "ROCM_PATH");
    strings folders = first_with_rocm(
        machine, search_list(machine, machine_variable(machine, "LD_LIBRARY_PATH"), NULL));
    if (!folders.count && named && *named && !same_text(named, "/usr"))
        folders = prefix_folders(machine, host_path(machine, named));
    if (!folders.count)
        folders = prefix_folders(machine, host_path(machine, "/opt/rocm"));
    if (folders.count)
        return folders;
    strings versions = folder_glob(&machine->region, host_path(machine, "/opt"), "rocm?*");
    for (int i = versions.count - 1; i >= 0 && !folders.count; i--)
        folders = prefix_folders(machine, versions.items[i]);
    return folders.count ? folders : first_with_rocm(machine, system_folders(machine));
}

const char *find_program(struct machine *machine, const char *name)
{
    if (strchr(name, '/'))
        return host_resolve(machine, name = host_locate(machine, name)) ? name : NULL;
    const char *path = machine->command_path ? machine->command_path : getenv("PATH");
    strings folders = strings_split(&machine->region, path ? path : "/bin:/usr/bin", ':');
    FOR_EACH (folder, folders) {
        const char *file = path_join(&machine->region, **folder ? *folder : ".", name),
                   *real = file;
        if (*machine->root)
            real = host_resolve(machine, file = host_locate(machine, file));
        if (real && access(real, X_OK) == 0 && !path_is_folder(real))
            return file;
    }
    return NULL;
}

const char *interpreter_named(struct machine *machine, const char *script)
{
    const char *real = host_resolve(machine, script);
    char *line = real ? read_text(&machine->region, real, 255) : NULL, *rest;
    if (!line || !starts_with(line, "#!"))
        return NULL;
    line[strcspn(line, "\r\n")] = '\0';
    char *word = strtok_r(line + 2, " \t", &rest);
    if (word && same_text(path_name(word), "env"))
        while ((word = strtok_r(NULL, " \t", &rest)) && (*word == '-' || strchr(word, '=')))
            continue;
    return word;
}
