/* Which bags a block pools, when it takes a tile.
 *
 * The host knows only the average length of the bags, so it gives each table blocks in proportion
 * to its strips. But one table may have half of all the lookups, as in MLPerf's model, and its
 * blocks would outlast the rest. So in a large launch of few tables each block reads where the
 * tables' indices start, a table to a lane, and divides the same blocks anew by work. Every block
 * comes to the same division. */
#pragma once

#include "kernels/embed/rounds.h"

_Static_assert((int)MOST_WEIGHED_TABLES <= (int)LEAST_LANES, "a lane for each table");

/* The block has `bags` bags of a table, or as many as are left after the tiles before it. */
struct tile_place {
    uint32_t table, tiles_before, bags;
};

PUMICE_INLINE uint32_t table_of_share(const bag_args *args, uint32_t share)
{
    if (args->stored)
        return wave_search(&args->stored->first_share, sizeof *args->stored, args->table_count,
                           share);
    uint32_t first = 0;
    PUMICE_NO_UNROLL
    for (uint32_t count = args->table_count; count > 1; count -= count / 2)
        first += args->tables[first + count / 2].first_share <= share ? count / 2 : 0;
    return first;
}

PUMICE_INLINE uint32_t first_block_of(const bag_args *args, uint32_t table)
{
    return (uint32_t)TABLE_MEMBER(args, table, first_share) * args->blocks_per_share;
}

/* The rounds that a strip of all a table's bags takes, roughly. Bags of one entry share rounds. */
PUMICE_INLINE float rounds_of_table(const bag_args *args, uint32_t table, uint32_t bags)
{
    struct positions span = claimed_by_table(args, table, 0, bags);
    float entries = is_bag(span, args->bags.index_count) ? (float)(span.end - span.begin) : 0;
    return entries / GROUP_LANES + (float)bags * (entries > (float)bags ? 0.75F : 0.125F);
}

/* A whole wave must call it. A table has at least the blocks that its bags fit in. */
PUMICE_INLINE struct tile_place place_by_work(const bag_args *args, uint32_t block)
{
    enum { GROUPS = POOL_THREADS / GROUP_LANES };
    bool present = (uint32_t)pumice_lane() < args->table_count;
    uint32_t table = present ? (uint32_t)pumice_lane() : 0;
    uint32_t bags = args->tables[table].bag.bag_count * args->bag_unit;
    uint32_t strips = strips_of(args->tables[table].bag.columns, args->tables[table].values);
    uint32_t blocks = present ? first_block_of(args, table + 1) - first_block_of(args, table) : 0;
    uint32_t least = present ? (bags - 1) / POOL_THREADS + 1 : 0, unit = 1;
    float all = (float)first_block_of(args, args->table_count);
    float work = present ? rounds_of_table(args, table, bags) * (float)strips : 0;
    float share = work / pumice_wave_sum(work) * 0.999F; /* so that rounding never adds a block */
    if (pumice_ballot(share * all > 2 * (float)blocks)) {
        blocks = least + (uint32_t)(share * pumice_wave_sum((float)(blocks - least)));
        unit = strips < GROUPS ? GROUPS / strips : 1; /* bags that keep every group busy */
    }
    uint32_t each = ((bags - 1) / (present ? blocks : 1) / unit + 1) * unit;
    each = each < POOL_THREADS ? each : POOL_THREADS;
    uint32_t begin = sum_through_lane(blocks) - blocks;
    int lane = (int)count_lanes(pumice_ballot(present && begin <= block)) - 1;
    return (struct tile_place){(uint32_t)lane, block - pumice_shuffle(begin, lane),
                               pumice_shuffle(each, lane)};
}

/* Makes the block's table the current one. Every thread must call it. */
PUMICE_INLINE struct tile_place enter_tile(const bag_args *args, uint32_t block)
{
    if (args->weighs_tables) {
        PUMICE_SHARED struct tile_place found;
        if (pumice_wave() == 0) {
            struct tile_place place = place_by_work(args, block);
            if (pumice_thread() == 0)
                found = place;
        }
        pumice_barrier();
        enter_table(args, found.table);
        return found;
    }
    uint32_t table = table_of_share(args, block / args->blocks_per_share);
    uint32_t end = first_block_of(args, table + 1);
    enter_table(args, table);
    uint32_t begin = (uint32_t)current.first_share * args->blocks_per_share;
    return (struct tile_place){table, block - begin,
                               (current.bag.bag_count - 1) / (end - begin) + 1};
}
