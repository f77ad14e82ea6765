/* Any embedding bag on any GPU, for tables of type TYPE or, without it, for quantized ones.
 *
 * A thread owns one vector of one bag's output: BYTES of each row, the most that the table's
 * address, pitch and width allow, or VALUES codes. Threads are numbered straight through the bags,
 * so a wave covers several bags where rows are narrow, and part of one where they are wide. No lane
 * idles, whatever the width of the row or of the wave.
 *
 * The time goes in waiting for rows, so a thread starts several loads before it adds any. Sums are
 * fp32 in index order, so the launch's shape changes no bit. */
#include <pumice/kernel.h>

#include "kernels/embed/args.h"

enum { ROWS_IN_FLIGHT = 4 };

#if defined(TYPE)
enum { VALUES = BYTES / (TYPE == PUMICE_F32 ? 4 : 2) };

PUMICE_INLINE pumice_u32x4 load_vector(const char *row, struct code_layout layout, int vector)
{
    (void)layout;
    return pumice_load_bits(row + (int64_t)vector * BYTES, BYTES);
}

PUMICE_INLINE pumice_f32x8 decode(pumice_u32x4 bits, struct code_layout layout)
{
    (void)layout;
    return pumice_unpack(TYPE, bits);
}
#else
/* Gives the codes in x and y, and the scale and the bias in z and w. Eight codes come from a row
 * whose parts are all aligned to words, and one from any other. */
PUMICE_INLINE pumice_u32x4 load_vector(const char *row, struct code_layout layout, int vector)
{
    const char *codes = row + layout.codes_at + (int64_t)vector * layout.bits;
    const char *scaling = row + layout.scale_at;
    int alignment = VALUES == 8 ? 4 : 1;
    return (pumice_u32x4){VALUES == 8 ? pumice_load_bits(codes, 4).x
                                      : read_code(row, layout, vector),
                          VALUES == 8 && layout.bits == 8 ? pumice_load_bits(codes + 4, 4).x : 0,
                          pumice_load_pieces(scaling, 4, alignment).x,
                          layout.half_scale ? 0 : pumice_load_pieces(scaling + 4, 4, alignment).x};
}

PUMICE_INLINE pumice_f32x8 decode(pumice_u32x4 bits, struct code_layout layout)
{
    pumice_f32x2 scaling = layout.half_scale ? pumice_unpack_pair(PUMICE_F16, bits.z)
                                             : pumice_unpack(PUMICE_F32, bits).s23;
    pumice_f32x8 codes = 0;
    PUMICE_UNROLL
    for (int i = 0; i < VALUES; i++)
        codes[i] =
            (float)(layout.bits == 8 ? bits[i / 4] >> i % 4 * 8 & 255 : bits.x >> i * 4 & 15);
    return codes * scaling.x + scaling.y;
}
#endif

/* A thread's place among those of its table. */
struct seat {
    const struct bag_table *table;
    struct code_layout layout;
    int slot; /* of the table, in the launch */
    int64_t row;
    int vector;
};

PUMICE_INLINE struct seat find_seat(const bag_args *args)
{
    int slot = table_of_block(args, pumice_block());
    const struct bag_table *table = &args->tables[slot];
    uint64_t id = (uint64_t)(pumice_global_thread() - table->first_block * PUMICE_BLOCK_THREADS);
    uint32_t vectors = (uint32_t)table->columns / VALUES;
    uint64_t row = id >> 32 ? id / vectors : (uint32_t)id / vectors;
    return (struct seat){table, code_layout(args->quantization, table->columns), slot, (int64_t)row,
                         (int)(id - row * vectors)};
}

PUMICE_INLINE void store_output(const bag_args *args, struct seat seat, int64_t row,
                                pumice_f32x8 values)
{
    char *start = args->output + row * args->output_pitch;
    int64_t column = seat.table->output_column + (int64_t)seat.vector * VALUES;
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

/* Pools the first `count` of ROWS_IN_FLIGHT entries. */
PUMICE_INLINE void pool_entries(const struct bags *bags, struct seat seat, int64_t position,
                                int count, bool maximum, struct pool *pool)
{
    int64_t index[ROWS_IN_FLIGHT];
    float weight[ROWS_IN_FLIGHT];
    pumice_u32x4 bits[ROWS_IN_FLIGHT];
    bool used[ROWS_IN_FLIGHT];
    PUMICE_UNROLL
    for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
        int64_t at = position + (i < count ? i : 0);
        index[i] = index_at(bags, at);
        weight[i] = !maximum && bags->weights ? bags->weights[at] : 1;
    }
    PUMICE_UNROLL
    for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
        used[i] = i < count && is_row(seat.table, index[i]) && !is_padding(seat.table, index[i]);
        bits[i] = 0;
        if (used[i])
            bits[i] = load_vector(row_at(seat.table, index[i]), seat.layout, seat.vector);
    }
    PUMICE_UNROLL
    for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
        pumice_f32x8 row = decode(bits[i], seat.layout);
        if (!maximum)
            pool->values += row * (used[i] ? weight[i] : 0);
        else if (used[i])
            pool->values = pool->rows ? (row > pool->values ? row : pool->values) : row;
        pool->rows += used[i];
    }
}

PUMICE_INLINE void pool_bag(const bag_args *args, bool maximum)
{
    const struct bags *bags = &args->bags;
    struct seat seat = find_seat(args);
    if (seat.row >= bags->batch)
        return;
    struct positions bag = find_bags(bags, seat.table->number, seat.row, 1, seat.vector == 0);
    struct pool pool = {0};
    PUMICE_NO_UNROLL
    for (int64_t at = bag.begin; at < bag.end; at += ROWS_IN_FLIGHT) {
        int count = bag.end - at < ROWS_IN_FLIGHT ? (int)(bag.end - at) : ROWS_IN_FLIGHT;
        pool_entries(bags, seat, at, count, maximum, &pool);
    }
    if (!maximum && bags->mode == BAG_MEAN && pool.rows > 1)
        pool.values /= (float)pool.rows;
    store_output(args, seat, seat.row, pool.values);
    if (pool.rows != bag.end - bag.begin && seat.vector == 0)
        report_bad_index(bags, seat.table, bag);
}

/* Sums and means. */
PUMICE_KERNEL(bag_sum, bag_args, args)
{
    pool_bag(args, false);
}

PUMICE_KERNEL(bag_max, bag_args, args)
{
    pool_bag(args, true);
}

/* No pooling. Only the device knows how many indices a table has, so threads stride over them. */
PUMICE_KERNEL(bag_gather, bag_args, args)
{
    const struct bags *bags = &args->bags;
    struct seat seat = find_seat(args);
    int64_t step =
        blocks_of_table(args, seat.slot) * PUMICE_BLOCK_THREADS / (seat.table->columns / VALUES);
    if (seat.row >= step)
        return;
    struct positions all =
        find_bags(bags, seat.table->number, 0, bags->batch, seat.row == 0 && seat.vector == 0);
    PUMICE_NO_UNROLL
    for (int64_t at = all.begin + seat.row; at < all.end; at += step) {
        int64_t index = index_at(bags, at);
        pumice_u32x4 bits = 0;
        if (is_row(seat.table, index) && !is_padding(seat.table, index))
            bits = load_vector(row_at(seat.table, index), seat.layout, seat.vector);
        else if (seat.vector == 0)
            report_bad_index(bags, seat.table, (struct positions){at, at + 1});
        store_output(args, seat, at, decode(bits, seat.layout));
    }
}
