/* Quantizing a table on any GPU.
 *
 * A wave takes a row. Its lanes stride over the columns for the least and the greatest value, agree
 * on them by shuffles, and then stride over the bytes of codes. There is no shared memory (LDS). */
#include <pumice/kernel.h>

#include "kernels/embed/codes.h"

_Static_assert(PUMICE_BLOCK_THREADS % 64 == 0, "a block is whole waves, of 32 or of 64");

PUMICE_KERNEL(quantize, quantize_args, args)
{
    int lanes = pumice_wave_size();
    int64_t row = pumice_global_thread() / lanes;
    if (row >= args->rows)
        return;
    struct range range = range_of_row(args, row, pumice_lane(), lanes);
    for (int step = lanes / 2; step > 0; step /= 2)
        range = widen_range(range, pumice_shuffle_float(range.least, pumice_lane() ^ step),
                            pumice_shuffle_float(range.greatest, pumice_lane() ^ step));
    range.least = pumice_shuffle_float(range.least, 0); /* lanes may differ in the sign of zero */
    write_codes(args, row, range, pumice_lane(), lanes);
}
