#include "base/mutex.h"

#include "base/clock.h"

unsigned mutex_generation = 1;

static pthread_mutex_t fork_lock = PTHREAD_MUTEX_INITIALIZER;

void fork_block(void)
{
    pthread_mutex_lock(&fork_lock);
}

void fork_unblock(void)
{
    pthread_mutex_unlock(&fork_lock);
}

static void start_child(void)
{
    mutex_generation++;
    fork_unblock();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(fork_block, fork_unblock, start_child);
}

/* Initialises the mutex at its first use in this process. */
static pthread_mutex_t *posix_mutex(struct mutex *mutex)
{
    if (mutex->generation != mutex_generation) {
        fork_block(); /* which also keeps two threads from both doing it */
        if (mutex->generation != mutex_generation) {
            mutex->posix = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
            mutex->held = mutex->wanted = false;
        }
        mutex->generation = mutex_generation;
        fork_unblock();
    }
    return &mutex->posix;
}

/* Takes what the locking of `posix` returned, and if that succeeded waits for any brief holder. */
static bool finish_locking(struct mutex *mutex, int error)
{
    if (!error && atomic_exchange(&mutex->held, true)) {
        struct backoff backoff = backoff_until(UINT64_MAX);
        mutex->wanted = true;
        while (atomic_exchange(&mutex->held, true))
            backoff_pause(&backoff);
        mutex->wanted = false;
    }
    return !error;
}

bool mutex_lock(struct mutex *mutex)
{
    return finish_locking(mutex, pthread_mutex_lock(posix_mutex(mutex)));
}

bool mutex_try_lock(struct mutex *mutex)
{
    return finish_locking(mutex, pthread_mutex_trylock(posix_mutex(mutex)));
}

bool mutex_lock_before(struct mutex *mutex, uint64_t deadline)
{
    if (deadline == UINT64_MAX)
        return mutex_lock(mutex);
    struct timespec until = wall_clock_at(deadline);
    return finish_locking(mutex, pthread_mutex_timedlock(posix_mutex(mutex), &until));
}
