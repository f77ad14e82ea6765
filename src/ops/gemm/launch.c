/* What surrounds a family's kernel: the table of groups before it, and the sum of the splits after.
 * The workspace holds that table, the partial sums, and then what the family asks for. */
#include <string.h>

#include "base/util.h"
#include "kernels/gemm/arrange.h"
#include "kernels/gemm/ends.h"
#include "ops/gemm/gemm.h"

static int64_t tiles_of(const struct gemm_kernel *kernel, int64_t m, int64_t n)
{
    return divide_up(m, kernel->tile_m) * divide_up(n, kernel->tile_n);
}

int64_t gemm_tiles(const struct gemm_call *call)
{
    const gemm_work *work = &call->work;
    const struct gemm_kernel *kernel = call->kernel;
    int64_t m = work->first.m, n = work->first.n;
    if (work->ends.axis == RAGGED_M) /* each end may leave a tile all but empty */
        return tiles_of(kernel, m + MIN(work->ends.count, m - 1) * (kernel->tile_m - 1), n);
    if (work->ends.axis == RAGGED_N)
        return tiles_of(kernel, m, n + MIN(work->ends.count, n - 1) * (kernel->tile_n - 1));
    if (!call->groups)
        return work->count * tiles_of(kernel, m, n);
    int64_t tiles = 0;
    for (int64_t i = 0; i < work->count && tiles <= INT32_MAX; i++)
        tiles += tiles_of(kernel, call->groups[i].m, call->groups[i].n);
    return tiles;
}

static int64_t table_bytes(const struct gemm_call *call)
{
    bool needed = call->work.ends.axis ? !call->kernel->family->reads_ends
                                       : call->groups && call->kernel->info.runs == ON_GPU;
    return needed ? round_up(call->work.count * (int64_t)sizeof *call->groups, WORKSPACE_ALIGNMENT)
                  : 0;
}

static int64_t partial_quads(const gemm_work *work)
{
    return work->count * work->first.m * divide_up(work->first.n, 4);
}

static int64_t partial_bytes(const struct gemm_call *call)
{
    const gemm_work *work = &call->work;
    if (work->splits == 1 || cluster_use(call) == CLUSTER_SPLIT_K || repack_skews(call))
        return 0;
    int64_t quad_bytes = INT64_C(4) * accumulator_bytes(work);
    return round_up(work->splits * partial_quads(work) * quad_bytes, WORKSPACE_ALIGNMENT);
}

int64_t gemm_workspace_bytes(const struct gemm_call *call)
{
    const struct gemm_family *family = call->kernel->family;
    if (!call->work.count)
        return 0;
    return table_bytes(call) + partial_bytes(call) +
           (family->workspace_bytes ? family->workspace_bytes(call) : 0);
}

pumice_status gemm_launch(pumice_queue *queue, const pumice_kernel *kernel, struct launch launch)
{
    launch.pdl = device_has(queue->device, FEATURE_PDL);
    return queue_launch(queue, kernel, launch);
}

pumice_status gemm_enqueue_tiles(const struct gemm_call *call, const pumice_kernel *kernel)
{
    const gemm_work *work = &call->work;
    return gemm_launch(call->queue, kernel,
                       (struct launch){.blocks = (uint64_t)work->tiles * work->splits,
                                       .arguments = work,
                                       .argument_bytes = sizeof *work});
}

struct variant gemm_variant(const struct gemm_call *call, pumice_type type)
{
    const struct gemm_kernel *kernel = call->kernel;
    if (kernel->family->variant)
        return kernel->family->variant(call, type);
    return VARIANT(kernel->family->modules, type, LAYOUT_ANY, kernel->tile_m, kernel->tile_n,
                   .b_type = other_b_type(call, type));
}

static pumice_status find_product(const struct gemm_call *call, const pumice_kernel **kernel)
{
    return builtin_kernel(call->queue->device, gemm_variant(call, call->work.first.a.type), "gemm",
                          kernel);
}

static pumice_status find_sum(const struct gemm_call *call, const pumice_kernel **kernel)
{
    pumice_type type = has_eight_bits(call) ? PUMICE_I8 : call->work.first.a.type;
    return builtin_kernel(call->queue->device, VARIANT(FAMILY_GEMM_SUM, type), "gemm_sum", kernel);
}

static pumice_status find_writer(const struct gemm_call *call, const pumice_kernel **kernel)
{
    return builtin_kernel(call->queue->device, VARIANT(FAMILY_GEMM_ARRANGE),
                          call->groups ? "write_groups" : "tabulate_ends", kernel);
}

