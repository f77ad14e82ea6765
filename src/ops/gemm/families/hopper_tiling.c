#include "ops/gemm/families/hopper_tiling.h"

#include <math.h>

#include "base/util.h"
#include "ops/gemm/select.h"
#include "ops/gemm/transpose.h"

enum { SHALLOW = 256 }; /* a k at which a tile takes longer to store than to multiply */

/* A cluster lies in one group of SMs. The groups are of uneven sizes, so clusters of more than two
 * cannot fill the chip. The chips with 132 SMs have room for 30 of four, and 15 of six or eight. */
static int64_t resident_clusters(const struct gemm_call *call, int blocks)
{
    int units = call->queue->device->chip->compute_units;
    int percent = blocks <= 2                       ? 100
                  : blocks % 4 == 0 && units == 132 ? 91
                  : blocks <= 4 || blocks == 8      ? 85
                                                    : 70;
    return MAX(1, units * percent / 100 / blocks);
}

/* The kernel's largest tile, in clusters of that shape. */
static struct hopper_tiling largest_tiles(const struct gemm_call *call, int cluster_m,
                                          int cluster_n)
{
    const struct gemm_kernel *kernel = call->kernel;
    const gemm_args *args = &call->work.first;
    struct hopper_tiling tiling = {false,          args->m,   args->n,  kernel->tile_m,
                                   kernel->tile_n, cluster_m, cluster_n};
    if (is_swapped(kernel))
        tiling = (struct hopper_tiling){true,           args->n,   args->m,  kernel->tile_n,
                                        kernel->tile_m, cluster_m, cluster_n};
    tiling.rows = divide_up(tiling.m, (int64_t)tiling.tile_m * cluster_m);
    tiling.columns = divide_up(tiling.n, (int64_t)tiling.tile_n * cluster_n);

    int splits = (int)call->work.splits, multicast = cluster_m * cluster_n;
    tiling.cluster_split_k =
        splits > 1 && multicast == 1 && tiling.tile_m <= HOPPER_UPPER_ROWS &&
        splits <= MIN(HOPPER_LARGEST_CLUSTER, call->queue->device->chip->compute_units) &&
        call->work.count * tiling.rows * tiling.columns <= resident_clusters(call, splits);
    tiling.resident = resident_clusters(call, tiling.cluster_split_k ? splits : multicast);
    /* Outside clusters, blocks with neighbouring numbers load the same lines far faster than others
     * do. So they share the larger operand, which is the one that streams from memory. */
    tiling.across_first = multicast == 1 && !tiling.cluster_split_k &&
                          (tiling.n < tiling.m || call->work.ends.axis == RAGGED_M);
    /* Where C is most of the bytes, they rather write along its rows. */
    if (!call->work.ends.axis && args->k <= SHALLOW && MIN(args->m, args->n) > 2 * args->k)
        tiling.across_first = !tiling.swapped;
    return tiling;
}

/* The clusters' jobs in one column of tiles. */
static int64_t jobs_in_column(const struct gemm_call *call, struct hopper_tiling tiling)
{
    return call->work.count * tiling.rows * (tiling.cluster_split_k ? 1 : call->work.splits);
}

static struct hopper_tiling fit(const struct gemm_call *call, int cluster_m, int cluster_n)
{
    enum { NAMED_STEP = 32 }; /* between the widths of the kernels' names */
    struct hopper_tiling tiling = largest_tiles(call, cluster_m, cluster_n);
    const gemm_args *args = &call->work.first;
    if (!tiling.rows || !tiling.columns || !call->work.count || has_block_scales(args) ||
        call->work.ends.axis == RAGGED_M)
        return tiling;
    /* Unless it is swapped, a tile's rows of C start on whole sectors. */
    struct gemm_operand b = tiling.swapped ? args->a : args->b;
    int step = MAX(HOPPER_WIDTH_STEP(has_eight_bits(call), loads_k_major(args, b)),
                   tiling.swapped ? 8 : 16);

    int64_t jobs = jobs_in_column(call, tiling);
    int64_t most_columns = round_up(tiling.columns * jobs, tiling.resident) / jobs;
    int64_t even = divide_up(tiling.n, tiling.columns * cluster_n);
    int64_t filling = divide_up(tiling.n, most_columns * cluster_n);
    int64_t width = MIN(even, MAX(filling, tiling.tile_n - NAMED_STEP + 1));
    width = MAX(width, HOPPER_NARROWEST(promotes(args), is_tall(call->kernel)));
    tiling.tile_n = (int)round_up(width, step);
    tiling.columns = divide_up(tiling.n, (int64_t)tiling.tile_n * cluster_n);
    return tiling;
}

