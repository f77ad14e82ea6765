/* A call as every GEMM kernel sees it. C is row-major: a column-major call has been turned into its
 * transpose, B'A'. */
#pragma once

#include "pumice/detail/type_table.h"

#define GEMM_INLINE static inline __attribute__((always_inline, unused))

/* How an operand is stored. A has m lines and B has n, each of k values. A K-major operand lies
 * line by line, so that k is contiguous; an MN-major one lies k by k. */
enum gemm_op { OP_MN_MAJOR, OP_K_MAJOR };

/* A GPU's kernel is compiled for A's TYPE, and for B's if that differs. Where neither has 8 bits it
 * has no code for scales or for integers. */
#ifdef TYPE
#ifndef B_TYPE
#define B_TYPE TYPE
#endif
enum { EIGHT_BIT = TYPE_BYTES(TYPE) == 1 || TYPE_BYTES(B_TYPE) == 1 };
#else
enum { EIGHT_BIT = true };
#endif

/* The factors of an 8-bit operand. Those that vary along k, and so have a `k_stride`, are applied
 * by the main loop, and the others by the epilogue. With none, every member is 0. */
struct gemm_scale {
    const float *data;
    int32_t line_stride, k_stride, step;
    int32_t line_bits; /* 2 to this many lines share a factor */
};

struct gemm_operand {
    const void *data;
    pumice_type type;
    enum gemm_op op;
    int64_t stride; /* in elements */
    struct gemm_scale scale;
};

/* The factor for the `k`th value of a line, which must exist. */
GEMM_INLINE float scale_at(struct gemm_scale scale, int64_t line, int64_t k)
{
    int64_t at =
        (line >> scale.line_bits) * scale.line_stride + (k >> SCALE_BLOCK_BITS) * scale.k_stride;
    return scale.data ? scale.data[at] : 1;
}

/* The same for the main loop, and for the epilogue. Each is 1 if the scale is the other's. */
GEMM_INLINE float block_factor(struct gemm_scale scale, int64_t line, int64_t k)
{
    return scale.k_stride ? scale_at(scale, line, k) : 1;
}

GEMM_INLINE float line_factor(struct gemm_scale scale, int64_t line)
{
    return scale.k_stride ? 1 : scale_at(scale, line, 0);
}

GEMM_INLINE bool is_k_major(struct gemm_operand operand)
{
    return operand.op == OP_K_MAJOR;
}

/* The elements from the operand's first to the `k`th of a line. */
GEMM_INLINE int64_t operand_offset(struct gemm_operand operand, int64_t line, int64_t k)
{
    return is_k_major(operand) ? line * operand.stride + k : k * operand.stride + line;
}

enum activation { IDENTITY, RELU, GELU }; /* numbered as pumice_activation */

/* One product. Its flags are as wide as leaves no padding, which a kernel would copy through
 * memory. */
typedef struct {
    int64_t m, n, k; /* k is 0 if alpha is, and alpha if k is */
    struct gemm_operand a, b;
    void *c;
    int64_t ldc;
    const void *bias;
    double alpha, beta;
    pumice_type c_type, scalar_type;
    enum activation activation;
    int32_t bias_by_row;
} gemm_args;

GEMM_INLINE bool has_block_scales(const gemm_args *args)
{
    return EIGHT_BIT && (args->a.scale.k_stride || args->b.scale.k_stride);
}

GEMM_INLINE bool has_line_scales(const gemm_args *args)
{
    return EIGHT_BIT && ((args->a.scale.data && !args->a.scale.k_stride) ||
                         (args->b.scale.data && !args->b.scale.k_stride));
}

/* Whether the sums are int32. Kernels keep them as the bits of floats until the epilogue. */
GEMM_INLINE bool sums_are_integers(const gemm_args *args)
{
    return EIGHT_BIT && args->a.type == PUMICE_I8 && args->b.type == PUMICE_I8 &&
           !has_block_scales(args);
}

/* With ends, only the sizes, `first_tile` and `start` are set. */
struct gemm_group {
    int32_t m, n, k, lda, ldb, ldc;
    uint32_t first_tile; /* the tiles of the groups before it */
    union {
        int32_t bias_at;
        int32_t start; /* along the divided size */
    };
    int64_t a_at, b_at, c_at;
};

enum ragged { NOT_RAGGED, RAGGED_M, RAGGED_N, RAGGED_K };

/* Ends on the device, which divide one of a call's sizes. Unless that is k, the call has an item
 * more than it has ends, for what lies past the last. */
struct gemm_ends {
    const int32_t *data;
    int32_t count;
    enum ragged axis;
};

/* All the products of a call, its items. */
typedef struct {
    gemm_args first; /* with groups, m, n and k are the largest of any; with ends, the whole */
    int64_t count;
    int64_t a_step, b_step, c_step, bias_step;
    const struct gemm_group *groups; /* or NULL. Ends are turned into such a table */
    struct gemm_ends ends;
    const void *device_alpha, *device_beta; /* NULL, or what replaces each */
    bool indirect;
    bool a_repacked, b_repacked; /* so that every row is padded to 16 bytes, the last too */

    /* The rest is for GPUs. With split-K each tile is done `splits` times, for `split_depth` k
     * each. Those sums go to `partials`, as [item][split][m][partial_stride], for sum.c to add up.
     */
    uint32_t tile_rows, tile_columns; /* of `first` */
    uint32_t tiles, splits;           /* of all items */
    int64_t split_depth;
    void *partials;
    int64_t partial_stride;
} gemm_work;

