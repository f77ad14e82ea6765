/* What a compiled kernel and the library agree on. Stored bundles depend on it, so it only grows.
 */
#ifndef PUMICE_KERNEL_ABI_H
#define PUMICE_KERNEL_ABI_H

#include <stdint.h>

/* A GPU launch is a grid this wide, with as many rows as it takes: HIP allows fewer than 2^32
 * threads in each dimension. */
#define PUMICE_GRID_WIDTH (INT64_C(1) << 21)

/* On the CPU a block's threads take turns on one core, and change over inside these
 * calls. `thread` is always the running one. */
typedef struct pumice_cpu_block {
    int64_t block;
    int32_t thread;
    int32_t wave_size;
    void (*barrier)(struct pumice_cpu_block *block);
    uint32_t (*shuffle)(struct pumice_cpu_block *block, uint32_t value, int lane);
    uint64_t (*ballot)(struct pumice_cpu_block *block, uint32_t vote);
} pumice_cpu_block;

typedef void pumice_cpu_entry(pumice_cpu_block *block, const void *arguments);

#endif
