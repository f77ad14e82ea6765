/* A queue, as operations use it: lock it, enqueue, unlock. */
#pragma once

#include "runtime/device.h"
#include "runtime/module.h"
#include "runtime/scratch.h"
#include "runtime/timeline.h"

struct pumice_queue {
    pumice_device *device;
    pumice_queue *next;  /* under the device's lock, as its owners are: */
    bool program_owns;   /* from pumice_queue_create or _wrap until _destroy */
    int64_t acquired;    /* calls of pumice_queue_acquire that have not been released */
    atomic_int visitors; /* threads that took it from that list, and keep it alive */
    atomic_bool dormant; /* unused since the program destroyed it, so its stream may be gone */
    atomic_bool updates_tables; /* it has done so, and a save therefore waits for it */
    struct stream *shared;      /* NULL on the CPU, and if the queue wraps a caller's stream */
    bool wraps;
    void *home_stream;
    pthread_t wrapping_thread; /* tells apart the streams behind PER_THREAD_STREAM */
    pumice_copy_policy copy_policy;
    struct error_slot *errors;
    struct trace_track track;
    struct timeline timeline; /* only on a GPU */

    struct mutex lock;   /* guards the rest, and keeps one operation's launches together */
    void *stream;        /* `home_stream`, or a capture's */
    bool own_capture;    /* between pumice_capture_begin and _end */
    bool capturing;      /* that, or the caller is capturing the stream */
    bool foreign_graphs; /* the caller has captured it, so graphs may live that we cannot see */
    bool unmarked;       /* something has happened since the latest signal */
    int graphs;
    int captured_copies; /* in the latest capture of its own */
    struct scratch scratch;
};

/* Steps along a device's queues but the dormant, from NULL until NULL, keeping the current one
 * alive. It does not hold the device's lock, which a queue's may not follow. */
pumice_queue *queue_visit_next(pumice_device *device, pumice_queue *current);

/* Locks the queue and finds out whether it is being captured. */
pumice_status queue_lock(pumice_queue *queue);
pumice_status queue_lock_before(pumice_queue *queue, uint64_t deadline);

/* Unlocks the queue and passes `status` on. */
static inline pumice_status queue_unlock(pumice_queue *queue, pumice_status status)
{
    mutex_unlock(&queue->lock);
    return status;
}

/* The calls below need the lock. */

/* Fails, naming `what`, under capture. */
pumice_status queue_refuse_capture(const pumice_queue *queue, const char *what);

/* Launches a kernel, which supplies the launch's function, and its threads unless it has fewer. */
pumice_status queue_launch(pumice_queue *queue, const pumice_kernel *kernel, struct launch launch);

/* Runs CPU code in the order of a CPU queue. Under capture `arguments` is copied. */
pumice_status queue_run(pumice_queue *queue, const char *name, host_function *function,
                        const void *arguments, size_t bytes);

/* Marks the end of the work so far, and gives its sequence number. */
pumice_status queue_mark(pumice_queue *queue, uint64_t *sequence);

/* Waits for the work so far, leaving the error record alone. */
pumice_status queue_drain(pumice_queue *queue);

/* A piece of work as the trace sees it. span_end passes `status` on, and records only success. */
struct span {
    bool traced;
    uint64_t start_ns;
};

pumice_status span_begin(pumice_queue *queue, struct span *span);
pumice_status span_end(pumice_queue *queue, const struct span *span, pumice_status status,
                       enum trace_kind kind, const char *name, uint64_t bytes);
