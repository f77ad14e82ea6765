/* Variables that are missing, misread or harmful, and what MI300A and MPI need. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "diagnose/doctor/checks.h"
#include "diagnose/settings/rules.h"

enum { USABLE_EVENTS = 4094, DEFAULT_QUEUES = 4 };

static bool is(const struct machine *machine, const char *variable, const char *value)
{
    return same_text(machine_variable(machine, variable), value);
}

static const struct amd_gpu *in_use(const struct machine *machine, const char *chip)
{
    FOR_EACH (gpu, machine->gpus)
        if (gpu->selected && (!chip || same_text(gpu->chip, chip)))
            return gpu;
    return NULL;
}

/* ---- Values that do not mean what they seem to ---- */

/* ROCr compares whole strings. */
static void check_switch(struct diagnosis *diagnosis, const char *variable)
{
    static const char *const yes[] = {"1", "01", "true", "on", "yes"}, *const no[] = {"0", "00",
                                                                                      "false",
                                                                                      "off", "no"};
    struct machine *machine = diagnosis->machine;
    const char *value = machine_variable(machine, variable);
    if (!value || !*value || same_text(value, "0") || same_text(value, "1"))
        return;
    report(diagnosis, SEVERITY_WARNING, "setting-misread",
           "%s is ignored: ROCr knows only the exact values 0 and 1.", as_set(machine, variable));
    value += strspn(value, " \t\"'");
    const char *word =
        region_print(&machine->region, "%.*s", (int)strcspn(value, " \t\r\"'"), value);
    for (int i = 0; i < COUNT_OF(yes); i++)
        if (strcasecmp(word, yes[i]) == 0 || strcasecmp(word, no[i]) == 0) {
            command(diagnosis, "export %s=%d", variable, strcasecmp(word, yes[i]) == 0);
            return;
        }
    command(diagnosis, "unset %s", variable);
}

static void check_number(struct diagnosis *diagnosis, const char *variable)
{
    struct machine *machine = diagnosis->machine;
    const char *value = machine_variable(machine, variable);
    if (!value || (*value && strspn(value, "0123456789") == strlen(value)))
        return;
    report(diagnosis, SEVERITY_WARNING, "setting-misread",
           "%s is read as %lld: ROCm takes plain digits, with no suffix.",
           as_set(machine, variable), strtoll(value, NULL, 10));
    command(diagnosis, "unset %s", variable);
}

static void check_values(struct diagnosis *diagnosis)
{
    static const char *const switches[] = {
        SCRATCH_VARIABLE,       "HSA_ENABLE_SDMA", "HSA_ENABLE_PEER_SDMA",
        "HSA_ENABLE_INTERRUPT", "HSA_XNACK",       "HSA_ENABLE_SCRATCH_ASYNC_RECLAIM"};
    for (int i = 0; i < COUNT_OF(switches); i++)
        check_switch(diagnosis, switches[i]);
    check_number(diagnosis, "HSA_SCRATCH_SINGLE_LIMIT");
    check_number(diagnosis, "HSA_SCRATCH_SINGLE_LIMIT_ASYNC");
    check_number(diagnosis, "GPU_MAX_HW_QUEUES");
    if (machine_variable(diagnosis->machine, POOL_VARIABLE "_PROFILE")) {
        report(diagnosis, SEVERITY_WARNING, "setting-misread",
               POOL_VARIABLE
               "_PROFILE does nothing. It was proposed, but is in no release of ROCm.");
        command(diagnosis, "unset " POOL_VARIABLE "_PROFILE");
    }
}

/* ---- Signals ---- */

static int64_t number_or(const struct machine *machine, const char *variable, int64_t otherwise)
{
    const char *value = machine_variable(machine, variable);
    return value ? MAX(MIN(strtoll(value, NULL, 10), INT32_MAX), INT32_MIN) : otherwise;
}

