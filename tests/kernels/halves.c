/* Swaps the halves of each word, reading them one at a time. For gfx9-generic, clang puts the
 * second beside the first with a d16 load. tests/stored has this in a bundle. */
#include <pumice/kernel.h>

typedef struct {
    uint32_t *words;
} halves_args;

typedef uint16_t pair __attribute__((vector_size(4)));

PUMICE_KERNEL(swap_halves, halves_args, args)
{
    PUMICE_SHARED uint16_t low[PUMICE_BLOCK_THREADS], high[PUMICE_BLOCK_THREADS];
    uint32_t *word = &args->words[pumice_thread()];
    low[pumice_thread()] = (uint16_t)*word;
    high[pumice_thread()] = (uint16_t)(*word >> 16);
    pumice_barrier();
    *(pair *)word = (pair){high[pumice_thread()], low[pumice_thread()]};
}
