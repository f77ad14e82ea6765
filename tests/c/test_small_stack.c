/* Embedding calls on a thread with a small stack, as servers and fiber libraries have. */
#include <pthread.h>
#include <unistd.h>

#include "base/status.h"
#include "tests/c/support.h"

enum { STACK_BYTES = 64 * 1024, GUARD_BYTES = 1024 * 1024 };
enum { ROWS = 100, COLUMNS = 8, MOST_FEATURES = 2100, MOST_TRAINED = 2048 };

/* Every feature has the store's one table, and looks up its row 0. */
struct job {
    int features;
    const char *path;
    void *indices, *gradient, *output;
    pumice_store *store;
    pumice_table tables[MOST_FEATURES];
    struct outcome outcome;
};

static pumice_status create_store(struct job *job)
{
    pumice_store_table table = {sizeof table,    "items",    ROWS,
                                COLUMNS,         PUMICE_F32, .placement = PUMICE_PLACE_HOST,
                                .cache_rows = 16};
    pumice_store_options options = {sizeof options, &table, 1, .optimizer = PUMICE_SGD};
    TRY(pumice_store_create(queue, &options, &job->store));
    for (int i = 0; i < job->features; i++) {
        job->tables[i].size = sizeof *job->tables;
        TRY(pumice_store_get(job->store, 0, &job->tables[i]));
    }
    return PUMICE_OK;
}

/* Takes a step, saves it, takes another, and looks up what was saved. */
static pumice_status make_every_call(struct job *job)
{
    TRY(create_store(job));
    pumice_embed_params lookup = {sizeof lookup,
                                  job->tables,
                                  job->features,
                                  1,
                                  job->indices,
                                  job->features,
                                  .index_type = PUMICE_I32,
                                  .output = job->output};
    pumice_embed_params trained = lookup;
    trained.table_count = trained.index_count = MIN(job->features, MOST_TRAINED);
    pumice_backward_params step = {sizeof step, &trained, job->gradient, .optimizer = PUMICE_SGD,
                                   .learning_rate = 1};
    pumice_plan plan = {sizeof plan};
    TRY(pumice_embed_plan(queue, &lookup, &plan));
    TRY(pumice_embed_prepare(queue, &lookup));
    TRY(pumice_embed_prefetch(queue, &lookup));
    TRY(pumice_embed_backward_plan(queue, &step, &plan));
    TRY(pumice_embed_backward_prepare(queue, &step));
    TRY(pumice_embed_backward(queue, &step));
    TRY(pumice_store_save(queue, job->store, job->path));
    TRY(pumice_embed_backward(queue, &step));
    TRY(pumice_store_load(queue, job->store, job->path));
    TRY(pumice_embed(queue, &lookup));
    TRY(pumice_store_read_counters(queue, job->store,
                                   &(pumice_store_counters){sizeof(pumice_store_counters)}));
    return pumice_store_destroy(job->store);
}

static void *run_job(void *context)
{
    struct job *job = context;
    outcome_note(&job->outcome, make_every_call(job));
    return NULL;
}

/* The guard is large, so that a large frame cannot step over it. */
static void run_on_small_stack(struct job *job)
{
    pthread_attr_t attributes;
    pthread_t thread;
    assert_int_equal(pthread_attr_init(&attributes), 0);
    assert_int_equal(pthread_attr_setstacksize(&attributes, STACK_BYTES), 0);
    assert_int_equal(pthread_attr_setguardsize(&attributes, GUARD_BYTES), 0);
    assert_int_equal(pthread_create(&thread, &attributes, run_job, job), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    pthread_attr_destroy(&attributes);
    OK(outcome_return(&job->outcome));
}

static void lookups_training_and_stores_fit_in_64_kib(void **state)
{
    SKIP_UNLESS(sysconf(_SC_THREAD_STACK_MIN) <= STACK_BYTES,
                "no thread here has so small a stack");
    SKIP_UNLESS(SLOWDOWN == 1, "sanitizers enlarge the frames");
    static const int feature_counts[] = {1, 32, 33, MOST_FEATURES};
    static const int32_t zeros[MOST_FEATURES];
    static float values[MOST_FEATURES * COLUMNS];
    static struct job job;
    for (int i = 0; i < COUNT_OF(feature_counts); i++) {
        int features = feature_counts[i];
        for (int at = 0; at < COUNT_OF(values); at++)
            values[at] = -1;
        job = (struct job){features, .indices = ON_DEVICE(zeros), .gradient = ON_DEVICE(values),
                           .output = on_device(NULL, sizeof values)};
        job.path = beside_program("small_stack.safetensors");
        if (on_gpu()) /* a driver compiles a module as it loads it, on a stack that we cannot bound
                       */
            OK(make_every_call(&job));
        run_on_small_stack(&job);
        assert_int_equal(unlink(job.path), 0);
        fetch(values, job.output, sizeof values);
        for (int at = 0; at < features * COLUMNS; at++)
            assert_true(values[at] == (float)MIN(features, MOST_TRAINED));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {DEVICE_TEST(lookups_training_and_stores_fit_in_64_kib)};
    return run_on_devices(tests, COUNT_OF(tests));
}
