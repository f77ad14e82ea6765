/* Embedding bags: faults that other libraries had in the field, and wrong arguments. Each runs with
 * every kernel. */
#include <math.h>
#include <sys/mman.h>

#include "tests/c/support.h"

static const float four_rows[4][2] = {{1, -10}, {2, -20}, {4, -40}, {8, -80}};
static const char *kernel;
static pumice_table table;

#define FOR_EACH_KERNEL() \
    for (int index = 0; (kernel = pumice_embed_kernel(device, index)); index++)

/* Bags over `four_rows`, into an output that is all NaN. */
static pumice_embed_params bags(const int64_t *indices, int64_t count, const int64_t *offsets,
                                int64_t batch)
{
    table = (pumice_table){sizeof table, ON_DEVICE(four_rows), 4, 2, .type = PUMICE_F32};
    return (pumice_embed_params){sizeof(pumice_embed_params),
                                 &table,
                                 1,
                                 batch,
                                 on_device(indices, 8 * count),
                                 count,
                                 on_device(offsets, 8 * (batch + 1)),
                                 batch + 1,
                                 PUMICE_I64,
                                 .output = on_device(NULL, 8 * batch),
                                 .kernel = kernel};
}

static void expect_output(const pumice_embed_params *params, const float *expected)
{
    float found[16];
    fetch(found, params->output, 8 * params->batch);
    assert_memory_equal(found, expected, (size_t)(8 * params->batch));
}

static void expect_report(const char *message, pumice_bad_data expected)
{
    FAILS(PUMICE_BAD_DATA, message, pumice_queue_wait(queue, PUMICE_FOREVER));
    pumice_bad_data found = {.size = sizeof found};
    expected.size = sizeof expected;
    OK(pumice_last_bad_data(&found));
    assert_memory_equal(&found, &expected, sizeof found);
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));
}

static void an_empty_bag_gives_zeros(void **state)
{
    static const float expected[3][8] = {
        {3, -30, 0, 0, 8, -80}, {1.5F, -15, 0, 0, 8, -80}, {2, -10, 0, 0, 8, -80}};
    FOR_EACH_KERNEL ()
        for (pumice_pooling pooling = PUMICE_POOL_SUM; pooling <= PUMICE_POOL_MAX; pooling++) {
            pumice_embed_params some = bags((int64_t[]){0, 1, 3}, 3, (int64_t[]){0, 2, 2, 3, 3}, 4);
            pumice_embed_params none = bags(NULL, 0, (int64_t[]){0, 0, 0}, 2);
            some.pooling = none.pooling = pooling;
            OK(pumice_embed(queue, &some));
            OK(pumice_embed(queue, &none));
            expect_output(&some, expected[pooling]);
            expect_output(&none, (float[4]){0});
        }
}

static void a_bad_index_is_reported_and_adds_nothing(void **state)
{
    static const int64_t bad[] = {-1, 4, INT64_C(1) << 32, INT64_MIN};
    FOR_EACH_KERNEL ()
        for (int i = 0; i < COUNT_OF(bad); i++) {
            pumice_embed_params params =
                bags((int64_t[]){0, 1, bad[i], 2, 99}, 5, (int64_t[]){0, 1, 4, 5}, 3);
            OK(pumice_embed(queue, &params));
            expect_report("indices[2] is ",
                          (pumice_bad_data){0, PUMICE_BAD_INDEX, 0, 2, bad[i], 4});
            expect_output(&params, (float[]){1, -10, 6, -60, 0, 0});
        }
}

static void a_bad_offset_is_reported_and_empties_its_bag(void **state)
{
    static const struct {
        int64_t offsets[4], position;
        const char *message;
        float output[6];
    } cases[] = {
        {{0, 2, 1, 3}, 2, "offsets[2] is 1, below the offset before it", {3, -30, 0, 0, 6, -60}},
        {{0, 1, 2, 4}, 3, "offsets[3] is 4, outside the indices", {1, -10, 2, -20, 0, 0}},
        {{-1, 1, 2, 3}, 0, "offsets[0] is -1, outside", {0, 0, 2, -20, 4, -40}},
        {{0, INT64_MAX, 2, 3}, 1, "offsets[1] is 9223372036854775807", {0, 0, 0, 0, 4, -40}},
    };
    FOR_EACH_KERNEL ()
        for (int i = 0; i < COUNT_OF(cases); i++) {
            pumice_embed_params params = bags((int64_t[]){0, 1, 2}, 3, cases[i].offsets, 3);
            OK(pumice_embed(queue, &params));
            expect_report(cases[i].message,
                          (pumice_bad_data){0, PUMICE_BAD_OFFSET, 0, cases[i].position,
                                            cases[i].offsets[cases[i].position], 3});
            expect_output(&params, cases[i].output);
        }
}

