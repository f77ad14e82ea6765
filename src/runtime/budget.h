/* The process's budget of driver events.
 *
 * AMD's kernel driver gives a process 4,094 events. Past that, signals are made without one, and
 * waiting on them spins. HIP takes a pool of them for each stream, and one more for each recorded
 * event. So half the budget is for streams and half for events. CUDA has no such limit, but is held
 * to the same rules, so that both vendors run the same code. */
#pragma once

#include "base/status.h"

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
