/* Kernels that each use one part of <pumice/kernel.h>. Tests run them, and read their code. */
#include <pumice/kernel.h>

#include "probes.h"

PUMICE_KERNEL(identify, probe_args, args)
{
    PUMICE_SHARED int32_t threads[PUMICE_BLOCK_THREADS];
    threads[pumice_thread()] = pumice_thread();
    pumice_barrier();
    ((struct identity *)args->to)[pumice_global_thread()] =
        (struct identity){(int32_t)pumice_block(),
                          pumice_thread(),
                          pumice_lane(),
                          pumice_wave(),
                          pumice_wave_size(),
                          (int32_t)pumice_shuffle((uint32_t)pumice_thread(),
                                                  (pumice_lane() + 1) % pumice_wave_size()),
                          threads[PUMICE_BLOCK_THREADS - 1 - pumice_thread()],
                          pumice_wave_sum((float)pumice_lane()),
                          pumice_wave_sum(0x1p40 + pumice_lane()),
                          pumice_wave_sum((1 << 24) + pumice_lane())};
}

/* Writes the block's number for the last `count` blocks before the 2^21 + 2nd. */
PUMICE_KERNEL(number_far_blocks, probe_args, args)
{
    int64_t slot = PUMICE_GRID_WIDTH + 1 - pumice_block();
    if (pumice_thread() == 0 && slot >= 0 && slot < args->count)
        ((int64_t *)args->to)[slot] = pumice_block();
}

/* Thread i takes the ith group of `values` values. */
#define GROUP(name, values, to_type, from_type, statement)                                         \
    PUMICE_KERNEL(name, probe_args, args)                                                          \
    {                                                                                              \
        int64_t i = pumice_global_thread();                                                        \
        void *to = (char *)args->to + i * (values) * pumice_type_bytes(to_type);                   \
        const void *from = (const char *)args->from + i * (values) * pumice_type_bytes(from_type); \
        if (i < args->count)                                                                       \
            (statement);                                                                           \
    }

#define COPY(name, values) \
    GROUP(name, values, PUMICE_F16, PUMICE_F16, pumice_copy_halves(to, from, values))
#define CONVERT(name, values, to_type, from_type) \
    GROUP(name, values, to_type, from_type,       \
          pumice_store(to, to_type, values, pumice_load(from, from_type, values)))

COPY(copy_2, 2)
COPY(copy_4, 4)
COPY(copy_8, 8)
CONVERT(f16_to_bf16_2, 2, PUMICE_BF16, PUMICE_F16)
CONVERT(f16_to_bf16_4, 4, PUMICE_BF16, PUMICE_F16)
CONVERT(f16_to_bf16_8, 8, PUMICE_BF16, PUMICE_F16)
CONVERT(bf16_to_f16_2, 2, PUMICE_F16, PUMICE_BF16)
CONVERT(bf16_to_f16_4, 4, PUMICE_F16, PUMICE_BF16)
CONVERT(bf16_to_f16_8, 8, PUMICE_F16, PUMICE_BF16)
GROUP(copy_any_8, 8, PUMICE_F16, PUMICE_F16, pumice_copy_halves_any(to, from, 8))
GROUP(f16_to_bf16_any_8, 8, PUMICE_BF16, PUMICE_F16,
      pumice_store_any(to, PUMICE_BF16, 8, pumice_load_any(from, PUMICE_F16, 8)))
