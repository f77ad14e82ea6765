/* The kernels that write the table of groups. */
#include "kernels/gemm/arrange.h"
#include "kernels/block.h"
#include "kernels/gemm/ends.h"
#include "kernels/nvidia/pdl.h"

/* Part of the table of groups arrives as this kernel's arguments. Unlike a copy, that needs no host
 * buffer that outlives the call, and a captured graph owns it. */
PUMICE_KERNEL(write_groups, groups_args, args)
{
    pdl_wait();
    pdl_launch_dependents();
    if (pumice_thread() < args->count)
        args->to[pumice_thread()] = args->groups[pumice_thread()];
}

/* One block turns ends into the table, a group for each thread at a time. */
PUMICE_KERNEL(tabulate_ends, ends_args, args)
{
    const gemm_work *work = &args->work;
    pdl_begin();
    uint32_t tiles = 0;
    for (int32_t first = 0; first < work->count; first += PUMICE_BLOCK_THREADS) {
        int32_t item = first + pumice_thread();
        struct gemm_group group = group_between_ends(work, item);
        check_end(work, item, args->errors);
        struct scan scan = block_scan(((uint32_t)group.m + args->tile_m - 1) / args->tile_m *
                                      (((uint32_t)group.n + args->tile_n - 1) / args->tile_n));
        group.first_tile = tiles + scan.before;
        tiles += scan.total;
        if (item < work->count)
            args->table[item] = group;
    }
}
