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

// NOLINTNEXTLINE(readability-non-const-parameter): other loops change it
static void update_row(const train_args *args, const struct run *run, float *gradient)
{
    const struct feature *feature = &args->batch.features[run->head.feature];
    int64_t row = row_of_item(args, feature, run->begin), columns = feature->table.columns;
    float *state = feature->optimizer_state;
    if (args->optimizer == ROWWISE_ADAGRAD) {
        float squares = 0;
        for (int64_t column = 0; column < columns; column++)
            squares += gradient[column] * gradient[column];
        state[row] += squares / (float)columns;
    }
    for (int64_t column = 0; column < columns; column++) {
        float step = learning_rate(args) * gradient[column];
        if (args->optimizer == ADAGRAD)
            state[row * columns + column] += gradient[column] * gradient[column];
        if (args->optimizer != SGD)
            step /= sqrtf(state[args->optimizer == ADAGRAD ? row * columns + column : row]) +
                    args->epsilon;
        float value = value_at(run->row, feature->type, column) - step;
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
