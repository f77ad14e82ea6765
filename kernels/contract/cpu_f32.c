/* Defines ssweep_generic, ssweep_avx2 or ssweep_avx512: compiled once for each vector extension. */
typedef float real;

#include "kernels/contract/cpu_loops.h"

void FOR_THIS_ISA(ssweep)(const void *args, int64_t task, int thread_index)
{
    (void)thread_index;
    sweep(args, task);
}
