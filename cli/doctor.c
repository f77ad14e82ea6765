#include <string.h>

#include "base/util.h"
#include "cli/command.h"
#include "cli/report.h"
#include "diagnose/doctor/mixes.h"

static const char *const severities[] = {"error", "warning", "note"};

/* The findings that say what could not be checked. */
static strings unchecked(const struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    strings ids = {0};
    FOR_EACH (finding, diagnosis->findings)
        if (finding->leaves_unchecked)
            strings_add(&machine->region, &ids, finding->id);
    return ids;
}

/* ---- JSON ---- */

static json_t *json_count(int64_t value)
{
    return value < 0 ? json_null() : json_integer(value);
}

static json_t *json_answer(enum answer answer)
{
    return answer == UNKNOWN ? json_null() : json_boolean(answer == YES);
}

/* NVIDIA's GPUs are given in the same form. */
static json_t *json_gpu(const char *vendor, const struct amd_gpu *gpu, enum answer visible)
{
    return json_pack("{s:s,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o}", "vendor", vendor, "node",
                     json_count(gpu->node), "index", json_count(gpu->index), "product",
                     json_text_or_null(gpu->product), "target", json_text_or_null(gpu->chip),
                     "effective_target", json_text_or_null(gpu->effective_chip), "compute_units",
                     json_count(gpu->compute_units), "wave_size", json_count(gpu->wave_size),
                     "memory_bytes", json_count(gpu->memory_bytes), "integrated",
                     json_answer(gpu->integrated), "visible", json_answer(visible),
                     "hidden_because", json_text_or_null(gpu->absence));
}

static struct amd_gpu in_common_form(const struct nvidia_gpu *gpu)
{
    return (struct amd_gpu){.node = -1,
                            .index = gpu->index,
                            .product = gpu->product,
                            .chip = gpu->target,
                            .effective_chip = gpu->target,
                            .compute_units = gpu->compute_units,
                            .wave_size = 32,
                            .memory_bytes = gpu->memory_bytes,
                            .integrated = gpu->integrated};
}

static void print_json(const struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    json_t *gpus = json_array(), *libraries = json_array(), *findings = json_array();
    FOR_EACH (gpu, machine->gpus)
        json_array_append_new(gpus, json_gpu("amd", gpu, gpu->index >= 0 ? YES : NO));
    FOR_EACH (gpu, machine->nvidia_gpus) {
        struct amd_gpu common = in_common_form(gpu);
        json_array_append_new(gpus, json_gpu("nvidia", &common,
                                             gpu->index >= 0         ? YES
                                             : machine->cuda_problem ? NO
                                                                     : UNKNOWN));
    }
    FOR_EACH (library, machine->software.libraries)
        json_array_append_new(libraries, json_pack("{s:o,s:o}", "path", json_text(library->path),
                                                   "targets", json_strings(library->targets)));
    FOR_EACH (finding, diagnosis->findings)
        json_array_append_new(
            findings,
            json_pack("{s:s,s:s,s:o,s:o,s:o,s:o,s:o}", "id", finding->id, "severity",
                      severities[finding->severity], "message", json_text(finding->message),
                      "evidence", json_strings(finding->evidence), "fix",
                      json_text(strings_join(&machine->region, finding->fix, "\n")), "alternatives",
                      json_strings(finding->alternatives), "explains",
                      json_strings(finding->explains)));
    const struct finding *first = next_step(diagnosis);
    json_print(json_pack("{s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o}", "rocm_version",
                         json_text_or_null(rocm_version_text(machine)), "rocm_version_source",
                         json_text_or_null(machine->version.source), "environment",
                         json_strings(machine->environment), "gpus", gpus, "libraries", libraries,
                         "findings", findings, "next_step",
                         json_text_or_null(first ? first->id : NULL), "unchecked",
                         json_strings(unchecked(diagnosis))));
}

/* ---- Text ---- */

static void print_line(const char *start, const char *text)
{
    fputs(start, stdout);
    print_safely(stdout, text);
    putchar('\n');
}

