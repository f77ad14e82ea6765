/* The instructions of kernels/gemm/mma.c. On the CPU each is modelled in C from its description in
 * the PTX ISA manual, so that the kernel's tests need no GPU.
 *
 * A fragment is 16 lines of 8 words, where a word is one value or two halves along k. Lane l holds
 * word l % 4 of line l / 4 and of line l / 4 + 8, then word l % 4 + 4 of both. */
#pragma once

#include "kernels/gemm/warp.h"

typedef __typeof__(__builtin_choose_expr(IN_F64, 0.0, (uint32_t)0)) word;
typedef word fragment __attribute__((ext_vector_type(4)));

enum {
    WARPS_DOWN = PUMICE_BLOCK_THREADS / 64, /* and two across */
    ROW_STEPS = TILE_M / WARPS_DOWN / 16,
    COLUMN_STEPS = TILE_N / 2 / 16,
    ROW_SUMS = COLUMN_STEPS * 8, /* of a lane, in a step's 16 rows */
};

typedef PUMICE_IN_SHARED char *shared;

PUMICE_INLINE int warp_lane(void)
{
    return pumice_thread() & 31;
}

/* A fragment of halves in a stage. B's middle words are loaded the other way round, which leaves
 * them in the registers that the product wants them in. */
struct halves {
    shared corner;
    int pitch;
    bool k_contiguous, of_b;
};

/* Where `lane` points ldmatrix. */
PUMICE_INLINE shared row_for(struct halves from, int lane)
{
    int low = lane / 8 % 2 * 8, high = lane / 16 * 8;
    int line = from.of_b ? high : low, k = from.of_b ? low : high;
    return from.corner + (((from.k_contiguous ? line : k) + lane % 8) * from.pitch +
                          (from.k_contiguous ? k : line) * 2);
}

#if defined(__NVPTX__)

enum { TURING = PUMICE_TARGET_SM < 80 };

PUMICE_INLINE uint32_t address_of(shared pointer)
{
    return (uint32_t)(uintptr_t)pointer;
}

/* Starts to copy `size` bytes, of which those past `present` are zeros and are not read. */
PUMICE_INLINE void copy_start(shared to, const void *from, int size, int present)
{
    if (size == 16)
        __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address_of(to)),
                         "l"(from), "r"(present));
    else
        __asm__ volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(address_of(to)),
                         "l"(from), "r"(present), "n"(ELEMENT_BYTES));
}

PUMICE_INLINE void copy_start_if(bool wanted, shared to, const void *from)
{
    __asm__ volatile("{ .reg .pred go; setp.ne.b32 go, %2, 0;"
                     "@go cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(address_of(to)),
                     "l"(from), "r"((int)wanted));
}

#define COPIES_COMMIT() __asm__ volatile("cp.async.commit_group;" ::: "memory")
#define COPIES_WAIT(pending) __asm__ volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

#define LOAD_MATRICES(manner)                                                                     \
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4" manner ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w)                                         \
                     : "r"(row)                                                                   \
                     : "memory")

PUMICE_INLINE pumice_u32x4 load_halves(struct halves from)
{
    uint32_t x, y, z, w, row = address_of(row_for(from, warp_lane()));
    if (from.k_contiguous)
        LOAD_MATRICES("");
    else
        LOAD_MATRICES(".trans");
    return (pumice_u32x4){x, y, z, w};
}

