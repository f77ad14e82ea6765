/* Kernels in plain C, for NVIDIA, AMD and the CPU from one source. Compile with `pumice cc`.
 *
 *     typedef struct { float *x; int64_t n; } twice_args;
 *
 *     PUMICE_KERNEL(twice, twice_args, args)
 *     {
 *         int64_t i = pumice_global_thread();
 *         if (i < args->n)
 *             args->x[i] *= 2;
 *     }
 *
 * A launch is a row of blocks, each of PUMICE_BLOCK_THREADS threads, in waves of 32 or 64. There
 * is no C library in a kernel; <pumice/math.h> has exp, sin and their kin. Each target's header
 * supplies:
 *
 *     int      pumice_thread(void)       the thread's place in its block
 *     int64_t  pumice_block(void)        the block's place in the launch
 *     int      pumice_wave_size(void)    32 or 64; a constant on a GPU
 *     void     pumice_barrier(void)      waits for the block's threads, and orders their memory
 *     uint32_t pumice_shuffle(uint32_t value, int lane)
 *                                        that lane's `value`; the whole wave must call it
 *     uint64_t pumice_ballot(bool vote)  a bit for each lane that votes; likewise
 *
 *     PUMICE_SHARED float tile[256];     declares memory that a block shares, uninitialised
 *     PUMICE_IN_SHARED float *p = tile;  a pointer into it
 *
 * For atomics, use clang's __atomic built-ins with __ATOMIC_RELAXED.
 */
#ifndef PUMICE_KERNEL_H
#define PUMICE_KERNEL_H

#include <stdbool.h>

#include "pumice/types.h"

#ifndef PUMICE_BLOCK_THREADS
#error "compile kernels with `pumice cc`"
#endif

/* For helpers. Inlining turns their constant arguments into straight code, and keeps arrays in
 * registers. */
#define PUMICE_INLINE static inline __attribute__((always_inline, unused))

/* Before a loop, these ask for it to be unrolled, or not. */
#define PUMICE_UNROLL _Pragma("unroll")
#define PUMICE_NO_UNROLL _Pragma("nounroll")

#if defined(__NVPTX__)
#include "pumice/kernel/nvidia.h"
#elif defined(__AMDGCN__)
#include "pumice/kernel/amd.h"
#else
#include "pumice/kernel/cpu.h"
#endif

#include "pumice/kernel/vector.h"

// NOLINTBEGIN(bugprone-macro-parentheses): `args` is being declared
#ifdef PUMICE_LISTING_KERNELS
/* The array is how `pumice cc` learns the kernel's name and the size of its arguments. */
#define PUMICE_KERNEL(name, type, args)                  \
    const char pumice_kernel_##name[sizeof(type)] = {0}; \
    PUMICE_INLINE void name##_body(const type *args)
#else
/* Opens the kernel `name`, whose body sees its arguments through `const type *args`. */
#define PUMICE_KERNEL(name, type, args)               \
    PUMICE_INLINE void name##_body(const type *args); \
    PUMICE_ENTRY(name, type)                          \
    PUMICE_INLINE void name##_body(const type *args)
#endif
// NOLINTEND(bugprone-macro-parentheses)

/* The thread's place in the launch. */
PUMICE_INLINE int64_t pumice_global_thread(void)
{
    return pumice_block() * PUMICE_BLOCK_THREADS + pumice_thread();
}

/* The thread's place in its wave. */
PUMICE_INLINE int pumice_lane(void)
{
    return pumice_thread() & (pumice_wave_size() - 1);
}

/* The wave's place in its block. */
PUMICE_INLINE int pumice_wave(void)
{
    return (int)((unsigned)pumice_thread() / (unsigned)pumice_wave_size());
}

/* As pumice_shuffle, for a float. */
PUMICE_INLINE float pumice_shuffle_float(float value, int lane)
{
    return pumice_float_from_bits(pumice_shuffle(pumice_float_bits(value), lane));
}

PUMICE_INLINE uint64_t pumice_double_bits(double value)
{
    uint64_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

PUMICE_INLINE double pumice_double_from_bits(uint64_t bits)
{
    double value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

/* As pumice_shuffle, for a double. */
PUMICE_INLINE double pumice_shuffle_double(double value, int lane)
{
    uint64_t bits = pumice_double_bits(value), low = pumice_shuffle((uint32_t)bits, lane);
    uint64_t high = pumice_shuffle((uint32_t)(bits >> 32), lane);
    return pumice_double_from_bits(high << 32 | low);
}

PUMICE_INLINE double pumice_wave_sum_double(double value)
{
    for (int step = pumice_wave_size() / 2; step > 0; step /= 2)
        value += pumice_shuffle_double(value, pumice_lane() ^ step);
    return value;
}

/* The sum of `value` over the wave, in every lane. The whole wave must call it. What a float cannot
 * hold, a double or an integer of 32 or 64 bits, is summed and returned as a double. */
PUMICE_INLINE float pumice_wave_sum(float value)
{
    for (int step = pumice_wave_size() / 2; step > 0; step /= 2)
        value += pumice_shuffle_float(value, pumice_lane() ^ step);
    return value;
}

#define pumice_wave_sum(value)                      \
    _Generic((value),                               \
        double: pumice_wave_sum_double,             \
        int: pumice_wave_sum_double,                \
        unsigned: pumice_wave_sum_double,           \
        long: pumice_wave_sum_double,               \
        unsigned long: pumice_wave_sum_double,      \
        long long: pumice_wave_sum_double,          \
        unsigned long long: pumice_wave_sum_double, \
        default: pumice_wave_sum)(value)

#endif
