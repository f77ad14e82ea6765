/* The host's side of kernels/gemm/small/: how many items a block takes, and where they lie in its
 * shared memory. */
#include "base/util.h"
#include "kernels/gemm/small/args.h"
#include "ops/gemm/gemm.h"

_Static_assert(USUAL_STRIDE_LIMIT * sizeof(double) - 1 <= UINT32_MAX, "the kernel's strides fit");

enum {
    MOST_PADDING = 4 * SMALL_CHUNK, /* that pitch_for() adds to a run */
    USUAL_BYTES = 27 * 1024,        /* of a block, so that eight fit in an SM of Hopper's */
    LARGE_BYTES = 40 * 1024,
    USUAL_RESIDENT = 6, /* as many blocks as the registers of f32 and f64 allow */
    SM_BYTES = USUAL_RESIDENT * USUAL_BYTES,
    SM_THREADS = 1024,
};

/* ---- Shared memory ---- */

/* Whether runs that are so far apart would mostly start on the same few banks. A load for the
 * tensor cores touches fewer runs than one for FMAs does. */
static bool is_round(const small_args *launch, int64_t pitch)
{
    return (pitch % 32 == 0 && !launch->by_warps) || (pitch > 32 && (pitch + 5) % 64 <= 10);
}

/* Whether runs that are `stride` apart can be copied as one. */
static bool can_join(const small_args *launch, int64_t run_bytes, int64_t stride)
{
    return stride < run_bytes + SMALL_CHUNK && !is_round(launch, stride);
}

/* The tensor cores then take two chunks of each row at a time, and not one. */
static bool has_wide_steps(const small_args *launch)
{
    return launch->by_warps && launch->work.first.a.type == PUMICE_F64;
}

/* The least pitch that keeps the stride's alignment, gives no two runs one chunk, and is not round.
 */
static int64_t pitch_for(const small_args *launch, int64_t bytes, int64_t stride, bool aligned)
{
    int64_t least = aligned ? bytes : bytes + SMALL_CHUNK - 1;
    int64_t pitch = least + ((stride - least) & (SMALL_CHUNK - 1));
    return is_round(launch, pitch) ? pitch + (SMALL_CHUNK << has_wide_steps(launch)) : pitch;
}

/* Small teams start fewer runs, and large ones read longer pieces. A team is larger still if
 * threads are to spare, but never larger than its run. */
static uint32_t team_bits(const small_args *launch, int64_t run_bytes, int64_t runs)
{
    uint32_t bits = 0, usual = has_wide_steps(launch) ? 4 : 2;
    while (SMALL_CHUNK << bits < run_bytes &&
           (bits < usual || runs << (bits + 1) <= launch->threads))
        bits++;
    return bits;
}

/* Puts an operand's share at `*used` bytes into shared memory, and adds its own. */
static struct small_operand place_operand(const small_args *launch, bool of_a, int64_t *used)
{
    const gemm_work *work = &launch->work;
    int64_t items = launch->items;
    struct gemm_operand operand = of_a ? work->first.a : work->first.b;
    int64_t bytes = pumice_type_bytes(operand.type), k = MAX(work->first.k, 1);
    int64_t lines = MAX(of_a ? work->first.m : work->first.n, 1);
    int64_t rows = is_k_major(operand) ? lines : k, run = (is_k_major(operand) ? k : lines) * bytes;
    int64_t stride = rows > 1 ? operand.stride * bytes : run;
    int64_t step = (of_a ? work->a_step : work->b_step) * bytes;
    int64_t extent = (rows - 1) * stride + run;

    bool joins_rows = rows == 1 || can_join(launch, run, stride);
    bool joins_items = !step || (joins_rows && can_join(launch, extent, step));
    bool aligned = is_aligned(operand.data, SMALL_CHUNK) &&
                   (step | (joins_rows ? 0 : stride)) % SMALL_CHUNK == 0;
    int64_t row_pitch = joins_rows ? stride : pitch_for(launch, run, stride, aligned);
    int64_t item_bytes = (rows - 1) * row_pitch + run;
    int64_t item_pitch = joins_items ? step : pitch_for(launch, item_bytes, step, aligned);
    int64_t share_bytes = (items - 1) * item_pitch + item_bytes;
    if (joins_rows)
        run = joins_items ? share_bytes : item_bytes;

