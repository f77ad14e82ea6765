#include "ops/embed/pooling.h"

#include <string.h>

#include "base/number.h"
#include "base/text.h"
#include "base/util.h"

/* ---- Planning ---- */

/* Whether the assumptions of kernels/embed/plain.c hold. */
static bool is_plain(const struct lookup *lookup, const struct lookup_table *table, int values)
{
    const pumice_embed_params *p = &lookup->params;
    const struct bag_table *bag = &table->bag;
    bool simple = pooling_adds(pooling_of(bag)) && !p->weights && p->offset_type == p->index_type &&
                  !bag->has_padding && !table->given.quantization && p->index_count &&
                  values * pumice_type_bytes(table->given.type) >= 8;
    bool small = (p->index_count | lookup->bags.bag_count | bag->rows | bag->row_pitch |
                  bag->output_pitch) <= INT32_MAX &&
                 (int64_t)bag->bag_count * (bag->columns / values) < INT32_MAX / 2;
    return simple && small &&
           widest_access_for((uintptr_t)p->output |
                             (uint64_t)(bag->output_pitch | bag->output_offset)) >=
               MIN(16, values * pumice_type_bytes(p->output_type));
}

/* A fetched row starts on 16 bytes, wherever its table does. */
static struct table_class class_of(const struct batch_plan *batch, int i)
{
    const struct lookup *lookup = batch->lookup;
    const struct lookup_table *table = &batch->tables[i];
    struct table_class class = {(uint8_t)table->given.type, (uint8_t)table->given.quantization};
    bool fetched = is_fetched(batch, i);
    int access = widest_access_for((fetched ? (uint64_t)table->row_bytes : row_alignments(table)) |
                                   (uint64_t)lookup->widest_access);
    if (class.quantization)
        class.values = access >= 4 && table->bag.columns % 8 == 0 ? 8 : 1;
    else
        class.values = (uint8_t)MAX(1, access / pumice_type_bytes(class.type));
    class.form = fetched ? FETCHED : is_plain(lookup, table, class.values) ? PLAIN : GENERAL;
    class.pooling = pooling_adds(pooling_of(&table->bag)) ? PUMICE_POOL_SUM : table->bag.pooling;
    return class;
}

void plan_pooling(const struct batch_plan *batch, struct pooling_plan *plan)
{
    plan->count = 0;
    for (int i = 0; i < batch->count; i++) {
        struct table_class class = class_of(batch, i);
        int number = 0;
        while (number < plan->count && memcmp(&plan->classes[number], &class, sizeof class) != 0)
            number++;
        if (number == plan->count)
            plan->classes[plan->count++] = class;
        plan->class_of[i] = (uint8_t)number;
    }
}

void explain_pooling(const struct pooling_plan *plan, pumice_plan *explained)
{
    for (const struct table_class *class = plan->classes; class < plan->classes + plan->count;
         class++) {
        const char *how = class->form == FETCHED ? "staged " : "";
        if (class->quantization)
            text_append(explained->reason, sizeof explained->reason,
                        "; %squantized rows, %d codes at a time", how, class->values);
        else
            text_append(explained->reason, sizeof explained->reason, "; %s%s rows in %d-byte loads",
                        how, type_name(class->type),
                        class->values * pumice_type_bytes(class->type));
    }
}

/* ---- Launching ---- */

static const char *general_kernel(pumice_pooling pooling)
{
    switch (pooling) {
    case PUMICE_POOL_SUM:
    case PUMICE_POOL_MEAN: return "bag_sum";
    case PUMICE_POOL_MAX:  return "bag_max";
    case PUMICE_POOL_NONE: return "bag_gather";
    }
    __builtin_unreachable();
}

