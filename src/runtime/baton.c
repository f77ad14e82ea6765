#include "runtime/baton.h"

static pumice_status follow_last_holder(const struct baton *baton, pumice_queue *queue)
{
    if (!baton->sequence || baton->queue_id == queue->track.id)
        return PUMICE_OK;
    TRY(queue_lock(queue));
    bool capturing = queue->capturing;
    pumice_status status = queue_unlock(queue, PUMICE_OK);
    for (pumice_queue *other = NULL;
         !capturing && (other = queue_visit_next(queue->device, other));)
        if (other->track.id == baton->queue_id)
            status = pumice_queue_after(queue, (pumice_signal){other, baton->sequence});
    return status;
}

pumice_status baton_take(struct baton *baton, pumice_queue *queue)
{
    pthread_mutex_lock(&baton->lock);
    pumice_status status = follow_last_holder(baton, queue);
    if (status == PUMICE_OK)
        status = queue_lock(queue);
    if (status != PUMICE_OK)
        pthread_mutex_unlock(&baton->lock);
    return status;
}

pumice_status baton_pass(struct baton *baton, pumice_queue *queue, pumice_status status)
{
    if (!queue->capturing) {
        struct outcome outcome = {0};
        outcome_note(&outcome, status);
        pumice_status marked = queue_mark(queue, &baton->sequence);
        if (marked == PUMICE_OK)
            baton->queue_id = queue->track.id;
        outcome_note(&outcome, marked);
        status = outcome_return(&outcome);
    }
    queue_unlock(queue, status);
    pthread_mutex_unlock(&baton->lock);
    return status;
}
