/* What the checks share. */
#pragma once

#include "diagnose/doctor/doctor.h"

#define OLLAMAS_ROCM \
    "Its ROCm backend is a download of its own: unpack ollama-linux-amd64-rocm over the install."
#include "diagnose/machine/overrides.h"

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

/* Starts a finding. The three calls after it add to the latest one. */
PRINTF_LIKE(4)
void report(struct diagnosis *diagnosis, enum severity severity, const char *id, const char *format,
            ...);
PRINTF_LIKE(2) void evidence(struct diagnosis *diagnosis, const char *format, ...);
PRINTF_LIKE(2) void advice(struct diagnosis *diagnosis, const char *format, ...);
PRINTF_LIKE(2) void command(struct diagnosis *diagnosis, const char *format, ...);

/* Ends a cure. Advice and commands after it make an alternative. */
void next_cure(struct diagnosis *diagnosis);
void mark_tentative(struct diagnosis *diagnosis);

/* NAME=value, quoted as for a shell. */
const char *as_set(struct machine *machine, const char *variable);

/* GPUs that are alike share their findings. The name is "gfx1103 (node 1)" or "gfx90a (8 GPUs)". */
bool is_first_of_its_kind(const struct machine *machine, const struct amd_gpu *gpu);
const char *name_of_kind(struct machine *machine, const struct amd_gpu *gpu);

/* ---- remedy.c: one choice of GPUs and overrides for the whole machine, so that no finding's fix
 * undoes another's ---- */

/* Whether the program is better off without a GPU that it would see. */
bool is_better_hidden(const struct machine *machine, const struct amd_gpu *gpu);
chip_plan advised_chip;

/* Adds the lines that lead there from the present environment to the latest finding. */
void add_remedy(struct diagnosis *diagnosis);

/* ---- cures.c ---- */

/* Adds the cures for a chip that the libraries lack to the latest finding. */
void add_cures(struct diagnosis *diagnosis, const struct amd_gpu *gpu);

/* Advises it after `lead`, if AMD has a build for the chip. */
bool offer_amds_pytorch(struct diagnosis *diagnosis, const char *chip, const char *lead);

/* ---- symptoms.c ---- */

pumice_status read_log(struct diagnosis *diagnosis, const char *path);
bool log_points_to(const struct diagnosis *diagnosis, const char *id);

/* Weighs the findings so far by the log. */
void check_log(struct diagnosis *diagnosis);

/* ---- The checks ---- */

void survey_nvidia(struct machine *machine);

void check_access(struct diagnosis *diagnosis);
void check_selection(struct diagnosis *diagnosis);
void check_builds(struct diagnosis *diagnosis);
void check_loading(struct diagnosis *diagnosis);
void check_libraries(struct diagnosis *diagnosis);
void check_mixes(struct diagnosis *diagnosis);
void check_settings(struct diagnosis *diagnosis);
void check_nvidia(struct diagnosis *diagnosis);
