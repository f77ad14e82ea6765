/* What the backward pass does with values, in the plainest terms. */
#include <math.h>

#include "base/number.h"
#include "ops/train/train.h"

static float gradient_at(const train_args *args, const struct source *source, int64_t column)
{
    return clamp_gradient(value_at(source->gradient, args->source_type, column),
                          args->max_gradient);
}

static void add_entries(const train_args *args, uint32_t begin, uint32_t end, bool fresh,
                        float *sum)
{
    int32_t columns = args->batch.features[args->sorted_sources[begin].feature].table.columns;
    for (int32_t column = 0; column < columns; column++) {
        if (fresh)
            sum[column] = 0;
        for (const struct source *source = args->sorted_sources + begin;
             source < args->sorted_sources + end; source++)
            sum[column] += source->scale * gradient_at(args, source, column);
    }
}

static float mean_square(const float *gradient, int64_t columns)
{
    float squares = 0;
    for (int64_t column = 0; column < columns; column++)
        squares += gradient[column] * gradient[column];
    return squares / (float)columns;
}

/* Brings an element's state up to date, and gives what the learning rate multiplies. A row's
 * columns come in order. */
static float direction_of(const train_args *args, const struct run *run, int64_t column,
                          const float *gradient)
{
    const struct feature *feature = &args->batch.features[run->head.feature];
    const struct corrections corrections = args->batch.facts[run->head.feature].corrections;
    const struct update_rule *rule = &args->rule;
    const pumice_optimizer optimizer = args->optimizer;
    const int64_t row = row_of_item(args, feature, run->begin), columns = feature->table.columns;
    float g = gradient[column], *m, *v;
    switch (optimizer) {
    case PUMICE_SGD: return g;
    case PUMICE_ADAGRAD:
        m = slot_row(feature, optimizer, 0, row) + column;
        *m += g * g;
        return g / (sqrtf(*m) + rule->epsilon);
    case PUMICE_ROWWISE_ADAGRAD:
        m = slot_row(feature, optimizer, 0, row);
        if (column == 0)
            *m += mean_square(gradient, columns);
        return g / (sqrtf(*m) + rule->epsilon);
    case PUMICE_ADAM:
    case PUMICE_PARTIAL_ROWWISE_ADAM:
        m = slot_row(feature, optimizer, 0, row) + column;
        v = slot_row(feature, optimizer, 1, row) + (optimizer == PUMICE_ADAM ? column : 0);
        *m = rule->beta1 * *m + rule->gain1 * g;
        if (optimizer == PUMICE_ADAM)
            *v = rule->beta2 * *v + rule->gain2 * g * g;
        else if (column == 0)
            *v = rule->beta2 * *v + rule->gain2 * mean_square(gradient, columns);
        return *m * corrections.first / (sqrtf(*v * corrections.second) + rule->epsilon);
    case PUMICE_NO_OPTIMIZER: break;
    }
    __builtin_unreachable();
}

static void update_row(const train_args *args, const struct run *run, float *gradient)
{
    const struct feature *feature = &args->batch.features[run->head.feature];
    const struct update_rule rule = rule_of(args);
    for (int64_t column = 0; column < feature->table.columns; column++) {
        gradient[column] *= rule.scale;
        if (rule.l2_decay != 0)
            gradient[column] += rule.l2_decay * value_at(run->row, feature->type, column);
    }
    for (int64_t column = 0; column < feature->table.columns; column++) {
        float value = value_at(run->row, feature->type, column);
        if (rule.decoupled_decay != 0)
            value -= rule.rate * rule.decoupled_decay * value;
        value -= rule.rate * direction_of(args, run, column, gradient);
        if (rounds_at_random(feature))
            value = round_at_random(
                value, feature->type,
                mix_bits(salt_of_run(args->batch.facts[run->head.feature].seed, run->begin) +
                         (uint32_t)column));
        element_set(run->row, feature->type, column, value);
    }
}

static float dot(const train_args *args, const struct source *source, const char *row)
{
    const struct feature *feature = &args->batch.features[source->feature];
    float sum = 0;
    for (int32_t column = 0; column < feature->table.columns; column++)
        sum += value_at(row, feature->type, column) * gradient_at(args, source, column);
    return sum;
}

const struct train_loops train_loops_reference = {add_entries, update_row, dot};
