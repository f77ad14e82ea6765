#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/folders.h"
#include "cli/report.h"
#include "cli/run.h"
#include "cli/terminal.h"
#include "diagnose/machine/overrides.h"
#include "diagnose/settings/layers.h"

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 }; /* as from a shell */

pumice_status plan_for_command(const struct plan_options *options, char **command,
                               struct machine *machine, struct plan *plan)
{
    struct plan_request request = {
        .preset = (enum preset)choice_value("--preset", options->preset, preset_names),
        .profile = options->profile ? options->profile : setting_text("PUMICE_PROFILE"),
        .paths = options->paths.count ? options->paths.items : NULL,
        .command = (const char *const *)command,
    };
    enum layer_use use = (enum layer_use)choice_value("--gemm", options->gemm, layer_use_names);
    TRY(machine_open(machine, options->root));
    TRY(make_plan(machine, request, plan));
    char folder[PATH_MAX];
    TRY(library_folder(folder));
    plan_layers(machine, use, folder, plan);
    return region_status(&machine->region);
}

/* Each line is one write, so that those of many processes do not mix. */
void explain_plan(struct machine *machine, const struct plan *plan)
{
    static const char *const verbs[] = {
        [DECISION_SET] = "set", [DECISION_KEPT] = "kept", [DECISION_LEFT_OUT] = "did not set"};
    struct region *region = &machine->region;
    FOR_EACH (decision, plan->decisions) {
        bool shown = decision->kind != DECISION_LEFT_OUT && !decision->is_private;
        fprintf(stderr, "pumice: %s %s%s%s: %s\n", verbs[decision->kind], decision->variable,
                shown ? "=" : "", shown ? shell_word(region, decision->value) : "",
                decision->reason);
    }
}

pumice_status apply_plan(const struct plan *plan)
{
    FOR_EACH (decision, plan->decisions)
        if (decision->kind == DECISION_SET && setenv(decision->variable, decision->value, 1) != 0)
            return OUT_OF_HOST_MEMORY();
    return PUMICE_OK;
}

/* A thousand ranks need not say the same. MPI's own number comes first, since under mpirun in a
 * Slurm job every rank of a node has the same SLURM_PROCID. */
static bool is_first_rank(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK",      "PMI_RANK",
                                        "PALS_RANKID",          "FLUX_TASK_RANK", "SLURM_PROCID"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (setting_text(names[i]))
            return strcmp(setting_text(names[i]), "0") == 0;
    return true;
}

/* Without the program, doctor would judge the ROCm install. */
static const char *doctor_command_line(struct machine *machine)
{
    const struct software *software = &machine->software;
    if (!software->place || software_is_guessed(machine) || !path_exists(software->place))
        return "pumice doctor";
    return region_print(&machine->region, "pumice doctor %s",
                        shell_word(&machine->region, machine_path(machine, software->place)));
}

/* Says so if the GPU is left with a fault that no setting mends. */
static bool explain_gap(struct machine *machine, const struct plan *plan, const struct amd_gpu *gpu)
{
    const struct software *software = &machine->software;
    if (!gpu->chip || !gpu->effective_chip || gpu->verdict >= OVERRIDE_UNSAFE)
        return false;
    if (libraries_lacking(machine, gpu, gpu->effective_chip)) {
        fprintf(stderr, "pumice: some libraries%s have no kernels for %s: see `%s`\n",
                plan->is_guess && software->is_install ? " of the ROCm install" : "",
                gpu->effective_chip, doctor_command_line(machine));
        return true;
    }
    if (!software_shuns_rocm(machine) || !software->install_folder || gpu->override ||
        !has_safe_relative(gpu->chip))
        return false;
    fprintf(stderr,
            "pumice: no override was considered, since %s is not built for ROCm: see `%s`. If the "
            "program opens ROCm by itself, add --for with what it opens\n",
            software->frameworks.count ? software->frameworks.items[0].name : software->place,
            doctor_command_line(machine));
    return true;
}

static void explain(struct machine *machine, const struct plan *plan, bool asked)
{
    explain_plan(machine, plan);
    bool in_use = false;
    FOR_EACH (gpu, machine->gpus) {
        in_use |= gpu->selected;
        if (gpu->selected && explain_gap(machine, plan, gpu))
            return;
    }
    if (asked && !plan->decisions.count)
        fprintf(stderr, "pumice: nothing to set%s\n", in_use ? "" : ": no AMD GPU is visible here");
}

static void print_rules(void)
{
    for (const struct rule *rule = rules; rule < rules + rule_count; rule++)
        printf("%s (%s): %s=%s\n  when:   %s\n  why:    %s%s\n  source: %s\n", rule->id,
               preset_names[rule->preset], rule->variable, rule->value, rule->condition,
               rule->apply ? "the chip " : "", rule->reason, rule->source);
}

static pumice_status print_plan(struct region *region, const struct plan *plan, bool for_shell)
{
    FILE *out = exact_output();
    FOR_EACH (decision, plan->decisions)
        if (decision->kind == DECISION_SET)
            fprintf(out, "%s%s=%s\n", for_shell ? "export " : "", decision->variable,
                    for_shell ? shell_word(region, decision->value) : decision->value);
    return fflush(out) == 0 ? PUMICE_OK : FAILURE(PUMICE_FILE_ERROR, "cannot write the output: %m");
}

static pumice_status run(int argc, char **argv)
{
    struct plan_options options = {0};
    bool dry = false, shell = false, quiet = false, list = false;
    const struct flag flags[] = {
        PLAN_FLAGS(options),
        {"dry-run", 0, NULL, "print NAME=value for what would be set, and run nothing",
         .present = &dry},
        {"shell", 0, NULL, "the same as export lines, for eval", .present = &shell},
        {"quiet", 'q', NULL, "give no reasons", .present = &quiet},
        {"rules", 0, NULL, "list the rules", .present = &list},
        {0},
    };
    char **command = parse_command_line(&run_program_command, flags, argc, argv);
    if (list) {
        print_rules();
        return PUMICE_OK;
    }
    if (!*command && !dry && !shell)
        usage_error("name the command to run");

    struct machine machine;
    struct plan plan;
    pumice_status status = plan_for_command(&options, command, &machine, &plan);
    if (status == PUMICE_OK) {
        if (!quiet && is_first_rank())
            explain(&machine, &plan, dry || shell || options.preset);
        status = dry || shell ? print_plan(&machine.region, &plan, shell) : apply_plan(&plan);
    }
    machine_close(&machine);
    if (status != PUMICE_OK || dry || shell)
        return status;
    execvp(command[0], command);
    int exit_status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    fprintf(stderr, "pumice run: cannot run %s: %m\n", command[0]);
    exit(exit_status);
}

const struct command run_program_command = {
    "run",
    "run a ROCm program with the settings that this machine needs",
    "[--preset NAME] [--profile FILE] [--dry-run] [OPTIONS] -- COMMAND...",
    "Sets the variables that this GPU and ROCm version need, says why, and becomes COMMAND. A\n"
    "variable that you have set is never changed, though LD_PRELOAD may be added to. In a "
    "parallel\n"
    "job, put it after mpirun or srun, so that it sees each rank's own GPUs.",
    run,
};
