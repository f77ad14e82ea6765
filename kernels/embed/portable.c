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

enum {
    ROWS_IN_FLIGHT = 4,
    PLAIN_ROWS_IN_FLIGHT = 8,
    VALUES = BYTES / (TYPE == PUMICE_F32 ? 4 : 2)
};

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
    int64_t rows; /* pooled so far */
};

PUMICE_INLINE void finish_bag(const bag_args *args, struct seat seat, struct pool pool)
{
    if (args->mode == BAG_MEAN && pool.rows > 1)
        pool.values /= (float)pool.rows;
    store_output(args, seat.row,
                 args->tables[seat.slot].output_column + (int64_t)seat.vector * VALUES,
                 pool.values);
}

/* ---- Any bag ---- */

/* Pools the first `count` of ROWS_IN_FLIGHT entries. `column` points into the table's first row. */
PUMICE_INLINE void pool_entries(const bag_args *args, const struct bag_table *table,
                                const char *column, int64_t position, int count, bool maximum,
                                struct pool *pool)
{
    int64_t index[ROWS_IN_FLIGHT];
    float weight[ROWS_IN_FLIGHT];
    pumice_u32x4 bits[ROWS_IN_FLIGHT];
    bool used[ROWS_IN_FLIGHT];
    PUMICE_UNROLL
    for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
        int64_t at = position + (i < count ? i : 0);
        index[i] = index_at(args, at);
        weight[i] = !maximum && args->weights ? args->weights[at] : 1;
    }
    PUMICE_UNROLL
    for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
        used[i] = i < count && is_row(table, index[i]) && !is_padding(table, index[i]);
        bits[i] = 0;
        if (used[i])
            bits[i] = pumice_load_bits(column + index[i] * table->row_pitch, BYTES);
    }
    PUMICE_UNROLL
    for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
        pumice_f32x8 row = pumice_unpack(TYPE, bits[i]);
        if (!maximum)
            pool->values += row * (used[i] ? weight[i] : 0);
        else if (used[i])
            pool->values = pool->rows ? (row > pool->values ? row : pool->values) : row;
        pool->rows += used[i];
    }
}

PUMICE_INLINE void pool_any_bag(const bag_args *args, bool maximum)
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
        pool_entries(args, &table, column, at, count, maximum, &pool);
    }
    finish_bag(args, seat, pool);
    if (pool.rows != bag.end - bag.begin && seat.vector == 0)
        report_bad_index(args, &table, bag);
}

/* Sums and means. */
PUMICE_KERNEL(bag_sum, bag_args, args)
{
    pool_any_bag(args, false);
}

PUMICE_KERNEL(bag_max, bag_args, args)
{
    pool_any_bag(args, true);
}

/* ---- Plain bags ----
 * Sums and means with no weights or padding. The host has checked that positions, rows and pitches
 * fit 31 bits, and that offsets are as wide as indices. That takes few registers, so more threads,
 * and more rows, are in flight. */

struct plain_bag {
    const char *column, *indices; /* `indices` moves along the bag */
    uint32_t table_rows, row_pitch;
    uint32_t left, skipped;
    pumice_f32x8 sums;
};

/* Adds the next `count` entries if there are that many and all are rows. */
PUMICE_INLINE bool add_rows(struct plain_bag *bag, bool wide, uint32_t count)
{
    uint32_t index[PLAIN_ROWS_IN_FLIGHT];
    pumice_u32x4 bits[PLAIN_ROWS_IN_FLIGHT];
    uint32_t greatest = 0, high_words = 0;
    if (bag->left < count)
        return false;
    PUMICE_UNROLL
    for (size_t i = 0; i < count; i++) {
        pumice_u32x4 words = pumice_load_bits(bag->indices + i * (wide ? 8 : 4), wide ? 8 : 4);
        index[i] = words.x;
        greatest = words.x > greatest ? words.x : greatest;
        high_words |= words.y;
    }
    if (greatest >= bag->table_rows || high_words)
        return false;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < count; i++)
        bits[i] = pumice_load_bits(bag->column + (uint64_t)index[i] * bag->row_pitch, BYTES);
    PUMICE_UNROLL
    for (uint32_t i = 0; i < count; i++)
        bag->sums += pumice_unpack(TYPE, bits[i]);
    bag->indices += (size_t)count * (wide ? 8 : 4);
    bag->left -= count;
    return true;
}

/* A bag's threads each ask for 32 bytes of its indices, so that it waits for them only once. */
PUMICE_INLINE void prefetch_indices(const struct plain_bag *bag, bool wide, int vector)
{
#if defined(__NVPTX__)
    if ((uint32_t)vector < (bag->left + 7) / (wide ? 4 : 8))
        __asm__ volatile("prefetch.L1 [%0];" ::"l"(bag->indices + (size_t)vector * 32));
#else
    (void)bag, (void)wide, (void)vector;
#endif
}

/* Both offsets are loaded before either is used. */
PUMICE_INLINE struct positions find_plain_bag(const bag_args *args, const struct bag_table *table,
                                              struct seat seat, bool wide)
{
    int64_t number = table->number * args->batch + seat.row;
    if (number + 1 < args->offset_count) {
        struct positions bag = {read_integer(args->offsets, wide, number),
                                read_integer(args->offsets, wide, number + 1)};
        if (is_bag(bag, args->index_count))
            return bag;
    }
    return find_bags(args, table, seat.row, 1, seat.vector == 0);
}

PUMICE_INLINE void pool_plain_bag(const bag_args *args, bool wide)
{
    struct seat seat = find_seat(args);
    if (seat.row >= args->batch)
        return;
    const struct bag_table *table = &args->tables[seat.slot];
    struct positions range = find_plain_bag(args, table, seat, wide);
    uint32_t length = (uint32_t)(range.end - range.begin);
    struct plain_bag bag = {table->data + (int64_t)seat.vector * BYTES,
                            (const char *)args->indices + range.begin * (wide ? 8 : 4),
                            (uint32_t)table->rows, (uint32_t)table->row_pitch, length};
    prefetch_indices(&bag, wide, seat.vector);
    PUMICE_NO_UNROLL
    while (bag.left) {
        PUMICE_NO_UNROLL
        while (add_rows(&bag, wide, PLAIN_ROWS_IN_FLIGHT))
            continue;
        if (PLAIN_ROWS_IN_FLIGHT > 4)
            add_rows(&bag, wide, 4);
        add_rows(&bag, wide, 2);
        if (bag.left && !add_rows(&bag, wide, 1)) {
            bag.indices += wide ? 8 : 4;
            bag.left--;
            bag.skipped++;
        }
    }
    finish_bag(args, seat, (struct pool){bag.sums, length - bag.skipped});
    if (bag.skipped && seat.vector == 0)
        report_bad_index(args, table, find_bags(args, table, seat.row, 1, false));
}

PUMICE_KERNEL(bag_plain_32, bag_args, args)
{
    pool_plain_bag(args, false);
}

PUMICE_KERNEL(bag_plain_64, bag_args, args)
{
    pool_plain_bag(args, true);
}

/* ---- No pooling ---- */

/* Only the device knows how many indices a table has, so its threads stride over them.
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
