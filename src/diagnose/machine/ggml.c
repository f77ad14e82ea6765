/* Programs built on ggml, such as llama.cpp and ollama. Each kind of GPU has a backend,
 * libggml-NAME.so, which is linked, or else found and opened at run time. */
#include <string.h>

#include "base/file.h"
#include "base/util.h"
#include "diagnose/machine/scan.h"

#define BACKEND_FILES "libggml-*.so"
#define OLLAMA_SERVICE "/etc/systemd/system/ollama.service"

/* The backends that were met, by their files' names. */
struct backends {
    unsigned kinds;
    bool has_cpu;
    const char *hip, *cuda; /* the first file of each */
};

static void note_backend(struct backends *backends, const char *path)
{
    const char *name = path_name(path);
    backends->has_cpu |= is_library(name, "libggml-cpu");
    if (is_library(name, "libggml-vulkan"))
        backends->kinds |= BACKEND_VULKAN;
    if (is_library(name, "libggml-hip") && !backends->hip)
        backends->hip = path;
    if (is_library(name, "libggml-cuda") && !backends->cuda)
        backends->cuda = path;
    backends->kinds |= (backends->hip ? BACKEND_ROCM : 0) | (backends->cuda ? BACKEND_CUDA : 0);
}

static void note_backends(struct backends *backends, strings paths)
{
    FOR_EACH (path, paths)
        note_backend(backends, *path);
}

void note_ggml_file(struct scan *scan, const char *path)
{
    struct backends backends = {0};
    note_backend(&backends, path);
    if (backends.kinds || backends.has_cpu)
        add_framework(scan, strstr(path, "/ollama/") ? OLLAMA : LLAMA_CPP,
                      path_folder(&scan->machine->region, path), backends.kinds);
}

/* ggml does without a backend that fails to load, so that matters only where there may be a GPU
 * for it. */
static bool may_use_hip(struct machine *machine)
{
    return machine->gpus.count || path_exists(host_path(machine, "/dev/dxg"));
}

/* ---- llama.cpp and its like ---- */

/* GGML_BACKEND_DIR is compiled into libggml, where it is a string that starts with a slash. */
static void add_built_in_folders(struct machine *machine, const char *library, strings *folders)
{
    struct file_contents file;
    if (file_load(library, MIB, &file) != PUMICE_OK)
        return;
    const char *data = (const char *)file.data;
    for (size_t at = 0, length; at < file.bytes; at += length + 1) {
        length = strnlen(data + at, file.bytes - at);
        if (data[at] == '/' && length > 1 && at + length < file.bytes)
            strings_add(&machine->region, folders,
                        host_path(machine, region_copy(&machine->region, data + at)));
    }
    file_unload(&file);
}

/* In ggml's order. Distributions build it to look in a folder ggml among the libraries. */
static strings backend_folders(struct scan *scan, const struct object *program,
                               const struct object *ggml)
{
    static const char *const patterns[] = {"ggml/backends*", "ggml", "../lib*/ggml/backends*",
                                           "../lib/*-linux-gnu/ggml/backends*", "../lib*/ggml"};
    struct machine *machine = scan->machine;
    struct region *region = &machine->region;
    strings folders = {0};
    if (ggml) {
        add_built_in_folders(machine, ggml->path, &folders);
        strings_extend(region, &folders, folder_glob(region, ggml->folder, patterns[0]));
    }
    APPEND(region, folders, program->folder);
    for (int i = 0; i < COUNT_OF(patterns); i++)
        strings_extend(region, &folders, folder_glob(region, program->folder, patterns[i]));
    if (!*machine->root)
        APPEND(region, folders, ".");
    return folders;
}

/* A program that has ggml built in shows it by its name, or by the backends beside it. */
static bool may_hold_ggml(struct scan *scan, const struct object *program)
{
    static const char *const files[] = {"libggml-hip.so", "libggml-vulkan.so", "libggml-cuda.so",
                                        "libggml-base.so", "ggml"};
    const char *name = path_name(program->path);
    bool found = starts_with(name, "llama") || starts_with(name, "whisper");
    for (int i = 0; i < COUNT_OF(files) && !found; i++)
        found = path_exists(path_join(&scan->machine->region, program->folder, files[i]));
    return found && program->binary.machine && !starts_with(name, "python");
}

/* This one is loaded beside the others, and may have any name. Gives its kind. */
static unsigned open_named_backend(struct scan *scan)
{
    struct machine *machine = scan->machine;
    const char *path = machine_variable(machine, "GGML_BACKEND_PATH");
    const char *real = path ? host_resolve(machine, path = host_locate(machine, path)) : NULL;
    struct backends named = {0};
    if (!real || path_is_folder(real))
        return 0;
    note_backend(&named, path);
    if (named.kinds & ~(unsigned)BACKEND_ROCM || !may_use_hip(machine))
        return named.kinds;
    open_library(scan, path, NULL);
    return named.kinds | (find_link(scan, "libamdhip64") ? BACKEND_ROCM : 0);
}

