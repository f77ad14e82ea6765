/* The common case on any GPU: sums and means of f32, f16 or bf16 rows, with no weights or padding.
 *
 * As in portable.c, a thread owns BYTES of each row of one bag, and adds them in registers in index
 * order, so the bits are the same. There is no shared memory (LDS).
 *
 * The host has checked that thread numbers, positions, rows and pitches fit 31 bits, that offsets
 * are as wide as indices, and that the output is aligned. That saves instructions and registers,
 * which the manifest's two families spend in different ways:
 *
 *     embed_long    Long bags wait for memory, so a thread starts 8 loads before it adds any. Their
 *                   bits take 32 registers, and 10 blocks of 128 threads on an SM leave it 48.
 *     embed_short   Bags of about one row have nothing to overlap, and gain from more threads. With
 *                   1 row in flight, 8 blocks of 256 fill an SM, at 32 registers each. */
#include <pumice/kernel.h>

#include "kernels/embed/args.h"
#include "kernels/values.h"

enum { VALUES = BYTES / TYPE_BYTES(TYPE) };

_Static_assert(BYTES <= 16 && VALUES >= 1 && VALUES <= 8, "a vector is one load, and an f32x8");
_Static_assert(ROWS_IN_FLIGHT == 1 || ROWS_IN_FLIGHT * sizeof(int32_t) % 16 == 0,
               "a round's indices are whole 16-byte loads, so none reads past the bag");
_Static_assert(PUMICE_BLOCK_THREADS % 64 == 0, "whole waves vote on the indices' alignment");

struct plain_bag {
    const char *column, *indices; /* `indices` moves along the bag */
    uint32_t table_rows, row_pitch;
    uint32_t left, skipped;
    pumice_f32x8 accumulators;
};

/* An index's low and high words. In an aligned list, the compiler merges neighbours' loads. */
PUMICE_INLINE pumice_u32x2 read_index(const char *list, size_t index_bytes, bool aligned,
                                      uint32_t i)
{
    size_t at = i * index_bytes;
    if (!aligned)
        return pumice_load_bits(list + at, (int)index_bytes).xy;
    pumice_u32x4 words = pumice_load_bits(list + at / 16 * 16, 16);
    return (pumice_u32x2){words[at / 4 % 4], index_bytes == 8 ? words[at / 4 % 4 | 1] : 0};
}

/* Adds the next `count` entries if there are that many and all are rows. */
PUMICE_INLINE bool add_rows(struct plain_bag *bag, size_t index_bytes, bool aligned, uint32_t count)
{
    uint32_t index[ROWS_IN_FLIGHT];
    pumice_u32x4 bits[ROWS_IN_FLIGHT];
    uint32_t greatest = 0, high_words = 0;
    if (bag->left < count)
        return false;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < count; i++) {
        pumice_u32x2 words = read_index(bag->indices, index_bytes, aligned, i);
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
        bag->accumulators += pumice_unpack(TYPE, bits[i]);
    bag->indices += count * index_bytes;
    bag->left -= count;
    return true;
}

/* The whole wave must call it. Where bags start a large power of two apart, their index loads meet
 * in one bank of the cache, so aligned indices are read 16 bytes at a time. That is done only if
 * every lane's are aligned, since a wave that diverged would run both loops. */
PUMICE_INLINE void add_bag(struct plain_bag *bag, size_t index_bytes)
{
    if (ROWS_IN_FLIGHT > 1 && !pumice_ballot((uintptr_t)bag->indices % 16 != 0)) {
        PUMICE_NO_UNROLL
        while (add_rows(bag, index_bytes, true, ROWS_IN_FLIGHT))
            continue;
    }
    PUMICE_NO_UNROLL
    while (bag->left) {
        PUMICE_NO_UNROLL
        while (add_rows(bag, index_bytes, false, ROWS_IN_FLIGHT))
            continue;
        PUMICE_UNROLL
        for (uint32_t count = ROWS_IN_FLIGHT / 2; count > 1; count /= 2)
            add_rows(bag, index_bytes, false, count);
        if (bag->left && !add_rows(bag, index_bytes, false, 1)) {
            bag->indices += index_bytes;
            bag->left--;
            bag->skipped++;
        }
    }
}

