/* Embedding bags on the CPU. Compiled once for each vector extension. */
#include "kernels/embed/cpu_loops.h"

/* Where a row takes several strips, runs are short, so that its parts are fetched close in time. */
SIMD_INLINE int64_t bags_in_a_run(const bag_args *args, const struct bag_table *table, int64_t bags)
{
    int columns = table->columns;
    bool one_strip =
        columns <= LANES || (columns <= WIDEST_STRIP * LANES && (columns & (columns - 1)) == 0);
    return one_strip ? bags : 1 + ENTRIES_IN_A_RUN / (args->bags.bag_length + 1);
}

/* Defines bag_task_generic, bag_task_avx2 or bag_task_avx512. */
void FOR_THIS_ISA(bag_task)(const bag_args *args, int64_t block)
{
    int slot = table_of_block(args, block);
    const struct bag_table *table = &args->tables[slot];
    int64_t part = block - table->first_block, parts = blocks_of_table(args, slot);
    struct positions all = args->bags.mode == BAG_GATHER ? find_bags(&args->bags, table->number, 0,
                                                                     args->bags.batch, part == 0)
                                                         : (struct positions){0, args->bags.batch};
    int64_t share = (all.end - all.begin + parts - 1) / parts, first = all.begin + part * share;
    int64_t end = first + share < all.end ? first + share : all.end,
            run = bags_in_a_run(args, table, share);
    for (; first < end; first += run) {
        struct task task = {args, table, {first, first + run < end ? first + run : end}};
        switch (args->table_type) {
        case PUMICE_F16:  pool_any_form(&task, PUMICE_F16, 0); break;
        case PUMICE_BF16: pool_any_form(&task, PUMICE_BF16, 0); break;
        case PUMICE_F32:  pool_any_form(&task, PUMICE_F32, 0); break;
        default:          FOR_THIS_ISA(pool_codes)(&task); break;
        }
    }
}
