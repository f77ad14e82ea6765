/* A warp's tensor-core products (mma.sync), and the loads and stores of their 8 x 8 matrices.
 *
 * A product adds to 16 x 8 accumulators those of 16 lines of A and 8 lines of B, each of 8 words. A
 * word is one value, or two halves or four bytes along k. Lane l holds word l % 4 of line l / 4 and
 * of line l / 4 + 8, then word l % 4 + 4 of both. Older chips take the product in smaller pieces.
 */
#pragma once

#include "kernels/element.h"
#include "kernels/nvidia/warp.h"

typedef double f64x4 __attribute__((ext_vector_type(4)));

#if defined(__NVPTX__)

#define LDMATRIX(manner)                                                                          \
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4" manner ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w)                                         \
                     : "r"(row)                                                                   \
                     : "memory")

/* Loads four 8 x 8 matrices of halves. Lane l gives the address of row l % 8 of matrix l / 8. */
PUMICE_INLINE pumice_u32x4 ldmatrix(uint32_t row, bool transposed)
{
    uint32_t x, y, z, w;
    if (transposed)
        LDMATRIX(".trans");
    else
        LDMATRIX("");
    return (pumice_u32x4){x, y, z, w};
}

/* The reverse, from Hopper on. */
PUMICE_INLINE void stmatrix(uint32_t row, pumice_u32x4 words)
{
    __asm__ volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                     "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
                     : "memory");
}

/* The same, with each of the four transposed. */
PUMICE_INLINE void stmatrix_transposed(uint32_t row, pumice_u32x4 words)
{
    __asm__ volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
        "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
        : "memory");
}

PUMICE_INLINE uint32_t round_to_tf32(float value)
{
    uint32_t bits;
    __asm__("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return bits;
}

#define MMA_SYNC(shape, types, kind_of_d, kind_of_word)                                            \
    __asm__ volatile("mma.sync.aligned." shape ".row.col." types " {%0, %1, %2, %3},"              \
                     " {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                              \
                     : "+" kind_of_d(d[0]), "+" kind_of_d(d[1]), "+" kind_of_d(d[2]),              \
                       "+" kind_of_d(d[3])                                                         \
                     : kind_of_word(a.x), kind_of_word(a.y), kind_of_word(a.z), kind_of_word(a.w), \
                       kind_of_word(b_low), kind_of_word(b_high))

/* The product in f32, of f16, bf16, or f32 that has been rounded to TF32. Turing has only f16. */
PUMICE_INLINE void mma_f32(pumice_type type, float d[4], pumice_u32x4 a, uint32_t b_low,
                           uint32_t b_high)
{
    if (type == PUMICE_F16 && PUMICE_TARGET_SM < 80) {
        PUMICE_UNROLL
        for (int i = 0; i < 2; i++)
            __asm__ volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
                             " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                             : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                             : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(i ? b_high : b_low));
    } else if (type == PUMICE_F16) {
        MMA_SYNC("m16n8k16", "f32.f16.f16.f32", "f", "r");
    } else if (type == PUMICE_BF16) {
        MMA_SYNC("m16n8k16", "f32.bf16.bf16.f32", "f", "r");
    } else if (type == PUMICE_F32) {
        MMA_SYNC("m16n8k8", "f32.tf32.tf32.f32", "f", "r");
    } else {
        unhandled_type();
    }
}

/* The product of int8 in int32, which wraps. */
PUMICE_INLINE void mma_i32(uint32_t d[4], pumice_u32x4 a, uint32_t b_low, uint32_t b_high)
{
#if PUMICE_TARGET_SM >= 80
    MMA_SYNC("m16n8k32", "s32.s8.s8.s32", "r", "r");
#else
    PUMICE_UNROLL
    for (int i = 0; i < 4; i++)
        __asm__ volatile(
            "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(d[i % 2 * 2]), "+r"(d[i % 2 * 2 + 1])
            : "r"(a[i]), "r"(i < 2 ? b_low : b_high));
#endif
}

/* The product in f64, from Ampere on. */
PUMICE_INLINE void mma_f64(double d[4], f64x4 a, double b_low, double b_high)
{
#if PUMICE_TARGET_SM >= 90
    MMA_SYNC("m16n8k8", "f64.f64.f64.f64", "d", "d");
#else
    PUMICE_UNROLL
    for (int i = 0; i < 4; i++)
        __asm__ volatile(
            "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(d[i % 2 * 2]), "+d"(d[i % 2 * 2 + 1])
            : "d"(a[i]), "d"(i < 2 ? b_low : b_high));
#endif
}

#else

/* On the CPU the warp puts its words together, and each lane takes those that it needs. */
static __attribute__((noinline, unused)) void mma_f64(double d[4], f64x4 a, double b_low,
                                                      double b_high)
{
    PUMICE_SHARED double warps[PUMICE_BLOCK_THREADS / 32][16 + 8][8];
    double (*lines)[8] = warps[pumice_thread() / 32];
    int line = lane_now() / 4, word = lane_now() % 4;
    for (int i = 0; i < 4; i++)
        lines[line + i % 2 * 8][word + i / 2 * 4] = a[i];
    lines[16 + line][word] = b_low, lines[16 + line][word + 4] = b_high;
    warp_barrier();
    for (int i = 0; i < 4; i++)
        for (int k = 0; k < 8; k++)
            d[i] += lines[line + i / 2 * 8][k] * lines[16 + 2 * word + i % 2][k];
    warp_barrier();
}

/* Only for halves: the words' low ones, and then their high ones. */
static __attribute__((noinline, unused)) void mma_f32(pumice_type type, float d[4], pumice_u32x4 a,
                                                      uint32_t b_low, uint32_t b_high)
{
    double sums[4] = {0};
    for (int half = 0; half < 2; half++) {
        f64x4 values;
        for (int i = 0; i < 4; i++)
            values[i] = pumice_unpack_pair(type, a[i])[half];
        mma_f64(sums, values, pumice_unpack_pair(type, b_low)[half],
                pumice_unpack_pair(type, b_high)[half]);
    }
    for (int i = 0; i < 4; i++)
        d[i] += (float)sums[i];
}

PUMICE_INLINE uint32_t round_to_tf32(float value)
{
    return (pumice_float_bits(value) + 0x1000) & ~0x1fffU;
}

#endif
