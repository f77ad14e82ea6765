/* Exchanging device buffers over MPI. These calls are in libpumice_mpi, and pumice.h leaves them
 * out.
 *
 * Calls are made between MPI_Init and MPI_Finalize, by one thread at a time for each communicator.
 * All are collective, except pumice_mpi_comm_describe and those that take a plan. A collective
 * call's failure on one rank is returned on all, with that rank's number and message. The exception
 * is a bad communicator, since it leaves no way to tell the others. MPI's own errors go to the
 * communicator's error handler; if that returns, they are PUMICE_DRIVER_ERROR on the rank that met
 * them. */
#ifndef PUMICE_MPI_H
#define PUMICE_MPI_H

#include <mpi.h>

#include "pumice/queue.h"

/* Opens this rank's device, and makes it current for the calling thread.
 *
 * The ranks of a node take its GPUs in turn. Only one vendor's GPUs are used: the one that
 * $PUMICE_DEVICE names as "cuda" or "hip", or else the best GPU's. GPUs without kernels are left
 * out, and so are integrated ones beside a discrete one. With no GPU, the device is the CPU. If
 * $PUMICE_DEVICE names a single device, that one is used. */
PUMICE_API pumice_status pumice_mpi_device_open(MPI_Comm ranks, pumice_device **device);

/* ---- Communicators ---- */

/* A group of ranks that have agreed on how their device buffers travel. */
typedef struct pumice_mpi_comm pumice_mpi_comm;

/* How device memory travels. Host memory is handed to MPI as it is. */
typedef enum pumice_mpi_path {
    PUMICE_MPI_DEFAULT = 0, /* $PUMICE_MPI_PATH, else auto */
    PUMICE_MPI_AUTO = 1,    /* direct if MPI is known to be GPU-aware on every rank */
    PUMICE_MPI_DIRECT = 2,  /* MPI is given device pointers */
    PUMICE_MPI_STAGED = 3,  /* through pinned memory, piece by piece */
} pumice_mpi_path;

typedef struct pumice_mpi_options {
    size_t size;
    pumice_mpi_path path; /* one rank that stages makes all stage */
    /* The size of a staged piece, from 256 bytes to 64 MiB; default 2 MiB. The largest that any
     * rank asks for holds, and each rank pins 16 pieces. */
    uint64_t piece_bytes;
    /* Sends staged pieces through MPI even within a node, where they otherwise pass through pinned
     * memory that the ranks share. $PUMICE_MPI_SHARED_MEMORY=0 sets it too. */
    bool no_shared_memory;
} pumice_mpi_options;

/* Creates a communicator for buffers of `device`, on a duplicate of `ranks`, so that its messages
 * never meet the program's. `options` may be NULL. */
PUMICE_API pumice_status pumice_mpi_comm_create(MPI_Comm ranks, pumice_device *device,
                                                const pumice_mpi_options *options,
                                                pumice_mpi_comm **comm);

/* Finishes the communicator's exchanges, and destroys it even if that fails. Such a failure is
 * returned only on the rank that met it. Its plans must still be destroyed. NULL is ignored. */
PUMICE_API pumice_status pumice_mpi_comm_destroy(pumice_mpi_comm *comm);

/* Whether MPI takes the devices' pointers. If the ranks' answers differ, all get the one that comes
 * first in this list. */
typedef enum pumice_mpi_awareness {
    PUMICE_MPI_AWARE_NO = 1,
    PUMICE_MPI_AWARE_UNKNOWN = 2,
    PUMICE_MPI_AWARE_FORCED = 3, /* by asking for the direct path */
    PUMICE_MPI_AWARE_YES = 4,    /* as it always is for the CPU */
} pumice_mpi_awareness;

/* Describes a communicator. It is the same on every rank, except for `rank` and `neighbours`. */
typedef struct pumice_mpi_info {
    size_t size;
    int32_t rank, ranks;
    pumice_mpi_awareness awareness;
    pumice_mpi_path path; /* direct or staged; if direct, the program may use device pointers too */
    const char *reason;   /* for the awareness; lasts as long as the communicator */
    int32_t neighbours;   /* the other ranks that staged pieces reach through shared memory */
} pumice_mpi_info;

/* Fills in `info`. It is not collective. */
PUMICE_API pumice_status pumice_mpi_comm_describe(const pumice_mpi_comm *comm,
                                                  pumice_mpi_info *info);

/* ---- Exchanges ---- */

/* An all-to-all exchange. A "share" is the part of a buffer that goes to one rank, or comes from
 * one. The counts and offsets are in elements. Their arrays are on the host, and have an entry for
 * every rank. */
