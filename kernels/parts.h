/* Adding up what several threads of a block have found, in a fixed order. The includer defines
 * `partial_sum`, a number or a vector. */
#pragma once

#include <pumice/kernel.h>

/* Every thread of the block must call it. A sum has `parts` threads, a power of two, which are
 * `apart` from one another. They are added in pairs, in shared memory (LDS), and part 0 gets the
 * total. */
PUMICE_INLINE partial_sum add_parts(partial_sum sum, int part, int parts, int apart)
{
    PUMICE_SHARED __attribute__((aligned(32))) partial_sum found[PUMICE_BLOCK_THREADS];
    PUMICE_NO_UNROLL
    for (int half = parts / 2; half > 0; half /= 2) {
        if (part >= half && part < 2 * half)
            found[pumice_thread()] = sum;
        pumice_barrier();
        if (part < half)
            sum += found[pumice_thread() + half * apart];
    }
    return sum;
}
