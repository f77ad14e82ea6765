/* Failures, memory pressure, policies, capture and fork, against the stand-in driver. */
#include <stdio.h>

#include "base/status.h"
#include "runtime/queue.h"
#include "tests/c/standin_support.h"

/* ---- Every driver call, failed in turn ---- */

struct tour {
    pumice_queue *queues[2];
    pumice_module *module;
    pumice_graph *graph;
    void *memory[4];
    bool pinned;
};

static char pageable[2 * MIB];

static pumice_status tour_work(struct tour *tour)
{
    pumice_queue *on = tour->queues[0];
    void *matrix = tour->memory[PUMICE_MEMORY_DEVICE];
    pumice_gemm_params product = {
        sizeof product, 301,         301,         301,
        PUMICE_F16,     .a = matrix, .b = matrix, .c = tour->memory[PUMICE_MEMORY_MANAGED]};
    pumice_table table = {sizeof table, tour->memory[PUMICE_MEMORY_UNIFIED], 4, 8,
                          .type = PUMICE_F16};
    pumice_embed_params lookup = {
        sizeof lookup, &table, 1, 1, matrix, 1, .index_type = PUMICE_I32, .output = product.c};
    pumice_signal signal;
    TRY(pumice_copy(on, matrix, pageable, sizeof pageable));
    TRY(pumice_copy(on, pageable, matrix, sizeof pageable));
    TRY(pumice_copy_2d(on, matrix, 2048, tour->memory[PUMICE_MEMORY_PINNED], 1024, 1000, 500));
    TRY(pumice_fill(on, matrix, 64, "", 1));
    TRY(pumice_gemm(on, &product));
    TRY(pumice_embed(on, &lookup));
    TRY(enqueue_spin(on, 0));
    TRY(pumice_queue_signal(on, &signal));
    TRY(pumice_queue_after(tour->queues[1], signal));
    TRY(pumice_capture_begin(on));
    TRY(pumice_gemm(on, &product));
    TRY(pumice_capture_end(on, &tour->graph));
    TRY(pumice_graph_launch(tour->graph));
    on->errors->mirror->dirty = 1; /* as if a kernel had been there */
    return pumice_queue_wait(on, PUMICE_FOREVER);
}

static pumice_status tour_start(struct tour *tour)
{
    TRY(pumice_queue_create(device, NULL, &tour->queues[0]));
    TRY(pumice_queue_wrap(device, NULL, NULL, &tour->queues[1]));
    TRY(pumice_module_load_file(device, beside_program("probes.pmk"), &tour->module));
    for (int class = 0; class < COUNT_OF(tour->memory); class++)
        TRY(pumice_alloc(device, (pumice_memory_class)class, sizeof pageable,
                         &tour->memory[class]));
    TRY(pumice_pin(device, tour, sizeof *tour));
    tour->pinned = true;
    return tour_work(tour);
}

static pumice_status run_tour(void)
{
    struct tour tour = {0};
    struct outcome outcome = {0};
    OK(pumice_trace_start("/dev/null"));
    outcome_note(&outcome, tour_start(&tour));
    outcome_note(&outcome, pumice_trace_stop(NULL));
    outcome_note(&outcome, pumice_graph_destroy(tour.graph));
    outcome_note(&outcome, pumice_queue_destroy(tour.queues[1]));
    outcome_note(&outcome, pumice_queue_destroy(tour.queues[0]));
    outcome_note(&outcome, pumice_module_unload(tour.module));
    for (int class = 0; class < COUNT_OF(tour.memory); class++) {
        pumice_status status = pumice_free(device, tour.memory[class]);
        outcome_note(&outcome, status);
        if (status != PUMICE_OK && strstr(standin->failed_call, "Pointer")) /* it got no further */
            OK(pumice_free(device, tour.memory[class]));
    }
    if (tour.pinned)
        outcome_note(&outcome, pumice_unpin(device, &tour));
    return outcome_return(&outcome);
}

/* What Pumice lets pass is the failure of a clean-up that has nobody to report to. */
static bool may_go_unreported(const char *call)
{
    return strstr(call, "GraphDestroy") || strstr(call, "StreamDestroy");
}

