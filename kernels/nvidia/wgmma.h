/* Hopper's warpgroup products (wgmma). Four warps multiply 64 lines of A by n lines of B, both in
 * shared memory, in the background. Each thread has n / 2 accumulators.
 *
 * The includer defines the operands' TYPE and B_TYPE, and the constants A_K_MAJOR and B_K_MAJOR. */
#pragma once

#include "kernels/element.h"

/* The low word of the descriptor of an operand that TMA has laid out with the 128-byte swizzle. If
 * it is MN-major, its boxes are 64 x 64 halves, and so the next 64 lines are 8,192 bytes on. */
PUMICE_INLINE uint32_t wgmma_descriptor(uint32_t address)
{
    return (address & 0x3ffff) / 16 | 8192 / 16 << 16;
}

/* The high word: 8 rows are 1,024 bytes, and the swizzle is of 128. */
enum { WGMMA_LAYOUT_WORD = 1024 / 16 | 1 << 30 };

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
/* The instruction names each accumulator, so each n has a list of names. */
#define WGMMA_8 "%0, %1, %2, %3"
#define WGMMA_16 WGMMA_8 ", %4, %5, %6, %7"
#define WGMMA_24 WGMMA_16 ", %8, %9, %10, %11"
#define WGMMA_32 WGMMA_24 ", %12, %13, %14, %15"
#define WGMMA_40 WGMMA_32 ", %16, %17, %18, %19"
#define WGMMA_48 WGMMA_40 ", %20, %21, %22, %23"
#define WGMMA_56 WGMMA_48 ", %24, %25, %26, %27"
#define WGMMA_64 WGMMA_56 ", %28, %29, %30, %31"
#define WGMMA_72 WGMMA_64 ", %32, %33, %34, %35"
#define WGMMA_80 WGMMA_72 ", %36, %37, %38, %39"
#define WGMMA_88 WGMMA_80 ", %40, %41, %42, %43"
#define WGMMA_96 WGMMA_88 ", %44, %45, %46, %47"
#define WGMMA_104 WGMMA_96 ", %48, %49, %50, %51"
#define WGMMA_112 WGMMA_104 ", %52, %53, %54, %55"
#define WGMMA_120 WGMMA_112 ", %56, %57, %58, %59"
#define WGMMA_128 WGMMA_120 ", %60, %61, %62, %63"
#define WGMMA_136 WGMMA_128 ", %64, %65, %66, %67"
#define WGMMA_144 WGMMA_136 ", %68, %69, %70, %71"
#define WGMMA_152 WGMMA_144 ", %72, %73, %74, %75"
#define WGMMA_160 WGMMA_152 ", %76, %77, %78, %79"
#define WGMMA_168 WGMMA_160 ", %80, %81, %82, %83"
#define WGMMA_176 WGMMA_168 ", %84, %85, %86, %87"
#define WGMMA_184 WGMMA_176 ", %88, %89, %90, %91"
#define WGMMA_192 WGMMA_184 ", %92, %93, %94, %95"
#define WGMMA_200 WGMMA_192 ", %96, %97, %98, %99"
#define WGMMA_208 WGMMA_200 ", %100, %101, %102, %103"
#define WGMMA_216 WGMMA_208 ", %104, %105, %106, %107"
#define WGMMA_224 WGMMA_216 ", %108, %109, %110, %111"
#define WGMMA_232 WGMMA_224 ", %112, %113, %114, %115"
#define WGMMA_240 WGMMA_232 ", %116, %117, %118, %119"
#define WGMMA_248 WGMMA_240 ", %120, %121, %122, %123"
#define WGMMA_256 WGMMA_248 ", %124, %125, %126, %127"

/* Applies a macro to each n. */
#define EACH_WGMMA_WIDTH(X)                                                                    \
    X(8)   X(16)  X(24)  X(32)  X(40)  X(48)  X(56)  X(64)  X(72)  X(80)  X(88)  X(96)  X(104) \
    X(112) X(120) X(128) X(136) X(144) X(152) X(160) X(168) X(176) X(184) X(192) X(200) X(208) \
    X(216) X(224) X(232) X(240) X(248) X(256)

/* A thread's accumulators. A narrower product leaves the last ones alone, and they take no registers. */
enum { WGMMA_ACCUMULATORS = 128 };
#define WGMMA_D4(c, d, i) c((d)[i]), c((d)[(i) + 1]), c((d)[(i) + 2]), c((d)[(i) + 3])
#define WGMMA_D16(c, d, i) WGMMA_D4(c, d, i), WGMMA_D4(c, d, (i) + 4), WGMMA_D4(c, d, (i) + 8), WGMMA_D4(c, d, (i) + 12)
#define WGMMA_D64(c, d, i) WGMMA_D16(c, d, i), WGMMA_D16(c, d, (i) + 16), WGMMA_D16(c, d, (i) + 32), WGMMA_D16(c, d, (i) + 48)
#define WGMMA_D(d) WGMMA_D64(WGMMA_FACT(WGMMA_CONSTRAINT, B_TYPE), d, 0), WGMMA_D64(WGMMA_FACT(WGMMA_CONSTRAINT, B_TYPE), d, 64)

/* How the instruction is written for each type: its depth and sums, the operand's name, the kind of
 * the accumulators' registers, and the last operands. f32 is multiplied as TF32. */
