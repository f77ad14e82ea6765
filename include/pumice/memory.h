/* Allocating, copying and filling memory.
 *
 * Buffers are plain pointers. Memory that the program got from CUDA, HIP or a framework works too,
 * and is used in place. */
#ifndef PUMICE_MEMORY_H
#define PUMICE_MEMORY_H

#include "pumice/queue.h"

typedef enum pumice_memory_class {
    PUMICE_MEMORY_DEVICE = 0,  /* the device's own; the host must not touch it */
    PUMICE_MEMORY_PINNED = 1,  /* on the host, for copies that overlap other work */
    PUMICE_MEMORY_UNIFIED = 2, /* on the host, and read by kernels in place: for large tables */
    PUMICE_MEMORY_MANAGED = 3, /* unified memory that the driver may move to the device */
    /* Device memory for GPU-aware MPI. It always comes straight from cuMemAlloc or hipMalloc, in
     * units of 2 MiB, even where the device shares the host's memory. */
    PUMICE_MEMORY_COMMUNICATION = 4,
} pumice_memory_class;

/* Allocates uninitialised memory, aligned to 256 bytes. Zero bytes give NULL. On the CPU every
 * class is ordinary memory. If memory is short, the call waits for the device's queues, takes back
 * their idle scratch, and tries again before it returns PUMICE_NO_MEMORY. */
PUMICE_API pumice_status pumice_alloc(pumice_device *device, pumice_memory_class memory_class,
                                      uint64_t bytes, void **memory);

/* Frees what pumice_alloc returned. All work that uses it must have finished. NULL is ignored. */
PUMICE_API pumice_status pumice_free(pumice_device *device, void *memory);

/* Pins the caller's own host memory, so that kernels and copies can use it in place, until
 * pumice_unpin. */
PUMICE_API pumice_status pumice_pin(pumice_device *device, void *memory, uint64_t bytes);
PUMICE_API pumice_status pumice_unpin(pumice_device *device, void *memory);

typedef enum pumice_location {
    PUMICE_IN_PAGEABLE = 0, /* host memory that the driver does not know */
    PUMICE_IN_PINNED = 1,   /* pinned or unified */
    PUMICE_IN_MANAGED = 2,
    PUMICE_IN_DEVICE = 3, /* for the CPU, any memory */
    PUMICE_IN_OTHER_DEVICE = 4,
} pumice_location;

/* Says where any pointer points, as the device's driver sees it. */
PUMICE_API pumice_status pumice_locate(pumice_device *device, const void *pointer,
                                       pumice_location *place);

/* Borrow device memory from the queue's scratch, and give it back, in the manner of cudaMallocAsync
 * and cudaFreeAsync. Work that is enqueued on `queue` between the two calls may use the memory, and
 * neither call waits for that work. */
PUMICE_API pumice_status pumice_queue_alloc(pumice_queue *queue, uint64_t bytes, void **memory);
PUMICE_API pumice_status pumice_queue_free(pumice_queue *queue, void *memory);

/* Enqueues a copy between any two kinds of memory. The ranges must not overlap.
 *
 * If either range is pageable memory, as from malloc, mmap or the stack, the call returns only once
 * it has finished with that range. Such a copy may therefore wait for the queue, and is refused
 * under graph capture. */
PUMICE_API pumice_status pumice_copy(pumice_queue *queue, void *to, const void *from,
                                     uint64_t bytes);

/* The same for `rows` rows of `row_bytes` each. A pitch is the number of bytes from the start of
 * one row to the next. */
PUMICE_API pumice_status pumice_copy_2d(pumice_queue *queue, void *to, uint64_t to_pitch,
                                        const void *from, uint64_t from_pitch, uint64_t row_bytes,
                                        uint64_t rows);

/* Enqueues the filling of `bytes` with a repeated pattern of 1, 2, 4 or 8 bytes. `bytes` and the
 * address must be multiples of the pattern's size. The pattern is read before the call returns. */
PUMICE_API pumice_status pumice_fill(pumice_queue *queue, void *to, uint64_t bytes,
                                     const void *pattern, int pattern_bytes);
PUMICE_API pumice_status pumice_fill_2d(pumice_queue *queue, void *to, uint64_t pitch,
                                        uint64_t row_bytes, uint64_t rows, const void *pattern,
                                        int pattern_bytes);

#endif
