/* The 2-norm of a sparse gradient's entries, on any GPU.
 *
 * In sum_squares, NORM_LANES threads share an entry, and such groups stride over the entries, whose
 * count only the device knows. Each block leaves its sum in `parts`, and one block of finish_norm
 * adds those. Sums across entries are f64, in an order that the capacity alone decides. Shared
 * memory (LDS) holds
 *
 *     | a sum for each thread | */
#include "kernels/train/norm.h"

#include <pumice/kernel.h>

_Static_assert(PUMICE_BLOCK_THREADS == NORM_THREADS, "the host sizes the launches by it");

/* The whole block must call it. Its first thread gets the total. */
PUMICE_INLINE double block_total(double value)
{
    PUMICE_SHARED double sums[NORM_THREADS];
    sums[pumice_thread()] = value;
    pumice_barrier();
    PUMICE_NO_UNROLL
    for (int i = 1; i < NORM_THREADS && pumice_thread() == 0; i++)
        value += sums[i];
    return value;
}

PUMICE_KERNEL(sum_squares, norm_args, args)
{
    int64_t count = norm_entries(args),
            groups = (int64_t)args->part_count * (NORM_THREADS / NORM_LANES);
    double sum = 0;
    for (int64_t entry = pumice_global_thread() / NORM_LANES; entry < count; entry += groups)
        sum += entry_squares(args, entry, pumice_thread() % NORM_LANES, NORM_LANES);
    sum = block_total(sum);
    if (pumice_thread() == 0)
        args->parts[pumice_block()] = sum;
}

PUMICE_KERNEL(finish_norm, norm_args, args)
{
    double sum = 0;
    for (int part = pumice_thread(); part < args->part_count; part += NORM_THREADS)
        sum += args->parts[part];
    sum = block_total(sum);
    if (pumice_thread() == 0)
        *args->norm = (float)__builtin_elementwise_sqrt(sum);
}