#define WGMMA_OF_PUMICE_F16(X)  X("k16.f32", ".f16",  "+f", ", 1, 1, %[ta], %[tb]")
#define WGMMA_OF_PUMICE_BF16(X) X("k16.f32", ".bf16", "+f", ", 1, 1, %[ta], %[tb]")
#define WGMMA_OF_PUMICE_F32(X)  X("k8.f32",  ".tf32", "+f", ", 1, 1")
#define WGMMA_OF_PUMICE_E4M3(X) X("k32.f32", ".e4m3", "+f", ", 1, 1")
#define WGMMA_OF_PUMICE_E5M2(X) X("k32.f32", ".e5m2", "+f", ", 1, 1")
#define WGMMA_OF_PUMICE_I8(X)   X("k32.s32", ".s8",   "+r", "")
#define WGMMA_SUMS(sums, name, constraint, last) sums
#define WGMMA_NAME(sums, name, constraint, last) name
#define WGMMA_CONSTRAINT(sums, name, constraint, last) constraint
#define WGMMA_LAST(sums, name, constraint, last) last
#define WGMMA_FACT(fact, type) WGMMA_FACT_OF(fact, type)
#define WGMMA_FACT_OF(fact, type) WGMMA_OF_##type(fact)

/* A step moves on by 32 bytes of k: along a K-major row, or down 16 rows that are MN-major. */
#define WGMMA_STEP(n)                                                                          \
    "mov.b64 a, {at, %[high]}; mov.b64 b, {bt, %[high]};"                                      \
    "wgmma.mma_async.sync.aligned.m64n" #n WGMMA_FACT(WGMMA_SUMS, TYPE)                        \
    WGMMA_FACT(WGMMA_NAME, TYPE) WGMMA_FACT(WGMMA_NAME, B_TYPE)                                \
    " {" WGMMA_##n "}, a, b, add" WGMMA_FACT(WGMMA_LAST, TYPE) ";"                             \
    "add.u32 at, at, %[a_step]; add.u32 bt, bt, %[b_step]; setp.eq.b32 add, 0, 0;"

#define WGMMA_CASE(n)                                                                          \
    case n:                                                                                    \
        __asm__ volatile("{ .reg .pred add; .reg .b32 at, bt; .reg .b64 a, b;"                 \
                         "setp.ne.b32 add, %[add], 0; mov.b32 at, %[a]; mov.b32 bt, %[b];"     \
                         WGMMA_STEP(n) WGMMA_STEP(n) WGMMA_STEP(n) WGMMA_STEP(n) "}"           \
                         : WGMMA_D(d)                                                          \
                         : [a] "r"(a), [b] "r"(b), [add] "r"((int)adds),                       \
                           [high] "n"(WGMMA_LAYOUT_WORD),                                      \
                           [ta] "n"(!A_K_MAJOR), [a_step] "n"(A_K_MAJOR ? 2 : 128),            \
                           [tb] "n"(!B_K_MAJOR), [b_step] "n"(B_K_MAJOR ? 2 : 128));           \
        break;

#define WGMMA_FROM_REGISTERS_CASE(n)                                                           \
    case n:                                                                                    \
        __asm__ volatile("{ .reg .pred add; .reg .b64 b;"                                      \
                         "setp.ne.b32 add, %[add], 0; mov.b64 b, {%[b], %[high]};"             \
                         "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32"                      \
                         WGMMA_FACT(WGMMA_NAME, B_TYPE) WGMMA_FACT(WGMMA_NAME, B_TYPE)         \
                         " {" WGMMA_##n "}, {%[x], %[y], %[z], %[w]}, b, add, 1, 1, 0; }"      \
                         : WGMMA_D(d)                                                          \
                         : [x] "r"(a.x), [y] "r"(a.y), [z] "r"(a.z), [w] "r"(a.w), [b] "r"(b), \
                           [add] "r"((int)adds), [high] "n"(WGMMA_LAYOUT_WORD));               \
        break;
/* clang-format on */

/* Starts d = A B, or with `adds` d += A B, for 128 bytes of k. `a` and `b` are descriptors, and `n`
 * is a constant. Only halves may be MN-major. */
// NOLINTNEXTLINE(readability-function-size): it has a case for each width
PUMICE_INLINE void wgmma(int n, float *d, uint32_t a, uint32_t b, bool adds)
{
    switch (n) {
        EACH_WGMMA_WIDTH(WGMMA_CASE)
    default: __builtin_unreachable();
    }
}

/* The same for 16 k of halves, with A in registers as mma.sync has it, and a K-major B. Those
 * registers must not change until the product has ended. */
// NOLINTNEXTLINE(readability-function-size): it has a case for each width
PUMICE_INLINE void wgmma_from_registers(int n, float *d, pumice_u32x4 a, uint32_t b, bool adds)
{
    switch (n) {
        EACH_WGMMA_WIDTH(WGMMA_FROM_REGISTERS_CASE)
    default: __builtin_unreachable();
    }
}

/* Follows wgmma_wait, and keeps the compiler from reading the accumulators any earlier. */
PUMICE_INLINE void wgmma_results(float *d)
{
    __asm__ volatile("" : WGMMA_D(d));
}
