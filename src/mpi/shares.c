/* Checking an exchange's arguments: on one rank, and between ranks. */
#include <inttypes.h>
#include <stdlib.h>

#include "comm.h"
#include "pumice/memory.h"

#define LARGEST_BUFFER (INT64_C(1) << 56)

/* One side, as the caller gave it. */
struct given {
    const char *name;
    const void *buffer;
    const int64_t *counts, *offsets, *uniform;
    int64_t element_bytes;
};

static pumice_status read_share(const struct given *given, int rank, int64_t *end,
                                struct share *share)
{
    int64_t count = given->uniform ? *given->uniform : given->counts[rank];
    int64_t offset = given->offsets && count ? given->offsets[rank] : *end, bytes;
    if (count < 0 || offset < 0)
        return INVALID("the %s %s for rank %d is %" PRId64, given->name,
                       count < 0 ? "count" : "offset", rank, count < 0 ? count : offset);
    if (__builtin_add_overflow(offset, count, end) ||
        __builtin_mul_overflow(*end, given->element_bytes, &bytes) || bytes > LARGEST_BUFFER)
        return INVALID("the %s share for rank %d, %" PRId64 " elements from %" PRId64
                       ", ends past 2^56 bytes",
                       given->name, rank, count, offset);
    *share = (struct share){offset * given->element_bytes, count * given->element_bytes};
    return PUMICE_OK;
}

static pumice_status read_side(const pumice_mpi_comm *comm, struct given given, struct side *side)
{
    if (!given.counts && !given.uniform)
        return INVALID("`%s_counts` is NULL", given.name);
    if (given.buffer == MPI_IN_PLACE)
        return FAILURE(PUMICE_UNSUPPORTED, "`%s` is MPI_IN_PLACE: use two buffers", given.name);
    const struct share *any = NULL;
    int64_t end = 0;
    for (int rank = 0; rank < comm->ranks; rank++) {
        TRY(read_share(&given, rank, &end, &side->shares[rank]));
        any = side->shares[rank].bytes ? &side->shares[rank] : any;
    }
    if (any && !given.buffer)
        return INVALID("`%s` is NULL, but has elements", given.name);
    side->buffer = (char *)given.buffer;
    pumice_location place = PUMICE_IN_PAGEABLE;
    if (any && comm->backend != PUMICE_CPU)
        TRY(pumice_locate(comm->device, side->buffer + any->offset, &place));
    side->on_gpu = place != PUMICE_IN_PAGEABLE && place != PUMICE_IN_PINNED;
    return PUMICE_OK;
}

/* ---- Overlaps ---- */

static int add_spans(pumice_mpi_comm *comm, const struct side *side, int count)
{
    for (int rank = 0; rank < comm->ranks; rank++) {
        struct share share = side->shares[rank];
        uintptr_t start = (uintptr_t)side->buffer + (uintptr_t)share.offset;
        if (share.bytes)
            comm->spans[count++] =
                (struct span){start, start + (uintptr_t)share.bytes, rank, side == &comm->receive};
    }
    return count;
}

static int by_start(const void *left, const void *right)
{
    const struct span *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static pumice_status check_apart(pumice_mpi_comm *comm)
{
    bool send_first = (uintptr_t)comm->send.buffer < (uintptr_t)comm->receive.buffer;
    int count = add_spans(comm, send_first ? &comm->send : &comm->receive, 0);
    count = add_spans(comm, send_first ? &comm->receive : &comm->send, count);
    const struct span *spans = comm->spans;
    int apart = 1; /* as a rule they come in order, and need no sorting */
    while (apart < count && spans[apart - 1].end <= spans[apart].start)
        apart++;
    if (apart >= count)
        return PUMICE_OK;

    qsort(comm->spans, (size_t)count, sizeof *spans, by_start);
    struct span furthest[2] = {0}; /* of those read so far, and of those written */
    for (const struct span *span = spans; span < spans + count; span++) {
        const struct span *met = span->start < furthest[1].end ? &furthest[1] : &furthest[0];
        if (span->start < met->end && (span->written || met->written))
            return INVALID("the %s share for rank %d overlaps the %s share for rank %d",
                           span->written ? "receive" : "send", span->rank,
                           met->written ? "receive" : "send", met->rank);
        if (span->end > furthest[span->written].end)
            furthest[span->written] = *span;
    }
    return PUMICE_OK;
}

pumice_status shares_read(pumice_mpi_comm *comm, const pumice_mpi_alltoallv_params *params,
                          const int64_t *uniform)
{
    if (params->element_bytes < 1)
        return INVALID("element_bytes is %" PRId64, params->element_bytes);
    TRY(read_side(comm,
                  (struct given){"send", params->send, params->send_counts, params->send_offsets,
                                 uniform, params->element_bytes},
                  &comm->send));
    TRY(read_side(comm,
                  (struct given){"receive", params->receive, params->receive_counts,
                                 params->receive_offsets, uniform, params->element_bytes},
                  &comm->receive));
    return check_apart(comm);
}

/* ---- Between ranks ---- */

/* A bijection that mixes its input's bits: MurmurHash3's finalizer. */
static uint64_t mix_bits(uint64_t bits)
{
    bits = (bits ^ bits >> 33) * UINT64_C(0xff51afd7ed558ccd);
    bits = (bits ^ bits >> 33) * UINT64_C(0xc4ceb9fe1a85ec53);
    return bits ^ bits >> 33;
}

static uint64_t fingerprint(int from, int to, int64_t bytes)
{
    return mix_bits(mix_bits((uint64_t)from << 32 | (uint64_t)to) + (uint64_t)bytes);
}

uint64_t shares_checksum(const pumice_mpi_comm *comm)
{
    uint64_t sum = 0;
    for (int rank = 0; rank < comm->ranks; rank++)
        sum += fingerprint(comm->rank, rank, comm->send.shares[rank].bytes) -
               fingerprint(rank, comm->rank, comm->receive.shares[rank].bytes);
    return sum;
}

pumice_status shares_compare(pumice_mpi_comm *comm)
{
    struct share *offered = comm->send.shares;
    TRY_MPI(MPI_Alltoall(MPI_IN_PLACE, 0, MPI_BYTE, offered, sizeof *offered, MPI_BYTE, comm->mpi));
    for (int rank = 0; rank < comm->ranks; rank++)
        if (offered[rank].bytes != comm->receive.shares[rank].bytes)
            return INVALID("it expects %" PRId64 " bytes from rank %d, which sends %" PRId64,
                           comm->receive.shares[rank].bytes, rank, offered[rank].bytes);
    return PUMICE_OK;
}
