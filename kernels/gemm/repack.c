/* Copies A, B or both to where every row is aligned to 16 bytes, as NVIDIA's cp.async and TMA need.
 */
#include "kernels/gemm/arrange.h"
#include "kernels/gemm/unaligned.h"
#include "kernels/nvidia/pdl.h"

/* Sixteen bytes, `at` into a matrix that ends at `end`. Two aligned loads cover them, except at the
 * matrix's two ends. Those outside a row land in the padding, which no product uses. */
PUMICE_INLINE pumice_u32x4 load_unit(const char *matrix, int64_t at, int64_t end)
{
    uint32_t skew = (uintptr_t)(matrix + at) % 16;
    const char *window = matrix + at - skew;
    if (at >= 16 && at + 32 <= end)
        return bytes_from(pumice_load_bits(window, 16), pumice_load_bits(window + 16, 16), skew);
    pumice_u32x4 bits = 0;
    PUMICE_UNROLL
    for (int i = 0; i < 16; i++)
        bits[i / 4] |= pumice_load_bits(matrix + (at + i >= 0 && at + i < end ? at + i : 0), 1).x
                       << i % 4 * 8;
    return bits;
}

PUMICE_INLINE void repack_unit(struct repacking job, int64_t unit)
{
    int64_t across = units_across(job);
    int64_t line = unit / across, column = (unit - line * across) * 16;
    int64_t layer = line < job.rows ? 0 : line / job.rows, row = line - layer * job.rows;
    if (layer >= job.layers)
        return;
    pdl_wait();
    pdl_launch_dependents();
    pumice_store_bits(job.to + line * job.to_stride + column, 16,
                      load_unit(job.from + layer * job.from_step,
                                row * job.from_stride + column - layer * job.shift,
                                (job.rows - 1) * job.from_stride + job.columns));
}

/* A thread writes 16 bytes. */
PUMICE_KERNEL(repack, repack_args, args)
{
    if (pumice_block() < args->a_blocks)
        repack_unit(args->a, pumice_global_thread());
    else
        repack_unit(args->b, pumice_global_thread() - args->a_blocks * PUMICE_BLOCK_THREADS);
}
