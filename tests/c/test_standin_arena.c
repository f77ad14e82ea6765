/* Arenas against the stand-in driver: which allocator is used, growth, and failures. As HIP it
 * poses as an MI300A, whose kernels can read any of the host's memory. */
#include "base/status.h"
#include "runtime/device.h"
#include "tests/c/standin_support.h"

static pumice_arena *arena;

static pumice_status plan(pumice_memory_class memory_class, int64_t bytes, void **memory)
{
    pumice_reserve_params params = {sizeof params, (uint64_t)bytes, memory_class};
    pumice_reservation reservation;
    TRY(pumice_arena_reset(arena));
    TRY(pumice_arena_reserve(arena, &params, &reservation));
    TRY(pumice_arena_instantiate(arena));
    return pumice_arena_get(arena, reservation, memory, NULL);
}

static int open_arena(void **state)
{
    return open_queue(state) || pumice_arena_create(queue, NULL, &arena) != PUMICE_OK;
}

static int close_arena(void **state)
{
    return pumice_arena_destroy(arena) != PUMICE_OK || close_queue(state) || check_standin(state);
}

#define ARENA_TEST(function) cmocka_unit_test_setup_teardown(function, open_arena, close_arena)

static pumice_location place_of(const void *memory)
{
    pumice_location place;
    OK(pumice_locate(device, memory, &place));
    return place;
}

/* The stand-in counts as `device_bytes` only what cuMemAlloc and hipMalloc gave. */
static void communication_memory_is_the_device_allocators_even_on_an_apu(void **state)
{
    assert_true(info.integrated);
    assert_true(info.backend != PUMICE_HIP || device->chip->reads_pageable);
    void *memory;
    OK(pumice_queue_alloc(queue, 16 * MIB, &memory)); /* idle scratch that it must not draw on */
    OK(pumice_queue_free(queue, memory));
    int64_t before = standin->device_bytes;

    OK(pumice_alloc(device, PUMICE_MEMORY_COMMUNICATION, 1, &memory));
    assert_int_equal(place_of(memory), PUMICE_IN_DEVICE);
    assert_int_equal(standin->device_bytes - before, 2 * MIB);
    OK(pumice_free(device, memory));

    OK(plan(PUMICE_MEMORY_DEVICE, 1000,
            NULL)); /* a block that is large enough, but no whole unit */
    static const int64_t sizes[][2] = {{100, 2 * MIB}, {2 * MIB + 1, 4 * MIB}, {9 * MIB, 10 * MIB}};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        OK(plan(PUMICE_MEMORY_COMMUNICATION, sizes[i][0], &memory));
        assert_int_equal(place_of(memory), PUMICE_IN_DEVICE);
        assert_int_equal(place_of((char *)memory + sizes[i][0] - 1), PUMICE_IN_DEVICE);
        assert_int_equal(standin->device_bytes - before, sizes[i][1]);
    }
    OK(plan(PUMICE_MEMORY_DEVICE, 11 * MIB, NULL));
    assert_int_equal(standin->device_bytes - before, 12 * MIB);

    standin->device_capacity = standin->device_bytes; /* and no other memory stands in for it */
    FAILS(PUMICE_NO_MEMORY, "communication", plan(PUMICE_MEMORY_COMMUNICATION, 40 * MIB, NULL));
}

static void every_class_lies_where_it_should(void **state)
{
    static const pumice_location places[] = {PUMICE_IN_DEVICE, PUMICE_IN_PINNED, PUMICE_IN_PINNED,
                                             PUMICE_IN_MANAGED, PUMICE_IN_DEVICE};
    for (int class = 0; class < COUNT_OF(places); class++) {
        void *memory;
        OK(plan((pumice_memory_class)class, KIB, &memory));
        assert_int_equal(place_of(memory), places[class]);
    }
    assert_int_equal(place_of(&queue), PUMICE_IN_PAGEABLE);
}

static void a_repeated_step_makes_no_driver_call(void **state)
{
    OK(plan(PUMICE_MEMORY_COMMUNICATION, MIB, NULL));
    int64_t calls = standin->calls;
    OK(plan(PUMICE_MEMORY_COMMUNICATION, MIB, NULL));
    OK(plan(PUMICE_MEMORY_DEVICE, 2 * MIB, NULL));
    assert_int_equal(standin->calls, calls);
}

static void expect_idle(void *other, void *block, uint64_t bytes)
{
    function_called();
    OK(pumice_queue_wait(other, 0));
    OK(pumice_queue_wait(queue, 0));
}

static void growth_waits_for_every_queue(void **state)
{
    pumice_queue *other = queue_with(device, (pumice_queue_options){0});
    pumice_arena_hook hook = {sizeof hook, .freeing = expect_idle, .context = other};
    OK(pumice_arena_add_hook(arena, &hook));
    OK(plan(PUMICE_MEMORY_DEVICE, KIB, NULL));
    standin->kernel_ns = 30000000;
    expect_function_calls(expect_idle, 3);
    for (int turn = 0; turn < 2; turn++) {
        OK(enqueue_spin(turn ? queue : other, 30));
        OK(plan(PUMICE_MEMORY_DEVICE, (1 + turn) * MIB, NULL));
    }
    OK(pumice_arena_remove_hook(arena, &hook));
    OK(pumice_queue_destroy(other));
}

static void growth_needs_room_only_for_the_new_block(void **state)
{
    standin->device_capacity = standin->device_bytes + 10 * MIB;
    OK(plan(PUMICE_MEMORY_DEVICE, 6 * MIB, NULL));
    OK(plan(PUMICE_MEMORY_DEVICE, 10 * MIB, NULL));
}

