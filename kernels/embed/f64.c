/* Embedding bags of f64 rows, on any GPU: a thread for each item of a step. f64.h has the steps. */
#include "kernels/embed/f64.h"

#include <pumice/kernel.h>

PUMICE_KERNEL(bag_f64, f64_args, args)
{
    if (pumice_global_thread() < args->items)
        f64_item(args, pumice_global_thread());
}
