#include "diagnose/doctor/system.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

enum { PAGE_BYTES = 4096, LINK_LACKS_ATOMICS = 4 | 8 /* of 32 bits, and of 64 */ };

/* Decimal, or hexadecimal after 0x. */
static int64_t number_in(const char *text, int64_t unit)
{
    if (!text || !isdigit((unsigned char)*(text += strspn(text, " \t"))))
        return -1;
    int64_t value = strtoll(text, NULL, starts_with(text, "0x") ? 16 : 10);
    return MIN(value, LARGEST_ARRAY / unit) * unit;
}

static const char *after(const char *text, const char *key)
{
    const char *at = text ? strstr(text, key) : NULL;
    return at ? at + strlen(key) : NULL;
}

static const char *first_word(struct region *region, const char *text)
{
    return text ? region_print(region, "%.*s", (int)strcspn(text, " \r\n"), text) : NULL;
}

/* For a file that also holds what is private, of which only a part is kept. */
static char *peek(struct machine *machine, const char *path)
{
    return read_text(&machine->region, host_path(machine, path), 16 * KIB);
}

int64_t release_of(const char *text)
{
    int64_t release = 0;
    if (number_in(text, 1) < 0)
        return -1;
    for (int i = 0; i < 3; i++) {
        release = release * 1000 + MIN(MAX(number_in(text, 1), 0), 999);
        text = text ? text + strspn(text, "0123456789") : NULL;
        text = text && *text == '.' ? text + 1 : NULL;
    }
    return release;
}

/* ---- The kernel ---- */

const char *kernel_option(const struct system *system, const char *name)
{
    const char *value = NULL;
    FOR_EACH (word, system->options)
        if (starts_with(*word, name) && (*word)[strlen(name)] == '=')
            value = *word + strlen(name) + 1;
    return value;
}

static void read_options(struct machine *machine, struct system *system)
{
    static const char *const starts[] = {"amdgpu.", "amdttm.",   "ttm.",
                                         "iommu",   "amd_iommu", "intel_iommu"};
    struct region *region = &machine->region;
    char *text = peek(machine, "/proc/cmdline");
    system->has_options = text;
    for (const char *word; (word = strsep(&text, " \r\n"));)
        for (int i = 0; i < COUNT_OF(starts); i++)
            if (starts_with(word, starts[i]))
                APPEND(region, system->options, word);
    if (system->has_options)
        machine_keep(machine, "/proc/cmdline", strings_join(region, system->options, " "));
}

static void read_kernel(struct machine *machine, struct system *system)
{
    static const char release[] = "/proc/sys/kernel/osrelease";
    const char *text = peek(machine, release);
    system->kernel = first_word(&machine->region,
                                text ? text : after(peek(machine, "/proc/version"), "version "));
    if (system->kernel)
        machine_keep(machine, release, system->kernel);
    system->packaged_driver = release_of(machine_text(machine, "/sys/module/amdgpu/version"));
    system->driver =
        system->packaged_driver > 0 ? system->packaged_driver : release_of(system->kernel);
    read_options(machine, system);
    text = machine_text(machine, "/sys/module/amdgpu/parameters/cwsr_enable");
    system->cwsr_enable = number_in(text ? text : kernel_option(system, "amdgpu.cwsr_enable"), 1);
    system->numa_balancing = number_in(machine_text(machine, "/proc/sys/kernel/numa_balancing"), 1);
}

static void read_memory(struct machine *machine, struct system *system)
{
    static const char *const modules[] = {"amdttm", "ttm"};
    struct region *region = &machine->region;
    system->ttm_limit_bytes = system->shared_memory_bytes = -1;
    for (int i = 0; i < COUNT_OF(modules) && !system->ttm_module; i++) {
        const char *text = machine_text(
            machine, region_print(region, "/sys/module/%s/parameters/pages_limit", modules[i]));
        system->ttm_module = text ? modules[i] : NULL;
        system->ttm_limit_bytes = number_in(text, PAGE_BYTES);
    }
    system->memory_bytes =
        number_in(after(machine_text(machine, "/proc/meminfo"), "MemTotal:"), KIB);

    struct mount shared = mount_of(machine, read_mounts(machine), "/dev/shm");
    FOR_EACH (option, shared.options)
        if (same_text(shared.folder, "/dev/shm") && starts_with(*option, "size=") &&
            ends_with(*option, "k")) {
            system->shared_memory_bytes = number_in(after(*option, "="), KIB);
            machine_keep(machine, "/proc/mounts",
                         region_print(region, "shm /dev/shm tmpfs %s 0 0\n", *option));
        }
}

