/* Failing, alone and together. This folder is installed as source, and so uses nothing of Pumice's
 * but its public headers. */
#pragma once

#include "pumice/mpi.h"

enum { MESSAGE_BYTES = 2048 };

__attribute__((format(printf, 1, 2), cold)) void explain(const char *format, ...);

#define FAILURE(status, ...) (explain(__VA_ARGS__), (pumice_status)(status))
#define INVALID(...) FAILURE(PUMICE_INVALID_ARGUMENT, __VA_ARGS__)
#define OUT_OF_HOST_MEMORY() FAILURE(PUMICE_NO_MEMORY, "%s: out of host memory", __func__)

#define TRY(call)                      \
    do {                               \
        pumice_status result = (call); \
        if (result != PUMICE_OK)       \
            return result;             \
    } while (0)

void explain_mpi_error(int code);

#define TRY_MPI(call)                   \
    do {                                \
        int code = (call);              \
        if (code != MPI_SUCCESS) {      \
            explain_mpi_error(code);    \
            return PUMICE_DRIVER_ERROR; \
        }                               \
    } while (0)

/* The first failure of work that has to go on regardless, since other ranks wait for it. */
struct setback {
    pumice_status status;
    char message[MESSAGE_BYTES];
};

/* Notes a failure unless there has been one, and says whether all is still well. */
bool setback_note(struct setback *setback, pumice_status status);
pumice_status setback_return(const struct setback *setback);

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

/* Copy the part that the caller's version of a sized struct and ours have in common. */
pumice_status read_sized(void *ours, size_t our_size, const void *theirs, const char *type);
pumice_status write_sized(void *theirs, const void *ours, size_t our_size, const char *type);
