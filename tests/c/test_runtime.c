/* Memory, queues, scratch and graphs, on every device. */
#include <pthread.h>

#include "runtime/queue.h"
#include "tests/c/support.h"

static void skip_without_graphs(void)
{
    pumice_graph *graph;
    SKIP_UNLESS(pumice_capture_begin(queue) == PUMICE_OK, "this driver has no graphs");
    OK(pumice_capture_end(queue, &graph));
    OK(pumice_graph_destroy(graph));
}

static void kernels_reach_every_class_of_memory(void **state)
{
    for (pumice_memory_class class = PUMICE_MEMORY_DEVICE; class <= PUMICE_MEMORY_MANAGED;
         class++) {
        uint32_t *memory, pattern = 0xabcd0000 + class, found[1000];
        OK(pumice_alloc(device, class, sizeof found, (void **)&memory));
        assert_true(is_aligned(memory, 256));
        OK(pumice_fill(queue, memory, sizeof found, &pattern, sizeof pattern));
        fetch(found, memory, sizeof found);
        assert_int_equal(class == PUMICE_MEMORY_DEVICE ? found[999] : memory[999], pattern);
        OK(pumice_free(device, memory));
    }
}

static void a_callers_own_memory_works_once_pinned(void **state)
{
    uint16_t *own = aligned_alloc(4096, 4096);
    if (on_gpu() && !device->chip->reads_pageable)
        FAILS(PUMICE_INVALID_ARGUMENT, "pageable host memory",
              pumice_fill(queue, own, 4096, "ab", 2));
    OK(pumice_pin(device, own, 4096));
    OK(pumice_fill(queue, own, 4096, "ab", 2));
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));
    assert_memory_equal(own + 2047, "ab", 2);
    OK(pumice_unpin(device, own));
    free(own);
}

static void an_impossible_allocation_names_its_size(void **state)
{
    void *memory = &memory;
    FAILS(PUMICE_NO_MEMORY, "18446744073709551615 bytes of device memory",
          pumice_alloc(device, PUMICE_MEMORY_DEVICE, UINT64_MAX, &memory));
    GIVES(PUMICE_NO_MEMORY, pumice_queue_alloc(queue, UINT64_MAX, &memory));
    if (on_gpu())
        GIVES(PUMICE_NO_MEMORY,
              pumice_alloc(device, PUMICE_MEMORY_DEVICE, 2 * info.memory_bytes, &memory));
    assert_ptr_equal(memory, &memory);
}

/* The shapes go round the staging ring: one long row, many short ones, and rows above a slot. */
static void large_pageable_copies_go_there_and_back(void **state)
{
    static const struct {
        uint64_t rows, row_bytes, pitch;
    } shapes[] = {{1, 41 * MIB + 3, 41 * MIB + 3}, {40001, 1001, 1030}, {3, 9 * MIB + 1, 10 * MIB}};
    enum { WORDS = 11 * MIB };
    uint32_t *sent = malloc(sizeof(uint32_t[WORDS])), *back = malloc(sizeof(uint32_t[WORDS]));
    void *memory;
    OK(pumice_queue_alloc(queue, sizeof(uint32_t[WORDS]), &memory));
    for (uint32_t i = 0; i < WORDS; i++)
        sent[i] = i * 2654435761U;
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        uint64_t rows = shapes[i].rows, bytes = shapes[i].row_bytes, pitch = shapes[i].pitch;
        memset(back, 0, sizeof(uint32_t[WORDS]));
        OK(pumice_copy_2d(queue, memory, bytes + 7, sent, pitch, bytes, rows));
        OK(pumice_copy_2d(queue, back, pitch, memory, bytes + 7, bytes, rows));
        for (uint64_t row = 0; row < rows; row++) {
            assert_true(memcmp((char *)back + row * pitch, (char *)sent + row * pitch, bytes) == 0);
            assert_int_equal(((char *)back)[row * pitch + bytes], 0);
        }
    }
    free(sent);
    free(back);
}

