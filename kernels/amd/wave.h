/* AMD's means of keeping a loop lean: scalar values, barriers that leave global loads in flight,
 * and orders to the compiler's scheduler. */
#pragma once

#include <pumice/kernel.h>

/* Waits for the block's threads, and orders only their LDS. On RDNA, pumice_barrier() would also
 * wait for every load from global memory. */
PUMICE_INLINE void lds_barrier(void)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

/* Orders the LDS accesses of one wave's lanes. It costs no instruction. */
PUMICE_INLINE void wave_barrier(void)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront", "local");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront", "local");
}

/* A value that every lane has, in scalar registers. */
PUMICE_INLINE uint64_t as_scalar(uint64_t value)
{
    uint32_t low = (uint32_t)__builtin_amdgcn_readfirstlane((int)value);
    uint32_t high = (uint32_t)__builtin_amdgcn_readfirstlane((int)(value >> 32));
    return (uint64_t)high << 32 | low;
}

/* The number of the wave's first thread, in a scalar register, if that thread is active. */
PUMICE_INLINE uint32_t first_of_wave(void)
{
    return (uint32_t)__builtin_amdgcn_readfirstlane(pumice_thread()) % PUMICE_BLOCK_THREADS;
}

/* Returns `value`, as one that the compiler must keep in a register, and cannot work out anew. */
PUMICE_INLINE uint32_t opaque(uint32_t value)
{
    __asm__("" : "+v"(value));
    return value;
}

/* Returns `value`, as one that the compiler first learns here. So what is worked out from it is not
 * hoisted out of a loop, to be held in registers. */
PUMICE_INLINE uint32_t pinned(uint32_t value)
{
    __asm__ volatile("" : "+v"(value));
    return value;
}

PUMICE_INLINE uint32_t pinned_thread(void)
{
    return pinned((uint32_t)pumice_thread()) % PUMICE_BLOCK_THREADS;
}

/* Likewise for a value that every lane has, which stays in a scalar register. */
PUMICE_INLINE int pinned_scalar(int value)
{
    value = __builtin_amdgcn_readfirstlane(value);
    __asm__ volatile("" : "+s"(value));
    return value;
}

/* Gives up a value. Else one that is replaced only on some paths is kept, in registers of its own.
 */
PUMICE_INLINE void forget(pumice_u32x2 *value)
{
    __asm__ volatile("" : "=v"(*value));
}

/* Waits for the load of a value. After this the compiler knows that the load is in flight on no
 * path, and puts no wait of its own where it would hold up later ones. */
#define AWAIT(value) __asm__ volatile("" : : "v"(value))

/* The scheduler moves no instruction across this. */
PUMICE_INLINE void schedule_fence(void)
{
    __builtin_amdgcn_sched_barrier(0);
}

/* An lds_barrier() that products do not cross either. */
PUMICE_INLINE void fenced_barrier(void)
{
    schedule_fence();
    lds_barrier();
    schedule_fence();
}
