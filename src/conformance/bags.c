#include "conformance/bags.h"

#include <inttypes.h>
#include <string.h>

#include "base/number.h"
#include "base/text.h"
#include "base/util.h"

struct quantized_row quantized_row(pumice_quantization quantization, int64_t columns)
{
    switch (quantization) {
    case PUMICE_INT8_FUSED: return (struct quantized_row){8, PUMICE_F32, 0, columns};
    case PUMICE_INT4_FUSED: return (struct quantized_row){4, PUMICE_F16, 0, divide_up(columns, 2)};
    case PUMICE_INT8_TBE:   return (struct quantized_row){8, PUMICE_F16, 4, 0};
    default:                return (struct quantized_row){4, PUMICE_F16, 4, 0};
    }
}

double dequantized(const void *row, struct quantized_row format, int64_t column, double *scale)
{
    float pair[2];
    memcpy(pair, (const char *)row + format.scale_at,
           2 * (size_t)pumice_type_bytes(format.scale_type));
    int64_t bit = column * format.bits;
    int code =
        ((const uint8_t *)row)[format.codes_at + bit / 8] >> bit % 8 & ((1 << format.bits) - 1);
    *scale = element_get(pair, format.scale_type, 0);
    return code * *scale + element_get(pair, format.scale_type, 1);
}

/* Values from -1 to 2, or a little less. */
static void randomise_codes(struct random *random, const pumice_table *table, struct array *array)
{
    struct quantized_row format = quantized_row(table->quantization, table->columns);
    for (int64_t row = 0; row < array->rows; row++) {
        uint8_t *bytes = (uint8_t *)array->host + row * array->stride;
        for (int64_t at = 0; at < array->columns; at++)
            bytes[at] = (uint8_t)random_bits(random);
        float pair[2];
        element_set(pair, format.scale_type, 0, (random_real(random) + 1.5) / (1 << format.bits));
        element_set(pair, format.scale_type, 1, (random_real(random) - 1) / 2);
        memcpy(bytes + format.scale_at, pair, 2 * (size_t)pumice_type_bytes(format.scale_type));
    }
}

static void draw_format(struct drawn_bags *lookup, pumice_table *table)
{
    struct random *random = &lookup->trial->random;
    bool quantized = !lookup->to_train && random_one_in(random, 4);
    table->quantization =
        (pumice_quantization)(quantized ? random_between(random, PUMICE_INT8_FUSED, PUMICE_INT4_TBE)
                                        : 0);
    table->type = quantized ? PUMICE_U8 : trial_float_or_half(lookup->trial);
}

static pumice_status draw_rows(struct drawn_bags *lookup, bool many, pumice_table *table,
                               struct array **array)
{
    struct trial *trial = lookup->trial;
    struct random *random = &trial->random;
    table->rows = trial_size(trial, 1, !many && random_one_in(random, 8) ? 300 : 60);
    int64_t stored = table->quantization
                         ? pumice_quantized_row_bytes(table->quantization, table->columns)
                         : table->columns;
    pumice_memory_class place =
        !many && random_one_in(random, 4) ? PUMICE_MEMORY_UNIFIED : PUMICE_MEMORY_DEVICE;
    TRY(trial_array(trial,
                    (struct array_request){"a table", table->type, table->rows, stored,
                                           random_one_in(random, 2), lookup->to_train, place},
                    array));
    if (table->quantization)
        randomise_codes(random, table, *array);
    else
        array_randomise(trial, *array);
    table->data = (*array)->device;
    table->stride = (*array)->stride;
    return PUMICE_OK;
}

/* A feature may share the table of the one before it. */
static pumice_status draw_tables(struct drawn_bags *lookup)
{
    struct trial *trial = lookup->trial;
    struct random *random = &trial->random;
    bool many = lookup->params.table_count > 8, mixed = random_one_in(random, 3);
    bool padded = random_one_in(random, 3), pooled = lookup->params.pooling != PUMICE_POOL_NONE;
    int64_t grain =
        trial->aligned && random_one_in(random, 2) ? 4 * random_between(random, 1, 2) : 1;
    pumice_table table = {.size = sizeof table};
    for (int t = 0; t < lookup->params.table_count; t++) {
        if (t > 0 && random_one_in(random, 5)) {
            lookup->table_arrays[t] = lookup->table_arrays[t - 1];
        } else {
            if (t == 0 || pooled)
                table.columns =
                    round_up(trial_size(trial, 1, many ? 16 : 2 * trial->longest), grain);
            if (t == 0 || mixed)
                draw_format(lookup, &table);
            TRY(draw_rows(lookup, many, &table, &lookup->table_arrays[t]));
        }
        table.has_padding = padded && random_one_in(random, 2);
        table.padding_index = random_between(random, -1, table.rows - 1);
        lookup->tables[t] = table;
        lookup->width = table.columns + (pooled ? lookup->width : 0);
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

static pumice_status draw_offsets(struct drawn_bags *lookup)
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
static int64_t draw_bad_index(struct drawn_bags *lookup, const pumice_table *table)
{
    const int64_t choices[] = {-2, table->rows, INT32_MAX, INT32_MIN, INT64_C(1) << 32};
    return choices[random_between(&lookup->trial->random, 0,
                                  lookup->params.index_type == PUMICE_I64 ? 4 : 3)];
}

static pumice_status draw_indices(struct drawn_bags *lookup)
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

pumice_status draw_batch(struct drawn_bags *lookup)
{
    struct trial *trial = lookup->trial;
    struct random *random = &trial->random;
    pumice_embed_params *params = &lookup->params;
    *params = (pumice_embed_params){
        .size = sizeof *params, .tables = lookup->tables, .kernel = trial->kernel};
    bool many = random_one_in(random, 12); /* more than one launch holds */
    params->table_count = many ? random_between(random, 60, lookup->to_train ? 70 : MOST_TABLES)
                               : random_between(random, 1, 5);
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
                                           random_one_in(random, 2), !lookup->to_train},
                    &lookup->output));
    params->output = lookup->output->device;
    params->output_stride = lookup->output->stride;
    text_append(trial->description, sizeof trial->description,
                "%" PRId64 " tables, the first %s x %" PRId64 ", batch %" PRId64 ", pooling %d%s",
                params->table_count, type_name(lookup->tables[0].type), lookup->tables[0].columns,
                params->batch, params->pooling, params->weights ? ", weighted" : "");
    return PUMICE_OK;
}

int64_t drawn_row(const struct drawn_bags *lookup, int table, int64_t position)
{
    const pumice_table *drawn = &lookup->tables[table];
    int64_t index = (int64_t)array_given(lookup->indices, 0, position);
    bool padding = drawn->has_padding && index == drawn->padding_index;
    return index < 0 || index >= drawn->rows || padding ? -1 : index;
}

double drawn_value(const struct drawn_bags *lookup, int table, int64_t row, int64_t column)
{
    const pumice_table *drawn = &lookup->tables[table];
    const struct array *array = lookup->table_arrays[table];
    if (!drawn->quantization)
        return array_given(array, row, column);
    double scale;
    return dequantized((const char *)array->host + row * array->stride,
                       quantized_row(drawn->quantization, drawn->columns), column, &scale);
}

pumice_status check_report(const pumice_bad_data *bad, pumice_status status)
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
