/* Stores: placement, caches and checkpoints. */
#include <math.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/random.h"
#include "runtime/device.h"
#include "tests/c/support.h"

#define NEEDS_CACHES() \
    SKIP_UNLESS(device_runs_kernels(device), "the CPU has one memory, and no cache")

enum {
    TABLES = 3,
    FEATURES = 4,
    ROWS = 1000,
    BATCH = 32,
    BAG = 6,
    INDICES = FEATURES * BATCH * BAG
};
enum { WIDTH = 16 + 5 + 72 + 16 }; /* the last feature shares the first table */

struct model {
    pumice_store *store;
    pumice_table tables[FEATURES];
};

static pumice_store_counters counters_of_store(pumice_store *store)
{
    pumice_store_counters counters = {.size = sizeof counters};
    OK(pumice_store_read_counters(queue, store, &counters));
    return counters;
}

static int64_t bytes_of(const pumice_table *table)
{
    return table->rows * table->stride * pumice_type_bytes(table->type);
}

static struct model model_of(pumice_optimizer optimizer, pumice_placement placement,
                             int64_t cache_rows)
{
    const size_t size = sizeof(pumice_store_table);
    const pumice_store_table tables[TABLES] = {
        {size, "users", ROWS, 16, PUMICE_F16, 0, placement, cache_rows},
        {size, "odd", ROWS, 5, PUMICE_BF16, 0, placement, cache_rows},
        {size, NULL, ROWS, 72, PUMICE_F32, 0, placement, cache_rows / 2},
    };
    struct model model;
    OK(pumice_store_create(queue,
                           &(pumice_store_options){sizeof(pumice_store_options), tables, TABLES,
                                                   .optimizer = optimizer},
                           &model.store));
    for (int i = 0; i < FEATURES; i++) {
        model.tables[i].size = sizeof(pumice_table);
        OK(pumice_store_get(model.store, i % TABLES, &model.tables[i]));
    }
    return model;
}

/* Low rows are the likeliest, so some stay cached while others come and go. */
static pumice_embed_params batch_of(const struct model *model, int step)
{
    int32_t indices[INDICES];
    float weights[INDICES];
    struct random random = {(uint64_t)step};
    for (int i = 0; i < INDICES; i++) {
        indices[i] = (int32_t)pow(ROWS, (random_real(&random) + 1) / 2);
        weights[i] = (float)random_real(&random);
    }
    pumice_pooling pooling = (pumice_pooling)(step % 3);
    return (pumice_embed_params){sizeof(pumice_embed_params),
                                 model->tables,
                                 FEATURES,
                                 BATCH,
                                 ON_DEVICE(indices),
                                 INDICES,
                                 .index_type = PUMICE_I32,
                                 .weights = pooling == PUMICE_POOL_SUM ? ON_DEVICE(weights) : NULL,
                                 .output = on_device(NULL, (int64_t)4 * BATCH * WIDTH),
                                 .output_type = PUMICE_F32,
                                 .pooling = pooling};
}

/* Everything that a run of training gives. */
struct history {
    float outputs[8][BATCH * WIDTH], weight_gradients[8][INDICES];
    char tables[TABLES][4 * 72 * ROWS];
};

static void train(const struct model *model, int first, int end, pumice_queue *ahead,
                  struct history *history)
{
    static float gradient[BATCH * WIDTH];
    struct random random = {99};
    for (int i = 0; i < BATCH * WIDTH; i++)
        gradient[i] = (float)random_real(&random);
    pumice_embed_params batches[9];
    float *on_card = ON_DEVICE(gradient),
          *weight_gradients = on_device(NULL, sizeof history->weight_gradients);
    for (int step = first; step <= end; step++)
        batches[step] = batch_of(model, step);
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));

    for (int64_t step = first; step < end; step++) {
        OK(pumice_embed(queue, &batches[step]));
        if (ahead)
            OK(pumice_embed_prefetch(ahead, &batches[step + 1]));
        OK(pumice_embed_backward(
            queue, &(pumice_backward_params){
                       sizeof(pumice_backward_params), &batches[step], on_card,
                       .optimizer = model->tables[0].optimizer, .learning_rate = 0.1F,
                       .weight_gradients =
                           batches[step].weights ? weight_gradients + step * INDICES : NULL}));
    }
    for (int64_t step = first; step < end; step++) {
        fetch(history->outputs[step], batches[step].output, sizeof history->outputs[step]);
        fetch(history->weight_gradients[step], weight_gradients + step * INDICES,
              sizeof history->weight_gradients[step]);
    }
}

