#include "failure.h"

#include <limits.h>

#include "pumice/detail/status_impl.h"

void explain_mpi_error(int code)
{
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    set_message("MPI failed: %s", text);
}

pumice_status check_ranks(MPI_Comm ranks)
{
    int started, ended, joins_groups;
    TRY_MPI(MPI_Initialized(&started));
    TRY_MPI(MPI_Finalized(&ended));
    if (!started || ended)
        return INVALID("the call must come between MPI_Init and MPI_Finalize");
    if (ranks == MPI_COMM_NULL)
        return INVALID("the communicator is MPI_COMM_NULL");
    TRY_MPI(MPI_Comm_test_inter(ranks, &joins_groups));
    return joins_groups ? FAILURE(PUMICE_UNSUPPORTED, "intercommunicators are not supported")
                        : PUMICE_OK;
}

pumice_status share_failure(MPI_Comm ranks, pumice_status own)
{
    struct outcome outcome = {0};
    int rank, first;
    TRY_MPI(MPI_Comm_rank(ranks, &rank));
    int vote = outcome_note(&outcome, own) ? INT_MAX : rank;
    TRY_MPI(MPI_Allreduce(&vote, &first, 1, MPI_INT, MPI_MIN, ranks));
    if (first == INT_MAX)
        return PUMICE_OK;
    TRY_MPI(MPI_Bcast(&outcome, sizeof outcome, MPI_BYTE, first, ranks));
    return FAILURE(outcome.status, "rank %d: %s", first, outcome.message);
}
