#include "ops/embed/table.h"

#include <inttypes.h>

#include "base/number.h"
#include "kernels/embed/codes.h"
#include "ops/checks.h"
#include "pumice/detail/optimizer_table.h"
#include "pumice/quantize.h"
#include "runtime/table_names.h"

#define MOST_COLUMNS (INT64_C(1) << 28)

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

int64_t pumice_quantized_row_bytes(pumice_quantization quantization, int64_t columns)
{
    return is_quantized(quantization) && columns >= 1 && columns <= MOST_COLUMNS
               ? code_layout(quantization, (int32_t)columns).bytes
               : 0;
}

pumice_status about_table(const pumice_table *table, int64_t number, pumice_status status)
{
    return WITH_CONTEXT(status, "%s", table_label_at(table->data, number).text);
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
    if (table->quantization && !is_quantized(table->quantization))
        return INVALID("`quantization` is %d, which is not a pumice_quantization",
                       table->quantization);
    if (table->quantization && table->type != PUMICE_U8)
        return INVALID("it is quantized, and so its `type` must be u8, not %s",
                       type_name(table->type));
    if (!table->quantization && table->type != PUMICE_F64 && !is_float_or_half(table->type))
        return INVALID("`type` is %s: it must be f32, f16, bf16 or f64", type_name(table->type));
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
    if (!optimizer_info(optimizer).name)
        return INVALID("`optimizer` is %d, which is not a pumice_optimizer", optimizer);
    return PUMICE_OK;
}
