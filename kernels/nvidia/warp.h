/* A warp of 32 threads. The CPU models what it needs to run the mma.sync kernels.
 *
 * The headers in this folder wrap NVIDIA's instructions for any kernel, under the names that the
 * PTX ISA manual gives them. They name shared memory by 32-bit addresses. */
#pragma once

#include <pumice/kernel.h>

/* The lane, read anew. What is computed from it then stays where it is written, and is not kept in
 * registers through a main loop. */
PUMICE_INLINE int lane_now(void)
{
    int lane = pumice_thread() & 31;
#if defined(__NVPTX__)
    __asm__ volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
#endif
    return lane;
}

/* Waits for the warp's threads, and orders their memory. */
PUMICE_INLINE void warp_barrier(void)
{
#if defined(__NVPTX__)
    __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory");
#else
    pumice_shuffle(0, 0);
#endif
}

/* Starts to bring the line that holds a byte of global memory into the SM's cache. */
PUMICE_INLINE void prefetch_to_l1(const void *address)
{
#if defined(__NVPTX__)
    __asm__ volatile("prefetch.global.L1 [%0];" ::"l"(address));
#else
    (void)*(const volatile char *)address;
#endif
}

#if defined(__NVPTX__)

PUMICE_INLINE uint32_t shared_address(PUMICE_IN_SHARED void *pointer)
{
    return (uint32_t)(uintptr_t)pointer;
}

/* True in one thread of the warp. Unlike a test of the lane, it tells the assembler that there is
 * only one, so that what follows needs no loop over threads. */
PUMICE_INLINE bool elect_one(void)
{
    uint32_t elected;
    __asm__ volatile("{ .reg .pred me; elect.sync _|me, 0xffffffff; selp.u32 %0, 1, 0, me; }"
                     : "=r"(elected));
    return elected;
}

/* A load or a store of 2 or 4 bytes under a predicate, where C would give a branch, and each load
 * would wait for the one before. A load that is not wanted gives 0. */
PUMICE_INLINE uint32_t load_if(bool wanted, const void *from, int bytes)
{
    uint32_t bits;
    __asm__ volatile(
        "{ .reg .pred go; setp.ne.b32 go, %1, 0; mov.b32 %0, 0; @go ld.global.u%3 %0, [%2]; }"
        : "=&r"(bits)
        : "r"((int)wanted), "l"(from), "n"(8 * bytes)
        : "memory");
    return bits;
}

PUMICE_INLINE void store_if(bool wanted, void *to, int bytes, uint32_t bits)
{
    __asm__ volatile(
        "{ .reg .pred go; setp.ne.b32 go, %0, 0; @go st.global.b%3 [%1], %2; }" ::"r"((int)wanted),
        "l"(to), "r"(bits), "n"(8 * bytes)
        : "memory");
}

/* Waits at one of the block's 16 barriers until so many threads have come, and orders their memory.
 */
PUMICE_INLINE void named_barrier(uint32_t name, uint32_t threads)
{
    __asm__ volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

/* Counts the warp's threads at such a barrier, and goes on. */
PUMICE_INLINE void named_barrier_arrive(uint32_t name, uint32_t threads)
{
    __asm__ volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

/* A warpgroup gives registers up (`dec`) or takes them (`inc`), until each thread has `count`. */
#define SETMAXNREG(way, count) \
    __asm__ volatile("setmaxnreg." #way ".sync.aligned.u32 %0;" ::"n"(count))

#endif
