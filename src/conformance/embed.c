/* Cases for embedding bags. One in four has bad indices, which must be reported and left out. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/number.h"
#include "base/text.h"
#include "base/util.h"
#include "conformance/trial.h"

enum { MOST_TABLES = 150, MOST_BATCH = 40 };

struct lookup {
    struct trial *trial;
    pumice_embed_params params;
    pumice_table tables[MOST_TABLES];
    struct array *table_arrays[MOST_TABLES], *indices, *offsets, *weights, *output;
    int64_t starts[MOST_TABLES * MOST_BATCH + 1];
    int64_t width;
    pumice_bad_data bad; /* the first bad index */
};

static pumice_status draw_tables(struct lookup *lookup)
{
    struct trial *trial = lookup->trial;
    struct random *random = &trial->random;
    bool many = lookup->params.table_count > 8, mixed = random_one_in(random, 3);
    bool padded = random_one_in(random, 3);
    pumice_type type = trial_float_or_half(trial);
    int64_t columns = 0;
    for (int t = 0; t < lookup->params.table_count; t++) {
        if (t == 0 || lookup->params.pooling != PUMICE_POOL_NONE)
            columns = trial_size(trial, 1, many ? 16 : 2 * trial->longest);
        if (mixed)
            type = trial_float_or_half(trial);
        int64_t rows = trial_size(trial, 1, 60);
        pumice_memory_class place =
            !many && random_one_in(random, 4) ? PUMICE_MEMORY_UNIFIED : PUMICE_MEMORY_DEVICE;
        struct array *array;
        TRY(trial_array(trial,
                        (struct array_request){"a table", type, rows, columns,
                                               random_one_in(random, 2), false, place},
                        &array));
        array_randomise(trial, array);
        lookup->table_arrays[t] = array;
        lookup->tables[t] =
            (pumice_table){sizeof(pumice_table), array->device, rows, columns, array->stride, type};
        lookup->tables[t].has_padding = padded && random_one_in(random, 2);
        lookup->tables[t].padding_index = random_between(random, -1, rows - 1);
        lookup->width =
            lookup->params.pooling == PUMICE_POOL_NONE ? columns : lookup->width + columns;
    }
    return PUMICE_OK;
}

static void set_integer(struct array *array, int64_t at, int64_t value)
{
    if (array->type == PUMICE_I64)
        ((int64_t *)array->host)[at] = value;
    else
        ((int32_t *)array->host)[at] = (int32_t)value;
}

static pumice_type integer_type(struct trial *trial)
{
    return random_one_in(&trial->random, 2) ? PUMICE_I32 : PUMICE_I64;
}

static pumice_status draw_offsets(struct lookup *lookup)
{
    struct trial *trial = lookup->trial;
    pumice_embed_params *params = &lookup->params;
    int64_t bags = params->table_count * params->batch, longest = trial_size(trial, 1, 24);
    bool equal = random_one_in(&trial->random, 4);
    for (int64_t bag = 0; bag < bags; bag++)
        lookup->starts[bag + 1] =
            lookup->starts[bag] + (equal ? longest : trial_size(trial, 0, longest));
    params->index_count = lookup->starts[bags];
    if (equal)
        return PUMICE_OK;
    params->offset_count = bags + !random_one_in(&trial->random, 3);
    params->offset_type = integer_type(trial);
    TRY(trial_array(trial,
                    (struct array_request){"offsets", params->offset_type, 1, params->offset_count},
                    &lookup->offsets));
    for (int64_t bag = 0; bag < params->offset_count; bag++)
        set_integer(lookup->offsets, bag, lookup->starts[bag]);
    params->offsets = lookup->offsets->device;
    return PUMICE_OK;
}

/* The last would pass for row 0 if it were narrowed before the check. */
static int64_t draw_bad_index(struct lookup *lookup, const pumice_table *table)
{
    const int64_t choices[] = {-2, table->rows, INT32_MAX, INT32_MIN, INT64_C(1) << 32};
    return choices[random_between(&lookup->trial->random, 0,
                                  lookup->params.index_type == PUMICE_I64 ? 4 : 3)];
}

static pumice_status draw_indices(struct lookup *lookup)
{
    struct trial *trial = lookup->trial;
    pumice_embed_params *params = &lookup->params;
    params->index_type = integer_type(trial);
    TRY(trial_array(trial,
                    (struct array_request){"indices", params->index_type, 1, params->index_count},
                    &lookup->indices));
    params->indices = lookup->indices->device;
    bool spoil = random_one_in(&trial->random, 4);
    for (int t = 0; t < params->table_count; t++) {
        const pumice_table *table = &lookup->tables[t];
        for (int64_t at = lookup->starts[t * params->batch];
             at < lookup->starts[(t + 1) * params->batch]; at++) {
            int64_t index = random_between(&trial->random, 0, table->rows - 1);
            if (table->has_padding && random_one_in(&trial->random, 4))
                index = table->padding_index;
            if (spoil && random_one_in(&trial->random, 20)) {
                index = draw_bad_index(lookup, table);
                if (!lookup->bad.kind)
                    lookup->bad = (pumice_bad_data){0, PUMICE_BAD_INDEX, t, at, index, table->rows};
            }
            set_integer(lookup->indices, at, index);
        }
    }
    return PUMICE_OK;
}

