#include "ops/embed/lookup.h"

#include <inttypes.h>

#include "base/number.h"
#include "base/thread_buffer.h"
#include "base/util.h"
#include "kernels/train/args.h"
#include "ops/embed/cache.h"
#include "runtime/memory.h"

#define MOST_TABLES (INT64_C(1) << 24)

static const struct embed_kernel kernels[] = {
    {{"portable", "eight lanes for each strip of a bag, and a block for that of a long one",
      ON_GPU}},
    {{"staged", "fetches each row once, in the order of addresses, and then pools as portable does",
      ON_GPU},
     .fetches_all = true},
#if defined(__x86_64__)
    {{"avx512", "threaded AVX-512 with prefetch", ON_CPU, ISA_AVX512},
     bag_task_avx512,
     &train_loops_avx512},
    {{"avx2", "threaded AVX2 and F16C with prefetch", ON_CPU, ISA_AVX2},
     bag_task_avx2,
     &train_loops_avx2},
#endif
    {{"generic", "threaded, with prefetch, for any processor; NEON on aarch64", ON_CPU},
     bag_task_generic,
     &train_loops_generic},
    {{"reference", "the plain loop that specifies the operation", ON_CPU}, bag_task_reference},
};

const char *pumice_embed_kernel(const pumice_device *device, int index)
{
    const struct kernel_info *info = kernel_present(KERNEL_LIST(kernels), device, index);
    return info ? info->name : NULL;
}

static pumice_status choose_kernel(struct lookup *lookup)
{
    pumice_device *device = lookup->queue->device;
    TRY(pumice_device_supported(device));
    const void *kernel = kernel_present(KERNEL_LIST(kernels), device, 0);
    if (lookup->params.kernel)
        TRY(kernel_named(KERNEL_LIST(kernels), device, lookup->params.kernel, &kernel));
    lookup->kernel = kernel;
    return PUMICE_OK;
}

/* ---- Tables ---- */

static pumice_status find_room(struct lookup *lookup, int64_t count)
{
    lookup->tables = lookup->tables_on_stack;
    lookup->room_for_keys = lookup->keys_on_stack;
    if (count <= TABLES_ON_STACK)
        return PUMICE_OK;
    lookup->tables =
        thread_buffer((size_t)count * (sizeof(struct lookup_table) + sizeof(struct table_keys)));
    if (!lookup->tables)
        return OUT_OF_HOST_MEMORY();
    lookup->room_for_keys = (struct table_keys *)(lookup->tables + count);
    return PUMICE_OK;
}

static pumice_status add_cache(struct lookup *lookup, const pumice_table *table)
{
    const pumice_device *device = lookup->queue->device;
    const pumice_table *own = &table->cache->table;
    if (table->cache->group->device != device)
        return INVALID("its cache is on %s, and the queue on %s", table->cache->group->device->name,
                       device->name);
    if (table->data != own->data || table->rows != own->rows || table->columns != own->columns ||
        table->stride != own->stride || table->type != own->type ||
        table->quantization != own->quantization)
        return INVALID("its cache is of another table: leave it as pumice_store_get gave it");
    if (lookup->caches && lookup->caches != table->cache->group)
        return INVALID(
            "its cache is of another store than an earlier table's: make a call for each");
    lookup->caches = table->cache->group;
    return PUMICE_OK;
}

/* The stride of the caller's array is the size of the caller's struct, which may not be ours. */
static pumice_status add_table(struct lookup *lookup, int64_t number)
{
    static char no_rows; /* an empty table's `data` may be NULL, to which C cannot add */
    const pumice_embed_params *params = &lookup->params;
    struct lookup_table *table = &lookup->tables[number];
    const pumice_table *given = &table->given;
    size_t stride = params->tables[0].size;
    table->given.data = NULL; /* for about_table, if even the copy fails */
    TRY(import_table((const char *)params->tables + (size_t)number * stride, &table->given));
    if (given->size != stride)
        return INVALID("its `size` is %zu, and the first table's %zu", given->size, stride);
    if ((given->type == PUMICE_F64) != is_f64(lookup))
        return INVALID("either all tables are f64, or none is: make a call for each kind");

    table->bag = (struct bag_table){
        .data = given->rows ? given->data : &no_rows,
        .rows = given->rows,
        .row_pitch = table_pitch(given),
        .padding_index = given->padding_index,
        .columns = (int32_t)given->columns,
        .number = (uint32_t)number & 0xffffff,
        .has_padding = given->has_padding,
    };
    table->row_bytes = (int32_t)table_row_bytes(given);
    table->on_host = false;
    return given->cache ? add_cache(lookup, given) : PUMICE_OK;
}

