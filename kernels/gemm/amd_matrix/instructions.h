/* AMD's matrix instructions, as one operation: a block of 16 x 16 sums gains the product of a
 * fragment of A and a fragment of B.
 *
 * Lane l holds FRAGMENT_CHUNKS chunks of 16 bytes, from line l % 16 of each operand. Its group,
 * l / 16, decides which chunks of the line those are, and which columns of row l % 16 it gets. An
 * instruction that takes less than a fragment is issued for each part of it. The instructions give
 * a lane part of a column, so B goes in as their first operand, which transposes the result. */
#pragma once

#include "kernels/amd/wave.h"
#include "kernels/gemm/widen.h"

#define VECTOR(type, count) type __attribute__((ext_vector_type(count)))

/* The ways to call an instruction's builtin. MFMA has three more operands, for broadcasts. gfx950
 * has one instruction for both fp8 formats, which scales nothing if its scales are 0. */
#define MFMA(name, ...) __builtin_amdgcn_##name(__VA_ARGS__, 0, 0, 0)
#define F8F6F4(x_is_e5m2, y_is_e5m2, ...) \
    __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(__VA_ARGS__, x_is_e5m2, y_is_e5m2, 0, 0, 0, 0)
#define E4M3_BY(y_is_e5m2, ...) F8F6F4(0, y_is_e5m2, __VA_ARGS__)
#define E5M2_BY(y_is_e5m2, ...) F8F6F4(1, y_is_e5m2, __VA_ARGS__)
#define WMMA(name, ...) __builtin_amdgcn_##name(__VA_ARGS__)
#define SIGNED_WMMA(name, x, y, sums) __builtin_amdgcn_##name(true, x, true, y, sums, false)

/* A row has the types of an instruction's first and second operands, how to call it, and what a
 * lane gives it of each operand. src/ops/gemm/amd_cost.c has a rate for each type that is here. */
/* clang-format off */
#if defined(__gfx908__)
#define INSTRUCTIONS(ROW)                                    \
    ROW(I8,   I8,   MFMA, mfma_i32_16x16x16i8,  int,      1) \
    ROW(F16,  F16,  MFMA, mfma_f32_16x16x16f16, _Float16, 4) \
    ROW(BF16, BF16, MFMA, mfma_f32_16x16x8bf16, short,    2) \
    ROW(F32,  F32,  MFMA, mfma_f32_16x16x4f32,  float,    1)
#elif defined(__gfx90a__)
#define INSTRUCTIONS(ROW)                                        \
    ROW(I8,   I8,   MFMA, mfma_i32_16x16x16i8,      int,      1) \
    ROW(F16,  F16,  MFMA, mfma_f32_16x16x16f16,     _Float16, 4) \
    ROW(BF16, BF16, MFMA, mfma_f32_16x16x16bf16_1k, short,    4) \
    ROW(F32,  F32,  MFMA, mfma_f32_16x16x4f32,      float,    1) \
    ROW(F64,  F64,  MFMA, mfma_f64_16x16x4f64,      double,   1)
#elif defined(__gfx950__)
#define INSTRUCTIONS(ROW)                                         \
    ROW(I8,   I8,   MFMA,    mfma_i32_16x16x64_i8,   int,      4) \
    ROW(E4M3, E4M3, E4M3_BY, 0,                      int,      8) \
    ROW(E4M3, E5M2, E4M3_BY, 1,                      int,      8) \
    ROW(E5M2, E4M3, E5M2_BY, 0,                      int,      8) \
    ROW(E5M2, E5M2, E5M2_BY, 1,                      int,      8) \
    ROW(F16,  F16,  MFMA,    mfma_f32_16x16x32_f16,  _Float16, 8) \
    ROW(BF16, BF16, MFMA,    mfma_f32_16x16x32_bf16, __bf16,   8) \
    ROW(F32,  F32,  MFMA,    mfma_f32_16x16x4f32,    float,    1) \
    ROW(F64,  F64,  MFMA,    mfma_f64_16x16x4f64,    double,   1)
#elif defined(__GFX9__)
#define INSTRUCTIONS(ROW)                                                   \
    ROW(I8,        I8,        MFMA, mfma_i32_16x16x32_i8,      long,     1) \
    ROW(E4M3_FNUZ, E4M3_FNUZ, MFMA, mfma_f32_16x16x32_fp8_fp8, long,     1) \
    ROW(E4M3_FNUZ, E5M2_FNUZ, MFMA, mfma_f32_16x16x32_fp8_bf8, long,     1) \
    ROW(E5M2_FNUZ, E4M3_FNUZ, MFMA, mfma_f32_16x16x32_bf8_fp8, long,     1) \
    ROW(E5M2_FNUZ, E5M2_FNUZ, MFMA, mfma_f32_16x16x32_bf8_bf8, long,     1) \
    ROW(F16,       F16,       MFMA, mfma_f32_16x16x16f16,      _Float16, 4) \
    ROW(BF16,      BF16,      MFMA, mfma_f32_16x16x16bf16_1k,  short,    4) \
    ROW(F32,       F32,       MFMA, mfma_f32_16x16x4f32,       float,    1) \
    ROW(F64,       F64,       MFMA, mfma_f64_16x16x4f64,       double,   1)
#elif defined(__GFX11__)
#define INSTRUCTIONS(ROW)                                                  \
    ROW(I8,   I8,   SIGNED_WMMA, wmma_i32_16x16x16_iu8_w32,  int,      4)  \
    ROW(F16,  F16,  WMMA,        wmma_f32_16x16x16_f16_w32,  _Float16, 16) \
    ROW(BF16, BF16, WMMA,        wmma_f32_16x16x16_bf16_w32, short,    16)
