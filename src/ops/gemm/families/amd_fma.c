/* The host's side of kernels/gemm/amd_fma/: f32 on RDNA3 and RDNA4. */
#include "kernels/gemm/amd_fma/args.h"
#include "ops/gemm/amd_cost.h"
#include "ops/gemm/gemm.h"

/* Eight threads read each row of A, and those down the block each column of B. */
static double cost(struct cost_query query)
{
    const struct amd_unit *unit = amd_unit_of(query.call->queue->device);
    int rows = query.call->kernel->tile_m, columns = query.call->kernel->tile_n;
    int values = 8 * (rows + FMA_WAVES_DOWN(rows) * columns) + rows + columns;
    return amd_cost(query, (struct amd_loop){.cycles = (double)rows * columns / unit->f32_rate,
                                             .lds_bytes = (double)values * sizeof(float),
                                             .depth = FMA_DEPTH});
}

const struct gemm_family fma_family = {
    .modules = FAMILY_GEMM_FMA,
    .resident = 3,
    .arithmetic = "fma",
    .cost = cost,
    .enqueue = gemm_enqueue_tiles,
};