static void each_driver_call_fails_in_turn(void **state)
{
    OK(run_tour());
    int64_t modules = standin->modules;
    int failures = 0;
    for (int turn = 1;; turn++) {
        standin->failed_call = NULL;
        standin->fail_at = standin->calls + turn;
        pumice_status status = run_tour();
        if (!standin->failed_call)
            break;
        if (!may_go_unreported(standin->failed_call) &&
            (status != PUMICE_DRIVER_ERROR || !strstr(pumice_last_error(), "STANDIN_ERROR (999)")))
            fail_msg("call %d, %s, gave %d: %s", turn, standin->failed_call, status,
                     pumice_last_error());
        check_standin(state);
        assert_int_equal(standin->modules, modules);
        failures++;
    }
    standin->fail_at = 0;
    assert_true(failures > 150);
    OK(run_tour());
}

/* ---- Memory ---- */

static void kept_scratch_is_given_back_before_memory_runs_out(void **state)
{
    pumice_queue *hoarder = queue_with(device, (pumice_queue_options){0}),
                 *other = queue_with(device, (pumice_queue_options){0});
    void *memory;
    standin->device_capacity = standin->device_bytes + 10 * MIB;
    standin->kernel_ns = 5000000;
    for (int round = 0; round < 2; round++) {
        OK(pumice_queue_alloc(hoarder, 8 * MIB, &memory));
        pumice_signal used;
        OK(enqueue_spin(hoarder, 0));
        OK(pumice_queue_signal(hoarder, &used));
        OK(pumice_queue_free(hoarder, memory));
        OK(round ? pumice_queue_alloc(other, 8 * MIB, &memory)
                 : pumice_alloc(device, PUMICE_MEMORY_DEVICE, 8 * MIB, &memory));
        OK(pumice_signal_wait(used, 0));
        assert_int_equal(counters_of(hoarder).scratch_bytes, 0);
        if (!round)
            OK(pumice_free(device, memory));
    }
    FAILS(PUMICE_NO_MEMORY, "8388608 bytes of device memory",
          pumice_queue_alloc(hoarder, 8 * MIB, &memory));
    OK(pumice_queue_destroy(hoarder));
    OK(pumice_queue_destroy(other));
}

static void reclaimed_scratch_outlives_the_work_that_uses_it(void **state)
{
    pumice_queue *own =
        queue_with(device, (pumice_queue_options){.scratch_policy = PUMICE_SCRATCH_RECLAIM});
    void *memory;
    standin->paused = true;
    OK(pumice_queue_alloc(own, MIB, &memory));
    OK(enqueue_spin(own, 0));
    OK(pumice_queue_free(own, memory));
    GIVES(PUMICE_TIMEOUT, pumice_queue_wait(own, 0));
    OK(pumice_queue_check(own));
    assert_int_equal(counters_of(own).scratch_bytes, MIB);
    standin->paused = false;
    OK(pumice_queue_wait(own, PUMICE_FOREVER));
    assert_int_equal(counters_of(own).scratch_bytes, 0);
    OK(pumice_queue_destroy(own));
}

static bool goes_by_kernel(pumice_copy_policy policy, pumice_memory_class from_class,
                           uint64_t row_bytes, uint64_t rows)
{
    pumice_queue *own = queue_with(device, (pumice_queue_options){.copy_policy = policy});
    void *to, *from;
    OK(pumice_alloc(device, PUMICE_MEMORY_DEVICE, 2 * row_bytes * rows, &to));
    OK(pumice_alloc(device, from_class, row_bytes * rows, &from));
    struct standin before = *standin;
    OK(pumice_copy_2d(own, to, 2 * row_bytes, from, row_bytes, row_bytes, rows));
    assert_int_equal(standin->launches - before.launches + standin->copies - before.copies, 1);
    OK(pumice_queue_destroy(own));
    OK(pumice_free(device, to));
    OK(pumice_free(device, from));
    return standin->launches > before.launches;
}

