/* Arenas on every device: layouts, handles, hooks, poison and usage. */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/random.h"
#include "base/text.h"
#include "tests/c/support.h"

static pumice_arena *arena_with(pumice_arena_options options)
{
    pumice_arena *arena;
    options.size = sizeof options;
    OK(pumice_arena_create(queue, &options, &arena));
    return arena;
}

static pumice_status try_reserve(pumice_arena *arena, pumice_reserve_params params)
{
    params.size = sizeof params;
    return pumice_arena_reserve(arena, &params, &(pumice_reservation){0});
}

static pumice_reservation reserve(pumice_arena *arena, pumice_reserve_params params)
{
    pumice_reservation made;
    params.size = sizeof params;
    OK(pumice_arena_reserve(arena, &params, &made));
    return made;
}

#define RESERVE(arena, ...) reserve(arena, (pumice_reserve_params){0, __VA_ARGS__})
#define PIPELINED(arena, bytes, name) \
    RESERVE(arena, bytes, PUMICE_MEMORY_DEVICE, PUMICE_LIFETIME_PIPELINE, name)

static char *get(pumice_arena *arena, pumice_reservation reservation)
{
    void *memory;
    OK(pumice_arena_get(arena, reservation, &memory, NULL));
    return memory;
}

static pumice_arena_usage usage_of(pumice_arena *arena, pumice_memory_class class, const char *name)
{
    pumice_arena_usage usage = {.size = sizeof usage};
    OK(pumice_arena_read_usage(arena, class, name, &usage));
    return usage;
}

static void plan_one(pumice_arena *arena, uint64_t bytes)
{
    OK(pumice_arena_reset(arena));
    RESERVE(arena, bytes);
    OK(pumice_arena_instantiate(arena));
}

/* ---- Layouts ---- */

struct sample {
    pumice_reserve_params params;
    int32_t first, last;
    pumice_reservation handle;
    uintptr_t start;
};

static uint64_t any_size(struct random *random)
{
    int64_t most = INT64_C(1) << random_between(random, 0, 16);
    return random_one_in(random, 10) ? 0 : (uint64_t)random_between(random, 1, most);
}

static void plan_at_random(pumice_arena *arena, struct random *random, struct sample *samples,
                           int count)
{
    static const pumice_memory_class classes[] = {PUMICE_MEMORY_DEVICE, PUMICE_MEMORY_COMMUNICATION,
                                                  PUMICE_MEMORY_PINNED};
    int32_t stages = 0;
    OK(pumice_arena_reset(arena));
    for (struct sample *s = samples; s < samples + count; s++) {
        *s = (struct sample){{0, any_size(random), classes[random_between(random, 0, 2)]},
                             .last = INT32_MAX};
        if (random_one_in(random, 2)) {
            s->params.lifetime = PUMICE_LIFETIME_PIPELINE;
            s->first = stages++;
            s->last = stages;
        } else if (!random_one_in(random, 20)) {
            s->params.lifetime = PUMICE_LIFETIME_STEPS;
            s->params.first_step = s->first = (int32_t)random_between(random, 0, count / 2);
            s->params.last_step = s->last = s->first + (int32_t)random_between(random, 0, 9);
        }
        s->handle = reserve(arena, s->params);
    }
    OK(pumice_arena_instantiate(arena));
    for (struct sample *s = samples; s < samples + count; s++)
        s->start = (uintptr_t)get(arena, s->handle);
}

struct known_blocks {
    uintptr_t start[4], end[4];
};

static pumice_status learn(void *context, void *block, uint64_t bytes)
{
    struct known_blocks *known = context;
    int at = 0;
    while (known->start[at])
        at++;
    known->start[at] = (uintptr_t)block;
    known->end[at] = (uintptr_t)block + bytes;
    return PUMICE_OK;
}

static void forget(void *context, void *block, uint64_t bytes)
{
    struct known_blocks *known = context;
    for (int at = 0; at < COUNT_OF(known->start); at++)
        if (known->start[at] == (uintptr_t)block)
            known->start[at] = known->end[at] = 0;
}