GEMM_INLINE double gemm_scalar(const void *scalar, pumice_type type)
{
    switch (type) {
    case PUMICE_F64:       return *(const double *)scalar;
    case PUMICE_F32:       return *(const float *)scalar;
    case PUMICE_F16:       return pumice_f16_to_float(*(const uint16_t *)scalar);
    case PUMICE_BF16:      return pumice_bf16_to_float(*(const uint16_t *)scalar);
    case NOT_PLAIN_FLOATS: break;
    }
    return EIGHT_BIT && type == PUMICE_I32 ? *(const int32_t *)scalar : 0;
}

#define TYPE_SHIFT_PIECE(x, id, name, bits, ...) | (uint64_t)__builtin_ctz((bits) / 8) << 4 * (id)

/* pumice_type_bytes, from a constant with four bits for each type, and not from a table in memory.
 */
GEMM_INLINE int element_bytes(pumice_type type)
{
    return 1 << ((0 TYPE_TABLE(TYPE_SHIFT_PIECE, )) >> 4 * type & 15);
}

/* The array `at` elements on, or the one that an indirect batch lists. */
GEMM_INLINE void *gemm_array(const void *first, pumice_type type, int64_t at, bool indirect,
                             int64_t item)
{
    if (indirect)
        return ((void *const *)first)[item];
    return (char *)first + at * element_bytes(type);
}

/* Whether alpha or beta is known only on the device. */
GEMM_INLINE bool has_device_scalars(const gemm_work *work)
{
    return work->device_alpha || work->device_beta;
}

/* The items that have arrays of their own. */
GEMM_INLINE int64_t stored_items(const gemm_work *work)
{
    return work->ends.axis ? work->ends.count : work->count;
}

/* One of the products. This reads the device's memory. */
GEMM_INLINE gemm_args gemm_item(const gemm_work *work, int64_t item)
{
    gemm_args args = work->first;
#ifdef TYPE
    if (!EIGHT_BIT) { /* what the kernel knows needs no arithmetic */
        args.a.type = args.b.type = TYPE;
        args.c_type = args.c_type == TYPE ? TYPE : TYPE_ACCUMULATOR(TYPE);
        args.a.scale = args.b.scale = (struct gemm_scale){0};
    }
#endif
    int64_t a_at = item * work->a_step, b_at = item * work->b_step, c_at = item * work->c_step;
    int64_t bias_at = item * work->bias_step;
    int64_t a_scale_at = item * args.a.scale.step, b_scale_at = item * args.b.scale.step;
    if (work->groups) {
        const struct gemm_group *group = &work->groups[item];
        args.m = group->m, args.n = group->n, args.k = group->k;
        if (!work->ends.axis) {
            args.a.stride = group->lda, args.b.stride = group->ldb, args.ldc = group->ldc;
            a_at = group->a_at, b_at = group->b_at, c_at = group->c_at, bias_at = group->bias_at;
        } else {
            int64_t row = work->ends.axis == RAGGED_M ? group->start : 0;
            int64_t column = work->ends.axis == RAGGED_N ? group->start : 0;
            int64_t k = group->start - row - column;
            a_at += operand_offset(args.a, row, k), b_at += operand_offset(args.b, column, k);
            c_at += row * args.ldc + column;
            bias_at +=
                (args.bias_by_row ? row : column) - (item < work->ends.count ? 0 : work->bias_step);
            a_scale_at += row * args.a.scale.line_stride;
            b_scale_at += column * args.b.scale.line_stride;
            if (!args.k) /* it has no operands, and their addresses must stay inside the arrays */
                a_at = b_at = a_scale_at = b_scale_at = 0;
        }
    }
    if (args.a.scale.data)
        args.a.scale.data += a_scale_at;
    if (args.b.scale.data)
        args.b.scale.data += b_scale_at;
    if (!work->first.k) { /* they are NULL, and kernels work out addresses that they never read */
        args.a.data = args.b.data = args.c;
    } else {
        args.a.data = gemm_array(args.a.data, args.a.type, a_at, work->indirect, item);
        args.b.data = gemm_array(args.b.data, args.b.type, b_at, work->indirect, item);
    }
    args.c = gemm_array(args.c, args.c_type, c_at, work->indirect, item);
    if (args.bias)
        args.bias = gemm_array(args.bias, args.c_type, bias_at, false, item);
    if (__builtin_expect(has_device_scalars(work), false)) {
        if (work->device_alpha)
            args.alpha *= gemm_scalar(work->device_alpha, args.scalar_type);
        if (work->device_beta)
            args.beta = gemm_scalar(work->device_beta, args.scalar_type);
    }
    if (!args.k || args.alpha == 0) {
        args.k = 0, args.alpha = 0;
        args.a.scale = args.b.scale = (struct gemm_scale){0};
    }
    return args;
}

/* The threads of kernels/gemm/sum.c that share a quad of C. */
GEMM_INLINE uint32_t sum_ways(uint32_t splits)
{
    return splits > 16 ? 8 : splits > 4 ? 4 : 1;
}
