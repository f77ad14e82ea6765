/* Kernels that put data where a product needs it. */
#include "kernels/gemm/args.h"
#include "kernels/gemm/chain.h"

/* Part of the table of groups arrives as this kernel's arguments. Unlike a copy, that needs no host
 * buffer that outlives the call, and a captured graph owns it. */
PUMICE_KERNEL(write_groups, groups_args, args)
{
    await_previous_kernel();
    admit_next_kernel();
    if (pumice_thread() < args->count)
        args->to[pumice_thread()] = args->groups[pumice_thread()];
}

/* Eight halves from an address that is only a multiple of two, in as few loads as may be. */
PUMICE_INLINE pumice_u32x4 load_unit(const uint16_t *from)
{
    if ((uintptr_t)from % 8 == 0)
        return pumice_load_pieces(from, 16, 8);
    if ((uintptr_t)from % 4 == 0)
        return pumice_load_pieces(from, 16, 4);
    pumice_u32x4 inner = pumice_load_pieces(from + 1, 12, 4);
    pumice_u32x4 before = {pumice_load_bits(from, 2).x << 16, inner.x, inner.y, inner.z};
    inner.w = pumice_load_bits(from + 7, 2).x;
    return before >> 16 | inner << 16;
}

PUMICE_INLINE void repack_unit(struct repacking job, int64_t unit)
{
    if (unit >= job.units)
        return;
    int64_t line = unit / (job.to_stride / 8), column = unit * 8 - line * job.to_stride;
    int64_t layer = line / job.rows, row = line - layer * job.rows;
    const uint16_t *from = job.from + layer * job.from_step + row * job.from_stride + column;
    pumice_u32x4 bits = 0;
    await_previous_kernel();
    admit_next_kernel();
    if (column + 8 <= job.columns) {
        bits = load_unit(from);
    } else {
        PUMICE_UNROLL
        for (int i = 0; i < 7; i++)
            if (column + i < job.columns)
                bits[i / 2] |= pumice_load_bits(from + i, 2).x << i % 2 * 16;
    }
    pumice_store_bits(job.to + unit * 8, 16, bits);
}

/* Copies A, B or both to where every row is aligned. A thread writes 16 bytes. */
PUMICE_KERNEL(repack, repack_args, args)
{
    if (pumice_block() < args->a_blocks)
        repack_unit(args->a, pumice_global_thread());
    else
        repack_unit(args->b, pumice_global_thread() - args->a_blocks * PUMICE_BLOCK_THREADS);
}

/* A thread moves one element. 32-bit division is far quicker, where it is enough. */
PUMICE_KERNEL(permute, permute_args, args)
{
    int64_t rest = pumice_global_thread(), from = 0, to = 0;
    if (rest >= args->count)
        return;
    PUMICE_NO_UNROLL
    for (int i = args->rank - 1; i >= 0; i--) {
        int64_t size = args->axes[i].size;
        int64_t outer = args->count <= UINT32_MAX ? (uint32_t)rest / (uint32_t)size : rest / size;
        from += (rest - outer * size) * args->axes[i].from_step;
        to += (rest - outer * size) * args->axes[i].to_step;
        rest = outer;
    }
    await_previous_kernel();
    if (args->element_bytes == 2)
        pumice_store_bits(args->to + to, 2, pumice_load_bits(args->from + from, 2));
    else if (args->element_bytes == 4)
        pumice_store_bits(args->to + to, 4, pumice_load_bits(args->from + from, 4));
    else
        pumice_store_bits(args->to + to, 8, pumice_load_bits(args->from + from, 8));
}
