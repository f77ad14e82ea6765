/* Pooling: sorting a window's tables into classes that can share a launch, and launching them. */
#include <string.h>

#include "base/cpu_count.h"
#include "base/number.h"
#include "base/pool.h"
#include "base/text.h"
#include "base/util.h"
#include "ops/embed/embed.h"
#include "runtime/builtin.h"

/* What a CPU task reads, at most, if the bags are of average length. */
#define TASK_BYTES (256 * KIB)

struct class {
    uint8_t type, quantization;
    uint8_t values; /* of a GPU thread */
    enum { GENERAL, PLAIN, STAGED } __attribute__((packed)) form;
};

/* Whether kernels/embed/plain.c can serve. `column` is where the table's output starts. */
static bool is_plain(const struct lookup *lookup, const pumice_table *table, int64_t column,
                     int values)
{
    const pumice_embed_params *p = &lookup->params;
    int64_t bytes = pumice_type_bytes(p->output_type), pitch = p->output_stride * bytes;
    bool simple = p->pooling <= PUMICE_POOL_MEAN && !p->weights &&
                  p->offset_type == p->index_type && !table->has_padding && !table->quantization &&
                  p->index_count && values * pumice_type_bytes(table->type) >= 8;
    bool small = (p->index_count | p->table_count * p->batch | table->rows | table_pitch(table) |
                  pitch) <= INT32_MAX &&
                 p->batch * (table->columns / values) < INT32_MAX / 2;
    return simple && small &&
           widest_access_for((uintptr_t)p->output | (uint64_t)(pitch | column * bytes)) >=
               MIN(16, values * bytes);
}

static struct class class_of(const struct lookup *lookup, const pumice_table *table, int i,
                             int64_t column)
{
    struct class class = {(uint8_t)table->type, (uint8_t)table->quantization};
    if (lookup->kernel->task)
        return class;
    bool staged = lookup->tables[i].staged;
    uint64_t address = staged ? 0 : (uintptr_t)table->data | (uint64_t)table_pitch(table);
    int access =
        widest_access_for(address | (uint64_t)(table_row_bytes(table) | lookup->widest_access));
    if (table->quantization)
        class.values = access >= 4 && table->columns % 8 == 0 ? 8 : 1;
    else
        class.values = (uint8_t)MAX(1, access / pumice_type_bytes(table->type));
    class.form = staged ? STAGED : is_plain(lookup, table, column, class.values) ? PLAIN : GENERAL;
    return class;
}

enum { MOST_CLASSES = 64 };

/* Gives each table's class, and returns how many distinct ones it has put in `distinct`. */
static int sort_into_classes(const struct lookup *lookup, uint8_t *numbers, struct class *distinct)
{
    int count = 0;
    int64_t column = lookup->first_column;
    for (int i = 0; i < lookup->count; i++) {
        pumice_table table = embed_table(&lookup->params, lookup->first + i);
        distinct[count] = class_of(lookup, &table, i, column);
        column += table.columns;
        for (numbers[i] = 0;
             memcmp(&distinct[numbers[i]], &distinct[count], sizeof *distinct) != 0;)
            numbers[i]++;
        count += numbers[i] == count;
    }
    return count;
}

void pool_explain(const struct lookup *lookup, pumice_plan *plan)
{
    uint8_t numbers[MOST_FEATURES];
    struct class classes[MOST_CLASSES];
    int count = lookup->kernel->task ? 0 : sort_into_classes(lookup, numbers, classes);
    for (const struct class *class = classes; class < classes + count; class++) {
        const char *staged = class->form == STAGED ? "staged " : "";
        if (class->quantization)
            text_append(plan->reason, sizeof plan->reason, "; %squantized rows, %d codes at a time",
                        staged, class->values);
        else
            text_append(plan->reason, sizeof plan->reason, "; %s%s rows in %d-byte loads", staged,
                        type_name(class->type), class->values * pumice_type_bytes(class->type));
    }
}

static pumice_status find_gpu_kernel(const struct lookup *lookup, struct class class,
                                     const pumice_kernel **kernel)
{
    static const char *const general[] = {"bag_sum", "bag_sum", "bag_max", "bag_gather"};
    const pumice_embed_params *params = &lookup->params;
    const char *name = general[params->pooling];
    struct variant variant = {FAMILY_EMBED, class.type,
                              .bytes = class.values * pumice_type_bytes(class.type)};
    if (class.form == PLAIN) {
        /* Bags of one row gain from many threads, not from many loads in each. */
        bool short_bags = params->index_count < 2 * params->table_count * params->batch;
        name = params->index_type == PUMICE_I64 ? "bag_plain_64" : "bag_plain_32";
        variant.family = short_bags && variant.bytes == 16 ? FAMILY_EMBED_SHORT : FAMILY_EMBED_LONG;
    }
    if (class.quantization)
        variant = VARIANT(FAMILY_EMBED_CODES, .values = class.values);
    return builtin_kernel(lookup->launcher.queue->device, variant, name, kernel);
}