static void the_copy_policy_picks_engine_or_kernel(void **state)
{
    assert_false(goes_by_kernel(PUMICE_COPY_ENGINE, PUMICE_MEMORY_PINNED, 64, 1));
    assert_true(goes_by_kernel(PUMICE_COPY_KERNEL, PUMICE_MEMORY_PINNED, MIB, 1));
    assert_true(goes_by_kernel(PUMICE_COPY_AUTO, PUMICE_MEMORY_DEVICE, 64, 1));
    assert_false(goes_by_kernel(PUMICE_COPY_AUTO, PUMICE_MEMORY_PINNED, 64, 1));
    assert_false(goes_by_kernel(PUMICE_COPY_AUTO, PUMICE_MEMORY_PINNED, MIB, 1));
    assert_true(goes_by_kernel(PUMICE_COPY_AUTO, PUMICE_MEMORY_DEVICE, 16, 100000));
    device->chip->integrated = true;
    assert_true(goes_by_kernel(PUMICE_COPY_AUTO, PUMICE_MEMORY_PINNED, MIB, 1));
    assert_false(goes_by_kernel(PUMICE_COPY_AUTO, PUMICE_MEMORY_DEVICE, MIB, 1));
    device->chip->integrated = false;
}

static void a_pointer_that_would_fault_is_refused(void **state)
{
    pumice_queue *own = queue_with(device, (pumice_queue_options){0});
    FAILS(PUMICE_INVALID_ARGUMENT, "pageable host memory", pumice_fill(own, pageable, 8, "", 1));
    OK(pumice_queue_destroy(own));
}

static void an_empty_array_may_start_where_its_allocation_ends(void **state)
{
    pumice_queue *own = queue_with(device, (pumice_queue_options){0});
    void *real;
    OK(pumice_alloc(device, PUMICE_MEMORY_DEVICE, KIB, &real));
    void *end = (char *)real + KIB;
    FAILS(PUMICE_INVALID_ARGUMENT, "pageable host memory", pumice_fill(own, end, 8, "", 1));

    pumice_table table = {sizeof table, end, 0, 8, .type = PUMICE_F32, .optimizer_state = end};
    pumice_table codes = {sizeof codes, end, 0, 8, .quantization = PUMICE_INT8_FUSED};
    OK(pumice_quantize(own, &codes, &table));
    pumice_embed_params empty_bag = {sizeof empty_bag,
                                     &table,
                                     1,
                                     1,
                                     end,
                                     0,
                                     .offsets = real,
                                     .offset_count = 2,
                                     .index_type = PUMICE_I32,
                                     .weights = end,
                                     .output = real};
    pumice_embed_params no_bags = empty_bag, unpooled = empty_bag;
    no_bags.batch = no_bags.offset_count = 0;
    no_bags.offsets = no_bags.output = unpooled.output = end;
    unpooled.pooling = PUMICE_POOL_NONE;
    unpooled.weights = NULL;
    pumice_sparse_gradient sparse = {sizeof sparse, 0, real, end, end, end};
    const pumice_embed_params *lookups[] = {&empty_bag, &no_bags, &unpooled};
    for (int i = 0; i < COUNT_OF(lookups); i++) {
        pumice_backward_params update = {sizeof update, lookups[i], lookups[i]->output,
                                         .optimizer = PUMICE_ADAGRAD,
                                         .weight_gradients = lookups[i]->weights ? end : NULL};
        pumice_backward_params keep = {sizeof keep, lookups[i], update.gradient, .sparse = &sparse};
        OK(pumice_embed(own, lookups[i]));
        OK(pumice_embed_backward(own, &update));
        OK(pumice_embed_backward(own, &keep));
    }
    pumice_gemm_params no_depth = {sizeof no_depth, 2,        2,        0,
                                   PUMICE_F32,      .a = end, .b = end, .c = real};
    OK(pumice_gemm(own, &no_depth));
    OK(pumice_copy(own, end, end, 0));
    OK(pumice_fill(own, end, 0, "", 1));
    OK(pumice_queue_destroy(own));
    OK(pumice_free(device, real));
}

/* ---- The host program ---- */

static void the_threads_device_is_left_as_it_was(void **state)
{
    int (*current)(void) =
        (int (*)(void))standin_function("standin_current_device", "standin_current_device");
    int before = current();
    OK(pumice_queue_destroy(queue_with(second_device, (pumice_queue_options){0})));
    assert_int_equal(current(), before);
}

