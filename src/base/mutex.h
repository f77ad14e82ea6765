/* A mutex that is safe across fork(). The library's locks are all of this kind, but for the
 * thread pool's, which a child discards with the pool.
 *
 * The child of a fork has only the thread that forked, so a lock that another thread held would
 * stay locked for ever. This one is free in the child, which finds what it guards just as the other
 * thread left it. So a change must leave things usable after each store, as when a node is filled
 * in before it is linked, or else be made between fork_block and fork_unblock. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* All zeros is unlocked. It needs no initialising and no destroying. */
struct mutex {
    atomic_uint generation; /* of the process in which `posix` was initialised */
    atomic_bool held;       /* by the owner of `posix`, or briefly by a thread without it */
    atomic_bool wanted;     /* by that owner, which brief holders must not starve */
    pthread_mutex_t posix;
};

/* Returns false, and does nothing, if the calling thread holds it already. */
bool mutex_lock(struct mutex *mutex);

/* These return false if it is not free at once, or by the deadline (see deadline_after). */
bool mutex_try_lock(struct mutex *mutex);
bool mutex_lock_before(struct mutex *mutex, uint64_t deadline);

/* One more in a child than in its parent. A mutex of another generation is new, or inherited. */
extern unsigned mutex_generation;

/* For holding it a few microseconds at most, as other threads poll meanwhile. The pair costs one
 * atomic instruction. It fails if the mutex is held, or has never been locked in this process. */
static inline bool mutex_try_lock_briefly(struct mutex *mutex)
{
    return mutex->generation == mutex_generation && !mutex->wanted &&
           !atomic_exchange(&mutex->held, true);
}

static inline void mutex_unlock_briefly(struct mutex *mutex)
{
    atomic_store_explicit(&mutex->held, false, memory_order_release);
}

static inline void mutex_unlock(struct mutex *mutex)
{
    mutex_unlock_briefly(mutex);
    pthread_mutex_unlock(&mutex->posix);
}

static inline void mutex_guard_end(struct mutex *const *guard)
{
    mutex_unlock(*guard);
}

/* Holds the mutex until the enclosing block is left, in whatever way. */
#define MUTEX_GUARD(held)                                                         \
    __attribute__((cleanup(mutex_guard_end))) struct mutex *const guard = (held); \
    mutex_lock(guard)

/* Makes a fork() by any thread wait meanwhile. What lies between the two must be brief, and must
 * neither lock a mutex nor call the program's code. */
void fork_block(void);
void fork_unblock(void);