static void finish(const struct model *model, struct history *history)
{
    OK(pumice_store_flush(queue, model->store));
    for (int i = 0; i < TABLES; i++)
        fetch(history->tables[i], model->tables[i].data, bytes_of(&model->tables[i]));
    OK(pumice_store_destroy(model->store));
}

static struct history expected, found;

static void expect_as_on_the_device(pumice_optimizer optimizer)
{
    struct model model = model_of(optimizer, PUMICE_PLACE_DEVICE, 0);
    train(&model, 0, 8, NULL, &expected);
    finish(&model, &expected);
    assert_true(expected.outputs[7][0] != 0);
}

/* The smallest cache overflows in every batch, and the largest never evicts. */
static void placement_and_caches_change_no_bit(void **state)
{
    NEEDS_CACHES();
    static const int64_t cache_rows[] = {0, 16, 160, ROWS};
    for (int i = 0; i < 2 * COUNT_OF(cache_rows); i++) {
        pumice_optimizer optimizer = (pumice_optimizer)(PUMICE_SGD + i % 5);
        pumice_queue *ahead = NULL;
        if (i % 2)
            OK(pumice_queue_create(device, NULL, &ahead));
        expect_as_on_the_device(optimizer);
        struct model model = model_of(optimizer, PUMICE_PLACE_HOST, cache_rows[i / 2]);
        train(&model, 0, 8, ahead, &found);
        OK(pumice_queue_destroy(ahead));
        pumice_store_counters counters = counters_of_store(model.store);
        assert_int_equal(counters.hits + counters.misses, i < 2 ? 0 : 8 * INDICES);
        if (cache_rows[i / 2] == 160)
            assert_true(counters.hits > 0 && counters.written > 0);
        finish(&model, &found);
        assert_memory_equal(&found, &expected, sizeof found);
    }
}

static void a_row_crosses_the_link_once_and_a_prefetch_makes_it_a_hit(void **state)
{
    NEEDS_CACHES();
    struct model model = model_of(PUMICE_SGD, PUMICE_PLACE_HOST, ROWS);
    pumice_embed_params batch = batch_of(&model, 1);
    int32_t indices[INDICES];
    bool used[TABLES][ROWS] = {0};
    int distinct = 0;
    fetch(indices, batch.indices, sizeof indices);
    for (int i = 0; i < INDICES; i++) {
        bool *seen = &used[i / (BATCH * BAG) % TABLES][indices[i]];
        distinct += !*seen;
        *seen = true;
    }
    OK(pumice_embed_prefetch(queue, &batch));
    OK(pumice_embed(queue, &batch));
    OK(pumice_embed_backward(queue,
                             &(pumice_backward_params){sizeof(pumice_backward_params), &batch,
                                                       batch.output, .optimizer = PUMICE_SGD}));
    for (int twice = 0; twice < 2; twice++)
        OK(pumice_store_flush(queue, model.store));
    pumice_store_counters counters = counters_of_store(model.store);
    assert_int_equal(counters.hits, INDICES);
    assert_int_equal(counters.filled, distinct);
    assert_int_equal(counters.written, distinct);

    OK(pumice_store_evict(queue, model.store));
    OK(pumice_embed(queue, &batch));
    assert_int_equal(counters_of_store(model.store).misses, INDICES);
    OK(pumice_store_destroy(model.store));
}

