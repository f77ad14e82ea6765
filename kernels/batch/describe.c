/* Puts the descriptions of some tables, from the launch's arguments, in the workspace.
 *
 * There is one block, and no shared memory (LDS). Its threads copy the descriptions a word at a
 * time, and then each finds the facts of one feature. */
#include <pumice/kernel.h>

#include "kernels/batch/batch.h"

_Static_assert(FEATURES_PER_LAUNCH <= PUMICE_BLOCK_THREADS, "a thread for each feature");
_Static_assert(sizeof(struct feature) % sizeof(uint64_t) == 0, "features are copied in words");

PUMICE_KERNEL(describe, describe_args, args)
{
    if (args->first == 0 && pumice_thread() == 0)
        start_summary(args);
    uint64_t *to = (uint64_t *)(args->batch.features + args->first);
    int words = args->count * (int)(sizeof(struct feature) / sizeof *to);
    for (int word = pumice_thread(); word < words; word += PUMICE_BLOCK_THREADS)
        to[word] = ((const uint64_t *)args->features)[word];
    pumice_barrier();
    if (pumice_thread() < args->count)
        find_facts(args, args->first + pumice_thread());
}