static void a_failed_growth_leaves_a_usable_arena(void **state)
{
    void *first, *again;
    standin->device_capacity = standin->device_bytes + 10 * MIB;
    OK(plan(PUMICE_MEMORY_COMMUNICATION, 6 * MIB, &first));
    FAILS(PUMICE_NO_MEMORY, "cannot grow", plan(PUMICE_MEMORY_COMMUNICATION, 1024 * GIB, NULL));
    OK(plan(PUMICE_MEMORY_COMMUNICATION, 6 * MIB, &again));
    assert_ptr_equal(again, first); /* more than the device has was not worth a move */

    FAILS(PUMICE_NO_MEMORY, "11534336 bytes", plan(PUMICE_MEMORY_COMMUNICATION, 11 * MIB, NULL));
    int64_t allocations = counters_of(NULL).allocations;
    OK(plan(PUMICE_MEMORY_COMMUNICATION, 6 * MIB, &again));
    assert_int_equal(counters_of(NULL).allocations, allocations);
    assert_int_equal(place_of(again), PUMICE_IN_DEVICE);

    GIVES(PUMICE_NO_MEMORY, plan(PUMICE_MEMORY_COMMUNICATION, 11 * MIB, NULL));
    standin->device_capacity += 2 * MIB;
    OK(pumice_arena_instantiate(arena));
}

static void each_driver_call_fails_in_turn(void **state)
{
    int turn = 1;
    for (bool failed = true; failed; turn++) {
        OK(pumice_arena_destroy(arena));
        OK(pumice_arena_create(queue, NULL, &arena));
        OK(plan(PUMICE_MEMORY_DEVICE, MIB, NULL));
        standin->failed_call = NULL;
        standin->fail_at = standin->calls + turn;
        pumice_status status = plan(PUMICE_MEMORY_COMMUNICATION, 3 * MIB, NULL);
        failed = standin->failed_call != NULL;
        standin->fail_at = 0;
        assert_int_equal(status, failed ? PUMICE_DRIVER_ERROR : PUMICE_OK);
        OK(plan(PUMICE_MEMORY_COMMUNICATION, 3 * MIB, NULL));
    }
    assert_true(turn > 4);
}

static struct mapping {
    char *host, *block;
} mapped;

static pumice_status map(void *context, void *host, void *block, uint64_t bytes)
{
    assert_null(mapped.block);
    mapped = (struct mapping){host, block};
    return PUMICE_OK;
}

static void unmap(void *context, void *host, void *block, uint64_t bytes)
{
    assert_true(mapped.host == host && mapped.block == block);
    mapped = (struct mapping){0};
}

static void reopen_with_twins(void)
{
    pumice_arena_options options = {sizeof options, 4096, .flags = PUMICE_ARENA_HOST_TWIN};
    OK(pumice_arena_destroy(arena));
    OK(pumice_arena_create(queue, &options, &arena));
}

static void a_twin_is_pinned_and_follows_its_block(void **state)
{
    pumice_reserve_params params = {sizeof params, 100};
    pumice_reservation reservations[2];
    char *memory, *twin;
    OK(pumice_arena_reserve(arena, &params, reservations));
    OK(pumice_arena_instantiate(arena));
    FAILS(PUMICE_INVALID_ARGUMENT, "without host twins",
          pumice_arena_get_twin(arena, reservations[0], (void **)&twin, NULL));

    reopen_with_twins();
    pumice_arena_hook hook = {sizeof hook, .map = map, .unmap = unmap};
    OK(pumice_arena_add_hook(arena, &hook));
    for (; params.bytes < 8 * MIB; params.bytes *= 200) {
        OK(pumice_arena_reset(arena));
        for (int i = 0; i < 2; i++)
            OK(pumice_arena_reserve(arena, &params, &reservations[i]));
        OK(pumice_arena_instantiate(arena));
        for (int i = 0; i < 2; i++) {
            OK(pumice_arena_get(arena, reservations[i], (void **)&memory, NULL));
            OK(pumice_arena_get_twin(arena, reservations[i], (void **)&twin, NULL));
            assert_int_equal(place_of(memory), PUMICE_IN_DEVICE);
            assert_int_equal(place_of(twin + params.bytes - 1), PUMICE_IN_PINNED);
            assert_int_equal(twin - mapped.host, memory - mapped.block);
            assert_int_equal((uintptr_t)twin % 4096, 0);
        }
    }
}

static void a_twin_that_cannot_be_had_leaks_nothing(void **state)
{
    reopen_with_twins();
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));
    int64_t before = standin->allocations;
    for (int turn = 1; standin->fail_at = standin->calls + turn,
             plan(PUMICE_MEMORY_DEVICE, 1000, NULL) != PUMICE_OK;
         turn++)
        assert_int_equal(standin->allocations, before);
    standin->fail_at = 0;
    assert_int_equal(standin->allocations, before + 2);
}

int main(int argc, char **argv)
{
    use_standin_as(argc, argv, "sm_90/132/i,sm_90", "gfx942:sramecc+:xnack+/228/i,gfx942");
    const struct CMUnitTest tests[] = {
        ARENA_TEST(communication_memory_is_the_device_allocators_even_on_an_apu),
        ARENA_TEST(every_class_lies_where_it_should),
        ARENA_TEST(a_repeated_step_makes_no_driver_call),
        ARENA_TEST(growth_waits_for_every_queue),
        ARENA_TEST(growth_needs_room_only_for_the_new_block),
        ARENA_TEST(a_failed_growth_leaves_a_usable_arena),
        ARENA_TEST(each_driver_call_fails_in_turn),
        ARENA_TEST(a_twin_is_pinned_and_follows_its_block),
        ARENA_TEST(a_twin_that_cannot_be_had_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
