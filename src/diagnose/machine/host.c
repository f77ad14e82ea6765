/* The files and the environment of this machine, or of one that a folder stands for. */
#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/file.h"
#include "base/util.h"
#include "diagnose/machine/machine.h"

enum { MOST_LINKS = 40, LARGEST_SMALL_FILE = 16 * 1024 };

/* Only these are read, so only these can reach a bug report. Another program's secret may share a
 * prefix with ROCm's variables. */
bool bears_on_gpus(const char *name)
{
    static const char *const starts[] = {"HSA_", "ROCR_", "ROC_", "HIP_", "ROCM_KPACK_"};
    static const char *const secrets[] = {"TOKEN", "SECRET", "PASSW", "KEY", "CREDENTIAL", "AUTH"};
    bool found = false;
    for (int i = 0; i < COUNT_OF(starts); i++)
        found |= starts_with(name, starts[i]);
    for (int i = 0; i < COUNT_OF(secrets); i++)
        found &= !strstr(name, secrets[i]);
    return found ||
           is_among(name, "CUDA_VISIBLE_DEVICES GGML_BACKEND_PATH GGML_CUDA_ENABLE_UNIFIED_MEMORY "
                          "GLIBC_TUNABLES GPU_MAX_HW_QUEUES HIPBLASLT_TENSILE_LIBPATH "
                          "LD_LIBRARY_PATH LD_PRELOAD MIOPEN_FIND_MODE MPICH_GPU_SUPPORT_ENABLED "
                          "OLLAMA_IGPU_ENABLE ROCBLAS_TENSILE_LIBPATH ROCM_PATH "
                          "TORCH_BLAS_PREFER_HIPBLASLT TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL "
                          "UCX_TLS VLLM_ROCM_USE_AITER");
}

static const char **find_variable(const struct machine *machine, const char *name)
{
    FOR_EACH (entry, machine->environment)
        if (starts_with(*entry, name) && (*entry)[strlen(name)] == '=')
            return entry;
    return NULL;
}

const char *machine_variable(const struct machine *machine, const char *name)
{
    const char **entry = find_variable(machine, name);
    return entry ? *entry + strlen(name) + 1 : NULL;
}

void machine_set_variable(struct machine *machine, const char *name, const char *value)
{
    const char **old = find_variable(machine, name);
    const char *entry = value ? region_print(&machine->region, "%s=%s", name, value) : NULL;
    if (old)
        *old = entry ? entry : machine->environment.items[--machine->environment.count];
    else if (entry && *entry)
        APPEND(&machine->region, machine->environment, entry);
}

/* Variables set now are laid over a saved machine's, which is how to ask "what if". Paths of this
 * machine would mean nothing there. */
static void read_environment(struct machine *machine)
{
    for (char **entry = environ; entry && *entry; entry++) {
        const char *name =
            region_print(&machine->region, "%.*s", (int)strcspn(*entry, "="), *entry);
        bool names_files = strstr(name, "PATH") || same_text(name, "LD_PRELOAD");
        if (bears_on_gpus(name) && strchr(*entry, '=') && !(machine->is_saved && names_files))
            machine_set_variable(machine, name, strchr(*entry, '=') + 1);
    }
    strings_sort(machine->environment);
}

pumice_status machine_open(struct machine *machine, const char *root)
{
    *machine = (struct machine){.root = ""};
    if (getauxval(AT_SECURE))
        return FAILURE(PUMICE_UNSUPPORTED, "a set-user-ID program must not read the paths that its "
                                           "environment names");
    char real[PATH_MAX];
    if (root && !realpath(root, real))
        return FAILURE(PUMICE_FILE_ERROR, "cannot read the root %s: %m", root);
    if (root && !path_is_folder(real))
        return FAILURE(PUMICE_FILE_ERROR, "the root %s is not a folder", root);
    if (root && strcmp(real, "/") != 0) {
        machine->root = region_copy(&machine->region, real);
        const char *record = path_join(&machine->region, real, SAVED_RECORD);
        if (path_exists(record))
            TRY(saved_read(machine, record));
    }
    read_environment(machine);
    return region_status(&machine->region);
}

void machine_close(struct machine *machine)
{
    region_free(&machine->region);
}

const char *machine_path(const struct machine *machine, const char *path)
{
    size_t length = strlen(machine->root);
    bool inside = starts_with(path, machine->root) && (path[length] == '/' || !path[length]);
    return inside ? path + length : path;
}

const char *host_path(struct machine *machine, const char *path)
{
    if (!*machine->root || *path != '/' || machine_path(machine, path) != path)
        return path;
    return region_print(&machine->region, "%s%s", machine->root, path);
}

const char *host_locate(struct machine *machine, const char *path)
{
    const char *rooted = host_path(machine, path);
    return !host_resolve(machine, rooted) && path_exists(path) ? path : rooted;
}