bool add_ggml_backends(struct scan *scan)
{
    struct machine *machine = scan->machine;
    const struct object *program = scan->process.program;
    const struct link *ggml = find_link(scan, "libggml");
    if (!program || (!ggml && !may_hold_ggml(scan, program)))
        return false;
    struct backends linked = {0}, opened = {0};
    FOR_EACH (link, scan->process.links)
        note_backend(&linked, link->name);
    linked.kinds |= (find_link(scan, "libamdhip64") ? BACKEND_ROCM : 0) |
                    (find_link(scan, "libvulkan") ? BACKEND_VULKAN : 0);

    strings folders = backend_folders(scan, program, ggml ? ggml->object : NULL);
    FOR_EACH (folder, folders)
        note_backends(&opened, folder_glob(&machine->region, *folder, BACKEND_FILES));
    if (opened.hip && !linked.hip && may_use_hip(machine))
        open_library(scan, opened.hip, NULL);
    else if (opened.cuda && !scan->quick)
        add_file(scan, opened.cuda, (strings){0}, false);
    opened.kinds |= open_named_backend(scan);

    /* With not even the CPU's backend found, they must be somewhere else. */
    if (!linked.kinds && !opened.kinds && !linked.has_cpu && !opened.has_cpu)
        return false;
    add_framework(scan, LLAMA_CPP, program->path, linked.kinds | opened.kinds);
    return true;
}

/* ---- ollama ---- */

/* Takes NAME=value words, in quotes or not, from the rest of an Environment= line. */
static void read_assignments(struct machine *machine, char *line, strings *in_unit, strings own)
{
    while (*(line += strspn(line, " \t\r"))) {
        char *word = line, *end = line, quote = 0;
        for (; *line && (quote || !strchr(" \t\r", *line)); line++) {
            if (*line == quote || (!quote && strchr("\"'", *line)))
                quote = (char)(quote ? 0 : *line);
            else
                *end++ = *line;
        }
        line += *line != '\0';
        *end = '\0';
        const char *name = strsep(&word, "=");
        if (!word || !bears_on_gpus(name))
            continue;
        strings_add(&machine->region, in_unit, name);
        if (!strings_have(own, name))
            machine_set_variable(machine, name, word);
    }
}

/* The server's variables are in its unit. The user's own are laid over them, to ask "what if",
 * and those that the unit lacks are noted. */
static void read_service(struct machine *machine)
{
    struct region *region = &machine->region;
    struct software *software = &machine->software;
    strings files = {0}, own = {0}, in_unit = {0};
    FOR_EACH (entry, machine->environment)
        APPEND(region, own, region_print(region, "%.*s", (int)strcspn(*entry, "="), *entry));
    APPEND(region, files, host_path(machine, OLLAMA_SERVICE));
    strings_extend(region, &files,
                   folder_glob(region, host_path(machine, OLLAMA_SERVICE ".d"), "*.conf"));
    FOR_EACH (file, files) {
        char *text = read_text(region, *file, 64 * KIB), *line;
        if (text)
            strings_add(region, &software->names, OLLAMA_UNIT);
        while ((line = strsep(&text, "\n")))
            if (starts_with(line += strspn(line, " \t"), "Environment="))
                read_assignments(machine, line + strlen("Environment="), &in_unit, own);
    }
    FOR_EACH (name, own)
        if (software_has(machine, OLLAMA_UNIT) && !strings_have(in_unit, *name) &&
            !strstr(*name, "PATH") && !starts_with(*name, "LD_"))
            APPEND(region, software->shell_only, *name);
}

/* ollama puts its own folders before LD_LIBRARY_PATH, so its copy of ROCm is the one that counts.
 * Of several, as in rocm_v6 and rocm_v7, the newest is taken. */
static void open_ollamas_rocm(struct scan *scan, const char *home, const char *folder)
{
    struct region *region = &scan->machine->region;
    strings path = {0}, backend = folder_glob(region, folder, "libggml-hip.so");
    if (!backend.count) /* some releases keep only ROCm in the folder */
        backend = folder_glob(region, home, "libggml-hip.so");
    APPEND(region, path, home);
    APPEND(region, path, folder);
    strings_extend(region, &path, scan->process.library_path);
    scan->process.library_path = path;
    if (backend.count)
        open_library(scan, backend.items[0], NULL);
    add_folder(scan, folder, true);
}

bool add_ollama(struct scan *scan, const char *program)
{
    static const char *const places[] = {"../lib/ollama", "../lib64/ollama", "lib/ollama",
                                         "build/lib/ollama"};
    struct machine *machine = scan->machine;
    struct region *region = &machine->region;
    const char *home = NULL;
    for (int i = 0; i < COUNT_OF(places) && !home && starts_with(path_name(program), "ollama"); i++)
        home = host_resolve(machine, path_join(region, path_folder(region, program), places[i]));
    if (!home)
        return false;
    if (!scan->quick)
        read_service(machine);
    if (path_exists(path_join(region, home, OLLAMA_SERVER)))
        strings_add(region, &machine->software.names, OLLAMA_SERVER);

    struct backends backends = {0};
    note_backends(&backends, folder_glob(region, home, BACKEND_FILES));
    note_backends(&backends, folder_glob(region, home, "*/" BACKEND_FILES));
    strings own = folder_glob(region, home, "rocm*");
    bool has_rocm = own.count || backends.hip || folder_glob(region, home, "*rocblas*").count;
    if (has_rocm && may_use_hip(machine))
        open_ollamas_rocm(scan, home, own.count ? own.items[own.count - 1] : home);
    add_framework(scan, OLLAMA, home, backends.kinds | (has_rocm ? BACKEND_ROCM : 0));
    return true;
}
