#include "conformance/optimizers.h"

#include <math.h>

static double adam(const pumice_backward_params *params, double *state, double gradient,
                   double square, double steps)
{
    state[0] = params->beta1 * state[0] + (1 - params->beta1) * gradient;
    state[1] = params->beta2 * state[1] + (1 - params->beta2) * square;
    return state[0] / (1 - pow(params->beta1, steps)) /
           (sqrt(state[1] / (1 - pow(params->beta2, steps))) + params->epsilon);
}

static double adagrad(const pumice_backward_params *params, double *state, double gradient,
                      double square)
{
    state[0] += square;
    return gradient / (sqrt(state[0]) + params->epsilon);
}

static double direction_of(const pumice_backward_params *params, double *state, double gradient,
                           double mean_square, double steps)
{
    switch (params->optimizer) {
    case PUMICE_NO_OPTIMIZER:         return 0;
    case PUMICE_SGD:                  return gradient;
    case PUMICE_ADAGRAD:              return adagrad(params, state, gradient, gradient * gradient);
    case PUMICE_ROWWISE_ADAGRAD:      return adagrad(params, state, gradient, mean_square);
    case PUMICE_ADAM:                 return adam(params, state, gradient, gradient * gradient, steps);
    case PUMICE_PARTIAL_ROWWISE_ADAM: return adam(params, state, gradient, mean_square, steps);
    }
    __builtin_unreachable();
}

struct element follow_optimizer(const pumice_backward_params *params, struct element old,
                                double gradient, double mean_square, double steps)
{
    double direction = direction_of(params, old.state, gradient, mean_square, steps);
    if (params->decay_mode == PUMICE_DECAY_DECOUPLED)
        direction += params->weight_decay * old.weight;
    old.weight -= params->learning_rate * direction;
    return old;
}
