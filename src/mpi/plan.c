/* Plans: exchanges that are checked once, and then run without the ranks' agreeing each time.
 *
 * No thread drives them. Each start, test or wait advances all the communicator's plans in flight.
 * Those post their messages in the order of their starting, which is how the messages match. */
#include <sched.h>
#include <stdlib.h>

#include "comm.h"

enum { MOST_MESSAGES = 1 << 24 };

enum stage {
    IDLE,
    AWAITING_QUEUE, /* for the work that came before the start */
    MOVING,
    AWAITING_OWN_SHARES,
    FINISHED, /* but not yet waited for */
};

struct pumice_mpi_plan {
    struct exchange exchange; /* its communicator is NULL once that is destroyed */
    bool staged;
    enum stage stage;
    pumice_signal ready, own_shares_copied;
    pumice_mpi_plan *next, *next_in_flight;
};

/* ---- Advancing ---- */

static bool is_raised(struct exchange *exchange, pumice_signal signal, bool may_block)
{
    pumice_status status =
        signal.queue ? pumice_signal_wait(signal, may_block ? PUMICE_FOREVER : 0) : PUMICE_OK;
    if (status != PUMICE_TIMEOUT)
        outcome_note(&exchange->outcome, status);
    return status != PUMICE_TIMEOUT;
}

static pumice_status start_moving(pumice_mpi_plan *plan)
{
    struct exchange *exchange = &plan->exchange;
    if (exchange->comm->direct && uses_gpu(exchange))
        outcome_note(&exchange->outcome, pumice_device_make_current(exchange->comm->device));
    if (plan->staged)
        pipeline_start(exchange);
    else
        TRY(rounds_start(exchange));
    if (!uses_gpu(exchange))
        copy_own_shares(exchange, NULL);
    return PUMICE_OK;
}

static pumice_status advance_plan(pumice_mpi_plan *plan, bool may_block)
{
    struct exchange *exchange = &plan->exchange;
    if (plan->stage == AWAITING_QUEUE && is_raised(exchange, plan->ready, may_block)) {
        TRY(start_moving(plan));
        plan->stage = MOVING;
    }
    if (plan->stage == MOVING) {
        bool moved;
        TRY((plan->staged ? pipeline_advance : rounds_advance)(exchange, may_block, &moved));
        plan->stage = moved ? AWAITING_OWN_SHARES : MOVING;
    }
    if (plan->stage == AWAITING_OWN_SHARES &&
        is_raised(exchange, plan->own_shares_copied, may_block))
        plan->stage = FINISHED;
    return PUMICE_OK;
}

static bool has_posted_everything(const pumice_mpi_plan *plan)
{
    return plan->stage > MOVING ||
           (plan->stage == MOVING && !plan->staged && plan->exchange.rounds.last);
}

static void advance(pumice_mpi_comm *comm, bool may_block)
{
    for (pumice_mpi_plan **link = &comm->in_flight, *plan; (plan = *link);) {
        pumice_status status = advance_plan(plan, may_block);
        if (status != PUMICE_OK) {
            outcome_note(&plan->exchange.outcome, status);
            plan->stage = FINISHED;
        }
        if (plan->stage == FINISHED)
            *link = plan->next_in_flight;
        else if (has_posted_everything(plan))
            link = &plan->next_in_flight;
        else
            break;
    }
}

static bool is_in_flight(const pumice_mpi_plan *plan)
{
    return plan->stage != IDLE && plan->stage != FINISHED;
}

static void finish(const pumice_mpi_plan *plan)
{
    while (is_in_flight(plan)) {
        pumice_mpi_comm *comm = plan->exchange.comm;
        bool alone = plan == comm->in_flight && !plan->next_in_flight;
        advance(comm, alone); /* blocking on one plan would starve any others */
        if (is_in_flight(plan))
            sched_yield(); /* the rank that is awaited may need this core */
    }
}

void plans_finish(pumice_mpi_comm *comm)
{
    if (!comm->in_flight)
        return;
    struct outcome message = {0}; /* which an `earlier_failure` may be about to report */
    outcome_note(&message, PUMICE_INVALID_ARGUMENT);
    while (comm->in_flight)
        finish(comm->in_flight);
    outcome_return(&message);
}

void plans_abandon(pumice_mpi_comm *comm)
{
    for (pumice_mpi_plan *plan = comm->plans; plan; plan = plan->next) {
        if (is_in_flight(plan)) {
            outcome_note(&plan->exchange.outcome, INVALID("MPI ended before the exchange did"));
            plan->stage = FINISHED;
        }
        plan->exchange.comm = NULL;
    }
}

/* ---- Starting and waiting ---- */

/* Under graph capture the first signal is refused, so nothing is recorded. */
static pumice_status follow_queue(pumice_mpi_plan *plan, pumice_queue *queue)
{
    struct exchange *exchange = &plan->exchange;
    if (!queue && !uses_gpu(exchange))
        return PUMICE_OK;
    TRY(check_queue(exchange->comm, queue));
    TRY(pumice_queue_signal(queue, &plan->ready));
    if (!uses_gpu(exchange) || !exchange->send.count || exchange->send.shares[0].step)
        return PUMICE_OK;
    copy_own_shares(exchange, queue);
    if (!outcome_note(&exchange->outcome, pumice_queue_signal(queue, &plan->own_shares_copied)))
        pumice_queue_drain(queue, PUMICE_FOREVER); /* no copy may outlive the wait */
    return PUMICE_OK;
}

