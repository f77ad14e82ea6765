#include "base/pool.h"

#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/cpu_count.h"
#include "base/util.h"

/* How long an idle thread looks for news before it sleeps. It spans the gap between the calls of
 * a loop, where waking a sleeper would cost more than a small job. */
enum { LINGER_NS = 100000 };

struct job {
    pool_task *run;
    const void *context;
    int64_t tasks;
    int threads;
    femode_t float_mode; /* the caller's: rounding, and whether subnormals are flushed */
    atomic_int_fast64_t next_task;
};

/* Workers join a job without the lock, which serves only for sleeping. A worker counts itself in
 * `inside` before it reads `job`, and the caller clears `job` before it waits for `inside` to be
 * zero, so no worker is left holding a job that has ended. */
static struct {
    pthread_mutex_t busy; /* held for a whole job */
    pthread_mutex_t lock;
    pthread_cond_t posted, emptied;
    int started;
    _Atomic(struct job *) job;
    atomic_uint jobs_posted;
    atomic_int inside, sleepers, threads;
    atomic_bool caller_asleep;
} pool = {.busy = PTHREAD_MUTEX_INITIALIZER,
          .lock = PTHREAD_MUTEX_INITIALIZER,
          .posted = PTHREAD_COND_INITIALIZER,
          .emptied = PTHREAD_COND_INITIALIZER};

static void work_on(struct job *job, int thread_index)
{
    for (int64_t task; (task = job->next_task++) < job->tasks;)
        job->run(job->context, task, thread_index);
}

static void wake(pthread_cond_t *condition)
{
    pthread_mutex_lock(&pool.lock);
    pthread_cond_broadcast(condition);
    pthread_mutex_unlock(&pool.lock);
}

static void await_job(unsigned seen, bool linger)
{
    for (uint64_t until = clock_now() + LINGER_NS; linger && clock_now() < until; spin_pause())
        if (pool.jobs_posted != seen)
            return;
    pthread_mutex_lock(&pool.lock);
    pool.sleepers++;
    while (pool.jobs_posted == seen)
        pthread_cond_wait(&pool.posted, &pool.lock);
    pool.sleepers--;
    pthread_mutex_unlock(&pool.lock);
}

static void await_workers(void)
{
    for (uint64_t until = clock_now() + LINGER_NS; clock_now() < until; spin_pause())
        if (!pool.inside)
            return;
    pthread_mutex_lock(&pool.lock);
    pool.caller_asleep = true;
    while (pool.inside)
        pthread_cond_wait(&pool.emptied, &pool.lock);
    pool.caller_asleep = false;
    pthread_mutex_unlock(&pool.lock);
}

static void *worker(void *argument)
{
    int thread_index = (int)(intptr_t)argument;
    for (;;) {
        unsigned seen = pool.jobs_posted;
        pool.inside++;
        struct job *job = pool.job;
        bool wanted = !job || thread_index < job->threads;
        if (job && wanted) {
            fesetmode(&job->float_mode);
            work_on(job, thread_index);
        }
        if (--pool.inside == 0 && pool.caller_asleep)
            wake(&pool.emptied);
        await_job(seen, wanted);
    }
    return NULL;
}

/* Workers block every signal, which leaves the program's handlers on its own threads. If the
 * system refuses a thread, the job runs on those there are. */
static void start_workers(int wanted)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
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
    struct job job = {.run = run, .context = context, .tasks = tasks};
    job.threads = (int)MIN(MIN(threads, limit), tasks);
    if (job.threads <= 1 || pthread_mutex_trylock(&pool.busy) != 0) {
        work_on(&job, 0);
        return;
    }
    if (pool.started < job.threads - 1)
        start_workers(job.threads - 1);
    fegetmode(&job.float_mode);
    pool.job = &job;
    pool.jobs_posted++;
    if (pool.sleepers)
        wake(&pool.posted);
    work_on(&job, 0);
    pool.job = NULL;
    await_workers();
    pthread_mutex_unlock(&pool.busy);
}

/* A child of fork() has none of the threads, and starts its own when it needs them. */
static void forget_workers(void)
{
    pthread_mutex_init(&pool.busy, NULL);
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.posted, NULL);
    pthread_cond_init(&pool.emptied, NULL);
    pool.started = 0;
    pool.job = NULL;
    pool.inside = 0;
    pool.sleepers = 0;
    pool.caller_asleep = false;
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
