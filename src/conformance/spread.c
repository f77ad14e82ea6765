/* Cases for the sparse gradient that has an entry for each index. */
#include <math.h>

#include "conformance/bags.h"

struct entries {
    struct drawn_bags bags;
    struct array *rows, *values;
};

static pumice_status check_bag(const struct entries *entries, int64_t number)
{
    const struct drawn_bags *bags = &entries->bags;
    pumice_pooling pooling = bags->form->pooling;
    const int64_t *bag = bags->starts[0] + number;
    for (int64_t at = bag[0]; at < bag[1]; at++) {
        double scale = bags->bad.kind ? 0 : bags->weights ? array_given(bags->weights, 0, at) : 1;
        scale /= pooling == PUMICE_POOL_MEAN ? (double)(bag[1] - bag[0]) : 1;
        int64_t row = bags->bad.kind ? 0 : drawn_row(bags, 0, at);
        TRY(array_expect(entries->rows, 0, at, (double)row, 0));
        struct place place = place_of(bags, 0, pooling == PUMICE_POOL_NONE ? at : number);
        for (int64_t column = 0; column < bags->tables[0].columns; column++) {
            double value = scale * array_given(bags->output, place.row, place.column + column);
            TRY(array_expect(entries->values, at, column, value, 0x1p-22 * fabs(value)));
        }
    }
    return PUMICE_OK;
}

static pumice_status run(struct trial *trial, const struct batch_form *form)
{
    struct entries entries;
    struct drawn_bags *bags = &entries.bags;
    TRY(draw_batch(trial, form, bags));
    draw_values(bags, bags->output);
    int64_t count = bags->params.index_count;
    TRY(TRIAL_ARRAY(trial, &entries.rows, "rows", PUMICE_I64, 1, count, false, true));
    TRY(TRIAL_ARRAY(trial, &entries.values, "values", PUMICE_F32, count, form->tables[0].columns,
                    false, true));
    DESCRIBE(trial, ", an entry for each index");
    const pumice_sparse_gradient sparse = {sizeof sparse, count, .rows = entries.rows->device,
                                           .values = entries.values->device};
    const pumice_backward_params params = {sizeof params,       &bags->params,
                                           bags->params.output, bags->params.output_stride,
                                           .sparse = &sparse,   .entry_per_index = true};
    TRY(trial_upload(trial));
    TRY(pumice_embed_backward(trial->queue, &params));
    TRY(check_report(&bags->bad, pumice_queue_wait(trial->queue, PUMICE_FOREVER)));
    TRY(trial_download(trial));
    for (int64_t bag = 0; bag < form->batch; bag++)
        TRY(check_bag(&entries, bag));
    return PUMICE_OK;
}

/* Each pooling mode meets each width of access, and then bad indices. */
pumice_status sweep_entries_per_index(struct trial *trial)
{
    static const pumice_pooling poolings[] = {PUMICE_POOL_SUM, PUMICE_POOL_MEAN, PUMICE_POOL_NONE};
    for (int i = 0; i < 7; i++) {
        const struct batch_form form = {poolings[i % 3],
                                        i % 2 ? PUMICE_I32 : PUMICE_I64,
                                        PUMICE_I64,
                                        .weighted = i % 3 == 0,
                                        .to_train = true,
                                        .output_type = PUMICE_F32,
                                        .strided_output = i == 1,
                                        .bad_one_in = i == 6 ? 20 : 0,
                                        .batch = 30,
                                        .longest_bag = 6,
                                        .table_count = 1,
                                        .tables = {{PUMICE_F32, .rows = 9, i % 2 ? 7 : 48}}};
        TRY(trial_end_case(trial, run(trial, &form)));
    }
    return PUMICE_OK;
}
