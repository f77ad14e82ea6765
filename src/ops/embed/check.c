#include <inttypes.h>
#include <string.h>

#include "base/number.h"
#include "base/util.h"
#include "ops/checks.h"
#include "ops/embed/embed.h"
#include "pumice/quantize.h"

#define MOST_TABLES (INT64_C(1) << 24)
#define MOST_COLUMNS (INT64_C(1) << 28)

/* The array's stride is the size of the caller's struct, which may not be ours. */
static const void *table_at(const pumice_embed_params *params, int64_t number)
{
    return (const char *)params->tables + (size_t)number * params->tables[0].size;
}

static int64_t stored_columns(const pumice_table *table)
{
    return table->quantization ? pumice_quantized_row_bytes(table->quantization, table->columns)
                               : table->columns;
}

void fill_in_table(pumice_table *table)
{
    if (!table->type && table->quantization)
        table->type = PUMICE_U8;
    if (!table->stride)
        table->stride = stored_columns(table);
}

pumice_table embed_table(const pumice_embed_params *params, int64_t number)
{
    pumice_table table = {0};
    if (params->tables[0].size >= sizeof table) /* a constant size makes the copy far quicker */
        memcpy(&table, table_at(params, number), sizeof table);
    else
        memcpy(&table, table_at(params, number), params->tables[0].size);
    fill_in_table(&table);
    return table;
}

int64_t pumice_quantized_row_bytes(pumice_quantization quantization, int64_t columns)
{
    bool known = quantization >= PUMICE_INT8_FUSED && quantization <= PUMICE_INT4_TBE;
    return known && columns >= 1 && columns <= MOST_COLUMNS
               ? code_layout(quantization, (int32_t)columns).bytes
               : 0;
}

pumice_status about_table(int64_t number, pumice_status status)
{
    return status == PUMICE_OK
               ? status
               : FAILURE(status, "table %" PRId64 ": %s", number, pumice_last_error());
}

int64_t table_row_bytes(const pumice_table *table)
{
    return stored_columns(table) * pumice_type_bytes(table->type);
}

int64_t table_pitch(const pumice_table *table)
{
    return table->stride * pumice_type_bytes(table->type);
}

pumice_status check_table_format(const pumice_table *table)
{
    if ((unsigned)table->quantization > PUMICE_INT4_TBE)
        return INVALID("`quantization` is %d, which is not a pumice_quantization",
                       table->quantization);
    if (table->quantization && table->type != PUMICE_U8)
        return INVALID("it is quantized, and so its `type` must be u8, not %s",
                       type_name(table->type));
    if (!table->quantization)
        TRY(check_float_or_half("type", table->type));
    if (table->columns < 1 || table->columns > MOST_COLUMNS)
        return INVALID("it has %" PRId64 " columns, and must have from 1 to 2^28", table->columns);
    return PUMICE_OK;
}

pumice_status import_table(const void *given, pumice_table *table)
{
    TRY(struct_import(table, sizeof *table, given, "pumice_table"));
    fill_in_table(table);
    TRY(check_table_format(table));
    return check_matrix("data", table->data, table->type, table->rows, stored_columns(table),
                        &table->stride);
}

pumice_status check_optimizer(pumice_optimizer optimizer)
{
    if ((unsigned)optimizer > PUMICE_ROWWISE_ADAGRAD)
        return INVALID("`optimizer` is %d, which is not a pumice_optimizer", optimizer);
    return PUMICE_OK;
}

static pumice_status check_table(const pumice_embed_params *params, int64_t number,
                                 pumice_table *table)
{
    TRY(import_table(table_at(params, number), table));
    if (table->size != params->tables[0].size)
        return INVALID("its `size` is %zu, and the first table's %zu", table->size,
                       params->tables[0].size);
    int64_t first_columns = embed_table(params, 0).columns;
    if (params->pooling == PUMICE_POOL_NONE && table->columns != first_columns)
        return INVALID("without pooling it must have the first table's %" PRId64
                       " columns, not %" PRId64,
                       first_columns, table->columns);
    return PUMICE_OK;
}

pumice_status check_tables(const pumice_embed_params *params, int64_t *width)
{
    if (params->table_count < 1 || params->table_count > MOST_TABLES)
        return INVALID("`table_count` is %" PRId64 ": it must be from 1 to 2^24",
                       params->table_count);
    if (!params->tables)
        return INVALID("`tables` is NULL");
    *width = 0;
    for (int64_t number = 0; number < params->table_count; number++) {
        pumice_table table;
        TRY(about_table(number, check_table(params, number, &table)));
        *width = params->pooling == PUMICE_POOL_NONE ? table.columns : *width + table.columns;
    }
    return PUMICE_OK;
}

static pumice_status check_integers(const char *name, const char *type_member, const void *data,
                                    pumice_type type, int64_t count)
{
    if (type != PUMICE_I32 && type != PUMICE_I64)
        return INVALID("`%s` is %s: it must be i32 or i64", type_member, type_name(type));
    if (count > REPORT_LAST_POSITION)
        return INVALID("`%s` has %" PRId64 " entries, and the limit is 2^46", name, count);
    return check_vector(name, data, type, count);
}

static pumice_status check_bags(pumice_embed_params *params)
{
    if (params->batch < 0 || params->batch > REPORT_LAST_POSITION / params->table_count)
        return INVALID("`batch` is %" PRId64 ": there must be from 0 to 2^46 bags in all",
                       params->batch);
    int64_t bags = params->table_count * params->batch;
    if (!params->offset_type)
        params->offset_type = params->index_type;
    TRY(check_integers("indices", "index_type", params->indices, params->index_type,
                       params->index_count));
    TRY(check_integers("offsets", "offset_type", params->offsets, params->offset_type,
                       params->offset_count));
    if (params->offsets && params->offset_count != bags + 1 && params->offset_count != bags)
        return INVALID("`offset_count` is %" PRId64 ": %" PRId64 " tables of %" PRId64
                       " bags need %" PRId64 ", or one fewer",
                       params->offset_count, params->table_count, params->batch, bags + 1);
    if (!params->offsets && (bags ? params->index_count % bags : params->index_count))
        return INVALID("%" PRId64 " indices do not make %" PRId64 " equal bags: pass `offsets`",
                       params->index_count, bags);
    return PUMICE_OK;
}

pumice_status check_lookup(pumice_embed_params *params, int64_t *width)
{
    if ((unsigned)params->pooling > PUMICE_POOL_NONE)
        return INVALID("`pooling` is %d, which is not a pumice_pooling", params->pooling);
    TRY(check_tables(params, width));
    TRY(check_bags(params));
    if (params->weights && params->pooling != PUMICE_POOL_SUM &&
        params->pooling != PUMICE_POOL_MEAN)
        return INVALID("weights go with sum and mean pooling only");
    if (params->weights)
        TRY(check_vector("weights", params->weights, PUMICE_F32, params->index_count));
    if (!params->output_type) {
        pumice_table first = embed_table(params, 0);
        params->output_type = first.quantization ? PUMICE_F32 : first.type;
    }
    return check_float_or_half("output_type", params->output_type);
}

int64_t output_rows(const pumice_embed_params *params)
{
    return params->pooling == PUMICE_POOL_NONE ? params->index_count : params->batch;
}
