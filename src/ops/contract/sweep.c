/* Orders and merges a sweep's axes, and shares it among a GPU's threads or the CPU's. */
#include "ops/contract/sweep.h"

#include <stdlib.h>

#include "base/cpu_count.h"
#include "base/number.h"
#include "base/pool.h"
#include "base/util.h"
#include "kernels/divisor.h"
#include "ops/gemm/gemm.h"

enum {
    SHORT_AXIS = 8,       /* is not worth running along */
    TASK_TERMS = 1 << 15, /* fewer are not worth a task on the CPU */
    ENOUGH_TASKS = 64,    /* whatever the number of threads, so that it changes no bit */
    UNIT_THREADS = 1024,  /* that keep a compute unit busy */
};

static bool is_summed(const struct sweep_axis *axis)
{
    return !axis->steps[OF_C];
}

static pumice_type sum_type(const struct sweep *sweep)
{
    return type_info(sweep->types[OF_A]).accumulator;
}

/* ---- The order of the axes ---- */

static int64_t places_in(const struct sweep *sweep, enum tensor tensor)
{
    int64_t count = 1;
    for (const struct sweep_axis *axis = sweep->axes; axis < sweep->axes + sweep->rank; axis++)
        count *= axis->steps[tensor] ? axis->size : 1;
    return count;
}

/* The tensor whose layout counts most is the largest, and C before an equal one. */
static enum tensor leader_of(const struct sweep *sweep)
{
    enum tensor leader = places_in(sweep, OF_B) > places_in(sweep, OF_A) ? OF_B : OF_A;
    return places_in(sweep, OF_C) >= places_in(sweep, leader) ? OF_C : leader;
}

/* Sums are quickest where it is B that is broadcast. */
static void swap_operands(struct sweep *sweep)
{
    void *data = sweep->data[OF_A];
    pumice_type type = sweep->types[OF_A];
    sweep->data[OF_A] = sweep->data[OF_B], sweep->data[OF_B] = data;
    sweep->types[OF_A] = sweep->types[OF_B], sweep->types[OF_B] = type;
    for (struct sweep_axis *axis = sweep->axes; axis < sweep->axes + sweep->rank; axis++)
        *axis = (struct sweep_axis){axis->size,
                                    {axis->steps[OF_B], axis->steps[OF_A], axis->steps[OF_C]}};
}

/* An axis that the leader lacks comes after those that it has. */
static uint64_t distance_along(const struct sweep_axis *axis, enum tensor leader)
{
    return (uint64_t)llabs(axis->steps[leader]) - 1;
}

static bool goes_before(const struct sweep_axis *a, const struct sweep_axis *b, enum tensor leader)
{
    return is_summed(a) != is_summed(b) ? is_summed(b)
                                        : distance_along(a, leader) < distance_along(b, leader);
}

static void move_axis(struct sweep *sweep, int from, int to)
{
    struct sweep_axis moved = sweep->axes[from];
    for (; from > to; from--)
        sweep->axes[from] = sweep->axes[from - 1];
    sweep->axes[to] = moved;
}

static bool continues(const struct sweep_axis *axis, const struct sweep_axis *before)
{
    for (enum tensor tensor = OF_A; tensor < TENSORS; tensor++)
        if (axis->steps[tensor] != before->steps[tensor] * before->size)
            return false;
    return true;
}

/* The results' axes come first. Returns how many they are. */
static int order_axes(struct sweep *sweep, enum tensor leader)
{
    for (int i = 1; i < sweep->rank; i++) {
        int to = i;
        while (to > 0 && goes_before(&sweep->axes[i], &sweep->axes[to - 1], leader))
            to--;
        move_axis(sweep, i, to);
    }
    int kept = 0, results = 0;
    for (const struct sweep_axis *axis = sweep->axes; axis < sweep->axes + sweep->rank; axis++)
        if (kept && continues(axis, &sweep->axes[kept - 1])) {
            sweep->axes[kept - 1].size *= axis->size;
        } else if (axis->size > 1) {
            results += !is_summed(axis);
            sweep->axes[kept++] = *axis;
        }
    sweep->rank = kept;
    return results;
}

/* Of a sweep without sums: the axis along which an operand's elements are neighbours, if
 * it is no smaller than the other and is read across its rows. Otherwise 0. */
