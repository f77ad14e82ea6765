/* Whether there is a GPU, a driver for it, and leave to use it. */
#include "diagnose/doctor/checks.h"

static bool in_container(struct machine *machine)
{
    return machine_has(machine, "/.dockerenv") || machine_has(machine, "/run/.containerenv") ||
           machine_has(machine, "/.singularity.d");
}

static void advise_container(struct diagnosis *diagnosis)
{
    bool certain = in_container(diagnosis->machine);
    advice(diagnosis, "%s start it with the devices:",
           certain ? "This is a container. On the host," : "If this is a container,");
    command(
        diagnosis,
        "#   docker run --device=/dev/kfd --device=/dev/dri ...    (or apptainer exec --rocm ...)");
    advice(diagnosis, "In a batch job, ask for a GPU, as with srun --gpus=1.");
    if (!certain)
        advice(diagnosis,
               "Otherwise see why the driver made no such file: sudo dmesg | grep -E 'amdgpu|kfd'");
}

static void advise_on_group(struct diagnosis *diagnosis, const struct device_file *device)
{
    struct machine *machine = diagnosis->machine;
    if (!device->group_id || (device->mode & 060) != 060) {
        advice(diagnosis, "No group that you can join may read and write it. Give the devices to "
                          "the group render:");
        command(diagnosis, "printf '%%s\\n' 'KERNEL==\"kfd\", GROUP=\"render\", MODE=\"0660\"' \\");
        command(diagnosis, "    'KERNEL==\"renderD*\", GROUP=\"render\", MODE=\"0660\"' | sudo tee "
                           "/etc/udev/rules.d/70-rocm.rules");
        command(diagnosis, "sudo udevadm control --reload && sudo udevadm trigger");
    } else if (in_container(machine) || !device->group) {
        advice(diagnosis,
               "Start the container with the host's number for the group: docker run --group-add "
               "%u ...",
               device->group_id);
    } else if (device->member) {
        advice(diagnosis,
               "You joined %s after this session began. Log in again, or:", device->group);
        command(diagnosis, "newgrp %s", shell_word(&machine->region, device->group));
    } else {
        command(diagnosis, "sudo usermod -aG %s \"$USER\"",
                shell_word(&machine->region, device->group));
        advice(diagnosis, "Then log out and in again.");
    }
}

/* One finding for each group: /dev/kfd and the render nodes need not have the same. */
static void check_permissions(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    struct region *region = &machine->region;
    strings reported = {0};
    FOR_EACH (device, machine->devices) {
        if (device->access != ACCESS_DENIED || !starts_with(device->path, "/dev/") ||
            strings_have(reported, device->path))
            continue;
        strings paths = {0};
        FOR_EACH (other, machine->devices)
            if (other->access == ACCESS_DENIED && other->group_id == device->group_id &&
                other->mode == device->mode) {
                APPEND(region, paths, other->path);
                APPEND(region, reported, other->path);
            }
        strings_sort(paths);
        const char *group =
            device->group ? device->group : region_print(region, "%u", device->group_id);
        report(diagnosis, SEVERITY_ERROR, "permission-denied",
               "You have no permission to read and write %s, of the group %s. ROCm then does not "
               "start, "
               "for any GPU, and reports that it is out of resources.",
               strings_join(region, paths, ", "), group);
        evidence(diagnosis, "mode %04o, group %s (%u)", device->mode, group, device->group_id);
        advise_on_group(diagnosis, device);
    }
}

static void check_render_nodes(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    int out_of_reach = 0, whole = 0;
    FOR_EACH (gpu, machine->gpus) {
        whole += !gpu->half_started;
        out_of_reach += !gpu->half_started && gpu->runtime_node < 0;
    }
    if (!out_of_reach)
        return;
    if (out_of_reach == whole)
        report(diagnosis, SEVERITY_ERROR, "render-node-missing",
               "The kernel lists a GPU, but its render node is missing or withheld, so ROCm finds "
               "no GPU.");
    else
        report(
            diagnosis, SEVERITY_NOTE, "gpus-withheld",
            "%d of %d GPUs are not given to this container or job. ROCm numbers the rest from 0.",
            out_of_reach, whole);
    FOR_EACH (gpu, machine->gpus)
        if (!gpu->half_started && gpu->runtime_node < 0 && out_of_reach == whole)
            evidence(diagnosis, "%s: %s", gpu->render.path,
                     gpu->render.access == ACCESS_ABSENT ? "no such file"
                                                         : "withheld by the device cgroup");
    if (out_of_reach == whole)
        advise_container(diagnosis);
}

static void check_devices(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    enum access kfd = machine->kfd.access;
    if (kfd == ACCESS_ABSENT || kfd == ACCESS_WITHHELD) {
        report(diagnosis, SEVERITY_ERROR, "kfd-missing",
               "The kernel lists a GPU, but /dev/kfd %s, so ROCm cannot start.",
               kfd == ACCESS_ABSENT ? "is missing" : "is withheld by the device cgroup");
        advise_container(diagnosis);
    } else if (kfd == ACCESS_UNKNOWN) {
        report(diagnosis, SEVERITY_NOTE, "devices-unknown",
               "There is no /dev to look at, so whether the devices can be opened is unknown.");
    }
    check_permissions(diagnosis);
    check_render_nodes(diagnosis);
}

