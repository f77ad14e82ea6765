/* The staged path for small shares: all go down, MPI exchanges the boxes, and all come up. Shares
 * that lie end to end are one copy, so the cost hardly grows with the number of ranks. */
#include "comm.h"
#include "pumice/memory.h"

static void pack(const struct side *side, struct layout layout)
{
    for (int rank = 0, end = 0; rank < side->count; end += layout.counts[rank++]) {
        layout.counts[rank] = side->shares[rank].step ? (int)side->shares[rank].bytes : 0;
        layout.places[rank] = end;
    }
}

/* The bytes of the shares from `*rank` on that lie end to end. It moves `*rank` past them. */
static int64_t take_run(const struct side *side, struct layout layout, int *rank)
{
    int64_t start = side->shares[*rank].offset, end = start;
    while (*rank < side->count && (!layout.counts[*rank] || side->shares[*rank].offset == end))
        end += layout.counts[(*rank)++];
    return end - start;
}

static void copy_runs(struct exchange *exchange, const struct side *side, struct layout layout)
{
    const struct staging *staging = &exchange->comm->staging;
    bool down = side == &exchange->send;
    pumice_queue *queue = down ? staging->down : staging->up;
    char *box = down ? staging->outbox : staging->inbox;
    for (int rank = 0; rank < side->count;) {
        int first = rank;
        uint64_t bytes = (uint64_t)take_run(side, layout, &rank);
        if (!bytes)
            continue;
        char *staged = box + layout.places[first], *own = side->buffer + side->shares[first].offset;
        outcome_note(&exchange->outcome,
                     pumice_copy(queue, down ? staged : own, down ? own : staged, bytes));
    }
    outcome_note(&exchange->outcome, pumice_queue_wait(queue, PUMICE_FOREVER));
}

pumice_status move_batched(struct exchange *exchange)
{
    const pumice_mpi_comm *comm = exchange->comm;
    pack(&exchange->send, comm->send);
    pack(&exchange->receive, comm->receive);
    copy_runs(exchange, &exchange->send, comm->send);
    TRY(move_whole(comm, comm->staging.outbox, comm->staging.inbox));
    copy_runs(exchange, &exchange->receive, comm->receive);
    return PUMICE_OK;
}
