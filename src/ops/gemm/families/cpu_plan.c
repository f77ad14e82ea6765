/* How a call is cut into blocks for the CPU's threads, and where each keeps its slices. */
#include <unistd.h>

#include "base/util.h"
#include "ops/gemm/families/cpu_job.h"

enum {
    LONGEST_BLOCK = 2048,        /* its slice of A stays in the last cache */
    LONGEST_KEPT_BLOCK = 512,    /* whose sums are kept in the workspace until the end */
    PRODUCTS_PER_TASK = 1 << 16, /* fewer multiplications are not worth taking from the pool */
    ITEM_COST = 256,             /* of starting on a product, in multiplications */
    FEW_ROWS = 12,
    NARROW_BYTES = 1024, /* of a row of C, for which each value of A has few uses */
    SHALLOW_DEPTH = 64,
};

#if defined(__x86_64__)
#define LOOPS(name, isa) \
    ((isa) == ISA_AVX512 ? &name##_avx512 : (isa) == ISA_AVX2 ? &name##_avx2 : &name##_generic)
#else
#define LOOPS(name, isa) ((void)(isa), &name##_generic)
#endif

const struct cpu_gemm *cpu_loops(pumice_type type, enum isa isa)
{
    switch (type) {
    case PUMICE_I8:
    case FP8_TYPES:
    case PUMICE_F16:
    case PUMICE_BF16:
    case PUMICE_F32:     return LOOPS(sgemm, isa);
    case PUMICE_F64:     return LOOPS(dgemm, isa);
    case COMPLEX_TYPES:
    case NOT_GEMM_TYPES: break;
    }
    __builtin_unreachable();
}

static const struct cpu_integers *integer_loops(const struct kernel_info *kernel)
{
#if defined(__x86_64__)
    if (kernel->needs_vnni)
        return kernel->isa == ISA_AVX512 ? &vnni_integers_avx512 : &vnni_integers_avx2;
#endif
    return LOOPS(integers, kernel->isa);
}

static int64_t second_cache_bytes(void)
{
    static atomic_long known; /* asking takes a trip to the hypervisor */
    if (!known) {
        long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
        known = MIN(MAX(bytes, 256 * KIB), 2 * MIB);
    }
    return known;
}

int64_t piece_length(int64_t total, int64_t pieces, int64_t longest, int64_t multiple)
{
    pieces *= divide_up(divide_up(total, pieces), longest);
    return round_up(divide_up(total, pieces), multiple);
}

/* Tries each way to lay the threads over C. A thread's time is its products plus its packing. */
static void cut_into_blocks(struct job *job)
{
    enum { PACKING_COST = 16 }; /* of one value, in multiplications */
    const gemm_args *args = &job->work.first;
    enum ragged axis = job->work.ends.axis;
    bool keeps_sums = is_half(args->c_type) || (job->widened && args->m >= FEWEST_PACKED_ROWS);
    int64_t longest = keeps_sums || axis ? LONGEST_KEPT_BLOCK : LONGEST_BLOCK, least = INT64_MAX;
    /* The threads that share a product. With ends, any one may turn out to have all the work. */
    int sharing = axis ? job->threads : (int)divide_up(job->threads, job->work.count);
    for (int down = 1; down <= sharing; down++) {
        int64_t rows = piece_length(args->m, down, longest, job->loops->panel_rows);
        int64_t columns = piece_length(args->n, sharing / down, longest, job->loops->panel_columns);
        int64_t across = divide_up(args->n, columns), blocks = divide_up(args->m, rows) * across;
        int64_t time =
            divide_up(blocks, sharing) * (rows * columns + PACKING_COST * (rows + columns));
        if (time < least) {
            least = time;
            job->block_rows = rows;
            job->block_columns = columns;
            job->blocks_across = across;
            job->blocks_down = blocks / across;
        }
    }
    if (axis == RAGGED_M)
        job->blocks_down = MIN(job->blocks_down, job->threads);
    if (axis == RAGGED_N)
        job->blocks_across = MIN(job->blocks_across, job->threads);
    job->blocks = job->blocks_down * job->blocks_across;
}

static void lay_out_workspace(struct job *job)
{
    const gemm_args *args = &job->work.first;
    int64_t depth = job->by_rows ? 1 : MAX(MIN(args->k, MOST_DEPTH), 1),
            line_bytes = depth * job->real_bytes;
    int64_t widest = second_cache_bytes() / 2 / line_bytes;
    job->strip_columns = piece_length(job->block_columns, 1,
                                      job->integers ? MIN(widest, MOST_INTEGER_COLUMNS) : widest,
                                      job->loops->panel_columns);
    int64_t widened = MAX(MAX(job->block_rows, job->strip_columns) * depth, job->block_columns);
    int64_t room = job->widened            ? cpu_room_for_8bit(job)
                   : is_half(args->a.type) ? widened * job->real_bytes
                                           : 0;
    job->b_at = round_up(job->block_rows * line_bytes + PACKING_SLACK, 256);
    int64_t lines_of_b = MAX(job->strip_columns, 2 * (int64_t)job->loops->panel_columns);
    job->widened_at = job->b_at + round_up(lines_of_b * line_bytes, 256);
    job->accumulators_at = job->widened_at + round_up(room, 256);
    int64_t accumulators =
        job->widened || is_half(args->c_type) ? job->block_rows * job->block_columns : 0;
    job->thread_bytes = job->accumulators_at + round_up(accumulators * job->real_bytes, 256);
}

static int64_t real_bytes(const gemm_args *args)
{
    return args->a.type == PUMICE_F64 ? 8 : 4;
}

/* Packing is repaid by many uses of each value, and by operands that would otherwise come from
 * beyond the second cache for each use. A K-major A is read in long runs, and so may be larger. C
 * is both read and written. */
bool cpu_goes_unpacked(const gemm_args *args, int64_t rows, int64_t columns)
{
    int64_t row_bytes = columns * real_bytes(args), cache = second_cache_bytes();
    if (!args->k)
        return false;
    if (rows <= FEW_ROWS || (is_k_major(args->a) && row_bytes <= NARROW_BYTES))
        return true;
    /* Unpacked tiles go down C's columns. With little to compute, they would wait for its lines. */
    if (args->k < SHALLOW_DEPTH && rows * row_bytes > cache / 2)
        return false;
    double values = (double)(rows + columns) * (double)args->k + 2.0 * (double)(rows * columns);
    return values * (double)real_bytes(args) <= (double)cache * (is_k_major(args->a) ? 3 : 2);
}

/* A strip of B falls out of the first cache if it is deep, or if its rows all map to a few sets.
 * Enough rows of A then repay a dense copy of it. */
product_loop *cpu_loop_without_room(const struct cpu_gemm *loops, const gemm_args *args,
                                    int64_t rows, int64_t depth)
{
    enum { DENSE_BYTES = 512, CACHED_DEPTH = 128, MANY_ROWS = 64 };
    if (is_k_major(args->b))
        return depth <= loops->deepest_turned ? loops->multiply_turned : NULL;
    int64_t pitch = args->b.stride * real_bytes(args);
    bool conflicts = pitch % DENSE_BYTES == 0 && rows >= 2 * (int64_t)FEW_ROWS;
    bool is_deep = depth > CACHED_DEPTH && rows >= MANY_ROWS;
    return pitch > DENSE_BYTES && (conflicts || is_deep) ? NULL : loops->multiply_in_place;
}

/* A short row's sums are better kept in registers. */
bool cpu_goes_by_rows(const gemm_args *args, bool invariant)
{
    enum { SHORTEST = 256 };
    if (args->m != 1)
        return false;
    if (is_k_major(args->b))
        return is_k_major(args->a) && !invariant;
    return is_half(args->a.type) || args->n >= SHORTEST;
}

static double cost_of_all(const struct gemm_call *call)
{
    return MAX(call->products, call->outputs) + (double)call->work.count * ITEM_COST;
}

int cpu_threads(const struct gemm_call *call)
{
    double worthwhile = cost_of_all(call) / PRODUCTS_PER_THREAD;
    return (int)MAX(1, MIN(worthwhile, call->queue->device->chip->compute_units));
}

int64_t cpu_items_per_task(const struct gemm_call *call)
{
    return 1 + (int64_t)(PRODUCTS_PER_TASK * (double)call->work.count / cost_of_all(call));
}

struct job cpu_plan(const struct gemm_call *call)
{
    const struct kernel_info *kernel = &call->kernel->info;
    const gemm_args *args = &call->work.first;
    struct job job = {
        .work = call->work,
        .loops = cpu_loops(args->a.type, kernel->isa),
        .widened = has_eight_bits(call) ? LOOPS(widened, kernel->isa) : NULL,
        .integers = sums_are_integers(args) ? integer_loops(kernel) : NULL,
        .convert = convert_row_for(kernel->isa),
        .real_bytes = accumulator_bytes(&call->work),
        .threads = cpu_threads(call),
        .invariant = call->invariant,
        .by_rows = !has_eight_bits(call) && cpu_goes_by_rows(args, call->invariant),
        .workspace = call->workspace,
    };
    cut_into_blocks(&job);
    job.task_blocks = job.blocks == 1 ? cpu_items_per_task(call) : 1;
    lay_out_workspace(&job);
    return job;
}