static void a_queue_waits_for_anothers_signal(void **state)
{
    pumice_queue *other;
    pumice_signal filled;
    uint64_t *memory = on_device(NULL, 8), found;
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));
    OK(pumice_queue_create(device, NULL, &other));
    if (on_gpu() && !is_emulated())
        OK(enqueue_spin(other, 50));
    OK(pumice_fill(other, memory, 8, &(uint64_t){42}, 8));
    OK(pumice_queue_signal(other, &filled));
    OK(pumice_queue_after(queue, filled));
    fetch(&found, memory, 8);
    assert_int_equal(found, 42);
    OK(pumice_signal_wait(filled, 0));
    filled.sequence += 5;
    FAILS(PUMICE_INVALID_ARGUMENT, "never given out", pumice_signal_wait(filled, 0));
    OK(pumice_queue_destroy(other));
}

/* On a GPU the stream is one that another queue owns. */
static void a_stream_always_gives_the_same_queue(void **state)
{
    pumice_queue *wrapped, *again;
    uint64_t *memory = on_device(NULL, 8), found;
    OK(pumice_queue_wrap(device, queue->stream, NULL, &wrapped));
    OK(pumice_queue_wrap(device, queue->stream, NULL, &again));
    assert_ptr_equal(wrapped, again);
    OK(pumice_fill(wrapped, memory, 8, &(uint64_t){7}, 8));
    fetch(&found, memory, 8);
    assert_int_equal(found, 7);
    OK(pumice_queue_destroy(wrapped));
}

static int64_t scratch_in_process(void)
{
    pumice_counters counters = {sizeof counters};
    OK(pumice_read_counters(NULL, &counters));
    return counters.scratch_bytes;
}

/* The program is one owner, however often it asks; each acquisition is another. */
static void a_wrapped_queue_goes_with_its_last_owner(void **state)
{
    int64_t before = scratch_in_process();
    for (int program_first = 0; program_first < 2; program_first++) {
        pumice_queue *wrapped, *acquired;
        void *memory;
        for (int i = 0; i < 2; i++) {
            OK(pumice_queue_wrap(device, queue->stream, NULL, &wrapped));
            OK(pumice_queue_acquire(device, queue->stream, NULL, &acquired));
            assert_ptr_equal(wrapped, acquired);
        }
        OK(pumice_queue_alloc(wrapped, MIB, &memory));
        OK(pumice_queue_release(acquired));
        pumice_status (*const leave[])(pumice_queue *) = {pumice_queue_release,
                                                          pumice_queue_destroy};
        OK(leave[program_first](wrapped));
        FAILS(PUMICE_INVALID_ARGUMENT, "does not own", leave[program_first](wrapped));
        OK(pumice_fill(wrapped, memory, MIB, &(uint8_t){7}, 1));
        assert_int_equal(scratch_in_process(), before + MIB);
        OK(leave[!program_first](wrapped));
        assert_int_equal(scratch_in_process(), before);
    }
    FAILS(PUMICE_INVALID_ARGUMENT, "does not own", pumice_queue_release(queue));
    OK(pumice_queue_release(NULL));
}

static int64_t scratch_left_by(pumice_scratch_policy policy, uint64_t limit)
{
    pumice_queue *own;
    void *first, *second;
    OK(pumice_queue_create(device,
                           &(pumice_queue_options){sizeof(pumice_queue_options),
                                                   .scratch_policy = policy,
                                                   .scratch_limit = limit},
                           &own));
    OK(pumice_queue_alloc(own, MIB, &first));
    OK(pumice_queue_alloc(own, MIB, &second));
    assert_ptr_not_equal(first, second);
    OK(pumice_queue_free(own, first));
    OK(pumice_queue_free(own, second));
    FAILS(PUMICE_INVALID_ARGUMENT, "already free", pumice_queue_free(own, second));
    OK(pumice_queue_wait(own, PUMICE_FOREVER));
    int64_t left = counters_of(own).scratch_bytes;
    OK(pumice_queue_destroy(own));
    return left;
}

static void scratch_follows_its_policy(void **state)
{
    assert_int_equal(scratch_left_by(PUMICE_SCRATCH_KEEP, 0), 2 * MIB);
    assert_int_equal(scratch_left_by(PUMICE_SCRATCH_RECLAIM, 0), 0);
    assert_int_equal(scratch_left_by(PUMICE_SCRATCH_LIMIT, MIB + 1), MIB);
    assert_int_equal(counters_of(NULL).scratch_bytes, 0);
}