static void check_apart(const struct sample *samples, int count, const struct known_blocks *known,
                        uint64_t alignment)
{
    for (const struct sample *a = samples; a < samples + count; a++) {
        bool inside = !a->params.bytes && !a->start;
        for (int at = 0; at < COUNT_OF(known->start); at++)
            inside |= a->start >= known->start[at] && a->start + a->params.bytes <= known->end[at];
        assert_true(inside && a->start % alignment == 0);
        for (const struct sample *b = samples; b < a; b++)
            if (a->first <= b->last && b->first <= a->last &&
                a->start < b->start + b->params.bytes && b->start < a->start + a->params.bytes)
                fail_msg("%d and %d overlap", (int)(a - samples), (int)(b - samples));
    }
}

static void live_reservations_never_overlap(void **state)
{
    static struct sample samples[10000];
    struct random random = {7};
    for (uint64_t alignment = 16; alignment <= 4096; alignment *= 16) {
        pumice_arena *arena = arena_with((pumice_arena_options){.alignment = alignment});
        struct known_blocks known = {0};
        OK(pumice_arena_add_hook(
            arena, &(pumice_arena_hook){sizeof(pumice_arena_hook), learn, forget, &known}));
        for (int trial = 0; trial < 300; trial++) {
            bool large = trial == 0 && alignment == 256;
            int count = large ? COUNT_OF(samples) : (int)random_between(&random, 0, 60);
            plan_at_random(arena, &random, samples, count);
            check_apart(samples, count, &known, alignment);
        }
        OK(pumice_arena_destroy(arena));
    }
}

/* ecTrans aligns to 128 bytes, and sends its reservations to two buffers in turn. */
static void a_pipeline_takes_its_largest_adjacent_pair(void **state)
{
    pumice_arena *arena = arena_with((pumice_arena_options){.alignment = 128});
    struct random random = {8};
    int smaller = 0;
    for (int trial = 0; trial < 2000; trial++) {
        int64_t pair = 0, previous = 0, buffers[2] = {0};
        OK(pumice_arena_reset(arena));
        for (int i = 0, count = (int)random_between(&random, 1, 12); i < count; i++) {
            uint64_t bytes = any_size(&random);
            RESERVE(arena, bytes,
                    random_one_in(&random, 2) ? PUMICE_MEMORY_DEVICE : PUMICE_MEMORY_COMMUNICATION,
                    PUMICE_LIFETIME_PIPELINE);
            int64_t aligned = round_up((int64_t)bytes, 128);
            pair = MAX(pair, previous + aligned);
            buffers[i % 2] = MAX(buffers[i % 2], aligned);
            previous = aligned;
        }
        OK(pumice_arena_instantiate(arena));
        int64_t planned = (int64_t)usage_of(arena, PUMICE_MEMORY_DEVICE, NULL).planned_bytes;
        assert_int_equal(planned, pair);
        assert_true(planned <= buffers[0] + buffers[1]);
        smaller += planned < buffers[0] + buffers[1];
    }
    assert_true(smaller > 500);
    OK(pumice_arena_destroy(arena));
}

static void other_lifetimes_share_memory_too(void **state)
{
    pumice_arena *arena = arena_with((pumice_arena_options){0});
    PIPELINED(arena, 8 * KIB, NULL);
    PIPELINED(arena, 1 * KIB, NULL);
    PIPELINED(arena, 1 * KIB, NULL);
    PIPELINED(arena, 8 * KIB, NULL);
    RESERVE(arena, 7 * KIB, .lifetime = PUMICE_LIFETIME_STEPS, .first_step = 2, .last_step = 2);
    RESERVE(arena, 9 * KIB, .lifetime = PUMICE_LIFETIME_STEPS, .first_step = 5, .last_step = 9);
    RESERVE(arena, 2 * KIB);
    OK(pumice_arena_instantiate(arena));
    assert_int_equal(usage_of(arena, PUMICE_MEMORY_DEVICE, NULL).planned_bytes, 11 * KIB);
    assert_int_equal(usage_of(arena, PUMICE_MEMORY_DEVICE, NULL).block_bytes, 11 * KIB);
    OK(pumice_arena_destroy(arena));
}

