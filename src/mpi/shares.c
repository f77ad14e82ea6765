/* Reading and checking a rank's arguments to an exchange. */
#include <inttypes.h>
#include <stdlib.h>

#include "comm.h"
#include "pumice/memory.h"

#define LARGEST_BUFFER (INT64_C(1) << 56)

pumice_status exchange_open(struct exchange *exchange, pumice_mpi_comm *comm, int sends,
                            int receives)
{
    size_t shares = (size_t)sends + (size_t)receives + 1;
    exchange->comm = comm;
    exchange->send.shares = calloc(shares, sizeof(struct share));
    exchange->spans = calloc(shares, sizeof(struct span));
    exchange->rounds.requests = calloc(shares, sizeof(MPI_Request));
    exchange->rounds.statuses = calloc(shares, sizeof(MPI_Status));
    if (!exchange->send.shares || !exchange->spans || !exchange->rounds.requests ||
        !exchange->rounds.statuses)
        return OUT_OF_HOST_MEMORY();
    exchange->receive.shares = exchange->send.shares + sends;
    return PUMICE_OK;
}

void exchange_close(const struct exchange *exchange)
{
    free(exchange->send.shares);
    free(exchange->spans);
    free(exchange->rounds.requests);
    free(exchange->rounds.statuses);
}

/* ---- One side ---- */

static const char *name_of(const struct exchange *exchange, const struct side *side)
{
    return side == &exchange->send ? "send" : "receive";
}

static pumice_status add_share(const struct exchange *exchange, struct side *side,
                               pumice_mpi_message message, int64_t element_bytes)
{
    const char *name = name_of(exchange, side);
    int64_t count = message.count, offset = count ? message.offset : 0, end;
    if (count < 0 || offset < 0)
        return INVALID("the %s %s for rank %d is %" PRId64, name, count < 0 ? "count" : "offset",
                       message.rank, count < 0 ? count : offset);
    if (__builtin_add_overflow(offset, count, &end) ||
        __builtin_mul_overflow(end, element_bytes, &end) || end > LARGEST_BUFFER)
        return INVALID("the %s share for rank %d, %" PRId64 " elements from %" PRId64
                       ", ends past 2^56 bytes",
                       name, message.rank, count, offset);
    int ahead = (message.rank - exchange->comm->rank) * (side == &exchange->send ? 1 : -1);
    side->shares[side->count++] =
        (struct share){.peer = message.rank,
                       .step = ahead < 0 ? ahead + exchange->comm->ranks : ahead,
                       .offset = offset * element_bytes,
                       .bytes = count * element_bytes};
    return PUMICE_OK;
}

static pumice_status read_counts(const struct exchange *exchange, struct side *side,
                                 const int64_t *counts, const int64_t *offsets,
                                 const int64_t *uniform, int64_t element_bytes)
{
    if (!counts && !uniform)
        return INVALID("`%s_counts` is NULL", name_of(exchange, side));
    side->count = 0;
    for (pumice_mpi_message next = {0}; next.rank < exchange->comm->ranks; next.rank++) {
        next.count = uniform ? *uniform : counts[next.rank];
        next.offset = offsets ? offsets[next.rank] : next.offset;
        TRY(add_share(exchange, side, next, element_bytes));
        next.offset += next.count;
    }
    return PUMICE_OK;
}

static pumice_status read_messages(const struct exchange *exchange, struct side *side,
                                   const pumice_mpi_message *messages, int count,
                                   int64_t element_bytes)
{
    if (count && !messages)
        return INVALID("`%ss` is NULL", name_of(exchange, side));
    for (int i = 0; i < count; i++) {
        if (messages[i].rank == MPI_PROC_NULL)
            continue;
        if (messages[i].rank < 0 || messages[i].rank >= exchange->comm->ranks)
            return INVALID("a %s names rank %d, and there are %d", name_of(exchange, side),
                           messages[i].rank, exchange->comm->ranks);
        TRY(add_share(exchange, side, messages[i], element_bytes));
    }
    return PUMICE_OK;
}

