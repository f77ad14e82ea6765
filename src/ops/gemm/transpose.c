#include "ops/gemm/transpose.h"

#include "base/util.h"
#include "kernels/gemm/hopper/args.h"

enum { LINE_VALUES = 128 / sizeof(float) }; /* a copy's rows start on cache lines */

static int64_t bytes_of(const gemm_work *work, struct gemm_operand operand, int64_t lines)
{
    if (is_k_major(operand))
        return 0;
    double bytes = (double)work->count * (double)lines *
                   (double)round_up(work->first.k, LINE_VALUES) * sizeof(float);
    return round_up((int64_t)MIN(bytes, (double)LARGEST_ARRAY), WORKSPACE_ALIGNMENT);
}

int64_t transposed_bytes(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    return bytes_of(&call->work, args->a, args->m) + bytes_of(&call->work, args->b, args->n);
}

static pumice_status find_kernel(const struct gemm_call *call, const pumice_kernel **kernel)
{
    return builtin_kernel(call->queue->device, VARIANT(FAMILY_GEMM_TRANSPOSE), "transpose", kernel);
}

pumice_status transpose_load(const struct gemm_call *call)
{
    const pumice_kernel *kernel;
    return transposed_bytes(call) ? find_kernel(call, &kernel) : PUMICE_OK;
}

static void redirect(struct gemm_operand *operand, int64_t *step, int64_t lines, int64_t k,
                     void *copy)
{
    if (is_k_major(*operand))
        return;
    operand->data = copy;
    operand->op = OP_K_MAJOR;
    operand->stride = round_up(k, LINE_VALUES);
    *step = *step ? lines * operand->stride : 0;
}

struct gemm_call after_transposing(const struct gemm_call *call)
{
    struct gemm_call after = *call;
    gemm_args *args = &after.work.first;
    redirect(&args->a, &after.work.a_step, args->m, args->k, NULL);
    redirect(&args->b, &after.work.b_step, args->n, args->k, NULL);
    return after;
}

static pumice_status transpose(struct gemm_call *call, struct gemm_operand *operand, int64_t *step,
                               int64_t lines)
{
    if (is_k_major(*operand))
        return PUMICE_OK;
    int64_t k = call->work.first.k, layers = *step ? call->work.count : 1;
    transpose_args args = {operand->data,  (float *)call->workspace, operand->stride,
                           *step,          round_up(k, LINE_VALUES), (uint32_t)k,
                           (uint32_t)lines};
    call->workspace += bytes_of(&call->work, *operand, lines);
    redirect(operand, step, lines, k, args.to);
    const pumice_kernel *kernel;
    TRY(find_kernel(call, &kernel));
    int64_t blocks = layers * divide_up(k, TRANSPOSED_SIDE) * divide_up(lines, TRANSPOSED_SIDE);
    return gemm_launch(call->queue, kernel,
                       (struct launch){.blocks = (uint64_t)blocks,
                                       .arguments = &args,
                                       .argument_bytes = sizeof args});
}

pumice_status transpose_operands(struct gemm_call *call)
{
    gemm_work *work = &call->work;
    TRY(transpose(call, &work->first.a, &work->a_step, work->first.m));
    return transpose(call, &work->first.b, &work->b_step, work->first.n);
}
