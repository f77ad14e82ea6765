/* Running a kernel: all that HIP's face and the interpreter know of each other. */
#pragma once

#include "tests/emulator/module.h"

#pragma GCC visibility push(hidden)

struct grid {
    uint32_t groups[3], threads[3], dynamic_lds;
};

enum launch_outcome { LAUNCHED, TOO_LARGE, BAD_SHAPE, FAULTED };

/* Returns when the kernel has ended. The hidden arguments need not be filled in. */
enum launch_outcome kernel_launch(struct kernel *kernel, struct grid grid, const void *arguments);

struct range {
    uint64_t start, size;
};

/* An allocation that overlaps the bytes, or a range of size 0. HIP's face defines it. */
struct range allocation_at(uint64_t address, size_t bytes);

#pragma GCC visibility pop