/* ---- Costs ---- */

static bool is_clustered(struct hopper_tiling tiling)
{
    return tiling.cluster_m * tiling.cluster_n > 1 || tiling.cluster_split_k;
}

/* The bytes that a block takes in for each k, of an operand with `lines`, cut into tiles. */
static double bytes_of_lines(struct cost_query query, struct gemm_operand operand, int64_t lines,
                             int tile)
{
    bool k_major = loads_k_major(&query.call->work.first, operand);
    int64_t loaded = round_up(MIN(lines, tile), k_major ? 8 : HOPPER_BOX);
    bool copied = k_major != is_k_major(operand);
    return (double)(loaded * pumice_type_bytes(operand.type)) *
           (copied ? 1 : straddling_factor(query, is_k_major(operand) ? query.shape->k : lines));
}

/* The time to store the values of so many tiles, one after another. All but the last hold up the
 * next tile's loads, though less so from a backlog. Swapped, only an aligned C has a quick way. */
static double stores_ns(struct cost_query query, struct hopper_tiling tiling, double values,
                        int64_t tiles)
{
    const struct gemm_rates *rates = query.rates;
    uint32_t splits = query.call->work.splits;
    bool is_quick =
        query.shape->aligned && !query.shape->wide && (splits == 1 || tiling.cluster_split_k);
    values *= output_bytes(query) / 2.0 / (tiling.cluster_split_k ? splits : 1);
    double ns =
        values * (rates->wgmma_value_ns + (query.shape->aligned ? 0 : rates->unaligned_store_ns));
    if (tiling.swapped && !is_quick)
        ns = rates->swapped_slow_ns + values * rates->swapped_slow_value_ns;
    double share =
        is_quick && backlog_pace(query.call, tiling) ? rates->backlog_factor : rates->burst_factor;
    return ns + (double)(tiles - 1) * (rates->wgmma_tile_ns + share * ns);
}

/* What adds up the splits, and what comes before the kernel. */
static double surroundings_ns(struct cost_query query, struct hopper_tiling tiling, double values)
{
    const struct gemm_rates *rates = query.rates;
    double ns = rates->start_ns + (repack_is_expected(query) ? repack_ns(query) : 0);
    if (widens(&query.call->work.first))
        ns += rates->widening_start_ns;
    if (transposed_bytes(query.call))
        ns += rates->repack_ns + memory_ns(query, 2 * (double)transposed_bytes(query.call));
    if (tiling.cluster_split_k)
        return ns + rates->cluster_split_ns * query.call->work.splits +
               rates->cluster_value_ns * values;
    return ns + usual_terms(query).split_k_ns +
           (tiling.cluster_m * tiling.cluster_n > 1 ? rates->multicast_ns : 0);
}

/* A cluster's jobs, and the columns that the average one multiplies. */
struct jobs {
    int64_t count;
    double width;
};

/* The host knows only the mean of ragged sizes. Those of real experts are skewed, so they are taken
 * to be exponential. */
static struct jobs jobs_of(struct cost_query query, struct hopper_tiling tiling)
{
    if (query.call->work.ends.axis != RAGGED_M)
        return (struct jobs){tiling.columns * jobs_in_column(query.call, tiling), tiling.tile_n};
    double mean = (double)tiling.n / (double)query.shape->count;
    double tiles = MIN(1 / -expm1(-tiling.tile_n / mean), mean);
    bool narrows = !has_block_scales(&query.call->work.first);
    return (struct jobs){(int64_t)ceil(tiles * (double)(query.shape->count * tiling.rows)),
                         narrows ? MIN(mean / tiles + 8, tiling.tile_n) : tiling.tile_n};
}

/* The tensor cores' time for each k. fp8's promotion overlaps only another consumer's products. */
static double cores_ns(struct cost_query query, struct hopper_tiling tiling, double width)
{
    const struct gemm_rates *rates = query.rates;
    const gemm_args *args = &query.call->work.first;
    double busy_ns = rates->wgmma_ns * tiling.tile_m * (width + rates->wgmma_extra_columns) / 1024;
    double least_ns = rates->wgmma_least_ns + rates->wgmma_column_ns * width;
    if (widens(args))
        return overlapped(busy_ns,
                          rates->widening_ns * (tiling.tile_m > HOPPER_GROUP_ROWS ? 1.5 : 1), 0);
    if (promotes(args)) {
        bool by_column = promotes_by_column(query.call), tall = is_tall(query.call->kernel);
        bool in_pairs = !tall && !has_block_scales(args) && tiling.tile_n <= HOPPER_PAIRED_WIDTH;
        least_ns = (rates->promotion_ns / (in_pairs ? 2 : 1) +
                    (by_column ? 2.5 : 1) * rates->promotion_column_ns * width) *
                   (tall ? 2 : 1);
    }
    return MAX(busy_ns, least_ns) * pumice_type_bytes(args->a.type) / 2 *
           (tiling.cluster_m * tiling.cluster_n > 1 ? rates->multicast_factor : 1);
}

