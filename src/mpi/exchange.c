/* An exchange: the ranks check their arguments, vote, and move the shares in the way that won. */
#include <limits.h>
#include <string.h>

#include "comm.h"
#include "pumice/memory.h"

/* A share up to this size is not worth a copy and a signal of its own. */
enum { SMALL_SHARE = 64 << 10 };
enum { LARGEST_MESSAGE = 1 << 30 };

/* One MPI_Allreduce sums the ranks' votes, and tells every rank all that it needs to know. */
enum {
    FAILED,
    CHECKSUM,
    DEVICES,     /* uses a GPU, which may yet fail */
    STAGED,      /* has device memory that MPI cannot take */
    NOT_SMALL,   /* has shares that move_batched cannot take */
    BY_MESSAGES, /* has shares that MPI_Alltoallv cannot take */
    VOTE_WORDS,
};

static bool uses_gpu(const pumice_mpi_comm *comm)
{
    return comm->send.on_gpu || comm->receive.on_gpu;
}

static void vote_for_side(const pumice_mpi_comm *comm, const struct side *side, uint64_t *own_votes)
{
    int64_t room = SLOTS * comm->staging.piece_bytes;
    for (int rank = 0; rank < comm->ranks; rank++) {
        struct share share = side->shares[rank];
        own_votes[BY_MESSAGES] |= share.bytes && share.offset + share.bytes > INT_MAX;
        if (rank == comm->rank || !share.bytes)
            continue;
        room -= room >= 0 ? share.bytes : 0;
        own_votes[STAGED] |= side->on_gpu && !comm->direct;
        own_votes[NOT_SMALL] |= share.bytes > SMALL_SHARE || room < 0;
    }
}

/* ---- Moving shares that MPI can take ---- */

pumice_status move_whole(const pumice_mpi_comm *comm, const void *send, void *receive)
{
    TRY_MPI(MPI_Alltoallv(send, comm->send.counts, comm->send.places, MPI_BYTE, receive,
                          comm->receive.counts, comm->receive.places, MPI_BYTE, comm->mpi));
    return PUMICE_OK;
}

/* On the host, MPI copies the own share too, which it does faster than one large memcpy. */
static void narrow(const pumice_mpi_comm *comm, const struct side *side)
{
    for (int rank = 0; rank < comm->ranks; rank++) {
        side->counts[rank] =
            rank == comm->rank && uses_gpu(comm) ? 0 : (int)side->shares[rank].bytes;
        side->places[rank] = side->counts[rank] ? (int)side->shares[rank].offset : 0;
    }
}

/* Starts the part of each share that begins `from` bytes in. */
static pumice_status post_round(pumice_mpi_comm *comm, const struct side *side, int64_t from,
                                int *posted)
{
    for (int step = 1; step < comm->ranks; step++) {
        int peer = (comm->rank + step) % comm->ranks;
        int64_t left = side->shares[peer].bytes - from;
        if (left <= 0)
            continue;
        char *start = side->buffer + side->shares[peer].offset + from;
        int bytes = left < LARGEST_MESSAGE ? (int)left : LARGEST_MESSAGE;
        MPI_Request *request = &comm->requests[(*posted)++];
        TRY_MPI(side == &comm->send
                    ? MPI_Isend(start, bytes, MPI_BYTE, peer, TAG_DATA, comm->mpi, request)
                    : MPI_Irecv(start, bytes, MPI_BYTE, peer, TAG_DATA, comm->mpi, request));
    }
    return PUMICE_OK;
}

static pumice_status move_in_rounds(pumice_mpi_comm *comm)
{
    for (int64_t from = 0;; from += LARGEST_MESSAGE) {
        int posted = 0;
        TRY(post_round(comm, &comm->receive, from, &posted));
        TRY(post_round(comm, &comm->send, from, &posted));
        if (!posted)
            return PUMICE_OK;
        for (int i = 0; i < posted; i++)
            TRY_MPI(MPI_Wait(&comm->requests[i], MPI_STATUS_IGNORE));
    }
}

/* ---- The exchange ---- */

