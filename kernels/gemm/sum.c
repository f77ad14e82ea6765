/* The second half of split-K, for operands of type TYPE: adds the partial sums and finishes C. The
 * module for i8 serves every product with an operand of 8 bits.
 *
 * The splits of a quad of C are dealt to `ways` threads, and the first of those adds up what they
 * found. The order is fixed, so the result repeats, and no block waits for another.
 *
 * Shared memory (LDS) holds a quad for each thread:  found[way][quad of C] */
#include "kernels/gemm/store.h"

PUMICE_KERNEL(gemm_sum, gemm_work, work)
{
    PUMICE_SHARED __attribute__((aligned(32))) real4 found[PUMICE_BLOCK_THREADS];
    uint32_t ways = sum_ways(work->splits), width = PUMICE_BLOCK_THREADS / ways;
    uint32_t way = (uint32_t)pumice_thread() / width;
    uint32_t row_quads = (uint32_t)work->partial_stride / 4;
    uint32_t item_quads = (uint32_t)work->first.m * row_quads;
    uint32_t index = (uint32_t)pumice_block() * width + (uint32_t)pumice_thread() % width;
    uint32_t item = index / item_quads, within = index % item_quads;
    bool exists = item < work->count;
    const PUMICE_IN_GLOBAL real4 *partials = (const PUMICE_IN_GLOBAL real4 *)work->partials;

    pdl_wait();
    pdl_launch_dependents();
    real4 sum = 0;
    _Pragma("unroll 4") for (uint32_t split = way; exists && split < work->splits;
                             split += ways) sum =
        add_sums(&work->first, sum, partials[(item * work->splits + split) * item_quads + within]);
    found[pumice_thread()] = sum;
    pumice_barrier();
    if (way > 0 || !exists)
        return;
    for (uint32_t other = 1; other < ways; other++)
        sum = add_sums(&work->first, sum, found[other * width + (uint32_t)pumice_thread()]);
    gemm_args args = gemm_item(work, item);
    finish_quad(&args, within / row_quads, (int64_t)(within % row_quads) * 4, args.k ? sum : 0);
}
