/* The CPU's loops for rows of floats. Compiled once for each vector extension. */
#include "kernels/embed/cpu_loops.h"

STRIP_LOOPS(f32_strips, .type = PUMICE_F32);
STRIP_LOOPS(f16_strips, .type = PUMICE_F16);
STRIP_LOOPS(bf16_strips, .type = PUMICE_BF16);
