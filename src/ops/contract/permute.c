#include "ops/contract/permute.h"

#include <string.h>

#include "base/cpu_count.h"
#include "base/pool.h"
#include "base/util.h"
#include "ops/gemm/gemm.h"
#include "runtime/builtin.h"

enum { TASK_ELEMENTS = 1 << 15 };

/* Inlined for each usual size of element. */
static inline void copy_run(char *to, const char *from, struct permuted_axis axis, size_t bytes)
{
    for (int64_t i = 0; i < axis.size; i++)
        memcpy(to + i * axis.to_step, from + i * axis.from_step, bytes);
}

/* A task's elements go in runs along the last axis. */
static void copy_task(const void *context, int64_t task, int thread_index)
{
    (void)thread_index;
    const permute_args *args = context;
    int64_t end = MIN((task + 1) * TASK_ELEMENTS, args->count);
    for (int64_t first = task * TASK_ELEMENTS; first < end;) {
        int64_t from = 0, to = 0, rest = first;
        for (int i = args->rank - 1; i >= 0; rest /= args->axes[i--].size) {
            from += rest % args->axes[i].size * args->axes[i].from_step;
            to += rest % args->axes[i].size * args->axes[i].to_step;
        }
        struct permuted_axis run =
            args->rank ? args->axes[args->rank - 1] : (struct permuted_axis){1};
        run.size = MIN(run.size - first % run.size, end - first);
        if (args->element_bytes == 2)
            copy_run(args->to + to, args->from + from, run, 2);
        else if (args->element_bytes == 4)
            copy_run(args->to + to, args->from + from, run, 4);
        else if (args->element_bytes == 8)
            copy_run(args->to + to, args->from + from, run, 8);
        else
            copy_run(args->to + to, args->from + from, run, (size_t)args->element_bytes);
        first += run.size;
    }
}

static void copy_on_host(const void *arguments)
{
    const permute_args *args = arguments;
    pool_run(MOST_THREADS, divide_up(args->count, TASK_ELEMENTS), copy_task, args);
}

static pumice_status enqueue(pumice_queue *queue, const permute_args *args)
{
    if (!device_runs_kernels(queue->device))
        return queue_run(queue, "permute", copy_on_host, args, sizeof *args);
    const pumice_kernel *kernel;
    TRY(builtin_kernel(queue->device, VARIANT(FAMILY_GEMM_ARRANGE), "permute", &kernel));
    return gemm_launch(queue, kernel,
                       (struct launch){.blocks = (uint64_t)divide_up(args->count, kernel->threads),
                                       .arguments = args,
                                       .argument_bytes = sizeof *args});
}

pumice_status permute(pumice_queue *queue, const permute_args *args)
{
    TRY(queue_lock(queue));
    return queue_unlock(queue, enqueue(queue, args));
}