static void a_repeated_step_allocates_nothing(void **state)
{
    pumice_arena *arena = arena_with((pumice_arena_options){0});
    int64_t allocations = 0;
    for (int step = 0; step < 10; step++) { /* from the third, each plan has been seen */
        if (step == 2)
            allocations = counters_of(NULL).allocations;
        OK(pumice_arena_reset(arena));
        PIPELINED(arena, step % 2 ? KIB : 3 * MIB, "grid");
        RESERVE(arena, KIB, step % 2 ? PUMICE_MEMORY_COMMUNICATION : PUMICE_MEMORY_PINNED);
        OK(pumice_arena_instantiate(arena));
    }
    assert_int_equal(counters_of(NULL).allocations, allocations);
    assert_int_equal(usage_of(arena, PUMICE_MEMORY_COMMUNICATION, NULL).block_bytes, 4 * MIB);
    assert_int_equal(usage_of(arena, PUMICE_MEMORY_COMMUNICATION, NULL).allocations, 2);
    OK(pumice_arena_destroy(arena));
}

/* ---- Mistakes ---- */

#define REFUSED(part, call) FAILS(PUMICE_INVALID_ARGUMENT, part, call)
#define REFUSES(part, ...) \
    REFUSED(part, try_reserve(arena, (pumice_reserve_params){0, __VA_ARGS__}))

static void a_stale_handle_is_an_error(void **state)
{
    pumice_arena *arena = arena_with((pumice_arena_options){0});
    pumice_arena *other = arena_with((pumice_arena_options){0});
    pumice_reservation first = PIPELINED(arena, 100, "first"),
                       second = PIPELINED(arena, 0, "second");
    REFUSED("until pumice_arena_instantiate", pumice_arena_get(arena, first, NULL, NULL));
    REFUSED("until pumice_arena_instantiate", pumice_arena_step(arena, 1));
    OK(pumice_arena_instantiate(arena));
    plan_one(other, 100);
    REFUSED("another arena", pumice_arena_get(other, first, NULL, NULL));
    REFUSED("never made", pumice_arena_get(arena, (pumice_reservation){0}, NULL, NULL));

    OK(pumice_arena_step(arena, 2));
    assert_null(get(arena, second));
    REFUSED("\"first\" is stale: its last step is 1", pumice_arena_get(arena, first, NULL, NULL));
    uint64_t bytes;
    OK(pumice_arena_step(arena, 0));
    OK(pumice_arena_get(arena, first, NULL, &bytes));
    assert_int_equal(bytes, 100);

    plan_one(arena, 100);
    REFUSED("earlier plan", pumice_arena_get(arena, first, NULL, NULL));
    OK(pumice_arena_destroy(arena));
    OK(pumice_arena_destroy(other));
}

static void bad_requests_are_refused(void **state)
{
    pumice_arena *arena = arena_with((pumice_arena_options){0}), *never;
    REFUSES("\"huge\": its 18446744073709551615 bytes", UINT64_MAX, .name = "huge");
    REFUSES("9 is not a memory class", 1, 9);
    REFUSES("3 is not a lifetime", 1, .lifetime = 3);
    REFUSES("steps 2 to 1", 1, .lifetime = PUMICE_LIFETIME_STEPS, .first_step = 2, .last_step = 1);
    REFUSES("need PUMICE_LIFETIME_STEPS", 1, .last_step = 4);
    for (int i = 0; i < 65536; i++)
        PIPELINED(arena, 1, NULL);
    REFUSES("at most 65536", 1);
    OK(pumice_arena_instantiate(arena));
    REFUSES("pumice_arena_reset", 1);
    REFUSED("instantiated already", pumice_arena_instantiate(arena));
    REFUSED("step -1", pumice_arena_step(arena, -1));
    pumice_arena_options options = {sizeof options, .alignment = 48};
    REFUSED("alignment is 48", pumice_arena_create(queue, &options, &never));
    setenv("PUMICE_ARENA_POISON", "yes", 1);
    REFUSED("PUMICE_ARENA_POISON", pumice_arena_create(queue, NULL, &never));
    unsetenv("PUMICE_ARENA_POISON");
    OK(pumice_arena_destroy(arena));
}