/* The tour above has each failure reported, and check_standin finds none left over. */
static void a_failure_that_is_handled_is_not_left_for_the_program(void **state)
{
    SKIP_UNLESS(info.backend == PUMICE_HIP, "CUDA's driver keeps no last error");
    pumice_queue *own = queue_with(device, (pumice_queue_options){0});
    pumice_store *store;
    pumice_store_table table = {sizeof table, .rows = 1 << 14, .columns = 64, .type = PUMICE_F32};
    standin->device_capacity = standin->device_bytes + MIB; /* so the table goes to the host */
    OK(pumice_store_create(own, &(pumice_store_options){sizeof(pumice_store_options), &table, 1},
                           &store));
    assert_int_equal(take_hips_last_error(), 0);
    OK(pumice_store_destroy(store));
    OK(pumice_queue_destroy(own));

    pumice_device *owner;
    standin->fail_at = standin->calls + 1;
    OK(pumice_device_of(pageable, &owner));
    assert_int_equal(take_hips_last_error(), 0);
}

static void the_programs_own_error_is_left_for_it(void **state)
{
    SKIP_UNLESS(info.backend == PUMICE_HIP, "CUDA's driver keeps no last error");
    int (*allocate)(void **, size_t) = standin_function(NULL, "hipMalloc");
    void *memory;
    pumice_device *owner;
    int code = allocate(&memory, INT64_MAX);
    assert_int_not_equal(code, 0);
    pumice_queue *own = queue_with(device, (pumice_queue_options){0});
    OK(enqueue_spin(own, 0));
    OK(pumice_queue_destroy(own));
    OK(pumice_device_of(pageable, &owner));
    GIVES(PUMICE_NO_MEMORY, pumice_alloc(device, PUMICE_MEMORY_DEVICE, UINT64_C(1) << 40, &memory));
    assert_int_equal(take_hips_last_error(), code);
}

static void a_callers_capture_keeps_its_scratch_for_good(void **state)
{
    pumice_queue *owner = queue_with(device, (pumice_queue_options){0}), *wrapped;
    void *stream = owner->stream, *memory, *graph;
    OK(pumice_queue_wrap(device, stream,
                         &(pumice_queue_options){sizeof(pumice_queue_options),
                                                 .scratch_policy = PUMICE_SCRATCH_RECLAIM},
                         &wrapped));
    OK(pumice_queue_alloc(wrapped, MIB, &memory));
    OK(pumice_queue_free(wrapped, memory));

    if (info.backend == PUMICE_CUDA)
        ((int (*)(void *))standin_function("cuCtxSetCurrent", NULL))((void *)1);
    assert_int_equal(((int (*)(void *, int))standin_function("cuStreamBeginCapture_v2",
                                                             "hipStreamBeginCapture"))(stream, 0),
                     0);
    int64_t launches = standin->launches, allocations = standin->allocations;
    OK(pumice_queue_alloc(wrapped, MIB, &memory));
    OK(pumice_fill(wrapped, memory, MIB, "", 1));
    FAILS(PUMICE_INVALID_ARGUMENT, "a copy of pageable memory",
          pumice_copy(wrapped, memory, pageable, 8));
    OK(pumice_queue_free(wrapped, memory));
    OK(pumice_queue_destroy(queue_with(device, (pumice_queue_options){0}))); /* must not spoil it */
    assert_int_equal(((int (*)(void *, void **))standin_function(
                         "cuStreamEndCapture", "hipStreamEndCapture"))(stream, &graph),
                     0);
    assert_int_equal(standin->launches, launches);

    OK(pumice_queue_destroy(wrapped));
    assert_int_equal(standin->allocations, allocations);
    ((int (*)(void *))standin_function("cuGraphDestroy", "hipGraphDestroy"))(graph);
    OK(pumice_free(device, memory));
    OK(pumice_queue_destroy(owner));
}

static void hundreds_of_tables_are_described_once_and_take_one_launch(void **state)
{
    enum { TABLES = 300 };
    static pumice_table tables[TABLES];
    pumice_queue *own = queue_with(device, (pumice_queue_options){0});
    void *memory;
    OK(pumice_alloc(device, PUMICE_MEMORY_DEVICE, MIB, &memory));
    for (int t = 0; t < TABLES; t++)
        tables[t] = (pumice_table){sizeof *tables, memory, 9, 1 + t % 40, .type = PUMICE_F16};
    pumice_embed_params lookup = {
        sizeof lookup,   tables, TABLES, .indices = memory, .index_type = PUMICE_I32,
        .output = memory};
    for (lookup.batch = 1; lookup.batch <= 3; lookup.batch++) {
        struct standin before = *standin;
        lookup.index_count = lookup.batch * TABLES;
        OK(pumice_embed(own, &lookup));
        assert_int_equal(standin->launches - before.launches, 1);
        assert_int_equal(standin->copies - before.copies, lookup.batch == 1);
    }
    OK(pumice_queue_destroy(own));
    OK(pumice_free(device, memory));
}

