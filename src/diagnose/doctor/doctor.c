#include <string.h>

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
}

static void add_line(struct diagnosis *diagnosis, bool is_fix, const char *line)
{
    if (!diagnosis->findings.count)
        return;
    struct finding *latest = &diagnosis->findings.items[diagnosis->findings.count - 1];
    APPEND(&diagnosis->machine->region, *(is_fix ? &latest->fix : &latest->evidence), line);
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

/* Within a severity the checks' order stands, which is the order in which a program meets them. */
static void put_worst_first(struct diagnosis *diagnosis)
{
    struct diagnosis found = *diagnosis;
    diagnosis->findings.count = 0;
    for (enum severity severity = SEVERITY_ERROR; severity <= SEVERITY_NOTE; severity++)
        FOR_EACH (finding, found.findings)
            if (finding->severity == severity)
                APPEND(&diagnosis->machine->region, diagnosis->findings, *finding);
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
    survey_topology(machine);
    TRY(survey_software(machine, (struct software_request){.paths = paths}));
    survey_runtime(machine);
    survey_nvidia(machine);

    if (amd_is_incidental(machine)) {
        report(diagnosis, SEVERITY_NOTE, "apu-not-checked",
               "The processor has an AMD GPU too. No ROCm was found, so it was not checked.");
    } else {
        check_access(diagnosis);
        check_selection(diagnosis);
        check_libraries(diagnosis);
        check_settings(diagnosis);
    }
    check_nvidia(diagnosis);
    put_worst_first(diagnosis);
    return region_status(&machine->region);
}
