/* Times the planning of 10,000 reservations, and compares each plan with the bytes that are live in
 * its fullest step, which no layout can beat. */
#include <stdio.h>
#include <stdlib.h>

#include <pumice/pumice.h>

#include "cli/bench/timing.h"

enum { RESERVATIONS = 10000, REPEATS = 5 };

static const struct {
    const char *name;
    int pipelined_in_ten; /* the others have steps of their own */
    int longest_life;
} kinds[] = {{"a pipeline", 10},
             {"a pipeline among others", 5, 20},
             {"short lives", 0, 20},
             {"long lives", 0, RESERVATIONS}};

struct trial {
    pumice_arena *arena;
    int kind;
};

static pumice_status plan(void *context)
{
    const struct trial *trial = context;
    int kind = trial->kind;
    srand48(1);
    TRY(pumice_arena_reset(trial->arena));
    for (int i = 0; i < RESERVATIONS; i++) {
        char name[16];
        snprintf(name, sizeof name, "buffer %d", i);
        pumice_reserve_params params = {sizeof params, 256 * (1 + (uint64_t)lrand48() % 256),
                                        .lifetime = PUMICE_LIFETIME_PIPELINE, .name = name};
        if (i % 10 >= kinds[kind].pipelined_in_ten) {
            params.lifetime = PUMICE_LIFETIME_STEPS;
            params.first_step = (int32_t)(lrand48() % (RESERVATIONS / 2));
            params.last_step = params.first_step + (int32_t)(lrand48() % kinds[kind].longest_life);
        }
        TRY(pumice_arena_reserve(trial->arena, &params, &(pumice_reservation){0}));
    }
    return pumice_arena_instantiate(trial->arena);
}

static pumice_status measure(pumice_arena *arena, int kind)
{
    double seconds;
    pumice_arena_usage usage = {.size = sizeof usage};
    TRY(time_on_host((timed_call *[]){plan}, 1, NULL, &(struct trial){arena, kind}, REPEATS,
                     &seconds));
    TRY(pumice_arena_read_usage(arena, PUMICE_MEMORY_DEVICE, NULL, &usage));
    printf("%-24s %6.1f ms  %.3fx the fullest step\n", kinds[kind].name, seconds * 1e3,
           (double)usage.planned_bytes / (double)usage.bytes);
    return PUMICE_OK;
}

int main(void)
{
    pumice_device *cpu;
    pumice_queue *queue = NULL;
    pumice_arena *arena = NULL;
    bool failed = pumice_device_open("cpu", &cpu) || pumice_queue_create(cpu, NULL, &queue) ||
                  pumice_arena_create(queue, NULL, &arena);
    for (int kind = 0; !failed && kind < (int)(sizeof kinds / sizeof *kinds); kind++)
        failed = measure(arena, kind) != PUMICE_OK;
    if (failed)
        fprintf(stderr, "arena_plans: %s\n", pumice_last_error());
    return pumice_arena_destroy(arena) || pumice_queue_destroy(queue) || failed;
}
