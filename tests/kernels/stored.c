/* The source of the bundles in tests/stored. It makes every call that pumice/kernel/abi.h fixes. */
#include <pumice/kernel.h>

typedef struct {
    uint32_t *values;
} mix_args;

PUMICE_KERNEL(mix, mix_args, args)
{
    PUMICE_SHARED uint32_t all[PUMICE_BLOCK_THREADS];
    uint32_t *mine = &args->values[pumice_global_thread()];
    all[pumice_thread()] = *mine;
    pumice_barrier();
    uint32_t opposite = all[PUMICE_BLOCK_THREADS - 1 - pumice_thread()];
    *mine =
        pumice_shuffle(opposite, pumice_lane() ^ 1) + (uint32_t)pumice_ballot(pumice_lane() == 9);
}
