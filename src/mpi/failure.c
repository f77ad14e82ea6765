#include "failure.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LARGEST_STRUCT = 4096 }; /* a larger size is a struct that was not initialised */

void explain(const char *format, ...)
{
    char text[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    pumice_set_last_error(text);
}

void explain_mpi_error(int code)
{
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    explain("MPI failed: %s", text);
}

bool setback_note(struct setback *setback, pumice_status status)
{
    if (status != PUMICE_OK && setback->status == PUMICE_OK) {
        setback->status = status;
        snprintf(setback->message, sizeof setback->message, "%s", pumice_last_error());
    }
    return setback->status == PUMICE_OK;
}

pumice_status setback_return(const struct setback *setback)
{
    if (setback->status != PUMICE_OK)
        pumice_set_last_error(setback->message);
    return setback->status;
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
    struct setback setback = {0};
    int rank, first;
    TRY_MPI(MPI_Comm_rank(ranks, &rank));
    int vote = setback_note(&setback, own) ? INT_MAX : rank;
    TRY_MPI(MPI_Allreduce(&vote, &first, 1, MPI_INT, MPI_MIN, ranks));
    if (first == INT_MAX)
        return PUMICE_OK;
    TRY_MPI(MPI_Bcast(&setback, sizeof setback, MPI_BYTE, first, ranks));
    return FAILURE(setback.status, "rank %d: %s", first, setback.message);
}

static pumice_status check_size(const void *theirs, const char *type)
{
    if (!theirs)
        return INVALID("the %s is NULL", type);
    size_t size = *(const size_t *)theirs;
    return size >= sizeof size && size <= LARGEST_STRUCT
               ? PUMICE_OK
               : INVALID("%s.size is %zu: set it to sizeof(%s)", type, size, type);
}

pumice_status read_sized(void *ours, size_t our_size, const void *theirs, const char *type)
{
    TRY(check_size(theirs, type));
    size_t size = *(const size_t *)theirs;
    for (; size > our_size; size--)
        if (((const char *)theirs)[size - 1])
            return FAILURE(PUMICE_UNSUPPORTED,
                           "%s sets a member that is newer than libpumice_mpi %s", type,
                           PUMICE_VERSION);
    memset(ours, 0, our_size);
    memcpy(ours, theirs, size);
    return PUMICE_OK;
}

pumice_status write_sized(void *theirs, const void *ours, size_t our_size, const char *type)
{
    TRY(check_size(theirs, type));
    size_t size = *(size_t *)theirs, common = size < our_size ? size : our_size;
    memset((char *)theirs + common, 0, size - common);
    memcpy((char *)theirs + sizeof size, (const char *)ours + sizeof size, common - sizeof size);
    return PUMICE_OK;
}
