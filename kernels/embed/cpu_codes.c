/* Embedding bags of quantized rows on the CPU. Compiled once for each vector extension. */
#include "kernels/embed/cpu_loops.h"

void FOR_THIS_ISA(pool_codes)(const struct task *task)
{
    if (code_layout(task->quantization, 1).bits == 8)
        pool_any_form(task, PUMICE_DEFAULT_TYPE, 8);
    else
        pool_any_form(task, PUMICE_DEFAULT_TYPE, 4);
}
