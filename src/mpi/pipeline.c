/* The staged path for large shares.
 *
 * Each direction is a pipeline of three phases, through which pieces pass in order, several at
 * once:
 *
 *     outgoing   copy into an outbox slot  ->  send          ->  the slot is free
 *     incoming   receive into the inbox    ->  copy from it  ->  the slot is free
 *
 * A neighbour is sent only the slot's number. It copies from the sender's outbox, and then says
 * that it is done.
 *
 * In step s a rank sends to the rank s after it, and receives from the one s before. So both ends
 * take their pieces in the same order, and the earliest piece can always move: there is no
 * deadlock. A rank whose device fails stops copying but goes on talking, for the same reason. */
#include <sched.h>

#include "comm.h"
#include "pumice/memory.h"

struct slot {
    int peer;
    char *own;    /* the piece's place in the caller's buffer */
    char *staged; /* and in a box */
    int bytes;
    int number; /* of the sender's slot */
    pumice_signal copied;
    MPI_Request message, reply;
};

struct pipeline;

/* Gives whether the piece was ready for the phase, and has now passed it. */
typedef pumice_status phase(struct pipeline *pipeline, struct slot *slot, bool *passed);

enum { PHASES = 3 };

struct pipeline {
    pumice_mpi_comm *comm;
    struct outcome *outcome;
    const struct side *side;
    phase *phases[PHASES];
    int step;               /* the next piece is of that step's share, */
    int64_t taken;          /* this many bytes in */
    int64_t passed[PHASES]; /* the pieces that have passed each phase */
    struct slot slots[SLOTS];
};

/* Cuts the next piece, if there is one. */
static bool cut_piece(struct pipeline *pipeline, struct slot *slot)
{
    const pumice_mpi_comm *comm = pipeline->comm;
    bool outgoing = pipeline->side == &comm->send;
    for (; pipeline->step < comm->ranks; pipeline->step++, pipeline->taken = 0) {
        int peer =
            (comm->rank + (outgoing ? pipeline->step : comm->ranks - pipeline->step)) % comm->ranks;
        struct share share = pipeline->side->shares[peer];
        int64_t left = share.bytes - pipeline->taken, piece = comm->staging.piece_bytes;
        if (!left)
            continue;
        int number = (int)(slot - pipeline->slots);
        *slot = (struct slot){.peer = peer,
                              .own = pipeline->side->buffer + share.offset + pipeline->taken,
                              .staged = (outgoing ? comm->staging.outbox : comm->staging.inbox) +
                                        number * piece,
                              .bytes = (int)(left < piece ? left : piece),
                              .number = number,
                              .reply = MPI_REQUEST_NULL};
        pipeline->taken += slot->bytes;
        return true;
    }
    return false;
}

static char *neighbours_outbox(const struct pipeline *pipeline, const struct slot *slot)
{
    return pipeline->comm->staging.outboxes[slot->peer];
}

static void start_copy(struct pipeline *pipeline, struct slot *slot, pumice_queue *queue, void *to,
                       const void *from)
{
    if (pipeline->outcome->status == PUMICE_OK &&
        outcome_note(pipeline->outcome, pumice_copy(queue, to, from, (uint64_t)slot->bytes)))
        outcome_note(pipeline->outcome, pumice_queue_signal(queue, &slot->copied));
}

static bool is_copied(struct pipeline *pipeline, const struct slot *slot)
{
    pumice_status status = pumice_signal_wait(slot->copied, 0);
    if (status != PUMICE_TIMEOUT)
        outcome_note(pipeline->outcome, status);
    return status != PUMICE_TIMEOUT;
}

static pumice_status is_complete(MPI_Request *request, bool *complete)
{
    int flag;
    TRY_MPI(MPI_Test(request, &flag, MPI_STATUS_IGNORE));
    *complete = flag;
    return PUMICE_OK;
}

/* ---- Outgoing ---- */

static pumice_status download(struct pipeline *pipeline, struct slot *slot, bool *passed)
{
    if ((*passed = cut_piece(pipeline, slot)))
        start_copy(pipeline, slot, pipeline->comm->staging.down, slot->staged, slot->own);
    return PUMICE_OK;
}

