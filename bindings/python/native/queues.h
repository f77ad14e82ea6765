/* The queues that calls from Python run on. */
#pragma once

#include "native.h"

/* Each thread has its own, so threads neither take turns nor get each other's errors. */
bool cpu_queue(pumice_queue **queue);

/* The one that wraps a caller's stream. */
bool gpu_queue(struct dl_device device, void *stream, pumice_queue **queue);

/* Counts a GPU queue's users. While it has any, its stream cannot be forgotten. */
void gpu_queue_add_users(const pumice_queue *queue, int change);
