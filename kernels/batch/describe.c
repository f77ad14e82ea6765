/* Puts the descriptions of some tables, from the launch's arguments, in the workspace. One block.
 */
#include <pumice/kernel.h>

#include "kernels/batch/batch.h"

PUMICE_KERNEL(describe, describe_args, args)
{
    if (args->first == 0 && pumice_thread() == 0)
        open_tally(args);
    uint64_t *to = (uint64_t *)(args->batch.features + args->first);
    int words = args->count * (int)(sizeof(struct feature) / sizeof *to);
    for (int word = pumice_thread(); word < words; word += PUMICE_BLOCK_THREADS)
        to[word] = ((const uint64_t *)args->features)[word];
    pumice_barrier();
    if (pumice_thread() < args->count)
        find_facts(&args->batch, args->first + pumice_thread());
}