    int64_t at = *used;
    *used += round_up(share_bytes, SMALL_CHUNK) + SMALL_CHUNK;
    uintptr_t end = (uintptr_t)operand.data + (uintptr_t)((work->count - 1) * step + extent);
    uintptr_t chunks_end = end - end % SMALL_CHUNK;
    uintptr_t reach = (uintptr_t)((items - 1) * step + extent);
    return (struct small_operand){
        .end = end,
        .last_inside = chunks_end > reach ? chunks_end - reach : 0,
        .item_stride = (uint32_t)step,
        .row_stride = (uint32_t)stride,
        .at = (uint32_t)at,
        .item_pitch = (uint32_t)item_pitch,
        .row_pitch = (uint32_t)row_pitch,
        .line_pitch = (uint32_t)(is_k_major(operand) ? row_pitch : bytes),
        .k_pitch = (uint32_t)(is_k_major(operand) ? bytes : row_pitch),
        .has_pairs = is_k_major(operand) && is_aligned(operand.data, 4) && (stride | step) % 4 == 0,
        .run_bytes = (int32_t)run,
        .items = (uint32_t)(joins_items ? 1 : items),
        .runs = divisor_of(joins_rows ? 1 : rows),
        .team_bits = team_bits(launch, run, (joins_items ? 1 : items) * (joins_rows ? 1 : rows)),
    };
}

/* The k that the tensor cores read, which is in whole steps. */
static int64_t depth_read(const gemm_args *args)
{
    return round_up(MAX(args->k, 1), SMALL_WARP_DEPTH(pumice_type_bytes(args->a.type)));
}

static int64_t result_bytes(const gemm_work *work, int64_t cells)
{
    return round_up(cells + 3, SMALL_SWIZZLE) * accumulator_bytes(work);
}

/* Lays out a block of that many items, and gives its bytes. */
static int64_t place_all(small_args *launch, int64_t items)
{
    const gemm_work *work = &launch->work;
    int64_t used = result_bytes(work, items * launch->item_cells);
    int64_t beyond = launch->by_warps ? depth_read(&work->first) - work->first.k : 0;
    launch->items = (uint32_t)items;
    launch->a = place_operand(launch, true, &used);
    int64_t read_of_a = used + beyond * launch->a.k_pitch;
    launch->b = place_operand(launch, false, &used);
    return MAX(read_of_a, used + beyond * launch->b.k_pitch);
}

/* No strides can make place_operand() give one item more. */
static int64_t most_bytes(struct gemm_operand operand, int64_t lines, int64_t k)
{
    return lines * k * pumice_type_bytes(operand.type) +
           ((is_k_major(operand) ? lines : k) + 1) * MOST_PADDING;
}

static const char *refusal(const struct gemm_call *call)
{
    const gemm_work *work = &call->work;
    const gemm_args *args = &work->first;
    if (is_grouped(call) || work->indirect)
        return "takes only strided batches";
    if ((args->a.stride | args->b.stride | work->a_step | work->b_step) >= USUAL_STRIDE_LIMIT)
        return "takes only strides and steps below 2^29";
    bool fits = args->m <= call->kernel->tile_m && args->n <= call->kernel->tile_n &&
                args->k <= SMALL_SHARED_BYTES &&
                most_bytes(args->a, args->m, depth_read(args)) +
                        most_bytes(args->b, args->n, depth_read(args)) +
                        result_bytes(work, args->m * round_up(args->n, 4)) <=
                    SMALL_SHARED_BYTES;
    return fits ? NULL : "takes only products that fit in shared memory";
}

/* ---- The work ---- */

/* About how many instructions a warp takes for one tile, or for a tile in each of its threads. */
static int64_t turn_instructions(const small_args *launch)
{
    const gemm_args *args = &launch->work.first;
    int bytes = pumice_type_bytes(args->a.type);
    int64_t steps = divide_up(args->k, SMALL_WARP_DEPTH(bytes));
    return launch->by_warps ? (280 + 60 * steps) * SMALL_WARP_COLUMNS(bytes) / 32
                            : 200 + (bytes == 4 ? 40 : 64) * args->k;
}

static void set_tiles(small_args *launch, bool by_warps)
{
    const gemm_args *args = &launch->work.first;
    int columns = by_warps ? SMALL_WARP_COLUMNS(pumice_type_bytes(args->a.type)) : SMALL_SQUARE;
    int64_t down = divide_up(MAX(args->m, 1), by_warps ? SMALL_WARP_ROWS : SMALL_SQUARE);
    int64_t across = divide_up(MAX(args->n, 1), columns);
    launch->by_warps = by_warps;
    launch->tile_rows = (uint32_t)down;
    launch->tiles = divisor_of(down * across);
    launch->row_tiles = divisor_of(across);
}

/* How many times some warp of a block takes a tile, or a tile in each of its threads. */
static int64_t turns_of(const small_args *launch)
{
    return divide_up((int64_t)launch->items * launch->tiles.value, launch->by_warps ? 1 : 32);
}

/* Takes the way with the fewer instructions. But f32 goes to the f64 tensor cores only where those
 * are as fast as its FMAs. */
