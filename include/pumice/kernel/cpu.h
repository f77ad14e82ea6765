/* <pumice/kernel.h> on the CPU, where a block's threads are fibers on one core. */
#ifndef PUMICE_KERNEL_CPU_H
#define PUMICE_KERNEL_CPU_H

#include "pumice/kernel/abi.h"

static _Thread_local __attribute__((unused)) pumice_cpu_block *pumice_running_block;

#define PUMICE_ENTRY(name, type)                                                                \
    __attribute__((visibility("default"))) void name(pumice_cpu_block *block, const void *args) \
    {                                                                                           \
        pumice_running_block = block;                                                           \
        name##_body(args);                                                                      \
    }

#define PUMICE_IN_GLOBAL
#define PUMICE_IN_SHARED
#define PUMICE_SHARED static _Thread_local __attribute__((aligned(16)))

PUMICE_INLINE int pumice_thread(void)
{
    return pumice_running_block->thread;
}

PUMICE_INLINE int64_t pumice_block(void)
{
    return pumice_running_block->block;
}

PUMICE_INLINE int pumice_wave_size(void)
{
    return pumice_running_block->wave_size;
}

PUMICE_INLINE void pumice_barrier(void)
{
    pumice_running_block->barrier(pumice_running_block);
}

PUMICE_INLINE uint32_t pumice_shuffle(uint32_t value, int lane)
{
    return pumice_running_block->shuffle(pumice_running_block, value, lane);
}

PUMICE_INLINE uint64_t pumice_ballot(bool vote)
{
    return pumice_running_block->ballot(pumice_running_block, vote);
}

#endif
