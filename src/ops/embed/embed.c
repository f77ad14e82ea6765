/* Embedding bags: choosing a kernel, and sorting the tables into launches. */
#include "ops/embed/embed.h"

#include <inttypes.h>
#include <string.h>

#include "base/cpu_count.h"
#include "base/number.h"
#include "base/pool.h"
#include "base/text.h"
#include "base/util.h"
#include "ops/checks.h"
#include "runtime/builtin.h"
#include "runtime/memory.h"

/* What a CPU task reads, at most, if the bags are of average length. */
#define TASK_BYTES (256 * KIB)

static const struct embed_kernel {
    struct kernel_info info;
    bag_task *task;
} kernels[] = {
    {{"portable", "a thread for each vector of each bag, with several rows in flight", ON_GPU}},
#if defined(__x86_64__)
    {{"avx512", "threaded AVX-512 with prefetch", ON_CPU, ISA_AVX512}, bag_task_avx512},
    {{"avx2", "threaded AVX2 and F16C with prefetch", ON_CPU, ISA_AVX2}, bag_task_avx2},
#endif
    {{"generic", "threaded, with prefetch, for any processor", ON_CPU}, bag_task_generic},
    {{"reference", "the plain loop that specifies the operation", ON_CPU}, bag_task_reference},
};

/* Tables of one class can share a launch. */
struct class {
    pumice_type type;
    int access_bytes; /* of a GPU thread's loads */
};

struct call {
    pumice_queue *queue;
    pumice_embed_params params;
    const struct embed_kernel *kernel;
};

const char *pumice_embed_kernel(const pumice_device *device, int index)
{
    const struct kernel_info *info = kernel_present(KERNEL_LIST(kernels), device, index);
    return info ? info->name : NULL;
}

static pumice_status start_call(pumice_queue *queue, const pumice_embed_params *given,
                                struct call *call)
{
    REQUIRE(queue);
    call->queue = queue;
    TRY(embed_check(given, &call->params));
    TRY(pumice_device_supported(queue->device));
    const void *kernel = kernel_present(KERNEL_LIST(kernels), queue->device, 0);
    if (call->params.kernel)
        TRY(kernel_named(KERNEL_LIST(kernels), queue->device, call->params.kernel, &kernel));
    call->kernel = kernel;
    return PUMICE_OK;
}

/* ---- Classes ---- */

enum { ACCESS_WIDTHS = 4 }; /* 2, 4, 8 and 16 bytes */

/* The widest access that divides the table's address, its pitch and its rows. */
static int class_number(const struct call *call, const pumice_table *table)
{
    uint64_t bytes = (uint64_t)pumice_type_bytes(table->type);
    uint64_t all =
        (uintptr_t)table->data | (uint64_t)table->stride * bytes | (uint64_t)table->columns * bytes;
    int width = call->kernel->task ? 0 : __builtin_ctzll(all | 16) - 1;
    return (int)(table->type - PUMICE_F32) * ACCESS_WIDTHS + width;
}

static struct class class_of(int number)
{
    return (struct class){(pumice_type)(PUMICE_F32 + number / ACCESS_WIDTHS),
                          2 << number % ACCESS_WIDTHS};
}

/* A bit for each class that the call has. */
static unsigned classes_present(const struct call *call)
{
    unsigned present = 0;
    for (int64_t number = 0; number < call->params.table_count; number++) {
        pumice_table table = embed_table(&call->params, number);
        present |= 1U << class_number(call, &table);
    }
    return present;
}

/* Whether the GPU's leaner kernels for sums can serve: see kernels/embed/portable.c. */
static bool is_plain(const pumice_embed_params *params)
{
    bool plain = !params->weights && params->offset_type == params->index_type &&
                 params->index_count < INT32_MAX - 8;
    for (int64_t number = 0; number < params->table_count && plain; number++) {
        pumice_table table = embed_table(params, number);
        plain = !table.has_padding &&
                MAX(table.rows, table.stride * pumice_type_bytes(table.type)) <= INT32_MAX;
    }
    return plain;
}

static pumice_status find_gpu_kernel(const struct call *call, struct class class,
                                     const pumice_kernel **kernel)
{
    const char *name = call->params.index_type == PUMICE_I64 ? "bag_plain_64" : "bag_plain_32";
    if (!is_plain(&call->params))
        name = "bag_sum";
    if (call->params.pooling == PUMICE_POOL_MAX)
        name = "bag_max";
    if (call->params.pooling == PUMICE_POOL_NONE)
        name = "bag_gather";
    char module[32];
    snprintf(module, sizeof module, "embed_%s_%d", type_name(class.type), class.access_bytes);
    return builtin_kernel(call->queue->device, module, name, kernel);
}

/* ---- Launching ---- */

struct cpu_launch {
    bag_task *task;
    bag_args args;
};

static void run_task(const void *context, int64_t block, int seat)
{
    (void)seat;
    const struct cpu_launch *launch = context;
    launch->task(&launch->args, block);
}

static void run_on_cpu(const void *arguments)
{
    const struct cpu_launch *launch = arguments;
    pool_run(MOST_THREADS, all_blocks(&launch->args), run_task, launch);
}

/* Enqueues the tables gathered so far, and empties the launch. */
static pumice_status flush(const struct call *call, const pumice_kernel *kernel,
                           struct cpu_launch *launch)
{
    bag_args *args = &launch->args;
    if (!args->table_count)
        return PUMICE_OK;
    if (kernel)
        TRY(queue_launch(call->queue, kernel,
                         (struct launch){.blocks = (uint64_t)all_blocks(args),
                                         .arguments = args,
                                         .argument_bytes = sizeof *args}));
    else
        TRY(queue_run(call->queue, "embed", run_on_cpu, launch, sizeof *launch));
    args->table_count = 0;
    return PUMICE_OK;
}

