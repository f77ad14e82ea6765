/* The 2-norm of a sparse gradient's entries. */
#pragma once

#include "kernels/train/args.h"

enum {
    NORM_THREADS = 256,
    NORM_LANES = 32,        /* that share an entry */
    MOST_NORM_PARTS = 1024, /* enough blocks to fill a large GPU */
};

typedef struct {
    struct sparse sparse;
    const struct feature *features;
    int32_t feature_count, part_count;
    double *parts; /* on a GPU: each block's sum of squares */
    float *norm;
} norm_args;

/* Entries are the caller's to write, so neither the count nor a table's number is trusted. */
BAG_INLINE int64_t norm_entries(const norm_args *args)
{
    int64_t count = *args->sparse.count;
    return count < args->sparse.capacity ? count : args->sparse.capacity;
}

/* The sum of the squares of every `step`th of an entry's columns. */
BAG_INLINE float entry_squares(const norm_args *args, int64_t entry, int32_t first, int32_t step)
{
    int32_t feature = args->sparse.tables ? args->sparse.tables[entry] : 0;
    if (feature < 0 || feature >= args->feature_count)
        return 0;
    const float *values = args->sparse.values + entry * args->sparse.stride;
    float sum = 0;
    for (int32_t column = first; column < args->features[feature].table.columns; column += step)
        sum += values[column] * values[column];
    return sum;
}
