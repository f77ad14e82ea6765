/* A call as every GEMM kernel sees it. C is row-major: a column-major call has been turned into its
 * transpose, B'A'. */
#pragma once

#include <stdbool.h>

#include "pumice/types.h"

#define GEMM_INLINE static inline __attribute__((always_inline, unused))

/* A has m lines and B has n, each of k values. */
struct gemm_operand {
    const void *data;
    int64_t stride;
    int64_t k_contiguous; /* stored line by line; otherwise k by k */
};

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
    pumice_type type, c_type;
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
    const void *device_alpha, *device_beta;
    pumice_type scalar_type;
    bool indirect;

    /* The rest is for GPUs. Each tile is done `splits` times, for `split_depth` k each. Those sums
     * go to `partials`, as [item][split][m][partial_stride], for kernels/gemm/sum.c to add up. */
    uint32_t tile_rows, tile_columns; /* of `first` */
    uint32_t tiles, splits;           /* of all items */
    int64_t split_depth;
    void *partials;
    int64_t partial_stride;
} gemm_work;

GEMM_INLINE double gemm_scalar(const void *scalar, pumice_type type)
{
    if (type == PUMICE_F64)
        return *(const double *)scalar;
    if (type == PUMICE_F32)
        return *(const float *)scalar;
    uint16_t bits = *(const uint16_t *)scalar;
    return type == PUMICE_F16 ? pumice_f16_to_float(bits) : pumice_bf16_to_float(bits);
}

/* The array `at` elements on, or the one that an indirect batch lists. */
GEMM_INLINE void *gemm_array(const void *first, pumice_type type, int64_t at, bool indirect,
                             int64_t item)
{
    if (!first)
        return NULL;
    if (indirect)
        return ((void *const *)first)[item];
    return (char *)first + at * (type == PUMICE_F64 ? 8 : type == PUMICE_F32 ? 4 : 2);
}

/* One of the products. This reads the device's memory. */
GEMM_INLINE gemm_args gemm_item(const gemm_work *work, int64_t item)
{
    gemm_args args = work->first;
    int64_t a_at = item * work->a_step, b_at = item * work->b_step, c_at = item * work->c_step;
    int64_t bias_at = item * work->bias_step;
    if (work->groups) {
        const struct gemm_group *group = &work->groups[item];
        args.m = group->m, args.n = group->n, args.k = group->k;
        args.a.stride = group->lda, args.b.stride = group->ldb, args.ldc = group->ldc;
        a_at = group->a_at, b_at = group->b_at, c_at = group->c_at, bias_at = group->bias_at;
    }
    args.a.data = gemm_array(args.a.data, args.type, a_at, work->indirect, item);
    args.b.data = gemm_array(args.b.data, args.type, b_at, work->indirect, item);
    args.c = gemm_array(args.c, args.c_type, c_at, work->indirect, item);
    args.bias = gemm_array(args.bias, args.c_type, bias_at, false, item);
    if (work->device_alpha)
        args.alpha = gemm_scalar(work->device_alpha, work->scalar_type);
    if (work->device_beta)
        args.beta = gemm_scalar(work->device_beta, work->scalar_type);
    if (!args.k || args.alpha == 0)
        args.k = 0, args.alpha = 0;
    return args;
}

/* The threads of kernels/gemm/sum.c that share a quad of C. */
GEMM_INLINE uint32_t sum_ways(uint32_t splits)
{
    return splits > 16 ? 8 : splits > 4 ? 4 : 1;
}

/* ---- kernels/gemm/arrange.c ---- */

enum { GROUPS_PER_LAUNCH = 72 };

typedef struct {
    struct gemm_group *to;
    int64_t count;
    struct gemm_group groups[GROUPS_PER_LAUNCH];
} groups_args;

/* ---- Hopper ---- */

enum {
    HOPPER_TILE_M = 128,
    HOPPER_BOX = 64,        /* a tensor copy loads this many lines by this many k */
    HOPPER_STORE_ROWS = 16, /* and stores this many rows by HOPPER_BOX columns */
    HOPPER_STAGE_ROOM = 192 * 1024,
    HOPPER_PATCH_BYTES = 4096, /* each of 8 warps' room for its output */
    HOPPER_SHARED_BYTES = HOPPER_STAGE_ROOM + 8 * HOPPER_PATCH_BYTES + 2048,
};

struct tensor_map {
    _Alignas(64) uint64_t words[16];
};

typedef struct {
    struct tensor_map a_map, b_map, c_map;
    gemm_args gemm;
    int32_t tile_rows, tile_columns; /* a tile row is as high as a cluster's tiles together */
    bool plain_store;                /* C = alpha A B in 16 bits, and c_map describes it */
} hopper_args;
