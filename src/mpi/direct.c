/* Shares that need no staging: a rank's own, and those that MPI can take as they are. */
#include <string.h>

#include "comm.h"
#include "pumice/memory.h"

enum { LARGEST_MESSAGE = 1 << 30 };

/* ---- A rank's own ---- */

/* glibc takes a longer copy past the caches, which is slower for one core. */
static void copy_on_host(char *to, const char *from, int64_t bytes)
{
    enum { RUN = 128 << 10 };
    for (int64_t at = 0; at < bytes; at += RUN)
        memcpy(to + at, from + at, (size_t)(bytes - at < RUN ? bytes - at : RUN));
}

void copy_own_shares(struct exchange *exchange, pumice_queue *queue)
{
    const struct side *send = &exchange->send, *receive = &exchange->receive;
    for (int i = 0; i < send->count && exchange->outcome.status == PUMICE_OK; i++) {
        int64_t bytes = send->shares[i].bytes;
        if (send->shares[i].step || !bytes)
            continue;
        char *to = receive->buffer + receive->shares[i].offset;
        const char *from = send->buffer + send->shares[i].offset;
        if (uses_gpu(exchange))
            outcome_note(&exchange->outcome, pumice_copy(queue, to, from, (uint64_t)bytes));
        else
            copy_on_host(to, from, bytes);
    }
}

/* ---- The others' ---- */

static pumice_status post_side(struct exchange *exchange, const struct side *side)
{
    struct rounds *rounds = &exchange->rounds;
    MPI_Comm mpi = exchange->comm->mpi;
    for (const struct share *share = side->shares; share < side->shares + side->count; share++) {
        int64_t left = share->bytes - rounds->from;
        if (!share->step || left <= 0)
            continue;
        rounds->last &= left <= LARGEST_MESSAGE;
        char *start = side->buffer + share->offset + rounds->from;
        int bytes = left < LARGEST_MESSAGE ? (int)left : LARGEST_MESSAGE;
        MPI_Request *request = &rounds->requests[rounds->messages++];
        if (side == &exchange->receive)
            TRY_MPI(MPI_Irecv(start, bytes, MPI_BYTE, share->peer, TAG_DATA, mpi, request));
        else
            TRY_MPI(MPI_Isend(start, exchange->outcome.status == PUMICE_OK ? bytes : 0, MPI_BYTE,
                              share->peer, TAG_DATA, mpi, request));
    }
    return PUMICE_OK;
}

/* The sends go first. MPI_Irecv may copy the whole of a message that is waiting, and meanwhile the
 * peer could be copying ours. */
static pumice_status post_round(struct exchange *exchange)
{
    struct rounds *rounds = &exchange->rounds;
    rounds->messages = 0;
    rounds->last = true;
    TRY(post_side(exchange, &exchange->send));
    rounds->sends = rounds->messages;
    TRY(post_side(exchange, &exchange->receive));
    rounds->from += LARGEST_MESSAGE;
    return PUMICE_OK;
}

pumice_status rounds_start(struct exchange *exchange)
{
    exchange->rounds.from = 0;
    return post_round(exchange);
}

pumice_status rounds_advance(struct exchange *exchange, bool may_block, bool *finished)
{
    struct rounds *rounds = &exchange->rounds;
    for (*finished = false;;) {
        int complete = true;
        TRY_MPI(may_block
                    ? MPI_Waitall(rounds->messages, rounds->requests, rounds->statuses)
                    : MPI_Testall(rounds->messages, rounds->requests, &complete, rounds->statuses));
        if (!complete)
            return PUMICE_OK;
        for (int i = rounds->sends, bytes; i < rounds->messages; i++) {
            TRY_MPI(MPI_Get_count(&rounds->statuses[i], MPI_BYTE, &bytes));
            if (!bytes)
                exchange->failed_peer = rounds->statuses[i].MPI_SOURCE;
        }
        if ((*finished = rounds->last))
            return PUMICE_OK;
        TRY(post_round(exchange));
    }
}
