/* The staged path for large shares.
 *
 * Each direction is a lane, through which pieces pass in order, several at once:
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

struct lane;

/* Gives whether the piece was ready for the stage, and has now passed it. */
typedef pumice_status stage(struct lane *lane, struct slot *slot, bool *passed);

enum { STAGES = 3 };

struct lane {
    pumice_mpi_comm *comm;
    struct setback *setback;
    const struct side *side;
    stage *stages[STAGES];
    int step;               /* the next piece is of that step's share, */
    int64_t taken;          /* this many bytes in */
    int64_t passed[STAGES]; /* the pieces that have passed each stage */
    struct slot slots[SLOTS];
};

/* Cuts the next piece, if there is one. */
static bool cut_piece(struct lane *lane, struct slot *slot)
{
    const pumice_mpi_comm *comm = lane->comm;
    bool outgoing = lane->side == &comm->send;
    for (; lane->step < comm->ranks; lane->step++, lane->taken = 0) {
        int peer = (comm->rank + (outgoing ? lane->step : comm->ranks - lane->step)) % comm->ranks;
        struct share share = lane->side->shares[peer];
        int64_t left = share.bytes - lane->taken, piece = comm->staging.piece_bytes;
        if (!left)
            continue;
        int number = (int)(slot - lane->slots);
        *slot = (struct slot){.peer = peer,
                              .own = lane->side->buffer + share.offset + lane->taken,
                              .staged = (outgoing ? comm->staging.outbox : comm->staging.inbox) +
                                        number * piece,
                              .bytes = (int)(left < piece ? left : piece),
                              .number = number,
                              .reply = MPI_REQUEST_NULL};
        lane->taken += slot->bytes;
        return true;
    }
    return false;
}

static char *neighbours_outbox(const struct lane *lane, const struct slot *slot)
{
    return lane->comm->staging.outboxes[slot->peer];
}

static void start_copy(struct lane *lane, struct slot *slot, pumice_queue *queue, void *to,
                       const void *from)
{
    if (lane->setback->status == PUMICE_OK &&
        setback_note(lane->setback, pumice_copy(queue, to, from, (uint64_t)slot->bytes)))
        setback_note(lane->setback, pumice_queue_signal(queue, &slot->copied));
}

static bool is_copied(struct lane *lane, const struct slot *slot)
{
    pumice_status status = pumice_signal_wait(slot->copied, 0);
    if (status != PUMICE_TIMEOUT)
        setback_note(lane->setback, status);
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

static pumice_status download(struct lane *lane, struct slot *slot, bool *passed)
{
    if ((*passed = cut_piece(lane, slot)))
        start_copy(lane, slot, lane->comm->staging.down, slot->staged, slot->own);
    return PUMICE_OK;
}

static pumice_status send_piece(struct lane *lane, struct slot *slot, bool *passed)
{
    MPI_Comm mpi = lane->comm->mpi;
    if (!(*passed = is_copied(lane, slot)))
        return PUMICE_OK;
    if (neighbours_outbox(lane, slot)) {
        TRY_MPI(MPI_Irecv(NULL, 0, MPI_BYTE, slot->peer, TAG_DONE, mpi, &slot->reply));
        TRY_MPI(MPI_Isend(&slot->number, 1, MPI_INT, slot->peer, TAG_DATA, mpi, &slot->message));
    } else {
        TRY_MPI(MPI_Isend(slot->staged, slot->bytes, MPI_BYTE, slot->peer, TAG_DATA, mpi,
                          &slot->message));
    }
    return PUMICE_OK;
}

static pumice_status finish_send(struct lane *lane, struct slot *slot, bool *passed)
{
    (void)lane;
    TRY(is_complete(&slot->message, passed));
    return *passed ? is_complete(&slot->reply, passed) : PUMICE_OK;
}

/* ---- Incoming ---- */

static pumice_status expect_piece(struct lane *lane, struct slot *slot, bool *passed)
{
    MPI_Comm mpi = lane->comm->mpi;
    if (!(*passed = cut_piece(lane, slot)))
        return PUMICE_OK;
    if (neighbours_outbox(lane, slot))
        TRY_MPI(MPI_Irecv(&slot->number, 1, MPI_INT, slot->peer, TAG_DATA, mpi, &slot->message));
    else
        TRY_MPI(MPI_Irecv(slot->staged, slot->bytes, MPI_BYTE, slot->peer, TAG_DATA, mpi,
                          &slot->message));
    return PUMICE_OK;
}

static pumice_status upload(struct lane *lane, struct slot *slot, bool *passed)
{
    const struct staging *staging = &lane->comm->staging;
    TRY(is_complete(&slot->message, passed));
    if (!*passed)
        return PUMICE_OK;
    char *outbox = neighbours_outbox(lane, slot);
    start_copy(lane, slot, staging->up, slot->own,
               outbox ? outbox + slot->number * staging->piece_bytes : slot->staged);
    return PUMICE_OK;
}

/* The reply may block, since its receive was posted before the piece was sent. */
static pumice_status finish_upload(struct lane *lane, struct slot *slot, bool *passed)
{
    if ((*passed = is_copied(lane, slot)) && neighbours_outbox(lane, slot))
        TRY_MPI(MPI_Send(NULL, 0, MPI_BYTE, slot->peer, TAG_DONE, lane->comm->mpi));
    return PUMICE_OK;
}

/* ---- Both ---- */

/* Takes every piece that is ready through a stage. */
static pumice_status run_stage(struct lane *lane, int i, bool *moved)
{
    int64_t offered = i ? lane->passed[i - 1] : lane->passed[STAGES - 1] + SLOTS;
    for (bool passed = true; passed && lane->passed[i] < offered;) {
        TRY(lane->stages[i](lane, &lane->slots[lane->passed[i] % SLOTS], &passed));
        lane->passed[i] += passed;
        *moved |= passed;
    }
    return PUMICE_OK;
}

static bool is_finished(const struct lane *lane)
{
    return lane->step == lane->comm->ranks && lane->passed[STAGES - 1] == lane->passed[0];
}

pumice_status move_pipelined(pumice_mpi_comm *comm, struct setback *setback)
{
    struct lane out = {comm, setback, &comm->send, {download, send_piece, finish_send}, .step = 1};
    struct lane in = {
        comm, setback, &comm->receive, {expect_piece, upload, finish_upload}, .step = 1};
    while (!is_finished(&out) || !is_finished(&in)) {
        bool moved = false;
        for (int i = 0; i < STAGES; i++) {
            TRY(run_stage(&out, i, &moved));
            TRY(run_stage(&in, i, &moved));
        }
        if (!moved)
            sched_yield(); /* the rank that is awaited may need this core */
    }
    if (setback->status != PUMICE_OK) { /* a copy whose signal failed may still be running */
        pumice_queue_wait(comm->staging.down, PUMICE_FOREVER);
        pumice_queue_wait(comm->staging.up, PUMICE_FOREVER);
    }
    return PUMICE_OK;
}
