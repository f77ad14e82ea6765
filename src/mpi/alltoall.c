/* An all-to-all without a plan: the ranks check their arguments, vote, and move the shares in the
 * way that won. */
#include "comm.h"

pumice_status move_whole(const pumice_mpi_comm *comm, const void *send, void *receive)
{
    TRY_MPI(MPI_Alltoallv(send, comm->send.counts, comm->send.places, MPI_BYTE, receive,
                          comm->receive.counts, comm->receive.places, MPI_BYTE, comm->mpi));
    return PUMICE_OK;
}

/* On the host, MPI copies the own share too. */
static void narrow(const struct exchange *exchange, const struct side *side, struct layout layout)
{
    for (int rank = 0; rank < side->count; rank++) {
        const struct share *share = &side->shares[rank];
        layout.counts[rank] = !share->step && uses_gpu(exchange) ? 0 : (int)share->bytes;
        layout.places[rank] = layout.counts[rank] ? (int)share->offset : 0;
    }
}

static pumice_status move(struct exchange *exchange, pumice_queue *queue,
                          const struct ballot *votes)
{
    const pumice_mpi_comm *comm = exchange->comm;
    bool whole = !votes->staged && !votes->by_messages, finished;
    if (!whole || uses_gpu(exchange))
        copy_own_shares(exchange, queue);
    if (whole) {
        narrow(exchange, &exchange->send, comm->send);
        narrow(exchange, &exchange->receive, comm->receive);
        return move_whole(comm, exchange->send.buffer, exchange->receive.buffer);
    }
    if (votes->staged && !votes->not_small)
        return move_batched(exchange);
    shares_sort(exchange);
    if (votes->staged) {
        pipeline_start(exchange);
        return pipeline_advance(exchange, true, &finished);
    }
    TRY(rounds_start(exchange));
    return rounds_advance(exchange, true, &finished);
}

static pumice_status carry_out(struct exchange *exchange, pumice_queue *queue,
                               const struct ballot *votes)
{
    struct outcome *outcome = &exchange->outcome;
    outcome->status = PUMICE_OK;
    pumice_status moved = move(exchange, queue, votes);
    outcome_note(outcome, moved);
    if (uses_gpu(exchange))
        outcome_note(outcome, pumice_queue_drain(queue, PUMICE_FOREVER));
    pumice_status status = outcome_return(outcome);
    return votes->devices && moved == PUMICE_OK ? agree(exchange->comm->mpi, status) : status;
}

static pumice_status get_ready(pumice_mpi_comm *comm, pumice_queue *queue,
                               const pumice_mpi_alltoallv_params *given, const int64_t *uniform)
{
    pumice_mpi_alltoallv_params params;
    TRY(struct_import(&params, sizeof params, given, "pumice_mpi_alltoallv_params"));
    TRY(params.earlier_failure);
    TRY(check_queue(comm, queue));
    TRY(shares_read(&comm->exchange, &params, uniform));
    if (comm->direct && uses_gpu(&comm->exchange))
        TRY(pumice_device_make_current(comm->device));
    return pumice_queue_wait(queue, PUMICE_FOREVER);
}

static pumice_status alltoall(pumice_mpi_comm *comm, pumice_queue *queue,
                              const pumice_mpi_alltoallv_params *params, const int64_t *uniform)
{
    if (!comm)
        return INVALID("`comm` is NULL");
    plans_finish(comm);
    struct ballot votes;
    TRY(hold_ballot(comm, &comm->exchange, get_ready(comm, queue, params, uniform), &votes));
    return carry_out(&comm->exchange, queue, &votes);
}

pumice_status pumice_mpi_alltoallv(pumice_mpi_comm *comm, pumice_queue *queue,
                                   const pumice_mpi_alltoallv_params *params)
{
    return alltoall(comm, queue, params, NULL);
}

pumice_status pumice_mpi_alltoall(pumice_mpi_comm *comm, pumice_queue *queue, const void *send,
                                  void *receive, int64_t count, int64_t element_bytes)
{
    pumice_mpi_alltoallv_params params = {
        .size = sizeof params, .element_bytes = element_bytes, .send = send, .receive = receive};
    return alltoall(comm, queue, &params, &count);
}
