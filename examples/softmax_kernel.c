/* A kernel of one's own: softmax over each row, a block to a row.
 *
 *     pumice cc softmax_kernel.c -o softmax.pmk */
#include <pumice/kernel.h>

#include "softmax.h"

/* A kernel has no libm. This is good to a millionth for -80 < x < 80. */
PUMICE_INLINE float exponential(float x)
{
    int twos = (int)(x * 1.44269504F + (x < 0 ? -0.5F : 0.5F));
    float rest = x - (float)twos * 0.693359375F + (float)twos * 2.12194440e-4F, series = 1;
    for (int term = 7; term > 0; term--)
        series = 1 + series * rest / (float)term;
    return series * pumice_float_from_bits((uint32_t)(127 + twos) << 23);
}

/* The sum over the block: within each wave by shuffles, and between waves through shared memory. */
PUMICE_INLINE float block_sum(float value)
{
    PUMICE_SHARED float wave_sums[PUMICE_BLOCK_THREADS / 32];
    value = pumice_wave_sum(value);
    if (pumice_lane() == 0)
        wave_sums[pumice_wave()] = value;
    pumice_barrier();
    float sum = 0;
    for (int wave = 0; wave < PUMICE_BLOCK_THREADS / pumice_wave_size(); wave++)
        sum += wave_sums[wave];
    return sum;
}

PUMICE_KERNEL(softmax, softmax_args, args)
{
    if (pumice_block() >= args->rows)
        return;
    float *row = args->values + pumice_block() * args->columns, sum = 0;
    for (int64_t i = pumice_thread(); i < args->columns; i += PUMICE_BLOCK_THREADS)
        sum += exponential(row[i]);
    sum = block_sum(sum);
    for (int64_t i = pumice_thread(); i < args->columns; i += PUMICE_BLOCK_THREADS)
        row[i] = exponential(row[i]) / sum;
}
