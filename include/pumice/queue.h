/* Queues, signals and graphs.
 *
 * Work on one queue runs in order. On a GPU a call returns once the work is enqueued; on the CPU
 * the calling thread takes part, and the call returns when the work is done. */
#ifndef PUMICE_QUEUE_H
#define PUMICE_QUEUE_H

#include "pumice/device.h"

/* A line of work that one device runs in order, like a CUDA or HIP stream. */
typedef struct pumice_queue pumice_queue;

/* ---- Queues ---- */

typedef enum pumice_copy_policy {
    PUMICE_COPY_DEFAULT = 0, /* $PUMICE_COPY, else auto */
    PUMICE_COPY_AUTO = 1,    /* by size, direction and chip */
    PUMICE_COPY_ENGINE = 2,  /* the driver's copy, by DMA where it can: overlaps kernels */
    PUMICE_COPY_KERNEL = 3,  /* Pumice's copy kernel: takes compute units */
} pumice_copy_policy;

/* Scratch is the device memory that a queue lends to its operations and to pumice_queue_alloc. The
 * policy says how much of it to keep while it is idle. The rest is freed by the first wait or check
 * after its last use. */
typedef enum pumice_scratch_policy {
    PUMICE_SCRATCH_DEFAULT = 0, /* $PUMICE_SCRATCH, else keep */
    PUMICE_SCRATCH_KEEP = 1,    /* keep it all */
    PUMICE_SCRATCH_RECLAIM = 2, /* keep none */
    PUMICE_SCRATCH_LIMIT = 3,   /* keep up to scratch_limit */
} pumice_scratch_policy;

typedef struct pumice_queue_options {
    size_t size;
    const char *name; /* labels the queue in traces; copied */
    /* The most driver events that the queue may hold at once, which is 2 or more. The second limit
     * applies while a trace is being taken. The defaults are $PUMICE_SIGNAL_POOL_SIZE, else 64, and
     * $PUMICE_SIGNAL_POOL_SIZE_PROFILE, else 1000. */
    int32_t signal_pool_size;
    int32_t signal_pool_size_profile;

    pumice_copy_policy copy_policy;
    pumice_scratch_policy scratch_policy;
    uint64_t scratch_limit; /* bytes */
} pumice_queue_options;

/* Creates a queue; `options` may be NULL. A device may have any number of queues, but beyond the
 * first few they share the driver's streams, and so take turns. */
PUMICE_API pumice_status pumice_queue_create(pumice_device *device,
                                             const pumice_queue_options *options,
                                             pumice_queue **queue);

/* Gives the queue that puts its work on the caller's CUstream, cudaStream_t or hipStream_t. NULL is
 * the default stream, and the only one on the CPU. A stream always gives the same queue, with the
 * same scratch and error record, so asking again is only a look-up. `options` is used only the
 * first time.
 *
 * However often it asks, the program counts as one owner of the queue. It must call
 * pumice_queue_destroy once before it destroys the stream, and need not otherwise. */
PUMICE_API pumice_status pumice_queue_wrap(pumice_device *device, void *stream,
                                           const pumice_queue_options *options,
                                           pumice_queue **queue);

/* Waits for the queue's work, and returns what pumice_queue_wait would. Even if that is a failure,
 * the program no longer owns the queue. When the last owner lets go, the queue is destroyed,
 * together with its signals and its pumice_queue_alloc memory. During the call, only other owners
 * may be using the queue. NULL is ignored. */
PUMICE_API pumice_status pumice_queue_destroy(pumice_queue *queue);

/* As pumice_queue_wrap, for a library that works on a program's stream. Each call adds an owner,
 * so that the queue outlives the program's pumice_queue_destroy and other libraries' releases. */
PUMICE_API pumice_status pumice_queue_acquire(pumice_device *device, void *stream,
                                              const pumice_queue_options *options,
                                              pumice_queue **queue);

/* Undoes one pumice_queue_acquire, which must happen before the stream is destroyed. For the last
 * owner it acts as pumice_queue_destroy. For any other, it neither waits nor reports bad data. NULL
 * is ignored. */
PUMICE_API pumice_status pumice_queue_release(pumice_queue *queue);

/* The device that the queue runs on. */
PUMICE_API pumice_device *pumice_queue_device(const pumice_queue *queue);

/* ---- Waiting ---- */

/* A timeout that never ends. */
#define PUMICE_FOREVER UINT64_MAX

