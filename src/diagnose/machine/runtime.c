/* What ROCm makes of the GPUs and the environment, step by step as it does itself: the thunk drops
 * the nodes that it cannot reach and applies overrides, ROCr applies its list of devices, and HIP
 * applies its own list to what is left. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "diagnose/machine/overrides.h"

typedef LIST(struct amd_gpu *) gpu_list;

static const char *unreachable(const struct amd_gpu *gpu)
{
    if (gpu->half_started)
        return "the driver did not finish starting it";
    if (gpu->render.access == ACCESS_ABSENT)
        return "its render node is missing";
    return gpu->render.access == ACCESS_WITHHELD ? "the device cgroup withholds it" : NULL;
}

static gpu_list reach(struct machine *machine)
{
    gpu_list reached = {0};
    int skipped = 0;
    FOR_EACH (gpu, machine->gpus) {
        gpu->runtime_node = gpu->rocr_number = gpu->hip_number = gpu->index = -1;
        gpu->selected = false;
        gpu->absence = unreachable(gpu);
        if (gpu->absence) {
            skipped++;
        } else {
            gpu->runtime_node = gpu->node - skipped;
            gpu->rocr_number = reached.count;
            APPEND(&machine->region, reached, gpu);
        }
        apply_override(machine, gpu);
    }
    return reached;
}

static bool uuid_starts_with(const struct amd_gpu *gpu, const char *start, bool any_case)
{
    char uuid[32];
    snprintf(uuid, sizeof uuid, "GPU-%016" PRIx64, gpu->unique_id);
    return gpu->unique_id && (any_case ? strncasecmp : strncmp)(uuid, start, strlen(start)) == 0;
}

/* ROCr allows blanks, either case and any base, and refuses a UUID that is ambiguous. */
static int rocr_entry(struct region *region, const char *entry, gpu_list from)
{
    entry += strspn(entry, " \t");
    int length = (int)strlen(entry);
    while (length && isspace((unsigned char)entry[length - 1]))
        length--;
    entry = region_print(region, "%.*s", length, entry);
    if (toupper((unsigned char)*entry) != 'G') {
        char *end;
        long number = strtol(entry, &end, 0);
        return *entry && !*end && number >= 0 && number < from.count ? (int)number : -1;
    }
    int found = -1, matches = 0;
    for (int i = 0; i < from.count; i++)
        if (length > (int)strlen("GPU-") && uuid_starts_with(from.items[i], entry, true)) {
            found = i;
            matches++;
        }
    return matches == 1 ? found : -1;
}

/* HIP takes a number only as it would print it. */
static int hip_entry(struct machine *machine, const char *entry, gpu_list from)
{
    bool is_uuid = starts_with(entry, "GPU-") && !rocm_before(machine, 6, 2);
    for (int i = 0; i < from.count; i++) {
        char number[16];
        snprintf(number, sizeof number, "%d", i);
        if (is_uuid ? uuid_starts_with(from.items[i], entry, false) : strcmp(entry, number) == 0)
            return i;
    }
    return -1;
}

static bool has_gpu(gpu_list list, const struct amd_gpu *gpu)
{
    FOR_EACH (item, list)
        if (*item == gpu)
            return true;
    return false;
}

/* Both lists end at the first bad entry. A repeat ends ROCr's, and is skipped in HIP's. */
static gpu_list filter(struct machine *machine, const char *variable, gpu_list from, bool report)
{
    struct region *region = &machine->region;
    const char *value = variable ? machine_variable(machine, variable) : NULL;
    if (!value)
        return from;
    bool is_rocr = starts_with(variable, "ROCR");
    gpu_list kept = {0};
    strings entries = strings_split(region, value, ',');
    for (int i = 0; i < entries.count; i++) {
        const char *entry = entries.items[i];
        int number = is_rocr ? rocr_entry(region, entry, from) : hip_entry(machine, entry, from);
        struct amd_gpu *chosen = number >= 0 && from.items ? from.items[number] : NULL;
        bool repeated = has_gpu(kept, chosen);
        if (!chosen || (repeated && is_rocr)) {
            if (report && (*entry || i + 1 < entries.count))
                APPEND(region, machine->bad_lists,
                       ((struct bad_list){variable, entry, from.count}));
            break;
        }
        if (!repeated)
            APPEND(region, kept, chosen);
    }
    FOR_EACH (gpu, from)
        if (report && !has_gpu(kept, *gpu))
            (*gpu)->absence = region_print(region, "%s hides it", variable);
    return kept;
}

const char *hip_visibility_variable(const struct machine *machine)
{
    if (machine_variable(machine, "HIP_VISIBLE_DEVICES"))
        return "HIP_VISIBLE_DEVICES";
    return machine_variable(machine, "CUDA_VISIBLE_DEVICES") ? "CUDA_VISIBLE_DEVICES" : NULL;
}

/* Why the runtime would not start at all, or NULL. */
static const char *failure_to_start(const struct machine *machine, gpu_list reached)
{
    if (machine->kfd.access > ACCESS_GRANTED)
        return "/dev/kfd cannot be opened";
    FOR_EACH (gpu, reached) {
        if ((*gpu)->render.access == ACCESS_DENIED)
            return "a render node is denied";
        if ((*gpu)->verdict == OVERRIDE_MALFORMED)
            return "the override is malformed";
    }
    return NULL;
}

/* The mode is the process's, so one GPU that cannot retry a fault turns it off for all. */
static enum answer xnack_mode(struct machine *machine, gpu_list reached)
{
    const char *asked = machine_variable(machine, "HSA_XNACK");
    const char *no_retry = machine_text(machine, "/sys/module/amdgpu/parameters/noretry");
    if (!no_retry)
        no_retry = "-1";
    enum answer mode = same_text(asked, "0") || !reached.count ? NO : YES;
    FOR_EACH (item, reached) {
        const char *chip = (*item)->chip;
        bool selectable = chip_is_family(chip, "CDNA") && !same_text(chip, "gfx908");
        bool off_by_default = chip_is_family(chip, "CDNA") || same_text(chip, "gfx906");
        if (selectable && same_text(asked, "1"))
            continue;
        if (chip_is_family(chip, "RDNA") || *no_retry == '1' ||
            (off_by_default && *no_retry != '0'))
            return NO;
        if (mode == YES && (*no_retry != '0' || chip_generation(chip) != 9))
            mode = UNKNOWN;
    }
    return mode;
}

void survey_runtime(struct machine *machine)
{
    machine->bad_lists.count = 0;
    gpu_list reached = reach(machine), known = {0};
    machine->xnack = xnack_mode(machine, reached);
    const char *hip_variable = hip_visibility_variable(machine);
    gpu_list agents = filter(machine, "ROCR_VISIBLE_DEVICES", reached, true);
    gpu_list selected = filter(machine, hip_variable, agents, true);
    FOR_EACH (gpu, selected)
        (*gpu)->selected = true;

    for (int i = 0; i < agents.count; i++) {
        agents.items[i]->hip_number = i;
        if (agents.items[i]->verdict == OVERRIDE_NO_SUCH_CHIP)
            agents.items[i]->absence = "the override names no chip";
        else
            APPEND(&machine->region, known, agents.items[i]);
    }
    const char *failure = failure_to_start(machine, reached);
    gpu_list visible = failure ? (gpu_list){0} : filter(machine, hip_variable, known, false);
    FOR_EACH (gpu, selected)
        if (!(*gpu)->absence)
            (*gpu)->absence = failure ? failure : "an override drops a GPU before it";
    for (int i = 0; i < visible.count; i++) {
        visible.items[i]->index = i;
        visible.items[i]->absence = NULL;
    }
}
