/* The GPUs in the KFD topology. Keys come and go between kernels, and saved copies lack files. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/targets.h"
#include "base/util.h"
#include "diagnose/machine/machine.h"

enum { HEAP_SYSTEM = 0, HEAP_PUBLIC = 1, HEAP_PRIVATE = 2 };
enum { CAPABILITY_SRAMECC = 0x04000000, FIRMWARE_BITS = 0x7ff /* a guest has more bits set */ };

/* gfx942 is an APU or a card, and only the device id tells. */
static const struct {
    int64_t device_id;
    const char *product;
} mi300_parts[] = {
    {0x74a0, "MI300A"}, {0x74b4, "MI300A"}, {0x74a1, "MI300X"},
    {0x74b5, "MI300X"}, {0x74a2, "MI308X"}, {0x74a5, "MI325X"},
};

static bool find_property(const char *text, const char *key, uint64_t *value)
{
    for (const char *line = text; (line = strstr(line, key)); line++) {
        const char *rest = line + strlen(key);
        if ((line > text && !isspace((unsigned char)line[-1])) || !isblank((unsigned char)*rest))
            continue;
        rest += strspn(rest, " \t");
        errno = 0;
        *value = strtoull(rest, NULL, 10);
        return isdigit((unsigned char)*rest) && !errno;
    }
    return false;
}

int64_t topology_property(const char *text, const char *key)
{
    uint64_t value;
    return find_property(text, key, &value) && value <= LARGEST_ARRAY ? (int64_t)value : -1;
}

static int64_t positive_or_unknown(int64_t value)
{
    return value > 0 ? value : -1;
}

static const char *chip_name(struct region *region, const char *properties)
{
    int64_t version = topology_property(properties, "gfx_target_version");
    if (version >= 10000 && version < 640000)
        return region_print(region, "gfx%d%x%x", (int)(version / 10000),
                            (unsigned)(version / 100 % 100), (unsigned)(version % 100));
    int64_t id = topology_property(properties, "device_id");
    return id > 0 && id <= UINT16_MAX ? amd_name_for_pci_id((unsigned)id) : NULL;
}

/* local_mem_size has read 0 on cards for years, so the banks come first. */
static int64_t memory_bytes(struct machine *machine, const char *node, const char *properties)
{
    struct region *region = &machine->region;
    const char *folder = path_join(region, node, "mem_banks");
    strings banks = folder_names(region, host_path(machine, folder));
    int64_t own = 0, system = 0;
    FOR_EACH (bank, banks) {
        const char *text =
            machine_text(machine, region_print(region, "%s/%s/properties", folder, *bank));
        int64_t heap = text ? topology_property(text, "heap_type") : -1;
        int64_t bytes = text ? MAX(topology_property(text, "size_in_bytes"), 0) : 0;
        if (heap == HEAP_PUBLIC || heap == HEAP_PRIVATE)
            own = MIN(own + bytes, LARGEST_ARRAY);
        else if (heap == HEAP_SYSTEM)
            system = MIN(system + bytes, LARGEST_ARRAY);
    }
    return positive_or_unknown(own      ? own
                               : system ? system
                                        : topology_property(properties, "local_mem_size"));
}

/* Neither the memory's type nor CPU cores on the node tell an APU: the chip does. */
static void identify(struct region *region, struct amd_gpu *gpu, const char *properties)
{
    const struct target *target = gpu->chip ? target_find(gpu->chip) : NULL;
    if (target) {
        gpu->product = region_print(region, "%s, as in %s", target->family, target->products);
        gpu->integrated = target->amd.traits & TRAIT_INTEGRATED ? YES : NO;
    }
    if (same_text(gpu->chip, "gfx803"))
        gpu->integrated = NO;
    if (same_text(gpu->chip, "gfx942")) {
        int64_t id = topology_property(properties, "device_id");
        for (int i = 0; i < COUNT_OF(mi300_parts); i++)
            if (mi300_parts[i].device_id == id)
                gpu->product = mi300_parts[i].product;
        gpu->is_mi300a = same_text(gpu->product, "MI300A");
        gpu->integrated = gpu->is_mi300a ? YES : id > 0 ? NO : UNKNOWN;
    }
    if (!target &&
        topology_property(properties, "cpu_cores_count") > 0) /* as old kernels show an APU */
        gpu->integrated = YES;
}