static const char *resolve_in_root(struct machine *machine, const char *rest)
{
    struct region *region = &machine->region;
    const char *done = machine->root;
    for (int links = 0; *(rest += strspn(rest, "/"));) {
        const char *name = region_print(region, "%.*s", (int)strcspn(rest, "/"), rest);
        const char *next = path_join(region, done, name);
        rest += strcspn(rest, "/");
        char target[PATH_MAX];
        ssize_t length = readlink(next, target, sizeof target - 1);
        if ((length < 0 && errno != EINVAL) || (length >= 0 && ++links > MOST_LINKS))
            return NULL;
        if (length >= 0) {
            target[length] = '\0';
            rest = region_print(region, "%s/%s", machine_path(machine, target), rest);
            done = *target == '/' ? machine->root : done;
        } else if (strcmp(name, "..") == 0) {
            done = same_text(done, machine->root) ? done : path_folder(region, done);
        } else if (strcmp(name, ".") != 0) {
            done = next;
        }
    }
    return done;
}

const char *host_resolve(struct machine *machine, const char *path)
{
    char real[PATH_MAX];
    if (machine_path(machine, path) != path)
        return resolve_in_root(machine, machine_path(machine, path));
    return realpath(path, real) ? region_copy(&machine->region, real) : NULL;
}

void machine_keep(struct machine *machine, const char *path, const char *text)
{
    APPEND(&machine->region, machine->files_read, ((struct small_file){path, text}));
}

const char *machine_text(struct machine *machine, const char *path)
{
    const char *text = read_text(&machine->region, host_path(machine, path), LARGEST_SMALL_FILE);
    if (text)
        machine_keep(machine, path, text);
    return text;
}

bool machine_has(struct machine *machine, const char *path)
{
    bool exists = path_exists(host_path(machine, path));
    if (exists)
        machine_keep(machine, path, "");
    return exists;
}

const char *read_mounts(struct machine *machine)
{
    const char *text = read_text(&machine->region, host_path(machine, "/proc/mounts"), MIB);
    return text ? text : "";
}

/* A line is a source, a folder, a type and options. Of two mounts on a folder the later counts. */
struct mount mount_of(struct machine *machine, const char *mounts, const char *path)
{
    const char *best = NULL;
    size_t longest = 0;
    for (const char *line = mounts; *line; line += strcspn(line, "\n"), line += *line == '\n') {
        const char *folder = line + strcspn(line, " \n");
        folder += *folder == ' ';
        size_t length = strcspn(folder, " \n");
        if (length && length >= longest && strncmp(path, folder, length) == 0 &&
            (length == 1 || !path[length] || path[length] == '/')) {
            best = folder;
            longest = length;
        }
    }
    struct region *region = &machine->region;
    strings fields = strings_split(
        region, best ? region_print(region, "%.*s", (int)strcspn(best, "\n"), best) : "", ' ');
    return fields.count < 3
               ? (struct mount){0}
               : (struct mount){fields.items[0], strings_split(region, fields.items[2], ',')};
}

/* Under a root only its own /etc/group can say what a number means. */
static void name_group(struct machine *machine, struct device_file *device)
{
    enum { ROOM = 1 << 20 }; /* a cluster's group can list thousands of users */
    char *room = region_allocate(&machine->region, ROOM), user_room[4096];
    struct group group, *found = NULL;
    FILE *list = *machine->root ? fopen(host_path(machine, "/etc/group"), "re") : NULL;
    if (room && !list)
        getgrgid_r(device->group_id, &group, room, ROOM, &found);
    while (room && list && fgetgrent_r(list, &group, room, ROOM, &found) == 0 &&
           group.gr_gid != device->group_id)
        continue;
    if (list)
        fclose(list);
    if (!found)
        return;
    device->group = region_copy(&machine->region, group.gr_name);
    struct passwd entry, *user = NULL;
    getpwuid_r(getuid(), &entry, user_room, sizeof user_room, &user);
    for (char **member = group.gr_mem; user && *member; member++)
        device->member |= strcmp(*member, user->pw_name) == 0;
}

/* access() meets the same checks as open(), the device cgroup's too, without waking the GPU. */
static struct device_file examine_device(struct machine *machine, const char *path)
{
    struct device_file device = {path, ACCESS_GRANTED};
    const char *here = host_path(machine, path);
    struct stat facts;
    if (access(here, starts_with(path, "/dev/") ? R_OK | W_OK : R_OK) == 0)
        return device;
    if (errno == ENOENT)
        device.access = path_exists(host_path(machine, "/dev")) ? ACCESS_ABSENT : ACCESS_UNKNOWN;
    else
        device.access = errno == EPERM    ? ACCESS_WITHHELD
                        : errno == EACCES ? ACCESS_DENIED
                                          : ACCESS_UNKNOWN;
    if (device.access == ACCESS_DENIED && stat(here, &facts) == 0) {
        device.mode = facts.st_mode & 0777;
        device.group_id = facts.st_gid;
        name_group(machine, &device);
    }
    return device;
}

struct device_file machine_device(struct machine *machine, const char *path)
{
    FOR_EACH (known, machine->devices)
        if (same_text(known->path, path))
            return *known;
    if (machine->is_saved)
        return (struct device_file){path, ACCESS_UNKNOWN};
    struct device_file device = examine_device(machine, path);
    APPEND(&machine->region, machine->devices, device);
    return device;
}
