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
    if (!work->first.k) { /* they are NULL, and kernels work out addresses that they never read */
        args.a.data = args.b.data = args.c;
    } else {
        args.a.data = gemm_array(args.a.data, args.type, a_at, work->indirect, item);
        args.b.data = gemm_array(args.b.data, args.type, b_at, work->indirect, item);
    }
    args.c = gemm_array(args.c, args.c_type, c_at, work->indirect, item);
    if (args.bias)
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

/* Halves, to be copied into rows that are `to_stride` apart, layer after layer. */
struct repacking {
    const uint16_t *from;
    uint16_t *to;
    int64_t layers, rows, columns, from_stride, from_step, to_stride;
};

typedef struct {
    struct repacking a, b;
    int64_t a_blocks;
} repack_args;

enum { MOST_AXES = 32 };

/* A copy of `count` elements between two layouts of the same axes, of which the last is the
 * fastest.
 */
typedef struct {
    const char *from;
    char *to;
    int64_t count;
    int32_t element_bytes, rank;
    struct permuted_axis {
        int64_t size, from_step, to_step; /* the steps are in bytes */
    } axes[MOST_AXES];
} permute_args;

/* ---- kernels/gemm/mma.c ---- */

/* The k in a stage, and the elements that keep a stage's rows on different banks. */
#define MMA_DEPTH(bytes) ((bytes) == 8 ? 16 : 32)
#define MMA_PAD(bytes, k_contiguous) ((bytes) == 8 || ((bytes) == 4 && (k_contiguous)) ? 4 : 8)

/* The room for one operand in a stage, whichever way it is stored. */
#define MMA_OPERAND_BYTES(bytes, lines) \
    (((lines) * MMA_DEPTH(bytes) + ((lines) < 64 ? 64 : (lines)) * MMA_PAD(bytes, true)) * (bytes))
#define MMA_STAGE_BYTES(bytes, m, n) (MMA_OPERAND_BYTES(bytes, m) + MMA_OPERAND_BYTES(bytes, n))

/* Turing has 64 KiB for a block and no copies in the background; later cards have 99 at least. */
#define MMA_STAGES(bytes, stage_bytes, turing) \
    ((turing) ? 2 : (bytes) > 2 && (stage_bytes) > 16 * 1024 ? 3 : 4)

/* ---- kernels/gemm/hopper.c ---- */

enum {
    HOPPER_BOX = 64,           /* a tensor copy loads this many lines by this many k */
    HOPPER_WARP_ROWS = 16,     /* and stores a warp's rows by HOPPER_BOX columns */
    HOPPER_PATCH_BYTES = 4096, /* each warp's room for its output */
    HOPPER_LARGEST_CLUSTER = 8,
};

#define HOPPER_STAGE_BYTES(m, n) (((m) + ((n) + 63) / HOPPER_BOX * HOPPER_BOX) * HOPPER_BOX * 2)
#define HOPPER_STAGES(m, n) (192 * 1024 / HOPPER_STAGE_BYTES(m, n))

/* The stages, the patches, and room for the barriers and for alignment. */
enum { HOPPER_SHARED_BYTES = 192 * 1024 + 8 * HOPPER_PATCH_BYTES + 2048 };

struct tensor_map {
    _Alignas(64) uint64_t words[16];
};

typedef struct {
    struct tensor_map a_map, b_map, c_map;
    gemm_work work;        /* a tile row is as high as the tiles of a stack together */
    uint32_t stack;        /* 1, or 2 blocks whose tiles lie one above the other */
    uint32_t filled_bytes; /* what the copies bring into a stage */
    bool gathers;          /* a cluster holds a tile's splits, and adds them up */
    bool simple;           /* store_simple() can finish C */
    bool c_mapped;         /* and by tensor copies, with c_map */
} hopper_args;
