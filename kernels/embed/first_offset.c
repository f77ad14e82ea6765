/* One thread checks that a batch's offsets start at 0. */
#include <pumice/kernel.h>

#include "kernels/embed/bags.h"

PUMICE_KERNEL(first_offset, struct bags, bags)
{
    if (pumice_global_thread() == 0)
        report_first_offset(bags);
}
