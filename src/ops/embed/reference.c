/* What an embedding bag is, in the plainest terms. */
#include "base/number.h"
#include "kernels/embed/args.h"

static float value_in(const bag_args *args, const struct bag_table *table, int64_t index,
                      int32_t column)
{
    const char *row = row_at(table, index);
    if (!args->quantization)
        return value_at(row, args->table_type, column);
    struct code_layout layout = code_layout(args->quantization, table->columns);
    struct scaling scaling = read_scaling(row, layout);
    return (float)read_code(row, layout, column) * scaling.scale + scaling.bias;
}

static float pool_column(const bag_args *args, const struct bag_table *table, struct positions bag,
                         int64_t column)
{
    float result = 0;
    int64_t used = 0;
    for (int64_t at = bag.begin; at < bag.end; at++) {
        int64_t index = index_at(&args->bags, at);
        if (!is_row(table, index) || is_padding(table, index))
            continue;
        float value = value_in(args, table, index, (int32_t)column);
        if (pooling_adds(args->bags.pooling))
            result += args->bags.weights ? args->bags.weights[at] * value : value;
        else if (!used || value > result)
            result = value;
        used++;
    }
    return args->bags.pooling == PUMICE_POOL_MEAN && used ? result / (float)used : result;
}

static void pool_bag(const bag_args *args, const struct bag_table *table, struct positions bag,
                     int64_t output_row)
{
    for (int64_t column = 0; column < table->columns; column++)
        element_set(args->output + output_row * args->output_pitch, args->output_type,
                    table->output_column + column, pool_column(args, table, bag, column));
    report_bad_index(&args->bags, table, bag);
}

/* A table's first task does all its work. */
void bag_task_reference(const bag_args *args, int64_t block)
{
    const struct bag_table *table = &args->tables[table_of_block(args, block)];
    if (block != table->first_block)
        return;
    if (args->bags.pooling == PUMICE_POOL_NONE) {
        struct positions all = find_bags(&args->bags, table->number, 0, args->bags.batch, true);
        for (int64_t at = all.begin; at < all.end; at++)
            pool_bag(args, table, (struct positions){at, at + 1}, at);
    } else {
        for (int64_t bag = 0; bag < args->bags.batch; bag++)
            pool_bag(args, table, find_bags(&args->bags, table->number, bag, 1, true), bag);
    }
}
