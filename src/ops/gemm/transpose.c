#include "ops/gemm/transpose.h"

#include "base/util.h"
#include "kernels/gemm/arrange.h"

#define MOST_TRANSPOSED_BYTES (INT64_C(1) << 30)

static bool is_copied(const gemm_work *work, struct gemm_operand operand)
{
    return loads_k_major(&work->first, operand) != is_k_major(operand);
}

/* A copy's rows start on cache lines. */
static int64_t stride_of_copy(struct gemm_operand operand, int64_t k)
{
    return round_up(k, 128 / pumice_type_bytes(operand.type));
}

static int64_t bytes_of(const gemm_work *work, struct gemm_operand operand, int64_t lines,
                        bool divided)
{
    if (!is_copied(work, operand))
        return 0;
    double bytes = (double)(divided ? 1 : stored_items(work)) * (double)lines *
                   (double)stride_of_copy(operand, work->first.k) * pumice_type_bytes(operand.type);
    return round_up((int64_t)MIN(bytes, (double)LARGEST_ARRAY), WORKSPACE_ALIGNMENT);
}

static int64_t bytes_of_a(const gemm_work *work)
{
    return bytes_of(work, work->first.a, work->first.m,
                    work->ends.axis && work->ends.axis != RAGGED_N);
}

static int64_t bytes_of_b(const gemm_work *work)
{
    return bytes_of(work, work->first.b, work->first.n,
                    work->ends.axis && work->ends.axis != RAGGED_M);
}

int64_t transposed_bytes(const struct gemm_call *call)
{
    return bytes_of_a(&call->work) + bytes_of_b(&call->work);
}

const char *transpose_refusal(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    if ((call->groups || call->work.indirect) &&
        (is_copied(&call->work, args->a) || is_copied(&call->work, args->b)))
        return "takes groups and lists of pointers only as NT";
    return transposed_bytes(call) > MOST_TRANSPOSED_BYTES ? "transposes at most 1 GiB of operands"
                                                          : NULL;
}

/* A module serves every type of its size. */
static pumice_status find_kernel(const struct gemm_call *call, pumice_type type,
                                 const pumice_kernel **kernel)
{
    type = is_eight_bit(type) ? PUMICE_I8 : is_half(type) ? PUMICE_F16 : PUMICE_F32;
    return builtin_kernel(call->queue->device, VARIANT(FAMILY_GEMM_TRANSPOSE, type), "transpose",
                          kernel);
}

static void redirect(const gemm_work *work, struct gemm_operand *operand, int64_t *step,
                     int64_t lines, void *copy)
{
    if (!is_copied(work, *operand))
        return;
    operand->data = copy;
    operand->op = OP_K_MAJOR;
    operand->stride = stride_of_copy(*operand, work->first.k);
    *step = *step ? lines * operand->stride : 0;
}

/* The call as the copies would leave it, but for its addresses. */
static struct gemm_call after_transposing(const struct gemm_call *call)
{
    struct gemm_call after = *call;
    gemm_args *args = &after.work.first;
    redirect(&call->work, &args->a, &after.work.a_step, args->m, NULL);
    redirect(&call->work, &args->b, &after.work.b_step, args->n, NULL);
    return after;
}

int64_t transpose_workspace_bytes(const struct gemm_call *call)
{
    struct gemm_call after = after_transposing(call);
    return transposed_bytes(call) + repack_bytes(&after);
}

pumice_status transpose_load(const struct gemm_call *call)
{
    const pumice_kernel *kernel;
    if (bytes_of_a(&call->work))
        TRY(find_kernel(call, call->work.first.a.type, &kernel));
    if (bytes_of_b(&call->work))
        TRY(find_kernel(call, call->work.first.b.type, &kernel));
    struct gemm_call after = after_transposing(call);
    return repack_load(&after);
}

static pumice_status transpose(struct gemm_call *call, struct gemm_operand *operand, int64_t *step,
                               int64_t lines, int64_t room)
{
    int64_t k = call->work.first.k, layers = *step ? stored_items(&call->work) : 1;
    transpose_args args = {
        operand->data, call->workspace, operand->stride, *step, stride_of_copy(*operand, k),
        (uint32_t)k,   (uint32_t)lines};
    redirect(&call->work, operand, step, lines, args.to);
    if (!room)
        return PUMICE_OK;
    call->workspace += room;
    const pumice_kernel *kernel;
    TRY(find_kernel(call, operand->type, &kernel));
    int side = TRANSPOSED_SIDE(pumice_type_bytes(operand->type));
    int64_t blocks = layers * divide_up(k, side) * divide_up(lines, side);
    return gemm_launch(call->queue, kernel,
                       (struct launch){.blocks = (uint64_t)blocks,
                                       .arguments = &args,
                                       .argument_bytes = sizeof args});
}

pumice_status transpose_operands(struct gemm_call *call)
{
    gemm_work *work = &call->work;
    TRY(transpose(call, &work->first.a, &work->a_step, work->first.m, bytes_of_a(work)));
    return transpose(call, &work->first.b, &work->b_step, work->first.n, bytes_of_b(work));
}
