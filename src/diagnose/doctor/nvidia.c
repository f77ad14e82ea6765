/* What applies to NVIDIA's GPUs. */
#include <stdlib.h>
#include <string.h>

#include "diagnose/doctor/checks.h"
#include "pumice/device.h"

static void read_listed_gpus(struct machine *machine)
{
    struct region *region = &machine->region;
    static const char folder[] = "/proc/driver/nvidia/gpus";
    strings addresses = folder_names(region, host_path(machine, folder));
    FOR_EACH (address, addresses) {
        const char *text = read_text(
            region, host_path(machine, region_print(region, "%s/%s/information", folder, *address)),
            4096);
        const char *model = text ? strstr(text, "Model:") : NULL;
        if (!model)
            continue;
        model += strlen("Model:") + strspn(model + strlen("Model:"), " \t");
        struct nvidia_gpu gpu = {region_print(region, "%.*s", (int)strcspn(model, "\r\n"), model),
                                 NULL, -1, -1, -1};
        APPEND(region, machine->nvidia_gpus, gpu);
    }
}

static pumice_status ask_driver(struct machine *machine)
{
    struct region *region = &machine->region;
    int count;
    TRY(pumice_device_count(PUMICE_CUDA, &count));
    machine->nvidia_gpus.count = 0;
    for (int i = 0; i < count; i++) {
        pumice_device *device;
        pumice_device_info info = {.size = sizeof info};
        TRY(pumice_device_open(region_print(region, "cuda:%d", i), &device));
        TRY(pumice_device_describe(device, &info));
        struct nvidia_gpu gpu = {info.product,
                                 info.target,
                                 info.compute_units,
                                 (int64_t)info.memory_bytes,
                                 i,
                                 info.integrated ? YES : NO};
        APPEND(region, machine->nvidia_gpus, gpu);
    }
    return PUMICE_OK;
}

/* No file gives a card's compute capability, so the driver is asked if it is this machine's. */
void survey_nvidia(struct machine *machine)
{
    if (machine->is_saved)
        return;
    read_listed_gpus(machine);
    if (!*machine->root && ask_driver(machine) != PUMICE_OK &&
        (machine->nvidia_gpus.count || path_exists("/dev/nvidiactl")))
        machine->cuda_problem = region_copy(&machine->region, pumice_last_error());
}

/* Machine code runs on later chips of its generation, and PTX on all later ones. An "a" ties either
 * to one chip, and an "f" to one generation. */
static bool runs_on(const char *code, const char *device)
{
    bool is_ptx = starts_with(code, "compute_");
    if ((!is_ptx && !starts_with(code, "sm_")) || !starts_with(device, "sm_"))
        return false;
    char *suffix;
    long needed = strtol(strchr(code, '_') + 1, &suffix, 10),
         present = strtol(device + strlen("sm_"), NULL, 10);
    if (*suffix == 'a')
        return needed == present;
    return needed <= present && ((is_ptx && !*suffix) || needed / 10 == present / 10);
}

/* NVIDIA's own libraries keep more code outside their fat binaries. */
static bool can_be_judged(const struct library *library)
{
    const char *name = path_name(library->path);
    return library_is_nvidia(library) && !starts_with(name, "libcu") && !starts_with(name, "libnv");
}

static void check_kernels(struct diagnosis *diagnosis, const char *target)
{
    struct machine *machine = diagnosis->machine;
    bool reported = false;
    FOR_EACH (library, machine->software.libraries) {
        bool served = !can_be_judged(library);
        FOR_EACH (code, library->targets)
            served |= runs_on(*code, target);
        if (served)
            continue;
        if (!reported) {
            report(diagnosis, SEVERITY_ERROR, "cuda-kernels-missing",
                   "Some libraries have no kernels for %s. A program that uses them will fail with "
                   "\"no kernel image is available\".",
                   target);
            advice(diagnosis, "No setting cures this. It takes a build for %s.", target);
        }
        reported = true;
        evidence(diagnosis, "%s holds %s", library->path,
                 strings_join(&machine->region, library->targets, ", "));
    }
}

void check_nvidia(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    if (machine->cuda_problem) {
        report(diagnosis, SEVERITY_ERROR, "cuda-unusable",
               "NVIDIA's kernel driver is loaded, but %s.", machine->cuda_problem);
        evidence(diagnosis, "%s", as_set(machine, "CUDA_VISIBLE_DEVICES"));
        advice(diagnosis, "In a container, start it with --gpus all. After an upgrade of the "
                          "driver, restart the machine.");
    }
    strings checked = {0};
    FOR_EACH (gpu, machine->nvidia_gpus)
        if (gpu->target && !strings_have(checked, gpu->target)) {
            APPEND(&machine->region, checked, gpu->target);
            check_kernels(diagnosis, gpu->target);
        }
}
