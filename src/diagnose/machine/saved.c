/* The record in a saved machine: what cannot be copied, because it is gigabytes of libraries or a
 * matter of who is asking. docs/doctor.md specifies it.
 *
 * One function for each kind of line serves both to write it and to read it, so the two agree. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "diagnose/machine/machine.h"

#define HEADING "pumice machine "

enum { VERSION = 1, LARGEST_RECORD = 16 << 20 };

struct line {
    struct region *region;
    strings fields;
    int next; /* when reading */
    bool reading, failed;
};

static const char *escape(struct region *region, const char *text)
{
    text = strings_join(region, strings_split(region, text, '\\'), "\\\\");
    text = strings_join(region, strings_split(region, text, '\t'), "\\t");
    text = strings_join(region, strings_split(region, text, '\r'), "\\r");
    return strings_join(region, strings_split(region, text, '\n'), "\\n");
}

static const char *unescape(struct region *region, const char *text)
{
    char *plain = region_allocate(region, strlen(text) + 1), *end = plain;
    for (; plain && *text; text++) {
        bool escaped = *text == '\\' && text[1];
        text += escaped;
        *end++ = (char)(!escaped       ? *text
                        : *text == 't' ? '\t'
                        : *text == 'n' ? '\n'
                        : *text == 'r' ? '\r'
                                       : *text);
    }
    return plain ? plain : "";
}

/* \N stands for NULL. */
static void optional_text(struct line *line, const char **value)
{
    if (!line->reading) {
        APPEND(line->region, line->fields, *value ? escape(line->region, *value) : "\\N");
        return;
    }
    line->failed |= line->next >= line->fields.count;
    const char *field = line->failed ? "" : line->fields.items[line->next++];
    *value = same_text(field, "\\N") ? NULL : unescape(line->region, field);
}

static void text(struct line *line, const char **value)
{
    optional_text(line, value);
    line->failed |= !*value;
    if (!*value)
        *value = "";
}

static int64_t number(struct line *line, int64_t value, int64_t least, int64_t most)
{
    const char *digits = region_print(line->region, "%lld", (long long)value);
    char *end;
    text(line, &digits);
    value = strtoll(digits, &end, 10);
    line->failed |= end == digits || *end || value < least || value > most;
    return line->failed ? least : value;
}

static void flag(struct line *line, bool *value)
{
    *value = number(line, *value, 0, 1);
}

static void words(struct line *line, strings *list)
{
    const char *joined = strings_join(line->region, *list, " ");
    text(line, &joined);
    if (line->reading && *joined)
        *list = strings_split(line->region, joined, ' ');
}

static void device_line(struct line *line, struct device_file *device)
{
    text(line, &device->path);
    device->access = (enum access)number(line, device->access, ACCESS_UNKNOWN, ACCESS_DENIED);
    device->mode = (unsigned)number(line, device->mode, 0, 0777);
    device->group_id = (unsigned)number(line, device->group_id, 0, UINT32_MAX);
    optional_text(line, &device->group);
    flag(line, &device->member);
}

static void version_line(struct line *line, struct rocm_version *version)
{
    version->major = (int)number(line, version->major, 0, 99);
    version->minor = (int)number(line, version->minor, 0, 99);
    version->patch = (int)number(line, version->patch, -1, 99);
    flag(line, &version->or_later);
    version->hip_build = (int)number(line, version->hip_build, 0, INT32_MAX);
    text(line, &version->source);
}

static void software_line(struct line *line, struct software *software)
{
    optional_text(line, &software->place);
    optional_text(line, &software->install_folder);
    optional_text(line, &software->hip);
    flag(line, &software->is_install);
    flag(line, &software->is_complete);
    flag(line, &software->install_has_missing);
    flag(line, &software->has_nvidia_code);
    words(line, &software->names);
    words(line, &software->missing);
}

static void library_line(struct line *line, struct library *library)
{
    text(line, &library->path);
    words(line, &library->targets);
    flag(line, &library->uses_kpack);
    optional_text(line, &library->tensile_owner);
    optional_text(line, &library->variable);
    words(line, &library->own_targets);
}

static void framework_line(struct line *line, struct framework *framework)
{
    text(line, &framework->name);
    text(line, &framework->path);
    framework->backends = (unsigned)number(line, framework->backends, 0, INT32_MAX);
}

static void package_line(struct line *line, struct package *package)
{
    text(line, &package->name);
    text(line, &package->version);
}

static void refusal_line(struct line *line, struct refusal *refusal)
{
    refusal->kind = (enum refusal_kind)number(line, refusal->kind, 0, INT16_MAX);
    text(line, &refusal->subject);
    optional_text(line, &refusal->user);
    optional_text(line, &refusal->detail);
}

static void loader_line(struct line *line, struct software *software)
{
    software->glibc = (int)number(line, software->glibc, 0, 9999);
    optional_text(line, &software->runtime);
    flag(line, &software->runtime_lacks_wsl);
}

static void nvidia_line(struct line *line, struct nvidia_gpu *gpu)
{
    text(line, &gpu->product);
    optional_text(line, &gpu->target);
    gpu->compute_units = number(line, gpu->compute_units, -1, INT32_MAX);
    gpu->memory_bytes = number(line, gpu->memory_bytes, -1, INT64_MAX);
    gpu->index = (int)number(line, gpu->index, -1, INT16_MAX);
    gpu->integrated = (enum answer)number(line, gpu->integrated, UNKNOWN, YES);
}

