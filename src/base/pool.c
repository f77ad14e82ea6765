#include "base/pool.h"

#include <fenv.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/cpu_count.h"
#include "base/util.h"

/* How long an idle thread looks for news before it sleeps. It spans the gap between the calls of
 * a loop, where waking a sleeper would cost more than a small job. */
enum { LINGER_NS = 100000 };

struct job {
    pool_task *run;
    const void *context;
    int threads;
    femode_t float_mode; /* the caller's: rounding, and whether subnormals are flushed */
};

/* A run of a job's tasks. Each thread starts on its own, and then helps with the others. So in a
 * loop of like jobs a thread gets much the same tasks, whose data its caches still hold. */
struct share {
    _Alignas(64) atomic_int_fast64_t next;
    int64_t end;
};

/* A number that threads can wait on. Sleepers on a condition variable would each take its mutex as
 * they woke, and so would wake one after another. */
struct counter {
    _Alignas(64) atomic_uint value;
    atomic_int sleepers;
};

/* A worker counts itself in `inside` before it reads `job`, and the caller clears `job` before it
 * waits for `inside` to be zero, so no worker is left holding a job that has ended. */
static struct {
    pthread_mutex_t busy; /* held for a whole job */
    int started;
    atomic_int threads;
    _Atomic(const struct job *) job;
    struct counter jobs_posted, inside;
} pool = {.busy = PTHREAD_MUTEX_INITIALIZER};

static struct share shares[MOST_THREADS];

static void work_on(const struct job *job, int thread_index)
{
    for (int i = 0; i < job->threads; i++) {
        struct share *share = &shares[(thread_index + i) % job->threads];
        if (share->next >= share->end) /* to look costs less than to take */
            continue;
        for (int64_t task; (task = share->next++) < share->end;)
            job->run(job->context, task, thread_index);
    }
}

static void wake(struct counter *counter)
{
    if (counter->sleepers)
        syscall(SYS_futex, &counter->value, FUTEX_WAKE_PRIVATE, INT_MAX);
}

/* It may return early. */
static void sleep_while(struct counter *counter, unsigned value)
{
    counter->sleepers++;
    syscall(SYS_futex, &counter->value, FUTEX_WAIT_PRIVATE, value, NULL);
    counter->sleepers--;
}

static void await_job(unsigned seen, bool linger)
{
    for (uint64_t until = clock_now() + LINGER_NS; pool.jobs_posted.value == seen; spin_pause())
        if (!linger || clock_now() > until)
            sleep_while(&pool.jobs_posted, seen);
}

static void await_workers(void)
{
    uint64_t until = clock_now() + LINGER_NS;
    for (unsigned inside; (inside = pool.inside.value); spin_pause())
        if (clock_now() > until)
            sleep_while(&pool.inside, inside);
}

static void *worker(void *argument)
{
    int thread_index = (int)(intptr_t)argument;
    for (;;) {
        unsigned seen = pool.jobs_posted.value;
        pool.inside.value++;
        const struct job *job = pool.job;
        bool wanted = !job || thread_index < job->threads;
        if (job && wanted) {
            fesetmode(&job->float_mode);
            work_on(job, thread_index);
        }
        if (--pool.inside.value == 0)
            wake(&pool.inside);
        await_job(seen, wanted);
    }
    return NULL;
}

/* Workers block signals, which leaves the program's handlers on its own threads. A fault's signal
 * is left open, since a blocked one kills the process without calling its handler. If the system
 * refuses a thread, the job runs on those there are. */
static void start_workers(int wanted)
{
    static const int faults[] = {SIGBUS, SIGSEGV, SIGFPE, SIGILL};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (int i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    for (pthread_t thread; pool.started < wanted; pool.started++) {
        if (pthread_create(&thread, NULL, worker, (void *)(intptr_t)(pool.started + 1)) != 0)
            break;
        pthread_setname_np(thread, "pumice");
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void pool_run(int threads, int64_t tasks, pool_task *run, const void *context)
{
    int limit = pool.threads;
    struct job job = {run, context, (int)MIN(MIN(threads, limit), tasks)};
    if (job.threads <= 1 || pthread_mutex_trylock(&pool.busy) != 0) {
        for (int64_t task = 0; task < tasks; task++)
            run(context, task, 0);
        return;
    }
    if (pool.started < job.threads - 1)
        start_workers(job.threads - 1);
    fegetmode(&job.float_mode);
    for (int64_t i = 0, first = 0; i < job.threads; first = shares[i++].end) {
        atomic_store_explicit(&shares[i].next, first, memory_order_relaxed);
        shares[i].end = first + tasks / job.threads + (i < tasks % job.threads);
    }
    pool.job = &job;
    pool.jobs_posted.value++;
    wake(&pool.jobs_posted);
    work_on(&job, 0);
    pool.job = NULL;
    await_workers();
    pthread_mutex_unlock(&pool.busy);
}

/* A child of fork() has none of the threads, and starts its own when it needs them. */
static void forget_workers(void)
{
    pthread_mutex_init(&pool.busy, NULL);
    pool.started = 0;
    pool.job = NULL;
    pool.inside.value = 0;
    pool.inside.sleepers = pool.jobs_posted.sleepers = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_workers);
}

pumice_status pool_configure(int *threads)
{
    if (!pool.threads) {
        int count;
        TRY(cpu_count(&count));
        atomic_compare_exchange_strong(&pool.threads, &(int){0}, count);
    }
    *threads = pool.threads;
    return PUMICE_OK;
}
