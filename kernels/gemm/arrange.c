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
