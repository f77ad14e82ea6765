/* Signal pools, the budget, waits and traces, against the stand-in driver. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/queue.h"
#include "tests/c/standin_support.h"

enum { MILLISECOND = 1000000 };

static pumice_signal spin_and_signal(pumice_queue *on)
{
    pumice_signal signal;
    OK(enqueue_spin(on, 0));
    OK(pumice_queue_signal(on, &signal));
    return signal;
}

static void events_are_drawn_lazily_and_recycled(void **state)
{
    pumice_queue *own = queue_with(device, (pumice_queue_options){0});
    OK(enqueue_spin(own, 0));
    assert_int_equal(standin->events, 0);
    for (int i = 0; i < 1000; i++)
        OK(pumice_signal_wait(spin_and_signal(own), PUMICE_FOREVER));
    assert_int_equal(standin->events, 1);
    OK(pumice_queue_destroy(own));
}

static void signals_beyond_the_pool_share_its_events(void **state)
{
    pumice_queue *own = queue_with(device, (pumice_queue_options){.signal_pool_size = 5});
    pumice_signal signals[100];
    standin->paused = true;
    for (int i = 0; i < COUNT_OF(signals); i++)
        signals[i] = spin_and_signal(own);
    assert_int_equal(standin->events, 5);
    assert_int_equal(counters_of(own).peak_events, 5);
    assert_int_equal(counters_of(own).shared, 95);
    assert_int_equal(counters_of(own).stalls, 0);
    for (int i = 0; i < COUNT_OF(signals); i++)
        GIVES(PUMICE_TIMEOUT, pumice_signal_wait(signals[i], 0));
    standin->paused = false;
    for (int i = 0; i < COUNT_OF(signals); i++)
        OK(pumice_signal_wait(signals[i], PUMICE_FOREVER));
    OK(pumice_queue_destroy(own));
}

/* With the device stopped, greedy queues take all that they may. Later ones must still get by. */
static void greedy_queues_starve_no_other(void **state)
{
    OK(pumice_set_signal_budget(1024));
    standin->peak_events = 0;
    pumice_queue *queues[24];
    standin->paused = true;
    for (int i = 0; i < COUNT_OF(queues); i++) {
        queues[i] = queue_with(i % 2 ? device : second_device,
                               (pumice_queue_options){.signal_pool_size = 10000});
        for (int j = 0; j < 2000; j++)
            spin_and_signal(queues[i]);
    }
    assert_in_range(standin->peak_events, 64, 512);
    assert_in_range(counters_of(NULL).peak_events, 512, 1024);
    FAILS(PUMICE_INVALID_ARGUMENT, "while a GPU queue exists", pumice_set_signal_budget(4094));
    standin->paused = false;
    for (int i = 0; i < COUNT_OF(queues); i++)
        OK(pumice_queue_destroy(queues[i]));
    OK(pumice_set_signal_budget(4094));
}

static void a_long_wait_polls_seldom(void **state)
{
    pumice_queue *own = queue_with(device, (pumice_queue_options){0});
    standin->paused = true;
    pumice_signal signal = spin_and_signal(own);
    int64_t before = standin->queries;
    FAILS(PUMICE_TIMEOUT, "still running", pumice_signal_wait(signal, UINT64_C(500) * MILLISECOND));
    assert_in_range(standin->queries - before, 2, 10000); /* spinning would make millions */
    standin->paused = false;
    OK(pumice_queue_destroy(own));
}

/* The device runs only between polls, so an event that a poll records is never reached in it. */
static void polling_sees_the_end(void **state)
{
    pumice_queue *queues[2] = {queue_with(device, (pumice_queue_options){0})};
    OK(pumice_queue_wrap(device, NULL, NULL, &queues[1]));
    for (int i = 0; i < COUNT_OF(queues); i++) {
        standin->paused = true;
        OK(enqueue_spin(queues[i], 0));
        GIVES(PUMICE_TIMEOUT, pumice_queue_wait(queues[i], 0));
        standin->paused = false;
        OK(device->ops->stream_synchronize(device->chip, queues[i]->stream));
        standin->paused = true;
        OK(pumice_queue_wait(queues[i], 0));
        standin->paused = false;
        OK(pumice_queue_destroy(queues[i]));
    }
}

