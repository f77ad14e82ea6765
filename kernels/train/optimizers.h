/* The optimizers' arithmetic, for every processor. pumice/embed.h has the formulas.
 *
 * These are pure functions of values in registers, so a kernel may load and store when it likes.
 * It updates a row in three steps:
 *
 *     full_gradient   for each vector of the row's summed gradient
 *     step_row        once; if is_rowwise, with the mean square of all those vectors
 *     step_columns    for each vector
 *
 * The file that includes this one supplies the vector type `floats`, and square_roots() for it. */
#pragma once

#include "kernels/train/args.h"

/* Whether an optimizer keeps a value for each row, and so needs the row's squared gradient. */
BAG_INLINE bool is_rowwise(pumice_optimizer optimizer)
{
    return slots_with(optimizer, PER_ROW) > 0;
}

/* Its slots for each element are the first ones, and the row's is the next. */
BAG_INLINE int element_slots(pumice_optimizer optimizer)
{
    return slots_with(optimizer, PER_ELEMENT);
}

/* The gradient as an optimizer sees it. `weights` counts only if the rule has L2 decay. */
BAG_INLINE floats full_gradient(const struct update_rule *rule, floats sum, floats weights)
{
    floats gradient = sum * rule->scale;
    if (rule->l2_decay != 0)
        gradient += weights * rule->l2_decay;
    return gradient;
}

/* `rate / (sqrt(square) + epsilon)`. NVIDIA's exactly rounded root and quotient would be a tenth of
 * a row's instructions, and these are within a few units in the last place. */
BAG_INLINE float over_root(float rate, float square, float epsilon)
{
#if defined(__NVPTX__)
    float divisor = __nvvm_sqrt_approx_f(square) + epsilon, quotient;
    __asm__("div.full.f32 %0, %1, %2;" : "=f"(quotient) : "f"(rate), "f"(divisor));
    return quotient;
#else
    return rate / (__builtin_sqrtf(square) + epsilon);
#endif
}

/* What a row's columns have in common. Each moves by `rate` times a direction of its own. */
struct row_step {
    float rate;
    float state;      /* the row's new one, if is_rowwise */
    float correction; /* of Adam's second moment */
};

/* `state` and `mean_square` count only if is_rowwise. */
BAG_INLINE struct row_step step_row(pumice_optimizer optimizer, const struct update_rule *rule,
                                    struct corrections corrections, float state, float mean_square)
{
    switch (optimizer) {
    case PUMICE_NO_OPTIMIZER:
    case PUMICE_SGD:
    case PUMICE_ADAGRAD:      return (struct row_step){rule->rate};
    case PUMICE_ROWWISE_ADAGRAD:
        state += mean_square;
        return (struct row_step){over_root(rule->rate, state, rule->epsilon), state};
    case PUMICE_ADAM:
        return (struct row_step){rule->rate * corrections.first, .correction = corrections.second};
    case PUMICE_PARTIAL_ROWWISE_ADAM:
        state = rule->beta2 * state + rule->gain2 * mean_square;
        return (struct row_step){
            over_root(rule->rate * corrections.first, state * corrections.second, rule->epsilon),
            state};
    }
    __builtin_unreachable();
}

/* A vector of a row, and of each of its element_slots. */
struct columns {
    floats weights;
    floats state[MOST_ELEMENT_SLOTS];
};

/* Brings the columns' state up to date, and gives their direction. */
BAG_INLINE floats direction_of(pumice_optimizer optimizer, const struct update_rule *rule,
                               struct row_step row, floats gradient, floats *state)
{
    switch (optimizer) {
    case PUMICE_NO_OPTIMIZER:
    case PUMICE_SGD:
    case PUMICE_ROWWISE_ADAGRAD: return gradient;
    case PUMICE_ADAGRAD:
        state[0] += gradient * gradient;
        return gradient / (square_roots(state[0]) + rule->epsilon);
    case PUMICE_ADAM:
        state[0] = state[0] * rule->beta1 + gradient * rule->gain1;
        state[1] = state[1] * rule->beta2 + gradient * gradient * rule->gain2;
        return state[0] / (square_roots(state[1] * row.correction) + rule->epsilon);
    case PUMICE_PARTIAL_ROWWISE_ADAM:
        state[0] = state[0] * rule->beta1 + gradient * rule->gain1;
        return state[0];
    }
    __builtin_unreachable();
}

/* Gives the new weights, unrounded, and the new state. */
BAG_INLINE struct columns step_columns(pumice_optimizer optimizer, const struct update_rule *rule,
                                       struct row_step row, struct columns columns, floats gradient)
{
    floats direction = direction_of(optimizer, rule, row, gradient, columns.state);
    if (rule->decoupled_decay != 0)
        columns.weights -= columns.weights * (rule->rate * rule->decoupled_decay);
    columns.weights -= direction * row.rate;
    return columns;
}