static pumice_status draw(struct lookup *lookup)
{
    struct trial *trial = lookup->trial;
    struct random *random = &trial->random;
    pumice_embed_params *params = &lookup->params;
    *params = (pumice_embed_params){
        .size = sizeof *params, .tables = lookup->tables, .kernel = trial->kernel};
    bool many = random_one_in(random, 12); /* more than one launch holds */
    params->table_count =
        many ? random_between(random, 60, MOST_TABLES) : random_between(random, 1, 5);
    params->batch = trial_size(trial, 1, many ? 2 : MOST_BATCH);
    params->pooling = (pumice_pooling)random_between(random, PUMICE_POOL_SUM, PUMICE_POOL_NONE);
    params->output_type = trial_float_or_half(trial);
    TRY(draw_tables(lookup));
    TRY(draw_offsets(lookup));
    TRY(draw_indices(lookup));
    if (params->pooling <= PUMICE_POOL_MEAN && random_one_in(random, 2)) {
        TRY(trial_array(trial,
                        (struct array_request){"weights", PUMICE_F32, 1, params->index_count},
                        &lookup->weights));
        array_randomise(trial, lookup->weights);
        params->weights = lookup->weights->device;
    }
    int64_t rows = params->pooling == PUMICE_POOL_NONE ? params->index_count : params->batch;
    TRY(trial_array(trial,
                    (struct array_request){"output", params->output_type, rows, lookup->width,
                                           random_one_in(random, 2), true},
                    &lookup->output));
    params->output = lookup->output->device;
    params->output_stride = lookup->output->stride;
    text_append(trial->description, sizeof trial->description,
                "%" PRId64 " tables, the first %s x %" PRId64 ", batch %" PRId64 ", pooling %d%s",
                params->table_count, type_name(lookup->tables[0].type), lookup->tables[0].columns,
                params->batch, params->pooling, params->weights ? ", weighted" : "");
    return PUMICE_OK;
}

/* Checks one bag's values, which start at `first_column` of the output's `row`. */
static pumice_status check_bag(const struct lookup *lookup, int t, int64_t begin, int64_t end,
                               int64_t row, int64_t first_column)
{
    const pumice_table *table = &lookup->tables[t];
    pumice_pooling pooling = lookup->params.pooling;
    for (int64_t column = 0; column < table->columns; column++) {
        double sum = 0, magnitude = 0, greatest = -INFINITY, used = 0;
        for (int64_t at = begin; at < end; at++) {
            int64_t index = (int64_t)array_given(lookup->indices, 0, at);
            if (index < 0 || index >= table->rows ||
                (table->has_padding && index == table->padding_index))
                continue;
            double value = array_given(lookup->table_arrays[t], index, column);
            if (lookup->weights)
                value *= array_given(lookup->weights, 0, at);
            sum += value;
            magnitude += fabs(value);
            greatest = fmax(greatest, value);
            used++;
        }
        double divisor = pooling == PUMICE_POOL_MEAN ? fmax(used, 1) : 1;
        double slack = pooling > PUMICE_POOL_MEAN ? 0 : (used + 2) * 0x1p-24 * magnitude / divisor;
        double expected = pooling == PUMICE_POOL_MAX && used > 0 ? greatest : sum / divisor;
        TRY(array_expect(lookup->output, row, first_column + column, expected, slack));
    }
    return PUMICE_OK;
}

static pumice_status check_output(const struct lookup *lookup)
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

static pumice_status check_report(const pumice_bad_data *bad, pumice_status status)
{
    if (!bad->kind || (status != PUMICE_OK && status != PUMICE_BAD_DATA))
        return status;
    pumice_bad_data found = {.size = sizeof found};
    if (status == PUMICE_BAD_DATA && pumice_last_bad_data(&found) == PUMICE_OK &&
        found.kind == bad->kind && found.table == bad->table && found.position == bad->position &&
        found.value == bad->value && found.limit == bad->limit)
        return PUMICE_OK;
    return MISMATCH("indices[%" PRId64 "] is %" PRId64 ", and the report was: %s", bad->position,
                    bad->value, status == PUMICE_OK ? "nothing" : pumice_last_error());
}

static pumice_status run(struct lookup *lookup)
{
    struct trial *trial = lookup->trial;
    TRY(draw(lookup));
    TRY(trial_upload(trial));
    TRY(pumice_embed(trial->queue, &lookup->params));
    TRY(check_report(&lookup->bad, pumice_queue_wait(trial->queue, PUMICE_FOREVER)));
    TRY(trial_download(trial));
    return check_output(lookup);
}

pumice_status trial_embed(struct trial *trial)
{
    struct lookup *lookup = calloc(1, sizeof *lookup);
    if (!lookup)
        return OUT_OF_HOST_MEMORY();
    lookup->trial = trial;
    pumice_status status = run(lookup);
    free(lookup);
    return status;
}