static void a_captured_queue_may_plan_but_not_grow(void **state)
{
    pumice_arena *arena = arena_with((pumice_arena_options){0});
    pumice_graph *graph;
    plan_one(arena, KIB);
    OK(pumice_capture_begin(queue));
    plan_one(arena, KIB);
    OK(pumice_arena_reset(arena));
    RESERVE(arena, MIB);
    REFUSED("being captured", pumice_arena_instantiate(arena));
    OK(pumice_capture_end(queue, &graph));
    OK(pumice_graph_destroy(graph));
    OK(pumice_arena_instantiate(arena));
    OK(pumice_arena_destroy(arena));
}

/* ---- Hooks ---- */

static char diary[256];
static pumice_arena *hooked;

/* The hook called "picky" takes no block above 2 KiB. */
static pumice_status note_block(void *name, void *block, uint64_t bytes)
{
    REFUSED("a hook cannot call its own arena", pumice_arena_reset(hooked));
    pumice_set_last_error("too large for me");
    if (strcmp(name, "picky") == 0 && bytes > 2 * KIB)
        return PUMICE_UNSUPPORTED;
    text_append(diary, sizeof diary, "%s+%d ", (char *)name, (int)(bytes / KIB));
    return PUMICE_OK;
}

static void note_end(void *name, void *block, uint64_t bytes)
{
    fetch(&(char){0}, (char *)block + bytes - 1, 1); /* it is still there */
    text_append(diary, sizeof diary, "%s-%d ", (char *)name, (int)(bytes / KIB));
}

static void expect_diary(const char *expected)
{
    assert_string_equal(diary, expected);
    diary[0] = '\0';
}

static void hooks_follow_the_block(void **state)
{
    pumice_arena_hook easy = {sizeof easy, note_block, note_end, "easy"}, picky = easy;
    picky.context = "picky";
    hooked = arena_with((pumice_arena_options){0});
    OK(pumice_arena_add_hook(hooked, &easy));
    plan_one(hooked, KIB);
    OK(pumice_arena_add_hook(hooked, &picky));
    OK(pumice_arena_add_hook(hooked, &easy));
    plan_one(hooked, KIB);
    expect_diary("easy+1 picky+1 ");
    plan_one(hooked, 2 * KIB);
    expect_diary("picky-1 easy-1 easy+2 picky+2 ");

    OK(pumice_arena_reset(hooked));
    RESERVE(hooked, 3 * KIB);
    FAILS(PUMICE_UNSUPPORTED, "too large for me", pumice_arena_instantiate(hooked));
    expect_diary("picky-2 easy-2 easy+3 easy-3 easy+2 picky+2 ");
    OK(pumice_arena_remove_hook(hooked, &picky));
    REFUSED("no such hook", pumice_arena_remove_hook(hooked, &picky));
    OK(pumice_arena_instantiate(hooked));
    FAILS(PUMICE_UNSUPPORTED, "too large for me", pumice_arena_add_hook(hooked, &picky));
    OK(pumice_arena_destroy(hooked));
    expect_diary("picky-2 easy-2 easy+3 easy-3 ");
}

/* ---- Poison and usage ---- */

static void expect_bytes(const char *memory, int64_t count, unsigned char value)
{
    unsigned char found[4 * KIB];
    fetch(found, memory, count);
    for (int64_t i = 0; i < count; i++)
        assert_int_equal(found[i], value);
}

