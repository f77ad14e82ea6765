/* What a GEMM is, in the plainest terms. It works in float64 and rounds once. */
#include <math.h>

#include "base/cpu_count.h"
#include "base/number.h"
#include "base/pool.h"
#include "ops/gemm/gemm.h"

static double operand_at(struct gemm_operand operand, int64_t line, int64_t k)
{
    return element_get(operand.data, operand.type, operand_offset(operand, line, k)) *
           scale_at(operand.scale, line, k);
}

static double activate(enum activation activation, double x)
{
    if (activation == GELU)
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    return activation == RELU && x < 0 ? 0 : x;
}

/* A C of i32 wraps, and alpha times a sum can have more bits than a double. */
static int32_t finish_integer(const gemm_args *args, double sum, double old, double bias)
{
    int32_t value =
        (int32_t)((uint32_t)(int64_t)args->alpha * (uint32_t)(int64_t)sum +
                  (uint32_t)(int64_t)args->beta * (uint32_t)(int64_t)old + (uint32_t)(int64_t)bias);
    return args->activation == RELU && value < 0 ? 0 : value;
}

static void compute_row(const gemm_args *args, int64_t row)
{
    for (int64_t column = 0; column < args->n; column++) {
        double sum = 0;
        for (int64_t k = 0; k < args->k; k++)
            sum += operand_at(args->a, row, k) * operand_at(args->b, column, k);
        int64_t at = row * args->ldc + column;
        double old = args->beta != 0 ? element_get(args->c, args->c_type, at) : -0.0;
        double bias = args->bias
                          ? element_get(args->bias, args->c_type, args->bias_by_row ? row : column)
                          : -0.0;
        element_set(args->c, args->c_type, at,
                    args->c_type == PUMICE_I32
                        ? finish_integer(args, sum, old, bias)
                        : activate(args->activation, args->alpha * sum + args->beta * old + bias));
    }
}

static void compute_task(const void *context, int64_t task, int thread_index)
{
    (void)thread_index;
    const gemm_work *work = context;
    gemm_args args = gemm_item(work, task / work->first.m);
    if (task % work->first.m < args.m)
        compute_row(&args, task % work->first.m);
}

static void compute(const void *arguments)
{
    gemm_work work = *(const gemm_work *)arguments;
    gemm_find_groups(&work, arguments, sizeof work);
    pool_run(MOST_THREADS, work.count * work.first.m, compute_task, &work);
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *none)
{
    (void)none;
    return gemm_run_on_host(call, "gemm reference", compute, &call->work, sizeof call->work);
}

const struct gemm_family reference_family = {
    .arithmetic = "reference", .cost = cpu_cost, .enqueue = enqueue};
