/* The arguments of the kernels in arrange.c, repack.c and transpose.c. */
#pragma once

#include "kernels/gemm/args.h"

enum { GROUPS_PER_LAUNCH = 72 };

typedef struct {
    struct gemm_group *to;
    int64_t count;
    struct gemm_group groups[GROUPS_PER_LAUNCH];
} groups_args;

/* An operand, as bytes, to be copied into rows that are `to_stride` apart, layer after
 * layer. */
struct repacking {
    const char *from;
    char *to;
    int64_t layers, rows, columns, from_stride, from_step, to_stride;
    int64_t shift; /* each layer's rows are moved this many bytes further along than the last's */
};

/* The 16-byte units of a row that are written. */
GEMM_INLINE int64_t units_across(struct repacking job)
{
    return (job.columns + (job.layers - 1) * job.shift + 15) / 16;
}

typedef struct {
    struct repacking a, b;
    int64_t a_blocks;
} repack_args;

/* A block transposes a square of this side. */
#define TRANSPOSED_SIDE(bytes) ((bytes) == 1 ? 128 : 64)

typedef struct {
    const void *from;
    void *to; /* the layers follow one another */
    int64_t from_stride, from_step, to_stride;
    uint32_t rows, columns; /* of `from` */
} transpose_args;
