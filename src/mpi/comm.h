/* A communicator. */
#pragma once

#include "awareness.h"
#include "exchange.h"

/* One side's shares, by rank, as MPI_Alltoallv takes them. */
struct layout {
    int *counts, *places;
};

/* All that one rank sends to another. */
struct total {
    uint64_t bytes, checksum;
};

struct pumice_mpi_comm {
    MPI_Comm mpi;
    int rank, ranks;
    pumice_device *device;
    pumice_backend backend;
    struct verdict verdict;
    bool direct;
    struct staging staging; /* unless direct */

    struct exchange exchange; /* of the calls that take no plan */
    struct layout send, receive;
    struct total *totals; /* by rank, to explain a mismatch */

    pumice_mpi_plan *plans;
    pumice_mpi_plan *in_flight; /* in the order of their starting */
};

pumice_status check_queue(const pumice_mpi_comm *comm, const pumice_queue *queue);

/* Brings the plans in flight to their end. A peer may be waiting for one of them, so this comes
 * before any collective call. Each plan keeps its result for pumice_mpi_wait. */
void plans_finish(pumice_mpi_comm *comm);

/* Parts the plans from the communicator, so that they cannot be started again. */
void plans_abandon(pumice_mpi_comm *comm);
