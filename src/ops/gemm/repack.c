/* NVIDIA's fast copies need rows that start on multiples of 16 bytes, and AMD's of 4. An operand
 * that has none is first copied to where it does, which costs far less than a slower product. The
 * kernel knows no types, and moves bytes. */
#include "base/util.h"
#include "kernels/gemm/arrange.h"
#include "kernels/gemm/mma_nt/args.h"
#include "ops/gemm/gemm.h"

enum { UNIT = 16, CACHE_LINE = 128 };

#define LONGEST_STRIDE (INT64_C(1) << 39) /* the bytes that a tensor map takes */

/* Elements wider than halves can be copied to the stages one by one, which is the quicker if that
 * is done only a few times. */
static bool is_worthwhile(const struct gemm_call *call)
{
    const gemm_work *work = &call->work;
    const gemm_args *args = &work->first;
    return args->k && !call->groups && !work->indirect && !call->interleaved &&
           (pumice_type_bytes(args->a.type) <= 2 || call->kernel->family->needs_alignment ||
            MIN(args->m, args->n) >= 512);
}

bool repack_is_expected(struct cost_query query)
{
    return shape_has_unaligned_operands(query.shape) && is_worthwhile(query.call);
}

/* The copies of A must be less than one of B would be. Skews move the k of each instruction, and so
 * would change a batch-invariant call's bits. */
bool repack_may_skew(const struct gemm_call *call)
{
    const gemm_work *work = &call->work;
    const gemm_args *args = &work->first;
    return call->kernel->family->reads_skewed && is_worthwhile(call) && !has_eight_bits(call) &&
           work->count == 1 && !work->ends.axis && !call->invariant &&
           SKEWS * args->m <= 2 * args->n && call->outputs < INT32_MAX;
}

/* Were B's first line unaligned, the kernel would read what lies before it. */
bool repack_skews(const struct gemm_call *call)
{
    struct gemm_operand b = call->work.first.b;
    return repack_may_skew(call) && is_aligned(b.data, UNIT) && b.stride % SKEWS != 0;
}

/* It has no layers if the operand can stay where it is. */
static struct repacking plan_operand(const struct gemm_call *call, struct gemm_operand operand,
                                     int64_t lines, int64_t step)
{
    const gemm_work *work = &call->work;
    int64_t k = work->first.k, bytes = pumice_type_bytes(operand.type);
    operand.stride *= bytes;
    step *= bytes;
    struct repacking job = {operand.data, .rows = is_k_major(operand) ? lines : k,
                            .columns = (is_k_major(operand) ? k : lines) * bytes,
                            .from_stride = operand.stride, .from_step = step};
    bool stays = is_aligned(operand.data, UNIT) && (operand.stride | step) % UNIT == 0 &&
                 MAX(operand.stride, step) < LONGEST_STRIDE;
    if (stays || !is_worthwhile(call))
        return job;
    job.to_stride = round_up(job.columns, job.columns < CACHE_LINE ? UNIT : CACHE_LINE);
    job.layers = step ? stored_items(work) : 1;
    return job;
}

static repack_args plan(const struct gemm_call *call)
{
    const gemm_work *work = &call->work;
    repack_args args = {plan_operand(call, work->first.a, work->first.m, work->a_step),
                        plan_operand(call, work->first.b, work->first.n, work->b_step)};
    if (repack_skews(call)) {
        args.a.layers = SKEWS, args.b.layers = 0;
        args.a.shift = UNIT / SKEWS;
        args.a.to_stride = round_up(UNIT * units_across(args.a), CACHE_LINE);
    }
    return args;
}

static int64_t bytes_of(const struct repacking *job)
{
    return round_up(job->layers * job->rows * job->to_stride, WORKSPACE_ALIGNMENT);
}

static int64_t threads_for(const struct repacking *job)
{
    return job->layers * job->rows * units_across(*job);
}

int64_t repack_bytes(const struct gemm_call *call)
{
    repack_args args = plan(call);
    return bytes_of(&args.a) + bytes_of(&args.b);
}

static pumice_status find_kernel(const struct gemm_call *call, const pumice_kernel **kernel)
{
    return builtin_kernel(call->queue->device, VARIANT(FAMILY_GEMM_REPACK), "repack", kernel);
}

pumice_status repack_load(const struct gemm_call *call)
{
    const pumice_kernel *kernel;
    return repack_bytes(call) ? find_kernel(call, &kernel) : PUMICE_OK;
}

static void redirect(const struct repacking *job, struct gemm_operand *operand, int64_t *step)
{
    if (!job->layers)
        return;
    operand->data = job->to;
    operand->stride = job->to_stride / pumice_type_bytes(operand->type);
    *step = *step ? job->rows * operand->stride : 0;
}

pumice_status repack(const struct gemm_call *call, gemm_work *work)
{
    repack_args args = plan(call);
    if (!args.a.layers && !args.b.layers)
        return PUMICE_OK;
    const pumice_kernel *kernel;
    TRY(find_kernel(call, &kernel));
    args.a.to = call->workspace;
    args.b.to = call->workspace + bytes_of(&args.a);
    args.a_blocks = divide_up(threads_for(&args.a), kernel->threads);
    redirect(&args.a, &work->first.a, &work->a_step);
    redirect(&args.b, &work->first.b, &work->b_step);
    work->a_repacked = args.a.layers, work->b_repacked = args.b.layers;
    int64_t blocks = args.a_blocks + divide_up(threads_for(&args.b), kernel->threads);
    return gemm_launch(call->queue, kernel,
                       (struct launch){.blocks = (uint64_t)blocks,
                                       .arguments = &args,
                                       .argument_bytes = sizeof args});
}
