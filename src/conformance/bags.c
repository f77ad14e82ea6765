#include "conformance/bags.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "base/util.h"
#include "kernels/embed/bags.h"

struct quantized_row quantized_row(pumice_quantization quantization, int64_t columns)
{
    switch (quantization) {
    case PUMICE_INT8_FUSED:    return (struct quantized_row){8, PUMICE_F32, 0, columns};
    case PUMICE_INT4_FUSED:    return (struct quantized_row){4, PUMICE_F16, 0, divide_up(columns, 2)};
    case PUMICE_INT8_TBE:      return (struct quantized_row){8, PUMICE_F16, 4, 0};
    case PUMICE_INT4_TBE:      return (struct quantized_row){4, PUMICE_F16, 4, 0};
    case PUMICE_NOT_QUANTIZED: break;
    }
    __builtin_unreachable();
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

/* ---- Forms ---- */

static pumice_type draw_integer_type(struct trial *trial)
{
    return random_one_in(&trial->random, 2) ? PUMICE_I32 : PUMICE_I64;
}

static pumice_pooling draw_pooled_mode(struct trial *trial)
{
    return (pumice_pooling)random_between(&trial->random, PUMICE_POOL_SUM, PUMICE_POOL_MAX);
}

/* The first keeps the batch's own, so that there are bags, and weights have a use. */
static void draw_feature_forms(struct trial *trial, struct batch_form *form)
{
    bool pooled = form->pooling != PUMICE_POOL_NONE;
    form->has_features = true;
    form->placed = pooled && random_one_in(&trial->random, 2);
    for (int t = 0; t < form->table_count; t++) {
        form->tables[t].pooling = t > 0 && pooled ? draw_pooled_mode(trial) : form->pooling;
        form->tables[t].batch = trial_size(trial, t == 0, form->batch);
    }
}

static void draw_table_forms(struct trial *trial, bool many, struct batch_form *form)
{
    struct random *random = &trial->random;
    bool mixed = random_one_in(random, 3), padded = random_one_in(random, 3);
    int64_t grain =
        trial->aligned && random_one_in(random, 2) ? 4 * random_between(random, 1, 2) : 1;
    struct table_form table = {0};
    for (int t = 0; t < form->table_count; form->tables[t++] = table) {
        table.padded = padded && random_one_in(random, 2);
        table.shared = t > 0 && random_one_in(random, 5);
        if (table.shared)
            continue;
        if (t == 0 || form->pooling != PUMICE_POOL_NONE)
            table.columns = round_up(trial_size(trial, 1, many ? 16 : 2 * trial->longest), grain);
        if (t == 0 || mixed) {
            bool quantized = !form->to_train && random_one_in(random, 4);
            table.quantization = quantized ? trial_quantization(trial) : PUMICE_NOT_QUANTIZED;
            table.type = quantized ? PUMICE_U8 : trial_type(trial, is_float_or_half);
        }
        table.rows = trial_size(trial, 1, !many && random_one_in(random, 8) ? 300 : 60);
        if (form->output_type == PUMICE_F64)
            table = (struct table_form){PUMICE_F64, .rows = table.rows, .columns = table.columns,
                                        .padded = table.padded};
        table.on_host = !many && random_one_in(random, 4);
        table.strided = random_one_in(random, 2);
    }
}

struct batch_form draw_form(struct trial *trial, bool to_train)
{
    struct random *random = &trial->random;
    struct batch_form form = {.to_train = to_train};
    bool many = random_one_in(random, 12); /* more than one launch holds */
    form.table_count = (int)(many ? random_between(random, 60, to_train ? 70 : 150)
                                  : random_between(random, 1, 5));
    form.batch = trial_size(trial, 1, many ? 2 : 40);
    form.longest_bag = trial_size(trial, 1, 24);
    form.pooling = (pumice_pooling)random_between(random, PUMICE_POOL_SUM, PUMICE_POOL_NONE);
    form.index_type = draw_integer_type(trial);
    form.offset_type = random_one_in(random, 4) ? PUMICE_DEFAULT_TYPE : draw_integer_type(trial);
    form.weighted = pooling_adds(form.pooling) && random_one_in(random, 2);
    form.strided_output = random_one_in(random, 2);
    form.bad_one_in = random_one_in(random, 4) ? 20 : 0;
    form.skips = random_one_in(random, 2);
    form.skewed = random_one_in(random, 4);
    form.output_type =
        !many && random_one_in(random, 12) ? PUMICE_F64 : trial_type(trial, is_float_or_half);
    if (form.offset_type && random_one_in(random, 12)) {
        form.giant_count = (int)random_between(random, 1, 3);
        form.giant_bag = trial_size(trial, 30, 600);
    }
    draw_table_forms(trial, many, &form);
    if (random_one_in(random, 3))
        draw_feature_forms(trial, &form);
    return form;
}

void add_float_tables(struct batch_form *form, struct table_form table)
{
    FOR_EACH_TYPE (type) {
        table.type = type;
        if (is_float_or_half(type))
            form->tables[form->table_count++] = table;
    }
}

struct batch_form f64_form(pumice_pooling pooling, bool to_train)
{
    return (struct batch_form){pooling,
                               PUMICE_I64,
                               PUMICE_I32,
                               .weighted = pooling_adds(pooling),
                               .to_train = to_train,
                               .output_type = PUMICE_F64,
                               .batch = 4,
                               .longest_bag = 5,
                               .table_count = 2,
                               .tables = {{PUMICE_F64, .rows = 6, .columns = 3, .padded = true},
                                          {PUMICE_F64, .rows = 6, .columns = 3, .shared = true}}};
}

/* ---- Batches ---- */

void draw_values(const struct drawn_bags *lookup, struct array *array)
{
    if (!lookup->form->on_grid) {
        array_randomise(lookup->trial, array);
        return;
    }
    for (int64_t row = 0; row < array->rows; row++)
        for (int64_t column = 0; column < array->columns; column++) {
            int64_t eighths = random_between(&lookup->trial->random, -8, 7);
            element_set(array->host, array->type, row * array->stride + column,
                        (double)(eighths + (eighths >= 0)) / 8);
        }
}

static pumice_status draw_table(struct drawn_bags *lookup, int t)
{
    struct trial *trial = lookup->trial;
    const struct table_form *form = &lookup->form->tables[t];
    pumice_table *table = &lookup->tables[t];
    struct array **array = &lookup->table_arrays[t];
    *table = (pumice_table){sizeof *table,
                            .rows = form->rows,
                            .columns = form->columns,
                            .type = form->type,
                            .has_padding = form->padded,
                            .padding_index = random_between(&trial->random, -1, form->rows - 1),
                            .quantization = form->quantization};
    if (t > 0 && form->shared) {
        *array = lookup->table_arrays[t - 1];
    } else {
        int64_t stored = form->quantization
                             ? pumice_quantized_row_bytes(form->quantization, form->columns)
                             : form->columns;
        TRY(TRIAL_ARRAY(trial, array, "a table", form->type, form->rows, stored, form->strided,
                        lookup->form->to_train,
                        form->on_host ? PUMICE_MEMORY_UNIFIED : PUMICE_MEMORY_DEVICE));
        if (form->quantization)
            randomise_codes(&trial->random, table, *array);
        else
            draw_values(lookup, *array);
    }
    table->data = (*array)->device;
    table->stride = (*array)->stride;
    const struct batch_form *batch = lookup->form;
    lookup->features[t] =
        (pumice_feature){sizeof(pumice_feature), batch->has_features ? form->batch : batch->batch,
                         batch->has_features ? form->pooling : batch->pooling};
    return PUMICE_OK;
}

/* No index or offset here is too large for a double to hold exactly. */
static void set_integer(struct array *array, int64_t at, int64_t value)
{
    element_set(array->host, array->type, at, (double)value);
}

/* Gives where each of all the bags starts, and then the end. */
static pumice_status draw_starts(struct drawn_bags *lookup, int64_t bags, int64_t **starts)
{
    struct trial *trial = lookup->trial;
    const struct batch_form *form = lookup->form;
    struct array *array;
    TRY(TRIAL_ARRAY(trial, &array, "the bags' starts", PUMICE_I64, 1, bags + 1));
    int64_t *lengths = (int64_t *)array->host + 1;
    for (int64_t bag = 0; bag < bags; bag++)
        lengths[bag] = form->offset_type ? trial_size(trial, form->shortest_bag, form->longest_bag)
                                         : form->longest_bag;
    for (int i = form->giant_count - 1; i >= 0; i--)
        lengths[random_between(&trial->random, 0, bags - 1)] =
            (int64_t)((double)form->giant_bag * pow(2.0 / 3, i));
    *starts = array->host;
    **starts = 0;
    for (int64_t bag = 0; bag < bags; bag++)
        (*starts)[bag + 1] += (*starts)[bag];
    return PUMICE_OK;
}

static pumice_status draw_offsets(struct drawn_bags *lookup)
{
    struct trial *trial = lookup->trial;
    pumice_embed_params *params = &lookup->params;
    int64_t bags = 0, *starts;
    for (int t = 0; t < params->table_count; t++)
        bags += lookup->features[t].batch;
    TRY(draw_starts(lookup, bags, &starts));
    for (int64_t t = 0, first = 0; t < params->table_count; first += lookup->features[t++].batch)
        lookup->starts[t] = starts + first;
    params->index_count = starts[bags];
    if (!params->offset_type)
        return PUMICE_OK;
    params->offset_count = bags + !random_one_in(&trial->random, 3);
    TRY(TRIAL_ARRAY(trial, &lookup->offsets, "offsets", params->offset_type, 1,
                    params->offset_count));
    for (int64_t bag = 0; bag < params->offset_count; bag++)
        set_integer(lookup->offsets, bag, starts[bag]);
    params->offsets = lookup->offsets->device;
    params->offsets_start_at_zero = lookup->form->weighted;
    return PUMICE_OK;
}

/* The last would pass for row 0 if it were narrowed before the check. */
static int64_t draw_bad_index(struct drawn_bags *lookup, const pumice_table *table)
{
    const int64_t choices[] = {-2, table->rows, INT32_MAX, INT32_MIN, INT64_C(1) << 32};
    return choices[random_between(&lookup->trial->random, 0,
                                  lookup->params.index_type == PUMICE_I64 ? 4 : 3)];
}

/* Skewed rows follow Zipf's law. */
static int64_t draw_row(struct drawn_bags *lookup, const pumice_table *table)
{
    struct random *random = &lookup->trial->random;
    if (!lookup->form->skewed)
        return random_between(random, 0, table->rows - 1);
    double row = pow((double)table->rows + 1, (random_real(random) + 1) / 2) - 1;
    return MIN((int64_t)row, table->rows - 1);
}

static pumice_status draw_indices(struct drawn_bags *lookup)
{
    struct trial *trial = lookup->trial;
    const struct batch_form *form = lookup->form;
    pumice_embed_params *params = &lookup->params;
    TRY(TRIAL_ARRAY(trial, &lookup->indices, "indices", params->index_type, 1,
                    params->index_count));
    params->indices = lookup->indices->device;
    for (int t = 0; t < params->table_count; t++) {
        const pumice_table *table = &lookup->tables[t];
        const int64_t *starts = lookup->starts[t];
        for (int64_t at = starts[0]; at < starts[lookup->features[t].batch]; at++) {
            int64_t index = draw_row(lookup, table);
            if (table->has_padding && random_one_in(&trial->random, 4))
                index = table->padding_index;
            if (form->bad_one_in && random_one_in(&trial->random, form->bad_one_in)) {
                index = draw_bad_index(lookup, table);
                if (!lookup->bad_count++ && !form->skips)
                    lookup->bad = (pumice_bad_data){0, PUMICE_BAD_INDEX, t, at, index, table->rows};
            }
            set_integer(lookup->indices, at, index);
        }
    }
    return PUMICE_OK;
}

static pumice_status draw_weights(struct drawn_bags *lookup)
{
    pumice_embed_params *params = &lookup->params;
    bool f64 = params->output_type == PUMICE_F64;
    TRY(TRIAL_ARRAY(lookup->trial, &lookup->weights, "weights", f64 ? PUMICE_F64 : PUMICE_F32, 1,
                    params->index_count));
    draw_values(lookup, lookup->weights);
    if (f64)
        params->weights_f64 = lookup->weights->device;
    else
        params->weights = lookup->weights->device;
    return PUMICE_OK;
}

/* The count is an output of the forward pass alone, and does not start at zero. */
static pumice_status draw_skipped(struct drawn_bags *lookup)
{
    TRY(TRIAL_ARRAY(lookup->trial, &lookup->skipped, "skipped", PUMICE_I64, 1, 1,
                    .is_output = !lookup->form->to_train));
    set_integer(lookup->skipped, 0, 5);
    lookup->params.index_policy = PUMICE_SKIP_BAD_INDICES;
    lookup->params.skipped = lookup->skipped->device;
    return PUMICE_OK;
}

/* The features lie in the output from the last to the first, with or without gaps. It gives the
 * elements that they take. */
static int64_t place_features(struct drawn_bags *lookup)
{
    struct trial *trial = lookup->trial;
    int64_t end = 0, grain = trial->aligned ? 8 : 1;
    for (int t = lookup->form->table_count - 1; t >= 0; t--) {
        pumice_feature *feature = &lookup->features[t];
        int64_t most_gap = lookup->form->strided_output ? 2 : 0;
        feature->output_offset = end + grain * random_between(&trial->random, 0, most_gap);
        feature->output_stride =
            lookup->tables[t].columns + grain * random_between(&trial->random, 0, most_gap);
        end = feature->output_offset + feature->batch * feature->output_stride;
    }
    return end;
}

static pumice_status draw_output(struct drawn_bags *lookup)
{
    const struct batch_form *form = lookup->form;
    pumice_embed_params *params = &lookup->params;
    bool pooled = form->pooling != PUMICE_POOL_NONE;
    int64_t rows = pooled ? 0 : params->index_count, width = 0;
    for (int t = 0; t < form->table_count; t++) {
        lookup->first_columns[t] = pooled ? width : 0;
        width = lookup->first_columns[t] + lookup->tables[t].columns;
        rows = pooled ? MAX(rows, lookup->features[t].batch) : rows;
    }
    if (form->placed) {
        rows = 1;
        width = place_features(lookup);
    }
    TRY(TRIAL_ARRAY(lookup->trial, &lookup->output, "output", params->output_type, rows, width,
                    form->strided_output, !form->to_train));
    params->output = lookup->output->device;
    params->output_stride = form->placed ? 0 : lookup->output->stride;
    return PUMICE_OK;
}

pumice_status draw_batch(struct trial *trial, const struct batch_form *form,
                         struct drawn_bags *lookup)
{
    *lookup = (struct drawn_bags){trial, form};
    pumice_embed_params *params = &lookup->params;
    *params = (pumice_embed_params){sizeof *params,
                                    lookup->tables,
                                    form->table_count,
                                    form->has_features ? 0 : form->batch,
                                    .index_type = form->index_type,
                                    .offset_type = form->offset_type,
                                    .output_type = form->output_type,
                                    .pooling = form->has_features ? PUMICE_POOL_SUM : form->pooling,
                                    .kernel = trial->kernel,
                                    .features = form->has_features ? lookup->features : NULL};
    for (int t = 0; t < form->table_count; t++)
        TRY(draw_table(lookup, t));
    TRY(draw_offsets(lookup));
    TRY(draw_indices(lookup));
    if (form->weighted)
        TRY(draw_weights(lookup));
    if (form->skips)
        TRY(draw_skipped(lookup));
    TRY(draw_output(lookup));
    DESCRIBE(trial,
             "%" PRId64 " tables, the first %s x %" PRId64 ", batch %" PRId64 ", pooling %d%s%s%s",
             params->table_count, type_name(lookup->tables[0].type), lookup->tables[0].columns,
             form->batch, form->pooling, form->weighted ? ", weighted" : "",
             form->placed         ? ", placed features"
             : form->has_features ? ", features"
                                  : "",
             form->skips ? ", skipping" : "");
    return PUMICE_OK;
}

struct place place_of(const struct drawn_bags *lookup, int table, int64_t bag)
{
    const pumice_feature *feature = &lookup->features[table];
    if (lookup->form->placed)
        return (struct place){0, feature->output_offset + bag * feature->output_stride};
    return (struct place){bag, lookup->first_columns[table]};
}

/* Multiples of 1/64 add up exactly in fp32 until they reach 2^18. */
double slack_of(const struct drawn_bags *lookup, struct sum sum, bool on_grid)
{
    double unit = lookup->form->output_type == PUMICE_F64 ? 0x1p-52 : 0x1p-24;
    if (on_grid && lookup->form->on_grid && sum.magnitude < 0x1p18)
        return 2 * unit * fabs(sum.value);
    return (sum.terms + 4) * unit * sum.magnitude;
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
