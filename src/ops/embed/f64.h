/* Calls on f64 tables. They read every table in place, and take a few launches for each feature.
 * kernels/embed/f64.h has the method. */
#pragma once

#include "kernels/embed/f64.h"
#include "ops/embed/lookup.h"
#include "ops/launcher.h"

/* These need the queue's lock. f64_backward takes the members of `args` that are the gradients'. */
pumice_status f64_forward(const struct launcher *launcher, const struct lookup *lookup);
pumice_status f64_backward(const struct launcher *launcher, const struct lookup *lookup,
                           f64_args args, struct workspace workspace);

pumice_status f64_plan(bool backward, pumice_plan *plan);