static void a_gpu_queue_waits_for_another_without_the_host(void **state)
{
    pumice_queue *first = queue_with(device, (pumice_queue_options){0}),
                 *second = queue_with(second_device, (pumice_queue_options){0});
    pumice_queue *on_cpu;
    pumice_device *cpu;
    standin->paused = true;
    OK(pumice_queue_wait(second, 0));
    pumice_signal signal = spin_and_signal(first);
    OK(pumice_queue_after(second, signal));
    GIVES(PUMICE_TIMEOUT, pumice_queue_wait(second, 0));

    standin->kernel_ns = INT64_C(20) * MILLISECOND;
    signal = spin_and_signal(first);
    standin->paused = false;
    OK(pumice_device_open("cpu", &cpu));
    OK(pumice_queue_create(cpu, NULL, &on_cpu));
    OK(pumice_queue_after(on_cpu, signal));
    OK(pumice_signal_wait(signal, 0));
    OK(pumice_queue_destroy(on_cpu));
    OK(pumice_queue_destroy(first));
    OK(pumice_queue_destroy(second));
}

/* ---- Threads ---- */

static pumice_queue *signalling, *held_up;
static pumice_signal awaited;

static void *trace_follow_and_wait(void *unused)
{
    pumice_status status = pumice_trace_start("/dev/null");
    if (status == PUMICE_OK)
        status = pumice_queue_after(held_up, awaited);
    if (status == PUMICE_OK)
        status = pumice_queue_wait(held_up, PUMICE_FOREVER);
    return (void *)(intptr_t)status;
}

/* A driver may take any time over a call, as when a stream is full. */
static void a_call_that_blocks_holds_up_no_other_queue(void **state)
{
    static const char *const calls[] = {"EventCreate",     "EventRecord", "StreamSynchronize",
                                        "StreamWaitEvent", "EventQuery",  "EventElapsedTime"};
    for (int i = 0; i < COUNT_OF(calls); i++) {
        pumice_queue *other = queue_with(second_device, (pumice_queue_options){0});
        signalling = queue_with(second_device, (pumice_queue_options){0});
        held_up = queue_with(device, (pumice_queue_options){0});
        awaited = spin_and_signal(signalling);
        standin->hold = calls[i];
        pthread_t thread;
        pthread_create(&thread, NULL, trace_follow_and_wait, NULL);
        while (!standin->holding)
            usleep(1000);

        OK(pumice_signal_wait(spin_and_signal(other), PUMICE_FOREVER));
        OK(pumice_signal_wait(spin_and_signal(signalling), PUMICE_FOREVER));
        if (!atomic_exchange(&standin->holding, false))
            fail_msg("other queues waited for %s", calls[i]);
        void *status;
        pthread_join(thread, &status);
        assert_null(status);
        OK(pumice_trace_stop(NULL));
        OK(pumice_queue_destroy(held_up));
        OK(pumice_queue_destroy(signalling));
        OK(pumice_queue_destroy(other));
    }
}

static void *wait_for_signal(void *signal)
{
    return (void *)(intptr_t)pumice_signal_wait(*(pumice_signal *)signal, PUMICE_FOREVER);
}

/* Eight threads wait on a stopped device; then it goes on, with that fault. */
static void expect_every_waiter_gets(pumice_device *on, int fault, pumice_status expected)
{
    pumice_queue *own = queue_with(on, (pumice_queue_options){0});
    standin->paused = true;
    pumice_signal signal = spin_and_signal(own);
    pthread_t threads[8];
    for (int i = 0; i < COUNT_OF(threads); i++)
        pthread_create(&threads[i], NULL, wait_for_signal, &signal);
    usleep(20000);
    standin->fault = fault;
    standin->paused = false;
    for (int i = 0; i < COUNT_OF(threads); i++) {
        void *status;
        pthread_join(threads[i], &status);
        assert_int_equal((intptr_t)status, expected);
    }
    standin->fault = 0;
    GIVES(expected, enqueue_spin(own, 0));
    GIVES(expected, pumice_queue_destroy(own));
}

static void many_threads_wait_for_one_signal(void **state)
{
    expect_every_waiter_gets(device, 0, PUMICE_OK);
}

static void *unpause_soon(void *unused)
{
    usleep(20000);
    standin->paused = false;
    return NULL;
}

/* On HIP the signal has no event until someone asks for it. */
static void a_shared_signal_holds_another_queue_back(void **state)
{
    pumice_queue *first = queue_with(device, (pumice_queue_options){.signal_pool_size = 2}),
                 *second = queue_with(device, (pumice_queue_options){0});
    pumice_signal signal;
    standin->paused = true;
    standin->kernel_ns = INT64_C(5) * MILLISECOND;
    for (int i = 0; i < 10; i++)
        signal = spin_and_signal(first);
    assert_int_equal(counters_of(first).shared, 8);
    pthread_t thread;
    pthread_create(&thread, NULL, unpause_soon, NULL);
    OK(pumice_queue_after(second, signal));
    OK(pumice_queue_wait(second, PUMICE_FOREVER));
    OK(pumice_signal_wait(signal, 0));
    pthread_join(thread, NULL);
    OK(pumice_queue_destroy(first));
    OK(pumice_queue_destroy(second));
}