static int crossing_axis(const struct sweep *sweep)
{
    for (enum tensor t = OF_A; t <= OF_B; t++) {
        if (places_in(sweep, t) < places_in(sweep, t == OF_A ? OF_B : OF_A))
            continue;
        for (int own = 1; own < sweep->rank; own++)
            if (llabs(sweep->axes[own].steps[t]) == 1 && llabs(sweep->axes[0].steps[t]) > 1)
                return own;
    }
    return 0;
}

/* Where an operand is read across its rows, each cache line would be fetched for one element. Its
 * own axis is then made the second, and a long first is cut, if it can be, to about `width`. */
static int tile_transposition(struct sweep *sweep, int results, int64_t width)
{
    int own = crossing_axis(sweep);
    if (!own)
        return results;
    move_axis(sweep, own, 1);
    struct sweep_axis *first = &sweep->axes[0], rest = *first;
    int64_t piece = 2 * width;
    while (piece >= width / 2 && first->size % piece)
        piece--;
    if (piece < width / 2 || first->size <= 8 * width || sweep->rank >= SWEPT_AXES)
        return results;
    first->size = piece, rest.size /= piece;
    for (enum tensor tensor = OF_A; tensor < TENSORS; tensor++)
        rest.steps[tensor] *= piece;
    sweep->axes[sweep->rank++] = rest;
    move_axis(sweep, sweep->rank - 1, 2);
    return results + 1;
}

/* The CPU's vectors need a long axis more than a near one. */
static void lead_with_a_long_axis(struct sweep *sweep, int first, int end)
{
    int axis = first;
    while (axis < end && sweep->axes[axis].size < SHORT_AXIS)
        axis++;
    if (axis < end)
        move_axis(sweep, axis, first);
}

/* ---- Strips and tiles, for a GPU ---- */

/* Whether strips of neighbours along the axis would be aligned vectors of halves. */
static bool can_pack(const struct sweep *sweep, const struct sweep_axis *along, int length)
{
    if (along->size % length && along->size < 8 * (int64_t)length)
        return false;
    for (enum tensor tensor = OF_A; tensor < TENSORS; tensor++) {
        if (!along->steps[tensor])
            continue;
        if (along->steps[tensor] != 1 || pumice_type_bytes(sweep->types[tensor]) != 2)
            return false;
        for (const struct sweep_axis *axis = sweep->axes; axis < sweep->axes + sweep->rank; axis++)
            if (axis != along && axis->steps[tensor] % PACKED_HALVES)
                return false;
    }
    return true;
}

static struct strips strips_along(const struct sweep *sweep, int index, uint32_t gap_bits)
{
    const struct sweep_axis *axis = &sweep->axes[index];
    struct strips strips = {index, (uint32_t)axis->size, gap_bits};
    for (enum tensor tensor = OF_A; tensor < TENSORS; tensor++)
        strips.steps[tensor] = axis->steps[tensor] * (1 << gap_bits);
    return strips;
}

/* Strips run along the longest axis, where the least is wasted at the end. If neighbouring threads
 * take neighbouring strips, up to 32 interleave, so that each of a wave's loads is contiguous. */
static struct strips longest_strips(const struct sweep *sweep, int first, int length,
                                    bool side_by_side)
{
    int longest = first;
    for (int i = first; i < sweep->rank; i++)
        longest = sweep->axes[i].size > sweep->axes[longest].size ? i : longest;
    uint32_t bits = 0;
    for (; side_by_side && bits < 5; bits++) {
        int64_t strips_each = longest != first ? 8 : length == REDUCE_STRIP && bits >= 3 ? 2 : 1;
        if (strips_each * length << bits >= sweep->axes[longest].size)
            break;
    }
    return strips_along(sweep, longest, bits);
}

/* Of the terms' axes: the one along which B's elements are neighbours, if neighbouring threads read
 * it across its rows. Strips along it use whole cache lines. Otherwise -1. */
static int crossing_terms(const struct sweep *sweep, int first)
{
    for (int own = first + 1; own < sweep->rank && llabs(sweep->axes[first].steps[OF_B]) > 1; own++)
        if (llabs(sweep->axes[own].steps[OF_B]) == 1 && sweep->axes[own].size >= REDUCE_STRIP)
            return own;
    return -1;
}

/* Cuts one of the axes from `first` on into strips. */
static struct strips cut_strips(struct sweep *sweep, int first, int length, bool side_by_side)
{
    if (first == sweep->rank)
        return (struct strips){0};
    int own = side_by_side && is_summed(&sweep->axes[first]) ? crossing_terms(sweep, first) : -1;
    if (side_by_side && can_pack(sweep, &sweep->axes[first], length))
        own = first;
    struct strips strips =
        own >= 0 ? strips_along(sweep, own, 0) : longest_strips(sweep, first, length, side_by_side);
    sweep->axes[strips.axis].size = divide_up(strips.size, (int64_t)length << strips.gap_bits)
                                    << strips.gap_bits;
    return strips;
}