static void check_nodes(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    FOR_EACH (gpu, machine->gpus) {
        if (gpu->half_started) {
            report(diagnosis, SEVERITY_WARNING, "gpu-half-started",
                   "The driver did not finish starting the GPU of node %d. It is unusable, and can "
                   "stop ROCm from starting.",
                   gpu->node);
            evidence(diagnosis, "its drm_render_minor is 0");
            advice(diagnosis, "No setting cures this. The kernel's log has the reason:");
            command(diagnosis, "sudo dmesg | grep -E 'amdgpu|kfd'");
        } else if (gpu->selected && !gpu->chip) {
            report(diagnosis, SEVERITY_NOTE, "chip-unknown",
                   "The chip of node %d is unknown, so its kernels were not checked.", gpu->node);
            evidence(
                diagnosis,
                "the kernel gives no gfx_target_version, and Pumice does not know the device id");
        }
    }
    if (machine->unreadable_nodes.count)
        report(diagnosis, SEVERITY_WARNING, "topology-unreadable",
               "Some nodes of the topology cannot be read, so GPUs may be missing here, or "
               "misnumbered.");
    FOR_EACH (path, machine->unreadable_nodes)
        evidence(diagnosis, "%s", *path);
    if (machine->unreadable_nodes.count)
        advice(diagnosis, "If this is a copy, make it again with `pumice doctor --save`. Otherwise "
                          "see the kernel's log.");
}

static void check_wsl(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    static const char core[] = "/usr/lib/wsl/lib/libdxcore.so";
    report(diagnosis, SEVERITY_NOTE, "wsl",
           "This is WSL, where the GPU belongs to Windows. Which AMD GPU there is, if any, is "
           "unknown, so its kernels were not checked.");
    evidence(diagnosis, "/dev/dxg exists");
    advice(diagnosis, "Compare the name that rocminfo gives with what `pumice inspect` lists. New "
                      "releases of ROCm also need librocdxg.so.");
    if (!machine_has(machine, core)) {
        report(diagnosis, SEVERITY_ERROR, "wsl-library-missing",
               "%s is missing, and no GPU can be reached without it.", core);
        advice(diagnosis, "In a container, mount /usr/lib/wsl from the host. Otherwise run `wsl "
                          "--update` in Windows.");
    }
    if (same_text(machine_variable(machine, "HSA_ENABLE_DXG_DETECTION"), "0")) {
        report(diagnosis, SEVERITY_ERROR, "wsl-detection-off",
               "HSA_ENABLE_DXG_DETECTION=0 keeps ROCm from looking for WSL's GPU.");
        command(diagnosis, "unset HSA_ENABLE_DXG_DETECTION");
    }
}

/* A display controller or an accelerator with AMD's vendor id. */
static const char *amd_gpu_on_bus(struct machine *machine)
{
    struct region *region = &machine->region;
    static const char bus[] = "/sys/bus/pci/devices";
    strings addresses = folder_names(region, host_path(machine, bus));
    FOR_EACH (address, addresses) {
        const char *path = region_print(region, "%s/%s/vendor", bus, *address);
        const char *vendor = read_text(region, host_path(machine, path), 16);
        if (!vendor || !starts_with(vendor, "0x1002") || !machine_text(machine, path))
            continue;
        const char *class =
            machine_text(machine, region_print(region, "%s/%s/class", bus, *address));
        if (class && (starts_with(class, "0x03") || starts_with(class, "0x12")))
            return *address;
    }
    return NULL;
}

static void check_absence(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    bool nvidia = machine->nvidia_gpus.count || machine->cuda_problem;
    const char *address = amd_gpu_on_bus(machine);
    if (address) {
        report(diagnosis, nvidia ? SEVERITY_NOTE : SEVERITY_ERROR, "driver-missing",
               "There is an AMD GPU at PCI address %s, but %s.", address,
               machine->has_topology ? "the compute driver has not taken it"
                                     : "the amdgpu driver is not loaded");
        command(diagnosis, "sudo modprobe amdgpu; sudo dmesg | grep -E 'amdgpu|kfd'");
        advice(diagnosis, "Usual causes: missing firmware, nomodeset, a kernel older than the "
                          "chip, or no PCIe atomics.");
    } else if (!nvidia && machine_has(machine, "/dev/dxg")) {
        check_wsl(diagnosis);
    } else if (!nvidia && !machine->unreadable_nodes.count) {
        report(diagnosis, SEVERITY_NOTE, "no-gpu",
               "No AMD or NVIDIA GPU was found. Pumice's own operations run on the CPU.");
        if (*machine->root && !machine->is_saved && !path_exists(host_path(machine, "/sys")))
            evidence(diagnosis, "%s has no folder sys, so it may be the wrong root", machine->root);
    }
}

void check_access(struct diagnosis *diagnosis)
{
    if (diagnosis->machine->gpus.count)
        check_devices(diagnosis);
    else
        check_absence(diagnosis);
    check_nodes(diagnosis);
}
