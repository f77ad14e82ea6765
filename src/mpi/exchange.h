/* An exchange: what a rank sends and receives, and the ways to move it. */
#pragma once

#include "staging.h"

/* What goes to one rank, or comes from it, in bytes. */
struct share {
    int peer;
    int step;    /* ranks from the sender up to the receiver, going round; 0 for the own share */
    int ordinal; /* among the shares of that peer */
    int64_t offset, bytes;
};

/* The sending or the receiving half of an exchange. An all-to-all's shares are read in the order of
 * ranks, one for each; shares_sort then gives them the form that any exchange may have. */
struct side {
    char *buffer;
    bool on_gpu;
    struct share *shares;
    int count;
};

/* Addresses that an exchange reads or writes. */
struct span {
    uintptr_t start, end;
    int rank;
    bool written;
};

enum { TAG_DATA = 1, TAG_DONE = 2 };

/* A staged piece on its way. */
struct slot {
    int peer;
    char *own;    /* the piece's place in the caller's buffer */
    char *staged; /* and in a box */
    int bytes;
    int number; /* of the sender's slot */
    pumice_signal copied;
    MPI_Request message, reply;
};

enum { PHASES = 3 };

/* The staged pieces of one side. */
struct pipeline {
    struct exchange *exchange;
    const struct side *side;
    int share;              /* the next piece is of that share, */
    int64_t taken;          /* this many bytes in */
    int64_t passed[PHASES]; /* the pieces that have passed each phase */
    struct slot slots[SLOTS];
};

/* Shares that MPI takes as they are. A round has a message, of a limited size, for each. */
struct rounds {
    int64_t from; /* where in each share the next round starts */
    bool last;
    int sends, messages; /* in flight; the sends come first */
    MPI_Request *requests;
    MPI_Status *statuses;
};

/* It holds all the memory that it needs, so none can fail once the ranks have agreed. */
struct exchange {
    pumice_mpi_comm *comm;
    struct side send, receive;
    struct span *spans; /* one for each share */

    /* A rank that fails goes on talking, so that no other waits for ever. Its messages are then
     * empty, which tells their receivers. */
    struct outcome outcome;
    int failed_peer; /* or -1 */
    struct rounds rounds;
    struct pipeline outgoing, incoming;
};

static inline bool uses_gpu(const struct exchange *exchange)
{
    return exchange->send.on_gpu || exchange->receive.on_gpu;
}

/* ---- shares.c ---- */

/* Makes room for that many shares. exchange_close follows even a failure. */
pumice_status exchange_open(struct exchange *exchange, pumice_mpi_comm *comm, int sends,
                            int receives);
void exchange_close(const struct exchange *exchange);

/* Each checks a rank's arguments, and sets the two sides from them. With `uniform`, that is every
 * count, and the arrays are not read. */
pumice_status shares_read(struct exchange *exchange, const pumice_mpi_alltoallv_params *params,
                          const int64_t *uniform);
pumice_status shares_read_messages(struct exchange *exchange,
                                   const pumice_mpi_neighbours_params *params);

/* Drops the empty shares, and puts the rest in the order of their steps. Both ends of every pair
 * then take their shares in the same order. */
void shares_sort(struct exchange *exchange);

/* ---- ballot.c ---- */

/* What the ranks must all know before anything moves. Each counts the ranks of which it is true. */
struct ballot {
    uint64_t failed;
    uint64_t checksum;    /* adds up to zero if each rank sends what its peer expects */
    uint64_t devices;     /* uses a GPU, which may yet fail */
    uint64_t staged;      /* has device memory that MPI cannot take */
    uint64_t not_small;   /* has shares that move_batched cannot take */
    uint64_t by_messages; /* has shares that MPI_Alltoallv cannot take */
};

/* Collective. It fails on every rank if `own` is a failure on any, or if any would receive more or
 * less than it expects. After a failure of its own, a rank's exchange is not read. */
pumice_status hold_ballot(pumice_mpi_comm *comm, const struct exchange *exchange, pumice_status own,
                          struct ballot *votes);

/* ---- Moving shares ----
 *
 * These note a device's failure in the exchange's outcome and go on; they return only MPI's. */

/* Copies what the rank sends to itself: on `queue` if a GPU has a part in it, and else at once. The
 * shares are sorted, or an all-to-all's. */
void copy_own_shares(struct exchange *exchange, pumice_queue *queue);

/* One MPI_Alltoallv on the two buffers, with the communicator's `counts` and `places`. */
pumice_status move_whole(const pumice_mpi_comm *comm, const void *send, void *receive);

/* An all-to-all's small shares, which fit the staging memory together. */
pumice_status move_batched(struct exchange *exchange);

/* Sorted shares that MPI can take. Advancing waits for them only if it `may_block`. */
pumice_status rounds_start(struct exchange *exchange);
pumice_status rounds_advance(struct exchange *exchange, bool may_block, bool *finished);

/* Any sorted shares, in pieces whose copies and messages overlap. A communicator's staging memory
 * serves one exchange at a time. */
void pipeline_start(struct exchange *exchange);
pumice_status pipeline_advance(struct exchange *exchange, bool may_block, bool *finished);
