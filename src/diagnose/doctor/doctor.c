#include <string.h>

#include "base/util.h"
#include "diagnose/doctor/checks.h"

enum { ADVICE_COLUMNS = 92 };

#define FORMATTED(diagnosis, format, text)                                        \
    do {                                                                          \
        va_list arguments;                                                        \
        va_start(arguments, format);                                              \
        (text) = region_vprint(&(diagnosis)->machine->region, format, arguments); \
        va_end(arguments);                                                        \
    } while (0)

void report(struct diagnosis *diagnosis, enum severity severity, const char *id, const char *format,
            ...)
{
    struct finding finding = {id, severity};
    FORMATTED(diagnosis, format, finding.message);
    APPEND(&diagnosis->machine->region, diagnosis->findings, finding);
    diagnosis->writing = IN_FIX;
}

void next_cure(struct diagnosis *diagnosis)
{
    diagnosis->writing = BEFORE_ALTERNATIVE;
}

void mark_tentative(struct diagnosis *diagnosis)
{
    if (diagnosis->findings.count)
        diagnosis->findings.items[diagnosis->findings.count - 1].is_tentative = true;
}

static void add_line(struct diagnosis *diagnosis, bool is_fix, const char *line)
{
    if (!diagnosis->findings.count)
        return;
    struct finding *latest = &diagnosis->findings.items[diagnosis->findings.count - 1];
    struct region *region = &diagnosis->machine->region;
    if (!is_fix || diagnosis->writing == IN_FIX) {
        APPEND(region, *(is_fix ? &latest->fix : &latest->evidence), line);
    } else if (diagnosis->writing == BEFORE_ALTERNATIVE || !latest->alternatives.count) {
        APPEND(region, latest->alternatives, line);
        diagnosis->writing = IN_ALTERNATIVE;
    } else {
        const char **last = &latest->alternatives.items[latest->alternatives.count - 1];
        *last = region_print(region, "%s\n%s", *last, line);
    }
}

void evidence(struct diagnosis *diagnosis, const char *format, ...)
{
    const char *line;
    FORMATTED(diagnosis, format, line);
    add_line(diagnosis, false, line);
}

void command(struct diagnosis *diagnosis, const char *format, ...)
{
    const char *line;
    FORMATTED(diagnosis, format, line);
    add_line(diagnosis, true, line);
}

/* A newline in a file's name must not end the comment, or the rest would be pasted as a command. */
void advice(struct diagnosis *diagnosis, const char *format, ...)
{
    const char *text;
    FORMATTED(diagnosis, format, text);
    while (*(text += strspn(text, " \r\n"))) {
        size_t length = strcspn(text, "\r\n");
        const char *space = length > ADVICE_COLUMNS ? memrchr(text, ' ', ADVICE_COLUMNS + 1) : NULL;
        if (length > ADVICE_COLUMNS)
            length = space ? (size_t)(space - text) : strcspn(text, " \r\n");
        command(diagnosis, "# %.*s", (int)length, text);
        text += length;
    }
}

const char *as_set(struct machine *machine, const char *variable)
{
    const char *value = machine_variable(machine, variable);
    return value ? region_print(&machine->region, "%s=%s", variable,
                                shell_word(&machine->region, value))
                 : region_print(&machine->region, "%s is not set", variable);
}

static bool are_alike(const struct amd_gpu *gpu, const struct amd_gpu *other)
{
    return gpu->selected == other->selected && same_text(gpu->chip, other->chip) &&
           same_text(gpu->override, other->override) && gpu->verdict == other->verdict &&
           gpu->sramecc == other->sramecc && gpu->integrated == other->integrated;
}

bool is_first_of_its_kind(const struct machine *machine, const struct amd_gpu *gpu)
{
    for (const struct amd_gpu *other = machine->gpus.items; other < gpu; other++)
        if (are_alike(gpu, other))
            return false;
    return true;
}

const char *name_of_kind(struct machine *machine, const struct amd_gpu *gpu)
{
    int count = 0;
    FOR_EACH (other, machine->gpus)
        count += are_alike(gpu, other);
    const char *chip = gpu->chip ? gpu->chip : "an unknown chip";
    return count > 1 ? region_print(&machine->region, "%s (%d GPUs)", chip, count)
                     : region_print(&machine->region, "%s (node %d)", chip, gpu->node);
}