static void print_gpu(struct region *region, const char *backend, const struct amd_gpu *gpu)
{
    strings facts = {0};
    const char *chip = gpu->chip ? gpu->chip : "unknown chip";
    if (gpu->effective_chip && !same_text(gpu->effective_chip, gpu->chip))
        chip = region_print(region, "%s posing as %s", chip, gpu->effective_chip);
    APPEND(region, facts, chip);
    if (gpu->product)
        APPEND(region, facts, gpu->product);
    if (gpu->compute_units >= 0)
        APPEND(region, facts, region_print(region, "%lld CUs", (long long)gpu->compute_units));
    APPEND(region, facts,
           gpu->memory_bytes < 0
               ? "memory unknown"
               : region_print(region, "%.1f GiB", (double)gpu->memory_bytes / GIB));
    if (gpu->integrated == YES)
        APPEND(region, facts, "integrated");
    if (gpu->node >= 0)
        APPEND(region, facts, region_print(region, "node %d", gpu->node));
    if (gpu->index == 0)
        APPEND(region, facts, "the default");
    if (gpu->absence)
        APPEND(region, facts, region_print(region, "not visible: %s", gpu->absence));
    printf("  %-8s", gpu->index < 0 ? "-" : region_print(region, "%s:%d", backend, gpu->index));
    print_line("", strings_join(region, facts, "; "));
}

static void print_machine(struct machine *machine)
{
    struct region *region = &machine->region;
    const struct software *software = &machine->software;
    puts(machine->gpus.count + machine->nvidia_gpus.count ? "GPUs" : "GPUs: none");
    for (int index = 0; index <= machine->gpus.count; index++)
        FOR_EACH (gpu, machine->gpus)
            if (gpu->index == (index < machine->gpus.count ? index : -1))
                print_gpu(region, "hip", gpu);
    FOR_EACH (gpu, machine->nvidia_gpus) {
        struct amd_gpu common = in_common_form(gpu);
        print_gpu(region, "cuda", &common);
    }
    if (machine->version.major)
        print_line("ROCm ", region_print(region, "%s, by %s", rocm_version_text(machine),
                                         machine->version.source));
    else if (machine->gpus.count)
        puts("ROCm: version unknown");
    const char *place = software->is_install && !software_shuns_rocm(machine)
                            ? software->install_folder
                            : software->place;
    if (place)
        print_line("Libraries with GPU code: ",
                   region_print(region, "%d, of %s", software->libraries.count, place));
    FOR_EACH (entry, machine->environment)
        if (!starts_with(*entry, "LD_LIBRARY_PATH="))
            print_line("Set: ", *entry);
}

static void print_lines(const char *heading, strings lines)
{
    if (lines.count)
        puts(heading);
    FOR_EACH (line, lines)
        print_line("    ", *line);
}

static void print_finding(struct region *region, const struct finding *finding, bool same_fix)
{
    printf("\n%s: %s\n", severities[finding->severity], finding->id);
    print_filled(stdout, 2, finding->message);
    FOR_EACH (message, finding->explains)
        print_filled(stdout, 4, region_print(region, "- it explains the log's \"%s\"", *message));
    FOR_EACH (line, finding->evidence)
        print_filled(stdout, 4, region_print(region, "- %s", *line));
    if (same_fix && finding->fix.count) {
        puts("  Fix: the same.");
        return;
    }
    print_lines("  Fix:", finding->fix);
    FOR_EACH (cure, finding->alternatives)
        print_lines(cure == finding->alternatives.items ? "  If you cannot:" : "  Failing that:",
                    strings_split(region, *cure, '\n'));
}

