/* The steps of a complex product: launched on a GPU, or run on the CPU's threads, in float64. */
#include "base/cpu_count.h"
#include "base/pool.h"
#include "base/util.h"
#include "ops/gemm/complex.h"

typedef double real;

#include "kernels/gemm/complex/steps.h"

/* ---- On the CPU ---- */

enum { TASK_WORK = 1 << 15 }; /* fewer elements or products are not worth a task */

/* The rows of all the matrices of a batch are shared among tasks. */
struct rows {
    const void *args;
    int64_t count, each;
    pumice_type part;
};

static void share_rows(pool_task *task, struct rows rows, double row_work)
{
    rows.each = 1 + (int64_t)(TASK_WORK / row_work);
    pool_run(MOST_THREADS, divide_up(rows.count, rows.each), task, &rows);
}

/* Defines a task that gives its rows to `function`, with the type as a constant. */
#define ROW_TASK(name, function)                                          \
    static void name(const void *context, int64_t task, int thread_index) \
    {                                                                     \
        (void)thread_index;                                               \
        const struct rows *rows = context;                                \
        int64_t end = MIN((task + 1) * rows->each, rows->count);          \
        for (int64_t line = task * rows->each; line < end; line++)        \
            if (rows->part == PUMICE_F32)                                 \
                function(rows->args, PUMICE_F32, line);                   \
            else                                                          \
                function(rows->args, PUMICE_F64, line);                   \
    }

STEP void copy_row(const complex_copy_args *given, pumice_type part, int64_t line)
{
    const complex_copy_args args = *given; /* so that no store can be thought to change it */
    const void *from = row_to_copy(&args, part, line / args.rows, line % args.rows);
    void *to = copy_of_row(&args, part, line);
    for (int64_t column = 0; column < args.columns; column++)
        copy_element(&args, part, args.form, from, to, column);
}

STEP void finish_row(const complex_finish_args *args, pumice_type part, int64_t line)
{
    const complex_work *work = &args->work;
    int64_t item = line / work->m, row = line % work->m;
    struct complex_epilogue epilogue = epilogue_for(work, part, item);
    for (int64_t column = 0; column < work->n; column++)
        finish_element(work, part, &epilogue, row, column, sum_at(args, part, item, row, column));
}

/* This is also what a complex product is, in the plainest terms. */
STEP void multiply_row(const complex_work *work, pumice_type part, int64_t line)
{
    int64_t item = line / work->m, row = line % work->m;
    const void *a = work->k ? matrix_of(&work->a, part, work->indirect, item) : NULL;
    const void *b = work->k ? matrix_of(&work->b, part, work->indirect, item) : NULL;
    struct complex_epilogue epilogue = epilogue_for(work, part, item);
    for (int64_t column = 0; column < work->n; column++) {
        struct part_sums sums = {0};
        for (int64_t k = 0; k < work->k; k++)
            add_product(&sums, number_at(a, part, row * line_step(&work->a) + k * k_step(&work->a)),
                        number_at(b, part, column * line_step(&work->b) + k * k_step(&work->b)));
        finish_element(work, part, &epilogue, row, column, put_together(work, sums));
    }
}

ROW_TASK(copy_task, copy_row)
ROW_TASK(finish_task, finish_row)
ROW_TASK(multiply_task, multiply_row)

static void copy_on_host(const void *arguments)
{
    const complex_copy_args *args = arguments;
    share_rows(copy_task,
               (struct rows){args, (int64_t)args->layers * args->rows, .part = args->part},
               args->columns);
}

static void finish_on_host(const void *arguments)
{
    const complex_work *work = &((const complex_finish_args *)arguments)->work;
    share_rows(finish_task, (struct rows){arguments, work->count * work->m, .part = work->part},
               (double)work->n);
}

static void multiply_on_host(const void *arguments)
{
    const complex_work *work = arguments;
    share_rows(multiply_task, (struct rows){work, work->count * work->m, .part = work->part},
               (double)work->n * (double)(work->k + 1));
}

/* ---- On any device ---- */

static pumice_status launch(const struct launcher *launcher, pumice_type part, const char *name,
                            int64_t threads, const void *args, size_t bytes)
{
    return launch_blocks(launcher, VARIANT(FAMILY_GEMM_COMPLEX, part), name,
                         divide_up(threads, COMPLEX_THREADS), args, bytes);
}

pumice_status complex_copy(const struct launcher *launcher, const complex_copy_args *args)
{
    if (!device_runs_kernels(launcher->queue->device))
        return launch_on_cpu(launcher, "complex_copy", copy_on_host, args, sizeof *args);
    return launch(launcher, args->part, "complex_copy",
                  (int64_t)args->layers * args->rows * args->columns, args, sizeof *args);
}

pumice_status complex_finish(const struct launcher *launcher, const complex_finish_args *args)
{
    const complex_work *work = &args->work;
    if (!device_runs_kernels(launcher->queue->device))
        return launch_on_cpu(launcher, "complex_finish", finish_on_host, args, sizeof *args);
    return launch(launcher, work->part, "complex_finish", work->count * work->m * work->n, args,
                  sizeof *args);
}

/* There are no more sharers than the chip holds at once, since their sums must be added up. But
 * neighbours must read the larger operand in runs of 64 bytes or more. */
static uint32_t sharer_bits(const complex_direct_args *args, const pumice_device *device)
{
    enum { UNIT_THREADS = 1024, LEAST_TERMS = 4, RUN_BYTES = 64 };
    const complex_work *work = &args->work;
    int64_t room = (int64_t)device->chip->compute_units * UNIT_THREADS;
    int64_t run = RUN_BYTES / 2 / pumice_type_bytes(work->part);
    int64_t least = args->along_k ? MIN(work->k / 16, 32) : 1;
    int64_t most = COMPLEX_THREADS / (args->along_k ? 1 : MIN(run, args->strips));
    uint32_t bits = 0;
    for (int64_t sharers = 1; 2 * sharers <= MIN(most, work->k / LEAST_TERMS) &&
                              (sharers < least || 2 * sharers * args->strips <= room);
         sharers *= 2)
        bits++;
    return bits;
}

pumice_status complex_direct(const struct launcher *launcher, const complex_work *work)
{
    const pumice_device *device = launcher->queue->device;
    if (!device_runs_kernels(device))
        return launch_on_cpu(launcher, "complex_direct", multiply_on_host, work, sizeof *work);
    bool in_strips = work->m > 1 && work->n > 1;
    int64_t down = in_strips ? divide_up(work->m, DIRECT_ROWS) : work->m;
    complex_direct_args args = {*work, (uint32_t)(work->count * down * work->n), (uint32_t)down,
                                .along_k = (uint32_t)(work->n > 1 ? work->b : work->a).k_major};
    args.sharer_bits = sharer_bits(&args, device);
    return launch(launcher, work->part, in_strips ? "complex_strips" : "complex_dots",
                  (int64_t)args.strips << args.sharer_bits, &args, sizeof args);
}