/* Blocks until the work enqueued so far is done, or `timeout_ns` has passed; 0 polls. A wait spins
 * briefly and then sleeps. Any number of threads may wait at once.
 *
 * A kernel that meets bad data, such as an index out of range, notes it in the queue's error
 * record. The wait returns that as PUMICE_BAD_DATA, and clears the record. If there were several
 * faults, it reports a bad offset before a bad index, and of those the one at the lowest
 * position. */
PUMICE_API pumice_status pumice_queue_wait(pumice_queue *queue, uint64_t timeout_ns);

/* Waits as pumice_queue_wait does, but leaves the error record for the next wait or check. A
 * library should wait like this on a queue where the program has work of its own. */
PUMICE_API pumice_status pumice_queue_drain(pumice_queue *queue, uint64_t timeout_ns);

/* Reports and clears the error record, as a wait does, for callers who synchronize their stream
 * themselves. If the record is empty it returns at once. Otherwise it first waits for the queue's
 * work. */
PUMICE_API pumice_status pumice_queue_check(pumice_queue *queue);

/* A point in a queue's work. It is a plain value: copy it freely, and free nothing. */
typedef struct pumice_signal {
    pumice_queue *queue;
    uint64_t sequence;
} pumice_signal;

/* Gives a signal that is raised once the work enqueued so far is done. Signals never run out. When
 * driver events are short, consecutive signals share one, and the earlier signal is raised with the
 * later. On a wrapped HIP stream the call instead sleeps until the queue's oldest event is
 * reached. */
PUMICE_API pumice_status pumice_queue_signal(pumice_queue *queue, pumice_signal *signal);

/* As pumice_queue_wait, for the work before `signal`. If there is bad data to report, it waits for
 * all the queue's work. A signal of all zeros is already raised. */
PUMICE_API pumice_status pumice_signal_wait(pumice_signal signal, uint64_t timeout_ns);

/* Holds back the queue's later work until `signal`, of any queue or device, is raised. Between
 * GPUs of one vendor the host does not wait; otherwise the call does. On HIP it also waits while
 * events are short, and if the signal's stream is being captured. */
PUMICE_API pumice_status pumice_queue_after(pumice_queue *queue, pumice_signal signal);

/* Sets how many driver events the process may use, including those that HIP spends on Pumice's
 * streams. The least is 512, and the default is $PUMICE_SIGNAL_BUDGET, else 4094. The call is
 * refused while any GPU queue exists. */
PUMICE_API pumice_status pumice_set_signal_budget(int32_t events);

typedef struct pumice_counters {
    size_t size;
    int64_t events;        /* driver events held now */
    int64_t peak_events;   /* and at most */
    int64_t shared;        /* signals that shared an event because the pool was empty */
    int64_t stalls;        /* times that a thread slept for an event */
    int64_t scratch_bytes; /* scratch held now */
    int64_t allocations;   /* calls to the device's allocator */
} pumice_counters;

/* Reads the counters of a queue or, given NULL, of the process. The process's `events` is the
 * number that the budget limits, and includes those spent on streams. */
PUMICE_API pumice_status pumice_read_counters(pumice_queue *queue, pumice_counters *counters);

/* ---- Graphs ----
 *
 * A queue can be captured with the calls below or, if it wraps a stream, with the vendor's own.
 * Under capture an operation cannot wait, or allocate device memory. If it needs a workspace, pass
 * one, or reserve scratch beforehand with its prepare call, such as pumice_gemm_prepare. Signals
 * and waits are refused. A graph shares its queue's scratch and error record, so it must replay in
 * order with the queue's other work. Scratch that a graph uses is never reclaimed while the graph
 * may live. */

/* Work that was captured from a queue, and can be replayed. */
typedef struct pumice_graph pumice_graph;

/* From here until pumice_capture_end the queue records work instead of running it. */
PUMICE_API pumice_status pumice_capture_begin(pumice_queue *queue);
PUMICE_API pumice_status pumice_capture_end(pumice_queue *queue, pumice_graph **graph);

/* Says whether the queue is being captured, by these calls or by the vendor's. */
PUMICE_API pumice_status pumice_queue_capturing(pumice_queue *queue, bool *capturing);

/* Enqueues the recorded work on the queue that recorded it. */
PUMICE_API pumice_status pumice_graph_launch(pumice_graph *graph);

/* Destroys a graph, which must be done before its queue is destroyed. Replays that are under way
 * still finish. NULL is ignored. */
PUMICE_API pumice_status pumice_graph_destroy(pumice_graph *graph);

#endif