/* What was not checked is not called sound. */
static void print_conclusion(const struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    const struct finding *first = next_step(diagnosis);
    strings gaps = unchecked(diagnosis);
    putchar('\n');
    if (first && diagnosis->findings.count > 1)
        print_lines(region_print(&machine->region, "Next step, for %s:", first->id), first->fix);
    else if (first)
        puts("Next step: the fix above.");
    else if (diagnosis->log)
        puts("No cause of the log's messages was found.");
    else if (gaps.count)
        printf("Nothing wrong was found, but not everything could be checked: see %s.\n",
               strings_join(&machine->region, gaps, ", "));
    else if (software_is_guessed(machine))
        puts("Nothing wrong was found, but no GPU code was found to check.");
    else if (!machine->software.place && machine->gpus.count + machine->nvidia_gpus.count)
        puts("No errors and no warnings in the machine. No program was checked: name one to check "
             "it.");
    else
        puts("No errors and no warnings.");
}

static void print_text(const struct diagnosis *diagnosis)
{
    struct region *region = &diagnosis->machine->region;
    print_machine(diagnosis->machine);
    const char *last_fix = NULL;
    FOR_EACH (finding, diagnosis->findings) {
        const char *fix = strings_join(region, finding->fix, "\n");
        print_finding(region, finding, same_text(fix, last_fix));
        last_fix = fix;
    }
    print_conclusion(diagnosis);
}

static void print_mixes(void)
{
    for (const struct mix *mix = mixes; mix < mixes + mix_count; mix++)
        printf("%s (%s)\n  when:    %s\n  symptom: %s\n  source:  %s\n", mix->id,
               severities[mix->severity], mix->condition, mix->symptom, mix->source);
}

static pumice_status examine(struct machine *machine, char **paths, struct diagnosis *diagnosis,
                             bool json, const char *save)
{
    TRY(diagnose(machine, *paths ? (const char *const *)paths : NULL, diagnosis));
    (json ? print_json : print_text)(diagnosis);
    fflush(stdout);
    if (save) {
        TRY(save_machine(machine, save));
        fprintf(stderr,
                "Saved in %s, for `pumice doctor --root`. It holds file paths, and the variables "
                "that bear on GPUs.\n",
                save);
    }
    int errors = 0;
    FOR_EACH (finding, diagnosis->findings)
        errors += finding->severity == SEVERITY_ERROR;
    return errors ? FAILURE(PUMICE_UNSUPPORTED, "found %d error%s", errors, errors == 1 ? "" : "s")
                  : region_status(&machine->region);
}

static pumice_status run(int argc, char **argv)
{
    const char *root = NULL, *save = NULL, *streams = NULL, *log = NULL;
    bool json = false, list = false;
    const struct flag flags[] = {
        {"error", 0, "FILE", "put first what explains this log; - is standard input", .text = &log},
        {"root", 0, "DIR", "read a saved machine, or any folder that stands for /", .text = &root},
        {"save", 0, "DIR", "save this machine in a new folder, for a bug report", .text = &save},
        {"streams", 0, "N", "how many streams the program opens, for the budget of signals",
         .text = &streams},
        {"mixes", 0, NULL, "list the known-bad mixes of chip, kernel, firmware and software",
         .present = &list},
        {"json", 0, NULL, "print JSON", .present = &json},
        {0},
    };
    char **paths = parse_paths(&doctor_command, flags, argc, argv);
    if (list) {
        print_mixes();
        return PUMICE_OK;
    }
    struct diagnosis diagnosis = {
        .streams = (int)integer_value("--streams", streams, 1, 1 << 20, 0), .log = log};
    struct machine machine;
    pumice_status status = machine_open(&machine, root);
    if (status == PUMICE_OK)
        status = examine(&machine, paths, &diagnosis, json, save);
    machine_close(&machine);
    return status;
}

const struct command doctor_command = {
    "doctor",
    "predict why a ROCm program will fail or crawl, and give the fix",
    "[--error FILE] [--root DIR] [--save DIR] [--json] [PATH...]",
    "Shows each GPU as the runtime will number it, then what is wrong, worst first, and the next\n"
    "step. It checks what each PATH would load: a program, a folder or a Python environment. With\n"
    "none it checks the ROCm install. It needs no working ROCm and no root, and runs none of what\n"
    "it reads. The exit status is 1 if it finds an error.",
    run,
};