#else
#define INSTRUCTIONS(ROW)                                                          \
    ROW(I8,   I8,   SIGNED_WMMA, wmma_i32_16x16x16_iu8_w32_gfx12,     int,      2) \
    ROW(E4M3, E4M3, WMMA,        wmma_f32_16x16x16_fp8_fp8_w32_gfx12, int,      2) \
    ROW(E4M3, E5M2, WMMA,        wmma_f32_16x16x16_fp8_bf8_w32_gfx12, int,      2) \
    ROW(E5M2, E4M3, WMMA,        wmma_f32_16x16x16_bf8_fp8_w32_gfx12, int,      2) \
    ROW(E5M2, E5M2, WMMA,        wmma_f32_16x16x16_bf8_bf8_w32_gfx12, int,      2) \
    ROW(F16,  F16,  WMMA,        wmma_f32_16x16x16_f16_w32_gfx12,     _Float16, 8) \
    ROW(BF16, BF16, WMMA,        wmma_f32_16x16x16_bf16_w32_gfx12,    short,    8)
#endif
/* clang-format on */

/* An MI200 takes subnormal halves for zero. With IN_F32 they are widened, and use the f32 row. */
#ifdef IN_F32
#define FACTOR_TYPE PUMICE_F32
#else
#define FACTOR_TYPE TYPE
#endif

/* A number for a row of the table. */
#define FORM(first, second) ((int)(first) << 8 | (int)(second))

/* A module for 8-bit operands has every instruction whose factors are of its elements' size, and
 * chooses among them at run time. */
#define IS_USED(type) (EIGHT_BIT ? TYPE_BYTES(type) == ELEMENT_BYTES : (type) == FACTOR_TYPE)

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a term of an OR
#define OPERAND_BYTES(first, second, call, name, value, count) \
    | (IS_USED(PUMICE_##first) ? (count) * sizeof(value) : 0)
enum { OPERAND_SIZES = 0 INSTRUCTIONS(OPERAND_BYTES) };
_Static_assert(OPERAND_SIZES > 0, "the chip has no matrix instruction for the type");

enum {
    GROUPS = PUMICE_TARGET_WAVE / 16,
    LANE_SUMS = 16 / GROUPS,
    PART_BYTES = 1 << (31 - __builtin_clz(OPERAND_SIZES)), /* the largest of them */
    FRAGMENT_CHUNKS = PART_BYTES > 16 ? PART_BYTES / 16 : 1,
    PARTS = 16 * FRAGMENT_CHUNKS / ELEMENT_BYTES / (PART_BYTES / TYPE_BYTES(FACTOR_TYPE)),
};

/* The groups take turns at a line's chunks, except on RDNA3, where both hold all of them. */
#if defined(__GFX11__)
enum { SHARING_GROUPS = 1, GROUPS_INTERLEAVE = true };
#else
enum { SHARING_GROUPS = GROUPS, GROUPS_INTERLEAVE = TYPE == PUMICE_F64 };
#endif

enum { STEP_CHUNKS = SHARING_GROUPS * FRAGMENT_CHUNKS }; /* of each line, in a step along k */

typedef VECTOR(real, LANE_SUMS) block_sums;

struct fragment {
    pumice_u32x4 chunks[FRAGMENT_CHUNKS];
};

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

#define MULTIPLY_IF(first, second, call, name, value, count)                                \
    if (IS_USED(PUMICE_##first) && form == FORM(PUMICE_##first, PUMICE_##second)) {         \
        typedef VECTOR(value, count) values;                                                \
        typedef VECTOR(TYPE_STORAGE(TYPE_ACCUMULATOR(PUMICE_##first)), LANE_SUMS) own_sums; \
        __typeof__(__builtin_choose_expr((count) == 1, (value)0, (values){0})) of_a, of_b;  \
        enum { ISSUES = PART_BYTES / sizeof of_a };                                         \
        union {                                                                             \
            block_sums kept;                                                                \
            own_sums own;                                                                   \
        } both = {sums};                                                                    \
        FOR_EACH (i, ISSUES) {                                                              \
            take_part(&of_a, sizeof of_a, a, ISSUES * part + i);                            \
            take_part(&of_b, sizeof of_b, b, ISSUES * part + i);                            \
            both.own = call(name, of_b, of_a, both.own);                                    \
        }                                                                                   \
        return both.kept;                                                                   \
    }

/* One instruction, or two of half a part each. `form` must be a constant. */
PUMICE_INLINE block_sums multiply_part(int form, const struct fragment *a, const struct fragment *b,
                                       int part, block_sums sums)
{
    INSTRUCTIONS(MULTIPLY_IF)
    return sums;
}

/* The halves that a product's 8-bit operands are widened to. An MI200 would flush some of E5M2's
 * values as f16. */
PUMICE_INLINE pumice_type common_half(const gemm_args *args)
{
#if defined(__gfx90a__)
    return args->a.type == PUMICE_F16 || args->b.type == PUMICE_F16 ? PUMICE_F16 : PUMICE_BF16;
#else
    return args->a.type == PUMICE_BF16 || args->b.type == PUMICE_BF16 ? PUMICE_BF16 : PUMICE_F16;
#endif
}

PUMICE_INLINE int form_of(const gemm_args *args)
{
    if (!EIGHT_BIT)
        return FORM(FACTOR_TYPE, FACTOR_TYPE);
    int form =
        WIDENS ? FORM(common_half(args), common_half(args)) : FORM(args->b.type, args->a.type);
    return (int)as_scalar(pinned((uint32_t)form));
}