static const char *pci_address(struct region *region, const char *properties)
{
    int64_t place = topology_property(properties, "location_id");
    if (place <= 0)
        return NULL;
    return region_print(
        region, "%04x:%02x:%02x.%x", (unsigned)MAX(topology_property(properties, "domain"), 0),
        (unsigned)(place >> 8 & 255), (unsigned)(place >> 3 & 31), (unsigned)(place & 7));
}

static void describe(struct machine *machine, struct amd_gpu *gpu, const char *node,
                     const char *text)
{
    int64_t simds_per_unit = topology_property(text, "simd_per_cu"),
            minor = topology_property(text, "drm_render_minor");
    int64_t firmware = topology_property(text, "fw_version"),
            capability = topology_property(text, "capability");
    gpu->chip = chip_name(&machine->region, text);
    if (simds_per_unit > 0)
        gpu->compute_units =
            positive_or_unknown(topology_property(text, "simd_count") / simds_per_unit);
    gpu->wave_size = positive_or_unknown(topology_property(text, "wave_front_size"));
    gpu->memory_bytes = memory_bytes(machine, node, text);
    gpu->firmware = firmware > 0 ? firmware & FIRMWARE_BITS : -1;
    gpu->sramecc = capability > 0 && capability & CAPABILITY_SRAMECC;
    if (!find_property(text, "unique_id", &gpu->unique_id))
        gpu->unique_id = 0;
    gpu->has_cwsr_size = topology_property(text, "cwsr_size") > 0;
    gpu->folder = node;
    gpu->address = pci_address(&machine->region, text);
    gpu->half_started = minor == 0;
    if (minor > 0)
        gpu->render = machine_device(
            machine, region_print(&machine->region, "/dev/dri/renderD%lld", (long long)minor));
    identify(&machine->region, gpu, text);
}

static void read_node(struct machine *machine, const char *nodes, const char *name)
{
    struct region *region = &machine->region;
    if (strlen(name) > 6 || strspn(name, "0123456789") != strlen(name))
        return;
    const char *node = path_join(region, nodes, name),
               *path = path_join(region, node, "properties");
    struct amd_gpu gpu = {.node = (int)strtol(name, NULL, 10),
                          .compute_units = -1,
                          .wave_size = -1,
                          .memory_bytes = -1,
                          .firmware = -1};
    const char *text = machine_text(machine, path);

    /* The driver refuses to describe a GPU that the device cgroup withholds. */
    if (!text && errno == EPERM && machine_has(machine, path))
        APPEND(region, machine->devices, ((struct device_file){path, ACCESS_WITHHELD}));
    if ((!text || !*text) && machine_device(machine, path).access == ACCESS_WITHHELD) {
        gpu.render = machine_device(machine, path);
    } else if (!text || topology_property(text, "simd_count") < 0) {
        bool is_cpu = text && topology_property(text, "cpu_cores_count") > 0;
        if (!is_cpu)
            APPEND(region, machine->unreadable_nodes, path);
        return;
    } else if (topology_property(text, "simd_count") == 0) {
        return;
    } else {
        describe(machine, &gpu, node, text);
    }
    APPEND(region, machine->gpus, gpu);
}

void survey_topology(struct machine *machine)
{
    const char *nodes = "/sys/class/kfd/kfd/topology/nodes";
    if (!path_is_folder(host_path(machine, nodes)))
        nodes = "/sys/devices/virtual/kfd/kfd/topology/nodes";
    strings names = folder_names(&machine->region, host_path(machine, nodes));
    machine->has_topology = names.count > 0;
    FOR_EACH (name, names)
        read_node(machine, nodes, *name);
    machine->kfd = machine_device(machine, "/dev/kfd");

    /* A desktop processor has one GPU, so any other is a card. */
    bool has_apu = false;
    FOR_EACH (gpu, machine->gpus)
        has_apu |= is_consumer_apu(gpu);
    FOR_EACH (gpu, machine->gpus)
        if (has_apu && gpu->integrated == UNKNOWN)
            gpu->integrated = NO;
}

int chip_generation(const char *chip)
{
    if (!chip)
        return 0;
    int generation = 0;
    for (const char *digit = chip + strlen("gfx"); strlen(digit) > 2 && generation < 100; digit++)
        generation = 10 * generation + *digit - '0';
    return generation;
}

bool chip_is_family(const char *chip, const char *family_start)
{
    const struct target *target = chip ? target_find(chip) : NULL;
    return target && starts_with(target->family, family_start);
}

bool is_consumer_apu(const struct amd_gpu *gpu)
{
    return gpu->integrated == YES && !chip_is_family(gpu->chip, "CDNA");
}