pumice_status pumice_mpi_start(pumice_mpi_plan *plan, pumice_queue *queue)
{
    REQUIRE(plan);
    struct exchange *exchange = &plan->exchange;
    if (!exchange->comm)
        return INVALID("the plan's communicator has been destroyed");
    if (plan->stage != IDLE)
        return INVALID("the plan has been started, and not yet waited for");
    exchange->outcome.status = PUMICE_OK;
    exchange->failed_peer = -1;
    plan->ready = plan->own_shares_copied = (pumice_signal){0};
    outcome_note(&exchange->outcome, follow_queue(plan, queue));

    pumice_mpi_plan **end = &exchange->comm->in_flight;
    while (*end)
        end = &(*end)->next_in_flight;
    *end = plan;
    plan->next_in_flight = NULL;
    plan->stage = AWAITING_QUEUE;
    advance(exchange->comm, false);
    return PUMICE_OK;
}

pumice_status pumice_mpi_wait(pumice_mpi_plan *plan)
{
    REQUIRE(plan);
    if (plan->stage == IDLE)
        return PUMICE_OK;
    finish(plan);
    plan->stage = IDLE;
    TRY(outcome_return(&plan->exchange.outcome));
    if (plan->exchange.failed_peer >= 0)
        return FAILURE(PUMICE_BAD_DATA, "rank %d failed, and did not send all its data",
                       plan->exchange.failed_peer);
    return PUMICE_OK;
}

pumice_status pumice_mpi_test(pumice_mpi_plan *plan, bool *finished)
{
    REQUIRE(plan);
    REQUIRE(finished);
    if (is_in_flight(plan))
        advance(plan->exchange.comm, false);
    *finished = !is_in_flight(plan);
    return *finished ? pumice_mpi_wait(plan) : PUMICE_OK;
}

/* ---- Creating and destroying ---- */

static void free_plan(pumice_mpi_plan *plan)
{
    if (plan)
        exchange_close(&plan->exchange);
    free(plan);
}

typedef pumice_status reader(pumice_mpi_comm *comm, const void *given, struct exchange *exchange);

static pumice_status read_alltoallv(pumice_mpi_comm *comm, const void *given,
                                    struct exchange *exchange)
{
    pumice_mpi_alltoallv_params params;
    TRY(struct_import(&params, sizeof params, given, "pumice_mpi_alltoallv_params"));
    TRY(params.earlier_failure);
    TRY(exchange_open(exchange, comm, comm->ranks, comm->ranks));
    return shares_read(exchange, &params, NULL);
}

static pumice_status read_neighbours(pumice_mpi_comm *comm, const void *given,
                                     struct exchange *exchange)
{
    pumice_mpi_neighbours_params params;
    TRY(struct_import(&params, sizeof params, given, "pumice_mpi_neighbours_params"));
    TRY(params.earlier_failure);
    if ((uint32_t)params.send_count > MOST_MESSAGES ||
        (uint32_t)params.receive_count > MOST_MESSAGES)
        return INVALID("there are %d sends and %d receives, and may be 0 to %d of each",
                       params.send_count, params.receive_count, MOST_MESSAGES);
    TRY(exchange_open(exchange, comm, params.send_count, params.receive_count));
    return shares_read_messages(exchange, &params);
}

static pumice_status create(pumice_mpi_comm *comm, reader *read_params, const void *params,
                            pumice_mpi_plan **out)
{
    if (!comm)
        return INVALID("`comm` is NULL");
    plans_finish(comm);
    struct ballot votes;
    pumice_mpi_plan *plan = out ? calloc(1, sizeof *plan) : NULL;
    if (!plan)
        return hold_ballot(comm, NULL, out ? OUT_OF_HOST_MEMORY() : INVALID("`plan` is NULL"),
                           &votes);
    pumice_status status = read_params(comm, params, &plan->exchange);
    if (status == PUMICE_OK)
        shares_sort(&plan->exchange);
    status = hold_ballot(comm, &plan->exchange, status, &votes);
    if (status != PUMICE_OK) {
        free_plan(plan);
        return status;
    }
    plan->staged = votes.staged;
    plan->next = comm->plans;
    *out = comm->plans = plan;
    return PUMICE_OK;
}

pumice_status pumice_mpi_plan_alltoallv(pumice_mpi_comm *comm,
                                        const pumice_mpi_alltoallv_params *params,
                                        pumice_mpi_plan **plan)
{
    return create(comm, read_alltoallv, params, plan);
}

pumice_status pumice_mpi_plan_neighbours(pumice_mpi_comm *comm,
                                         const pumice_mpi_neighbours_params *params,
                                         pumice_mpi_plan **plan)
{
    return create(comm, read_neighbours, params, plan);
}

pumice_status pumice_mpi_plan_destroy(pumice_mpi_plan *plan)
{
    if (!plan)
        return PUMICE_OK;
    pumice_status status = pumice_mpi_wait(plan);
    if (plan->exchange.comm) {
        pumice_mpi_plan **link = &plan->exchange.comm->plans;
        while (*link != plan)
            link = &(*link)->next;
        *link = plan->next;
    }
    free_plan(plan);
    return status;
}