typedef struct pumice_mpi_alltoallv_params {
    size_t size;
    int64_t element_bytes;
    const void *send; /* in any kind of memory; may be NULL if it has no elements */
    void *receive;    /* likewise; its shares overlap neither each other nor those of `send` */
    const int64_t *send_counts, *receive_counts;
    const int64_t *send_offsets, *receive_offsets; /* NULL: the shares lie end to end, by rank */
    /* PUMICE_OK, or a failure that this rank has already met. The exchange then moves nothing, and
     * returns that status on every rank, with the text of this thread's pumice_last_error. */
    pumice_status earlier_failure;
} pumice_mpi_alltoallv_params;

/* Sends a share to each rank, and receives one from each.
 *
 * It waits for the work on `queue`, as pumice_queue_wait does, and returns when this rank's data
 * has been sent and received, so later work on any queue sees it. A rank's own share is copied
 * within the device. On the direct path the device is left current for the calling thread.
 *
 * Nothing is written until every rank's arguments have been checked, and each is known to send as
 * many bytes as its peer expects. If the check fails, the communicator can still be used. */
PUMICE_API pumice_status pumice_mpi_alltoallv(pumice_mpi_comm *comm, pumice_queue *queue,
                                              const pumice_mpi_alltoallv_params *params);

/* The same, with `count` elements in every share, end to end. */
PUMICE_API pumice_status pumice_mpi_alltoall(pumice_mpi_comm *comm, pumice_queue *queue,
                                             const void *send, void *receive, int64_t count,
                                             int64_t element_bytes);

/* ---- Plans ----
 *
 * A plan is an exchange whose buffers and shares are checked once, as pumice_mpi_alltoallv checks
 * them, and which then runs any number of times without blocking:
 *
 *     plan -> start -> other work -> wait -> start -> other work -> wait -> ... -> destroy
 *
 * The arrays that describe it are not needed after it is made. Its buffers are, whenever it runs.
 */

/* An exchange that has been checked, and can be started. */
typedef struct pumice_mpi_plan pumice_mpi_plan;

/* Plans an all-to-all exchange, and moves no data. */
PUMICE_API pumice_status pumice_mpi_plan_alltoallv(pumice_mpi_comm *comm,
                                                   const pumice_mpi_alltoallv_params *params,
                                                   pumice_mpi_plan **plan);

/* `count` elements from `offset`, for a rank or from it. With no elements, or with MPI_PROC_NULL
 * for its rank, a message is ignored. */
typedef struct pumice_mpi_message {
    int32_t rank;
    int64_t offset, count;
} pumice_mpi_message;

/* Sends and receives between some pairs of ranks, as for halos. A rank may name a peer many times,
 * and may name itself. A pair's messages match in the order of their lists. */
typedef struct pumice_mpi_neighbours_params {
    size_t size;
    int64_t element_bytes;
    const void *send; /* as for an all-to-all; the two may be one buffer */
    void *receive;
    const pumice_mpi_message *sends, *receives;
    int32_t send_count, receive_count; /* from 0 to 2^24 */
    pumice_status earlier_failure;
} pumice_mpi_neighbours_params;

/* Plans those messages, and moves no data. Every rank must call it, even one that has none. */
PUMICE_API pumice_status pumice_mpi_plan_neighbours(pumice_mpi_comm *comm,
                                                    const pumice_mpi_neighbours_params *params,
                                                    pumice_mpi_plan **plan);

/* Starts the exchange after the work now on `queue`, and waits for neither. Work enqueued later
 * runs beside it, and until the wait must not write what is sent nor touch what is received. The
 * queue must last until then too. It may be NULL if both buffers are on the host, and ready. The
 * call waits in one case, as pumice_copy does: if the rank's own share is copied between a GPU and
 * pageable memory.
 *
 * Several plans may be in flight; ranks must start those of a communicator in the same order. The
 * call fails only if the plan cannot start, because it is in flight, say. Any other failure comes
 * from the wait, so that no peer is left waiting.
 *
 * There is no progress thread, and data moves only inside calls on the communicator's plans. So
 * between a start and its wait, a rank must not block on something that a peer does only after its
 * own wait. */
PUMICE_API pumice_status pumice_mpi_start(pumice_mpi_plan *plan, pumice_queue *queue);

/* Blocks until this rank's data has been sent and received, so later work on any queue sees it. It
 * does not wait for work enqueued since the start. A plan that is not started returns at once.
 *
 * If a rank fails, its wait returns the cause, and each peer that lacks its data gets
 * PUMICE_BAD_DATA. What was received is then undefined, and the plan can be started again. */
PUMICE_API pumice_status pumice_mpi_wait(pumice_mpi_plan *plan);

/* Advances the exchange without blocking. If that finishes it, the call sets `finished`, and
 * returns what pumice_mpi_wait would. */
PUMICE_API pumice_status pumice_mpi_test(pumice_mpi_plan *plan, bool *finished);

/* Waits for the plan and destroys it even if the wait fails. NULL is ignored. */
PUMICE_API pumice_status pumice_mpi_plan_destroy(pumice_mpi_plan *plan);

#endif