static void of_many_bad_indices_the_first_is_reported(void **state)
{
    enum { COUNT = 20000 };
    static int32_t indices[COUNT];
    for (int i = 0; i < COUNT; i++)
        indices[i] = i < 777 ? 0 : 1000 + i;
    FOR_EACH_KERNEL () {
        table = (pumice_table){sizeof table, ON_DEVICE(four_rows), 4, 2, .type = PUMICE_F32};
        OK(pumice_embed(queue,
                        &(pumice_embed_params){sizeof(pumice_embed_params), &table, 1, COUNT,
                                               ON_DEVICE(indices), COUNT, .index_type = PUMICE_I32,
                                               .output = on_device(NULL, INT64_C(8) * COUNT),
                                               .kernel = kernel}));
        expect_report("indices[777] is 1777, but table 0 has 4 rows",
                      (pumice_bad_data){0, PUMICE_BAD_INDEX, 0, 777, 1777, 4});
    }
}

/* Only the last row is ever written, so on the CPU the table takes a page of memory. */
static void the_last_row_of_over_two_billion_elements_comes_back(void **state)
{
    enum { ROWS = 262144, COLUMNS = 8960 };
    uint64_t bytes = UINT64_C(2) * ROWS * COLUMNS;
    SKIP_UNLESS(!on_gpu() || info.memory_bytes > bytes + GIB, "the GPU has too little memory");
    uint16_t row[COLUMNS], found[COLUMNS], *data;
    for (int i = 0; i < COLUMNS; i++)
        row[i] = (uint16_t)(0x3000 + i);
    if (on_gpu())
        OK(pumice_alloc(device, PUMICE_MEMORY_DEVICE, bytes, (void **)&data));
    else
        data = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    OK(pumice_copy(queue, data + (int64_t)(ROWS - 1) * COLUMNS, row, sizeof row));
    table = (pumice_table){sizeof table, data, ROWS, COLUMNS, .type = PUMICE_F16};
    FOR_EACH_KERNEL ()
        for (pumice_pooling pooling = PUMICE_POOL_SUM; pooling <= PUMICE_POOL_NONE; pooling++) {
            pumice_embed_params params = {sizeof params,
                                          &table,
                                          1,
                                          1,
                                          on_device(&(int32_t){ROWS - 1}, 4),
                                          1,
                                          .index_type = PUMICE_I32,
                                          .output = on_device(NULL, sizeof row),
                                          .pooling = pooling,
                                          .kernel = kernel};
            OK(pumice_embed(queue, &params));
            fetch(found, params.output, sizeof found);
            assert_memory_equal(found, row, sizeof row);
        }
    if (on_gpu())
        OK(pumice_free(device, data));
    else
        munmap(data, bytes);
}

static void a_table_one_column_wide_works(void **state)
{
    FOR_EACH_KERNEL () {
        pumice_embed_params params = bags((int64_t[]){0, 2, 7}, 3, (int64_t[]){0, 2, 3}, 2);
        table.rows = 8;
        table.columns = 1;
        float found[2];
        OK(pumice_embed(queue, &params));
        fetch(found, params.output, sizeof found);
        assert_memory_equal(found, ((float[]){3, -80}), sizeof found);
    }
}

/* In f16 the sum would stick at 32. 0.01 is 0.010002 in f16, so 12,500 make 125.03, nearest 125. */
static void a_long_bag_is_summed_in_fp32(void **state)
{
    static int32_t zeros[12500];
    uint16_t hundredth = pumice_f16_from_float(0.01F), sum;
    table = (pumice_table){sizeof table, on_device(&hundredth, 2), 1, 1, .type = PUMICE_F16};
    FOR_EACH_KERNEL () {
        pumice_embed_params params = {sizeof params,
                                      &table,
                                      1,
                                      1,
                                      ON_DEVICE(zeros),
                                      COUNT_OF(zeros),
                                      .index_type = PUMICE_I32,
                                      .output = on_device(NULL, 2),
                                      .kernel = kernel};
        OK(pumice_embed(queue, &params));
        fetch(&sum, params.output, 2);
        assert_int_equal(sum, pumice_f16_from_float(125));
    }
}

