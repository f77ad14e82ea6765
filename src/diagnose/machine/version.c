/* The ROCm version of the HIP library that a program would load, or else of the install; and
 * the version of the C library. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/util.h"
#include "diagnose/machine/machine.h"

/* Reads "6.1", "6.1.2-119" or "6.2.41133-dd7f95766". A long third number is either HIP's build, or
 * ROCm's whole version, as in libamdhip64.so.6.1.60102. */
static bool parse(const char *text, const char *source, struct rocm_version *version)
{
    long fields[3] = {-1, -1, -1};
    for (int i = 0; text && i < 3 && isdigit((unsigned char)*text); i++) {
        char *end;
        fields[i] = strtol(text, &end, 10);
        text = *end == '.' ? end + 1 : NULL;
    }
    if (fields[0] < 1 || fields[0] > 99 || fields[1] < 0 || fields[1] > 99 || fields[2] > INT32_MAX)
        return false;
    *version =
        (struct rocm_version){(int)fields[0], (int)fields[1], (int)fields[2], .source = source};
    if (version->patch / 100 == version->major * 100 + version->minor) {
        version->patch %= 100;
    } else if (version->patch >= 100) {
        version->hip_build = version->patch;
        version->patch = -1;
    }
    if (version->major == 7 && version->minor >= 15 && version->hip_build) { /* ROCm 10's HIP */
        version->major = 10;
        version->minor -= 15;
    }
    return true;
}

/* The version follows `key`, and whatever is not a digit after it on that line. */
static bool from_file(struct machine *machine, const char *folder, const char *name,
                      const char *key)
{
    const char *path = path_join(&machine->region, folder, name);
    const char *text = read_text(&machine->region, path, 4 * KIB);
    if (!text || !(text = strstr(text, key)))
        return false;
    const char *source = host_resolve(machine, path);
    text += strlen(key);
    return parse(text + strcspn(text, "0123456789\n"), source ? source : path, &machine->version);
}

/* The version follows `start` in the name of a file in `folder`. */
static bool from_name(struct machine *machine, const char *folder, const char *start,
                      struct rocm_version *found)
{
    struct region *region = &machine->region;
    strings paths = folder_glob(region, folder, region_print(region, "%s[0-9]*", start));
    for (int i = paths.count - 1; i >= 0; i--)
        if (parse(path_name(paths.items[i]) + strlen(path_name(start)), paths.items[i], found))
            return true;
    return false;
}

/* `folder` holds the libraries, of an install, a PyTorch wheel or ROCm's own wheels. */
static bool from_surroundings(struct machine *machine, const char *folder)
{
    const char *above = path_folder(&machine->region, folder);
    return from_file(machine, above, ".info/version", "") ||
           from_file(machine, above, ".info/version-dev", "") ||
           from_file(machine, above, "version.py", "\nhip") ||
           (starts_with(path_name(above), "_rocm_sdk_") &&
            from_name(machine, above, "../rocm_sdk_core-", &machine->version));
}

/* `packages` are the starts of names, and a newline ends a whole one. */
static bool from_dpkg(struct machine *machine, const char *const *packages,
                      struct rocm_version *found)
{
    const char *path = host_path(machine, "/var/lib/dpkg/status");
    struct region held = {0};
    const char *text = read_text(&held, path, 64 * MIB);
    bool parsed = false;
    for (; text && !parsed && *packages; packages++) {
        const char *heading = region_print(&held, "Package: %s", *packages);
        for (const char *at = text; *heading && !parsed && (at = strstr(at, heading)); at++) {
            const char *end = strstr(at, "\n\n"), *version = strstr(at, "\nVersion: ");
            const char *removed = strstr(at, "\nStatus: deinstall");
            if (!end)
                end = at + strlen(at);
            parsed = version && version < end && !(removed && removed < end) &&
                     parse(version + strlen("\nVersion: "), path, found);
        }
    }
    region_free(&held);
    return parsed;
}

static bool from_packages(struct machine *machine, const char *const *in_dpkg,
                          const char *in_pacman, struct rocm_version *found)
{
    return from_dpkg(machine, in_dpkg, found) ||
           from_name(machine, host_path(machine, "/var/lib/pacman/local"), in_pacman, found);
}