static pumice_status read_buffer(const struct exchange *exchange, struct side *side,
                                 const void *buffer)
{
    const char *name = name_of(exchange, side);
    if (buffer == MPI_IN_PLACE)
        return FAILURE(PUMICE_UNSUPPORTED, "`%s` is MPI_IN_PLACE: use two buffers", name);
    const struct share *any = NULL;
    for (int i = 0; i < side->count && !any; i++)
        any = side->shares[i].bytes ? &side->shares[i] : NULL;
    if (any && !buffer)
        return INVALID("`%s` is NULL, but has elements", name);
    side->buffer = (char *)buffer;
    pumice_location place = PUMICE_IN_PAGEABLE;
    if (any && exchange->comm->backend != PUMICE_CPU)
        TRY(pumice_locate(exchange->comm->device, side->buffer + any->offset, &place));
    side->on_gpu = place != PUMICE_IN_PAGEABLE && place != PUMICE_IN_PINNED;
    return PUMICE_OK;
}

/* ---- Overlaps ---- */

static int add_spans(struct exchange *exchange, const struct side *side, int count)
{
    for (const struct share *share = side->shares; share < side->shares + side->count; share++) {
        uintptr_t start = (uintptr_t)side->buffer + (uintptr_t)share->offset;
        if (share->bytes)
            exchange->spans[count++] = (struct span){start, start + (uintptr_t)share->bytes,
                                                     share->peer, side == &exchange->receive};
    }
    return count;
}

static int by_start(const void *left, const void *right)
{
    const struct span *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static pumice_status check_apart(struct exchange *exchange)
{
    bool send_first = (uintptr_t)exchange->send.buffer < (uintptr_t)exchange->receive.buffer;
    int count = add_spans(exchange, send_first ? &exchange->send : &exchange->receive, 0);
    count = add_spans(exchange, send_first ? &exchange->receive : &exchange->send, count);
    const struct span *spans = exchange->spans;
    int apart = 1; /* as a rule they come in order, and need no sorting */
    while (apart < count && spans[apart - 1].end <= spans[apart].start)
        apart++;
    if (apart >= count)
        return PUMICE_OK;

    qsort(exchange->spans, (size_t)count, sizeof *spans, by_start);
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

/* ---- Both sides ---- */

static pumice_status check_element(int64_t bytes)
{
    return bytes < 1 ? INVALID("element_bytes is %" PRId64, bytes) : PUMICE_OK;
}

static pumice_status read_buffers(struct exchange *exchange, const void *send, const void *receive)
{
    TRY(read_buffer(exchange, &exchange->send, send));
    TRY(read_buffer(exchange, &exchange->receive, receive));
    return check_apart(exchange);
}

pumice_status shares_read(struct exchange *exchange, const pumice_mpi_alltoallv_params *params,
                          const int64_t *uniform)
{
    TRY(check_element(params->element_bytes));
    TRY(read_counts(exchange, &exchange->send, params->send_counts, params->send_offsets, uniform,
                    params->element_bytes));
    TRY(read_counts(exchange, &exchange->receive, params->receive_counts, params->receive_offsets,
                    uniform, params->element_bytes));
    return read_buffers(exchange, params->send, params->receive);
}

pumice_status shares_read_messages(struct exchange *exchange,
                                   const pumice_mpi_neighbours_params *params)
{
    TRY(check_element(params->element_bytes));
    TRY(read_messages(exchange, &exchange->send, params->sends, params->send_count,
                      params->element_bytes));
    TRY(read_messages(exchange, &exchange->receive, params->receives, params->receive_count,
                      params->element_bytes));
    return read_buffers(exchange, params->send, params->receive);
}

static int by_step(const void *left, const void *right)
{
    const struct share *a = left, *b = right;
    return a->step != b->step ? a->step - b->step : a->ordinal - b->ordinal;
}

static void sort_side(struct side *side)
{
    struct share *shares = side->shares;
    int kept = 0;
    for (int i = 0; i < side->count; i++) {
        shares[i].ordinal = i; /* so that a peer's shares keep their order */
        if (shares[i].bytes)
            shares[kept++] = shares[i];
    }
    side->count = kept;
    qsort(shares, (size_t)kept, sizeof *shares, by_step);
    for (int i = 0; i < kept; i++)
        shares[i].ordinal =
            i && shares[i - 1].step == shares[i].step ? shares[i - 1].ordinal + 1 : 0;
}

void shares_sort(struct exchange *exchange)
{
    sort_side(&exchange->send);
    sort_side(&exchange->receive);
}
