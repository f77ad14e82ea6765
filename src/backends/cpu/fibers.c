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
    struct fiber scheduler, *idle;
    bool ending;
    struct thread threads[LARGEST_BLOCK];
};

static _Thread_local struct runner *running;

/* Runners are kept, with their fibers, since mapping stacks takes longer than most launches. There
 * is no lock to be held across a fork, and a runner is made only when none is spare. */
static _Atomic(struct runner *) spares[MOST_THREADS];

/* The switch back comes from `to`, whose stack may by then be another thread's. */
static void leave(struct fiber *from, struct fiber *to, bool for_good)
{
    void *fake_stack = NULL;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(for_good ? NULL : &fake_stack, to->stack, to->stack_bytes);
    context_switch(&from->context, &to->context);
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(fake_stack, &to->stack, &to->stack_bytes);
}

static void wait_at(struct runner *runner, enum state state)
{
    struct thread *thread = &runner->threads[runner->block.thread];
    thread->state = state;
    leave(thread->fiber, &runner->scheduler, false);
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
    wait_at(runner, AT_SHUFFLE);
    return runner->threads[source].posted[turn];
}

static uint64_t ballot(pumice_cpu_block *block, uint32_t vote)
{
    shuffle(block, vote, 0);
    const struct thread *self = &((struct runner *)block)->threads[block->thread];
    const struct thread *wave = self - block->thread % block->wave_size;
    unsigned turn = (self->shuffles - 1) % 2;
    uint64_t votes = 0;
    for (int lane = 0; lane < block->wave_size; lane++)
        votes |= (uint64_t)wave[lane].posted[turn] << lane;
    return votes;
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
    } while (block->thread % block->wave_size != 0 &&
             runner->threads[block->thread].state == UNSTARTED);
}

static void fiber_main(void)
{
    struct runner *runner = running;
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(NULL, &runner->scheduler.stack,
                                        &runner->scheduler.stack_bytes);
    struct fiber *self = runner->threads[runner->block.thread].fiber;
    while (!runner->ending) {
        run_threads(runner, self);
        self->next_idle = runner->idle;
        runner->idle = self;
        leave(self, &runner->scheduler, false);
    }
    leave(self, &runner->scheduler, true);
}

/* One mapping holds a guard, the stack above it, and the fiber above that. */
static struct fiber *fiber_create(void)
{
    size_t bytes = GUARD_BYTES + STACK_BYTES + sizeof(struct fiber);
    char *mapping = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    mprotect(mapping, GUARD_BYTES, PROT_NONE);
    struct fiber *fiber = (struct fiber *)(mapping + GUARD_BYTES + STACK_BYTES);
    fiber->stack = mapping + GUARD_BYTES;
    fiber->stack_bytes = STACK_BYTES;
    context_prepare(&fiber->context, mapping + GUARD_BYTES, STACK_BYTES, fiber_main);
    return fiber;
}

static void fiber_destroy(struct fiber *fiber)
{
    munmap((char *)fiber->stack - GUARD_BYTES, GUARD_BYTES + STACK_BYTES + sizeof *fiber);
}

/* Gives a thread its turn. Fails only if it needs a fiber and cannot have one. */
static bool resume(struct runner *runner, int index)
{
    struct thread *thread = &runner->threads[index];
    if (thread->state == UNSTARTED) {
        thread->fiber = runner->idle ? runner->idle : fiber_create();
        if (!thread->fiber)
            return false;
        runner->idle = thread->fiber->next_idle;
    }
    runner->block.thread = index;
    leave(&runner->scheduler, thread->fiber, false);
    return true;
}

static bool run_wave(struct runner *runner, int first)
{
    for (bool shuffling = true; shuffling;) {
        shuffling = false;
        for (int i = first; i < first + runner->block.wave_size; i++) {
            enum state state = runner->threads[i].state;
            if (state != AT_BARRIER && state != FINISHED && !resume(runner, i))
                return false;
            shuffling |= runner->threads[i].state == AT_SHUFFLE;
        }
    }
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
        leave(&runner->scheduler, fiber, false);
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
