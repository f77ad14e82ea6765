/* What an embedding bag is, in the plainest terms. */
#include "base/number.h"
#include "kernels/embed/cpu.h"

static float value_in(const struct cpu_table *table, int64_t index, int32_t column)
{
    const char *row = row_at(&table->bag, index);
    if (!table->quantization)
        return value_at(row, table->type, column);
    struct code_layout layout = code_layout(table->quantization, table->bag.columns);
    struct scaling scaling = read_scaling(row, layout);
    return (float)read_code(row, layout, column) * scaling.scale + scaling.bias;
}

static float pool_column(const struct bag_call *call, const struct cpu_table *table,
                         struct positions bag, int64_t column)
{
    pumice_pooling pooling = pooling_of(&table->bag);
    float result = 0;
    int64_t used = 0;
    for (int64_t at = bag.begin; at < bag.end; at++) {
        int64_t index = index_at(&call->bags, at);
        if (!is_row(&table->bag, index) || is_padding(&table->bag, index))
            continue;
        float value = value_in(table, index, (int32_t)column);
        if (pooling_adds(pooling))
            result += call->bags.weights ? call->bags.weights[at] * value : value;
        else if (!used || value > result)
            result = value;
        used++;
    }
    return pooling == PUMICE_POOL_MEAN && used ? result / (float)used : result;
}

static void pool_bag(const struct bag_call *call, const struct cpu_table *table,
                     struct positions bag, int64_t output_row)
{
    for (int64_t column = 0; column < table->bag.columns; column++)
        element_set(output_at(call->output, &table->bag, output_row), call->output_type, column,
                    pool_column(call, table, bag, column));
    report_bad_index(&call->bags, &table->bag, bag);
}

void bag_task_reference(const struct bag_call *call, const struct cpu_table *table,
                        struct positions rows)
{
    for (int64_t row = rows.begin; row < rows.end; row++) {
        struct positions bag = call->bags.pooled ? find_bags(&call->bags, &table->bag, row, 1, true)
                                                 : (struct positions){row, row + 1};
        pool_bag(call, table, bag, row);
    }
}
