/* The queues that wrap the program's streams. */
#pragma once

#include <stdatomic.h>

#include "pumice/queue.h"

struct stream {
    struct stream *next;
    void *handle;
    pumice_queue *queue;
    atomic_int_fast64_t allocations; /* of the queue's scratch, at the last trim */
};

pumice_status stream_find(pumice_device *device, void *handle, struct stream **stream);

/* Gives back scratch that the queue has outgrown. Only a call that has just allocated waits. */
void stream_trim(struct stream *stream);

/* Releases the queue, if any, of a stream that the program is about to destroy. */
void stream_forget(void *handle);
