/* Allocation, and the pointers that callers hand to operations. */
#pragma once

#include "runtime/device.h"

enum { MEMORY_CLASSES = PUMICE_MEMORY_COMMUNICATION + 1 };

/* Communication memory comes in whole large pages, so that the registration that MPI keeps for one
 * buffer never covers a part of another. */
enum { COMMUNICATION_UNIT = 2 << 20 };

/* Allocates; if memory is short, takes back the queues' idle scratch and tries again. `locked` is
 * the queue whose lock the caller holds, or NULL. */
pumice_status memory_alloc(pumice_device *device, pumice_queue *locked,
                           pumice_memory_class memory_class, uint64_t bytes, void **memory);

/* The calls made to any device's allocator. */
int64_t memory_allocations(void);

/* Checks that the device's kernels can use `*pointer`, the argument called `name`, and replaces it
 * with their address for it. A pointer that fails would have faulted the device for good. */
pumice_status memory_for_kernels(pumice_device *device, const char *name, const void **pointer);

/* The same, unless the array has no elements. Its address may then be the end of an allocation. */
pumice_status memory_unless_empty(pumice_device *device, const char *name, int64_t count,
                                  const void **pointer);

/* As memory_for_kernels, and says whether a GPU's kernels would read the host's memory. */
pumice_status memory_locate(pumice_device *device, const char *name, const void **pointer,
                            bool *on_host);