static void auto_fills_the_budget_with_small_tables_and_then_caches(void **state)
{
    NEEDS_CACHES();
    const size_t size = sizeof(pumice_store_table);
    pumice_store_table tables[] = {{size, "large", 40000, 64, PUMICE_F16},
                                   {size, "small", 1000, 64, PUMICE_F16},
                                   {size, "middling", 4000, 64, .quantization = PUMICE_INT8_FUSED}};
    pumice_store_options options = {sizeof options, tables, 3, .device_bytes = MIB,
                                    PUMICE_ROWWISE_ADAGRAD};
    pumice_store *store;
    OK(pumice_store_create(queue, &options, &store));
    pumice_store_counters counters = counters_of_store(store);
    assert_int_equal(counters.host_tables, 1);
    assert_int_equal(counters.host_bytes, 40000 * 128);
    assert_in_range(counters.device_bytes, MIB - 2048, MIB);
    for (int i = 0; i < 3; i++) {
        pumice_table table = {.size = sizeof table};
        OK(pumice_store_get(store, i, &table));
        assert_int_equal(table.cache != NULL, i == 0);
    }
    OK(pumice_store_destroy(store));

    tables[0].placement = PUMICE_PLACE_DEVICE;
    FAILS(PUMICE_NO_MEMORY, "take 5280000 bytes, and `device_bytes` is 1048576",
          pumice_store_create(queue, &options, &store));
}

static void a_cache_serves_only_its_own_table(void **state)
{
    NEEDS_CACHES();
    struct model model = model_of(PUMICE_NO_OPTIMIZER, PUMICE_PLACE_HOST, 64),
                 other = model_of(PUMICE_SGD, PUMICE_PLACE_HOST, 64);
    pumice_embed_params batch = batch_of(&model, 1);
    pumice_backward_params backward = {sizeof backward, &batch, batch.output,
                                       .optimizer = PUMICE_SGD};
    FAILS(PUMICE_INVALID_ARGUMENT, "table \"users\": its cache is read-only",
          pumice_embed_backward(queue, &backward));
    model.tables[3] = other.tables[3];
    FAILS(PUMICE_INVALID_ARGUMENT, "table \"users\": its cache is of another store",
          pumice_embed(queue, &batch));
    model.tables[1].rows--;
    FAILS(PUMICE_INVALID_ARGUMENT, "table \"odd\": its cache is of another table",
          pumice_embed(queue, &batch));
    OK(pumice_store_destroy(model.store));
    OK(pumice_store_destroy(other.store));
}

static void a_write_from_outside_shows_once_the_cache_is_invalidated(void **state)
{
    NEEDS_CACHES();
    struct model model = model_of(PUMICE_SGD, PUMICE_PLACE_HOST, ROWS);
    train(&model, 0, 2, NULL, &found);
    for (int i = 0; i < TABLES; i++) {
        OK(pumice_fill(queue, model.tables[i].data, (uint64_t)bytes_of(&model.tables[i]), "", 1));
        OK(pumice_store_invalidate(queue, model.store, i));
    }
    FAILS(PUMICE_INVALID_ARGUMENT, "no table 3", pumice_store_invalidate(queue, model.store, 3));
    train(&model, 1, 2, NULL, &found);
    assert_memory_equal(found.outputs[1], (float[BATCH * WIDTH]){0}, sizeof found.outputs[1]);
    OK(pumice_store_destroy(model.store));
}

/* The last feature has the first table. */
static void errors_give_the_tables_name(void **state)
{
    for (pumice_placement placement = PUMICE_PLACE_DEVICE; placement <= PUMICE_PLACE_HOST;
         placement++) {
        struct model model = model_of(PUMICE_SGD, placement, 16);
        pumice_embed_params batch = batch_of(&model, 1);
        pumice_backward_params step = {sizeof step, &batch, batch.output, .optimizer = PUMICE_SGD};
        OK(pumice_fill(queue, (int32_t *)batch.indices + INDICES - 1, 4, &(int32_t){ROWS}, 4));
        for (int backward = 0; backward < 2; backward++) {
            OK(backward ? pumice_embed_backward(queue, &step) : pumice_embed(queue, &batch));
            FAILS(PUMICE_BAD_DATA, "is 1000, but table \"users\" has 1000 rows",
                  pumice_queue_wait(queue, PUMICE_FOREVER));
        }
        model.tables[1].stride = 1;
        FAILS(PUMICE_INVALID_ARGUMENT, "table \"odd\": `data` has a stride",
              pumice_embed(queue, &batch));
        OK(pumice_store_destroy(model.store));
    }
}

