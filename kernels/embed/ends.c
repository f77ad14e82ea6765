/* ends.h on a GPU. Most batches leave it nothing to do. */
#include "kernels/embed/ends.h"

#include <pumice/kernel.h>

#include "kernels/nvidia/pdl.h"

PUMICE_KERNEL(offset_ends, ends_args, args)
{
    pdl_begin();
    tend_ends(args, pumice_global_thread());
}