static pumice_status import_tables(struct lookup *lookup)
{
    int64_t count = lookup->params.table_count;
    if (count < 1 || count > MOST_TABLES)
        return INVALID("`table_count` is %" PRId64 ": it must be from 1 to 2^24", count);
    if (!lookup->params.tables)
        return INVALID("`tables` is NULL");
    TRY(find_room(lookup, count));
    lookup->caches = NULL;
    for (int64_t number = 0; number < count; number++)
        TRY(about_table(&lookup->tables[number].given, number, add_table(lookup, number)));
    return PUMICE_OK;
}

/* ---- Bags ---- */

static pumice_status check_integers(const char *name, const char *type_member, const void *data,
                                    pumice_type type, int64_t count)
{
    if (type != PUMICE_I32 && type != PUMICE_I64)
        return INVALID("`%s` is %s: it must be i32 or i64", type_member, type_name(type));
    if (count > REPORT_LAST_POSITION)
        return INVALID("`%s` has %" PRId64 " entries, and the limit is 2^46", name, count);
    return check_vector(name, data, type, count);
}

static pumice_status check_bags(pumice_embed_params *params, int64_t bags)
{
    if (!params->offset_type)
        params->offset_type = params->index_type;
    TRY(check_integers("indices", "index_type", params->indices, params->index_type,
                       params->index_count));
    TRY(check_integers("offsets", "offset_type", params->offsets, params->offset_type,
                       params->offset_count));
    if (params->offsets && params->offset_count != bags + 1 && params->offset_count != bags)
        return INVALID("`offset_count` is %" PRId64 ": the tables' %" PRId64 " bags need %" PRId64
                       ", or one fewer",
                       params->offset_count, bags, bags + 1);
    if (!params->offsets && (bags ? params->index_count % bags : params->index_count))
        return INVALID("%" PRId64 " indices do not make %" PRId64 " equal bags: pass `offsets`",
                       params->index_count, bags);
    return PUMICE_OK;
}

pumice_status check_output_type(const struct lookup *lookup, const char *name, pumice_type type)
{
    if (!is_f64(lookup))
        return check_float_or_half(name, type);
    if (type != PUMICE_F64)
        return INVALID("`%s` is %s: it must be f64, as the tables are", name, type_name(type));
    return PUMICE_OK;
}

static pumice_status check_weights_and_output_type(struct lookup *lookup)
{
    pumice_embed_params *params = &lookup->params;
    const pumice_table *first = &lookup->tables[0].given;
    if (is_f64(lookup) ? params->weights != NULL : params->weights_f64 != NULL)
        return INVALID("`weights_f64` goes with f64 tables, and `weights` with all others");
    if ((params->weights || params->weights_f64) && !takes_weights(lookup))
        return INVALID("weights go with sum and mean pooling only");
    if (params->weights)
        TRY(check_vector("weights", params->weights, PUMICE_F32, params->index_count));
    if (params->weights_f64)
        TRY(check_vector("weights_f64", params->weights_f64, PUMICE_F64, params->index_count));
    if (!params->output_type)
        params->output_type = first->quantization ? PUMICE_F32 : first->type;
    return check_output_type(lookup, "output_type", params->output_type);
}

static pumice_status check_policy(const pumice_embed_params *params)
{
    if ((unsigned)params->index_policy > PUMICE_SKIP_BAD_INDICES)
        return INVALID("`index_policy` is %d, which is not a pumice_index_policy",
                       params->index_policy);
    return params->skipped ? check_vector("skipped", params->skipped, PUMICE_I64, 1) : PUMICE_OK;
}

