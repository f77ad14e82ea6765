#include <inttypes.h>
#include <string.h>

#include "base/number.h"
#include "base/util.h"
#include "ops/checks.h"
#include "ops/embed/embed.h"

#define MOST_TABLES (INT64_C(1) << 24)
#define MOST_COLUMNS (INT64_C(1) << 30)

/* The array's stride is the size of the caller's struct, which may not be ours. */
static const void *table_at(const pumice_embed_params *params, int64_t number)
{
    return (const char *)params->tables + (size_t)number * params->tables[0].size;
}

pumice_table embed_table(const pumice_embed_params *params, int64_t number)
{
    pumice_table table = {0};
    memcpy(&table, table_at(params, number), MIN(sizeof table, params->tables[0].size));
    if (!table.stride)
        table.stride = table.columns;
    return table;
}

static pumice_status check_table(const pumice_embed_params *params, int64_t number,
                                 pumice_table *table)
{
    TRY(struct_import(table, sizeof *table, table_at(params, number), "pumice_table"));
    if (table->size != params->tables[0].size)
        return INVALID("its `size` is %zu, and the first table's %zu", table->size,
                       params->tables[0].size);
    TRY(check_float_or_half("type", table->type));
    if (table->columns < 1 || table->columns > MOST_COLUMNS)
        return INVALID("it has %" PRId64 " columns, and must have from 1 to 2^30", table->columns);
    TRY(check_matrix("data", table->data, table->type, table->rows, table->columns,
                     &table->stride));
    int64_t first_columns = embed_table(params, 0).columns;
    if (params->pooling == PUMICE_POOL_NONE && table->columns != first_columns)
        return INVALID("without pooling it must have the first table's %" PRId64
                       " columns, not %" PRId64,
                       first_columns, table->columns);
    return PUMICE_OK;
}

/* Also gives the width of an output row. */
static pumice_status check_tables(const pumice_embed_params *params, int64_t *width)
{
    if (params->table_count < 1 || params->table_count > MOST_TABLES)
        return INVALID("`table_count` is %" PRId64 ": it must be from 1 to 2^24",
                       params->table_count);
    if (!params->tables)
        return INVALID("`tables` is NULL");
    *width = 0;
    for (int64_t number = 0; number < params->table_count; number++) {
        pumice_table table;
        pumice_status status = check_table(params, number, &table);
        if (status != PUMICE_OK)
            return FAILURE(status, "table %" PRId64 ": %s", number, pumice_last_error());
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

pumice_status embed_check(const pumice_embed_params *given, pumice_embed_params *params)
{
    TRY(struct_import(params, sizeof *params, given, "pumice_embed_params"));
    if ((unsigned)params->pooling > PUMICE_POOL_NONE)
        return INVALID("`pooling` is %d, which is not a pumice_pooling", params->pooling);
    int64_t width;
    TRY(check_tables(params, &width));
    TRY(check_bags(params));
    if (params->weights && params->pooling != PUMICE_POOL_SUM &&
        params->pooling != PUMICE_POOL_MEAN)
        return INVALID("weights go with sum and mean pooling only");
    if (params->weights)
        TRY(check_vector("weights", params->weights, PUMICE_F32, params->index_count));
    if (!params->output_type)
        params->output_type = embed_table(params, 0).type;
    TRY(check_float_or_half("output_type", params->output_type));
    int64_t rows = params->pooling == PUMICE_POOL_NONE ? params->index_count : params->batch;
    return check_matrix("output", params->output, params->output_type, rows, width,
                        &params->output_stride);
}