/* The library prints its version when it is run. Failing that, its newest symbol version is at
 * most one release behind. */
int glibc_version(struct machine *machine, const char *library)
{
    static const char *const marks[] = {"release version ", "GLIBC_"}, *const names[] = {"libc6\n",
                                                                                         NULL};
    struct file_contents file = {0};
    struct rocm_version version = {0};
    int newest = 0;
    if (library && (library = host_resolve(machine, library)) &&
        file_load(library, 64 * MIB, &file) == PUMICE_OK) {
        const char *start = (const char *)file.data, *end = start + file.bytes;
        for (int i = 0; start && i < COUNT_OF(marks); i++)
            for (const char *at = start;
                 (at = memmem(at, (size_t)(end - at), marks[i], strlen(marks[i])));) {
                char digits[8] = "";
                at += strlen(marks[i]);
                memcpy(digits, at, MIN(sizeof digits - 1, (size_t)(end - at)));
                if (parse(digits, library, &version))
                    newest = MAX(newest, version.major * 100 + version.minor);
            }
        file_unload(&file);
    }
    if (!newest && from_packages(machine, names, "glibc-", &version))
        newest = version.major * 100 + version.minor;
    return newest;
}

static bool from_library_name(struct machine *machine, const char *path)
{
    const char *suffix = strstr(path_name(path), ".so.");
    return suffix && parse(suffix + strlen(".so."), path, &machine->version);
}

static bool from_install_name(struct machine *machine, const char *prefix)
{
    const char *name = path_name(prefix);
    return starts_with(name, "rocm-") && parse(name + strlen("rocm-"), prefix, &machine->version);
}

/* HIP names a symbol version only for a release that adds symbols, so the newest is a bound. */
static bool from_symbols(struct machine *machine)
{
    int interface = machine->software.hip_interface;
    if (interface)
        machine->version = (struct rocm_version){interface / 100, interface % 100, -1, true,
                                                 .source = machine->software.hip};
    return interface;
}

/* The package database speaks only for the system's own libraries. */
static bool is_packaged(const struct machine *machine, const char *folder)
{
    const char *path = machine_path(machine, folder);
    return !strstr(path, "-packages/") &&
           (starts_with(path, "/usr/lib") || starts_with(path, "/opt/rocm"));
}

void survey_version(struct machine *machine)
{
    static const char *const packages[] = {"rocm-core\n", "libamdhip64-", "hip-runtime-amd\n",
                                           NULL};
    const char *hip = machine->software.hip;
    const char *folder =
        hip ? path_folder(&machine->region, hip) : machine->software.install_folder;
    machine->version = (struct rocm_version){.patch = -1};
    if (software_shuns_rocm(machine))
        return;
    if ((folder && from_surroundings(machine, folder)) || (hip && from_library_name(machine, hip)))
        return;
    if (folder && from_install_name(machine, path_folder(&machine->region, folder)))
        return;
    if ((!folder || is_packaged(machine, folder)) &&
        from_packages(machine, packages, "rocm-core-", &machine->version))
        return;
    from_symbols(machine);
}

static int compare(const struct machine *machine, int major, int minor)
{
    return (machine->version.major - major) * 100 + machine->version.minor - minor;
}

bool rocm_from(const struct machine *machine, int major, int minor)
{
    return machine->version.major && compare(machine, major, minor) >= 0;
}

/* A bound holds up to the next release that added symbols: each major one, 6.1, 6.2 and 6.4. */
bool rocm_before(const struct machine *machine, int major, int minor)
{
    const struct rocm_version *version = &machine->version;
    bool added_symbols = minor == 0 || (major == 6 && minor != 3) || major > version->major;
    return version->major && compare(machine, major, minor) < 0 &&
           (!version->or_later || added_symbols);
}

const char *rocm_version_text(struct machine *machine)
{
    const struct rocm_version *version = &machine->version;
    if (!version->major)
        return NULL;
    const char *patch =
        version->patch < 0 ? "" : region_print(&machine->region, ".%d", version->patch);
    return region_print(&machine->region, "%d.%d%s%s", version->major, version->minor, patch,
                        version->or_later ? " or later" : "");
}
