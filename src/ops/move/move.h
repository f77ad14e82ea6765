/* The kernels that move data, for other operations too. The calls need the queue's lock. */
#pragma once

#include "backends/cpu/isa.h"
#include "kernels/move/args.h"
#include "runtime/queue.h"

/* Launches "copy", "fill" or "convert", working out `units_per_row`. */
pumice_status move_launch(pumice_queue *queue, const char *kernel, move_args args);

/* Copies with the kernel. The addresses are the device's. */
pumice_status move_copy(pumice_queue *queue, const struct copy *copy);

convert_row *convert_row_for(enum isa isa);
