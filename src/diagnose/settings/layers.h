/* Preloading libpumice_rocblas and libpumice_cublas, as part of a plan. */
#pragma once

#include "diagnose/settings/rules.h"

enum layer_use { LAYERS_AUTO, LAYERS_ALWAYS, LAYERS_NEVER };
extern const char *const layer_use_names[]; /* NULL ends them */

/* Whether Pumice can multiply in this library's place on that chip. */
bool layer_replaces(const struct library *library, const char *chip);

/* Adds to a plan from make_plan, whose overrides come first. The layers are in `folder`. */
void plan_layers(struct machine *machine, enum layer_use use, const char *folder,
                 struct plan *plan);
