#pragma once

#include "kernels/gemm/arrange.h"
#include "pumice/queue.h"

/* Enqueues a copy from one layout to another. It takes the queue's lock. */
pumice_status permute(pumice_queue *queue, const permute_args *args);