/* ---- Checkpoints ---- */

static char path[4096];

static void name_checkpoint(void)
{
    snprintf(path, sizeof path, "%s-%d.safetensors", beside_program("checkpoint"), (int)getpid());
}

static void training_resumes_bit_for_bit_in_another_placement(void **state)
{
    name_checkpoint();
    for (pumice_optimizer optimizer = PUMICE_SGD; optimizer <= PUMICE_PARTIAL_ROWWISE_ADAM;
         optimizer++) {
        expect_as_on_the_device(optimizer);
        struct model first = model_of(
            optimizer, optimizer == PUMICE_SGD ? PUMICE_PLACE_DEVICE : PUMICE_PLACE_HOST, 200);
        train(&first, 0, 4, NULL, &found);
        OK(pumice_store_save(queue, first.store, path));
        OK(pumice_store_destroy(first.store));

        struct model second = model_of(
            optimizer, optimizer == PUMICE_ADAGRAD ? PUMICE_PLACE_DEVICE : PUMICE_PLACE_HOST, 400);
        train(&second, 4, 6, NULL,
              &found); /* leaves dirty lines, which must not outlive the load */
        OK(pumice_store_load(queue, second.store, path));
        train(&second, 4, 8, NULL, &found);
        finish(&second, &found);
        assert_memory_equal(&found, &expected, sizeof found);
    }
    unlink(path);
}

/* A rank's shard of a small table may have no rows. */
static void empty_tables_are_trained_saved_and_loaded(void **state)
{
    name_checkpoint();
    const size_t size = sizeof(pumice_store_table);
    const pumice_store_table given[] = {{size, "none", 0, 2, PUMICE_F16},
                                        {size, "one", 1, 2, PUMICE_F32},
                                        {size, "far", 0, 2, PUMICE_F16, 0, PUMICE_PLACE_HOST, 8}};
    for (pumice_optimizer optimizer = PUMICE_SGD; optimizer <= PUMICE_PARTIAL_ROWWISE_ADAM;
         optimizer++) {
        pumice_store *store;
        pumice_store_options options = {sizeof options, given, 3, .optimizer = optimizer};
        OK(pumice_store_create(queue, &options, &store));
        pumice_table tables[3] = {{sizeof *tables}, {sizeof *tables}, {sizeof *tables}};
        for (int i = 0; i < 3; i++)
            OK(pumice_store_get(store, i, &tables[i]));
        float output[6] = {1, 1, 1, 1, 1, 1};
        pumice_embed_params batch = {sizeof batch,
                                     tables,
                                     3,
                                     1,
                                     on_device((int32_t[3]){0}, 12),
                                     3,
                                     .index_type = PUMICE_I32,
                                     .output = ON_DEVICE(output),
                                     .output_type = PUMICE_F32,
                                     .index_policy = PUMICE_SKIP_BAD_INDICES};
        pumice_backward_params step = {sizeof step, &batch, batch.output, .optimizer = optimizer,
                                       .learning_rate = 1};
        OK(pumice_embed_backward(queue, &step));
        OK(pumice_store_save(queue, store, path));
        OK(pumice_store_load(queue, store, path));
        OK(pumice_embed(queue, &batch));
        fetch(output, batch.output, sizeof output);
        for (int i = 0; i < 6; i++)
            assert_true(fabsf(output[i] + (float)(i / 2 == 1)) < 1e-6F);
        OK(pumice_store_destroy(store));
    }
    unlink(path);
}

static void a_file_that_does_not_fit_changes_nothing(void **state)
{
    name_checkpoint();
    struct model saved = model_of(PUMICE_ADAGRAD, PUMICE_PLACE_AUTO, 0);
    OK(pumice_store_save(queue, saved.store, path));
    OK(pumice_store_destroy(saved.store));

    expect_as_on_the_device(PUMICE_ROWWISE_ADAGRAD);
    struct model model = model_of(PUMICE_ROWWISE_ADAGRAD, PUMICE_PLACE_HOST, 200);
    train(&model, 0, 8, NULL, &found);
    FAILS(PUMICE_FILE_ERROR,
          "\"users.optimizer_state\" is F32 (1000, 16), and the store's is F32 (1000)",
          pumice_store_load(queue, model.store, path));
    assert_int_equal(truncate(path, 5000), 0);
    FAILS(PUMICE_FILE_ERROR, "truncated", pumice_store_load(queue, model.store, path));
    unlink(path);
    FAILS(PUMICE_FILE_ERROR, "No such file", pumice_store_load(queue, model.store, path));
    finish(&model, &found);
    assert_memory_equal(&found, &expected, sizeof found);
}

