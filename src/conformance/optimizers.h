/* The optimizers in float64, written from pumice/embed.h and not from the kernels. */
#pragma once

#include "pumice/train.h"

/* One element of a row, with the state that bears on it, in the order of the optimizer's slots. */
struct element {
    double weight;
    double state[2];
};

/* `gradient` and the row's `mean_square` are scaled, and have L2 decay in them. `steps` is the
 * table's count, with this one. */
struct element follow_optimizer(const pumice_backward_params *params, struct element old,
                                double gradient, double mean_square, double steps);
