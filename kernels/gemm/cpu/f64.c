/* Defines dgemm_generic, dgemm_avx2 or dgemm_avx512: compiled once for each vector extension. */
typedef double real;

#include "kernels/gemm/cpu/loops.h"

const struct cpu_gemm FOR_THIS_ISA(dgemm) = {
    ROWS,      COLUMNS,           DEEPEST_TURNED,  pack_a,          pack_b,
    multiply,  multiply_in_place, multiply_turned, multiply_copied, multiply_row,
    finish_row};
