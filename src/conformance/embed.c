/* Cases for embedding bags. Bad indices must be left out, and reported or counted. */
#include <inttypes.h>
#include <math.h>

#include "base/number.h"
#include "base/util.h"
#include "conformance/bags.h"
#include "kernels/embed/bags.h"

/* A scaled code and a bias are each rounded, and may cancel. */
#define QUANTIZED_MAGNITUDE 4

/* Checks one bag's values. */
static pumice_status check_bag(const struct drawn_bags *lookup, int t, int64_t begin, int64_t end,
                               struct place place)
{
    const pumice_table *table = &lookup->tables[t];
    pumice_pooling pooling = lookup->features[t].pooling;
    bool weighted = lookup->weights && pooling_adds(pooling);
    for (int64_t column = 0; column < table->columns; column++) {
        struct sum sum = {0};
        double greatest = -INFINITY;
        for (int64_t at = begin; at < end; at++) {
            int64_t index = drawn_row(lookup, t, at);
            if (index < 0)
                continue;
            double value = drawn_value(lookup, t, index, column);
            double weight = weighted ? array_given(lookup->weights, 0, at) : 1;
            add_term(&sum, value * weight);
            if (table->quantization)
                sum.magnitude += fabs(weight) * (QUANTIZED_MAGNITUDE - fabs(value));
            greatest = fmax(greatest, value);
        }
        double divisor = pooling == PUMICE_POOL_MEAN ? MAX(sum.terms, 1) : 1;
        bool exact = !pooling_adds(pooling) && !table->quantization;
        double slack = exact ? 0 : slack_of(lookup, sum, !table->quantization) / divisor;
        double expected = pooling == PUMICE_POOL_MAX && sum.terms ? greatest : sum.value / divisor;
        TRY(array_expect(lookup->output, place.row, place.column + column, expected, slack));
    }
    return PUMICE_OK;
}

/* What lies between features, or below a short one, must still be poison. */
static pumice_status check_gaps(const struct drawn_bags *lookup)
{
    const struct array *output = lookup->output;
    int64_t extra = 0;
    for (int64_t row = 0; row < output->rows; row++)
        for (int64_t column = 0; column < output->columns; column++)
            extra +=
                !isnan(element_get(output->result, output->type, row * output->stride + column));
    for (int t = 0; t < lookup->params.table_count; t++)
        extra -= lookup->features[t].batch * lookup->tables[t].columns;
    return extra ? MISMATCH("%" PRId64 " elements outside the bags were written", extra)
                 : PUMICE_OK;
}

static pumice_status check_output(const struct drawn_bags *lookup)
{
    bool pooled = lookup->form->pooling != PUMICE_POOL_NONE;
    for (int t = 0; t < lookup->params.table_count; t++) {
        const int64_t *starts = lookup->starts[t], batch = lookup->features[t].batch;
        if (pooled)
            for (int64_t bag = 0; bag < batch; bag++)
                TRY(check_bag(lookup, t, starts[bag], starts[bag + 1], place_of(lookup, t, bag)));
        else
            for (int64_t at = starts[0]; at < starts[batch]; at++)
                TRY(check_bag(lookup, t, at, at + 1, place_of(lookup, t, at)));
    }
    if (lookup->skipped)
        TRY(array_expect(lookup->skipped, 0, 0,
                         array_given(lookup->skipped, 0, 0) + (double)lookup->bad_count, 0));
    return pooled && lookup->form->has_features ? check_gaps(lookup) : PUMICE_OK;
}

static pumice_status run(struct trial *trial, const struct batch_form *form)
{
    struct drawn_bags lookup;
    TRY(draw_batch(trial, form, &lookup));
    TRY(trial_upload(trial));
    TRY(pumice_embed(trial->queue, &lookup.params));
    TRY(check_report(&lookup.bad, pumice_queue_wait(trial->queue, PUMICE_FOREVER)));
    TRY(trial_download(trial));
    return check_output(&lookup);
}

