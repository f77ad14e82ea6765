/* The CPU's loops for operands of 8 bits, for one vector extension.
 *
 * Operands are first turned into 32-bit words, which sgemm's functions then pack. Where the sums
 * are floats a word is one value as a float, and sgemm multiplies too. Where they are integers it
 * holds a few neighbouring values of a line, for one instruction to multiply and add up. */
#pragma once

#include "kernels/gemm/cpu/cpu.h"

enum {
    WORD_PADDING = 32,     /* rows of words, and of sums, have room up to a multiple of this */
    MOST_SLICE_LINES = 96, /* of an MN-major slice that is turned into words */
};

/* A part of an operand, whose `values` start at that line and k. Only the scale needs to know. */
struct slice {
    struct cpu_operand values;
    struct gemm_scale scale;
    int64_t line, k; /* k is a multiple of SCALE_BLOCK */
    int64_t lines, depth;
};

/* Writes a slice as rows of words, `stride` apart, with the same major axis. */
typedef void word_maker(void *words, int64_t stride, const struct slice *slice);

/* Adds the product of a row and a slice of B, which is read once and where it lies, to `sums`. */
typedef void row_loop(void *sums, const void *row, const struct slice *b);

/* What the epilogue needs for a row: floats, or int32 in their bits. */
struct row_terms {
    int64_t count;
    const float *old, *bias, *column_factors;
    float row_factor;
    float *room; /* for `count` more */
};

struct cpu_widened {
    word_maker *widen; /* it applies a scale that varies along k */
    row_loop *add_row; /* so does this, whose row has been widened */
    void (*finish_row)(const gemm_args *, float *sums, struct row_terms); /* of integers too */
};

struct cpu_integers {
    int word_depth; /* the values in a word */
    word_maker *words_of_a, *words_of_b;
    /* C is of int32, has room for whole tiles and at most MOST_INTEGER_COLUMNS columns. alpha is
     * taken for 1, and beta is 0 or 1. */
    void (*multiply)(const struct packed_product *);
    word_maker *words_of_row; /* for add_row */
    row_loop *add_row;
};

enum { MOST_INTEGER_COLUMNS = 512 };

extern const struct cpu_widened widened_generic, widened_avx2, widened_avx512;
extern const struct cpu_integers integers_generic, integers_avx2, integers_avx512;
extern const struct cpu_integers vnni_integers_avx2, vnni_integers_avx512;
