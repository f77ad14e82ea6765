/* Any embedding bag on any GPU: output[b, :] = the sum, mean or maximum of table[indices[i], :]
 * over bag b. The tables are of type TYPE or, without it, quantized.
 *
 * A thread owns one vector of one bag's output: BYTES of each row, the most that the table's
 * address, pitch and width allow, or VALUES codes. Each table has blocks of its own, whose threads
 * are numbered straight through its bags. With three vectors in a row:
 *
 *     thread    0    1    2  |  3    4    5  |  6  ...
 *     bag       0    0    0  |  1    1    1  |  2
 *     vector    0    1    2  |  0    1    2  |  0
 *
 * So a wave covers several bags where rows are narrow, and part of one where they are wide. No lane
 * idles, whatever the width of the row or of the wave. Threads exchange nothing, and there is no
 * shared memory (LDS): the accumulators are in registers.
 *
 * Sums are fp32 in index order, so the launch's shape changes no bit. */
#include <pumice/kernel.h>

#include "kernels/embed/args.h"

/* The time goes in waiting for rows, so a thread starts this many loads before it adds any. Each
 * holds a 64-bit index, a weight and 16 bytes in registers. plain.c holds less, and has more. */
enum { ROWS_IN_FLIGHT = 4 };

#if defined(TYPE)
enum { VALUES = BYTES / TYPE_BYTES(TYPE) };
_Static_assert(BYTES <= 16 && VALUES >= 1 && VALUES <= 8, "a vector is one load, and an f32x8");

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
_Static_assert(VALUES == 1 || VALUES == 8, "a thread takes one code, or whole words of them");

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

/* What a thread owns. */
struct thread_index {
    const struct bag_table *table;
    struct code_layout layout;
    int table_index; /* in the launch */
    int64_t row;     /* of the output */
    int vector;
};

PUMICE_INLINE struct thread_index find_thread_index(const bag_args *args)
{
    int table_index = table_of_block(args, pumice_block());
    const struct bag_table *table = &args->tables[table_index];
    uint64_t id =
        (uint64_t)(pumice_global_thread() - args->first_blocks[table_index] * PUMICE_BLOCK_THREADS);
    uint32_t vectors = (uint32_t)table->columns / VALUES;
    uint64_t row = id >> 32 ? id / vectors : (uint32_t)id / vectors;
    return (struct thread_index){table, code_layout(args->quantization, table->columns),
                                 table_index, (int64_t)row, (int)(id - row * vectors)};
}

PUMICE_INLINE void store_output(const bag_args *args, struct thread_index self, int64_t row,
                                pumice_f32x8 values)
{
    char *start = output_at(args->output, self.table, row);
    int64_t column = (int64_t)self.vector * VALUES;
    DISPATCH_FLOAT_TYPE(
        args->output_type, type,
        pumice_store_any(start + pumice_type_bytes(type) * column, type, VALUES, values));
}

struct accumulator {
    pumice_f32x8 values;
    int64_t rows; /* pooled so far */
};

/* Pools the first `count` of ROWS_IN_FLIGHT entries. */
PUMICE_INLINE void pool_entries(const struct bags *bags, struct thread_index self, int64_t position,
                                int count, bool maximum, struct accumulator *pooled)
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
        used[i] = i < count && is_row(self.table, index[i]) && !is_padding(self.table, index[i]);
        bits[i] = 0;
        if (used[i])
            bits[i] = load_vector(row_at(self.table, index[i]), self.layout, self.vector);
    }
    PUMICE_UNROLL
    for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
        pumice_f32x8 row = decode(bits[i], self.layout);
        if (!maximum)
            pooled->values += row * (used[i] ? weight[i] : 0);
        else if (used[i])
            pooled->values = pooled->rows ? (row > pooled->values ? row : pooled->values) : row;
        pooled->rows += used[i];
    }
}

PUMICE_INLINE void pool_bag(const bag_args *args, bool maximum)
{
    const struct bags *bags = &args->bags;
    struct thread_index self = find_thread_index(args);
    if (self.row >= self.table->bag_count)
        return;
    struct positions bag = find_bags(bags, self.table, self.row, 1, self.vector == 0);
    struct accumulator pooled = {0};
    PUMICE_NO_UNROLL
    for (int64_t at = bag.begin; at < bag.end; at += ROWS_IN_FLIGHT) {
        int count = bag.end - at < ROWS_IN_FLIGHT ? (int)(bag.end - at) : ROWS_IN_FLIGHT;
        pool_entries(bags, self, at, count, maximum, &pooled);
    }
    if (!maximum && pooling_of(self.table) == PUMICE_POOL_MEAN && pooled.rows > 1)
        pooled.values /= (float)pooled.rows;
    store_output(args, self, self.row, pooled.values);
    if (pooled.rows != bag.end - bag.begin && self.vector == 0)
        report_bad_index(bags, self.table, bag);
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
    struct thread_index self = find_thread_index(args);
    int64_t step = blocks_of_table(args, self.table_index) * PUMICE_BLOCK_THREADS /
                   (self.table->columns / VALUES);
    if (self.row >= step)
        return;
    struct positions all =
        find_bags(bags, self.table, 0, self.table->bag_count, self.row == 0 && self.vector == 0);
    PUMICE_NO_UNROLL
    for (int64_t at = all.begin + self.row; at < all.end; at += step) {
        int64_t index = index_at(bags, at);
        pumice_u32x4 bits = 0;
        if (is_row(self.table, index) && !is_padding(self.table, index))
            bits = load_vector(row_at(self.table, index), self.layout, self.vector);
        else if (self.vector == 0)
            report_bad_index(bags, self.table, (struct positions){at, at + 1});
        store_output(args, self, at, decode(bits, self.layout));
    }
}