/* A transposition goes through shared memory if its tiles would be a quarter full or more. */
static bool cut_tiles(struct sweep *sweep, sweep_args *args)
{
    int own = crossing_axis(sweep);
    if (!own || MIN(sweep->axes[0].size, TILE_WIDTH) * MIN(sweep->axes[own].size, TILE_HEIGHT) <
                    TILE_WIDTH * TILE_HEIGHT / 4)
        return false;
    move_axis(sweep, own, 1);
    struct sweep_axis *first = &sweep->axes[0], *second = &sweep->axes[1];
    args->strips = strips_along(sweep, 1, 0);
    args->tiles.width = (uint32_t)first->size;
    for (enum tensor tensor = OF_A; tensor <= OF_B; tensor++)
        args->tiles.turns[tensor] =
            llabs(second->steps[tensor]) == 1 && llabs(first->steps[tensor]) > 1;
    first->size = divide_up(first->size, TILE_WIDTH);
    second->size = divide_up(second->size, TILE_HEIGHT);
    return true;
}

/* ---- One launch ---- */

static struct axis_range describe_axes(const struct sweep *sweep, int first, int end,
                                       sweep_args *args)
{
    struct axis_range range = {first, end, 1};
    for (int i = first; i < end; i++) {
        const struct sweep_axis *axis = &sweep->axes[i];
        struct wide_divisor by = wide_divisor_of((uint32_t)axis->size);
        args->axes[i] =
            (struct swept_axis){by.value,
                                2 * by.reciprocal,
                                by.shift,
                                {axis->steps[OF_A], axis->steps[OF_B], axis->steps[OF_C]}};
        range.count *= by.value;
    }
    return range;
}

static bool has_sums(const sweep_args *args)
{
    return args->terms.end > args->terms.first;
}

/* There are as few parts as fill the chip, but up to 32 neighbours read along a row. Returns the
 * number of splits: as many as run at once, if that saves the time of the launch that adds them. */
static int64_t share_among_threads(const pumice_device *device, sweep_args *args)
{
    enum { STRIPS_IN_A_LAUNCH = 4 };
    int64_t results = args->results.count, strips = args->terms.count;
    int64_t room = (int64_t)device->chip->compute_units * UNIT_THREADS, parts = 1;
    int64_t least = args->along_terms ? MIN(32, MAX(8, strips / 2)) : 1;
    int64_t most = SWEEP_THREADS / (args->along_terms ? 1 : MIN(results, 32));
    for (; 2 * parts <= MIN(most, strips) && (parts < least || parts * results < room); parts *= 2)
        args->part_bits++;
    args->blocks = (uint32_t)divide_up(results, args->tiles.width ? 1 : SWEEP_THREADS / parts);
    int64_t each = strips / parts;
    int64_t splits = MAX(1, MIN(room / ((int64_t)args->blocks * SWEEP_THREADS), each));
    return each - each / splits >= STRIPS_IN_A_LAUNCH ? splits : 1;
}

/* A task of a transposition has enough rows to use the whole of each cache line that it reads. */
static int64_t share_among_tasks(const struct sweep *sweep, sweep_args *args)
{
    enum { LONG_RUN = 1024, TRANSPOSED_ROWS = 16 };
    int64_t results = args->results.count, terms = args->terms.count;
    int64_t each = MAX(divide_up(TASK_TERMS, terms), args->along_terms ? 1 : LONG_RUN);
    if (!has_sums(args) && crossing_axis(sweep))
        each = MAX(each, TRANSPOSED_ROWS * sweep->axes[0].size);
    args->blocks = (uint32_t)divide_up(results, each);
    int64_t splits =
        MIN(ENOUGH_TASKS / args->blocks, MIN(terms * MIN(results, each) / TASK_TERMS, terms / 64));
    return splits < 4 ? 1 : splits;
}

/* Whether neighbouring threads, or the lanes of the CPU's vectors, should take terms of one sum. */
static bool runs_along_terms(const struct sweep *sweep, int results, enum tensor leader,
                             bool on_gpu)
{
    const struct sweep_axis *result = &sweep->axes[0], *term = &sweep->axes[results];
    if (!results || results == sweep->rank)
        return results < sweep->rank;
    if (!on_gpu && MIN(term->size, result->size) < SHORT_AXIS)
        return term->size > result->size;
    return distance_along(term, leader) < distance_along(result, leader);
}

