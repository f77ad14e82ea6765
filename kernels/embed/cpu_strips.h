/* Strips: the columns of a table that one loop pools, with all their sums in registers. */
#pragma once

#include "kernels/embed/cpu.h"
#include "kernels/simd/simd.h"

enum {
    /* In vectors. With AVX2 a few accumulators spill, which costs less than another pass over the
     * rows. Twice as many would cost more. */
    WIDEST_SUM = CONVERTS_IN_VECTORS ? 16 : 2,
    WIDEST_MAX = CONVERTS_IN_VECTORS ? 8 : 2,
};

struct strip {
    const char *first_row; /* the strip's part of it */
    int64_t rows, row_pitch;
    uint64_t padding_index; /* if there is none, a number that is no row's */
    int64_t columns;
    int64_t scale_at; /* of a quantized row, in bytes from the strip */
    bool half_scale;

    const void *indices;
    const void *later_indices; /* the same array, from the prefetch's distance on */
    int64_t prefetch_until;    /* a position */
    const float *weights;      /* or NULL */
    bool wide_indices, mean;

    int64_t output_pitch;
    pumice_type output_type;
    bool streams; /* a bag is whole cache lines, which are to get non-temporal stores */
};

/* Pools a strip of `count` bags, whose offsets have been checked. It gives true if it left an entry
 * out, as padding or as a bad index. */
typedef bool strip_loop(const struct strip *strip, const struct positions *bags, int64_t count,
                        char *output);

/* Pools whole rows, of a vector or more, where each entry is a bag. It gives up, with false, at an
 * entry that is to be left out. */
typedef bool one_hot_loop(const struct strip *strip, struct positions entries, char *output);

/* The loops for one format of rows, by the number of vectors that the strip touches. At 0 is the
 * loop for strips narrower than a vector. */
struct strip_loops {
    strip_loop *sum[WIDEST_SUM + 1];
    strip_loop *max[WIDEST_MAX + 1]; /* copies a bag of one exactly, so it serves no pooling too */
    one_hot_loop *one_hot_sum, *one_hot_max;
};

/* In cpu_floats.c and cpu_codes.c. */
extern const struct strip_loops FOR_THIS_ISA(f32_strips), FOR_THIS_ISA(f16_strips),
    FOR_THIS_ISA(bf16_strips), FOR_THIS_ISA(int8_strips), FOR_THIS_ISA(int4_strips);

/* Where rows are prefetched to, and how far ahead. A Xeon's first cache can wait for too few lines
 * at once to keep up with its memory. Its second can wait for more, and has room for them. Popular
 * rows are in a cache already, so the distance is several times what latency alone asks for. */
#if defined(PUMICE_ISA_AVX512)
enum { ROW_LOCALITY = 2, BYTES_AHEAD = 16384 };
#else
enum { ROW_LOCALITY = 3, BYTES_AHEAD = 8192 };
#endif

/* A prefetch cannot fault. */
SIMD_INLINE void prefetch_to_read(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, ROW_LOCALITY);
}

SIMD_INLINE void prefetch_to_write(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 1);
}
