/* Embedding bags on any GPU, for tables of type TYPE.
 *
 * A thread owns one vector of one bag's output: BYTES of each row, the most that the table's
 * address, pitch and width allow. Threads are numbered straight through the bags, so a wave covers
 * several bags where rows are narrow, and part of one where they are wide. No lane idles, whatever
 * the width of the row or of the wave.
 *
 * The time goes in waiting for rows, so a thread starts several loads before it adds any. Sums are
 * fp32 in index order, so the launch's shape changes no bit. */
#include <pumice/kernel.h>

#include "kernels/embed/args.h"

enum { ROWS_IN_FLIGHT = 4, VALUES = BYTES / (TYPE == PUMICE_F32 ? 4 : 2) };

/* A thread's place among those of its table. */
struct seat {
    int slot; /* of the table, in the launch */
    int64_t row;
    int vector;
};

PUMICE_INLINE struct seat find_seat(const bag_args *args)
{
    int slot = table_of_block(args, pumice_block());
    uint64_t id =
        (uint64_t)(pumice_global_thread() - args->tables[slot].first_block * PUMICE_BLOCK_THREADS);
    uint32_t vectors = (uint32_t)args->tables[slot].columns / VALUES;
    uint64_t row = id >> 32 ? id / vectors : (uint32_t)id / vectors;
    return (struct seat){slot, (int64_t)row, (int)(id - row * vectors)};
}

PUMICE_INLINE void store_output(const bag_args *args, int64_t row, int64_t column,
                                pumice_f32x8 values)
{
    char *start = args->output + row * args->output_pitch;
    if (args->output_type == PUMICE_F32)
        pumice_store_any(start + 4 * column, PUMICE_F32, VALUES, values);
    else if (args->output_type == PUMICE_F16)
        pumice_store_any(start + 2 * column, PUMICE_F16, VALUES, values);
    else
        pumice_store_any(start + 2 * column, PUMICE_BF16, VALUES, values);
}

struct pool {
    pumice_f32x8 values;
    int64_t left_out; /* padding and bad indices */
    bool started;
};

/* Pools the first `count` of ROWS_IN_FLIGHT entries. `column` points into the table's first row. */
PUMICE_INLINE void pool_entries(const bag_args *args, const struct bag_table *table,
                                const char *column, int64_t position, int count, bool maximum,
                                bool weighted, struct pool *pool)
{
    int64_t index[ROWS_IN_FLIGHT];
    float weight[ROWS_IN_FLIGHT];
    pumice_u32x4 bits[ROWS_IN_FLIGHT];
    bool used[ROWS_IN_FLIGHT];
    PUMICE_UNROLL
    for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
        int64_t at = position + (i < count ? i : 0);
        index[i] = index_at(args, at);
        weight[i] = weighted ? args->weights[at] : 1;
    }
    PUMICE_UNROLL
    for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
        used[i] = i < count && is_row(table, index[i]) && !is_padding(table, index[i]);
        bits[i] = 0;
        if (used[i])
            bits[i] = pumice_load_bits(column + index[i] * table->row_pitch, BYTES);
    }
    int left_out = count;
    PUMICE_UNROLL
    for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
        pumice_f32x8 row = pumice_unpack(TYPE, bits[i]);
        if (!maximum)
            pool->values += row * (weighted && !used[i] ? 0 : weight[i]);
        else if (used[i])
            pool->values = pool->started ? (row > pool->values ? row : pool->values) : row;
        pool->started |= used[i];
        left_out -= used[i];
    }
    pool->left_out += left_out;
}

PUMICE_INLINE void pool_bag(const bag_args *args, bool maximum, bool weighted)
{
    struct seat seat = find_seat(args);
    if (seat.row >= args->batch)
        return;
    const struct bag_table table = args->tables[seat.slot];
    const char *column = table.data + (int64_t)seat.vector * BYTES;
    struct positions bag = find_bags(args, &table, seat.row, 1, seat.vector == 0);

    struct pool pool = {0};
    PUMICE_NO_UNROLL
    for (int64_t at = bag.begin; at < bag.end; at += ROWS_IN_FLIGHT) {
        int count = bag.end - at < ROWS_IN_FLIGHT ? (int)(bag.end - at) : ROWS_IN_FLIGHT;
        pool_entries(args, &table, column, at, count, maximum, weighted, &pool);
    }
    if (!maximum && args->mode == BAG_MEAN && pool.started)
        pool.values /= (float)(bag.end - bag.begin - pool.left_out);
    store_output(args, seat.row, table.output_column + (int64_t)seat.vector * VALUES, pool.values);
    if (pool.left_out && seat.vector == 0)
        report_bad_index(args, &table, bag);
}

/* Sums and means. */
PUMICE_KERNEL(bag_sum, bag_args, args)
{
    pool_bag(args, false, false);
}

PUMICE_KERNEL(bag_weighted, bag_args, args)
{
    pool_bag(args, false, true);
}

PUMICE_KERNEL(bag_max, bag_args, args)
{
    pool_bag(args, true, false);
}

/* No pooling. Only the device knows how many indices a table has, so its threads stride over them.
 */
PUMICE_KERNEL(bag_gather, bag_args, args)
{
    struct seat seat = find_seat(args);
    const struct bag_table table = args->tables[seat.slot];
    int64_t step =
        blocks_of_table(args, seat.slot) * PUMICE_BLOCK_THREADS / (table.columns / VALUES);
    if (seat.row >= step)
        return;
    struct positions all =
        find_bags(args, &table, 0, args->batch, seat.row == 0 && seat.vector == 0);
    PUMICE_NO_UNROLL
    for (int64_t at = all.begin + seat.row; at < all.end; at += step) {
        int64_t index = index_at(args, at);
        pumice_f32x8 row = 0;
        if (is_row(&table, index) && !is_padding(&table, index))
            row = pumice_load(table.data + index * table.row_pitch + (int64_t)seat.vector * BYTES,
                              TYPE, VALUES);
        else if (seat.vector == 0)
            report_bad_index(args, &table, (struct positions){at, at + 1});
        store_output(args, at, (int64_t)seat.vector * VALUES, row);
    }
}