/* The last test, as the second device does not recover. */
static void a_fault_reaches_every_waiter_and_stays(void **state)
{
    pumice_queue *own;
    expect_every_waiter_gets(second_device, 700, PUMICE_DEVICE_FAULT);
    FAILS(PUMICE_DEVICE_FAULT, "GPU 1 has faulted", pumice_queue_create(second_device, NULL, &own));
    expect_every_waiter_gets(device, 0, PUMICE_OK);
}

/* ---- Profiling ---- */

enum { OPERATIONS = 1000000 / (SLOWDOWN * SLOWDOWN), MOST_QUEUES = 256, THREADS = 4 };

static struct {
    pumice_queue *queues[MOST_QUEUES];
    int count;
} load;

static void *enqueue_share(void *number)
{
    pumice_status status = PUMICE_OK;
    for (intptr_t i = (intptr_t)number; i < OPERATIONS && status == PUMICE_OK; i += THREADS) {
        pumice_queue *on = load.queues[i % load.count];
        pumice_signal signal;
        status = enqueue_spin(on, 0);
        if (status == PUMICE_OK && i % 1001 == 0)
            status = pumice_queue_signal(on, &signal);
    }
    return (void *)(intptr_t)status;
}

/* Counts the kernels on each row of a trace. Every queue must have its share. */
static void expect_every_record(const char *path)
{
    FILE *trace = must_open(path, "r");
    int rows[2 * MOST_QUEUES] = {0}, total = 0;
    for (char line[256]; fgets(line, sizeof line, trace);)
        if (strstr(line, "\"cat\":\"kernel\"")) {
            rows[strtol(strstr(line, "\"tid\":") + 6, NULL, 10) % COUNT_OF(rows)]++;
            total++;
        }
    fclose(trace);
    unlink(path);
    assert_int_equal(total, OPERATIONS);
    for (int row = 0; row < COUNT_OF(rows); row++)
        assert_true(rows[row] == 0 || abs(rows[row] - OPERATIONS / load.count) <= 1);
}

/* The device is stopped at first, so that every queue fills its pool and has to sleep. */
static void profile_queues(int count)
{
    char path[64];
    snprintf(path, sizeof path, "standin-%d.json", (int)getpid());
    load.count = count;
    for (int i = 0; i < count; i++)
        load.queues[i] = queue_with(device, (pumice_queue_options){0});
    int64_t stalls = counters_of(NULL).stalls;
    standin->peak_events = 0;
    OK(pumice_trace_start(path));
    char bytes[2] = ""; /* the first record sets the clock, which takes a running device */
    OK(pumice_copy(load.queues[0], bytes, bytes + 1, 1));
    standin->paused = true;
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, enqueue_share, (void *)i);
    while (counters_of(NULL).stalls == stalls)
        usleep(1000);
    standin->paused = false;
    for (int i = 0; i < THREADS; i++) {
        void *status;
        pthread_join(threads[i], &status);
        assert_null(status);
    }
    OK(pumice_trace_stop(NULL));
    assert_in_range(standin->peak_events, 500, 2047);
    assert_true(standin->streams <= 17);
    for (int i = 0; i < count; i++) {
        assert_true(counters_of(load.queues[i]).peak_events <= 1000);
        OK(pumice_queue_destroy(load.queues[i]));
    }
    expect_every_record(path);
}

static void two_profiling_queues_lose_no_record(void **state)
{
    profile_queues(2);
}

static void four_profiling_queues_lose_no_record(void **state)
{
    profile_queues(4);
}

static void many_profiling_queues_lose_no_record(void **state)
{
    profile_queues(MOST_QUEUES);
}

int main(int argc, char **argv)
{
    use_standin(argc, argv);
    const struct CMUnitTest tests[] = {
        STANDIN_TEST(events_are_drawn_lazily_and_recycled),
        STANDIN_TEST(signals_beyond_the_pool_share_its_events),
        STANDIN_TEST(greedy_queues_starve_no_other),
        STANDIN_TEST(a_long_wait_polls_seldom),
        STANDIN_TEST(polling_sees_the_end),
        STANDIN_TEST(a_gpu_queue_waits_for_another_without_the_host),
        STANDIN_TEST(a_call_that_blocks_holds_up_no_other_queue),
        STANDIN_TEST(a_shared_signal_holds_another_queue_back),
        STANDIN_TEST(many_threads_wait_for_one_signal),
        STANDIN_TEST(two_profiling_queues_lose_no_record),
        STANDIN_TEST(four_profiling_queues_lose_no_record),
        STANDIN_TEST(many_profiling_queues_lose_no_record),
        STANDIN_TEST(a_fault_reaches_every_waiter_and_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
