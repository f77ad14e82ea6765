/* Checkpoints that are damaged, in the way, or saved while other things go on. test_store.c has the
 * ordinary cases. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/c/support.h"

enum { COLUMNS = 4, MANY_ROWS = 1 << 15 };

static char path[4096];

static int set_up(void **state)
{
    snprintf(path, sizeof path, "%s-%d", beside_program("checkpoint"), (int)getpid());
    return open_queue(state);
}

static int tear_down(void **state)
{
    unlink(path);
    return close_queue(state);
}

#define FILE_TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

/* Two tables, all of whose values and state are `value`. */
struct model {
    pumice_store *store;
    pumice_table tables[2];
};

static void fill_floats(float *memory, int64_t count, float value)
{
    OK(pumice_fill(queue, memory, (uint64_t)count * sizeof value, &value, sizeof value));
}

static struct model model_of(int64_t rows, pumice_optimizer optimizer, float value)
{
    const pumice_store_table tables[] = {{sizeof *tables, "a", rows, COLUMNS, PUMICE_F32},
                                         {sizeof *tables, "b", rows, COLUMNS, PUMICE_F32}};
    struct model model = {0};
    pumice_store_options options = {sizeof options, tables, 2, .optimizer = optimizer};
    OK(pumice_store_create(queue, &options, &model.store));
    for (int i = 0; i < 2; i++) {
        model.tables[i].size = sizeof *model.tables;
        OK(pumice_store_get(model.store, i, &model.tables[i]));
        fill_floats(model.tables[i].data, rows * COLUMNS, value);
        if (model.tables[i].optimizer_state)
            fill_floats(model.tables[i].optimizer_state, rows, value);
    }
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));
    return model;
}

static float first_of(const float *memory)
{
    float value;
    fetch(&value, memory, sizeof value);
    return value;
}

static void expect_floats(const float *memory, int64_t count, float value)
{
    static float found[MANY_ROWS * COLUMNS];
    fetch(found, memory, count * (int64_t)sizeof value);
    int64_t equal = 0;
    for (int64_t i = 0; i < count; i++)
        equal += found[i] == value;
    assert_int_equal(equal, count);
}

static void expect_all(const struct model *model, float value)
{
    for (const pumice_table *table = model->tables; table < model->tables + 2; table++) {
        expect_floats(table->data, table->rows * COLUMNS, value);
        if (table->optimizer_state)
            expect_floats(table->optimizer_state, table->rows, value);
    }
}

static void save_model(int64_t rows, pumice_optimizer optimizer, float value)
{
    struct model model = model_of(rows, optimizer, value);
    OK(pumice_store_save(queue, model.store, path));
    OK(pumice_store_destroy(model.store));
}

/* ---- Damage ---- */

/* Some bits of the header mean nothing to a load, such as those of the optimizer's name. */
static void no_flipped_bit_is_loaded(void **state)
{
    SKIP_UNLESS(!on_gpu(), "the files are checked in the same way for every device");
    struct file_contents file;
    uint64_t header_bytes;
    save_model(2, PUMICE_ROWWISE_ADAGRAD, 7);
    OK(file_load(path, MIB, &file));
    memcpy(&header_bytes, file.data, sizeof header_bytes);
    struct model model = model_of(2, PUMICE_ROWWISE_ADAGRAD, 7);
    int descriptor = open(path, O_WRONLY);
    for (size_t bit = 0; bit < 8 * file.bytes; bit++) {
        unsigned char flipped = file.data[bit / 8] ^ (unsigned char)(1 << bit % 8);
        assert_int_equal(pwrite(descriptor, &flipped, 1, (off_t)(bit / 8)), 1);
        if (bit / 8 >= sizeof header_bytes + header_bytes)
            FAILS(PUMICE_FILE_ERROR, "is damaged", pumice_store_load(queue, model.store, path));
        else
            pumice_store_load(queue, model.store, path);
        expect_all(&model, 7);
        assert_int_equal(pwrite(descriptor, file.data + bit / 8, 1, (off_t)(bit / 8)), 1);
    }
    close(descriptor);
    file_unload(&file);
    OK(pumice_store_load(queue, model.store, path));
    OK(pumice_store_destroy(model.store));
}

static int reads_before_truncation = -1;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
ssize_t __real_pread(int descriptor, void *data, size_t bytes, off_t at);

ssize_t __wrap_pread(int descriptor, void *data, size_t bytes, off_t at)
{
    if (reads_before_truncation == 0)
        assert_int_equal(truncate(path, 0), 0);
    if (reads_before_truncation >= 0)
        reads_before_truncation--;
    return __real_pread(descriptor, data, bytes, at);
}
// NOLINTEND(bugprone-reserved-identifier)

static void a_truncation_at_any_moment_is_an_error(void **state)
{
    struct model model = model_of(1000, PUMICE_SGD, 1);
    int partial_loads = 0;
    for (int reads = 0;; reads++) {
        save_model(1000, PUMICE_SGD, 2);
        reads_before_truncation = reads;
        pumice_status status = pumice_store_load(queue, model.store, path);
        if (reads_before_truncation >= 0)
            break;
        FAILS(PUMICE_FILE_ERROR, "it was truncated while in use", status);
        if (strstr(pumice_last_error(), "the tables are partly loaded"))
            partial_loads++;
        else
            expect_all(&model, 1);
    }
    reads_before_truncation = -1;
    assert_int_equal(partial_loads, 2);
    expect_all(&model, 2);
    OK(pumice_store_destroy(model.store));
}

/* ---- What is at the path ---- */

