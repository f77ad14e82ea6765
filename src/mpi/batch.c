/* The staged path for small shares: all go down, MPI exchanges the boxes, and all come up. Shares
 * that lie end to end are one copy, so the cost hardly grows with the number of ranks. */
#include "comm.h"
#include "pumice/memory.h"

static void pack(const pumice_mpi_comm *comm, const struct side *side)
{
    for (int rank = 0, end = 0; rank < comm->ranks; end += side->counts[rank++]) {
        side->counts[rank] = rank == comm->rank ? 0 : (int)side->shares[rank].bytes;
        side->places[rank] = end;
    }
}

/* The bytes of the shares from `*rank` on that lie end to end. It moves `*rank` past them. */
static int64_t take_run(const pumice_mpi_comm *comm, const struct side *side, int *rank)
{
    int64_t start = side->shares[*rank].offset, end = start;
    while (*rank < comm->ranks && (!side->counts[*rank] || side->shares[*rank].offset == end))
        end += side->counts[(*rank)++];
    return end - start;
}

static pumice_status copy_runs(const pumice_mpi_comm *comm, const struct side *side)
{
    bool down = side == &comm->send;
    pumice_queue *queue = down ? comm->staging.down : comm->staging.up;
    char *box = down ? comm->staging.outbox : comm->staging.inbox;
    struct outcome outcome = {0};
    for (int rank = 0; rank < comm->ranks;) {
        int first = rank;
        uint64_t bytes = (uint64_t)take_run(comm, side, &rank);
        if (!bytes)
            continue;
        char *staged = box + side->places[first], *own = side->buffer + side->shares[first].offset;
        outcome_note(&outcome, pumice_copy(queue, down ? staged : own, down ? own : staged, bytes));
    }
    outcome_note(&outcome, pumice_queue_wait(queue, PUMICE_FOREVER));
    return outcome_return(&outcome);
}

pumice_status move_batched(pumice_mpi_comm *comm, struct outcome *outcome)
{
    pack(comm, &comm->send);
    pack(comm, &comm->receive);
    outcome_note(outcome, copy_runs(comm, &comm->send));
    TRY(move_whole(comm, comm->staging.outbox, comm->staging.inbox));
    outcome_note(outcome, copy_runs(comm, &comm->receive));
    return PUMICE_OK;
}
