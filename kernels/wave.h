/* What the lanes of a wave, 32 or 64 of them, do together. */
#pragma once

#include <pumice/kernel.h>

/* For the sizes of arrays. The CPU poses as either kind of GPU, so it needs room for both. */
#if defined(__NVPTX__)
enum { LEAST_LANES = 32, MOST_LANES = 32 };
#elif defined(__AMDGCN__)
enum { LEAST_LANES = PUMICE_TARGET_WAVE, MOST_LANES = PUMICE_TARGET_WAVE };
#else
enum { LEAST_LANES = 32, MOST_LANES = 64 };
#endif

/* The narrowest word with a bit for each lane. */
typedef __typeof__(__builtin_choose_expr(MOST_LANES == 32, UINT32_MAX, UINT64_MAX)) lane_bits;

/* The thread's place in its block, read anew. A compiler keeps what it works out from
 * pumice_thread() in registers through every loop, and what comes from this only where it is used.
 */
PUMICE_INLINE uint32_t thread_now(void)
{
    uint32_t thread = (uint32_t)pumice_thread();
#if defined(__NVPTX__)
    __asm__ volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
#elif defined(__AMDGCN__)
    __asm__ volatile("" : "+v"(thread));
#endif
    return thread;
}

/* The same word, as one that the compiler knows nothing of. What follows from it is then worked out
 * here, and not beforehand, to be kept in registers that loads need. */
PUMICE_INLINE uint32_t opaque_word(uint32_t word)
{
#if defined(__NVPTX__)
    __asm__ volatile("" : "+r"(word));
#elif defined(__AMDGCN__)
    __asm__ volatile("" : "+v"(word));
#endif
    return word;
}

/* A word that may hold anything, and so costs no instruction. */
PUMICE_INLINE uint32_t any_word(void)
{
    uint32_t word = 0;
#if defined(__NVPTX__)
    __asm__ volatile("" : "=r"(word));
#elif defined(__AMDGCN__)
    __asm__ volatile("" : "=v"(word));
#endif
    return word;
}

/* Orders the wave's accesses to shared memory (LDS). The whole wave must call it. */
PUMICE_INLINE void wave_barrier(void)
{
#if defined(__NVPTX__)
    __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory");
#elif defined(__AMDGCN__)
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
#else
    pumice_ballot(false);
#endif
}

/* These take a bit for each lane. Left to itself, a compiler works on all 64. */

PUMICE_INLINE uint32_t count_lanes(uint64_t lanes)
{
    return (uint32_t)(MOST_LANES == 32 ? __builtin_popcount((uint32_t)lanes)
                                       : __builtin_popcountll(lanes));
}

PUMICE_INLINE int lowest_lane(uint64_t lanes)
{
    return MOST_LANES == 32 ? __builtin_ctz((uint32_t)lanes) : __builtin_ctzll(lanes);
}

PUMICE_INLINE uint32_t lanes_below_in(uint64_t lanes)
{
    return count_lanes(lanes & (MOST_LANES == 32 ? (1U << pumice_lane()) - 1
                                                 : (UINT64_C(1) << pumice_lane()) - 1));
}

PUMICE_INLINE uint64_t shuffle_wide(uint64_t value, int lane)
{
    uint64_t low = pumice_shuffle((uint32_t)value, lane);
    return low | (uint64_t)pumice_shuffle((uint32_t)(value >> 32), lane) << 32;
}

/* The value of the lane whose number differs from this one's in those bits. */
PUMICE_INLINE float shuffle_xor(float value, int bits)
{
#if defined(__NVPTX__)
    return __nvvm_shfl_sync_bfly_f32(0xffffffff, value, bits, 31);
#else
    return pumice_shuffle_float(value, pumice_lane() ^ bits);
#endif
}

/* Gives `value` summed over this lane and those below it. */
PUMICE_INLINE uint32_t sum_through_lane(uint32_t value)
{
    for (int step = 1; step < pumice_wave_size(); step *= 2) {
        uint32_t below = pumice_shuffle(value, pumice_lane() - step);
        value += pumice_lane() >= step ? below : 0;
    }
    return value;
}

/* Finds the last of `count` sorted numbers, `stride` bytes apart, that is at most `value`. The
 * first must be. Each lane makes a probe, so two loads do what a binary search needs ten for. */
PUMICE_INLINE uint32_t wave_search(const uint64_t *numbers, uint32_t stride, uint32_t count,
                                   uint64_t value)
{
    uint32_t first = 0, lanes = (uint32_t)pumice_wave_size();
    PUMICE_NO_UNROLL
    while (count > 1) {
        uint32_t step = (count + lanes - 1) / lanes, probe = (uint32_t)pumice_lane() * step;
        const char *at = (const char *)numbers + (size_t)(first + probe) * stride;
        bool reached = probe < count && *(const PUMICE_IN_GLOBAL uint64_t *)at <= value;
        uint32_t passed = (count_lanes(pumice_ballot(reached)) - 1) * step;
        first += passed;
        count = count - passed < step ? count - passed : step;
    }
    return first;
}

/* Starts to bring a line into the L2 cache, on the GPUs that have an instruction for it. */
PUMICE_INLINE void prefetch_line(__attribute__((unused)) uintptr_t address)
{
#if defined(__NVPTX__)
    __asm__ volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}
