/* Small arithmetic. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define KIB INT64_C(1024)
#define MIB (KIB * KIB)
#define GIB (KIB * MIB)

/* No array is longer than this, in bytes, so sums of a few sizes cannot overflow. */
#define LARGEST_ARRAY (INT64_C(1) << 56)

static inline int64_t divide_up(int64_t value, int64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static inline int64_t round_up(int64_t value, int64_t multiple)
{
    return divide_up(value, multiple) * multiple;
}

static inline bool is_aligned(const void *pointer, int64_t bytes)
{
    return (uintptr_t)pointer % (uint64_t)bytes == 0;
}

/* Whether `rows` rows, `stride` elements apart, fit in LARGEST_ARRAY. */
static inline bool extent_fits(int64_t rows, int64_t stride, int element_bytes)
{
    int64_t elements;
    return !__builtin_mul_overflow(rows, stride, &elements) &&
           elements <= LARGEST_ARRAY / element_bytes;
}