static pumice_status find_gpu_kernel(const struct lookup *lookup, struct table_class class,
                                     const pumice_kernel **kernel)
{
    const pumice_embed_params *params = &lookup->params;
    const char *name = general_kernel((pumice_pooling)class.pooling);
    struct variant variant = {FAMILY_EMBED, class.type,
                              .bytes = class.values * pumice_type_bytes(class.type)};
    if (class.form == PLAIN) {
        /* Bags of one row gain from many threads, not from many loads in each. */
        bool short_bags = params->index_count < 2 * lookup->bags.bag_count;
        name = params->index_type == PUMICE_I64 ? "bag_plain_64" : "bag_plain_32";
        variant.family = short_bags && variant.bytes == 16 ? FAMILY_EMBED_SHORT : FAMILY_EMBED_LONG;
    }
    if (class.quantization)
        variant = VARIANT(FAMILY_EMBED_CODES, .values = class.values);
    return builtin_kernel(lookup->queue->device, variant, name, kernel);
}

/* Enqueues the tables gathered so far, and empties the launch. */
static pumice_status flush(pumice_queue *queue, const pumice_kernel *kernel, bag_args *args)
{
    if (!args->table_count)
        return PUMICE_OK;
    TRY(queue_launch(queue, kernel,
                     (struct launch){.blocks = (uint64_t)all_blocks(args),
                                     .arguments = args,
                                     .argument_bytes = sizeof *args}));
    args->table_count = 0;
    return PUMICE_OK;
}

static int64_t blocks_for(const pumice_embed_params *params, const struct lookup_table *table,
                          struct table_class class, const pumice_kernel *kernel)
{
    int64_t entries = MAX(1, divide_up(params->index_count, params->table_count));
    int64_t rows = params->pooling == PUMICE_POOL_NONE ? entries : table->bag.bag_count;
    return divide_up(rows * (table->bag.columns / class.values), kernel->threads);
}

static struct divisor divisor_for(uint32_t value)
{
    uint32_t shift = value == 1 ? 31 : 63 - (uint32_t)__builtin_clz(value - 1);
    return (struct divisor){(uint32_t)(((UINT64_C(1) << shift) + value - 1) / value), shift};
}

/* The indices of fetched rows are their addresses, or NOWHERE for an entry that has no row. */
static struct bag_table as_class_reads_it(struct bag_table table, struct table_class class)
{
    if (class.form == PLAIN)
        table.by_vectors = divisor_for((uint32_t)table.columns / class.values);
    if (class.form == FETCHED) {
        table.data = NULL;
        table.rows = INT64_MAX;
        table.row_pitch = 1;
        table.padding_index = NOWHERE;
        table.has_padding = true;
    }
    return table;
}

static pumice_status pool_class(const struct launcher *launcher, const struct batch_plan *batch,
                                const struct pooling_plan *plan, int number,
                                const fetch_args *fetched)
{
    const struct lookup *lookup = batch->lookup;
    const pumice_embed_params *params = &lookup->params;
    struct table_class class = plan->classes[number];
    const pumice_kernel *kernel = NULL;
    TRY(find_gpu_kernel(lookup, class, &kernel));
    if (launcher->dry_run)
        return PUMICE_OK;
    bag_args launch = {lookup->bags, params->output, class.type, params->output_type,
                       class.quantization};
    bag_args *args = &launch;
    if (class.form == FETCHED) {
        args->bags.indices = fetched->locations;
        args->bags.wide_indices = true;
        args->bags.spans = fetched->spans;
    }

    for (int i = 0; i < batch->count; i++) {
        if (plan->class_of[i] != number || !batch->tables[i].bag.bag_count)
            continue;
        args->first_blocks[args->table_count + 1] =
            all_blocks(args) + blocks_for(params, &batch->tables[i], class, kernel);
        args->tables[args->table_count++] = as_class_reads_it(batch->tables[i].bag, class);
        if (args->table_count == TABLES_PER_LAUNCH)
            TRY(flush(launcher->queue, kernel, &launch));
    }
    return flush(launcher->queue, kernel, &launch);
}

pumice_status pool_tables(const struct launcher *launcher, const struct batch_plan *batch,
                          const struct pooling_plan *plan, const fetch_args *fetched)
{
    for (int number = 0; number < plan->count; number++)
        TRY(pool_class(launcher, batch, plan, number, fetched));
    return PUMICE_OK;
}
