/* Division by a number that the host knows, as one multiplication. GPUs have no divider. */
#pragma once

#include <stdint.h>

struct divisor {
    uint32_t value, reciprocal;
};

static inline struct divisor divisor_of(int64_t value)
{
    return (struct divisor){(uint32_t)value, (uint32_t)(((INT64_C(1) << 31) + value - 1) / value)};
}

/* Exact while the product of the two is below 2^31. */
static inline __attribute__((always_inline)) uint32_t quotient(uint32_t number, struct divisor by)
{
    return (uint32_t)((uint64_t)(2 * number) * by.reciprocal >> 32);
}