static pumice_status send_piece(struct pipeline *pipeline, struct slot *slot, bool *passed)
{
    MPI_Comm mpi = pipeline->comm->mpi;
    if (!(*passed = is_copied(pipeline, slot)))
        return PUMICE_OK;
    if (neighbours_outbox(pipeline, slot)) {
        TRY_MPI(MPI_Irecv(NULL, 0, MPI_BYTE, slot->peer, TAG_DONE, mpi, &slot->reply));
        TRY_MPI(MPI_Isend(&slot->number, 1, MPI_INT, slot->peer, TAG_DATA, mpi, &slot->message));
    } else {
        TRY_MPI(MPI_Isend(slot->staged, slot->bytes, MPI_BYTE, slot->peer, TAG_DATA, mpi,
                          &slot->message));
    }
    return PUMICE_OK;
}

static pumice_status finish_send(struct pipeline *pipeline, struct slot *slot, bool *passed)
{
    (void)pipeline;
    TRY(is_complete(&slot->message, passed));
    return *passed ? is_complete(&slot->reply, passed) : PUMICE_OK;
}

/* ---- Incoming ---- */

static pumice_status expect_piece(struct pipeline *pipeline, struct slot *slot, bool *passed)
{
    MPI_Comm mpi = pipeline->comm->mpi;
    if (!(*passed = cut_piece(pipeline, slot)))
        return PUMICE_OK;
    if (neighbours_outbox(pipeline, slot))
        TRY_MPI(MPI_Irecv(&slot->number, 1, MPI_INT, slot->peer, TAG_DATA, mpi, &slot->message));
    else
        TRY_MPI(MPI_Irecv(slot->staged, slot->bytes, MPI_BYTE, slot->peer, TAG_DATA, mpi,
                          &slot->message));
    return PUMICE_OK;
}

static pumice_status upload(struct pipeline *pipeline, struct slot *slot, bool *passed)
{
    const struct staging *staging = &pipeline->comm->staging;
    TRY(is_complete(&slot->message, passed));
    if (!*passed)
        return PUMICE_OK;
    char *outbox = neighbours_outbox(pipeline, slot);
    start_copy(pipeline, slot, staging->up, slot->own,
               outbox ? outbox + slot->number * staging->piece_bytes : slot->staged);
    return PUMICE_OK;
}

/* The reply may block, since its receive was posted before the piece was sent. */
static pumice_status finish_upload(struct pipeline *pipeline, struct slot *slot, bool *passed)
{
    if ((*passed = is_copied(pipeline, slot)) && neighbours_outbox(pipeline, slot))
        TRY_MPI(MPI_Send(NULL, 0, MPI_BYTE, slot->peer, TAG_DONE, pipeline->comm->mpi));
    return PUMICE_OK;
}

/* ---- Both ---- */

/* Takes every piece that is ready through a phase. */
static pumice_status run_phase(struct pipeline *pipeline, int i, bool *moved)
{
    int64_t offered = i ? pipeline->passed[i - 1] : pipeline->passed[PHASES - 1] + SLOTS;
    for (bool passed = true; passed && pipeline->passed[i] < offered;) {
        TRY(pipeline->phases[i](pipeline, &pipeline->slots[pipeline->passed[i] % SLOTS], &passed));
        pipeline->passed[i] += passed;
        *moved |= passed;
    }
    return PUMICE_OK;
}

static bool is_finished(const struct pipeline *pipeline)
{
    return pipeline->step == pipeline->comm->ranks &&
           pipeline->passed[PHASES - 1] == pipeline->passed[0];
}

pumice_status move_pipelined(pumice_mpi_comm *comm, struct outcome *outcome)
{
    struct pipeline out = {
        comm, outcome, &comm->send, {download, send_piece, finish_send}, .step = 1};
    struct pipeline in = {
        comm, outcome, &comm->receive, {expect_piece, upload, finish_upload}, .step = 1};
    while (!is_finished(&out) || !is_finished(&in)) {
        bool moved = false;
        for (int i = 0; i < PHASES; i++) {
            TRY(run_phase(&out, i, &moved));
            TRY(run_phase(&in, i, &moved));
        }
        if (!moved)
            sched_yield(); /* the rank that is awaited may need this core */
    }
    if (outcome->status != PUMICE_OK) { /* a copy whose signal failed may still be running */
        pumice_queue_wait(comm->staging.down, PUMICE_FOREVER);
        pumice_queue_wait(comm->staging.up, PUMICE_FOREVER);
    }
    return PUMICE_OK;
}