pumice_status gemm_load(const struct gemm_call *call)
{
    const pumice_kernel *kernel;
    if (call->kernel->info.runs == ON_GPU)
        TRY(find_product(call, &kernel));
    if (table_bytes(call) && call->kernel->info.runs == ON_GPU)
        TRY(find_writer(call, &kernel));
    if (partial_bytes(call))
        TRY(find_sum(call, &kernel));
    return call->kernel->family->load ? call->kernel->family->load(call) : PUMICE_OK;
}

static pumice_status write_table(struct gemm_call *call, struct gemm_group *table)
{
    const pumice_kernel *kernel;
    TRY(find_writer(call, &kernel));
    uint32_t tiles = 0;
    for (int64_t first = 0; first < call->work.count; first += GROUPS_PER_LAUNCH) {
        groups_args args = {table + first, MIN(GROUPS_PER_LAUNCH, call->work.count - first)};
        for (int i = 0; i < args.count; i++) {
            args.groups[i] = call->groups[first + i];
            args.groups[i].first_tile = tiles;
            tiles += (uint32_t)tiles_of(call->kernel, args.groups[i].m, args.groups[i].n);
        }
        TRY(gemm_launch(
            call->queue, kernel,
            (struct launch){.blocks = 1, .arguments = &args, .argument_bytes = sizeof args}));
    }
    return PUMICE_OK;
}

/* Bad ends could make groups overlap, and two threads would then write the same part of C. So a
 * group that starts inside an earlier one is left empty. */
static void tabulate_on_host(const void *arguments)
{
    const ends_args *args = arguments;
    int32_t furthest = 0;
    for (int32_t item = 0; item < args->work.count; item++) {
        check_end(&args->work, item, args->errors);
        struct gemm_group group = group_between_ends(&args->work, item);
        args->table[item] = group.start < furthest ? (struct gemm_group){0} : group;
        furthest = MAX(furthest, end_of(&args->work, item));
    }
}

static pumice_status tabulate_ends(const struct gemm_call *call, struct gemm_group *table)
{
    ends_args args = {call->work, table, call->queue->errors->sink, (uint32_t)call->kernel->tile_m,
                      (uint32_t)call->kernel->tile_n};
    if (call->kernel->info.runs == ON_CPU)
        return queue_run(call->queue, "tabulate_ends", tabulate_on_host, &args, sizeof args);
    const pumice_kernel *kernel;
    TRY(find_writer(call, &kernel));
    return gemm_launch(
        call->queue, kernel,
        (struct launch){.blocks = 1, .arguments = &args, .argument_bytes = sizeof args});
}

static pumice_status add_splits(const struct gemm_call *call)
{
    const pumice_kernel *kernel;
    TRY(find_sum(call, &kernel));
    int64_t threads = partial_quads(&call->work) * sum_ways(call->work.splits);
    return gemm_launch(call->queue, kernel,
                       (struct launch){.blocks = (uint64_t)divide_up(threads, kernel->threads),
                                       .arguments = &call->work,
                                       .argument_bytes = sizeof call->work});
}

pumice_status gemm_enqueue(struct gemm_call *call, char *workspace)
{
    gemm_work *work = &call->work;
    const pumice_kernel *kernel = NULL;
    if (call->kernel->info.runs == ON_GPU) {
        TRY(find_product(call, &kernel));
        work->tile_rows = (uint32_t)divide_up(work->first.m, call->kernel->tile_m);
        work->tile_columns = (uint32_t)divide_up(work->first.n, call->kernel->tile_n);
        work->tiles = (uint32_t)gemm_tiles(call);
    }
    if (table_bytes(call)) {
        struct gemm_group *table = (struct gemm_group *)workspace;
        TRY(call->groups ? write_table(call, table) : tabulate_ends(call, table));
        work->groups = table;
        workspace += table_bytes(call);
    }
    if (partial_bytes(call)) {
        work->partials = workspace;
        work->partial_stride = round_up(work->first.n, 4);
        workspace += partial_bytes(call);
    }
    call->workspace = workspace;
    TRY(call->kernel->family->enqueue(call, kernel));
    return work->partials ? add_splits(call) : PUMICE_OK;
}

pumice_status gemm_run_on_host(const struct gemm_call *call, const char *name,
                               host_function *function, const void *arguments, size_t bytes)
{
    if (!call->groups)
        return queue_run(call->queue, name, function, arguments, bytes);
    size_t table = (size_t)call->work.count * sizeof *call->groups;
    void *both = memcpy((char *)call->groups - bytes, arguments, bytes);
    return queue_run(call->queue, name, function, both, bytes + table);
}

void gemm_find_groups(gemm_work *work, const void *arguments, size_t bytes)
{
    if (work->groups && !work->ends.axis)
        work->groups = (const struct gemm_group *)((const char *)arguments + bytes);
}
