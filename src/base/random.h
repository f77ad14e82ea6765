/* Seeded random numbers, the same on every machine (SplitMix64). */
#pragma once

#include <stdint.h>

struct random {
    uint64_t state;
};

static inline uint64_t random_bits(struct random *random)
{
    uint64_t z = random->state += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

/* From `least` to `most`, both included. */
static inline int64_t random_between(struct random *random, int64_t least, int64_t most)
{
    return least + (int64_t)(random_bits(random) % (uint64_t)(most - least + 1));
}

/* True once in `n` calls. */
static inline int random_one_in(struct random *random, int n)
{
    return random_between(random, 1, n) == 1;
}

/* Uniform in [-1, 1). */
static inline double random_real(struct random *random)
{
    return (double)(random_bits(random) >> 11) * 0x1p-52 - 1;
}
