/* The last step of a product whose weights were read with skews (skew.h), if it has left its sums
 * in the workspace. Each tile's columns lie side by side there. A thread gathers a quad of C from
 * four tiles, adds the splits in order, and finishes it.
 *
 * It is compiled as for operands of 8 bits, so that one module takes every type of C. */
#include "kernels/gemm/mma_nt/args.h"
#include "kernels/gemm/store.h"

PUMICE_KERNEL(unskew, unskew_args, launch)
{
    const gemm_work *work = &launch->work;
    uint32_t index = (uint32_t)pumice_global_thread(), width = launch->tile_n;
    uint32_t row = take_quotient(&index, launch->row_quads), column = 4 * index;
    uint32_t within = column & (SKEWS * width - 1);
    const PUMICE_IN_GLOBAL real *first =
        (const PUMICE_IN_GLOBAL real *)work->partials + row * work->partial_stride +
        (column - within + within % SKEWS * width + within / SKEWS);
    pdl_begin();
    if (row >= work->first.m)
        return;
    real4 sum = 0;
    for (uint32_t split = 0; split < work->splits; split++) {
        FOR_EACH (i, 4)
            sum[i] += column + i < work->first.n ? first[(int64_t)i * width] : 0;
        first += work->first.m * work->partial_stride;
    }
    gemm_args args = gemm_item(work, 0);
    finish_quad(&args, row, column, args.k ? sum : 0);
}
