/* A thread runs until it reaches a barrier or a shuffle, and a wave until all its threads are at a
 * barrier, before the next wave starts. So a kernel that lacks a barrier tends to fail here.
 *
 * A thread needs a fiber of its own only once it has to wait, so a kernel with no barrier and no
 * shuffle runs on a single one. */
#include "backends/cpu/fibers.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "backends/cpu/context.h"
#include "base/bundle.h"
#include "base/cpu_count.h"
#include "base/pool.h"
#include "base/util.h"
#include "pumice/kernel/abi.h"

/* AddressSanitizer has to be told when the stack changes. These are NULL without it. */
// NOLINTBEGIN(bugprone-reserved-identifier)
__attribute__((weak, visibility("default"))) void
__sanitizer_start_switch_fiber(void **fake_stack, const void *bottom, size_t size);
__attribute__((weak, visibility("default"))) void
__sanitizer_finish_switch_fiber(void *fake_stack, const void **old_bottom, size_t *old_size);
// NOLINTEND(bugprone-reserved-identifier)

enum { STACK_BYTES = 256 * 1024, GUARD_BYTES = 64 * 1024 };

enum state { UNSTARTED, READY, AT_SHUFFLE, AT_BARRIER, FINISHED };

struct fiber {
    struct context context;
    const void *stack;
    size_t stack_bytes;
    void *fake_stack; /* AddressSanitizer's, while the fiber is stopped */
    struct fiber *next_idle;
};

struct thread {
    enum state state;
    struct fiber *fiber;
    /* Shuffles use these in turn, so a lane can post its next value while others read its last. */
    uint32_t posted[2];
    unsigned shuffles;
};

struct job {
    const struct launch *launch;
    int wave_size;
    atomic_uint_fast64_t *next_block;
    atomic_bool *out_of_memory;
};

/* What one core needs to run one block after another. */
struct runner {
    pumice_cpu_block block; /* first, for the kernel hands it back */
    const struct launch *launch;
    struct fiber scheduler, *idle, *previous;
    bool ending;
    /* A round gives a turn to each thread of a wave that is not at a barrier. */
    int wave_end;
    bool needs_round, votes_are_counted;
    uint64_t votes;
    struct thread threads[LARGEST_BLOCK];
};

static _Thread_local struct runner *running;

/* Runners are kept, with their fibers, since mapping stacks takes longer than most launches. There
 * is no lock to be held across a fork, and a runner is made only when none is spare. */
static _Atomic(struct runner *) spares[MOST_THREADS];

/* The scheduler's stack is that of whichever thread has the runner, so each switch notes it anew.
 */
static void arrive(struct runner *runner, void *fake_stack)
{
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(fake_stack, &runner->previous->stack,
                                        &runner->previous->stack_bytes);
}

static void leave(struct runner *runner, struct fiber *from, struct fiber *to, bool for_good)
{
    runner->previous = from;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(for_good ? NULL : &from->fake_stack, to->stack,
                                       to->stack_bytes);
    context_switch(&from->context, &to->context);
    arrive(runner, from->fake_stack);
}

/* If the next thread of the wave is only waiting for its turn, it is resumed directly, which takes
 * one switch where the way through the scheduler takes two. */
static void wait_at(struct runner *runner, enum state state)
{
    struct thread *thread = &runner->threads[runner->block.thread], *next = thread + 1;
    thread->state = state;
    bool hands_over = ++runner->block.thread < runner->wave_end &&
                      (next->state == READY || next->state == AT_SHUFFLE);
    leave(runner, thread->fiber, hands_over ? next->fiber : &runner->scheduler, false);
}

static void barrier(pumice_cpu_block *block)
{
    wait_at((struct runner *)block, AT_BARRIER);
}

static uint32_t shuffle(pumice_cpu_block *block, uint32_t value, int lane)
{
    struct runner *runner = (struct runner *)block;
    int lanes = block->wave_size - 1, source = (block->thread & ~lanes) | (lane & lanes);
    struct thread *thread = &runner->threads[block->thread];
    unsigned turn = thread->shuffles++ % 2;
    thread->posted[turn] = value;
    runner->needs_round = true;
    wait_at(runner, AT_SHUFFLE);
    return runner->threads[source].posted[turn];
}

/* The first lane to resume counts for all. */
static uint64_t ballot(pumice_cpu_block *block, uint32_t vote)
{
    shuffle(block, vote, 0);
    struct runner *runner = (struct runner *)block;
    if (!runner->votes_are_counted) {
        const struct thread *wave = &runner->threads[runner->wave_end - block->wave_size];
        unsigned turn = (runner->threads[block->thread].shuffles - 1) % 2;
        runner->votes = 0;
        for (int lane = 0; lane < block->wave_size; lane++)
            runner->votes |= (uint64_t)wave[lane].posted[turn] << lane;
        runner->votes_are_counted = true;
    }
    return runner->votes;
}

/* Runs the current thread to its end, and the rest of its wave if they have not started. */
static void run_threads(struct runner *runner, struct fiber *self)
{
    pumice_cpu_block *block = &runner->block;
    do {
        struct thread *thread = &runner->threads[block->thread];
        *thread = (struct thread){.state = READY, .fiber = self};
        ((pumice_cpu_entry *)runner->launch->function)(block, runner->launch->arguments);
        thread->state = FINISHED;
        block->thread++;
    } while (block->thread < runner->wave_end && runner->threads[block->thread].state == UNSTARTED);
}

