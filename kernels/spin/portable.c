/* Keeps one block busy for a time that grows with `steps`. Benchmarks and tests of queues use it.
 */
#include <pumice/kernel.h>

#include "kernels/spin/args.h"

PUMICE_KERNEL(spin, spin_args, args)
{
    float value = (float)pumice_thread();
    PUMICE_NO_UNROLL
    for (int64_t step = 0; step < args->steps; step++)
        value = value * 0.5F + 1;
    if (value < 0) /* never, but the compiler cannot tell */
        *args->result = value;
}
