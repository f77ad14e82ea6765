/* Cases for a store's cache. A host table trains through a cache too small for its batches, so that
 * changed rows are evicted and fetched again. All values are small integers, and so exact. */
#include "conformance/trial.h"

enum { ROWS = 64, CACHE_ROWS = 16, MOST_COLUMNS = 8, STEPS = 3, BATCH = 24 };

/* Row i of the output and the gradient belongs to index i. Each step takes BATCH of them. */
struct steps {
    struct array *indices, *output, *gradient;
    struct array *table; /* a copy, from after the last step */
};

static pumice_status draw(struct trial *trial, int columns, struct steps *steps)
{
    enum { ENTRIES = STEPS * BATCH };
    TRY(TRIAL_ARRAY(trial, &steps->indices, "indices", PUMICE_I32, 1, ENTRIES));
    TRY(TRIAL_ARRAY(trial, &steps->gradient, "gradient", PUMICE_F32, ENTRIES, columns));
    TRY(TRIAL_ARRAY(trial, &steps->output, "output", PUMICE_F32, ENTRIES, columns,
                    .is_output = true));
    TRY(TRIAL_ARRAY(trial, &steps->table, "table", PUMICE_F16, ROWS, columns, .is_output = true));
    for (int at = 0; at < ENTRIES; at++)
        ((int32_t *)steps->indices->host)[at] =
            (int32_t)random_between(&trial->random, 0, ROWS - 1);
    for (int at = 0; at < ENTRIES * columns; at++)
        ((float *)steps->gradient->host)[at] = (float)random_between(&trial->random, 1, 9);
    return trial_upload(trial);
}

static pumice_status train(struct trial *trial, pumice_store *store, const struct steps *steps)
{
    pumice_table table = {sizeof table};
    TRY(pumice_store_get(store, 0, &table));
    for (int64_t step = 0; step < STEPS; step++) {
        int64_t first_value = step * BATCH * table.columns;
        pumice_embed_params forward = {sizeof forward,
                                       &table,
                                       1,
                                       BATCH,
                                       (int32_t *)steps->indices->device + step * BATCH,
                                       BATCH,
                                       .index_type = PUMICE_I32,
                                       .output = (float *)steps->output->device + first_value,
                                       .output_type = PUMICE_F32};
        pumice_backward_params backward = {sizeof backward, &forward,
                                           (float *)steps->gradient->device + first_value,
                                           .optimizer = PUMICE_SGD, .learning_rate = 1};
        if (step % 2)
            TRY(pumice_embed_prefetch(trial->queue, &forward));
        TRY(pumice_embed(trial->queue, &forward));
        TRY(pumice_embed_backward(trial->queue, &backward));
    }
    TRY(pumice_store_flush(trial->queue, store));
    TRY(pumice_copy(trial->queue, steps->table->device, table.data,
                    ROWS * (uint64_t)table.columns * sizeof(uint16_t)));
    return trial_download(trial);
}

static pumice_status check_column(const struct steps *steps, int column)
{
    double values[ROWS] = {0};
    const int32_t *indices = steps->indices->host;
    for (int first = 0; first < STEPS * BATCH; first += BATCH) {
        for (int at = first; at < first + BATCH; at++)
            TRY(array_expect(steps->output, at, column, values[indices[at]], 0));
        for (int at = first; at < first + BATCH; at++)
            values[indices[at]] -= array_given(steps->gradient, at, column);
    }
    for (int row = 0; row < ROWS; row++)
        TRY(array_expect(steps->table, row, column, values[row], 0));
    return PUMICE_OK;
}

static pumice_status run(struct trial *trial, int columns)
{
    struct steps steps;
    pumice_store *store;
    pumice_store_table table = {sizeof table,
                                .rows = ROWS,
                                .columns = columns,
                                .type = PUMICE_F16,
                                .placement = PUMICE_PLACE_HOST,
                                .cache_rows = CACHE_ROWS};
    pumice_store_options options = {sizeof options, &table, 1, .optimizer = PUMICE_SGD};
    DESCRIBE(trial, "f16 x %d", columns);
    TRY(draw(trial, columns, &steps));
    TRY(pumice_store_create(trial->queue, &options, &store));
    struct outcome outcome = {0};
    outcome_note(&outcome, train(trial, store, &steps));
    outcome_note(&outcome, pumice_queue_wait(trial->queue, PUMICE_FOREVER));
    outcome_note(&outcome, pumice_store_destroy(store));
    TRY(outcome_return(&outcome));
    for (int column = 0; column < columns; column++)
        TRY(check_column(&steps, column));
    return PUMICE_OK;
}

/* Rows of these widths are copied in accesses of 2, 4, 8 and 16 bytes. */
pumice_status sweep_cache(struct trial *trial)
{
    for (int columns = 1; columns <= MOST_COLUMNS; columns *= 2)
        TRY(trial_end_case(trial, run(trial, columns)));
    return PUMICE_OK;
}
