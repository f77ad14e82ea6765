/* Transposes a batch of f32 matrices, since wgmma takes TF32 only where k is contiguous.
 *
 * A block moves a square through shared memory, so that it both reads and writes whole lines. The
 * square's rows are padded by a word, which keeps a column's values in different banks. */
#include <pumice/kernel.h>

#include "kernels/gemm/hopper/args.h"
#include "kernels/nvidia/pdl.h"

enum { SIDE = TRANSPOSED_SIDE, ROWS_AT_ONCE = PUMICE_BLOCK_THREADS / SIDE };

PUMICE_KERNEL(transpose, transpose_args, args)
{
    PUMICE_SHARED float square[SIDE][SIDE + 1];
    uint32_t across = (args->columns + SIDE - 1) / SIDE, down = (args->rows + SIDE - 1) / SIDE;
    uint32_t block = (uint32_t)pumice_block(), layer = block / across / down;
    uint32_t top = block / across % down * SIDE, left = block % across * SIDE;
    uint32_t x = (uint32_t)pumice_thread() % SIDE, first = (uint32_t)pumice_thread() / SIDE;
    const PUMICE_IN_GLOBAL float *from =
        (const PUMICE_IN_GLOBAL float *)args->from + layer * args->from_step;
    PUMICE_IN_GLOBAL float *to =
        (PUMICE_IN_GLOBAL float *)args->to + (int64_t)layer * args->columns * args->to_stride;
    pdl_begin();

    float values[SIDE / ROWS_AT_ONCE];
    PUMICE_UNROLL
    for (uint32_t i = 0; i < SIDE / ROWS_AT_ONCE; i++) {
        uint32_t row = top + first + i * ROWS_AT_ONCE;
        values[i] = row < args->rows && left + x < args->columns
                        ? from[row * args->from_stride + left + x]
                        : 0;
    }
    PUMICE_UNROLL
    for (uint32_t i = 0; i < SIDE / ROWS_AT_ONCE; i++)
        square[first + i * ROWS_AT_ONCE][x] = values[i];
    pumice_barrier();
    PUMICE_UNROLL
    for (uint32_t i = 0; i < SIDE / ROWS_AT_ONCE; i++) {
        uint32_t y = first + i * ROWS_AT_ONCE;
        if (left + y < args->columns && top + x < args->rows)
            to[(left + y) * args->to_stride + top + x] = square[x][y];
    }
}
