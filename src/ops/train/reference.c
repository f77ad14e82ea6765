/* What the backward pass does with values, in the plainest terms. */
#include <math.h>

#include "base/number.h"
#include "ops/train/train.h"

static void add_entries(const train_args *args, uint32_t begin, uint32_t end, bool fresh,
                        float *sum)
{
    int32_t columns = args->batch.features[args->sorted_sources[begin].feature].table.columns;
    for (int32_t column = 0; column < columns; column++) {
        if (fresh)
            sum[column] = 0;
        for (const struct source *source = args->sorted_sources + begin;
             source < args->sorted_sources + end; source++)
            sum[column] += source->scale * value_at(source->gradient, args->source_type, column);
    }
}

static float mean_square(const float *gradient, int64_t columns)
{
    float squares = 0;
    for (int64_t column = 0; column < columns; column++)
        squares += gradient[column] * gradient[column];
    return squares / (float)columns;
}

/* Brings an element's state up to date, and gives what is subtracted from it. A row's columns come
 * in order. */
static float step_of(const train_args *args, const struct feature *feature, int64_t row,
                     int64_t column, const float *gradient)
{
    float step = learning_rate(args) * gradient[column], *sum;
    switch (args->optimizer) {
    case PUMICE_SGD: return step;
    case PUMICE_ADAGRAD:
        sum = slot_row(feature, PUMICE_ADAGRAD, 0, row) + column;
        *sum += gradient[column] * gradient[column];
        return step / (sqrtf(*sum) + args->epsilon);
    case PUMICE_ROWWISE_ADAGRAD:
        sum = slot_row(feature, PUMICE_ROWWISE_ADAGRAD, 0, row);
        if (column == 0)
            *sum += mean_square(gradient, feature->table.columns);
        return step / (sqrtf(*sum) + args->epsilon);
    case PUMICE_ADAM:
    case PUMICE_PARTIAL_ROWWISE_ADAM:
    case PUMICE_NO_OPTIMIZER:         break;
    }
    __builtin_unreachable();
}

// NOLINTNEXTLINE(readability-non-const-parameter): other loops change it
static void update_row(const train_args *args, const struct run *run, float *gradient)
{
    const struct feature *feature = &args->batch.features[run->head.feature];
    int64_t row = row_of_item(args, feature, run->begin);
    for (int64_t column = 0; column < feature->table.columns; column++) {
        float value = value_at(run->row, feature->type, column) -
                      step_of(args, feature, row, column, gradient);
        if (rounds_at_random(feature))
            value = round_at_random(value, feature->type,
                                    mix_bits(salt_of_run(args, run) + (uint32_t)column));
        element_set(run->row, feature->type, column, value);
    }
}

static float dot(const train_args *args, const struct source *source, const char *row)
{
    const struct feature *feature = &args->batch.features[source->feature];
    float sum = 0;
    for (int32_t column = 0; column < feature->table.columns; column++)
        sum += value_at(row, feature->type, column) *
               value_at(source->gradient, args->source_type, column);
    return sum;
}

const struct train_loops train_loops_reference = {add_entries, update_row, dot};