static void padding_is_left_out_whatever_its_weight(void **state)
{
    FOR_EACH_KERNEL () {
        pumice_embed_params params = bags((int64_t[]){0, -1, 3, -1}, 4, (int64_t[]){0, 3, 4}, 2);
        table.has_padding = true;
        table.padding_index = -1;
        params.weights = ON_DEVICE(((float[]){2, NAN, 1, INFINITY}));
        params.pooling = PUMICE_POOL_MEAN;
        OK(pumice_embed(queue, &params));
        expect_output(&params, (float[]){5, -50, 0, 0});
    }
}

static void wrong_arguments_are_named(void **state)
{
    kernel = NULL;
    const pumice_embed_params good = bags((int64_t[]){0, 1, 2}, 3, (int64_t[]){0, 1, 3}, 2);
    const pumice_table good_table = table;
    pumice_embed_params params;
#define REFUSED(change, message)                 \
    params = good, table = good_table, (change); \
    FAILS(PUMICE_INVALID_ARGUMENT, message, pumice_embed(queue, &params))
    REFUSED(params.size = 0, "set it to sizeof(pumice_embed_params)");
    REFUSED(params.table_count = 0, "`table_count` is 0");
    REFUSED(params.batch = -1, "`batch` is -1");
    REFUSED(params.offset_count = 7, "`offset_count` is 7");
    REFUSED((params.offsets = NULL, params.offset_count = 0), "3 indices do not make 2 equal bags");
    REFUSED(params.index_type = PUMICE_F32, "`index_type` is f32");
    REFUSED(params.indices = NULL, "`indices` is NULL");
    REFUSED(params.indices = (const char *)good.indices + 4, "not aligned");
    REFUSED(params.output_stride = 1, "`output` has a stride of 1");
    REFUSED((params.pooling = PUMICE_POOL_MAX, params.weights = good.indices), "sum and mean");
    REFUSED(params.kernel = "fastest", "no kernel \"fastest\", only ");
    REFUSED(table.type = PUMICE_I32, "table 0: `type` is i32");
    REFUSED(table.columns = 0, "table 0: it has 0 columns");
    REFUSED(table.rows = INT64_MAX, "too large");
}

static void a_first_offset_other_than_zero_is_reported_on_request(void **state)
{
    FOR_EACH_KERNEL () {
        pumice_embed_params params = bags((int64_t[]){0, 1, 2}, 3, (int64_t[]){1, 3}, 1);
        OK(pumice_embed(queue, &params));
        expect_output(&params, (float[]){6, -60});
        params.offsets_start_at_zero = true;
        OK(pumice_embed(queue, &params));
        expect_report("offsets[0] is 1, and must be 0",
                      (pumice_bad_data){.kind = PUMICE_BAD_OFFSET, .value = 1, .limit = 3});
    }
}

static void rows_outside_the_offsets_are_zeroed_on_request(void **state)
{
    FOR_EACH_KERNEL ()
        for (int zeroes = 0; zeroes < 2; zeroes++) {
            float sevens[] = {7, 7, 7, 7, 7, 7, 7, 7}, found[8], rest = zeroes ? 0 : 7;
            pumice_embed_params params = bags((int64_t[]){0, 1, 2, 3}, 4, (int64_t[]){1, 3}, 1);
            params.pooling = PUMICE_POOL_NONE;
            params.output = ON_DEVICE(sevens);
            params.zeroes_unused_rows = zeroes;
            OK(pumice_embed(queue, &params));
            fetch(found, params.output, sizeof found);
            assert_memory_equal(found, ((float[]){rest, rest, 2, -20, 4, -40, rest, rest}),
                                sizeof found);
        }
}

static void skipping_bad_indices_still_reports_a_bad_offset(void **state)
{
    FOR_EACH_KERNEL () {
        pumice_embed_params params = bags((int64_t[]){9, 1, -3, 2}, 4, (int64_t[]){0, 4, 5}, 2);
        int64_t skipped = 0;
        params.pooling = PUMICE_POOL_MEAN;
        params.index_policy = PUMICE_SKIP_BAD_INDICES;
        params.skipped = on_device(&skipped, sizeof skipped);
        OK(pumice_embed(queue, &params));
        FAILS(PUMICE_BAD_DATA, "offsets[2] is 5", pumice_queue_wait(queue, PUMICE_FOREVER));
        expect_output(&params, (float[]){3, -30, 0, 0});
        fetch(&skipped, params.skipped, sizeof skipped);
        assert_int_equal(skipped, 2);
    }
}