/* Whether it copies or multiplies rows that the CPU can take as vectors. Even short ones then take
 * less time than a long axis would, whose elements must be gathered and scattered. */
static bool goes_by_rows(const struct sweep *sweep, int results)
{
    const struct sweep_axis *row = &sweep->axes[0];
    if (results < 2 || results < sweep->rank || sweep->beta != 0 || row->steps[OF_C] != 1)
        return false;
    for (enum tensor t = OF_A; t < TENSORS; t++)
        if ((row->steps[t] != 0 && row->steps[t] != 1) ||
            ((t != OF_B || sweep->data[t]) && is_half(sweep->types[t])))
            return false;
    return row->size >= SHORT_AXIS / 2 || row[1].size >= SHORT_AXIS;
}

static sweep_args plan(const pumice_device *device, struct sweep *sweep)
{
    bool on_gpu = device_runs_kernels(device);
    if (leader_of(sweep) == OF_B)
        swap_operands(sweep);
    sweep_args args = {{sweep->data[OF_A], sweep->data[OF_B], sweep->data[OF_C]},
                       {sweep->types[OF_A], sweep->types[OF_B], sweep->types[OF_C]},
                       .alpha = sweep->alpha,
                       .beta = sweep->beta};
    enum tensor leader = leader_of(sweep);
    int results = order_axes(sweep, leader);
    if (leader == OF_C && results == sweep->rank && !(on_gpu && cut_tiles(sweep, &args)))
        results = tile_transposition(sweep, results, on_gpu ? 8 : 128);
    if (!on_gpu && !goes_by_rows(sweep, results)) {
        lead_with_a_long_axis(sweep, 0, results);
        lead_with_a_long_axis(sweep, results, sweep->rank);
    }
    args.along_terms = runs_along_terms(sweep, results, leader, on_gpu);
    if (on_gpu && results < sweep->rank)
        args.strips = cut_strips(sweep, results, REDUCE_STRIP, args.along_terms);
    else if (on_gpu && !args.tiles.width)
        args.strips = cut_strips(sweep, 0, RESULT_STRIP, true);
    args.results = describe_axes(sweep, 0, results, &args);
    args.terms = describe_axes(sweep, results, sweep->rank, &args);
    int64_t splits = on_gpu ? share_among_threads(device, &args) : share_among_tasks(sweep, &args);
    args.split_terms = (uint32_t)divide_up(args.terms.count, splits);
    args.splits = (uint32_t)divide_up(args.terms.count, args.split_terms);
    return args;
}

