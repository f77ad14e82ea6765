/* The arguments of the kernels in arrange.c and repack.c. */
#pragma once

#include "kernels/gemm/args.h"

enum { GROUPS_PER_LAUNCH = 72 };

typedef struct {
    struct gemm_group *to;
    int64_t count;
    struct gemm_group groups[GROUPS_PER_LAUNCH];
} groups_args;

/* An operand, as pieces of 16 bits, to be copied into rows that are `to_stride` apart, layer after
 * layer. */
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