struct span {
    uint32_t begin, end;
};

/* A 64-bit offset that does not fit comes back as one that is too large. */
PUMICE_INLINE uint32_t read_offset(const struct bags *bags, size_t index_bytes, uint32_t number)
{
    pumice_u32x4 words =
        pumice_load_bits((const char *)bags->offsets + number * index_bytes, (int)index_bytes);
    return words.y ? UINT32_MAX : words.x;
}

PUMICE_INLINE struct span claimed_bag(const struct bags *bags, size_t index_bytes, uint32_t number)
{
    uint32_t length = (uint32_t)bags->bag_length;
    if (!bags->offsets)
        return (struct span){number * length, number * length + length};
    struct span span = {read_offset(bags, index_bytes, number), (uint32_t)bags->index_count};
    if (number + 1 < (uint32_t)bags->offset_count)
        span.end = read_offset(bags, index_bytes, number + 1);
    return span;
}

/* A thread waits for its offsets, and only then can ask for its indices. To overlap the two waits,
 * this prefetches the place where the indices are if all bags are equally long. */
PUMICE_INLINE void prefetch_indices(const struct bags *bags, size_t index_bytes, uint32_t number)
{
    uint32_t position = number * (uint32_t)bags->bag_length;
    __attribute__((unused)) uintptr_t address = (uintptr_t)bags->indices + position * index_bytes;
#if defined(__NVPTX__)
    __asm__ volatile("prefetch.global.L1 [%0];" ::"l"(address));
#endif
}

PUMICE_INLINE void pool_plain_bag(const bag_args *args, size_t index_bytes)
{
    const struct bags *bags = &args->bags;
    int table_index = table_of_block(args, pumice_block());
    const struct bag_table *table = &args->tables[table_index];
    uint32_t id =
        (uint32_t)(pumice_global_thread() - args->first_blocks[table_index] * PUMICE_BLOCK_THREADS);
    uint32_t row =
        (uint32_t)((uint64_t)id * table->by_vectors.multiplier >> table->by_vectors.shift);
    uint32_t column = id * VALUES - row * (uint32_t)table->columns;
    bool live = row < table->bag_count;
    struct span span = {0};
    if (live) {
        uint32_t number = table->first_bag + row;
        prefetch_indices(bags, index_bytes, number);
        span = claimed_bag(bags, index_bytes, number);
    }
    bool valid = span.begin <= span.end && span.end <= (uint32_t)bags->index_count;
    uint32_t length = valid ? span.end - span.begin : 0;
    struct plain_bag bag = {table->data + (uint64_t)column * (BYTES / VALUES),
                            (const char *)((uintptr_t)bags->indices + span.begin * index_bytes),
                            (uint32_t)table->rows, (uint32_t)table->row_pitch, length};
    add_bag(&bag, index_bytes);
    if (!live)
        return;

    if (pooling_of(table) == PUMICE_POOL_MEAN && length > bag.skipped)
        bag.accumulators /= (float)(length - bag.skipped);
    store_values(args->output + table->output_offset +
                     (uint64_t)row * (uint32_t)table->output_pitch,
                 args->output_type, column, VALUES, bag.accumulators);

    if ((!valid || bag.skipped) && column == 0)
        report_bad_index(bags, table, find_bags(bags, table, row, 1, true));
}

PUMICE_KERNEL(bag_plain_32, bag_args, args)
{
    pool_plain_bag(args, sizeof(int32_t));
}

PUMICE_KERNEL(bag_plain_64, bag_args, args)
{
    pool_plain_bag(args, sizeof(int64_t));
}