static pumice_status start_own_share(const pumice_mpi_comm *comm, pumice_queue *queue)
{
    struct share out = comm->send.shares[comm->rank], in = comm->receive.shares[comm->rank];
    if (!out.bytes)
        return PUMICE_OK;
    char *to = comm->receive.buffer + in.offset, *from = comm->send.buffer + out.offset;
    if (uses_gpu(comm))
        return pumice_copy(queue, to, from, (uint64_t)out.bytes);
    memcpy(to, from, (size_t)out.bytes);
    return PUMICE_OK;
}

static pumice_status move(pumice_mpi_comm *comm, pumice_queue *queue, const uint64_t *votes,
                          struct outcome *outcome)
{
    bool whole = !votes[STAGED] && !votes[BY_MESSAGES];
    if (!whole || uses_gpu(comm))
        outcome_note(outcome, start_own_share(comm, queue));
    if (votes[STAGED])
        return votes[NOT_SMALL] ? move_pipelined(comm, outcome) : move_batched(comm, outcome);
    if (!whole)
        return move_in_rounds(comm);
    narrow(comm, &comm->send);
    narrow(comm, &comm->receive);
    return move_whole(comm, comm->send.buffer, comm->receive.buffer);
}

static pumice_status carry_out(pumice_mpi_comm *comm, pumice_queue *queue, const uint64_t *votes)
{
    struct outcome outcome = {0};
    pumice_status moved = move(comm, queue, votes, &outcome);
    outcome_note(&outcome, moved);
    if (uses_gpu(comm))
        outcome_note(&outcome, pumice_queue_drain(queue, PUMICE_FOREVER));
    pumice_status status = outcome_return(&outcome);
    return votes[DEVICES] && moved == PUMICE_OK ? agree(comm->mpi, status) : status;
}

static pumice_status get_ready(pumice_mpi_comm *comm, pumice_queue *queue,
                               const pumice_mpi_alltoallv_params *given, const int64_t *uniform)
{
    pumice_mpi_alltoallv_params params;
    TRY(struct_import(&params, sizeof params, given, "pumice_mpi_alltoallv_params"));
    TRY(params.earlier_failure);
    if (!queue)
        return INVALID("`queue` is NULL");
    if (pumice_queue_device(queue) != comm->device)
        return INVALID("the queue is not on the communicator's device");
    TRY(shares_read(comm, &params, uniform));
    if (comm->direct && uses_gpu(comm))
        TRY(pumice_device_make_current(comm->device));
    return pumice_queue_wait(queue, PUMICE_FOREVER);
}

static pumice_status exchange(pumice_mpi_comm *comm, pumice_queue *queue,
                              const pumice_mpi_alltoallv_params *params, const int64_t *uniform)
{
    if (!comm)
        return INVALID("`comm` is NULL");
    pumice_status status = get_ready(comm, queue, params, uniform);
    uint64_t own_votes[VOTE_WORDS] = {[FAILED] = status != PUMICE_OK}, votes[VOTE_WORDS];
    if (status == PUMICE_OK) {
        own_votes[CHECKSUM] = shares_checksum(comm);
        own_votes[DEVICES] = uses_gpu(comm);
        /* MPICH's collectives refuse equal pointers, even with shares that do not overlap. */
        own_votes[BY_MESSAGES] = comm->send.buffer == comm->receive.buffer;
        vote_for_side(comm, &comm->send, own_votes);
        vote_for_side(comm, &comm->receive, own_votes);
    }
    TRY_MPI(MPI_Allreduce(own_votes, votes, VOTE_WORDS, MPI_UINT64_T, MPI_SUM, comm->mpi));
    if (votes[FAILED])
        return agree(comm->mpi, status);
    if (votes[CHECKSUM])
        return agree(comm->mpi, shares_compare(comm));
    return carry_out(comm, queue, votes);
}

pumice_status pumice_mpi_alltoallv(pumice_mpi_comm *comm, pumice_queue *queue,
                                   const pumice_mpi_alltoallv_params *params)
{
    return exchange(comm, queue, params, NULL);
}

pumice_status pumice_mpi_alltoall(pumice_mpi_comm *comm, pumice_queue *queue, const void *send,
                                  void *receive, int64_t count, int64_t element_bytes)
{
    pumice_mpi_alltoallv_params params = {
        .size = sizeof params, .element_bytes = element_bytes, .send = send, .receive = receive};
    return exchange(comm, queue, &params, &count);
}
