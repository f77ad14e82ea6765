/* The process's budget of driver events.
 *
 * AMD's kernel driver gives a process 4,094 events. Up to ROCm 6.3 each HSA signal takes one. Past
 * the limit signals are made without, and waiting on them spins. HIP keeps a ring of signals for
 * each stream, and one more for each recorded event. So half the budget is for streams and half for
 * events. CUDA has no such limit, but its streams and events are counted in the same way. */
#pragma once

#include <stdatomic.h>

#include "base/status.h"

/* The budget: what the program has set, or else the environment. */
pumice_status budget_read(int *events);

/* A device joins with its first queue and leaves with its last. Joining gives the number of
 * streams that its queues may have, given the number of devices that could ask for as many. */
pumice_status budget_join(int devices, int *streams);
void budget_leave(int streams);

/* How many events may exist at once. */
int budget_event_limit(void);

/* Counts streams and events as they come and go. */
void budget_count(int streams, int events);

/* The events in use now, and at most, with the streams' share. */
void budget_usage(int64_t *now, int64_t *peak);

/* ---- A HIP stream's ring of signals ----
 *
 * Every event, copy and wait on the stream holds one of them until it is done. When all are held,
 * HIP adds another, and the ring never shrinks. So Pumice counts what is in flight, and lets rings
 * grow only into the part of the streams' half that no stream needs. An event answers for the
 * signals taken since the one before it, which are known to be free when it is reached. */
struct signal_ring {
    int growth, in_flight;
    int unmarked; /* taken by work that no event follows yet */
    atomic_uint records;
};

/* Counts signals that work has taken. Returns whether it is time for an event to follow them. */
bool ring_count(struct signal_ring *ring, int signals);

/* Makes room for an event, and gives the signals that it answers for, or 0 if there is no room.
 * There always is when nothing is in flight. */
int ring_reserve(struct signal_ring *ring, bool may_grow);
void ring_release(struct signal_ring *ring, int signals);

/* For when the stream is destroyed, or no longer Pumice's concern. */
void ring_close(struct signal_ring *ring);