/* What is certain comes before what may apply, and then what the log points to more surely. */
static bool outranks(const struct finding *finding, const struct finding *other)
{
    if (!finding->explains.count != !other->explains.count)
        return finding->explains.count;
    if ((finding->severity == SEVERITY_NOTE) != (other->severity == SEVERITY_NOTE))
        return other->severity == SEVERITY_NOTE;
    if (finding->weight != other->weight)
        return finding->weight > other->weight;
    return finding->severity < other->severity;
}

/* Among equals the checks' order stands, which is the order in which a program meets them. */
static void rank(struct diagnosis *diagnosis)
{
    struct finding *findings = diagnosis->findings.items;
    for (int i = 1; i < diagnosis->findings.count; i++) {
        struct finding moved = findings[i];
        int place = i;
        for (; place && outranks(&moved, &findings[place - 1]); place--)
            findings[place] = findings[place - 1];
        findings[place] = moved;
    }
    if (diagnosis->findings.count && findings->is_tentative && findings->explains.count) {
        findings->is_tentative = false;
        findings->severity = SEVERITY_WARNING;
    }
}

static void finish(struct diagnosis *diagnosis, struct finding *finding)
{
    struct region *region = &diagnosis->machine->region;
    finding->leaves_unchecked = is_among(
        finding->id, "devices-unknown chip-unknown wsl no-gpu-code script-unclear no-libraries "
                     "version-unknown vulkan-not-checked log-unexplained file-unreadable "
                     "topology-unreadable");
    bool sets = false;
    FOR_EACH (line, finding->fix) {
        sets |= starts_with(*line, "export ") || starts_with(*line, "unset ");
        if (finding->is_tentative && **line != '#')
            *line = region_print(region, "#   %s", *line);
    }
    if (sets && software_has(diagnosis->machine, OLLAMA_UNIT))
        APPEND(region, finding->fix,
               "# The service has its own variables, in Environment= lines: sudo systemctl edit "
               "ollama");
    if (sets && software_has(diagnosis->machine, WRAPPER_SETS))
        APPEND(region, finding->fix, "# The script sets variables of its own, so do this in it.");
}

const struct finding *next_step(const struct diagnosis *diagnosis)
{
    /* A warning that does not explain the user's log is no answer to it. */
    enum severity least = diagnosis->log ? SEVERITY_ERROR : SEVERITY_WARNING;
    FOR_EACH (finding, diagnosis->findings)
        if (finding->fix.count && (finding->severity <= least || finding->explains.count))
            return finding;
    return NULL;
}

/* Most machines with an NVIDIA card and a Ryzen have a KFD node that no one means to use. */
static bool amd_is_incidental(const struct machine *machine)
{
    bool incidental = machine->gpus.count &&
                      (machine->nvidia_gpus.count || machine->cuda_problem) &&
                      machine->software.is_install && !machine->software.install_folder;
    FOR_EACH (gpu, machine->gpus)
        incidental &= is_consumer_apu(gpu);
    return incidental;
}

pumice_status diagnose(struct machine *machine, const char *const *paths,
                       struct diagnosis *diagnosis)
{
    diagnosis->machine = machine;
    if (diagnosis->log)
        TRY(read_log(diagnosis, diagnosis->log));
    survey_topology(machine);
    TRY(survey_software(machine, (struct software_request){.paths = paths}));
    survey_runtime(machine);
    survey_nvidia(machine);

    if (amd_is_incidental(machine)) {
        report(diagnosis, SEVERITY_NOTE, "apu-not-checked",
               "The processor has an AMD GPU too. No ROCm was found, so it was not checked.");
        check_builds(diagnosis);
    } else {
        check_access(diagnosis);
        check_builds(diagnosis);
        check_loading(diagnosis);
        check_selection(diagnosis);
        check_libraries(diagnosis);
        check_mixes(diagnosis);
        check_settings(diagnosis);
    }
    check_nvidia(diagnosis);
    if (diagnosis->log)
        check_log(diagnosis);
    rank(diagnosis);
    FOR_EACH (finding, diagnosis->findings)
        finish(diagnosis, finding);
    return region_status(&machine->region);
}
