/* Kernels that put data where a product needs it. */
#include "kernels/gemm/arrange.h"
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
    pdl_wait();
    pumice_store_bits(args->to + to, args->element_bytes,
                      pumice_load_bits(args->from + from, args->element_bytes));
}