static void kept_scratch_does_not_pile_up_as_needs_grow(void **state)
{
    for (uint64_t bytes = 64 * KIB; bytes <= 4 * MIB; bytes += 64 * KIB) {
        void *memory;
        OK(pumice_queue_alloc(queue, bytes, &memory));
        OK(pumice_queue_free(queue, memory));
    }
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));
    assert_int_equal(counters_of(queue).scratch_bytes, 4 * MIB);
}

static void a_small_allocation_leaves_a_large_block_idle(void **state)
{
    void *large, *small, *again;
    OK(pumice_queue_alloc(queue, 8 * MIB, &large));
    OK(pumice_queue_free(queue, large));
    OK(pumice_queue_alloc(queue, 16, &small));
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));
    OK(pumice_queue_alloc(queue, 5 * MIB, &again));
    assert_ptr_equal(again, large);
    assert_int_equal(counters_of(queue).scratch_bytes, 8 * MIB + 256);
}

static void allocations_leave_a_prepared_workspace_alone(void **state)
{
    enum { SIDE = 130 };
    const int64_t bytes = sizeof(float[SIDE][SIDE]);
    float *a = on_device(NULL, bytes);
    pumice_gemm_params params = {sizeof params, SIDE, SIDE, SIDE, PUMICE_F32, .a = a, .b = a};
    params.c = on_device(NULL, bytes);
    params.kernel = on_gpu() || is_emulated() ? "portable-64x64/2" : NULL;
    pumice_plan plan = {sizeof plan};
    OK(pumice_gemm_plan(queue, &params, &plan));
    assert_true(plan.workspace_bytes > 0);
    OK(pumice_gemm_prepare(queue, &params));

    on_device(NULL, 16);
    on_device(NULL, (int64_t)plan.workspace_bytes);
    on_device(NULL, 4 * (int64_t)plan.workspace_bytes);
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));
    int64_t before = counters_of(queue).allocations;
    OK(pumice_gemm(queue, &params));
    assert_int_equal(counters_of(queue).allocations, before);
}

static void a_graph_replays_after_scratch_has_grown_and_been_reclaimed(void **state)
{
    skip_without_graphs();
    pumice_queue *own;
    pumice_graph *graph;
    uint64_t *output = on_device(NULL, 8), found;
    void *scratch;
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));
    OK(pumice_queue_create(device,
                           &(pumice_queue_options){sizeof(pumice_queue_options),
                                                   .scratch_policy = PUMICE_SCRATCH_RECLAIM},
                           &own));
    OK(pumice_queue_alloc(own, MIB, &scratch));
    OK(pumice_queue_free(own, scratch));

    OK(pumice_capture_begin(own));
    OK(pumice_queue_alloc(own, MIB, &scratch));
    OK(pumice_fill(own, scratch, MIB, &(uint64_t){99}, 8));
    OK(pumice_copy(own, output, scratch, 8));
    OK(pumice_queue_free(own, scratch));
    FAILS(PUMICE_INVALID_ARGUMENT, "being captured", pumice_queue_wait(own, 0));
    OK(pumice_capture_end(own, &graph));
    fetch(&found, output, 8);
    assert_int_equal(found, UINT64_MAX);

    OK(pumice_queue_alloc(own, 8 * MIB, &scratch));
    OK(pumice_queue_free(own, scratch));
    OK(pumice_queue_wait(own, PUMICE_FOREVER));
    assert_int_equal(counters_of(own).scratch_bytes, MIB);
    OK(pumice_graph_launch(graph));
    OK(pumice_graph_destroy(graph));
    OK(pumice_queue_wait(own, PUMICE_FOREVER));
    assert_int_equal(counters_of(own).scratch_bytes, 0);
    fetch(&found, output, 8);
    assert_int_equal(found, 99);
    OK(pumice_queue_destroy(own));
}