/* The bytes that a cluster takes out of the L2 cache for each k. Blocks that are in no cluster find
 * some of their loads merged with their neighbours', so a cluster's bytes count for more. */
static double traffic_of(struct cost_query query, struct hopper_tiling tiling, double a_bytes,
                         double b_bytes)
{
    if (!is_clustered(tiling))
        return a_bytes + b_bytes;
    return (tiling.cluster_m * a_bytes + tiling.cluster_n * b_bytes) *
           (tiling.cluster_split_k ? query.call->work.splits : 1) * query.rates->cluster_traffic;
}

/* Clusters that need the same part of the larger operand do not share their loads as neighbouring
 * blocks do, and fare as if some of it came from memory again. */
static double reread_bytes(struct cost_query query, struct hopper_tiling tiling)
{
    const gemm_args *args = &query.call->work.first;
    bool is_a = tiling.n < tiling.m;
    double sharers = (double)MAX(is_a ? tiling.columns : tiling.rows, 1);
    if (query.call->work.ends.axis || !is_clustered(tiling))
        return 0;
    return query.rates->rereading * (1 - 1 / sharers) * (double)MAX(tiling.m, tiling.n) *
           (double)args->k * (double)query.shape->count *
           pumice_type_bytes(is_a == tiling.swapped ? args->b.type : args->a.type);
}

/* A tile's k takes as long as the slowest of the tensor cores, the SM's intake and the L2 cache,
 * and even a cache that keeps up slows it a little. */
static double cost_of(struct cost_query query, struct hopper_tiling tiling)
{
    const struct gemm_rates *rates = query.rates;
    const gemm_work *work = &query.call->work;
    const gemm_args *args = &work->first;
    double a_bytes =
        bytes_of_lines(query, tiling.swapped ? args->b : args->a, tiling.m, tiling.tile_m);
    double b_bytes =
        bytes_of_lines(query, tiling.swapped ? args->a : args->b, tiling.n, tiling.tile_n);

    struct jobs jobs = jobs_of(query, tiling);
    double product_ns = cores_ns(query, tiling, jobs.width);
    double intake_ns = (a_bytes + b_bytes) / rates->intake_rate;
    double cache_ns = traffic_of(query, tiling, a_bytes, b_bytes) /
                      (rates->tma_rate * query.call->queue->device->chip->compute_units);
    double depth =
        (double)round_up(work->ends.axis ? query.shape->k : work->split_depth, HOPPER_BOX);
    double values = (double)round_up(MIN(tiling.m, tiling.tile_m), HOPPER_WARP_ROWS) * jobs.width;
    int64_t waves = MAX(divide_up(jobs.count, tiling.resident), 1);

    double k_ns =
        overlapped(product_ns, intake_ns, (double)divide_up(jobs.count, waves) * cache_ns);
    double ns = (double)waves * depth * k_ns + stores_ns(query, tiling, values, waves) +
                (double)jobs.count * depth * cache_ns * rates->tma_drag;
    return surroundings_ns(query, tiling, values) +
           overlapped(ns, memory_ns(query, least_bytes(query) + reread_bytes(query, tiling)), 0);
}

struct hopper_tiling hopper_tiling_of(const struct gemm_call *call)
{
    static const int clusters[][2] = {{2, 1}, {1, 2}, {4, 1}, {4, 2}};
    struct gemm_shape shape = gemm_shape_of(call);
    struct cost_query query = {call, &shape, &gemm_rates};
    const struct hopper_tiling alone = fit(call, 1, 1);
    struct hopper_tiling best = alone;
    double least = cost_of(query, alone);
    for (int i = 0; i < COUNT_OF(clusters); i++) {
        int high = clusters[i][0], wide = clusters[i][1];
        if (high > alone.rows || wide > (call->work.ends.axis == RAGGED_M ? 1 : alone.columns) ||
            high * wide > call->queue->device->chip->compute_units)
            continue;
        struct hopper_tiling other = fit(call, high, wide);
        double cost = cost_of(query, other);
        if (cost < least)
            least = cost, best = other;
    }
    return best;
}

double hopper_cost(struct cost_query query)
{
    return cost_of(query, hopper_tiling_of(query.call));
}
