/* The CPU's loops for quantized rows. Compiled once for each vector extension. */
#include "kernels/embed/cpu_loops.h"

STRIP_LOOPS(int8_strips, .code_bits = 8);
STRIP_LOOPS(int4_strips, .code_bits = 4);
