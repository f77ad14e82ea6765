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