static void check_signals(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    const struct rule *rule = rule_find("signal-pool");
    bool is_set = machine_variable(machine, POOL_VARIABLE);
    int64_t pool = number_or(machine, POOL_VARIABLE, rocm_before(machine, 6, 2) ? 32 : 64);
    int64_t queues = number_or(machine, "GPU_MAX_HW_QUEUES", DEFAULT_QUEUES);
    int64_t streams = diagnosis->streams ? diagnosis->streams : MAX(queues, 2);
    if (pool <= 0) {
        report(diagnosis, SEVERITY_ERROR, "signal-pool-empty",
               "%s leaves a stream no signals, and HIP divides by their number.",
               as_set(machine, POOL_VARIABLE));
        command(diagnosis, "export " POOL_VARIABLE "=%s", rule->value);
    } else if (pool * streams > USABLE_EVENTS) {
        report(diagnosis, SEVERITY_WARNING, "signal-pool-over-limit",
               "%lld streams with %lld signals each need %lld events, and the kernel gives a "
               "process %d. "
               "Past that limit every wait spins, and a core runs at 100%%.",
               (long long)streams, (long long)pool, (long long)pool * streams, USABLE_EVENTS);
        evidence(diagnosis, "%s", as_set(machine, POOL_VARIABLE));
        if (!diagnosis->streams)
            evidence(diagnosis, "the streams are taken to be as many as the hardware queues: "
                                "--streams N says otherwise");
        command(diagnosis, "export " POOL_VARIABLE "=%lld",
                (long long)MAX(MIN(64, USABLE_EVENTS / 2 / streams), 1));
    } else if (!is_set && rule_subject(machine, rule)) {
        report(diagnosis, SEVERITY_WARNING, "signal-pool-profiling",
               "In ROCm %s a stream with profiling on takes 4096 signals, and the kernel gives a "
               "process %d "
               "events. Every wait then spins, and a core runs at 100%%.",
               rocm_version_text(machine), USABLE_EVENTS);
        command(diagnosis, "export " POOL_VARIABLE "=%s", rule->value);
    }
    if (is(machine, "HSA_ENABLE_INTERRUPT", "0")) {
        report(
            diagnosis, SEVERITY_NOTE, "interrupts-off",
            "With HSA_ENABLE_INTERRUPT=0 every thread that waits for the GPU takes a whole core.");
        command(diagnosis, "unset HSA_ENABLE_INTERRUPT");
    }
}

/* ---- Scratch, copy engines and XNACK ---- */

static void check_scratch(struct diagnosis *diagnosis)
{
    static const char *const ids[] = {"rccl-check", "rccl-latency"};
    struct machine *machine = diagnosis->machine;
    bool is_on = is(machine, SCRATCH_VARIABLE, "1");
    for (int i = 0; i < COUNT_OF(ids) && !is_on; i++) {
        const struct rule *rule = rule_find(ids[i]);
        const struct amd_gpu *gpu = rule_subject(machine, rule);
        if (!gpu || rule->harm(machine, gpu))
            continue;
        report(diagnosis, software_has(machine, "librccl") ? SEVERITY_WARNING : SEVERITY_NOTE,
               "rccl-scratch", SCRATCH_VARIABLE "=1 is not set, and %s.", rule->reason);
        const char *version = rocm_version_text(machine);
        evidence(diagnosis, "%s, firmware %s, ROCm %s", gpu->chip,
                 gpu->firmware < 0
                     ? "unknown"
                     : region_print(&machine->region, "%lld", (long long)gpu->firmware),
                 version ? version : "unknown");
        command(diagnosis, "export " SCRATCH_VARIABLE "=1");
    }
    if (is_on && in_use(machine, "gfx906")) {
        report(diagnosis, SEVERITY_WARNING, "scratch-slowdown",
               SCRATCH_VARIABLE
               "=1 was measured as a slowdown on MI50 (gfx906), and holds memory for each queue.");
        command(diagnosis, "unset " SCRATCH_VARIABLE);
    }
}

static void check_engines(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    bool hangs = in_use(machine, "gfx90c") && rocm_before(machine, 6, 1),
         is_off = is(machine, "HSA_ENABLE_SDMA", "0");
    if (hangs && !is_off) {
        report(diagnosis, SEVERITY_WARNING, "sdma-hang",
               "On gfx90c with ROCm before 6.1, a copy by the copy engines can hang for ever.");
        evidence(diagnosis, "ROCm %s; %s", rocm_version_text(machine),
                 as_set(machine, "HSA_ENABLE_SDMA"));
        advice(diagnosis, "Move to ROCm 6.1 or later, or copy with kernels:");
        command(diagnosis, "export HSA_ENABLE_SDMA=0");
    } else if (is_off && !hangs) {
        report(diagnosis, SEVERITY_NOTE, "sdma-off",
               "The copy engines are switched off, so copies take compute units and cannot overlap "
               "kernels. "
               "That gains bandwidth on MI250X, and nothing over PCIe.");
        advice(
            diagnosis,
            "Unless it cured a hang, unset HSA_ENABLE_SDMA, or measure it with `pumice tune env`.");
    }
    FOR_EACH (gpu, machine->gpus)
        if (gpu->selected && engines_unsafe(gpu) && is(machine, "HSA_ENABLE_SDMA", "1")) {
            report(diagnosis, SEVERITY_WARNING, "sdma-forced",
                   "HSA_ENABLE_SDMA=1 forces on the copy engines of %s, which ROCr keeps off "
                   "because they fail.",
                   gpu->chip);
            command(diagnosis, "unset HSA_ENABLE_SDMA");
            break;
        }
}

