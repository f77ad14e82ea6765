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

/* The same for any two numbers below 2^31, at the cost of a shift. */
struct wide_divisor {
    uint32_t value, reciprocal, shift;
};

static inline struct wide_divisor wide_divisor_of(uint32_t value)
{
    uint32_t shift = value > 1 ? 32 - (uint32_t)__builtin_clz(value - 1) : 0;
    return (struct wide_divisor){
        value, (uint32_t)(((UINT64_C(1) << (31 + shift)) + value - 1) / value), shift};
}

/* Gives the quotient, and leaves the remainder in `number`. */
static inline __attribute__((always_inline)) uint32_t take_quotient(uint32_t *number,
                                                                    struct wide_divisor by)
{
    uint32_t times = (uint32_t)((uint64_t)(2 * *number) * by.reciprocal >> 32) >> by.shift;
    *number -= times * by.value;
    return times;
}
