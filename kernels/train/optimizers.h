/* The optimizers on a GPU, a function for each. cpu.c has the CPU's.
 *
 * A row moves by `rate` times a direction. An optimizer's function takes VALUES columns of the
 * row's gradient, brings its state up to date, and gives the direction for those columns. It may
 * change the rate for the rest of the row. The whole wave calls it, so it may use shuffles. */
#pragma once

#include <pumice/kernel.h>

#include "kernels/train/args.h"

/* A lane's part in the update of one row. */
struct update {
    const train_args *args;
    const struct run *run;
    const struct feature *feature;
    float rate;      /* starts as the learning rate */
    float squares;   /* of the gradient, over all the lane's columns; only if is_rowwise */
    uint32_t column; /* the first of this call's */
    bool starts_row; /* this is the row's first call */
    bool in_row;     /* otherwise the lane has no columns, and must leave memory alone */
};

/* Whether an optimizer keeps a value for each row, and so needs the row's squared gradient. */
PUMICE_INLINE bool is_rowwise(pumice_optimizer optimizer)
{
    bool found = false;
    for (int slot = 0; slot < slot_count(optimizer); slot++)
        found |= slot_of(optimizer, slot).extent == PER_ROW;
    return found;
}

/* Sums over the lanes that share a row. The whole wave must call it. */
PUMICE_INLINE float group_sum(const train_args *args, float value)
{
    for (int step = 1 << args->group_bits >> 1; step > 0; step /= 2)
        value += pumice_shuffle_float(value, pumice_lane() ^ step);
    return value;
}

PUMICE_INLINE float *state_of(const struct update *update, pumice_optimizer optimizer, int slot)
{
    return slot_row(update->feature, optimizer, slot,
                    row_of_item(update->args, update->feature, update->run->begin));
}

PUMICE_INLINE pumice_f32x8 update_adagrad(const struct update *update, pumice_f32x8 gradient)
{
    if (!update->in_row)
        return gradient;
    float *state = state_of(update, PUMICE_ADAGRAD, 0) + update->column;
    pumice_f32x8 squares = pumice_load(state, PUMICE_F32, VALUES) + gradient * gradient;
    pumice_store(state, PUMICE_F32, VALUES, squares);
    return gradient / (__builtin_elementwise_sqrt(squares) + update->args->epsilon);
}

/* The group's first lane reads and writes the row's state. */
PUMICE_INLINE pumice_f32x8 update_rowwise_adagrad(struct update *update, pumice_f32x8 gradient)
{
    if (!update->starts_row)
        return gradient;
    const train_args *args = update->args;
    float *state =
        update->in_row && update->column == 0 ? state_of(update, PUMICE_ROWWISE_ADAGRAD, 0) : NULL;
    float mean_square = update->squares / (float)update->feature->table.columns;
    float sum = group_sum(args, mean_square + (state ? *state : 0));
    if (state)
        *state = sum;
    update->rate = learning_rate(args) / (__builtin_elementwise_sqrt(sum) + args->epsilon);
    return gradient;
}

PUMICE_INLINE pumice_f32x8 direction_of(pumice_optimizer optimizer, struct update *update,
                                        pumice_f32x8 gradient)
{
    switch (optimizer) {
    case PUMICE_ADAM:
    case PUMICE_PARTIAL_ROWWISE_ADAM:
    case PUMICE_NO_OPTIMIZER:
    case PUMICE_SGD:                  return gradient;
    case PUMICE_ADAGRAD:              return update_adagrad(update, gradient);
    case PUMICE_ROWWISE_ADAGRAD:      return update_rowwise_adagrad(update, gradient);
    }
    __builtin_unreachable();
}
