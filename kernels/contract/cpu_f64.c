/* Defines dsweep_generic, dsweep_avx2 or dsweep_avx512: compiled once for each vector extension. */
typedef double real;

#include "kernels/contract/cpu_loops.h"

void FOR_THIS_ISA(dsweep)(const void *args, int64_t task, int thread_index)
{
    (void)thread_index;
    sweep(args, task);
}