/* FBGEMM's bags go by feature and then by rank, and its output by rank and then by feature. */
static void variable_batches_come_out_in_fbgemms_order(void **state)
{
    const size_t size = sizeof(pumice_feature);
    const pumice_feature features[] = {{size, 2, PUMICE_POOL_SUM, 0, 2},
                                       {size, 1, PUMICE_POOL_SUM, 4, 2},
                                       {size, 0, PUMICE_POOL_MAX, 4, 2},
                                       {size, 1, PUMICE_POOL_MAX, 6, 2}};
    FOR_EACH_KERNEL () {
        pumice_embed_params params =
            bags((int64_t[]){0, 1, 2, 3, 1, 2}, 6, (int64_t[]){0, 2, 3, 4, 6}, 4);
        params.tables = (pumice_table[]){table, table, table, table};
        params.table_count = 4;
        params.features = features;
        OK(pumice_embed(queue, &params));
        expect_output(&params, (float[]){3, -30, 4, -40, 8, -80, 4, -20});
    }
}

static void wrong_features_and_mixed_precisions_are_refused(void **state)
{
    kernel = NULL;
    pumice_embed_params good = bags((int64_t[]){0, 1}, 2, (int64_t[]){0, 1, 2}, 2), params;
    const pumice_feature plain = {sizeof plain, 1};
    pumice_feature features[2];
    pumice_table tables[2];
    good.tables = tables;
    good.table_count = 2;
    good.features = features;
#define REFUSED_WITH_FEATURES(change, part) \
    params = good;                          \
    features[0] = features[1] = plain;      \
    tables[0] = tables[1] = table;          \
    (change);                               \
    FAILS(PUMICE_INVALID_ARGUMENT, part, pumice_embed(queue, &params))
    REFUSED_WITH_FEATURES(features[1].batch = -1, "feature 1: `batch` is -1");
    REFUSED_WITH_FEATURES(features[1].batch = UINT32_MAX, "2^32 - 1 bags");
    REFUSED_WITH_FEATURES(features[1].batch = 5, "6 bags need 7");
    REFUSED_WITH_FEATURES(features[1].size = 16, "the first feature's");
    REFUSED_WITH_FEATURES(features[1].pooling = PUMICE_POOL_NONE, "all features are pooled");
    REFUSED_WITH_FEATURES(features[1].output_offset = 2, "needs an `output_stride`");
    REFUSED_WITH_FEATURES(features[1].output_stride = 2, "or none has");
    REFUSED_WITH_FEATURES(features[0].output_stride = 1, "a stride of 1");
    REFUSED_WITH_FEATURES((features[0].output_stride = 2, features[0].output_offset = -2),
                          "`output_offset` is -2");
    REFUSED_WITH_FEATURES((features[0].output_stride = 2, params.output_stride = 4),
                          "`output_stride` must be 0");
    REFUSED_WITH_FEATURES(params.index_policy = (pumice_index_policy)2, "`index_policy` is 2");
    REFUSED_WITH_FEATURES(tables[1].type = PUMICE_F64, "table 1: either all tables are f64");
    REFUSED_WITH_FEATURES(params.output_type = PUMICE_F64, "`output_type` is f64");
    REFUSED_WITH_FEATURES(params.weights_f64 = good.indices, "goes with f64 tables");
    REFUSED_WITH_FEATURES(
        (tables[0].type = tables[1].type = PUMICE_F64, params.output_type = PUMICE_F32),
        "must be f64, as the tables are");
}

/* The first table's bags run on into the third's, whose rows are narrower. */
static void offsets_that_cross_tables_read_nothing_outside(void **state)
{
    static const int64_t offsets[][7] = {{0, 4, 1, 1, 1, 2, 4}, {0, 2, 4, 3, 1, 2, 4}};
    FOR_EACH_KERNEL ()
        for (int i = 0; i < COUNT_OF(offsets); i++) {
            pumice_embed_params params = bags((int64_t[]){0, 0, 0, 0}, 4, offsets[i], 6);
            pumice_table tables[3] = {
                {sizeof table, on_device(NULL, 4096), 1, 1024, .type = PUMICE_F32}, table, table};
            params.tables = tables;
            params.table_count = 3;
            params.batch = 2;
            params.output = on_device(NULL, 16384);
            OK(pumice_embed(queue, &params));
            FAILS(PUMICE_BAD_DATA, i ? "offsets[3] is 3" : "offsets[2] is 1",
                  pumice_queue_wait(queue, PUMICE_FOREVER));
        }
}

