/* Embedding bags on the CPU. Compiled once for each vector extension. */
#include "kernels/embed/cpu_loops.h"

/* The bags that are pooled together, a strip after another. Where a row takes several strips they
 * are few, so that all its cache lines are read at about the same time. */
SIMD_INLINE int64_t bags_at_once(const struct bag_call *args, const struct bag_table *table,
                                 int64_t bags)
{
    int columns = table->columns;
    bool one_strip =
        columns <= LANES || (columns <= WIDEST_STRIP * LANES && (columns & (columns - 1)) == 0);
    return one_strip ? bags : 1 + ENTRIES_AT_ONCE / (args->bags.bag_length + 1);
}

/* Defines bag_task_generic, bag_task_avx2 or bag_task_avx512. */
void FOR_THIS_ISA(bag_task)(const struct bag_call *call, const struct cpu_table *table,
                            struct positions rows)
{
    int64_t step = bags_at_once(call, &table->bag, rows.end - rows.begin);
    for (int64_t first = rows.begin; first < rows.end; first += step) {
        struct task task = {call,
                            &table->bag,
                            {first, first + step < rows.end ? first + step : rows.end},
                            table->quantization};
        if (table->quantization)
            FOR_THIS_ISA(pool_codes)(&task);
        else
            DISPATCH_FLOAT_TYPE(table->type, type, pool_any_form(&task, type, 0));
    }
}
