#include "base/mutex.h"

#include "base/clock.h"

/* One more in a child than in its parent. A mutex of another generation is new, or inherited. */
static unsigned generation = 1;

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
    generation++;
    fork_unblock();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(fork_block, fork_unblock, start_child);
}

/* Initialises the mutex at its first use in this process. */
static pthread_mutex_t *posix_mutex(struct mutex *mutex)
{
    if (mutex->generation != generation) {
        fork_block(); /* which also keeps two threads from both doing it */
        if (mutex->generation != generation)
            mutex->posix = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
        mutex->generation = generation;
        fork_unblock();
    }
    return &mutex->posix;
}

bool mutex_lock(struct mutex *mutex)
{
    return pthread_mutex_lock(posix_mutex(mutex)) == 0;
}

bool mutex_try_lock(struct mutex *mutex)
{
    return pthread_mutex_trylock(posix_mutex(mutex)) == 0;
}

bool mutex_lock_before(struct mutex *mutex, uint64_t deadline)
{
    if (deadline == UINT64_MAX)
        return mutex_lock(mutex);
    struct timespec until = wall_clock_at(deadline);
    return pthread_mutex_timedlock(posix_mutex(mutex), &until) == 0;
}
