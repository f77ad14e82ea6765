/* <pumice/kernel.h> on AMD GPUs. */
#ifndef PUMICE_KERNEL_AMD_H
#define PUMICE_KERNEL_AMD_H

#include "pumice/kernel/abi.h"

/* Without the visibility, clang 19 hides the kernel, and no runtime can find it. */
#define PUMICE_ENTRY(name, type)                                                 \
    __attribute__((amdgpu_kernel, visibility("protected"))) void name(type args) \
    {                                                                            \
        name##_body(&args);                                                      \
    }

#define PUMICE_IN_GLOBAL __attribute__((address_space(1)))
#define PUMICE_IN_SHARED __attribute__((address_space(3)))
#define PUMICE_SHARED static __attribute__((loader_uninitialized, aligned(16))) PUMICE_IN_SHARED

PUMICE_INLINE int pumice_thread(void)
{
    return (int)__builtin_amdgcn_workitem_id_x();
}

PUMICE_INLINE int64_t pumice_block(void)
{
    return __builtin_amdgcn_workgroup_id_y() * PUMICE_GRID_WIDTH +
           __builtin_amdgcn_workgroup_id_x();
}

PUMICE_INLINE int pumice_wave_size(void)
{
    return PUMICE_TARGET_WAVE;
}

PUMICE_INLINE void pumice_barrier(void)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

PUMICE_INLINE uint32_t pumice_shuffle(uint32_t value, int lane)
{
    return (uint32_t)__builtin_amdgcn_ds_bpermute(lane * 4, (int)value);
}

PUMICE_INLINE uint64_t pumice_ballot(bool vote)
{
#if PUMICE_TARGET_WAVE == 32
    return __builtin_amdgcn_ballot_w32(vote);
#else
    return __builtin_amdgcn_ballot_w64(vote);
#endif
}

#endif
