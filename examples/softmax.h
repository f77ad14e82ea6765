/* The arguments that softmax.c passes to softmax_kernel.c. */
#pragma once

#include <stdint.h>

typedef struct {
    float *values;
    int64_t rows, columns;
} softmax_args;
