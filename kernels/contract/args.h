/* C = alpha (the sum of A B over some axes) + beta C, on tensors with any strides, element by
 * element. Without B that is a sum of A, and without summed axes an elementwise product or a copy.
 */
#pragma once

#include "pumice/detail/type_table.h"

enum tensor { OF_A, OF_B, OF_C, TENSORS };

enum { SWEPT_AXES = 32, SWEEP_THREADS = 256 };

enum {
    RESULT_STRIP = 8,  /* the results that a GPU's thread takes at a time, if they have one term */
    REDUCE_STRIP = 16, /* or else the terms */
    PACKED_HALVES = 8, /* in the widest access */
    TILE_WIDTH = 64,   /* of a transposition, along C's rows */
    TILE_HEIGHT = 32,
};

/* The size is a wide_divisor (kernels/divisor.h), whose reciprocal is kept doubled, less 2^32. */
struct swept_axis {
    uint32_t size, multiplier, shift;
    int64_t steps[TENSORS]; /* in elements */
};

/* A run of axes, the fastest first, whose places are numbered from 0 to `count`, below 2^31. */
struct axis_range {
    int32_t first, end;
    uint32_t count;
};

/* On a GPU, one axis is cut into strips. Its entry in `axes` has their number for its size, so its
 * range counts strips. A strip's places are 2^gap_bits apart, and so many strips interleave. */
struct strips {
    int32_t axis;
    uint32_t size, gap_bits;
    int64_t steps[TENSORS]; /* from one of a strip's places to the next */
};

/* In a transposition the first two axes count tiles, and strips run along the second. */
struct tiles {
    uint32_t width;    /* the first axis's true size, or 0 if this is no transposition */
    uint32_t turns[2]; /* whether the operand's elements are neighbours along the second */
};

typedef struct {
    void *data[TENSORS];
    pumice_type types[TENSORS]; /* all f64, or any of f32, f16 and bf16 */
    struct axis_range results, terms;
    double alpha, beta;
    /* The terms are cut into splits of `split_terms`. Split s has a C of its own, s times the
     * number of results further on. */
    uint32_t splits, split_terms;
    uint32_t along_terms; /* the operands' neighbouring elements are terms of one sum */
    uint32_t part_bits;   /* on a GPU, 2^part_bits threads share a sum */
    uint32_t blocks;      /* or tasks, for each split */
    struct strips strips;
    struct tiles tiles;
    struct swept_axis axes[SWEPT_AXES];
} sweep_args;

/* Takes the axis's coordinate out of a place's number. */
static inline __attribute__((always_inline)) uint32_t coordinate_on(const struct swept_axis *axis,
                                                                    uint32_t *number)
{
    uint32_t whole = *number;
    *number = ((uint32_t)((uint64_t)whole * axis->multiplier >> 32) + whole) >> axis->shift;
    return whole - *number * axis->size;
}

/* The results of one of the CPU's tasks, and its loops for each type of sum and vector extension.
 */
static inline uint32_t task_results(const sweep_args *args)
{
    return (args->results.count - 1) / args->blocks + 1;
}

typedef void sweep_task(const void *args, int64_t task, int thread_index);
sweep_task ssweep_generic, ssweep_avx2, ssweep_avx512, dsweep_generic, dsweep_avx2, dsweep_avx512;