/* Saves zeros, where a file may have only 64 KiB: at that point the process is killed, or the write
 * fails. */
static bool killed;

static int save_past_the_limit(void)
{
    struct model zeros = model_of(PUMICE_SGD, PUMICE_PLACE_AUTO, 0);
    signal(SIGXFSZ, killed ? _exit : SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){64 * KIB, 64 * KIB});
    return (int)pumice_store_save(queue, zeros.store, path);
}

static void a_kill_or_a_full_disk_leaves_the_last_checkpoint(void **state)
{
    SKIP_UNLESS(!on_gpu(), "a forked child cannot use the GPU");
    name_checkpoint();
    expect_as_on_the_device(PUMICE_SGD);
    struct model model = model_of(PUMICE_SGD, PUMICE_PLACE_AUTO, 0);
    train(&model, 0, 8, NULL, &found);
    OK(pumice_store_save(queue, model.store, path));
    for (int i = 0; i < 2; i++) {
        killed = i;
        assert_int_equal(in_child(save_past_the_limit), killed ? SIGXFSZ : PUMICE_FILE_ERROR);
    }
    OK(pumice_store_destroy(model.store));
    model = model_of(PUMICE_SGD, PUMICE_PLACE_AUTO, 0);
    OK(pumice_store_load(queue, model.store, path));
    finish(&model, &found);
    assert_memory_equal(&found, &expected, sizeof found);
    unlink(path);
}

static void wrong_tables_are_refused(void **state)
{
    const pumice_store_table good = {sizeof good, "a", 10, 4, PUMICE_F16};
    pumice_store_table tables[2] = {good};
    pumice_store_options options = {sizeof options, tables, 2, .optimizer = PUMICE_ADAGRAD};
    pumice_store *store;
#define REFUSED(change, part) \
    tables[1] = good;         \
    (change);                 \
    FAILS(PUMICE_INVALID_ARGUMENT, part, pumice_store_create(queue, &options, &store))
    REFUSED(tables[1].name = "a", "two tensors would be called \"a");
    REFUSED(tables[1].name = "a.optimizer_state", "two tensors would be called");
    REFUSED(tables[1].name = "\xff", "must be UTF-8");
    REFUSED(tables[1].rows = -1, "table \"a\": it has -1 rows");
    REFUSED(tables[1].rows = INT64_MAX, "2^44 bytes");
    REFUSED(tables[1].type = PUMICE_F64, "`type` is f64");
    REFUSED(tables[1].columns = 0, "0 columns");
    REFUSED(tables[1].quantization = PUMICE_INT4_TBE, "must be u8, not f16");
    REFUSED(tables[1].cache_rows = -5, "`cache_rows` is -5");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(placement_and_caches_change_no_bit),
        DEVICE_TEST(a_row_crosses_the_link_once_and_a_prefetch_makes_it_a_hit),
        DEVICE_TEST(auto_fills_the_budget_with_small_tables_and_then_caches),
        DEVICE_TEST(a_cache_serves_only_its_own_table),
        DEVICE_TEST(a_write_from_outside_shows_once_the_cache_is_invalidated),
        DEVICE_TEST(errors_give_the_tables_name),
        DEVICE_TEST(empty_tables_are_trained_saved_and_loaded),
        DEVICE_TEST(training_resumes_bit_for_bit_in_another_placement),
        DEVICE_TEST(a_file_that_does_not_fit_changes_nothing),
        DEVICE_TEST(a_kill_or_a_full_disk_leaves_the_last_checkpoint),
        DEVICE_TEST(wrong_tables_are_refused),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
