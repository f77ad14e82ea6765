/* Which libraries serve a GPU, and which overrides would help it. */
#pragma once

#include "diagnose/machine/machine.h"

/* Sets a GPU's `override`, `verdict` and `effective_chip` from the environment. */
void apply_override(struct machine *machine, struct amd_gpu *gpu);

/* "10.3.0" for gfx1030. */
const char *override_value(struct region *region, const char *chip);

/* Whether the library holds code for any AMD chip, or should. */
bool library_is_amd(const struct library *library);
bool library_is_nvidia(const struct library *library);

/* Libraries made for a few chips only, which their users do without on the rest. */
bool library_is_optional(const struct library *library);

/* Whether these targets serve `gpu` when the runtime takes it for `chip`. */
bool targets_serve(const struct machine *machine, strings ids, const struct amd_gpu *gpu,
                   const char *chip);

/* How many of the libraries that a program cannot do without lack code for it. */
int libraries_lacking(const struct machine *machine, const struct amd_gpu *gpu, const char *chip);

/* Of an install's many libraries, rocBLAS is the one that a program can be assumed to use. */
bool rocblas_serves(const struct machine *machine, const struct amd_gpu *gpu);

/* Whether posing as `chip` gains the GPU a library, and loses it none. */
bool override_helps(const struct machine *machine, const struct amd_gpu *gpu, const char *chip);

/* Whether there is any chip that it is safe for this one to pose as. */
bool has_safe_relative(const char *chip);

/* The nearest chip that it is safe, or risky, to pose as, if that helps; else NULL. */
const char *safe_stand_in(const struct machine *machine, const struct amd_gpu *gpu);
const char *risky_stand_in(const struct machine *machine, const struct amd_gpu *gpu);

/* Gives the chip that each GPU is to be taken for, or NULL if it is not to be used. */
typedef const char *chip_plan(const struct machine *machine, const struct amd_gpu *gpu);

/* The variable that makes `gpu` what the plan says, and no other GPU in use anything else. NULL if
 * there is none, because this ROCm has only the variable that applies to every GPU. */
const char *override_variable(struct machine *machine, const struct amd_gpu *gpu, chip_plan *plan);
