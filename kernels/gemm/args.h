/* A call as every GEMM kernel sees it. C is row-major: a column-major call has been turned into its
 * transpose, B'A'. */
#pragma once

#include "pumice/detail/type_table.h"

#define GEMM_INLINE static inline __attribute__((always_inline, unused))

/* How an operand is stored. A has m lines and B has n, each of k values. A K-major operand lies
 * line by line, so that k is contiguous; an MN-major one lies k by k. */
enum gemm_op { OP_MN_MAJOR, OP_K_MAJOR };

struct gemm_operand {
    const void *data;
    pumice_type type;
    enum gemm_op op;
    int64_t stride;    /* in elements */
    const void *scale; /* NULL, or a factor in the device's memory, of the call's `scalar_type` */
};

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

struct gemm_group {
    int32_t m, n, k, lda, ldb, ldc;
    uint32_t first_tile; /* the tiles of the groups before it */
    int32_t bias_at;
    int64_t a_at, b_at, c_at;
};

/* All the products of a call, its items. */
typedef struct {
    gemm_args first; /* with groups, m, n and k are the largest of any */
    int64_t count;
    int64_t a_step, b_step, c_step, bias_step;
    const struct gemm_group *groups; /* or NULL */
    const void *device_beta;         /* NULL, or what replaces beta */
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
    case PUMICE_F64:     return *(const double *)scalar;
    case PUMICE_F32:     return *(const float *)scalar;
    case PUMICE_F16:     return pumice_f16_to_float(*(const uint16_t *)scalar);
    case PUMICE_BF16:    return pumice_bf16_to_float(*(const uint16_t *)scalar);
    case NOT_GEMM_TYPES: break;
    }
    return 0;
}

/* The array `at` elements on, or the one that an indirect batch lists. */
GEMM_INLINE void *gemm_array(const void *first, pumice_type type, int64_t at, bool indirect,
                             int64_t item)
{
    if (indirect)
        return ((void *const *)first)[item];
    return (char *)first + at * pumice_type_bytes(type);
}

/* Whether alpha or beta is known only on the device. */
GEMM_INLINE bool has_device_scalars(const gemm_work *work)
{
    return work->first.a.scale || work->first.b.scale || work->device_beta;
}

/* One of the products. This reads the device's memory. */
GEMM_INLINE gemm_args gemm_item(const gemm_work *work, int64_t item)
{
    gemm_args args = work->first;
#ifdef TYPE /* a GPU's kernel knows these, and so looks up no sizes in memory before it can start \
             */
    args.a.type = args.b.type = TYPE;
    args.c_type = args.c_type == TYPE ? TYPE : TYPE_ACCUMULATOR(TYPE);
#endif
    int64_t a_at = item * work->a_step, b_at = item * work->b_step, c_at = item * work->c_step;
    int64_t bias_at = item * work->bias_step;
    if (work->groups) {
        const struct gemm_group *group = &work->groups[item];
        args.m = group->m, args.n = group->n, args.k = group->k;
        args.a.stride = group->lda, args.b.stride = group->ldb, args.ldc = group->ldc;
        a_at = group->a_at, b_at = group->b_at, c_at = group->c_at, bias_at = group->bias_at;
    }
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
        if (args.a.scale)
            args.alpha *= gemm_scalar(args.a.scale, args.scalar_type);
        if (args.b.scale)
            args.alpha *= gemm_scalar(args.b.scale, args.scalar_type);
        if (work->device_beta)
            args.beta = gemm_scalar(work->device_beta, args.scalar_type);
    }
    if (!args.k || args.alpha == 0)
        args.k = 0, args.alpha = 0;
    return args;
}

/* The threads of kernels/gemm/sum.c that share a quad of C. */
GEMM_INLINE uint32_t sum_ways(uint32_t splits)
{
    return splits > 16 ? 8 : splits > 4 ? 4 : 1;
}
