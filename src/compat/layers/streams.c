#include "compat/layers/streams.h"

#include <pthread.h>
#include <stdlib.h>

#include "compat/layers/util.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct stream *streams;

static void lock_list(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_list(void)
{
    pthread_mutex_unlock(&lock);
}

/* The lock is held only briefly, so a fork waits for it, and the child finds it free. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_list, unlock_list, unlock_list);
}

/* The list goes by queue, since a default stream's handle stands for many. Each entry is one owner
 * of its queue. */
pumice_status stream_find(pumice_device *device, void *handle, struct stream **stream)
{
    pumice_queue *queue;
    TRY(pumice_queue_acquire(device, handle, NULL, &queue));
    lock_list();
    struct stream *found = streams;
    while (found && found->queue != queue)
        found = found->next;
    bool added = !found && (found = malloc(sizeof *found));
    if (added) {
        *found = (struct stream){streams, handle, queue};
        streams = found;
    }
    unlock_list();
    if (!added)
        pumice_queue_release(queue);
    if (!found)
        return OUT_OF_HOST_MEMORY();
    *stream = found;
    return PUMICE_OK;
}

/* A queue frees scratch only in a wait of its own, which the program never makes. */
void stream_trim(struct stream *stream)
{
    pumice_counters counters = {sizeof counters};
    if (pumice_read_counters(stream->queue, &counters) != PUMICE_OK)
        return;
    int64_t before = atomic_exchange(&stream->allocations, counters.allocations);
    if (before && before != counters.allocations)
        pumice_queue_drain(stream->queue, PUMICE_FOREVER);
}

void stream_forget(void *handle)
{
    enum { LAST_DEFAULT_STREAM = 2 }; /* null, legacy and per-thread, which cannot be destroyed */
    if ((uintptr_t)handle <= LAST_DEFAULT_STREAM)
        return;
    lock_list();
    struct stream **link = &streams;
    while (*link && (*link)->handle != handle)
        link = &(*link)->next;
    struct stream *stream = *link;
    if (stream)
        *link = stream->next;
    unlock_list();
    if (stream)
        pumice_queue_release(stream->queue);
    free(stream);
}
