/* The trace file: Chrome's JSON trace format, which Perfetto reads, written as records arrive. */
#pragma once

#include <stdatomic.h>
#include <stdio.h>

#include "base/status.h"

enum trace_kind { TRACE_KERNEL, TRACE_COPY, TRACE_WAIT, TRACE_GRAPH, TRACE_HOST_WAIT };

struct trace_label {
    enum trace_kind kind;
    uint64_t bytes; /* of a copy */
    char name[96];
};

/* A queue's row in the trace. The host's waits for the queue have a row of their own beside it. */
struct trace_track {
    int id;
    unsigned named_in; /* the latest trace that has been told its name */
    char name[128];
};

extern atomic_bool trace_is_active;

/* Whether new work should be recorded. */
static inline bool trace_active(void)
{
    return trace_is_active;
}

pumice_status trace_open(const char *path);

/* Stops new work from being recorded; work in flight still is. Fails if no trace is active. */
pumice_status trace_deactivate(void);
pumice_status trace_close(FILE *summary);

/* Times are on clock_now()'s scale. */
void trace_record(struct trace_track *track, const struct trace_label *label, double start_ns,
                  double end_ns);

/* The child drops the trace, which is its parent's. */
void trace_after_fork(void);