static void only_a_writable_checkpoint_is_replaced(void **state)
{
    static const char other[] = "\x36\0\0\0\0\0\0\0"
                                "{\"w\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]}} x";
    struct model model = model_of(2, PUMICE_SGD, 1);
    GIVES(PUMICE_FILE_ERROR, pumice_store_load(queue, model.store, path));
    assert_int_equal(errno, ENOENT);
    FILE *out = must_open(path, "w");
    fwrite(other, 1, sizeof other - 1, out);
    fclose(out);
    GIVES(PUMICE_FILE_ERROR, pumice_store_save(queue, model.store, path));
    assert_int_equal(errno, EEXIST);
    expect_message("is not a checkpoint", __FILE__, __LINE__);
    GIVES(PUMICE_FILE_ERROR, pumice_store_load(queue, model.store, path));
    assert_int_equal(errno, 0);
    expect_message("its 1 are: w", __FILE__, __LINE__);

    assert_int_equal(truncate(path, 0), 0); /* as mkstemp leaves it */
    save_model(2, PUMICE_SGD, 2);
    assert_int_equal(chmod(path, 0444), 0);
    FAILS(PUMICE_FILE_ERROR, "write-protected", pumice_store_save(queue, model.store, path));
    OK(pumice_store_load(queue, model.store, path));
    expect_all(&model, 2);
    OK(pumice_store_destroy(model.store));
}

/* ---- Other threads ---- */

struct trainer {
    pumice_backward_params step;
    atomic_int steps;
    atomic_bool stops;
    pumice_status status;
};

static void *train(void *context)
{
    struct trainer *trainer = context;
    pumice_queue *own = NULL;
    pumice_status status = pumice_queue_create(device, NULL, &own);
    for (; status == PUMICE_OK && !trainer->stops; trainer->steps++) {
        status = pumice_embed_backward(own, &trainer->step);
        if (status == PUMICE_OK && trainer->steps % 4 == 3)
            status = pumice_queue_wait(own, PUMICE_FOREVER);
    }
    trainer->status = status == PUMICE_OK ? pumice_queue_destroy(own) : status;
    trainer->stops = true;
    return NULL;
}

/* Each step adds 1 to every value. */
static void a_save_beside_a_training_thread_shows_one_step(void **state)
{
    enum { ROWS = 4096 };
    int rows = is_emulated() ? 16 : ROWS, all_saves = is_emulated() ? 2 : 20;
    static int32_t indices[2 * ROWS];
    static float gradient[2 * COLUMNS];
    for (int i = 0; i < 2 * ROWS; i++)
        indices[i] = i % rows, gradient[i % COUNT_OF(gradient)] = -1;
    struct model model = model_of(rows, PUMICE_SGD, 0), twin = model_of(rows, PUMICE_SGD, 0);
    pumice_embed_params lookup = {
        sizeof lookup, model.tables, 2, 1, ON_DEVICE(indices), 2L * rows, .index_type = PUMICE_I32};
    struct trainer trainer = {{sizeof trainer.step, &lookup, ON_DEVICE(gradient),
                               .optimizer = PUMICE_SGD, .learning_rate = 1}};
    pthread_t thread;
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));
    assert_int_equal(pthread_create(&thread, NULL, train, &trainer), 0);
    float last = 0;
    for (int saves = 0; saves < all_saves && !trainer.stops; saves++) {
        for (int seen = trainer.steps; trainer.steps < seen + 2 && !trainer.stops;)
            usleep(100);
        OK(pumice_store_save(queue, model.store, path));
        OK(pumice_store_load(queue, twin.store, path));
        assert_true(first_of(twin.tables[0].data) > last);
        last = first_of(twin.tables[0].data);
        expect_all(&twin, last);
    }
    trainer.stops = true;
    pthread_join(thread, NULL);
    OK(trainer.status);
    OK(pumice_store_destroy(model.store));
    OK(pumice_store_destroy(twin.store));
}

struct meddler {
    int input;
    float *value;
};

/* The first table fills the pipe, so the save is yet to write the second. The race is meant. */
__attribute__((no_sanitize("thread"))) static void *change_a_value(void *context)
{
    const struct meddler *meddler = context;
    char data[4096];
    if (read(meddler->input, data, 1) == 1)
        *(volatile float *)meddler->value = 5;
    while (read(meddler->input, data, sizeof data) > 0)
        continue;
    return NULL;
}

static void any_other_change_during_a_save_is_an_error(void **state)
{
    SKIP_UNLESS(!on_gpu(), "the test writes to a table from the host");
    struct model model = model_of(MANY_ROWS, PUMICE_SGD, 1);
    int ends[2];
    char pipe_path[32];
    pthread_t thread;
    assert_int_equal(pipe(ends), 0);
    snprintf(pipe_path, sizeof pipe_path, "/dev/fd/%d", ends[1]);
    struct meddler meddler = {ends[0], model.tables[1].data};
    assert_int_equal(pthread_create(&thread, NULL, change_a_value, &meddler), 0);
    FAILS(PUMICE_INVALID_ARGUMENT, "\"b\" changed while it was being saved",
          pumice_store_save(queue, model.store, pipe_path));
    close(ends[1]);
    pthread_join(thread, NULL);
    close(ends[0]);
    OK(pumice_store_destroy(model.store));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FILE_TEST(no_flipped_bit_is_loaded),
        FILE_TEST(a_truncation_at_any_moment_is_an_error),
        FILE_TEST(only_a_writable_checkpoint_is_replaced),
        FILE_TEST(a_save_beside_a_training_thread_shows_one_step),
        FILE_TEST(any_other_change_during_a_save_is_an_error),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
