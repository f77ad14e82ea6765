#include "ops/train/pause.h"

#include "runtime/queue.h"
#include "runtime/table_names.h"

static atomic_int pauses;

static pumice_status drain_updates(pumice_queue *queue)
{
    TRY(queue_lock(queue));
    return queue_unlock(queue, queue->capturing ? PUMICE_OK : queue_drain(queue));
}

pumice_status pause_begin(pumice_device *device, struct mutex *pause)
{
    mutex_lock(pause);
    pauses++;
    pumice_status status = PUMICE_OK;
    for (pumice_queue *queue = NULL; (queue = queue_visit_next(device, queue));)
        if (status == PUMICE_OK && queue->updates_tables)
            status = drain_updates(queue);
    return status;
}

void pause_end(struct mutex *pause)
{
    pauses--;
    mutex_unlock(pause);
}

/* The mutex of a pause that holds one of the tables, or NULL. */
static struct mutex *find_pause(const struct lookup *lookup)
{
    for (int64_t number = 0; number < lookup->params.table_count; number++) {
        struct mutex *pause = table_pause_at(lookup->tables[number].bag.data);
        if (pause && !mutex_try_lock(pause))
            return pause;
        if (pause)
            mutex_unlock(pause);
    }
    return NULL;
}

/* It looks for a pause with the queue locked. So either it sees the pause, or the pause finds this
 * update in the queue, and waits for it. */
pumice_status lookup_lock_to_update(const struct lookup *lookup)
{
    if (!lookup->queue->updates_tables)
        lookup->queue->updates_tables = true;
    while (true) {
        TRY(lookup_lock(lookup));
        struct mutex *pause = pauses && !lookup->queue->capturing ? find_pause(lookup) : NULL;
        if (!pause)
            return PUMICE_OK;
        TRY(lookup_unlock(lookup, PUMICE_OK));
        mutex_lock(pause);
        mutex_unlock(pause);
    }
}