static pumice_embed_params one_lookup(pumice_table *table, const int32_t *index)
{
    *table = (pumice_table){sizeof *table, ON_DEVICE(((float[]){5, 6})), 2, 1, .type = PUMICE_F32};
    return (pumice_embed_params){
        sizeof(pumice_embed_params), table, 1, 1, index, 1, .index_type = PUMICE_I32,
        .output = on_device(NULL, 4)};
}

static void a_replay_reports_bad_data_each_time(void **state)
{
    skip_without_graphs();
    pumice_table table;
    pumice_graph *graph;
    int32_t *index = on_device(NULL, 4);
    pumice_embed_params params = one_lookup(&table, index);
    OK(pumice_capture_begin(queue));
    OK(pumice_embed(queue, &params));
    OK(pumice_capture_end(queue, &graph));
    table.rows = 1000; /* the graph has its own copy */

    for (int32_t value = 7; value >= 6; value--) { /* the first of two at one position stays */
        OK(pumice_fill(queue, index, 4, &value, 4));
        OK(pumice_graph_launch(graph));
    }
    FAILS(PUMICE_BAD_DATA, "indices[0] is 7, but table 0 has 2 rows",
          pumice_queue_wait(queue, PUMICE_FOREVER));
    OK(pumice_graph_launch(graph));
    OK(pumice_queue_drain(queue, PUMICE_FOREVER)); /* which leaves the record alone */
    FAILS(PUMICE_BAD_DATA, "indices[0] is 6", pumice_queue_check(queue));
    OK(pumice_queue_check(queue));
    OK(pumice_graph_destroy(graph));
}

static void *multiply_repeatedly(void *shared)
{
    pumice_queue *own = shared;
    float *c = NULL, *a = NULL;
    bool right = (own || pumice_queue_create(device, NULL, &own) == PUMICE_OK) &&
                 pumice_alloc(device, PUMICE_MEMORY_UNIFIED, sizeof(float[2][96][96]),
                              (void **)&c) == PUMICE_OK;
    for (int round = 1; round <= 6 && right; round++) {
        a = c + (ptrdiff_t)96 * 96;
        pumice_gemm_params params = {sizeof params, 96, 96, 96, PUMICE_F32, .a = a, .b = a, .c = c};
        right =
            pumice_fill(own, a, sizeof(float[96][96]), &(float){(float)round}, 4) == PUMICE_OK &&
            pumice_gemm(own, &params) == PUMICE_OK &&
            pumice_queue_wait(own, PUMICE_FOREVER) == PUMICE_OK &&
            c[96 * 96 - 1] == (float)(96 * round * round);
    }
    pumice_free(device, c);
    if (!shared)
        pumice_queue_destroy(own);
    return right ? &device : NULL;
}

static void threads_may_share_a_queue_or_have_their_own(void **state)
{
    pthread_t threads[6];
    for (int i = 0; i < COUNT_OF(threads); i++)
        pthread_create(&threads[i], NULL, multiply_repeatedly, i % 2 ? queue : NULL);
    int right = 0;
    for (int i = 0; i < COUNT_OF(threads); i++) {
        void *result;
        pthread_join(threads[i], &result);
        right += result != NULL;
    }
    assert_int_equal(right, COUNT_OF(threads));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(kernels_reach_every_class_of_memory),
        DEVICE_TEST(a_callers_own_memory_works_once_pinned),
        DEVICE_TEST(an_impossible_allocation_names_its_size),
        DEVICE_TEST(large_pageable_copies_go_there_and_back),
        DEVICE_TEST(a_queue_waits_for_anothers_signal),
        DEVICE_TEST(a_stream_always_gives_the_same_queue),
        DEVICE_TEST(a_wrapped_queue_goes_with_its_last_owner),
        DEVICE_TEST(scratch_follows_its_policy),
        DEVICE_TEST(a_small_allocation_leaves_a_large_block_idle),
        DEVICE_TEST(allocations_leave_a_prepared_workspace_alone),
        DEVICE_TEST(kept_scratch_does_not_pile_up_as_needs_grow),
        DEVICE_TEST(a_graph_replays_after_scratch_has_grown_and_been_reclaimed),
        DEVICE_TEST(a_replay_reports_bad_data_each_time),
        DEVICE_TEST(threads_may_share_a_queue_or_have_their_own),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