#if defined(__x86_64__)
#define LOOP(name) \
    (cpu_isa() == ISA_AVX512 ? name##_avx512 : cpu_isa() == ISA_AVX2 ? name##_avx2 : name##_generic)
#else
#define LOOP(name) name##_generic
#endif

static bool is_one_value(const sweep_args *args, enum tensor tensor)
{
    bool moves = false;
    for (int i = 0; i < args->terms.end; i++)
        moves |= args->axes[i].steps[tensor] != 0;
    return args->data[tensor] && !moves;
}

/* A sum or a copy of one tensor arrives as its product with a 1, which need not be multiplied by.
 */
static void run_on_host(const void *arguments)
{
    sweep_args args = *(const sweep_args *)arguments;
    if (is_one_value(&args, OF_B) && element_get(args.data[OF_B], args.types[OF_B], 0) == 1)
        args.data[OF_B] = NULL;
    pool_run(MOST_THREADS, (int64_t)args.blocks * args.splits,
             args.types[OF_A] == PUMICE_F64 ? LOOP(dsweep) : LOOP(ssweep), &args);
}

static pumice_status launch(pumice_queue *queue, const sweep_args *args)
{
    const char *name = has_sums(args) ? "reduce" : args->tiles.width ? "transpose" : "elementwise";
    if (!device_runs_kernels(queue->device))
        return queue_run(queue, name, run_on_host, args, sizeof *args);
    const pumice_kernel *kernel;
    TRY(builtin_kernel(queue->device,
                       VARIANT(FAMILY_SWEEP, type_info(args->types[OF_A]).accumulator), name,
                       &kernel));
    return gemm_launch(queue, kernel,
                       (struct launch){.blocks = (uint64_t)args->blocks * args->splits,
                                       .arguments = args,
                                       .argument_bytes = sizeof *args});
}

/* Sends the splits' sums to the workspace, and makes `sweep` the one that adds them up. */
static void divert_splits(struct sweep *sweep, sweep_args *args, void *workspace)
{
    int64_t step = 1;
    for (sweep->rank = 0; sweep->rank < args->results.end;
         step *= sweep->axes[sweep->rank++].size) {
        struct sweep_axis *axis = &sweep->axes[sweep->rank];
        args->axes[sweep->rank].steps[OF_C] = axis->steps[OF_A] = step;
        axis->steps[OF_B] = 0;
    }
    sweep->axes[sweep->rank++] = (struct sweep_axis){args->splits, {step}};
    args->data[OF_C] = sweep->data[OF_A] = workspace;
    args->types[OF_C] = sweep->types[OF_A] = sum_type(sweep);
    sweep->data[OF_B] = NULL;
    args->alpha = 1, args->beta = 0;
}

/* Its large frame stays out of run_pieces's. */
__attribute__((noinline)) static pumice_status
run_launches(pumice_queue *queue, const struct sweep *sweep, void *workspace)
{
    struct sweep ordered = *sweep;
    sweep_args args = plan(queue->device, &ordered);
    if (args.splits > 1) {
        divert_splits(&ordered, &args, workspace);
        TRY(launch(queue, &args));
        args = plan(queue->device, &ordered);
        args.splits = 1, args.split_terms = args.terms.count;
    }
    return launch(queue, &args);
}

/* ---- Sweeps too large for one ---- */

/* The axis to cut in two, or -1 if the kernels can number all the places. */
static int axis_to_cut(const struct sweep *sweep)
{
    int64_t counts[2] = {1, 1};
    int longest[2] = {-1, -1}, shortest = -1, rank = 0;
    for (int i = 0; i < sweep->rank; i++) {
        const struct sweep_axis *axis = &sweep->axes[i];
        int kind = is_summed(axis);
        if (axis->size == 1)
            continue;
        rank++;
        counts[kind] *= axis->size;
        if (longest[kind] < 0 || axis->size > sweep->axes[longest[kind]].size)
            longest[kind] = i;
        if (shortest < 0 || axis->size < sweep->axes[shortest].size)
            shortest = i;
    }
    return counts[0] > INT32_MAX   ? longest[0]
           : counts[1] > INT32_MAX ? longest[1]
           : rank > SWEPT_AXES     ? shortest
                                   : -1;
}

static void move_along(struct sweep *sweep, const struct sweep_axis *axis, int64_t places)
{
    for (enum tensor t = OF_A; t < TENSORS; t++)
        if (sweep->data[t])
            sweep->data[t] = (char *)sweep->data[t] +
                             places * axis->steps[t] * pumice_type_bytes(sweep->types[t]);
}

/* Where a sum is cut, the later pieces add to C. */
// NOLINTNEXTLINE(misc-no-recursion): each level halves an axis
static pumice_status run_pieces(pumice_queue *queue, struct sweep *sweep, void *workspace)
{
    int cut = axis_to_cut(sweep);
    if (cut < 0)
        return run_launches(queue, sweep, workspace);
    struct sweep_axis *axis = &sweep->axes[cut];
    int64_t size = axis->size, half = size / 2;
    double beta = sweep->beta;
    axis->size = half;
    TRY(run_pieces(queue, sweep, workspace));
    axis->size = size - half;
    sweep->beta = is_summed(axis) ? 1 : beta;
    move_along(sweep, axis, half);
    TRY(run_pieces(queue, sweep, workspace));
    move_along(sweep, axis, -half);
    axis->size = size, sweep->beta = beta;
    return PUMICE_OK;
}

pumice_status sweep_enqueue(pumice_queue *queue, const struct sweep *sweep, void *workspace)
{
    struct sweep whole = *sweep;
    TRY(queue_lock(queue));
    return queue_unlock(queue, run_pieces(queue, &whole, workspace));
}

/* A sweep that is cut gets the most that any piece could need. */
int64_t sweep_workspace_bytes(const pumice_device *device, const struct sweep *sweep)
{
    int64_t bytes = pumice_type_bytes(sum_type(sweep));
    if (axis_to_cut(sweep) >= 0)
        return bytes * (device_runs_kernels(device)
                            ? (int64_t)UNIT_THREADS * device->chip->compute_units
                            : (int64_t)ENOUGH_TASKS * TASK_TERMS);
    struct sweep ordered = *sweep;
    sweep_args args = plan(device, &ordered);
    return args.splits > 1 ? bytes * args.splits * args.results.count : 0;
}