static pumice_status check_unpooled(const struct lookup *lookup, int64_t number)
{
    int64_t columns = lookup->tables[number].given.columns, first = lookup->tables[0].given.columns;
    if (columns != first)
        return INVALID("without pooling it must have the first table's %" PRId64
                       " columns, not %" PRId64,
                       first, columns);
    return PUMICE_OK;
}

static pumice_status import_bags(struct lookup *lookup)
{
    pumice_embed_params *params = &lookup->params;
    struct bags *bags = &lookup->bags;
    TRY(import_features(lookup));
    for (int64_t number = 1; number < params->table_count && !bags->pooled; number++)
        TRY(about_table(&lookup->tables[number].given, number, check_unpooled(lookup, number)));
    TRY(check_bags(params, bags->bag_count));
    TRY(check_weights_and_output_type(lookup));
    TRY(check_policy(params));
    bags->indices = params->indices;
    bags->offsets = params->offsets;
    bags->weights = params->weights;
    bags->index_count = params->index_count;
    bags->offset_count = params->offset_count;
    bags->bag_length = params->index_count / MAX(1, bags->bag_count);
    bags->skipped = params->skipped;
    bags->skips = params->index_policy == PUMICE_SKIP_BAD_INDICES;
    bags->wide_indices = params->index_type == PUMICE_I64;
    bags->wide_offsets = params->offset_type == PUMICE_I64;
    return PUMICE_OK;
}

pumice_status lookup_import(pumice_queue *queue, const pumice_embed_params *given, bool has_bags,
                            struct lookup *lookup)
{
    REQUIRE(queue);
    pumice_embed_params *params = &lookup->params;
    lookup->queue = queue;
    lookup->widest_access = 16;
    TRY(struct_import(params, sizeof *params, given, "pumice_embed_params"));
    if (!has_bags)
        *params = (pumice_embed_params){
            .tables = params->tables, .table_count = params->table_count, .kernel = params->kernel};
    lookup->bags = (struct bags){.errors = queue->errors->sink, .pooled = true};
    lookup->poolings = 0;
    TRY(import_tables(lookup));
    if (has_bags)
        TRY(import_bags(lookup));
    return choose_kernel(lookup);
}

/* ---- Addresses and locks ---- */

static pumice_status locate_table(pumice_device *device, struct lookup_table *table)
{
    if (table->bag.rows)
        TRY(memory_locate(device, "data", (const void **)&table->bag.data, &table->on_host));
    table->on_host &= !device->chip->integrated;
    return PUMICE_OK;
}

pumice_status lookup_locate(struct lookup *lookup, bool dry_run)
{
    pumice_device *device = lookup->queue->device;
    struct bags *bags = &lookup->bags;
    if (!dry_run) {
        TRY(memory_unless_empty(device, "indices", bags->index_count, &bags->indices));
        TRY(memory_unless_empty(device, "offsets", bags->offset_count, &bags->offsets));
        TRY(memory_unless_empty(device, "weights", bags->index_count,
                                (const void **)&bags->weights));
        TRY(memory_unless_empty(device, "weights_f64", bags->index_count,
                                (const void **)&lookup->params.weights_f64));
        TRY(memory_for_kernels(device, "skipped", (const void **)&bags->skipped));
    }
    for (int64_t number = 0; number < lookup->params.table_count; number++) {
        pumice_status status = locate_table(device, &lookup->tables[number]);
        if (!dry_run)
            TRY(about_table(&lookup->tables[number].given, number, status));
    }
    return PUMICE_OK;
}

pumice_status lookup_lock(const struct lookup *lookup)
{
    return lookup->caches ? order_begin(&lookup->caches->order, lookup->queue)
                          : queue_lock(lookup->queue);
}

pumice_status lookup_unlock(const struct lookup *lookup, pumice_status status)
{
    return lookup->caches ? order_end(&lookup->caches->order, lookup->queue, status)
                          : queue_unlock(lookup->queue, status);
}
