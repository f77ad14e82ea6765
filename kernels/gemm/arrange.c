/* The kernel that writes the table of groups. */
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
