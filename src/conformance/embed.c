/* Cases for embedding bags. Bad indices must be reported and left out. */
#include <math.h>
#include <stdlib.h>

#include "conformance/bags.h"

/* A scaled code and a bias are each rounded, and may cancel. */
#define QUANTIZED_MAGNITUDE 4

/* Checks one bag's values, which start at `first_column` of the output's `row`. */
static pumice_status check_bag(const struct drawn_bags *lookup, int t, int64_t begin, int64_t end,
                               int64_t row, int64_t first_column)
{
    const pumice_table *table = &lookup->tables[t];
    pumice_pooling pooling = lookup->params.pooling;
    for (int64_t column = 0; column < table->columns; column++) {
        double sum = 0, magnitude = 0, greatest = -INFINITY, used = 0;
        for (int64_t at = begin; at < end; at++) {
            int64_t index = drawn_row(lookup, t, at);
            if (index < 0)
                continue;
            double value = drawn_value(lookup, t, index, column);
            double weight = lookup->weights ? array_given(lookup->weights, 0, at) : 1;
            sum += value * weight;
            magnitude += fabs(weight) * (table->quantization ? QUANTIZED_MAGNITUDE : fabs(value));
            greatest = fmax(greatest, value);
            used++;
        }
        double divisor = pooling == PUMICE_POOL_MEAN ? fmax(used, 1) : 1;
        bool exact = pooling > PUMICE_POOL_MEAN && !table->quantization;
        double slack = exact ? 0 : (used + 2) * 0x1p-24 * magnitude / divisor;
        double expected = pooling == PUMICE_POOL_MAX && used > 0 ? greatest : sum / divisor;
        TRY(array_expect(lookup->output, row, first_column + column, expected, slack));
    }
    return PUMICE_OK;
}

static pumice_status check_output(const struct drawn_bags *lookup)
{
    const pumice_embed_params *params = &lookup->params;
    int64_t column = 0;
    for (int t = 0; t < params->table_count; column += lookup->tables[t++].columns) {
        const int64_t *starts = lookup->starts + t * params->batch;
        if (params->pooling == PUMICE_POOL_NONE)
            for (int64_t at = starts[0]; at < starts[params->batch]; at++)
                TRY(check_bag(lookup, t, at, at + 1, at, 0));
        else
            for (int64_t bag = 0; bag < params->batch; bag++)
                TRY(check_bag(lookup, t, starts[bag], starts[bag + 1], bag, column));
    }
    return PUMICE_OK;
}

static pumice_status run(struct drawn_bags *lookup)
{
    struct trial *trial = lookup->trial;
    TRY(draw_batch(lookup));
    TRY(trial_upload(trial));
    TRY(pumice_embed(trial->queue, &lookup->params));
    TRY(check_report(&lookup->bad, pumice_queue_wait(trial->queue, PUMICE_FOREVER)));
    TRY(trial_download(trial));
    return check_output(lookup);
}

pumice_status trial_embed(struct trial *trial)
{
    struct drawn_bags *lookup = calloc(1, sizeof *lookup);
    if (!lookup)
        return OUT_OF_HOST_MEMORY();
    lookup->trial = trial;
    pumice_status status = run(lookup);
    free(lookup);
    return status;
}
