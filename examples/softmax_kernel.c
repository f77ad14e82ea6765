/* A kernel of one's own: softmax over each row, a block to a row.
 *
 *     pumice cc softmax_kernel.c -o softmax.pmk */
#include <pumice/kernel.h>
#include <pumice/math.h>

#include "softmax.h"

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
        sum += pumice_expf(row[i]);
    sum = block_sum(sum);
    for (int64_t i = pumice_thread(); i < args->columns; i += PUMICE_BLOCK_THREADS)
        row[i] = pumice_expf(row[i]) / sum;
}
