/* Asks each row of the table of known-bad mixes about each GPU in use. */
#include "diagnose/doctor/mixes.h"

#include <string.h>

#include "base/util.h"
#include "diagnose/doctor/checks.h"

static void add_size(struct region *region, strings *facts, const char *name, int64_t bytes)
{
    if (bytes >= 0)
        APPEND(region, *facts, region_print(region, "%s %.1f GiB", name, (double)bytes / GIB));
}

static void describe(struct diagnosis *diagnosis, const struct situation *at)
{
    struct machine *machine = at->machine;
    struct region *region = &machine->region;
    strings facts = {0};
    if (at->gpu->chip)
        APPEND(region, facts, region_print(region, "%s (node %d)", at->gpu->chip, at->gpu->node));
    if (machine->version.major)
        APPEND(region, facts, region_print(region, "ROCm %s", rocm_version_text(machine)));
    if (at->system->kernel)
        APPEND(region, facts, region_print(region, "Linux %s", at->system->kernel));
    if (at->facts->mes_firmware >= 0)
        APPEND(region, facts,
               region_print(region, "MES firmware 0x%x", (unsigned)at->facts->mes_firmware));
    if (at->gpu->integrated == YES) {
        add_size(region, &facts, "RAM", at->system->memory_bytes);
        add_size(region, &facts, "VRAM", at->facts->vram_bytes);
        add_size(region, &facts, "GTT", at->facts->gtt_bytes);
    }
    if (facts.count)
        evidence(diagnosis, "here: %s", strings_join(region, facts, ", "));
}

static void add_cure(struct diagnosis *diagnosis, const struct mix *mix, const struct situation *at)
{
    struct region *region = &at->machine->region;
    strings lines = strings_split(region, mix->cure, '\n');
    FOR_EACH (item, lines) {
        const char *line = *item, *gap = strstr(line, "{}");
        bool is_command = starts_with(line, "$ ");
        if (gap)
            line =
                region_print(region, "%.*s%s%s", (int)(gap - line), line, mix->value(at), gap + 2);
        if (is_command)
            command(diagnosis, "%s", line + strlen("$ "));
        else
            advice(diagnosis, "%s", line);
    }
}

static void report_mix(struct diagnosis *diagnosis, const struct mix *mix,
                       const struct situation *at, enum answer answer)
{
    report(diagnosis, answer == YES ? mix->severity : SEVERITY_NOTE, mix->id, "%s%s: %s",
           answer == YES ? "" : "This may apply. ", mix->condition, mix->symptom);
    if (answer != YES || mix->severity == SEVERITY_NOTE)
        mark_tentative(diagnosis);
    describe(diagnosis, at);
    evidence(diagnosis, "source: %s", mix->source);
    add_cure(diagnosis, mix, at);
}

/* A row is reported once, for the first GPU that it is surest of. */
static void check_mix(struct diagnosis *diagnosis, const struct mix *mix, struct situation at)
{
    struct machine *machine = at.machine;
    struct situation found = at;
    enum answer best = machine->gpus.count ? NO : mix->holds(&at);
    for (int i = 0; i < at.system->gpus.count && best != YES; i++) {
        at.gpu = &machine->gpus.items[i];
        at.facts = &at.system->gpus.items[i];
        enum answer answer =
            at.gpu->selected && !is_better_hidden(machine, at.gpu) ? mix->holds(&at) : NO;
        if (answer == YES || (answer == UNKNOWN && best == NO)) {
            best = answer;
            found = at;
        }
    }
    if (best != NO)
        report_mix(diagnosis, mix, &found, best);
}

void check_mixes(struct diagnosis *diagnosis)
{
    static const struct amd_gpu no_gpu = {.memory_bytes = -1};
    static const struct gpu_facts no_facts = {-1, -1, -1};
    struct machine *machine = diagnosis->machine;
    struct system system;
    if (!machine->gpus.count && !machine_has(machine, "/dev/dxg"))
        return;
    survey_system(machine, &system);
    struct situation at = {machine, &system, &no_gpu, &no_facts};
    FOR_EACH (gpu, machine->gpus)
        at.gpus_in_use += gpu->selected && !is_better_hidden(machine, gpu);
    for (int i = 0; i < mix_count && !software_shuns_rocm(machine); i++) {
        at.in_log = log_points_to(diagnosis, mixes[i].id);
        if (machine->gpus.count || starts_with(mixes[i].id, "wsl-"))
            check_mix(diagnosis, &mixes[i], at);
    }
}