/* ---- Launching ---- */

struct cpu_launch {
    bag_task *task;
    bag_args args;
};

static void run_task(const void *context, int64_t block, int thread_index)
{
    (void)thread_index;
    const struct cpu_launch *launch = context;
    launch->task(&launch->args, block);
}

static void run_on_cpu(const void *arguments)
{
    const struct cpu_launch *launch = arguments;
    pool_run(MOST_THREADS, all_blocks(&launch->args), run_task, launch);
}

/* Enqueues the tables gathered so far, and empties the launch. */
static pumice_status flush(pumice_queue *queue, const pumice_kernel *kernel,
                           struct cpu_launch *launch)
{
    bag_args *args = &launch->args;
    if (!args->table_count)
        return PUMICE_OK;
    if (kernel)
        TRY(queue_launch(queue, kernel,
                         (struct launch){.blocks = (uint64_t)all_blocks(args),
                                         .arguments = args,
                                         .argument_bytes = sizeof *args}));
    else
        TRY(queue_run(queue, "embed", run_on_cpu, launch, sizeof *launch));
    args->table_count = 0;
    return PUMICE_OK;
}

static int64_t blocks_for(const struct lookup *lookup, const pumice_table *table,
                          struct class class, const pumice_kernel *kernel)
{
    const pumice_embed_params *params = &lookup->params;
    int64_t entries = MAX(1, divide_up(params->index_count, params->table_count));
    int64_t rows = params->pooling == PUMICE_POOL_NONE ? entries : params->batch;
    if (kernel)
        return divide_up(rows * (table->columns / class.values), kernel->threads);
    int64_t rows_per_task = MAX(1, TASK_BYTES / MAX(table_row_bytes(table), 64));
    return MIN(rows, divide_up(entries + rows, rows_per_task));
}

static struct divisor divisor_for(uint32_t value)
{
    uint32_t shift = value == 1 ? 31 : 63 - (uint32_t)__builtin_clz(value - 1);
    return (struct divisor){(uint32_t)(((UINT64_C(1) << shift) + value - 1) / value), shift};
}

/* Staged rows' indices are their addresses. */
static struct bag_table as_class_reads_it(struct bag_table table, struct class class)
{
    if (class.form == PLAIN)
        table.by_vectors = divisor_for((uint32_t)table.columns / class.values);
    if (class.form == STAGED) {
        table.data = NULL;
        table.rows = INT64_MAX;
        table.row_pitch = 1;
        table.padding_index = NOWHERE;
        table.has_padding = true;
    }
    return table;
}

static pumice_status pool_class(const struct lookup *lookup, const struct stage *stage,
                                struct class class, const uint8_t *numbers, int number)
{
    const pumice_embed_params *params = &lookup->params;
    const pumice_kernel *kernel = NULL;
    if (!lookup->kernel->task)
        TRY(find_gpu_kernel(lookup, class, &kernel));
    if (lookup->launcher.dry_run)
        return PUMICE_OK;
    struct cpu_launch launch = {lookup->kernel->task,
                                {lookup->bags, params->output,
                                 params->output_stride * pumice_type_bytes(params->output_type),
                                 class.type, params->output_type, class.quantization}};
    bag_args *args = &launch.args;
    if (class.form == STAGED) {
        args->bags.indices = stage->args.locations;
        args->bags.wide_indices = true;
        args->bags.spans = stage->args.spans;
    }

    int64_t column = lookup->first_column;
    for (int i = 0; i < lookup->count; i++) {
        pumice_table table = embed_table(params, lookup->first + i);
        struct bag_table described = lookup_bag_table(lookup, &table, i, &column);
        if (numbers[i] != number)
            continue;
        described.first_block = all_blocks(args);
        args->tables[args->table_count++] = as_class_reads_it(described, class);
        args->tables[args->table_count].first_block =
            described.first_block + blocks_for(lookup, &table, class, kernel);
        if (args->table_count == TABLES_PER_LAUNCH)
            TRY(flush(lookup->launcher.queue, kernel, &launch));
    }
    return flush(lookup->launcher.queue, kernel, &launch);
}

pumice_status pool_tables(const struct lookup *lookup, const struct stage *stage)
{
    uint8_t numbers[MOST_FEATURES];
    struct class classes[MOST_CLASSES];
    int count = sort_into_classes(lookup, numbers, classes);
    for (int number = 0; number < count; number++)
        TRY(pool_class(lookup, stage, classes[number], numbers, number));
    return PUMICE_OK;
}
