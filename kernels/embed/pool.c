/* Embedding bags on any GPU: output[b, :] = the sum, mean or maximum of table[indices[i], :] over
 * bag b. One launch serves tables of any widths and alignments, so long as they have one format.
 *
 * A row is cut into strips that 8 lanes load at once, in the widest accesses that the table allows
 * (rounds.h). Real bags are ragged, and a launch lasts as long as its slowest block, so its blocks
 * are of two kinds:
 *
 *     | blocks that find and pool the long bags | table 0's tiles | table 1's tiles | ...
 *       long_bags.h                               shares.h, tiles.h
 *
 * The long bags come first, so that the tiles fill in around them. But where the bags seem to be
 * equal and short, those blocks would only delay the first rows, so they come last. Sums are fp32
 * in index order in either kind, so nothing about the launch changes a bit. Where the tables are
 * alike, direct.c takes the place of the tiles. Shared memory (LDS) holds
 *
 *     | the table | each lane's row and weight | a tile's bags, or a long bag's two buffers | */
#include <pumice/kernel.h>

#include "kernels/embed/long_bags.h"
#include "kernels/embed/shares.h"
#include "kernels/embed/tiles.h"
#include "kernels/nvidia/pdl.h"

PUMICE_SHARED union {
    struct tile tile;
    struct long_bag long_bag;
} room;

/* A thread's part of a tile. */
struct tile_rows {
    struct positions bag;
    int64_t first;
    uint32_t count;
};

/* As much as can be is done while the kernel before still runs. */
PUMICE_INLINE struct tile_rows tile_of_bags(const bag_args *args, uint32_t block)
{
    struct tile_place place = enter_tile(args, block);
    uint32_t bags = current.bag.bag_count, each = place.bags;
    struct tile_rows rows = {.first = (int64_t)place.tiles_before * each};
    rows.count = rows.first >= bags         ? 0
                 : bags - rows.first < each ? bags - (uint32_t)rows.first
                                            : each;
    uint32_t thread = thread_now();
    pdl_begin();
    if (thread < rows.count)
        rows.bag = find_bags(&args->bags, current_table(), rows.first + thread, 1, true);
    if (args->checks_first_offset && current.bag.first_bag + rows.first + thread == 0)
        check_first_offset(&args->bags, rows.bag.begin);
    return rows;
}

/* Without pooling each index is a bag of its own, and only the device knows how many a table has.
 * The indices are cut into equal ranges, and block r + t takes table t's part of range r. So two
 * tables that meet in a range get a block each. Every thread tries some of the tables. */
PUMICE_INLINE uint32_t table_of_range(const bag_args *args, uint32_t block)
{
    PUMICE_SHARED uint32_t found;
    if (pumice_thread() == 0)
        found = 0;
    pumice_barrier();
    PUMICE_NO_UNROLL
    for (uint32_t t = (uint32_t)pumice_thread(); t < args->table_count && t <= block;
         t += POOL_THREADS) {
        struct positions span =
            claimed_by_table(args, t, 0, TABLE_MEMBER(args, t, bag.bag_count) * args->bag_unit);
        int64_t begin = (int64_t)(block - t) * args->tile_positions;
        bool overlaps = span.begin < begin + args->tile_positions && span.end > begin;
        if (overlaps && span.begin < span.end && is_bag(span, args->bags.index_count))
            __atomic_fetch_max(&found, t, __ATOMIC_RELAXED);
    }
    pumice_barrier();
    return found;
}

PUMICE_INLINE struct tile_rows tile_of_positions(const bag_args *args, uint32_t block)
{
    if (block < args->table_count) { /* this checks each table's offsets once */
        enter_table(args, block);
        if (pumice_thread() == 0)
            find_bags(&args->bags, current_table(), 0, current.bag.bag_count, true);
    }
    uint32_t number = args->table_count > 1 ? table_of_range(args, block) : 0;
    if (block > 0)
        enter_table(args, number);
    struct positions span =
        find_bags(&args->bags, current_table(), 0, current.bag.bag_count, false);
    int64_t begin = (int64_t)(block - number) * args->tile_positions;
    int64_t end = begin + args->tile_positions < span.end ? begin + args->tile_positions : span.end;
    begin = begin > span.begin ? begin : span.begin;
    int64_t position = begin + pumice_thread();
    return (struct tile_rows){
        {position, position + 1}, begin, begin < end ? (uint32_t)(end - begin) : 0};
}

PUMICE_KERNEL(pool_bags, bag_args, args)
{
    uint32_t block = (uint32_t)pumice_block(), first_long = args->long_bags.first_block;
    uint32_t long_blocks = args->long_bags.scanners * args->long_bags.copies;
    bool scans = block - first_long < long_blocks;
    if (scans) {
        pdl_begin_beside(args->runs_beside);
        pool_long_bags(args, &room.long_bag);
        pdl_end_beside(args->runs_beside);
        return;
    }
    if (!args->bags.pooled || args->stored || args->weighs_tables)
        pdl_begin();
    reset_tile(&room.tile);
    struct tile_rows rows =
        args->bags.pooled ? tile_of_bags(args, block < first_long ? block : block - long_blocks)
                          : tile_of_positions(args, block);
    pool_tile(args, &room.tile, rows.bag, rows.first, rows.count);
}