static void poison_covers_what_is_dead_and_nothing_else(void **state)
{
    static const int64_t sizes[] = {4000, 300, 1000, 2500, 77};
    pumice_arena *arena = arena_with((pumice_arena_options){.poison = true});
    pumice_reservation kept = RESERVE(arena, 500), stages[COUNT_OF(sizes)];
    for (int i = 0; i < COUNT_OF(sizes); i++)
        stages[i] = PIPELINED(arena, (uint64_t)sizes[i], NULL);
    OK(pumice_arena_instantiate(arena));
    expect_bytes(get(arena, kept), 500, 0xff);
    OK(pumice_fill(queue, get(arena, kept), 500, "k", 1));

    char *memory[COUNT_OF(sizes)];
    for (int turn = 0; turn < 2 * COUNT_OF(sizes); turn++) {
        int step = turn % COUNT_OF(sizes);
        OK(pumice_arena_step(arena, step));
        memory[step] = get(arena, stages[step]);
        expect_bytes(memory[step], sizes[step], 0xff);
        if (step >= 1)
            expect_bytes(memory[step - 1], sizes[step - 1], (unsigned char)(step - 1));
        if (step >= 2)
            expect_bytes(memory[step - 2], sizes[step - 2], 0xff);
        OK(pumice_fill(queue, memory[step], (uint64_t)sizes[step], &(char){(char)step}, 1));
        OK(pumice_arena_step(arena, step)); /* saying it again must not spoil the step's output */
    }
    expect_bytes(get(arena, kept), 500, 'k');
    OK(pumice_arena_destroy(arena));
}

static void usage_is_kept_by_name_and_class(void **state)
{
    pumice_arena *arena = arena_with((pumice_arena_options){0});
    PIPELINED(arena, 1000, "grid");
    RESERVE(arena, 300, PUMICE_MEMORY_COMMUNICATION, PUMICE_LIFETIME_PIPELINE, "halo");
    RESERVE(arena, 400, PUMICE_MEMORY_COMMUNICATION, PUMICE_LIFETIME_PIPELINE, "halo");
    PIPELINED(arena, 2000, "grid");
    RESERVE(arena, 50, PUMICE_MEMORY_PINNED, .name = "grid");
    OK(pumice_arena_instantiate(arena));
    assert_int_equal(usage_of(arena, PUMICE_MEMORY_DEVICE, "grid").bytes, 2000);
    assert_int_equal(usage_of(arena, PUMICE_MEMORY_PINNED, "grid").bytes, 50);
    assert_int_equal(usage_of(arena, PUMICE_MEMORY_COMMUNICATION, "halo").bytes, 700);
    assert_int_equal(usage_of(arena, PUMICE_MEMORY_DEVICE, "halo").peak_bytes, 0);

    plan_one(arena, 10);
    assert_int_equal(usage_of(arena, PUMICE_MEMORY_DEVICE, "grid").bytes, 0);
    assert_int_equal(usage_of(arena, PUMICE_MEMORY_DEVICE, "grid").peak_bytes, 2000);
    assert_int_equal(usage_of(arena, PUMICE_MEMORY_DEVICE, NULL).bytes, 10);
    assert_int_equal(usage_of(arena, PUMICE_MEMORY_COMMUNICATION, NULL).peak_bytes, 700);
    assert_string_equal(pumice_arena_name(arena, 1), "halo");
    assert_string_equal(pumice_arena_name(arena, 2), "");
    assert_null(pumice_arena_name(arena, 3));
    pumice_arena_usage usage = {.size = sizeof usage};
    REFUSED("no reservation \"hallo\"",
            pumice_arena_read_usage(arena, PUMICE_MEMORY_DEVICE, "hallo", &usage));
    OK(pumice_arena_destroy(arena));
}

/* ---- Threads ---- */