/* More than are sorted together. */
static void thousands_of_tables_stand_side_by_side(void **state)
{
    enum { TABLES = 2100 };
    static pumice_table tables[TABLES];
    static int64_t indices[TABLES], offsets[TABLES + 1];
    static float found[TABLES][2];
    for (int t = 0; t < TABLES; t++) {
        indices[t] = t % 3;
        offsets[t + 1] = t + 1;
    }
    FOR_EACH_KERNEL () {
        pumice_embed_params params = bags(indices, TABLES, offsets, TABLES);
        for (int t = 0; t < TABLES; t++)
            tables[t] = table;
        params.tables = tables;
        params.table_count = TABLES;
        params.batch = 1;
        OK(pumice_embed(queue, &params));
        fetch(found, params.output, sizeof found);
        for (int t = 0; t < TABLES; t++)
            assert_memory_equal(found[t], four_rows[t % 3], sizeof found[t]);
    }
}

/* The device keeps copies of their descriptions, and must never use a stale one. */
static void many_tables_may_change_between_calls(void **state)
{
    enum { TABLES = 100 };
    static pumice_table tables[TABLES];
    static int64_t indices[TABLES], offsets[TABLES + 1];
    float found[TABLES][2];
    for (int t = 0; t <= TABLES; t++)
        offsets[t] = t;
    kernel = NULL;
    pumice_embed_params params = bags(indices, TABLES, offsets, TABLES);
    params.tables = tables;
    params.table_count = TABLES;
    params.batch = 1;
    for (int call = 0; call < 4; call++) {
        for (int t = 0; t < TABLES; t++) {
            tables[t] = table;
            tables[t].data = (float *)table.data + (t == 77 ? 2 * (call % 3) : 0);
            tables[t].rows = 1;
        }
        OK(pumice_embed(queue, &params));
        fetch(found, params.output, sizeof found);
        for (int t = 0; t < TABLES; t++)
            assert_memory_equal(found[t], four_rows[t == 77 ? call % 3 : 0], sizeof found[t]);
    }
}

/* A launch this large divides its blocks among the tables by their lookups. */
static void a_table_with_most_of_the_lookups_leaves_no_bag_out(void **state)
{
    enum { TABLES = 6, LONGER = 2, LENGTH = 20 };
    int64_t batch = 333 * (int64_t)info.compute_units + 1, bag_count = TABLES * batch;
    int64_t *indices = malloc((size_t)(batch * (TABLES + LENGTH)) * sizeof *indices);
    int64_t *offsets = calloc((size_t)bag_count + 1, sizeof *offsets);
    float (*found)[2] = malloc((size_t)bag_count * sizeof *found);
    for (int64_t bag = 0, at = 0; bag < bag_count; offsets[++bag] = at)
        for (int i = 0; i < (bag / batch == LONGER ? LENGTH : 1); i++)
            indices[at++] = bag % 3;
    kernel = NULL;
    pumice_embed_params params = bags(indices, offsets[bag_count], offsets, bag_count);
    params.tables = (pumice_table[TABLES]){table, table, table, table, table, table};
    params.table_count = TABLES;
    params.batch = batch;
    OK(pumice_embed(queue, &params));
    fetch(found, params.output, bag_count * (int64_t)sizeof *found);
    for (int64_t bag = 0; bag < bag_count; bag++)
        assert_true(found[bag % batch * TABLES + bag / batch][0] ==
                    four_rows[bag % 3][0] * (float)(offsets[bag + 1] - offsets[bag]));
    free(indices);
    free(offsets);
    free(found);
}

struct outcome {
    pumice_status status;
    pumice_bad_data report;
    int64_t skipped;
};

/* Pools into an output that starts `shift` floats past an aligned address. */
static struct outcome pool_shifted(pumice_embed_params params, int64_t bytes, int shift,
                                   void *found)
{
    struct outcome outcome = {.report.size = sizeof outcome.report};
    int64_t *skipped = on_device(&outcome.skipped, sizeof outcome.skipped);
    params.output = (float *)on_device(NULL, bytes + 4) + shift;
    params.skipped = params.index_policy == PUMICE_SKIP_BAD_INDICES ? skipped : NULL;
    OK(pumice_embed(queue, &params));
    outcome.status = pumice_queue_wait(queue, PUMICE_FOREVER);
    if (outcome.status != PUMICE_OK)
        OK(pumice_last_bad_data(&outcome.report));
    fetch(found, params.output, bytes);
    fetch(&outcome.skipped, skipped, sizeof outcome.skipped);
    return outcome;
}

