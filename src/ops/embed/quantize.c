#include "pumice/quantize.h"

#include <inttypes.h>

#include "base/cpu_count.h"
#include "base/pool.h"
#include "base/util.h"
#include "kernels/embed/codes.h"
#include "ops/checks.h"
#include "ops/embed/table.h"
#include "ops/launcher.h"
#include "runtime/memory.h"

#define TASK_VALUES (64 * KIB)

static int64_t rows_per_task(const quantize_args *args)
{
    return divide_up(TASK_VALUES, args->columns);
}

static void quantize_rows(const void *context, int64_t task, int thread_index)
{
    (void)thread_index;
    const quantize_args args = *(const quantize_args *)context;
    int64_t first = task * rows_per_task(&args), end = MIN(args.rows, first + rows_per_task(&args));
    for (int64_t row = first; row < end; row++)
        write_codes(&args, row, range_of_row(&args, row, 0, 1), 0, 1);
}

static void quantize_on_cpu(const void *arguments)
{
    const quantize_args *args = arguments;
    pool_run(MOST_THREADS, divide_up(args->rows, rows_per_task(args)), quantize_rows, args);
}

static pumice_status enqueue(pumice_queue *queue, quantize_args args)
{
    pumice_device *device = queue->device;
    if (!device_runs_kernels(device))
        return queue_run(queue, "quantize", quantize_on_cpu, &args, sizeof args);
    TRY(memory_unless_empty(device, "to", args.rows, (const void **)&args.to));
    TRY(memory_unless_empty(device, "from", args.rows, (const void **)&args.from));
    return launch_threads(&(struct launcher){queue}, VARIANT(FAMILY_QUANTIZE), "quantize",
                          args.rows * device->chip->wave_size, &args, sizeof args);
}

static pumice_status import_operand(const char *name, const pumice_table *given, bool quantized,
                                    pumice_table *table)
{
    TRY(WITH_CONTEXT(import_table(given, table), "`%s`", name));
    if (!table->quantization)
        TRY(WITH_CONTEXT(check_float_or_half("type", table->type), "`%s`", name));
    if ((table->quantization != 0) != quantized)
        return INVALID("`%s` must %s quantized", name, quantized ? "be" : "not be");
    if (table->cache)
        return INVALID("`%s` has a cache: evict its store, and pass the table without it", name);
    return PUMICE_OK;
}

pumice_status pumice_quantize(pumice_queue *queue, const pumice_table *given_to,
                              const pumice_table *given_from)
{
    REQUIRE(queue);
    pumice_table to, from;
    TRY(import_operand("to", given_to, true, &to));
    TRY(import_operand("from", given_from, false, &from));
    if (to.rows != from.rows || to.columns != from.columns)
        return INVALID("`to` is %" PRId64 " x %" PRId64 ", and `from` %" PRId64 " x %" PRId64,
                       to.rows, to.columns, from.rows, from.columns);
    quantize_args args = {to.data,          from.data,          to.rows,
                          table_pitch(&to), table_pitch(&from), (int32_t)to.columns,
                          from.type,        to.quantization};
    TRY(queue_lock(queue));
    return queue_unlock(queue, enqueue(queue, args));
}