static void *reserve_many(void *arena)
{
    pumice_status status = PUMICE_OK;
    for (int i = 0; i < 100 && status == PUMICE_OK; i++)
        status = try_reserve(arena, (pumice_reserve_params){0, 256, .name = "shared"});
    return NULL;
}

static void threads_can_reserve_together(void **state)
{
    pumice_arena *arena = arena_with((pumice_arena_options){0});
    pthread_t threads[4];
    for (int i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, reserve_many, arena), 0);
    for (int i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    OK(pumice_arena_instantiate(arena));
    assert_int_equal(usage_of(arena, PUMICE_MEMORY_DEVICE, "shared").planned_bytes, 400 * 256);
    OK(pumice_arena_destroy(arena));
}

static pumice_arena *inherited;

static int plan_in_child(void)
{
    pumice_arena_usage usage = {.size = sizeof usage};
    return pumice_arena_reset(inherited) ||
           try_reserve(inherited, (pumice_reserve_params){0, MIB, .name = "the child's"}) ||
           pumice_arena_instantiate(inherited) ||
           pumice_arena_read_usage(inherited, PUMICE_MEMORY_DEVICE, NULL, &usage) ||
           usage.bytes != MIB || pumice_arena_destroy(inherited) || pumice_queue_destroy(queue);
}

static sem_t in_hook, may_leave;
static atomic_bool has_paused, stop_planning;

static pumice_status pause_once(void *context, void *block, uint64_t bytes)
{
    if (!atomic_exchange(&has_paused, true)) {
        sem_post(&in_hook);
        sem_wait(&may_leave);
    }
    return PUMICE_OK;
}

/* Each plan has a new name, and the first ones grow the block. */
static void *plan_until_stopped(void *unused)
{
    for (int i = 0; !stop_planning; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i % 10000);
        pumice_arena_reset(inherited);
        try_reserve(inherited, (pumice_reserve_params){0, 256 + (uint64_t)i % MIB, .name = name});
        pumice_arena_instantiate(inherited);
    }
    return NULL;
}

/* The first fork comes while the other thread is in a hook, and the rest wherever it has got to. */
static void a_child_can_use_an_arena_that_another_thread_was_using(void **state)
{
    SKIP_UNLESS(!on_gpu() && !UNDER_QEMU, "a forked child cannot use the GPU, or run under qemu");
    inherited = arena_with((pumice_arena_options){0});
    has_paused = stop_planning = false;
    sem_init(&in_hook, 0, 0);
    sem_init(&may_leave, 0, 0);
    OK(pumice_arena_add_hook(inherited,
                             &(pumice_arena_hook){sizeof(pumice_arena_hook), pause_once}));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, plan_until_stopped, NULL), 0);
    sem_wait(&in_hook);
    int status = in_child(plan_in_child);
    sem_post(&may_leave);
    for (int i = 0; i < (SLOWDOWN == 1 ? 50 : 0) && !status; i++) /* sanitizers have locks too */
        status = in_child(plan_in_child);
    stop_planning = true;
    pthread_join(thread, NULL);
    assert_int_equal(status, 0);
    OK(pumice_arena_destroy(inherited));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(live_reservations_never_overlap),
        DEVICE_TEST(a_pipeline_takes_its_largest_adjacent_pair),
        DEVICE_TEST(other_lifetimes_share_memory_too),
        DEVICE_TEST(a_repeated_step_allocates_nothing),
        DEVICE_TEST(a_stale_handle_is_an_error),
        DEVICE_TEST(bad_requests_are_refused),
        DEVICE_TEST(a_captured_queue_may_plan_but_not_grow),
        DEVICE_TEST(hooks_follow_the_block),
        DEVICE_TEST(poison_covers_what_is_dead_and_nothing_else),
        DEVICE_TEST(usage_is_kept_by_name_and_class),
        DEVICE_TEST(threads_can_reserve_together),
        DEVICE_TEST(a_child_can_use_an_arena_that_another_thread_was_using),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
