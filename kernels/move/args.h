/* The arguments of the kernels that copy, fill and convert. */
#pragma once

#include "pumice/types.h"

enum {
    MOVE_UNIT_BYTES = 16,   /* what a thread copies or fills */
    CONVERT_UNIT_VALUES = 8 /* and converts */
};

typedef struct {
    void *to;
    const void *from;
    int64_t to_pitch, from_pitch; /* bytes */
    int64_t rows;
    int64_t row_length; /* bytes; values for a conversion */
    int64_t units_per_row;
    uint64_t pattern; /* of a fill, repeated to 8 bytes */
    pumice_type to_type, from_type;
} move_args;

/* Converts a row of f32, f16 or bf16 values on the CPU. */
typedef void convert_row(void *to, pumice_type to_type, const void *from, pumice_type from_type,
                         int64_t count);

convert_row convert_row_generic, convert_row_avx2, convert_row_avx512;
