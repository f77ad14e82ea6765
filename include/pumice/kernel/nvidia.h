/* <pumice/kernel.h> on NVIDIA GPUs. */
#ifndef PUMICE_KERNEL_NVIDIA_H
#define PUMICE_KERNEL_NVIDIA_H

#include "pumice/kernel/abi.h"

#define PUMICE_ENTRY(name, type)                       \
    __attribute__((nvptx_kernel)) void name(type args) \
    {                                                  \
        name##_body(&args);                            \
    }

#define PUMICE_IN_GLOBAL __attribute__((address_space(1)))
#define PUMICE_IN_SHARED __attribute__((address_space(3)))
#define PUMICE_SHARED static __attribute__((loader_uninitialized, aligned(16))) PUMICE_IN_SHARED

PUMICE_INLINE int pumice_thread(void)
{
    return __nvvm_read_ptx_sreg_tid_x();
}

PUMICE_INLINE int64_t pumice_block(void)
{
    return __nvvm_read_ptx_sreg_ctaid_y() * PUMICE_GRID_WIDTH + __nvvm_read_ptx_sreg_ctaid_x();
}

PUMICE_INLINE int pumice_wave_size(void)
{
    return 32;
}

PUMICE_INLINE void pumice_barrier(void)
{
    __syncthreads();
}

PUMICE_INLINE uint32_t pumice_shuffle(uint32_t value, int lane)
{
    return (uint32_t)__nvvm_shfl_sync_idx_i32(0xffffffff, (int)value, lane, 31);
}

PUMICE_INLINE uint64_t pumice_ballot(bool vote)
{
    return __nvvm_vote_ballot_sync(0xffffffff, vote);
}

#endif
