/* What `pumice run` shares with `pumice tune env`, whose baseline is what `run` would set. */
#pragma once

#include "cli/command.h"
#include "diagnose/settings/rules.h"

struct plan_options {
    const char *preset, *profile, *root, *gemm;
    struct words paths;
};

/* clang-format off */
#define PLAN_FLAGS(options)                                                                        \
    {"preset", 0, "NAME", "default, throughput, or none for no rules", .text = &(options).preset}, \
    {"profile", 0, "FILE", "also set the variables in it (default: $PUMICE_PROFILE)",              \
     .text = &(options).profile},                                                                  \
    {"for", 0, "PATH", "the program or folder whose libraries count, if COMMAND is a script",      \
     .repeated = &(options).paths},                                                                \
    {"gemm", 0, "WHEN", "put Pumice's GEMM in rocBLAS's and cuBLAS's place: auto, always or never",\
     .text = &(options).gemm},                                                                     \
    {"root", 0, "DIR", "decide for the machine saved in DIR", .text = &(options).root}
/* clang-format on */

/* Opens the machine, which must be closed even after a failure. */
pumice_status plan_for_command(const struct plan_options *options, char **command,
                               struct machine *machine, struct plan *plan);
void explain_plan(struct machine *machine, const struct plan *plan);
pumice_status apply_plan(const struct plan *plan);
