/* The ranks' agreement on an exchange, in one MPI_Allreduce. */
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "comm.h"

/* A share up to this size is not worth a copy and a signal of its own. */
enum { SMALL_SHARE = 64 << 10 };

/* A bijection that mixes its input's bits: MurmurHash3's finalizer. */
static uint64_t mix_bits(uint64_t bits)
{
    bits = (bits ^ bits >> 33) * UINT64_C(0xff51afd7ed558ccd);
    bits = (bits ^ bits >> 33) * UINT64_C(0xc4ceb9fe1a85ec53);
    return bits ^ bits >> 33;
}

/* A share's sender adds this and its receiver subtracts it. Mismatches cancel by a chance of 2^-64.
 */
static uint64_t fingerprint(int sender, const struct share *share)
{
    uint64_t pair = mix_bits((uint64_t)sender << 32 | (uint64_t)share->step);
    uint64_t which = mix_bits(pair + (uint64_t)share->ordinal);
    return share->bytes ? mix_bits(which + (uint64_t)share->bytes) : 0;
}

static void vote_for_side(const struct exchange *exchange, const struct side *side,
                          struct ballot *votes)
{
    const pumice_mpi_comm *comm = exchange->comm;
    int64_t room = SLOTS * comm->staging.piece_bytes;
    for (const struct share *share = side->shares; share < side->shares + side->count; share++) {
        votes->checksum += side == &exchange->send ? fingerprint(comm->rank, share)
                                                   : -fingerprint(share->peer, share);
        votes->by_messages |= share->bytes && share->offset + share->bytes > INT_MAX;
        if (!share->step || !share->bytes)
            continue;
        room -= room >= 0 ? share->bytes : 0;
        votes->staged |= side->on_gpu && !comm->direct;
        votes->not_small |= share->bytes > SMALL_SHARE || room < 0;
    }
}

static void add_share(struct total *total, int sender, const struct share *share)
{
    total->bytes += (uint64_t)share->bytes;
    total->checksum += fingerprint(sender, share);
}

/* Collective. Fails on a rank that would not receive what it expects. */
static pumice_status find_mismatch(const struct exchange *exchange)
{
    const pumice_mpi_comm *comm = exchange->comm;
    const struct side *send = &exchange->send, *receive = &exchange->receive;
    struct total *offered = comm->totals, *expected = offered + comm->ranks;
    memset(offered, 0, 2 * (size_t)comm->ranks * sizeof *offered);
    for (const struct share *s = send->shares; s < send->shares + send->count; s++)
        add_share(&offered[s->peer], comm->rank, s);
    for (const struct share *s = receive->shares; s < receive->shares + receive->count; s++)
        add_share(&expected[s->peer], s->peer, s);
    TRY_MPI(MPI_Alltoall(MPI_IN_PLACE, 0, MPI_BYTE, offered, sizeof *offered, MPI_BYTE, comm->mpi));
    for (int rank = 0; rank < comm->ranks; rank++) {
        if (offered[rank].bytes != expected[rank].bytes)
            return INVALID("it expects %" PRIu64 " bytes from rank %d, which sends %" PRIu64,
                           expected[rank].bytes, rank, offered[rank].bytes);
        if (offered[rank].checksum != expected[rank].checksum)
            return INVALID("it expects the %" PRIu64 " bytes from rank %d in messages of other "
                           "sizes, or in another order",
                           expected[rank].bytes, rank);
    }
    return PUMICE_OK;
}

pumice_status hold_ballot(pumice_mpi_comm *comm, const struct exchange *exchange, pumice_status own,
                          struct ballot *votes)
{
    struct ballot ours = {.failed = own != PUMICE_OK};
    if (own == PUMICE_OK) {
        ours.devices = uses_gpu(exchange);
        /* MPICH's collectives refuse equal pointers, even with shares that do not overlap. */
        ours.by_messages = exchange->send.buffer == exchange->receive.buffer;
        vote_for_side(exchange, &exchange->send, &ours);
        vote_for_side(exchange, &exchange->receive, &ours);
    }
    TRY_MPI(MPI_Allreduce(&ours, votes, sizeof ours / sizeof ours.failed, MPI_UINT64_T, MPI_SUM,
                          comm->mpi));
    if (own != PUMICE_OK || votes->failed)
        return agree(comm->mpi, own);
    return votes->checksum ? agree(comm->mpi, find_mismatch(exchange)) : PUMICE_OK;
}
