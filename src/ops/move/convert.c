#include "pumice/convert.h"

#include "base/cpu_count.h"
#include "base/pool.h"
#include "base/util.h"
#include "ops/checks.h"
#include "ops/launcher.h"
#include "ops/move/move.h"
#include "runtime/memory.h"

#define PIECE_VALUES (64 * KIB)

/* Pieces cut the rows as if they lay end to end. */
static void convert_piece(const void *context, int64_t piece, int thread_index)
{
    (void)thread_index;
    const move_args *args = context;
    convert_row *convert = convert_row_for(cpu_isa());
    int64_t start = piece * PIECE_VALUES,
            left = MIN(PIECE_VALUES, args->rows * args->row_length - start);
    for (int64_t row = start / args->row_length, at = start % args->row_length; left;
         row++, at = 0) {
        int64_t count = MIN(left, args->row_length - at);
        convert((char *)args->to + row * args->to_pitch + at * pumice_type_bytes(args->to_type),
                args->to_type,
                (const char *)args->from + row * args->from_pitch +
                    at * pumice_type_bytes(args->from_type),
                args->from_type, count);
        left -= count;
    }
}

static void convert_on_cpu(const void *arguments)
{
    const move_args *args = arguments;
    pool_run(MOST_THREADS, divide_up(args->rows * args->row_length, PIECE_VALUES), convert_piece,
             args);
}

static pumice_status enqueue(pumice_queue *queue, move_args args)
{
    if (!device_runs_kernels(queue->device))
        return queue_run(queue, "convert", convert_on_cpu, &args, sizeof args);
    TRY(memory_for_kernels(queue->device, "to", (const void **)&args.to));
    TRY(memory_for_kernels(queue->device, "from", &args.from));
    args.units_per_row = divide_up(args.row_length, CONVERT_UNIT_VALUES);
    return launch_threads(&(struct launcher){queue}, VARIANT(FAMILY_MOVE), "convert",
                          args.rows * args.units_per_row, &args, sizeof args);
}

pumice_status pumice_convert(pumice_queue *queue, const pumice_convert_params *given)
{
    REQUIRE(queue);
    pumice_convert_params p;
    TRY(struct_import(&p, sizeof p, given, "pumice_convert_params"));
    TRY(check_float_or_half("from_type", p.from_type));
    TRY(check_float_or_half("to_type", p.to_type));
    TRY(check_matrix("from", p.from, p.from_type, p.rows, p.columns, &p.from_stride));
    TRY(check_matrix("to", p.to, p.to_type, p.rows, p.columns, &p.to_stride));
    if (!p.rows || !p.columns)
        return PUMICE_OK;

    bool gapless = p.from_stride == p.columns && p.to_stride == p.columns;
    move_args args = {
        .to = p.to,
        .from = p.from,
        .to_pitch = p.to_stride * pumice_type_bytes(p.to_type),
        .from_pitch = p.from_stride * pumice_type_bytes(p.from_type),
        .rows = gapless ? 1 : p.rows,
        .row_length = gapless ? p.rows * p.columns : p.columns,
        .to_type = p.to_type,
        .from_type = p.from_type,
    };
    TRY(queue_lock(queue));
    return queue_unlock(queue, enqueue(queue, args));
}