static int use_the_parents_gpu(void)
{
    pumice_queue *own;
    bool refused = enqueue_spin(queue, 0) == PUMICE_NO_DEVICE &&
                   strstr(pumice_last_error(), "after fork()") &&
                   pumice_queue_wait(queue, PUMICE_FOREVER) == PUMICE_NO_DEVICE &&
                   pumice_queue_create(device, NULL, &own) == PUMICE_NO_DEVICE;
    pumice_device *cpu;
    bool cpu_works = pumice_device_open("cpu", &cpu) == PUMICE_OK &&
                     pumice_queue_create(cpu, NULL, &own) == PUMICE_OK &&
                     pumice_fill(own, pageable, 8, "x", 1) == PUMICE_OK && pageable[7] == 'x';
    return refused && cpu_works ? 0 : 1;
}

static void a_forked_child_gets_an_error_from_the_gpu(void **state)
{
    queue = queue_with(device, (pumice_queue_options){0});
    OK(queue_lock(queue)); /* as if another thread were in a call */
    assert_int_equal(in_child(use_the_parents_gpu), 0);
    OK(queue_unlock(queue, PUMICE_OK));
    OK(pumice_queue_destroy(queue));
}

static void a_bad_setting_is_refused_by_name(void **state)
{
    static const char *const settings[][2] = {
        {"PUMICE_SIGNAL_POOL_SIZE", "0"},
        {"PUMICE_SIGNAL_POOL_SIZE", "64k"},
        {"PUMICE_SIGNAL_POOL_SIZE_PROFILE", "-5"},
        {"PUMICE_SIGNAL_BUDGET", "12"},
        {"PUMICE_SIGNAL_BUDGET", "99999999999999999999"},
        {"PUMICE_COPY", "sdma"},
        {"PUMICE_SCRATCH", "1.5G"},
    };
    pumice_queue *own;
    pumice_device *cpu;
    OK(pumice_device_open("cpu", &cpu));
    for (int i = 0; i < COUNT_OF(settings); i++) {
        char message[128];
        snprintf(message, sizeof message, "%s is \"%s\"", settings[i][0], settings[i][1]);
        setenv(settings[i][0], settings[i][1], 1);
        FAILS(PUMICE_INVALID_ARGUMENT, message, pumice_queue_create(device, NULL, &own));
        FAILS(PUMICE_INVALID_ARGUMENT, message, pumice_queue_create(cpu, NULL, &own));
        unsetenv(settings[i][0]);
    }
    FAILS(PUMICE_INVALID_ARGUMENT, "signal_pool_size is 1",
          pumice_queue_create(
              device, &(pumice_queue_options){sizeof(pumice_queue_options), .signal_pool_size = 1},
              &own));
    FAILS(PUMICE_INVALID_ARGUMENT, "from 512", pumice_set_signal_budget(100));
}

int main(int argc, char **argv)
{
    use_standin(argc, argv);
    const struct CMUnitTest tests[] = {
        STANDIN_TEST(each_driver_call_fails_in_turn),
        STANDIN_TEST(kept_scratch_is_given_back_before_memory_runs_out),
        STANDIN_TEST(reclaimed_scratch_outlives_the_work_that_uses_it),
        STANDIN_TEST(the_copy_policy_picks_engine_or_kernel),
        STANDIN_TEST(a_pointer_that_would_fault_is_refused),
        STANDIN_TEST(an_empty_array_may_start_where_its_allocation_ends),
        STANDIN_TEST(the_threads_device_is_left_as_it_was),
        STANDIN_TEST(a_failure_that_is_handled_is_not_left_for_the_program),
        STANDIN_TEST(the_programs_own_error_is_left_for_it),
        STANDIN_TEST(a_callers_capture_keeps_its_scratch_for_good),
        STANDIN_TEST(a_forked_child_gets_an_error_from_the_gpu),
        STANDIN_TEST(a_bad_setting_is_refused_by_name),
        /* Last, since the device keeps the descriptions for good. */
        cmocka_unit_test(hundreds_of_tables_are_described_once_and_take_one_launch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