/* A GPU pools tables of one width without tiles, unless the output is unaligned. The long bags'
 * launch comes first or second, by whether the batch divides the indices. */
static void tables_of_one_width_give_the_bits_and_reports_of_any_others(void **state)
{
    enum fault { NO_FAULT, BAD_INDEX, SKIPPED_INDEX, BAD_OFFSET, BAD_START, FAULTS };
    enum { BATCH = 7, BAGS = 2 * BATCH, ROWS = 11, WIDEST = 264, COUNT = 60 * BATCH };
    static const int widths[] = {12, 40, 128, WIDEST};
    static float rows[ROWS * WIDEST], weights[COUNT], found[2][BAGS * WIDEST];
    for (int i = 0; i < COUNT_OF(rows); i++)
        rows[i] = weights[i % COUNT] = sinf((float)i);
    for (int i = 0; i < FAULTS * COUNT_OF(widths); i++) {
        enum fault fault = (enum fault)(i % FAULTS);
        int64_t indices[COUNT], count = COUNT - i % 2;
        int64_t offsets[BAGS + 1] = {0, 1, 1, 3, 6, 10, 15, 85, 94, 127, 127, 400, 402, 410, count};
        for (int at = 0; at < COUNT; at++)
            indices[at] = (fault == BAD_INDEX || fault == SKIPPED_INDEX) && at % 50 == 49
                              ? -at
                              : at * 7 % ROWS;
        offsets[0] = fault == BAD_START;
        offsets[4] = fault == BAD_OFFSET ? 2 : offsets[4];
        kernel = NULL;
        pumice_embed_params params = bags(indices, count, offsets, BAGS);
        table = (pumice_table){sizeof table,       ON_DEVICE(rows),    ROWS,
                               widths[i / FAULTS], .type = PUMICE_F32, .has_padding = true,
                               .padding_index = 3};
        params.tables = (pumice_table[]){table, table};
        params.table_count = 2;
        params.batch = BATCH;
        params.weights = ON_DEVICE(weights);
        params.pooling = i % 3 ? PUMICE_POOL_SUM : PUMICE_POOL_MEAN;
        params.offsets_start_at_zero = true;
        if (fault == SKIPPED_INDEX)
            params.index_policy = PUMICE_SKIP_BAD_INDICES;

        int64_t bytes = BAGS * table.columns * (int64_t)sizeof(float);
        struct outcome aligned = pool_shifted(params, bytes, 0, found[0]);
        struct outcome shifted = pool_shifted(params, bytes, 1, found[1]);
        assert_memory_equal(found[0], found[1], (size_t)bytes);
        assert_memory_equal(&aligned.report, &shifted.report, sizeof aligned.report);
        assert_int_equal(aligned.status,
                         fault == NO_FAULT || fault == SKIPPED_INDEX ? PUMICE_OK : PUMICE_BAD_DATA);
        assert_int_equal(aligned.skipped, fault == SKIPPED_INDEX ? COUNT / 50 : 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(an_empty_bag_gives_zeros),
        DEVICE_TEST(offsets_that_cross_tables_read_nothing_outside),
        DEVICE_TEST(thousands_of_tables_stand_side_by_side),
        DEVICE_TEST(a_bad_index_is_reported_and_adds_nothing),
        DEVICE_TEST(a_bad_offset_is_reported_and_empties_its_bag),
        DEVICE_TEST(of_many_bad_indices_the_first_is_reported),
        DEVICE_TEST(the_last_row_of_over_two_billion_elements_comes_back),
        DEVICE_TEST(a_table_one_column_wide_works),
        DEVICE_TEST(a_long_bag_is_summed_in_fp32),
        DEVICE_TEST(padding_is_left_out_whatever_its_weight),
        DEVICE_TEST(a_first_offset_other_than_zero_is_reported_on_request),
        DEVICE_TEST(rows_outside_the_offsets_are_zeroed_on_request),
        DEVICE_TEST(many_tables_may_change_between_calls),
        DEVICE_TEST(a_table_with_most_of_the_lookups_leaves_no_bag_out),
        DEVICE_TEST(tables_of_one_width_give_the_bits_and_reports_of_any_others),
        DEVICE_TEST(skipping_bad_indices_still_reports_a_bad_offset),
        DEVICE_TEST(variable_batches_come_out_in_fbgemms_order),
        DEVICE_TEST(wrong_arguments_are_named),
        DEVICE_TEST(wrong_features_and_mixed_precisions_are_refused),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
