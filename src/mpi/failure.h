/* Failing, alone and together. This folder is installed as source, and so uses nothing of Pumice's
 * but its public headers, and the two from pumice/detail that are installed with it. */
#pragma once

#include "pumice/detail/status.h"
#include "pumice/mpi.h"

void explain_mpi_error(int code);

#define TRY_MPI(call)                   \
    do {                                \
        int code = (call);              \
        if (code != MPI_SUCCESS) {      \
            explain_mpi_error(code);    \
            return PUMICE_DRIVER_ERROR; \
        }                               \
    } while (0)

/* Refuses a communicator that no collective call could use. */
pumice_status check_ranks(MPI_Comm ranks);

/* Gives every rank the status and message of the first rank that has failed, if any has. */
pumice_status share_failure(MPI_Comm ranks, pumice_status own);

/* The same, in a form that lets static analysis see that a rank's own failure is never lost. */
static inline pumice_status agree(MPI_Comm ranks, pumice_status own)
{
    pumice_status shared = share_failure(ranks, own);
    return shared != PUMICE_OK ? shared : own;
}
