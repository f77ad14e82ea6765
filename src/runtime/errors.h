/* Queues' error records, on the host's side. kernels/report.h has the device's. */
#pragma once

#include "backends/backend.h"
#include "kernels/report.h"

/* In pinned memory: the flag that kernels raise, and room for a copy of the record. */
struct error_mirror {
    uint64_t record[REPORT_WORDS];
    uint32_t dirty;
};

struct error_slot {
    struct error_slot *next_free;
    struct report_sink sink;
    struct error_mirror *mirror;
};

/* A device's slots. They come in slabs, so a new queue seldom allocates, and last for the process,
 * as a graph may. The device's lock guards them. */
struct error_slots {
    struct error_slab *slabs;
    struct error_slot *free;
};

pumice_status error_slot_take(pumice_device *device, struct error_slot **slot);

/* The record must be clean, and no graph may refer to it. */
void error_slot_give_back(pumice_device *device, struct error_slot *slot);

static inline bool error_slot_dirty(const struct error_slot *slot)
{
    return __atomic_load_n(&slot->mirror->dirty, __ATOMIC_RELAXED);
}

/* Returns and clears the queue's record, once its work is done. Needs the queue's lock. */
pumice_status errors_collect(pumice_queue *queue);
