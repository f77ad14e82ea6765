/* A complex product, and the steps that surround the real one that does its arithmetic.
 * src/ops/gemm/complex_route.c has the method. */
#pragma once

#include "pumice/detail/type_table.h"

enum { COMPLEX_THREADS = 256, DIRECT_ROWS = 4 };

struct complex_scalar {
    double re, im;
};

/* The matrices of a batch. Distances are in complex elements. */
struct complex_matrices {
    const void *data; /* in an indirect batch, a list of pointers */
    int64_t at;       /* of the first element, from `data` or from each pointer in the list */
    int64_t stride, step;
    int32_t k_major, conjugated; /* of A and B */
};

/* C is row-major. A has m lines and B has n, each of k values. */
typedef struct {
    int64_t count, m, n, k; /* k is 0 if alpha is */
    struct complex_matrices a, b, c;
    struct complex_matrices bias; /* never indirect */
    struct complex_scalar alpha, beta;
    const void *device_alpha, *device_beta;
    pumice_type part; /* f32 or f64 */
    int32_t bias_by_row;
    int64_t indirect; /* as wide as leaves no padding, which a kernel would copy through memory */
} complex_work;

/* What a copy makes of a stored row of values x + iy. */
enum copy_form {
    INTERLEAVED, /* one row, as it was */
    PLANAR,      /* a row of the x, and then a row of the y */
    EXPANDED,    /* two rows, in which each value is the 2 x 2 real matrix that multiplies by it */
};

/* A thread takes one element, and there are fewer than 2^31. */
typedef struct {
    struct complex_matrices from;
    void *to;
    int64_t to_stride; /* in parts */
    struct complex_scalar factor;
    uint32_t layers, rows, columns;
    enum copy_form form;
    pumice_type part;
    int32_t indirect;
    int32_t other_conjugated; /* the operand that an expanded one will meet */
} complex_copy_args;

enum complex_route {
    DIRECT,   /* no real product: each element of C is a complex dot product */
    EXPAND_B, /* the real product is m x 2n, with an element's two parts side by side */
    EXPAND_A, /* 2m x n, with one part above the other */
    SPLIT,    /* 2m x 2n, with the four products of the parts in a square */
};

/* A thread takes one element of C, and there are fewer than 2^31. */
typedef struct {
    complex_work work;
    const void *sums; /* the real product */
    int64_t sums_stride, sums_step;
    int64_t route; /* an enum complex_route */
} complex_finish_args;

/* A strip is one element of C, or DIRECT_ROWS of them down a column. 2^sharer_bits threads share
 * its k. They are neighbours if `along_k`, and otherwise neighbours take neighbouring strips. */
typedef struct {
    complex_work work;
    uint32_t strips, strips_down;
    uint32_t sharer_bits, along_k;
} complex_direct_args;