PUMICE_INLINE uint32_t round_to_tf32(float value)
{
    uint32_t bits;
    __asm__("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return bits;
}

#define MMA(shape, types, sums, words)                                                \
    __asm__ volatile("mma.sync.aligned." shape ".row.col." types " {%0, %1, %2, %3}," \
                     " {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
                     : "+" sums(d[0]), "+" sums(d[1]), "+" sums(d[2]), "+" sums(d[3]) \
                     : words(a.x), words(a.y), words(a.z), words(a.w), words(b_low),  \
                       words(b_high))

/* Adds to a patch the product of a fragment of A and eight lines of B. Older chips take it in
 * smaller pieces. */
PUMICE_INLINE void multiply_patch(sum d[4], fragment a, word b_low, word b_high)
{
#if IN_F64 && PUMICE_TARGET_SM >= 90
    MMA("m16n8k8", "f64.f64.f64.f64", "d", "d");
#elif IN_F64
    PUMICE_UNROLL
    for (int i = 0; i < 4; i++)
        __asm__ volatile(
            "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(d[i % 2 * 2]), "+d"(d[i % 2 * 2 + 1])
            : "d"(a[i]), "d"(i < 2 ? b_low : b_high));
#elif PUMICE_TARGET_SM < 80
    PUMICE_UNROLL
    for (int i = 0; i < 2; i++)
        __asm__ volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
                         " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                         : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                         : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(i ? b_high : b_low));
#else
    if (TYPE == PUMICE_F16)
        MMA("m16n8k16", "f32.f16.f16.f32", "f", "r");
    else if (TYPE == PUMICE_BF16)
        MMA("m16n8k16", "f32.bf16.bf16.f32", "f", "r");
    else
        MMA("m16n8k8", "f32.tf32.tf32.f32", "f", "r");
#endif
}

PUMICE_INLINE void multiply_fragments(sum *sums, const fragment *a, const fragment *b)
{
    PUMICE_UNROLL
    for (int i = 0; i < ROW_STEPS * 2 * COLUMN_STEPS; i++) {
        int down = i / (2 * COLUMN_STEPS), across = i % (2 * COLUMN_STEPS);
        multiply_patch(&sums[4 * i], a[down], b[across / 2][across % 2],
                       b[across / 2][across % 2 + 2]);
    }
}

#else

enum { TURING = false };

PUMICE_INLINE void copy_start(shared to, const void *from, int size, int present)
{
    for (int i = 0; i < size; i++)
        to[i] = i < present ? ((const volatile char *)from)[i] : 0;
}

PUMICE_INLINE void copy_start_if(bool wanted, shared to, const void *from)
{
    if (wanted)
        __builtin_memcpy(to, from, 16);
}

#define COPIES_COMMIT() (void)0
#define COPIES_WAIT(pending) (void)0

/* Lanes 8 i to 8 i + 7 give the rows of the ith matrix of 8 x 8. */
PUMICE_INLINE pumice_u32x4 load_halves(struct halves from)
{
    pumice_u32x4 words = 0;
    for (int i = 0; i < 8; i++) {
        int line = warp_lane() / 4, k = warp_lane() % 4 * 2 + i % 2;
        shared row = row_for(from, i / 2 * 8 + (from.k_contiguous ? line : k));
        words[i / 2] |= (uint32_t)((uint16_t *)row)[from.k_contiguous ? k : line] << i % 2 * 16;
    }
    return words;
}

PUMICE_INLINE uint32_t round_to_tf32(float value)
{
    return (pumice_float_bits(value) + 0x1000) & ~0x1fffU;
}

PUMICE_INLINE void spread(sum (*lines)[16], fragment words)
{
    for (int i = 0; i < 4; i++) {
        sum *to = &lines[warp_lane() / 4 + i % 2 * 8][(warp_lane() % 4 + i / 2 * 4) * 2];
        if (ELEMENT_BYTES == 2) {
            pumice_f32x2 pair = pumice_unpack_pair(TYPE, (uint32_t)words[i]);
            to[0] = pair.x, to[1] = pair.y;
        } else {
            to[0] = IN_F64 ? (sum)words[i] : pumice_float_from_bits((uint32_t)words[i]), to[1] = 0;
        }
    }
}

/* The warp lays its fragments out as lines of values, from which each lane takes its sums. */
static void multiply_fragments(sum *sums, const fragment *a, const fragment *b)
{
    PUMICE_SHARED sum warps[PUMICE_BLOCK_THREADS / 32][ROW_STEPS + COLUMN_STEPS][16][16];
    sum(*lines)[16][16] = warps[pumice_thread() / 32];
    for (int i = 0; i < ROW_STEPS + COLUMN_STEPS; i++)
        spread(lines[i], i < ROW_STEPS ? a[i] : b[i - ROW_STEPS]);
    warp_barrier();
    for (int i = 0; i < ROW_STEPS * ROW_SUMS; i++) {
        int column = i % ROW_SUMS / 4 * 8 + warp_lane() % 4 * 2 + i % 2;
        const sum *of_a = lines[i / ROW_SUMS][warp_lane() / 4 + i % 4 / 2 * 8];
        const sum *of_b = lines[ROW_STEPS + column / 16][column % 16];
        for (int k = 0; k < 16; k++)
            sums[i] += of_a[k] * of_b[k];
    }
    warp_barrier();
}

#endif
