/* Hopper's warpgroup products (wgmma). Four warps multiply 64 lines of A by n lines of B, both in
 * shared memory, in the background. Each thread has n / 2 accumulators. */
#pragma once

#include "kernels/element.h"

/* Describes an operand that TMA has laid out with the 128-byte swizzle, in boxes of 64 x 64 halves:
 * 8 rows are 1,024 bytes, and the next 64 lines are 8,192 bytes on. */
PUMICE_INLINE uint64_t wgmma_descriptor(uint32_t address)
{
    const uint64_t next_lines = 8192 / 16, next_rows = 1024 / 16, swizzle_128 = 1;
    return (address & 0x3ffff) / 16 | next_lines << 16 | next_rows << 32 | swizzle_128 << 62;
}

/* Comes before the first product of a group. */
PUMICE_INLINE void wgmma_fence(void)
{
    __asm__ volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

PUMICE_INLINE void wgmma_commit(void)
{
    __asm__ volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Waits until all but the latest `pending` groups have ended. */
PUMICE_INLINE void wgmma_wait(int pending)
{
    __asm__ volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

/* clang-format off */
/* The instruction names each accumulator, so each n has a list of names and one of operands. */
#define WGMMA_NAMES_32 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define WGMMA_NAMES_64 WGMMA_NAMES_32 \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define WGMMA_NAMES_96 WGMMA_NAMES_64 \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define WGMMA_NAMES_128 WGMMA_NAMES_96 \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA_NAMES_160 WGMMA_NAMES_128 \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define WGMMA_NAMES_192 WGMMA_NAMES_160 \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define WGMMA_NAMES_224 WGMMA_NAMES_192 \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define WGMMA_NAMES_256 WGMMA_NAMES_224 \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

#define WGMMA_4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define WGMMA_16(i) WGMMA_4(i), WGMMA_4((i) + 4), WGMMA_4((i) + 8), WGMMA_4((i) + 12)
#define WGMMA_D_32 WGMMA_16(0)
#define WGMMA_D_64 WGMMA_D_32, WGMMA_16(16)
#define WGMMA_D_96 WGMMA_D_64, WGMMA_16(32)
#define WGMMA_D_128 WGMMA_D_96, WGMMA_16(48)
#define WGMMA_D_160 WGMMA_D_128, WGMMA_16(64)
#define WGMMA_D_192 WGMMA_D_160, WGMMA_16(80)
#define WGMMA_D_224 WGMMA_D_192, WGMMA_16(96)
#define WGMMA_D_256 WGMMA_D_224, WGMMA_16(112)

#define WGMMA_OF(n, types)                                                                      \
    __asm__ volatile("{ .reg .pred add; setp.ne.b32 add, %[add], 0;"                            \
                     "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." types                    \
                     " {" WGMMA_NAMES_##n "}, %[a], %[b], add, 1, 1, %[ta], %[tb]; }"           \
                     : WGMMA_D_##n                                                              \
                     : [a] "l"(a), [b] "l"(b), [add] "r"((int)add),                             \
                       [ta] "n"(!a_k_major), [tb] "n"(!b_k_major))

/* DEFINE_WGMMA(n), for a multiple of 32 up to 256, defines two functions.
 *
 * wgmma starts d = A B, or with `add` d += A B, for 16 k. `a` and `b` are descriptors, and the type
 * and the layouts are constants. wgmma_results follows wgmma_wait, and keeps the compiler from
 * reading the accumulators any earlier. */
#define DEFINE_WGMMA(n) DEFINE_WGMMA_FOR(n)
#define DEFINE_WGMMA_FOR(n)                                                                     \
    PUMICE_INLINE void wgmma(pumice_type type, float *d, uint64_t a, bool a_k_major,            \
                             uint64_t b, bool b_k_major, bool add)                              \
    {                                                                                           \
        if (type == PUMICE_F16)                                                                 \
            WGMMA_OF(n, "f16.f16");                                                             \
        else if (type == PUMICE_BF16)                                                           \
            WGMMA_OF(n, "bf16.bf16");                                                           \
        else                                                                                    \
            unhandled_type();                                                                   \
    }                                                                                           \
    PUMICE_INLINE void wgmma_results(float *d)                                                  \
    {                                                                                           \
        __asm__ volatile("" : WGMMA_D_##n);                                                     \
    }
/* clang-format on */