/* ---- Each GPU ---- */

static bool is_gpu_node(const struct machine *machine, int64_t node)
{
    FOR_EACH (gpu, machine->gpus)
        if (gpu->node == node)
            return true;
    return false;
}

static enum answer read_atomics(struct machine *machine, const struct amd_gpu *gpu)
{
    struct region *region = &machine->region;
    const char *folder = path_join(region, gpu->folder, "io_links");
    strings links = folder_names(region, host_path(machine, folder));
    FOR_EACH (link, links) {
        const char *text =
            machine_text(machine, region_print(region, "%s/%s/properties", folder, *link));
        int64_t flags = text ? topology_property(text, "flags") : -1;
        if (flags >= 0 && !is_gpu_node(machine, topology_property(text, "node_to")))
            return flags & LINK_LACKS_ATOMICS ? NO : YES;
    }
    return UNKNOWN;
}

/* On a running machine these all lead to one folder, but a copy may hold any one of them. */
static strings device_folders(struct machine *machine, const struct amd_gpu *gpu)
{
    struct region *region = &machine->region;
    strings folders = {0};
    if (gpu->render.path)
        APPEND(region, folders,
               region_print(region, "/sys/class/drm/%s/device", path_name(gpu->render.path)));
    if (gpu->address)
        APPEND(region, folders, path_join(region, "/sys/bus/pci/devices", gpu->address));
    if (*machine->root && machine->gpus.count == 1) {
        strings cards =
            folder_glob(region, host_path(machine, "/sys/class/drm"), "card+([0-9])/device");
        if (cards.count == 1)
            APPEND(region, folders, machine_path(machine, cards.items[0]));
    }
    return folders;
}

/* None of the files asked for wakes the GPU. */
static const char *device_text(struct machine *machine, strings folders, const char *name)
{
    FOR_EACH (folder, folders) {
        const char *text = machine_text(machine, path_join(&machine->region, *folder, name));
        if (text)
            return first_word(&machine->region, text);
    }
    return NULL;
}

/* Older kernels give it only in debugfs, to root. */
static int64_t read_mes_firmware(struct machine *machine, const struct amd_gpu *gpu,
                                 strings folders)
{
    struct region *region = &machine->region;
    const char *text = device_text(machine, folders, "fw_version/mes_fw_version");
    if (!text && gpu->render.path && chip_generation(gpu->chip) >= 11) {
        const char *pattern = region_print(
            region, "%s/amdgpu_firmware_info",
            machine->gpus.count == 1 ? "*" : path_name(gpu->render.path) + strlen("renderD"));
        strings files = folder_glob(region, host_path(machine, "/sys/kernel/debug/dri"), pattern);
        text = files.count ? machine_text(machine, machine_path(machine, files.items[0])) : NULL;
        text = after(after(text, "MES feature"), "firmware version:");
    }
    int64_t version = number_in(text, 1);
    return version > 0 ? version & 0xfff : -1;
}

static struct gpu_facts read_gpu(struct machine *machine, const struct amd_gpu *gpu)
{
    strings folders = device_folders(machine, gpu);
    return (struct gpu_facts){
        .mes_firmware = read_mes_firmware(machine, gpu, folders),
        .vram_bytes = number_in(device_text(machine, folders, "mem_info_vram_total"), 1),
        .gtt_bytes = number_in(device_text(machine, folders, "mem_info_gtt_total"), 1),
        .atomics = gpu->folder ? read_atomics(machine, gpu) : UNKNOWN,
        .iommu = device_text(machine, folders, "iommu_group/type"),
        .power_state = device_text(machine, folders, "power/runtime_status"),
        .power_control = device_text(machine, folders, "power/control"),
    };
}

void survey_system(struct machine *machine, struct system *system)
{
    *system = (struct system){0};
    read_kernel(machine, system);
    read_memory(machine, system);
    FOR_EACH (gpu, machine->gpus)
        APPEND(&machine->region, system->gpus, read_gpu(machine, gpu));
}
