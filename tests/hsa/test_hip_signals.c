/* The signal budget bounds the signals that HIP really makes, as the rig under it counts them. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "tests/hsa/support.h"

enum { DEFAULT_BUDGET = 4094, SMALL_BUDGET = 1024, STEPS = 2000, QUEUES = 16, BYTES = 64 << 10 };

static int budget;
static pumice_queue *queues[QUEUES];
static hipStream_t streams[QUEUES];
static void *on_gpu_memory, *pinned;

/* ---- A device that lags as far as it can: it runs only while the test is held up ---- */

static atomic_int steps;
static atomic_bool lagging;

static void *run_when_held_up(void *unused)
{
    for (int seen = -1; lagging; usleep(10000)) {
        hsa_rig_pause(steps != seen);
        seen = steps;
    }
    hsa_rig_pause(false);
    return NULL;
}

static void repeat_on_lagging_device(void (*step)(pumice_queue *), pumice_queue *on, int times)
{
    pthread_t thread;
    lagging = true;
    hsa_rig_pause(true);
    pthread_create(&thread, NULL, run_when_held_up, NULL);
    for (int i = 0; i < times; i++, steps++)
        step(on);
    lagging = false;
    pthread_join(thread, NULL);
    OK(pumice_queue_wait(on, PUMICE_FOREVER));
}

/* ---- Steps ---- */

static void fill(pumice_queue *on)
{
    OK(pumice_fill(on, on_gpu_memory, BYTES, "x", 1));
}

static pumice_signal latest;

static void fill_and_signal(pumice_queue *on)
{
    fill(on);
    OK(pumice_queue_signal(on, &latest));
}

static void fill_and_poll(pumice_queue *on)
{
    fill(on);
    pumice_status status = pumice_queue_wait(on, 0);
    assert_true(status == PUMICE_OK || status == PUMICE_TIMEOUT);
}

static void copy(pumice_queue *on)
{
    OK(pumice_copy(on, on_gpu_memory, pinned, BYTES));
}

static void follow_first_queue(pumice_queue *on)
{
    OK(pumice_queue_after(on, latest));
}

static pumice_graph *graph;

static void replay(pumice_queue *on)
{
    OK(pumice_graph_launch(graph));
}

/* ---- Tests; each ends with the check of the peak ---- */

/* A few queues get a small budget, which is sooner passed. */
static void set_budget(int queue_count)
{
    budget = queue_count == QUEUES ? DEFAULT_BUDGET : SMALL_BUDGET;
    OK(pumice_set_signal_budget(budget));
}

static void create_queues(int count)
{
    set_budget(count);
    pumice_queue_options options = {sizeof options, .copy_policy = PUMICE_COPY_ENGINE};
    for (int i = 0; i < count; i++)
        OK(pumice_queue_create(device, &options, &queues[i]));
}

static void wrap_streams(int count)
{
    set_budget(count);
    for (int i = 0; i < count; i++)
        queues[i] = wrap_new_stream(&streams[i], (pumice_queue_options){0});
}

static int check_peak(void **state)
{
    for (int i = 0; i < QUEUES; i++) {
        OK(pumice_queue_destroy(queues[i]));
        if (streams[i])
            HIP(hipStreamDestroy, streams[i]);
        queues[i] = NULL;
        streams[i] = NULL;
    }
    int64_t peak = atomic_exchange(&hsa_rig()->peak_signals, 0);
    print_message("HSA's signals: %d at most\n", (int)peak);
    assert_in_range(peak, 1, budget);
    return 0;
}

static void signals_far_ahead_of_the_device_neither_sleep_nor_add_up(void **state)
{
    create_queues(1);
    repeat_on_lagging_device(fill_and_signal, queues[0], STEPS);
    assert_int_equal(counters_of(queues[0]).stalls, 0);
    OK(pumice_signal_wait(latest, 0));
}

static void signals_on_the_programs_stream(void **state)
{
    wrap_streams(1);
    repeat_on_lagging_device(fill_and_signal, queues[0], STEPS);
}

static void polls_of_the_programs_stream(void **state)
{
    wrap_streams(1);
    repeat_on_lagging_device(fill_and_poll, queues[0], STEPS);
}

static void copies_by_the_engine(void **state)
{
    create_queues(1);
    repeat_on_lagging_device(copy, queues[0], STEPS);
}

static void replays_of_a_graph_of_copies(void **state)
{
    create_queues(1);
    OK(pumice_capture_begin(queues[0]));
    for (int i = 0; i < 60; i++)
        copy(queues[0]);
    OK(pumice_capture_end(queues[0], &graph));
    repeat_on_lagging_device(replay, queues[0], 100);
    OK(pumice_graph_destroy(graph));
}

static void waits_for_another_queue(void **state)
{
    create_queues(2);
    hsa_rig_pause(true);
    fill_and_signal(queues[0]);
    repeat_on_lagging_device(follow_first_queue, queues[1], STEPS);
}

/* HIP would keep a thousand commands of each stream. */
static void queues_that_fill_and_wait(void **state)
{
    create_queues(QUEUES);
    for (int i = 0; i < 400 * QUEUES; i++) {
        fill(queues[i % QUEUES]);
        OK(pumice_queue_wait(queues[i % QUEUES], PUMICE_FOREVER));
    }
}

static void waits_on_the_programs_idle_streams(void **state)
{
    wrap_streams(QUEUES);
    for (int i = 0; i < 400 * QUEUES; i++)
        OK(pumice_queue_wait(queues[i % QUEUES], PUMICE_FOREVER));
}

/* Each would leave its stream's ring as large as its pool. */
static void traced_queues_that_run_ahead_in_turn(void **state)
{
    create_queues(4);
    OK(pumice_trace_start("/dev/null"));
    for (int i = 0; i < 4; i++)
        repeat_on_lagging_device(fill, queues[i], STEPS / 4);
    OK(pumice_trace_stop(NULL));
}

static int set_up(void **state)
{
    setenv("HIP_VISIBLE_DEVICES", "0", 1); /* a GPU that is alone gets the most streams */
    hsa_rig()->skip_kernels = true;
    open_device(state);
    OK(pumice_alloc(device, PUMICE_MEMORY_DEVICE, BYTES, &on_gpu_memory));
    OK(pumice_alloc(device, PUMICE_MEMORY_PINNED, BYTES, &pinned));
    return 0;
}

#define BUDGET_TEST(function) cmocka_unit_test_teardown(function, check_peak)

int main(void)
{
    const struct CMUnitTest tests[] = {
        BUDGET_TEST(signals_far_ahead_of_the_device_neither_sleep_nor_add_up),
        BUDGET_TEST(signals_on_the_programs_stream),
        BUDGET_TEST(polls_of_the_programs_stream),
        BUDGET_TEST(copies_by_the_engine),
        BUDGET_TEST(replays_of_a_graph_of_copies),
        BUDGET_TEST(waits_for_another_queue),
        BUDGET_TEST(queues_that_fill_and_wait),
        BUDGET_TEST(waits_on_the_programs_idle_streams),
        BUDGET_TEST(traced_queues_that_run_ahead_in_turn),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
