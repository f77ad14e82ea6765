/* A communicator, and the exchange that it is making. */
#pragma once

#include "awareness.h"
#include "staging.h"

/* What goes to one rank, or comes from it, in bytes. */
struct share {
    int64_t offset, bytes;
};

/* The sending or the receiving half of an exchange. */
struct side {
    char *buffer;
    bool on_gpu;
    struct share *shares; /* by rank */
    int *counts, *places; /* the shares as MPI_Alltoallv takes them */
};

/* Addresses that an exchange reads or writes. */
struct span {
    uintptr_t start, end;
    int rank;
    bool written;
};

enum { TAG_DATA = 1, TAG_DONE = 2 };

/* It holds all the memory that an exchange needs, so none can fail once the ranks have agreed. */
struct pumice_mpi_comm {
    MPI_Comm mpi;
    int rank, ranks;
    pumice_device *device;
    pumice_backend backend;
    struct verdict verdict;
    bool direct;
    struct staging staging; /* unless direct */

    struct side send, receive;
    struct span *spans;    /* two for each rank */
    MPI_Request *requests; /* likewise */
};

/* Checks a rank's arguments, and sets the two sides from them. With `uniform`, that is every count,
 * and the arrays are not read. */
pumice_status shares_read(pumice_mpi_comm *comm, const pumice_mpi_alltoallv_params *params,
                          const int64_t *uniform);

/* The ranks' sums of this add up to zero if each sends what its peer expects. If not, they do so by
 * a chance of 2^-64. */
uint64_t shares_checksum(const pumice_mpi_comm *comm);

/* Collective. Fails on a rank that would receive more or less than it expects. */
pumice_status shares_compare(pumice_mpi_comm *comm);

/* The ways to move shares. Each is collective. The staged ones leave out a rank's own share, and
 * note a device's failure and go on. */

/* One MPI_Alltoallv on the two buffers, with each side's `counts` and `places`. */
pumice_status move_whole(const pumice_mpi_comm *comm, const void *send, void *receive);

/* Small shares, which fit the staging memory together. */
pumice_status move_batched(pumice_mpi_comm *comm, struct outcome *outcome);

/* Any shares, in pieces whose copies and messages overlap. */
pumice_status move_pipelined(pumice_mpi_comm *comm, struct outcome *outcome);
