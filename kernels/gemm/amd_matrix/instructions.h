/* AMD's matrix instructions, as one operation: a block of 16 x 16 sums gains the product of a
 * fragment of A and a fragment of B.
 *
 * Lane l holds FRAGMENT_CHUNKS chunks of 16 bytes, from line l % 16 of each operand. Its group,
 * l / 16, decides which chunks of the line those are, and which columns of row l % 16 it gets. An
 * instruction that takes less than a fragment is issued for each part of it. The instructions give
 * a lane part of a column, so B goes in as their first operand, which transposes the result. */
#pragma once

#include "kernels/gemm/store.h"

#define VECTOR(type, count) type __attribute__((ext_vector_type(count)))

/* A row has the operands' type, the instruction, and what a lane gives it of each operand. */
/* clang-format off */
#if defined(__gfx908__)
#define INSTRUCTIONS(ROW)                                          \
    ROW(PUMICE_F16,  mfma_f32_16x16x16f16,             _Float16, 4) \
    ROW(PUMICE_BF16, mfma_f32_16x16x8bf16,             short,    2) \
    ROW(PUMICE_F32,  mfma_f32_16x16x4f32,              float,    1)
#elif defined(__gfx950__)
#define INSTRUCTIONS(ROW)                                          \
    ROW(PUMICE_F16,  mfma_f32_16x16x32_f16,            _Float16, 8) \
    ROW(PUMICE_BF16, mfma_f32_16x16x32_bf16,           __bf16,   8) \
    ROW(PUMICE_F32,  mfma_f32_16x16x4f32,              float,    1) \
    ROW(PUMICE_F64,  mfma_f64_16x16x4f64,              double,   1)
#elif defined(__GFX9__)
#define INSTRUCTIONS(ROW)                                          \
    ROW(PUMICE_F16,  mfma_f32_16x16x16f16,             _Float16, 4) \
    ROW(PUMICE_BF16, mfma_f32_16x16x16bf16_1k,         short,    4) \
    ROW(PUMICE_F32,  mfma_f32_16x16x4f32,              float,    1) \
    ROW(PUMICE_F64,  mfma_f64_16x16x4f64,              double,   1)
#elif defined(__GFX11__)
#define INSTRUCTIONS(ROW)                                           \
    ROW(PUMICE_F16,  wmma_f32_16x16x16_f16_w32,        _Float16, 16) \
    ROW(PUMICE_BF16, wmma_f32_16x16x16_bf16_w32,       short,    16)
#else
#define INSTRUCTIONS(ROW)                                          \
    ROW(PUMICE_F16,  wmma_f32_16x16x16_f16_w32_gfx12,  _Float16, 8) \
    ROW(PUMICE_BF16, wmma_f32_16x16x16_bf16_w32_gfx12, short,    8)
#endif
/* clang-format on */

/* An MI200 takes subnormal halves for zero. With IN_F32 they are widened, and use the f32 row. */
#ifdef IN_F32
#define FACTOR_TYPE PUMICE_F32
#else
#define FACTOR_TYPE TYPE
#endif

enum { GROUPS = PUMICE_TARGET_WAVE / 16, LANE_SUMS = 16 / GROUPS };

/* A step along k takes STEP_CHUNKS chunks of each line. On RDNA3 both groups hold all of those. */
#if defined(__GFX11__)
enum { STEP_CHUNKS = 2, FRAGMENT_CHUNKS = 2, GROUPS_INTERLEAVE = true };
#else
enum { STEP_CHUNKS = GROUPS, FRAGMENT_CHUNKS = 1, GROUPS_INTERLEAVE = TYPE == PUMICE_F64 };
#endif

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a term of a sum
#define VALUES_IN(type, name, value, count) +(FACTOR_TYPE == (type) ? (count) : 0)
enum { PART_VALUES = 0 INSTRUCTIONS(VALUES_IN) };
_Static_assert(PART_VALUES > 0, "the chip has no matrix instruction for the type");
enum { PARTS = 16 * FRAGMENT_CHUNKS / ELEMENT_BYTES / PART_VALUES };

typedef VECTOR(real, LANE_SUMS) block_sums;

struct fragment {
    pumice_u32x4 chunks[FRAGMENT_CHUNKS];
};

/* The first of a step's chunks that the group holds. */
PUMICE_INLINE uint32_t first_chunk(uint32_t group)
{
    return group * FRAGMENT_CHUNKS % STEP_CHUNKS;
}

/* The column of a block that the group's `index`th sum belongs to. */
PUMICE_INLINE uint32_t sum_column(uint32_t group, uint32_t index)
{
    return GROUPS_INTERLEAVE ? index * GROUPS + group : group * LANE_SUMS + index;
}

PUMICE_INLINE void take_part(void *to, size_t bytes, const struct fragment *fragment, int part)
{
    if (FACTOR_TYPE == TYPE) {
        __builtin_memcpy(to, (const char *)fragment + part * bytes, bytes);
    } else {
        float value = pumice_unpack_pair(TYPE, fragment->chunks[0][part / 2])[part % 2];
        __builtin_memcpy(to, &value, sizeof value);
    }
}

#define OPERAND(value, count) \
    __typeof__(__builtin_choose_expr((count) == 1, (value)0, (VECTOR(value, count)){0}))

/* MFMA has three more operands, for broadcasts. */
#if defined(__GFX9__)
#define ISSUE(name, ...) __builtin_amdgcn_##name(__VA_ARGS__, 0, 0, 0)
#else
#define ISSUE(name, ...) __builtin_amdgcn_##name(__VA_ARGS__)
#endif

#define MULTIPLY_IF(type, name, value, count)                                     \
    if (FACTOR_TYPE == (type)) {                                                  \
        typedef VECTOR(TYPE_STORAGE(TYPE_ACCUMULATOR(type)), LANE_SUMS) own_sums; \
        OPERAND(value, count) of_a, of_b;                                         \
        take_part(&of_a, sizeof of_a, a, part);                                   \
        take_part(&of_b, sizeof of_b, b, part);                                   \
        own_sums own = __builtin_convertvector(sums, own_sums);                   \
        sums = __builtin_convertvector(ISSUE(name, of_b, of_a, own), block_sums); \
    }

/* One instruction. */
PUMICE_INLINE block_sums multiply_part(const struct fragment *a, const struct fragment *b, int part,
                                       block_sums sums)
{
    INSTRUCTIONS(MULTIPLY_IF)
    return sums;
}