pumice_status trial_embed(struct trial *trial)
{
    struct batch_form form = draw_form(trial, false);
    return run(trial, &form);
}

static void add_every_format(struct batch_form *form, int columns)
{
    enum { ROWS = 20 };
    add_float_tables(form, (struct table_form){.rows = ROWS, .columns = columns});
    for (pumice_quantization format = 1; quantization_names[format]; format++)
        form->tables[form->table_count++] = (struct table_form){PUMICE_U8, format, ROWS, columns};
}

/* Runs a form with a table of each format, once for each type of output. The run for f32 has bad
 * indices too. */
static pumice_status sweep_formats(struct trial *trial, struct batch_form form, int columns)
{
    form.batch = 3;
    add_every_format(&form, columns);
    FOR_EACH_TYPE (type) {
        form.output_type = type;
        form.bad_one_in = type == PUMICE_F32 ? 3 : 0;
        if (is_float_or_half(type))
            TRY(trial_end_case(trial, run(trial, &form)));
    }
    return PUMICE_OK;
}

/* A giant bag lands in one table, so each format has a call of its own. */
static pumice_status sweep_long_bags(struct trial *trial, struct batch_form form, int columns)
{
    struct batch_form all = {0};
    add_every_format(&all, columns);
    form.batch = 3;
    form.table_count = 1;
    form.output_type = PUMICE_F32;
    for (int t = 0; t < all.table_count; t++) {
        form.tables[0] = all.tables[t];
        form.bad_one_in = t % 3 ? 0 : 50;
        form.skips = t % 2;
        TRY(trial_end_case(trial, run(trial, &form)));
    }
    return PUMICE_OK;
}

/* A kernel's path is chosen by the bags' lengths and pooling, the table's format, and the widest
 * access that its rows allow. So each form meets each format, at a width for each access. */
pumice_status sweep_embed(struct trial *trial)
{
    static const int widths[] = {9, 18, 36, 72};
    static const struct batch_form forms[] = {
        /* Bags that a group pools. */
        {PUMICE_POOL_SUM, PUMICE_I32, PUMICE_I64, .weighted = true, .longest_bag = 20},
        {PUMICE_POOL_MAX, PUMICE_I64, PUMICE_I32, .longest_bag = 12},
        {PUMICE_POOL_MEAN, PUMICE_I32, .longest_bag = 12},
        /* Bags of one entry at most. */
        {PUMICE_POOL_NONE, PUMICE_I64, PUMICE_I64, .longest_bag = 6},
        {PUMICE_POOL_SUM, PUMICE_I64, PUMICE_I64, .weighted = true, .longest_bag = 1},
    };
    /* Bags that a block pools: every wave fetches, and the first does so twice. */
    static const struct batch_form long_forms[] = {
        {PUMICE_POOL_MEAN, PUMICE_I64, PUMICE_I64, .weighted = true, .longest_bag = 1,
         .giant_count = 1, .giant_bag = 290},
        {PUMICE_POOL_MAX, PUMICE_I32, PUMICE_I32, .longest_bag = 1, .giant_count = 1,
         .giant_bag = 200},
    };
    for (int w = 0; w < COUNT_OF(widths); w++)
        TRY(sweep_long_bags(trial, long_forms[w % COUNT_OF(long_forms)], widths[w]));
    for (int i = 0; i < COUNT_OF(forms); i++)
        for (int w = 0; w < COUNT_OF(widths); w++)
            TRY(sweep_formats(trial, forms[i], widths[w]));
    for (pumice_pooling pooling = PUMICE_POOL_SUM; pooling <= PUMICE_POOL_NONE; pooling++) {
        struct batch_form form = f64_form(pooling, false);
        TRY(trial_end_case(trial, run(trial, &form)));
    }
    struct batch_form form;
    const char *name;
    for (int i = 0; (name = draw_model_form(trial, i, false, &form)); i++) {
        DESCRIBE(trial, "%s: ", name);
        TRY(trial_end_case(trial, run(trial, &form)));
    }
    return PUMICE_OK;
}
