#include "runtime/cross_queue_order.h"

static pumice_status follow_last_user(const struct cross_queue_order *order, pumice_queue *queue)
{
    if (!order->sequence || order->queue_id == queue->track.id)
        return PUMICE_OK;
    TRY(queue_lock(queue));
    bool capturing = queue->capturing;
    pumice_status status = queue_unlock(queue, PUMICE_OK);
    for (pumice_queue *other = NULL;
         !capturing && (other = queue_visit_next(queue->device, other));)
        if (other->track.id == order->queue_id)
            status = pumice_queue_after(queue, (pumice_signal){other, order->sequence});
    return status;
}

pumice_status order_begin(struct cross_queue_order *order, pumice_queue *queue)
{
    mutex_lock(&order->lock);
    pumice_status status = follow_last_user(order, queue);
    if (status == PUMICE_OK)
        status = queue_lock(queue);
    if (status != PUMICE_OK)
        mutex_unlock(&order->lock);
    return status;
}

pumice_status order_end(struct cross_queue_order *order, pumice_queue *queue, pumice_status status)
{
    if (!queue->capturing) {
        struct outcome outcome = {0};
        outcome_note(&outcome, status);
        pumice_status marked = queue_mark(queue, &order->sequence);
        if (marked == PUMICE_OK)
            order->queue_id = queue->track.id;
        outcome_note(&outcome, marked);
        status = outcome_return(&outcome);
    }
    queue_unlock(queue, status);
    mutex_unlock(&order->lock);
    return status;
}
