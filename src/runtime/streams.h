/* A GPU's driver streams, which its queues share. The device's lock guards them. */
#pragma once

#include <stdatomic.h>

#include "backends/backend.h"
#include "runtime/budget.h"

enum { MOST_STREAMS = 16 };

struct stream {
    void *handle;
    atomic_int queues;
    struct signal_ring ring;
};

struct streams {
    int limit;     /* 0 while the device has no queue */
    void *service; /* for the runtime's own brief work, which must not wait behind a queue's */
    struct stream all[MOST_STREAMS];
};

/* For the device's first queue, and after its last. */
pumice_status streams_open(struct streams *streams, struct chip *chip, int devices);
pumice_status streams_close(struct streams *streams, struct chip *chip);

/* Gives a new stream while the budget allows, and then the one with the fewest queues. */
pumice_status stream_take(struct streams *streams, struct chip *chip, struct stream **stream);
pumice_status stream_release(struct stream *stream, struct chip *chip);