static void choose_tiles(const pumice_device *device, small_args *launch)
{
    set_tiles(launch, false);
    if (launch->work.first.a.type == PUMICE_F32 &&
        (!device_has(device, FEATURE_MMA_90) || device->chip->f64_slowdown > 2))
        return;
    int64_t by_threads = turns_of(launch) * turn_instructions(launch);
    set_tiles(launch, true);
    if (turns_of(launch) * turn_instructions(launch) >= by_threads)
        set_tiles(launch, false);
}

/* A block takes as many items as fit in USUAL_BYTES, but a short batch is spread over the whole
 * chip. Where few blocks will share an SM, each has more threads. */
static small_args plan(const pumice_device *device, const gemm_work *work, int64_t *shared_bytes)
{
    const gemm_args *args = &work->first;
    int64_t m = MAX(args->m, 1), n = MAX(args->n, 1);
    bool one_row =
        !args->bias && (m == 1 || args->ldc == n) && (work->count == 1 || work->c_step == m * n);
    int64_t row_cells = one_row ? n : round_up(n, 4);
    small_args launch = {
        *work,
        .one_row = one_row,
        .row_cells = (uint32_t)row_cells,
        .item_cells = (uint32_t)(m * row_cells),
        .quads = divisor_of(m * divide_up(n, 4)),
        .row_quads = divisor_of(divide_up(n, 4)),
    };
    int64_t one = place_all(&launch, 1), each = MAX(divide_up(place_all(&launch, 9) - one, 8), 1);
    int64_t places = (int64_t)USUAL_RESIDENT * device->chip->compute_units;
    int64_t spread = divide_up(MAX(work->count, 1), places);
    bool are_few = one > LARGE_BYTES || 2 * work->count <= places;
    launch.items = (uint32_t)MIN(1 + MAX(USUAL_BYTES - one, 0) / each, spread);
    launch.threads = are_few ? SMALL_MOST_THREADS : SMALL_MOST_THREADS / 2;
    choose_tiles(device, &launch);
    *shared_bytes = place_all(&launch, launch.items);
    return launch;
}

/* The call, as it would be with no gaps in its arrays. */
static gemm_work dense_work(struct cost_query query)
{
    const struct gemm_shape *shape = query.shape;
    gemm_work work = query.call->work;
    gemm_args *args = &work.first;
    args->a.data = args->b.data = args->bias = NULL;
    args->a.stride = shape->transpose_a ? shape->m : shape->k;
    args->b.stride = shape->transpose_b ? shape->k : shape->n;
    args->ldc = shape->n;
    work.a_step = shape->m * shape->k, work.b_step = shape->n * shape->k;
    work.c_step = shape->m * shape->n;
    return work;
}

/* An SM takes `tile_ns` to start and end a block, and `k_ns` for each instruction of its tiles. A
 * block waits `wait_ns` for memory, and then for its busiest warp. The times are a third too
 * short, as the other kernels' are for such small items. */
static double cost(struct cost_query query)
{
    enum { ISSUE_NS = 1 }; /* from one of a warp's instructions to the next */
    const pumice_device *device = query.call->queue->device;
    const struct tile_times *times = &query.call->kernel->times;
    gemm_work work = dense_work(query);
    int64_t bytes;
    small_args launch = plan(device, &work, &bytes);
    int64_t turns = turns_of(&launch);
    double instructions = (double)turn_instructions(&launch);
    int64_t resident = MIN(SM_BYTES / bytes, SM_THREADS / launch.threads);
    double ns = streaming_cost(
        query, (struct streaming_terms){
                   .blocks = (double)divide_up(work.count, launch.items),
                   .resident = (double)resident,
                   .block_ns = times->tile_ns + (double)turns * instructions * times->k_ns,
                   .wait_ns = times->wait_ns + (double)divide_up(turns, launch.threads / 32) *
                                                   instructions * ISSUE_NS,
                   .bytes = least_bytes(query),
               });
    /* The cost of Hopper's kernel is not too short where it reads the items in place. */
    if (query.shape->aligned && is_half(query.shape->type) && device_has(device, FEATURE_WGMMA))
        ns += 0.3 * (ns - query.rates->start_ns);
    return tensor_core_ns(query, ns);
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *kernel)
{
    int64_t shared_bytes;
    small_args launch = plan(call->queue->device, &call->work, &shared_bytes);
    return gemm_launch(
        call->queue, kernel,
        (struct launch){.blocks = (uint64_t)divide_up(call->work.count, launch.items),
                        .threads = (int)launch.threads,
                        .arguments = &launch,
                        .argument_bytes = sizeof launch,
                        .shared_bytes = (int)shared_bytes,
                        .most_shared_bytes = SMALL_SHARED_BYTES});
}

const struct gemm_family small_family = {
    .modules = FAMILY_GEMM_SMALL,
    .refusal = refusal,
    .cost = cost,
    .enqueue = enqueue,
};
