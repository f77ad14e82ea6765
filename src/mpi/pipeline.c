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

enum { NO_SLOT = -1 }; /* what a rank that has failed tells a neighbour */

/* Gives whether the piece was ready for the phase, and has now passed it. */
typedef pumice_status phase(struct pipeline *pipeline, struct slot *slot, bool *passed);

/* Cuts the next piece, if there is one. */
static bool cut_piece(struct pipeline *pipeline, struct slot *slot)
{
    const struct staging *staging = &pipeline->exchange->comm->staging;
    const struct side *side = pipeline->side;
    char *box = side == &pipeline->exchange->send ? staging->outbox : staging->inbox;
    for (; pipeline->share < side->count; pipeline->share++, pipeline->taken = 0) {
        struct share share = side->shares[pipeline->share];
        int64_t left = share.bytes - pipeline->taken, piece = staging->piece_bytes;
        if (!share.step || !left)
            continue;
        int number = (int)(slot - pipeline->slots);
        *slot = (struct slot){.peer = share.peer,
                              .own = side->buffer + share.offset + pipeline->taken,
                              .staged = box + number * piece,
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
    return pipeline->exchange->comm->staging.outboxes[slot->peer];
}

static void start_copy(struct pipeline *pipeline, struct slot *slot, pumice_queue *queue, void *to,
                       const void *from)
{
    if (pipeline->exchange->outcome.status == PUMICE_OK &&
        outcome_note(&pipeline->exchange->outcome,
                     pumice_copy(queue, to, from, (uint64_t)slot->bytes)))
        outcome_note(&pipeline->exchange->outcome, pumice_queue_signal(queue, &slot->copied));
}

static bool is_copied(struct pipeline *pipeline, const struct slot *slot)
{
    pumice_status status = pumice_signal_wait(slot->copied, 0);
    if (status != PUMICE_TIMEOUT)
        outcome_note(&pipeline->exchange->outcome, status);
    return status != PUMICE_TIMEOUT;
}

static pumice_status is_complete(MPI_Request *request, bool *complete, MPI_Status *status)
{
    int flag;
    TRY_MPI(MPI_Test(request, &flag, status));
    *complete = flag;
    return PUMICE_OK;
}

/* ---- Outgoing ---- */

static pumice_status download(struct pipeline *pipeline, struct slot *slot, bool *passed)
{
    if ((*passed = cut_piece(pipeline, slot)))
        start_copy(pipeline, slot, pipeline->exchange->comm->staging.down, slot->staged, slot->own);
    return PUMICE_OK;
}

static pumice_status send_piece(struct pipeline *pipeline, struct slot *slot, bool *passed)
{
    MPI_Comm mpi = pipeline->exchange->comm->mpi;
    if (!(*passed = is_copied(pipeline, slot)))
        return PUMICE_OK;
    if (pipeline->exchange->outcome.status != PUMICE_OK) {
        slot->number = NO_SLOT;
        slot->bytes = 0;
    }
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
    TRY(is_complete(&slot->message, passed, MPI_STATUS_IGNORE));
    return *passed ? is_complete(&slot->reply, passed, MPI_STATUS_IGNORE) : PUMICE_OK;
}

/* ---- Incoming ---- */

static pumice_status expect_piece(struct pipeline *pipeline, struct slot *slot, bool *passed)
{
    MPI_Comm mpi = pipeline->exchange->comm->mpi;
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
    const struct staging *staging = &pipeline->exchange->comm->staging;
    MPI_Status status;
    int bytes;
    TRY(is_complete(&slot->message, passed, &status));
    if (!*passed)
        return PUMICE_OK;
    TRY_MPI(MPI_Get_count(&status, MPI_BYTE, &bytes));
    if (!bytes || slot->number == NO_SLOT) {
        pipeline->exchange->failed_peer = slot->peer;
        return PUMICE_OK;
    }
    char *outbox = neighbours_outbox(pipeline, slot);
    start_copy(pipeline, slot, staging->up, slot->own,
               outbox ? outbox + slot->number * staging->piece_bytes : slot->staged);
    return PUMICE_OK;
}

/* The reply may block, since its receive was posted before the piece was sent. */
static pumice_status finish_upload(struct pipeline *pipeline, struct slot *slot, bool *passed)
{
    if ((*passed = is_copied(pipeline, slot)) && neighbours_outbox(pipeline, slot))
        TRY_MPI(MPI_Send(NULL, 0, MPI_BYTE, slot->peer, TAG_DONE, pipeline->exchange->comm->mpi));
    return PUMICE_OK;
}

/* ---- Both ---- */

/* Takes every piece that is ready through a phase. */
static pumice_status run_phase(struct pipeline *pipeline, int i, phase *pass, bool *moved)
{
    int64_t offered = i ? pipeline->passed[i - 1] : pipeline->passed[PHASES - 1] + SLOTS;
    for (bool passed = true; passed && pipeline->passed[i] < offered;) {
        TRY(pass(pipeline, &pipeline->slots[pipeline->passed[i] % SLOTS], &passed));
        pipeline->passed[i] += passed;
        *moved |= passed;
    }
    return PUMICE_OK;
}

static bool is_finished(const struct pipeline *pipeline)
{
    return pipeline->share == pipeline->side->count &&
           pipeline->passed[PHASES - 1] == pipeline->passed[0];
}

void pipeline_start(struct exchange *exchange)
{
    exchange->outgoing = (struct pipeline){.exchange = exchange, .side = &exchange->send};
    exchange->incoming = (struct pipeline){.exchange = exchange, .side = &exchange->receive};
}

pumice_status pipeline_advance(struct exchange *exchange, bool may_block, bool *finished)
{
    static phase *const outgoing[PHASES] = {download, send_piece, finish_send};
    static phase *const incoming[PHASES] = {expect_piece, upload, finish_upload};
    while (!(*finished = is_finished(&exchange->outgoing) && is_finished(&exchange->incoming))) {
        bool moved = false;
        for (int i = 0; i < PHASES; i++) {
            TRY(run_phase(&exchange->outgoing, i, outgoing[i], &moved));
            TRY(run_phase(&exchange->incoming, i, incoming[i], &moved));
        }
        if (!moved && !may_block)
            return PUMICE_OK;
        if (!moved)
            sched_yield(); /* the rank that is awaited may need this core */
    }
    if (exchange->outcome.status != PUMICE_OK) { /* a copy whose signal failed may be running */
        pumice_queue_wait(exchange->comm->staging.down, PUMICE_FOREVER);
        pumice_queue_wait(exchange->comm->staging.up, PUMICE_FOREVER);
    }
    return PUMICE_OK;
}