/* The lines of one kind, each of which stands for an item of a list. */
#define READ_ITEM(line, list, function)       \
    do {                                      \
        __typeof__(*(list).items) item = {0}; \
        function(line, &item);                \
        APPEND((line)->region, list, item);   \
    } while (0)

/* A kind that this version does not know is skipped, so that later ones can add some. */
static void read_line(struct machine *machine, struct line *line, const char *kind)
{
    if (same_text(kind, "variable"))
        READ_ITEM(line, machine->environment, text);
    else if (same_text(kind, "device"))
        READ_ITEM(line, machine->devices, device_line);
    else if (same_text(kind, "library"))
        READ_ITEM(line, machine->software.libraries, library_line);
    else if (same_text(kind, "framework"))
        READ_ITEM(line, machine->software.frameworks, framework_line);
    else if (same_text(kind, "package"))
        READ_ITEM(line, machine->software.packages, package_line);
    else if (same_text(kind, "refusal"))
        READ_ITEM(line, machine->software.refusals, refusal_line);
    else if (same_text(kind, "shell-only"))
        READ_ITEM(line, machine->software.shell_only, text);
    else if (same_text(kind, "loader"))
        loader_line(line, &machine->software);
    else if (same_text(kind, "unreadable"))
        READ_ITEM(line, machine->software.unreadable, text);
    else if (same_text(kind, "nvidia"))
        READ_ITEM(line, machine->nvidia_gpus, nvidia_line);
    else if (same_text(kind, "rocm"))
        version_line(line, &machine->version);
    else if (same_text(kind, "software"))
        software_line(line, &machine->software);
    else if (same_text(kind, "cuda-problem"))
        text(line, &machine->cuda_problem);
}

pumice_status saved_read(struct machine *machine, const char *path)
{
    struct region *region = &machine->region;
    const char *all = read_text(region, path, LARGEST_RECORD);
    if (!all)
        return FAILURE(PUMICE_FILE_ERROR, "cannot read %s: %m", path);
    long version = starts_with(all, HEADING) ? strtol(all + strlen(HEADING), NULL, 10) : 0;
    if (version > VERSION)
        return FAILURE(PUMICE_UNSUPPORTED, "%s has version %ld, and Pumice %s reads %d", path,
                       version, PUMICE_VERSION, VERSION);
    if (version != VERSION)
        return FAILURE(PUMICE_FILE_ERROR, "%s is damaged: it does not start with \"" HEADING "%d\"",
                       path, VERSION);
    strings lines = strings_split(region, all, '\n');
    for (int i = 1; i < lines.count; i++) {
        const char *bare =
            region_print(region, "%.*s", (int)strcspn(lines.items[i], "\r"), lines.items[i]);
        struct line line = {region, strings_split(region, bare, '\t'), .next = 1, .reading = true};
        if (same_text(bare, "end")) {
            machine->is_saved = true;
            return PUMICE_OK;
        }
        if (line.fields.count)
            read_line(machine, &line, line.fields.items[0]);
        if (line.failed)
            return FAILURE(PUMICE_FILE_ERROR, "%s is damaged, in line %d", path, i + 1);
    }
    return FAILURE(PUMICE_FILE_ERROR, "%s is cut short", path);
}

#define WRITE_ITEM(machine, lines, kind, function, item)                          \
    do {                                                                          \
        struct line line = {&(machine)->region};                                  \
        APPEND(line.region, line.fields, kind);                                   \
        function(&line, item);                                                    \
        APPEND(line.region, lines, strings_join(line.region, line.fields, "\t")); \
    } while (0)

const char *saved_text(struct machine *machine)
{
    strings lines = {0};
    APPEND(&machine->region, lines, region_print(&machine->region, HEADING "%d", VERSION));
    FOR_EACH (entry, machine->environment)
        WRITE_ITEM(machine, lines, "variable", text, entry);
    FOR_EACH (device, machine->devices)
        WRITE_ITEM(machine, lines, "device", device_line, device);
    if (machine->version.major)
        WRITE_ITEM(machine, lines, "rocm", version_line, &machine->version);
    WRITE_ITEM(machine, lines, "software", software_line, &machine->software);
    FOR_EACH (library, machine->software.libraries)
        WRITE_ITEM(machine, lines, "library", library_line, library);
    FOR_EACH (framework, machine->software.frameworks)
        WRITE_ITEM(machine, lines, "framework", framework_line, framework);
    FOR_EACH (package, machine->software.packages)
        WRITE_ITEM(machine, lines, "package", package_line, package);
    FOR_EACH (refusal, machine->software.refusals)
        WRITE_ITEM(machine, lines, "refusal", refusal_line, refusal);
    FOR_EACH (name, machine->software.shell_only)
        WRITE_ITEM(machine, lines, "shell-only", text, name);
    WRITE_ITEM(machine, lines, "loader", loader_line, &machine->software);
    FOR_EACH (message, machine->software.unreadable)
        WRITE_ITEM(machine, lines, "unreadable", text, message);
    FOR_EACH (gpu, machine->nvidia_gpus)
        WRITE_ITEM(machine, lines, "nvidia", nvidia_line, gpu);
    if (machine->cuda_problem)
        WRITE_ITEM(machine, lines, "cuda-problem", text, &machine->cuda_problem);
    APPEND(&machine->region, lines, "end\n");
    return strings_join(&machine->region, lines, "\n");
}
