/* The arguments of the spin kernel. */
#pragma once

#include <stdint.h>

typedef struct {
    int64_t steps;
    float *result; /* never written */
} spin_args;