static int64_t blocks_for(const struct call *call, const pumice_table *table, struct class class,
                          const pumice_kernel *kernel)
{
    const pumice_embed_params *params = &call->params;
    int64_t entries = MAX(1, divide_up(params->index_count, params->table_count));
    int64_t rows = params->pooling == PUMICE_POOL_NONE ? entries : params->batch;
    int64_t row_bytes = table->columns * pumice_type_bytes(table->type);
    if (kernel)
        return divide_up(rows * (row_bytes / class.access_bytes), kernel->threads);
    int64_t rows_per_task = MAX(1, TASK_BYTES / MAX(row_bytes, 64));
    return MIN(rows, divide_up(entries + rows, rows_per_task));
}

static pumice_status enqueue_class(const struct call *call, int number_of_class,
                                   struct cpu_launch *launch)
{
    const pumice_embed_params *params = &call->params;
    struct class class = class_of(number_of_class);
    const pumice_kernel *kernel = NULL;
    if (!launch->task)
        TRY(find_gpu_kernel(call, class, &kernel));
    bag_args *args = &launch->args;
    args->table_type = class.type;

    for (int64_t number = 0, column = 0; number < params->table_count; number++) {
        pumice_table table = embed_table(params, number);
        int64_t output_column = params->pooling == PUMICE_POOL_NONE ? 0 : column;
        column += table.columns;
        if (class_number(call, &table) != number_of_class)
            continue;
        pumice_status status = memory_for_kernels(call->queue->device, "data", &table.data);
        if (status != PUMICE_OK)
            return FAILURE(status, "table %" PRId64 ": %s", number, pumice_last_error());
        int64_t first_block = all_blocks(args);
        args->tables[args->table_count++] = (struct bag_table){
            .data = table.data ? table.data : args->output, /* a table with no rows is not read */
            .rows = table.rows,
            .row_pitch = table.stride * pumice_type_bytes(table.type),
            .padding_index = table.padding_index,
            .output_column = output_column,
            .first_block = first_block,
            .columns = (int32_t)table.columns,
            .number = (uint32_t)number & INT32_MAX,
            .has_padding = table.has_padding,
        };
        args->tables[args->table_count].first_block =
            first_block + blocks_for(call, &table, class, kernel);
        if (args->table_count == TABLES_PER_LAUNCH)
            TRY(flush(call, kernel, launch));
    }
    return flush(call, kernel, launch);
}

static pumice_status enqueue(const struct call *call)
{
    const pumice_embed_params *params = &call->params;
    struct cpu_launch launch = {
        call->kernel->task,
        {
            .indices = params->indices,
            .offsets = params->offsets,
            .weights = params->weights,
            .output = params->output,
            .batch = params->batch,
            .index_count = params->index_count,
            .offset_count = params->offset_count,
            .bag_length = params->index_count / (params->table_count * params->batch),
            .output_pitch = params->output_stride * pumice_type_bytes(params->output_type),
            .errors = call->queue->errors->sink,
            .output_type = params->output_type,
            .mode = (enum bag_mode)params->pooling,
            .wide_indices = params->index_type == PUMICE_I64,
            .wide_offsets = params->offset_type == PUMICE_I64,
        },
    };
    pumice_device *device = call->queue->device;
    TRY(memory_for_kernels(device, "indices", &launch.args.indices));
    TRY(memory_for_kernels(device, "offsets", &launch.args.offsets));
    TRY(memory_for_kernels(device, "weights", (const void **)&launch.args.weights));
    TRY(memory_for_kernels(device, "output", (const void **)&launch.args.output));
    for (unsigned present = classes_present(call); present; present &= present - 1)
        TRY(enqueue_class(call, __builtin_ctz(present), &launch));
    return PUMICE_OK;
}

/* ---- The interface ---- */

pumice_status pumice_embed(pumice_queue *queue, const pumice_embed_params *params)
{
    struct call call;
    TRY(start_call(queue, params, &call));
    if (!call.params.batch || !call.params.output)
        return PUMICE_OK;
    TRY(queue_lock(queue));
    return queue_unlock(queue, enqueue(&call));
}

pumice_status pumice_embed_prepare(pumice_queue *queue, const pumice_embed_params *params)
{
    struct call call;
    TRY(start_call(queue, params, &call));
    const pumice_kernel *kernel;
    for (unsigned present = classes_present(&call); present && !call.kernel->task;
         present &= present - 1)
        TRY(find_gpu_kernel(&call, class_of(__builtin_ctz(present)), &kernel));
    return PUMICE_OK;
}

pumice_status pumice_embed_plan(pumice_queue *queue, const pumice_embed_params *params,
                                pumice_plan *plan)
{
    struct call call;
    TRY(start_call(queue, params, &call));
    pumice_plan ours = {.kernel = call.kernel->info.name};
    text_append(ours.reason, sizeof ours.reason, "%s; %s", call.kernel->info.about,
                call.params.kernel ? "asked for by name" : "the best that this device runs");
    for (unsigned present = classes_present(&call); present && !call.kernel->task;
         present &= present - 1) {
        struct class class = class_of(__builtin_ctz(present));
        text_append(ours.reason, sizeof ours.reason, "; %s rows in %d-byte loads",
                    type_name(class.type), class.access_bytes);
    }
    return struct_export(plan, &ours, sizeof ours, "pumice_plan");
}
