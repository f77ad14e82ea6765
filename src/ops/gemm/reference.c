/* What a GEMM is, in the plainest terms. It works in float64 and rounds once. */
#include "base/cpu_count.h"
#include "base/number.h"
#include "base/pool.h"
#include "ops/gemm/gemm.h"

static double operand_at(const gemm_args *args, struct gemm_operand operand, int64_t line,
                         int64_t k)
{
    int64_t at = operand.k_contiguous ? line * operand.stride + k : k * operand.stride + line;
    return element_get(operand.data, args->type, at);
}

static void compute_row(const void *context, int64_t row, int seat)
{
    (void)seat;
    const gemm_args *args = context;
    for (int64_t column = 0; column < args->n; column++) {
        double sum = 0;
        for (int64_t k = 0; k < args->k; k++)
            sum += operand_at(args, args->a, row, k) * operand_at(args, args->b, column, k);
        int64_t at = row * args->ldc + column;
        double value = args->alpha * sum;
        if (args->beta != 0)
            value += args->beta * element_get(args->c, args->c_type, at);
        if (args->bias)
            value += element_get(args->bias, args->c_type, args->bias_by_row ? row : column);
        element_set(args->c, args->c_type, at, args->relu && value < 0 ? 0 : value);
    }
}

static void compute(const void *arguments)
{
    pool_run(MOST_THREADS, ((const gemm_args *)arguments)->m, compute_row, arguments);
}

static pumice_status enqueue(const struct gemm_call *call)
{
    return queue_run(call->queue, "gemm reference", compute, &call->args, sizeof call->args);
}

const struct gemm_family reference_family = {.enqueue = enqueue};