static void fiber_main(void)
{
    struct runner *runner = running;
    arrive(runner, NULL);
    struct fiber *self = runner->threads[runner->block.thread].fiber;
    while (!runner->ending) {
        run_threads(runner, self);
        self->next_idle = runner->idle;
        runner->idle = self;
        leave(runner, self, &runner->scheduler, false);
    }
    leave(runner, self, &runner->scheduler, true);
}

/* One mapping holds a guard, the stack above it, and the fiber above that. Stacks end at different
 * places in a page, or their tops would all compete for a few sets of the cache. */
static struct fiber *fiber_create(void)
{
    size_t bytes = GUARD_BYTES + STACK_BYTES + sizeof(struct fiber);
    char *mapping = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    mprotect(mapping, GUARD_BYTES, PROT_NONE);
    size_t stack_bytes = STACK_BYTES - (uintptr_t)mapping / 4096 % 64 * 64;
    struct fiber *fiber = (struct fiber *)(mapping + GUARD_BYTES + stack_bytes);
    fiber->stack = mapping + GUARD_BYTES;
    fiber->stack_bytes = stack_bytes;
    context_prepare(&fiber->context, mapping + GUARD_BYTES, stack_bytes, fiber_main);
    return fiber;
}

static void fiber_destroy(struct fiber *fiber)
{
    munmap((char *)fiber->stack - GUARD_BYTES, GUARD_BYTES + STACK_BYTES + sizeof *fiber);
}

/* Gives the current thread its turn, and returns once it or a later one has ended its own and made
 * the next one current. Fails only if it needs a fiber and cannot have one. */
static bool resume(struct runner *runner)
{
    struct thread *thread = &runner->threads[runner->block.thread];
    if (thread->state == UNSTARTED) {
        thread->fiber = runner->idle ? runner->idle : fiber_create();
        if (!thread->fiber)
            return false;
        runner->idle = thread->fiber->next_idle;
    }
    leave(runner, &runner->scheduler, thread->fiber, false);
    return true;
}

static bool run_wave(struct runner *runner, int first)
{
    runner->wave_end = first + runner->block.wave_size;
    do {
        runner->needs_round = runner->votes_are_counted = false;
        for (runner->block.thread = first; runner->block.thread < runner->wave_end;) {
            enum state state = runner->threads[runner->block.thread].state;
            if (state == AT_BARRIER || state == FINISHED)
                runner->block.thread++;
            else if (!resume(runner))
                return false;
        }
    } while (runner->needs_round);
    return true;
}

static bool run_block(struct runner *runner)
{
    int threads = runner->launch->threads;
    for (int i = 0; i < threads; i++)
        runner->threads[i].state = UNSTARTED;
    for (bool waiting = true; waiting;) {
        for (int first = 0; first < threads; first += runner->block.wave_size)
            if (!run_wave(runner, first))
                return false;
        waiting = false;
        for (int i = 0; i < threads; i++)
            if (runner->threads[i].state == AT_BARRIER) {
                runner->threads[i].state = READY;
                waiting = true;
            }
    }
    return true;
}

static void runner_destroy(struct runner *runner)
{
    runner->ending = true;
    for (struct fiber *fiber = runner->idle, *next; fiber; fiber = next) {
        next = fiber->next_idle;
        leave(runner, &runner->scheduler, fiber, false);
        fiber_destroy(fiber);
    }
    for (int i = 0; i < runner->launch->threads; i++) /* those of a block that was given up */
        if (runner->threads[i].state != UNSTARTED && runner->threads[i].state != FINISHED)
            fiber_destroy(runner->threads[i].fiber);
    free(runner);
}

static struct runner *runner_take(void)
{
    for (int i = 0; i < MOST_THREADS; i++) {
        struct runner *runner = spares[i] ? atomic_exchange(&spares[i], NULL) : NULL;
        if (runner)
            return runner;
    }
    return calloc(1, sizeof(struct runner));
}

static void runner_give_back(struct runner *runner, bool sound)
{
    for (int i = 0; sound && i < MOST_THREADS; i++) {
        struct runner *none = NULL;
        if (atomic_compare_exchange_strong(&spares[i], &none, runner))
            return;
    }
    runner_destroy(runner);
}

static void run_blocks(const void *context, int64_t task, int thread_index)
{
    (void)task, (void)thread_index;
    const struct job *job = context;
    struct runner *runner = runner_take();
    if (!runner) {
        *job->out_of_memory = true;
        return;
    }
    runner->launch = job->launch;
    runner->block = (pumice_cpu_block){
        .wave_size = job->wave_size, .barrier = barrier, .shuffle = shuffle, .ballot = ballot};
    running = runner;
    for (uint64_t block;
         !*job->out_of_memory && (block = (*job->next_block)++) < job->launch->blocks;) {
        runner->block.block = (int64_t)block;
        if (!run_block(runner))
            *job->out_of_memory = true;
    }
    runner_give_back(runner, !*job->out_of_memory);
}

pumice_status fibers_launch(const struct launch *launch, int wave_size, int threads)
{
    atomic_uint_fast64_t next_block = 0;
    atomic_bool out_of_memory = false;
    struct job job = {launch, wave_size, &next_block, &out_of_memory};
    pool_run(threads, (int64_t)MIN((uint64_t)threads, launch->blocks), run_blocks, &job);
    if (out_of_memory)
        return FAILURE(PUMICE_NO_MEMORY, "cannot map stacks for %d threads a block on %d cores",
                       launch->threads, threads);
    return PUMICE_OK;
}
