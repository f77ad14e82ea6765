/* Embedding bags on the CPU. Compiled once for each vector extension. */
#include "kernels/embed/cpu_loops.h"

/* The bags that are pooled together, a strip after another. Where a row takes several strips they
 * are few, so that all its cache lines are read at about the same time. */
SIMD_INLINE int64_t bags_at_once(const bag_args *args, const struct bag_table *table, int64_t bags)
{
    int columns = table->columns;
    bool one_strip =
        columns <= LANES || (columns <= WIDEST_STRIP * LANES && (columns & (columns - 1)) == 0);
    return one_strip ? bags : 1 + ENTRIES_AT_ONCE / (args->bags.bag_length + 1);
}

/* Defines bag_task_generic, bag_task_avx2 or bag_task_avx512. */
void FOR_THIS_ISA(bag_task)(const bag_args *args, int64_t block)
{
    int table_index = table_of_block(args, block);
    const struct bag_table *table = &args->tables[table_index];
    int64_t part = block - table->first_block, parts = blocks_of_table(args, table_index);
    struct positions all =
        args->bags.pooling == PUMICE_POOL_NONE
            ? find_bags(&args->bags, table->number, 0, args->bags.batch, part == 0)
            : (struct positions){0, args->bags.batch};
    int64_t share = (all.end - all.begin + parts - 1) / parts, first = all.begin + part * share;
    int64_t end = first + share < all.end ? first + share : all.end,
            step = bags_at_once(args, table, share);
    for (; first < end; first += step) {
        struct task task = {args, table, {first, first + step < end ? first + step : end}};
        if (args->quantization)
            FOR_THIS_ISA(pool_codes)(&task);
        else
            DISPATCH_FLOAT_TYPE(args->table_type, type, pool_any_form(&task, type, 0));
    }
}