static void check_xnack(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    if (!is(machine, "HSA_XNACK", "1") || machine->xnack != NO)
        return;
    report(diagnosis, SEVERITY_WARNING, "xnack-refused",
           "HSA_XNACK=1 will be refused without a message, so managed memory does not migrate, and "
           "malloc's memory faults. Every GPU in reach must allow it: RDNA never does, and chips "
           "before "
           "gfx90a only with the kernel option amdgpu.noretry=0.");
    command(diagnosis, "unset HSA_XNACK");
}

/* ---- MI300A and MPI ---- */

static void check_mi300a(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    bool found = false;
    FOR_EACH (gpu, machine->gpus)
        found |= gpu->selected && gpu->is_mi300a;
    if (!found)
        return;
    report(diagnosis, SEVERITY_NOTE, "mi300a-mpi",
           "On MI300A the CPU and the GPU share memory, but GPU-aware MPI is fast only on buffers "
           "from the device allocator.");
    if (machine->xnack != YES)
        evidence(
            diagnosis,
            "XNACK is off, so kernels cannot use malloc's memory at all: that takes HSA_XNACK=1");
    advice(diagnosis, "Take MPI's buffers from hipMalloc, or from Pumice's memory for "
                      "communication, and not from malloc.");
    const char *pages = machine_text(machine, "/sys/kernel/mm/transparent_hugepage/enabled");
    if (pages && !strstr(pages, "[always]")) {
        report(diagnosis, SEVERITY_NOTE, "mi300a-huge-pages",
               "Transparent huge pages are not always on, as AMD advises for MI300A, so malloc's "
               "memory has small pages.");
        command(diagnosis, "echo always | sudo tee /sys/kernel/mm/transparent_hugepage/enabled");
    }
}

/* A list names the transports to use or, after a ^, those to leave out. */
static bool ucx_lacks_rocm(struct machine *machine)
{
    const char *list = machine_variable(machine, "UCX_TLS");
    if (!list || !*list)
        return false;
    bool named = false;
    strings names = strings_split(&machine->region, list + (*list == '^'), ',');
    FOR_EACH (name, names)
        named |= starts_with(*name, "rocm") || same_text(*name, "all");
    return named == (*list == '^');
}

static void check_mpi(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    bool enabled = is(machine, "MPICH_GPU_SUPPORT_ENABLED", "1"),
         linked = software_has(machine, "libmpi_gtl_hsa");
    if (linked && !enabled) {
        report(diagnosis, SEVERITY_WARNING, "mpi-gpu-support-off",
               "The program links Cray MPICH's GPU transport, but it is switched off, so MPI will "
               "crash on a device's buffers.");
        command(diagnosis, "export MPICH_GPU_SUPPORT_ENABLED=1");
    }
    bool is_cray = software_has(machine, "libmpi_cray") || software_has(machine, "libmpi_gnu") ||
                   software_has(machine, "libmpi_amd");
    if (enabled && !linked && is_cray && machine->software.is_complete) {
        report(diagnosis, SEVERITY_ERROR, "mpi-transport-missing",
               "MPICH_GPU_SUPPORT_ENABLED=1, but the program does not link libmpi_gtl_hsa, so MPI "
               "will not start.");
        advice(diagnosis, "Link it with -lmpi_gtl_hsa. If it gives MPI only the host's buffers:");
        command(diagnosis, "unset MPICH_GPU_SUPPORT_ENABLED");
    }
    if (ucx_lacks_rocm(machine)) {
        const char *list = machine_variable(machine, "UCX_TLS");
        report(diagnosis, SEVERITY_WARNING, "ucx-without-rocm",
               "%s leaves out rocm, so MPI over UCX cannot take a device's buffers.",
               as_set(machine, "UCX_TLS"));
        if (*list == '^')
            command(diagnosis, "unset UCX_TLS");
        else
            command(diagnosis, "export UCX_TLS=%s,rocm", shell_word(&machine->region, list));
    }
}

void check_settings(struct diagnosis *diagnosis)
{
    if (!in_use(diagnosis->machine, NULL))
        return;
    check_values(diagnosis);
    check_signals(diagnosis);
    check_scratch(diagnosis);
    check_engines(diagnosis);
    check_xnack(diagnosis);
    check_mi300a(diagnosis);
    check_mpi(diagnosis);
}
